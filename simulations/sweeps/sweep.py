"""Running a sweep: read once, keep every core busy with whole runs, and skip those already finished."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from client.institution import Institution
from shared.detectors.weights import pick_device
from shared.errors import FedfraudError
from shared.progress import Progress
from shared.study.files import override
from shared.study.settings import Study
from simulations.consortium import Consortium, Deal, Dealer
from simulations.results import results_folder
from simulations.sweeps.comparison import Cell, gather
from simulations.sweeps.grid import expand
from simulations.sweeps.report import write_sweep_report
from simulations.sweeps.store import Metrics, Store, run_id, table_row
from simulations.trial import federate
from simulations.workers import Workers, worker_count


@dataclass(frozen=True)
class SweepResult:
    out: Path
    cells: list[Cell]
    failures: list[str]
    """A line for each run that failed. The next attempt at the sweep repeats them."""


class _NotesOnce(Progress):
    def __init__(self, progress: Progress) -> None:
        self._progress, self._said = progress, set[str]()

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._progress.note(text)


class _Runner:
    """Does one run at a time. It keeps the last deal's banks, and so their features, for the next."""

    def __init__(self, studies: Sequence[Study], deals: Sequence[Deal], progress: Progress, *, alone: bool) -> None:
        self._studies, self._deals, self._progress, self._alone = studies, deals, progress, alone
        self._dealt: tuple[Deal, list[Institution]] | None = None

    def __call__(self, index: int) -> tuple[int, Metrics | str]:
        deal, study = self._deals[index], self._studies[index]
        if self._dealt is None or self._dealt[0] is not deal:
            self._dealt = None  # free the old banks first
            self._dealt = deal, deal.banks()
        try:
            consortium = Consortium(study if self._alone else override(study, {"workers": 1}), self._dealt[1])
            trial = federate(consortium, self._progress)
            trial.compare(self._progress)
        except FedfraudError as error:
            return index, " ".join(str(error).splitlines())
        return index, trial.metrics


def sweep(study: Study, out: Path | None, *, progress: Progress) -> SweepResult:
    """With no `out` the folder is named after the sweep, so that the same command resumes it."""
    runs = expand(study, progress)
    # Dealing comes first, so that a fault in any run's input shows before the first one starts.
    dealer, deals = Dealer(_NotesOnce(progress)), []
    for done, run in enumerate(runs, start=1):
        deals.append(dealer.deal(run.study))
        progress.step("Reading", done, len(runs))
    studies = [deal.resolved(run.study) for deal, run in zip(deals, runs, strict=True)]
    ids = [run_id(each) for each in studies]
    out = (out or Path("runs", f"sweep-{hashlib.sha256(''.join(ids).encode()).hexdigest()[:8]}")).absolute()

    store = Store(out)
    results: dict[str, Metrics | str] = dict(store.finished(ids))
    if results:
        progress.note(f"Resuming: {len(results)} of {len(set(ids))} runs are finished already.")
    # Runs of one deal go together, and runs that come to the same settings are done once.
    pending = sorted(
        {id_: index for index, id_ in enumerate(ids) if id_ not in results}.values(),
        key=lambda index: deals.index(deals[index]),
    )
    # Flower's runtimes take every core by themselves. So does a single run, by spreading its banks.
    on_flower = any(each.simulation.engine != "embedded" for each in studies)
    count = 1 if on_flower else min(worker_count(each, len(pending)) for each in studies)
    # Nor can a process that has used a GPU fork.
    spread = count == 1 and all(pick_device(each.training.device).type == "cpu" for each in studies)
    with results_folder(out):
        progress.step("Runs", len(results), len(set(ids)))
        with Workers(_Runner(studies, deals, Progress(), alone=spread or on_flower), count) as workers:
            for index, result in workers.each(pending):
                results[ids[index]] = result
                if not isinstance(result, str):
                    store.keep(ids[index], studies[index], result)
                progress.step("Runs", len(results), len(set(ids)))

        rows, failures = [], []
        for run, id_ in zip(runs, ids, strict=True):
            result, named = results[id_], run.cell | {"seed": run.study.seed}
            named |= {"fold": run.study.split.fold} if run.study.split.fold else {}
            rows.append(named | ({"error": result} if isinstance(result, str) else table_row(result)))
            if isinstance(result, str):
                failures.append(f"{', '.join(f'{key}={value}' for key, value in named.items())}: {result}")
        if len(failures) == len(runs):
            raise FedfraudError(f"Every run failed. The first: {failures[0]}")
        store.write_table(rows)
        cells = gather(runs, [results[id_] for id_ in ids])
        write_sweep_report(out, study, cells, failures)
    return SweepResult(out, cells, failures)
