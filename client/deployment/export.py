"""A member's rows, read from its own export and put into the contract's terms."""

from client.deployment.member import SETTINGS, Member
from client.institution import Institution
from shared.detectors import reader_of
from shared.errors import InputError
from shared.tables.cells import Table


def read_export(member: Member) -> Institution:
    contract, mapping, settings = member.contract, member.mapping, member.folder / SETTINGS
    mapping.check(contract)
    own = mapping.own(contract)
    try:
        raw = next(reader_of(member.charter.study).read_blocks(member.data, own, rows=None))
        table = Table(raw)
        if missing := [name for name, ours in zip(contract.columns, own.columns, strict=True) if ours not in table]:
            raise InputError(
                f"{member.data.name} has no column for the contract's {', '.join(missing)}. "
                f"Name ours under [mapping.columns] in {settings}. The file has: {', '.join(table.names[:40])}."
            )
        return Institution(member.settings.name, mapping.conform(raw, own, contract, need_label=True), member)
    except InputError as error:
        advice = f"\nHere, each such setting goes under [mapping] in {settings}." * ("--set" in str(error))
        raise InputError(f"{error}{advice}") from None


class WarmExport:
    """Keeps the rows, and the features made from them, from one message and one run to the next."""

    def __init__(self) -> None:
        self._read: tuple[object, Institution] | None = None

    def __call__(self, member: Member, refresh: bool) -> Institution:
        """Only with `refresh` is a changed file noticed, so that one run sees one set of rows."""
        if refresh or self._read is None:
            status = member.data.stat() if member.data.exists() else None
            state = (member.settings, member.contract, status and (status.st_mtime_ns, status.st_size, status.st_ino))
            if self._read is None or self._read[0] != state:
                self._read = None  # two exports may not fit in memory
                self._read = state, read_export(member)
        return self._read[1]
