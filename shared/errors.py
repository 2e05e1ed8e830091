"""Failures that the user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class FedfraudError(Exception):
    """One or two plain lines: what is wrong, and the remedy."""


class InputError(FedfraudError):
    """A file, column, value or setting cannot be used."""


class RunError(FedfraudError):
    """A run cannot finish: members disagree, the quorum is lost, or training diverged."""


class InterruptedRunError(RunError):
    """Members or the SuperLink are away. The run can go on if they come back."""

    def __init__(self, message: str, needs: Iterable[str] = ()) -> None:
        """`needs` names members without whom no quorum will do."""
        super().__init__(message)
        self.needs = frozenset(needs)


def suggestion(name: str, known: Iterable[str], *, listed: int = 12) -> str:
    """Point from an unknown name to the nearest known one, or list the first few."""
    by_lower = {option.lower(): option for option in known}
    if nearest := get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    options = list(by_lower.values())
    return f"Choose from: {', '.join(options[:listed])}{', ...' if len(options) > listed else '.'}"
