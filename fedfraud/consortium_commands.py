"""`fedfraud consortium`: the coordinator's commands."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shared.errors import InputError, RunError
from shared.progress import PrintedProgress
from shared.study.files import load_study, override, parse_assignments, setting_help
from shared.study.settings import Study
from simulations.studies import find_study

if TYPE_CHECKING:
    from server.deployment.hub import Hub

commands = typer.Typer(help="The coordinator's commands.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="The coordinator's folder.")]
StudyFile = Annotated[str, typer.Option("--study", metavar="FILE", help="The study, with its data contract.")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting. Repeats.")]
Epsilon = Annotated[str | None, typer.Option(metavar="E", help=setting_help("epsilon"))]
Port = Annotated[int, typer.Option(min=1, max=65_535, help="The port that members connect to.")]

_UNDELIVERED_STATUS = 3


@commands.command()
def init(
    folder: Folder,
    host: Annotated[str, typer.Option(help="The name or IP address by which members reach this machine.")],
    study: StudyFile,
    port: Port = 8443,
    listen: Annotated[
        str | None, typer.Option(metavar="IP", help="Where the proxy listens. Unset, everywhere.")
    ] = None,
    control_port: Annotated[int, typer.Option(min=1, max=65_535, help="The SuperLink's port, on loopback.")] = 8444,
    epsilon: Epsilon = None,
    assignments: Assignments = None,
) -> None:
    """Found a consortium: make its certificate authority and its charter."""
    from server.deployment.hub import Hub

    proposed = _proposed(study, epsilon, assignments)
    hub = Hub.create(folder, proposed, host=host, port=port, control_port=control_port, listen=listen)
    typer.echo(f"Made {folder}. Send {folder / 'charter.json'} to each member, and add the cards that come back.")
    _print_terms(hub.charter.study)


@commands.command()
def add(
    folder: Folder, cards: Annotated[list[Path], typer.Argument(help="Cards that `fedfraud client init` made.")]
) -> None:
    """Admit members."""
    from shared.deployment.charter import Card

    hub, read = _hub(folder), [Card.read(path) for path in cards]
    hub.add(*read)
    for card in read:
        typer.echo(f"Added {card.name}, whose card's fingerprint is {card.fingerprint}.")
    _admit(hub, folder)


@commands.command()
def remove(folder: Folder, name: Annotated[str, typer.Argument(help="The member's name.")]) -> None:
    """Revoke a member's keys. Its node is shut out at once."""
    (hub := _hub(folder)).remove(name)
    typer.echo(f"Removed {name}.")
    _admit(hub, folder)


@commands.command()
def propose(folder: Folder, study: StudyFile, epsilon: Epsilon = None, assignments: Assignments = None) -> None:
    """Put another study in the charter. If its data contract differs, members must pin the charter again."""
    (hub := _hub(folder)).propose(_proposed(study, epsilon, assignments))
    _print_terms(hub.charter.study)
    _print_charter(hub, folder)


@commands.command()
def renew(
    folder: Folder,
    authority: Annotated[
        bool, typer.Option("--authority", help="Replace the authority too. Members must then pin the new charter.")
    ] = False,
) -> None:
    """Replace the coordinator's certificate and its key. `serve` takes them up by itself."""
    (hub := _hub(folder)).renew(authority=authority)
    typer.echo(f"The new certificate is good until {hub.certificates.expiry:%Y-%m-%d}.")
    if authority:
        _print_charter(hub, folder)


@commands.command()
def serve(folder: Folder) -> None:
    """Run the SuperLink and its proxy until stopped."""
    hub = _hub(folder)
    from server.deployment import serving

    serving.serve(hub, PrintedProgress())


@commands.command()
def run(
    folder: Folder,
    rounds: Annotated[str | None, typer.Option(metavar="N", help=setting_help("rounds"))] = None,
    epsilon: Epsilon = None,
    assignments: Assignments = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the latest run, with its own settings.")] = False,
    new: Annotated[bool, typer.Option("--new", help="Start afresh, though the latest run is unfinished.")] = False,
) -> None:
    """Train the charter's study, and give every member the model. The same command resumes an unfinished run."""
    from fedfraud.terminal import starting, terminal_progress

    hub = _hub(folder)
    overrides = {key: value for key, value in (("rounds", rounds), ("epsilon", epsilon)) if value}
    overrides |= parse_assignments(assignments or [])
    if resume and (new or overrides.keys() - {"deadline"}):
        raise InputError("--resume takes the run's own settings. Only --set deadline=SECONDS can go with it.")
    study = override(hub.charter.study, overrides, afresh=True)
    deadline = study.strategy.deadline if resume and overrides else None
    with terminal_progress() as progress:
        with starting(progress):
            from server.deployment import refreshing, running, runs
            from shared.reports.console import print_table
            from shared.reports.wording import comparison_table, privacy_statement
        finished = running.run_study(
            hub, None if resume else refreshing.dated(study), progress, new=new, deadline=deadline
        )
    metrics = json.loads((finished.folder / "metrics.json").read_bytes())
    print_table(comparison_table(metrics, finished.study))
    typer.echo(f"{' '.join(privacy_statement(metrics))}\nThe model and the report are in {finished.folder}")
    if finished.record["state"] != runs.FINISHED:
        typer.echo(f"Error: {finished.record['reason']}\nWhen it is back, deliver the model with --resume.", err=True)
        raise typer.Exit(_UNDELIVERED_STATUS)


@commands.command()
def refresh(
    folder: Folder,
    whole: Annotated[
        bool, typer.Option("--whole", help="Sum again all the periods that features look back on.")
    ] = False,
    epsilon: Epsilon = None,
    assignments: Assignments = None,
) -> None:
    """Bring every member's table of signals up to the last period that has closed. Nothing is trained."""
    from server.deployment import refreshing

    hub = _hub(folder)
    study = refreshing.next_study(hub, ({"epsilon": epsilon} if epsilon else {}) | parse_assignments(assignments or []))
    typer.echo(refreshing.refresh(hub, study, PrintedProgress(), whole=whole))


@commands.command()
def status(folder: Folder, as_json: Annotated[bool, typer.Option("--json", help="For monitoring.")] = False) -> None:
    """Show the servers, the members and the latest run. The status is 0 only if it serves and that run is sound."""
    hub = _hub(folder)
    from server.deployment.status import consortium_status

    found = consortium_status(hub)
    lines = [
        f"{'Serving' if found['serving'] else 'NOT serving'} at {found['address']}, "
        f"with a certificate that is good until {found['certificate_expires']}.",
        f"The charter's fingerprint is {found['fingerprint']}.",
        *(f"  {name}: {state}" for name, state in found["members"].items()),
    ]
    if latest := found["run"]:
        step = f" ({latest['task']} {latest['done']}/{latest['total']})" if "task" in latest else ""
        lines.append(f"The run in {latest['folder']}: {latest['state']}{step}. {latest.get('reason') or ''}".strip())
    typer.echo(json.dumps(found, indent=2) if as_json else "\n".join(lines))
    raise typer.Exit(int(not found["healthy"]))


def _hub(folder: Path) -> "Hub":
    from server.deployment.hub import Hub

    return Hub.open(folder)


def _proposed(study: str, epsilon: str | None, assignments: list[str] | None) -> Study:
    """Masking is on whatever the file says, since a simulation's study says `false` unless it was asked."""
    stated = {"epsilon": epsilon} if epsilon else {}
    return load_study(find_study(study), {"secure-aggregation": True} | stated | parse_assignments(assignments or []))


def _admit(hub: "Hub", folder: Path) -> None:
    import httpx

    from server.deployment.control import Control
    from shared.deployment.link import patiently
    from shared.storage import is_held

    if is_held(hub.serve_lock):  # otherwise `serve` does it before it lets anyone in
        try:
            patiently(lambda: Control(hub).admit_members(), until=time.monotonic() + 60)
        except httpx.HTTPError:
            raise RunError("The charter has changed, but the SuperLink does not answer. Restart `serve`.") from None
    _print_charter(hub, folder)


def _print_terms(study: Study) -> None:
    noise = f"epsilon {study.privacy.epsilon:g}" if study.privacy.epsilon else "no noise"
    masks = "with" if study.privacy.secure_aggregation else "WITHOUT"
    typer.echo(f"Runs are {masks} secure aggregation, and with {noise}. Members need: {', '.join(study.data.columns)}.")


def _print_charter(hub: "Hub", folder: Path) -> None:
    typer.echo(f"Send {folder / 'charter.json'} to every member to pin. Its fingerprint is {hub.charter.fingerprint}.")
