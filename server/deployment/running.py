"""`fedfraud consortium run`: one run, carried through faults from its checkpoints until every member has the model."""

import copy
import time
from collections.abc import Collection

import httpx

from server.checkpoints import StoredCheckpoints
from server.delivery import deliver
from server.deployment.control import Control
from server.deployment.hub import Hub
from server.deployment.link_grid import LinkGrid, flower_run, superlink_fault
from server.deployment.report import write_results
from server.deployment.runs import FAILED, FINISHED, RUNNING, UNDELIVERED, RecordedProgress, RunFolder
from server.outcome import Outcome
from server.roster import Enrolment, Roster, agree
from server.run import carry_out, plan_of
from shared.errors import FedfraudError, InputError, InterruptedRunError, RunError
from shared.masking.masks import roster_digest
from shared.plan import Plan
from shared.progress import Progress
from shared.protocol import Refusal
from shared.storage import exclusive, is_held
from shared.study.files import override
from shared.study.privacy import fewest_survivors, quorum_of
from shared.study.settings import Study

_FRUITLESS_ATTEMPTS = 5


def run_study(
    hub: Hub, study: Study | None, progress: Progress, *, new: bool = False, deadline: float | None = None
) -> RunFolder:
    """The latest run is resumed if it is unfinished. With no `study` there must be one; `deadline` replaces its own."""
    if not hub.charter.members:
        raise InputError("The consortium has no members. Add their cards with `fedfraud consortium add`.")
    with exclusive(hub.run_lock, "A run is going on already. See `fedfraud consortium status`."):
        run = None if new else _resumable(hub, study)
        if not (study := study or (run.study if run else None)):
            raise InputError("There is no unfinished run to resume.")
        hub.last_refresh.unlink(missing_ok=True)  # training may replace the members' tables of signals
        plan = plan_of(study, len(run.record["members"] if run else hub.charter.members))
        if deadline:  # the text that members agreed to stays as it was
            plan = copy.copy(plan)
            plan.study = override(plan.study, {"deadline": deadline})
        if not is_held(hub.serve_lock):
            raise RunError(f"The consortium is not being served. Start `fedfraud consortium serve {hub.folder}`.")
        if run:
            progress.note(f"Resuming run {run.number}.")
        return _Coordinator(hub, plan, progress).see_through(run or _new_run(hub, study))


def _resumable(hub: Hub, study: Study | None) -> RunFolder | None:
    run = RunFolder.latest(hub)
    if run is None or run.record["state"] == FINISHED or not (run.has_model or run.checkpoints.exists()):
        return None
    if study and run.study.for_members() != study.for_members():
        raise InputError(
            f"Run {run.number} is unfinished, and has other settings. Finish it with --resume, or leave it with --new."
        )
    return run


def _new_run(hub: Hub, study: Study) -> RunFolder:
    if left := RunFolder.latest(hub):
        StoredCheckpoints(left.checkpoints).discard()
    run, roster = RunFolder.create(hub, study), hub.charter.roster
    run.note(members=sorted(roster), roster=roster_digest(roster).hex(), holders=[])
    return run


class _Coordinator:
    def __init__(self, hub: Hub, plan: Plan, progress: Progress) -> None:
        self._hub, self._plan, self._progress = hub, plan, progress
        self._deadline = plan.study.strategy.deadline
        self._patient_from = time.monotonic()
        self._needs: Collection[str] = ()

    def see_through(self, run: RunFolder) -> RunFolder:
        fruitless, furthest = 0, 0
        while True:
            if StoredCheckpoints(run.checkpoints).interrupted_profiling:
                self._progress.note(
                    f"Run {run.number} cannot repeat a private question that it needs. Starting another."
                )
                run.note(state=FAILED, reason="It was interrupted before its first round.")
                run = _new_run(self._hub, run.study)
            run.note(state=RUNNING, reason=None)
            try:
                self._attempt(run)
                return run
            except FedfraudError as error:
                steps = StoredCheckpoints(run.checkpoints).finished_steps
                fruitless, furthest = 1 if steps > furthest else fruitless + 1, max(steps, furthest)
                passing = isinstance(error, InterruptedRunError) and fruitless < _FRUITLESS_ATTEMPTS
                if not passing or self._out_of_patience:
                    run.note(state=UNDELIVERED if run.has_model else FAILED, reason=str(error))
                    if run.has_results:
                        return run
                    raise
                self._needs = getattr(error, "needs", ())
                self._progress.note(f"{error}\nThe run goes on from its last checkpoint as soon as it can.")

    @property
    def _out_of_patience(self) -> bool:
        return time.monotonic() >= self._patient_from + self._deadline

    def _attempt(self, run: RunFolder) -> None:
        checkpoints = StoredCheckpoints(run.checkpoints)
        if run.has_model and not run.has_results:
            write_results(run)
        members, nonces = run.record["members"], None if run.has_model else checkpoints.resume()
        needed = 0 if run.has_model else self._quorum(len(members)) if nonces else len(members)
        control, nodes = self._wait_for(members, needed)
        try:
            with flower_run(self._hub, control, self._plan, group=str(run.number)) as grid:
                try:
                    if not run.has_model:
                        self._train(grid, run, checkpoints, nodes, nonces)
                    self._deliver(grid, run, control.nodes())
                finally:
                    self._patient_from = grid.asked_at
        except httpx.HTTPError as error:
            raise InterruptedRunError(superlink_fault(error)) from None

    def _train(
        self,
        grid: LinkGrid,
        run: RunFolder,
        checkpoints: StoredCheckpoints,
        nodes: dict[str, int],
        nonces: dict[str, bytes] | None,
    ) -> None:
        # A member that was removed while the run went on keeps its place, under a number that no node has.
        names = {nodes.get(name, place): name for place, name in enumerate(run.record["members"], start=2)}
        if nonces is None:
            roster = agree(grid, self._plan, len(names), Enrolment(names, bytes.fromhex(run.record["roster"])))
            checkpoints.begin(dict(zip(roster.names.values(), roster.nonces, strict=True)))
        else:
            roster = Roster(names, [nonces[name] for name in names.values()])
        carry_out(grid, self._plan, roster, RecordedProgress(run, self._progress), checkpoints).save(run.folder)
        write_results(run)
        checkpoints.discard()

    def _deliver(self, grid: LinkGrid, run: RunFolder, nodes: dict[str, int]) -> None:
        holders, outcome = run.record["holders"], Outcome.load(run.folder)
        owed = {nodes[name]: name for name in run.record["members"] if name in nodes and name not in holders}
        missed = deliver(grid, owed, outcome) if owed else {}
        # One that had only just restarted has said that it lost the message, and is there to take another.
        if again := {node: name for node, name in owed.items() if missed.get(name) == Refusal.UNAVAILABLE}:
            missed = {name: why for name, why in missed.items() if why != Refusal.UNAVAILABLE}
            missed |= deliver(grid, again, outcome)
        reason = "; ".join(f"{name} lacks the model: {why}" for name, why in sorted(missed.items()))
        run.note(
            state=UNDELIVERED if missed else FINISHED,
            reason=f"{reason}." if missed else None,
            holders=sorted({*holders, *owed.values()} - missed.keys()),
        )

    def _quorum(self, members: int) -> int:
        study = self._plan.study
        if study.privacy.secure_aggregation:
            return fewest_survivors(members, study.strategy.quorum)
        return max(1, quorum_of(members, study.strategy.quorum))

    def _wait_for(self, members: Collection[str], needed: int) -> tuple[Control, dict[str, int]]:
        """The SuperLink, and each member's node, once enough of them are online."""
        said = ""
        while True:
            control = Control(self._hub)  # the authority may have been renewed
            try:
                control.admit_members()
                nodes, online = control.nodes(), control.online_since()
                away = [name for name in members if nodes.get(name) not in online]
                if len(members) - len(away) >= needed and not set(away) & set(self._needs):
                    return control, nodes
                count = f"{max(needed, len(self._needs))} of {len(members)}"
                trouble = f"{count} members must be online, and these are not: {', '.join(away)}."
            except httpx.HTTPError as error:
                trouble = superlink_fault(error)
            if self._out_of_patience:
                raise RunError(f"The quorum was not there within {self._deadline:g} seconds.\n{trouble}")
            if trouble != said:
                self._progress.note(f"Waiting. {trouble}")
            said = trouble
            time.sleep(0.25)
