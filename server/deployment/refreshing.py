"""`fedfraud consortium refresh`: the table's newest periods, with no training."""

import json
import time
from typing import Any

import httpx

from server.deployment.control import Control
from server.deployment.hub import Hub
from server.deployment.link_grid import flower_run, superlink_fault
from server.deployment.runs import RunFolder, new_number
from server.masking import MaskedGrid
from server.roster import Enrolment, agree
from server.run import plan_of
from server.signals import share_signals
from shared.errors import InputError, RunError
from shared.masking.masks import digest, roster_digest
from shared.progress import Progress
from shared.signals.periods import Periods
from shared.storage import exclusive, is_held, write_atomically
from shared.study.files import override
from shared.study.settings import Study
from shared.tables.times import moment, spell


def dated(study: Study) -> Study:
    """Unless the study says otherwise, signals run from before the training rows to the last period that has closed."""
    contract, stated = study.data, study.signals
    if not contract.shared_entity:
        return study
    periods, chosen = Periods(study), {}
    if not stated.until:
        if contract.time_kind != "date":
            raise InputError("The time column holds numbers, so say where signals end: --set signals.until=TIME.")
        chosen["signals.until"] = spell(periods.number(time.time()) * periods.seconds, contract)
    elif contract.time_kind == "date" and periods.number(moment(stated.until, contract)) > periods.number(time.time()):
        raise InputError(f"signals.until is {stated.until}, and only periods that have closed can be summed.")
    if not stated.start and study.split.train_from:
        chosen["signals.start"] = spell(
            (periods.number(moment(study.split.train_from, contract)) - periods.lookback) * periods.seconds, contract
        )
    return override(study, chosen)


def next_study(hub: Hub, overrides: dict[str, Any]) -> Study:
    """The latest run's, so that a private model gets noisy counts and a model's windows are covered."""
    study = (
        run.study if (run := RunFolder.latest(hub)) and run.study.data == hub.charter.study.data else hub.charter.study
    )
    # Where the training data ended says nothing about today.
    return override(study, {"signals.until": None} | overrides, afresh=True)


def refresh(hub: Hub, study: Study, progress: Progress, *, whole: bool) -> str:
    """From where the last refresh ended. With `whole`, or after a change of members, as far back as features look."""
    contract, roster = study.data, hub.charter.roster
    if not contract.shared_entity:
        raise InputError("The charter's study has no shared-entity, so there is nothing to refresh.")
    if not is_held(hub.serve_lock):
        raise RunError(f"The consortium is not being served. Start `fedfraud consortium serve {hub.folder}`.")
    with exclusive(hub.run_lock, "A run is going on. Refresh when it has ended."):
        periods, record = Periods(study := dated(study)), hub.last_refresh
        terms = digest(roster_digest(roster), contract.model_dump_json(), bool(study.privacy.epsilon)).hex()
        stop = periods.number(moment(study.signals.until or "", contract))
        last = json.loads(record.read_bytes()) if record.exists() and not whole else {}
        start = stop - 1 - periods.lookback  # so that the last closed period's own rows can be scored
        start = max(start, last["stop"]) if last.get("terms") == terms else start
        if start >= stop:
            return f"The table is up to date: it ends at {spell(start * periods.seconds, contract)}."
        plan = plan_of(
            override(study, {"signals.start": spell(start * periods.seconds, contract), "signals.refresh": True}),
            len(roster),
        )
        try:
            (control := Control(hub)).admit_members()
            nodes, online = control.nodes(), control.online_since()
            if away := sorted(name for name in roster if nodes.get(name) not in online):
                raise RunError(f"A refresh needs every member, and these are not online: {', '.join(away)}.")
            with flower_run(hub, control, plan, group=str(new_number(hub))) as grid:
                enrolment = Enrolment({nodes[name]: name for name in sorted(roster)}, roster_digest(roster))
                consortium = MaskedGrid(grid, agree(grid, plan, len(roster), enrolment), plan, progress)
                holders = share_signals(consortium, plan, progress)
        except httpx.HTTPError as error:
            raise RunError(superlink_fault(error)) from None
        if missing := sorted(roster.keys() - holders):
            raise RunError(f"{', '.join(missing)} did not take the table. Refresh again when they are back.")
        write_atomically(record, json.dumps({"format": 1, "terms": terms, "stop": stop}))
    return f"Every member's table now ends at {spell(stop * periods.seconds, contract)}."
