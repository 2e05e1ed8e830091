"""Files that must survive a crash whole, and folders that only one process may use."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shared.errors import InputError


def write_atomically(path: Path, content: bytes | str, *, private: bool = False) -> None:
    """After a crash or a power cut the file is the old one or the new one. Only its owner reads a `private` one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def new_private_folder(folder: Path) -> None:
    """An existing folder is taken only if it is empty, as a container's volume is."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InputError(f"{folder} is not empty, and nothing in it is overwritten. Name a new folder.")
        folder.chmod(0o700)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None


@contextmanager
def exclusive(lock: Path, otherwise: str) -> Iterator[None]:
    """The system lets go of the lock however this process ends."""
    with lock.open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InputError(otherwise) from None
        yield


def is_held(lock: Path) -> bool:
    """By another process."""
    with lock.open("a") as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
    return False
