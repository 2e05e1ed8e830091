"""`fedfraud client`: an institution's own commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shared.errors import InputError, suggestion
from shared.study.files import parse_assignments, setting_help

if TYPE_CHECKING:
    from client.deployment.member import Member

commands = typer.Typer(help="An institution's own commands.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="The institution's folder.")]
CharterFile = Annotated[Path, typer.Argument(help="The coordinator's charter.json.")]


@commands.command()
def init(
    folder: Folder,
    charter: CharterFile,
    name: Annotated[str, typer.Option(help="What the consortium calls us.")],
    data: Annotated[Path, typer.Option(metavar="FILE", help="Our export.")],
    column: Annotated[
        list[str] | None, typer.Option(metavar="THEIRS=OURS", help="Our name for a column of the contract. Repeats.")
    ] = None,
    unit: Annotated[
        list[str] | None,
        typer.Option(metavar="COL=FACTOR", help="What turns our numbers into the contract's. Repeats."),
    ] = None,
    max_epsilon: Annotated[str | None, typer.Option(metavar="E", help=setting_help("max-epsilon"))] = None,
    total_epsilon: Annotated[str | None, typer.Option(metavar="E", help=setting_help("total-epsilon"))] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A rule of the policy, or how our file is spelt. Repeats."),
    ] = None,
) -> None:
    """Make this institution's keys, policy and ledger, and the card to send to the coordinator."""
    from client.deployment.member import CARD, Member, MemberSettings
    from shared.deployment.charter import Charter
    from shared.study.privacy import Policy
    from shared.study.section import parse_section
    from shared.tables.mapping import ColumnMapping

    rules: dict[str, Any] = {
        "require_secure_aggregation": True,
        "max_epsilon": max_epsilon,
        "total_epsilon": total_epsilon,
    }
    mapping: dict[str, Any] = {"columns": parse_assignments(column or []), "units": parse_assignments(unit or [])}
    own: dict[str, Any] = {"name": name, "data": str(data.expanduser().absolute()), "mapping": mapping}
    tables = (
        dict.fromkeys(Policy.model_fields, rules) | dict.fromkeys(ColumnMapping.model_fields, mapping) | {"proxy": own}
    )
    for key, value in parse_assignments(assignments or []).items():
        if (field := key.replace("-", "_")) not in tables:
            raise InputError(
                f"A member has no setting {key!r}. {suggestion(key, [k.replace('_', '-') for k in tables])}"
            )
        tables[field][field] = value
    settings, policy = parse_section(MemberSettings, own, "Bad option"), parse_section(Policy, rules, "Bad option")
    member = Member.enrol(folder, Charter.read(charter), settings, policy)
    typer.echo(f"Made {folder}. Send {folder / CARD} to the coordinator. Its fingerprint is {member.card.fingerprint}.")


@commands.command()
def pin(
    folder: Folder,
    charter: CharterFile,
    fingerprint: Annotated[str | None, typer.Option(help="Refuse the charter unless it has this fingerprint.")] = None,
) -> None:
    """Accept a charter: its address, certificate authority, data contract and roster."""
    from shared.deployment.charter import Charter

    member, new = _member(folder), Charter.read(charter)
    if fingerprint is not None and "".join(filter(str.isalnum, fingerprint.lower())) != new.fingerprint.replace(
        "-", ""
    ):
        raise InputError(f"{charter} has the fingerprint {new.fingerprint}, which is another. Nothing was pinned.")
    old = member.charter
    member.pin(new)
    for card in new.members:
        typer.echo(f"  {card.fingerprint}  {card.name}{' (new)' * (card not in old.members)}")
    for gone in sorted(old.roster.keys() - new.roster.keys()):
        typer.echo(f"  {gone} is no longer a member.")
    if new.roster != old.roster and old.members:
        typer.echo("The roster has changed, so we take no further part in a run that began under the old one.")
    if new.study.data != old.study.data:
        typer.echo("The data contract has changed. Run `fedfraud client check`.")
    if (new.address, new.authority) != (old.address, old.authority):
        typer.echo("The address or the authority has changed. Restart `fedfraud client start`.")
    typer.echo(
        f"Pinned the charter {new.fingerprint}. Compare that with the other members, not through the coordinator."
    )


@commands.command()
def renew(folder: Folder) -> None:
    """Replace this institution's keys. The coordinator must then remove the old card and add the new."""
    from client.deployment.member import CARD
    from shared.storage import exclusive

    member = _member(folder)
    with exclusive(member.node_lock, "Stop `fedfraud client start` first."):
        card = member.with_new_keys().card
    typer.echo(f"Send {folder / CARD} to the coordinator. Its fingerprint is {card.fingerprint}.")


@commands.command()
def check(folder: Folder) -> None:
    """Test the data, roster, policy, certificate and connection. Nothing about the rows is sent."""
    member, failed = _member(folder), False
    from client.deployment import checks

    for finding in checks.check(member):
        typer.echo(f"{'ok' if finding.passed else 'FAILED':7}{finding.subject}: {finding.text}")
        failed |= not finding.passed
    raise typer.Exit(int(failed))


@commands.command()
def start(folder: Folder) -> None:
    """Connect to the coordinator, and take part in runs until stopped."""
    member = _member(folder)
    from fedfraud.node import start_node

    start_node(member)


@commands.command()
def report(
    folder: Folder, run: Annotated[str | None, typer.Argument(help="A run's number. Unset, the latest.")] = None
) -> None:
    """Measure what a run's model gains over training alone. `start` does this when a model arrives."""
    member = _member(folder)
    found = [path for path in member.models if run in (None, path.name)]
    if not found:
        raise InputError(f"{folder / 'runs'} holds no model{f' of run {run}' if run else ''}.")
    from simulations.member_report import write_member_report

    typer.echo(f"{write_member_report(member, found[-1])}\nOur report is {found[-1] / 'report.html'}")


@commands.command()
def log(
    folder: Annotated[Path, typer.Argument(help="An institution's folder. After a simulation, one in its banks/.")],
    each: Annotated[
        bool, typer.Option("--each", help="A line for every release, not for every kind in a run.")
    ] = False,
) -> None:
    """Show what left an institution."""
    from fedfraud.release_log import print_log

    print_log(folder, each=each)


def _member(folder: Path) -> "Member":
    from client.deployment.member import Member

    return Member.open(folder)
