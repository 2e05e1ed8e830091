"""One simulated run, from a study to a folder of results."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shared.detectors.weights import pick_device
from shared.progress import Progress
from shared.reports.card import fingerprint, write_card
from shared.signals.table import FOLDER
from shared.study.files import write_study
from shared.study.settings import Study
from simulations import inspection
from simulations.consortium import build_consortium
from simulations.results import check_unused, fresh_folder, results_folder
from simulations.run_report import write_run_report
from simulations.sources import data_files
from simulations.trial import Engine, federate


@dataclass(frozen=True)
class Simulation:
    out: Path
    study: Study
    metrics: dict[str, Any]
    """As in `metrics.json`."""


def simulate(study: Study, out: Path | None, *, progress: Progress, engine: Engine | None = None) -> Simulation:
    out = (out or fresh_folder(Path("runs"))).absolute()
    check_unused(out)
    pick_device(study.training.device)
    with results_folder(out):
        consortium = build_consortium(study, progress)
        trial = federate(consortium, progress, engine, records=out / "banks")
        # The model is stored before the baselines start, so that nothing after this can lose it.
        check_unused(out, ours="banks")
        trial.outcome.model.save(out / "model")
        if signals := trial.consortium.banks[0].signals:
            signals.save(out / FOLDER, consortium.study)
        write_study(consortium.study, out / "study.toml")

        trial.compare(progress)
        cut = trial.outcome.model.calibration.cut
        trial.metrics |= inspection.for_sign_off(trial.consortium.banks, trial.plan, trial.risks, cut)
        for bank in trial.metrics["banks"]:
            if model := trial.personal.get(bank["name"]):
                model.save(out / bank["fine_tuned"]["model"])
        (out / "metrics.json").write_text(json.dumps(trial.metrics, indent=2, allow_nan=False), encoding="utf-8")
        progress.step("Report", 0, 1)
        write_run_report(out, trial)
        data = map(fingerprint, data_files(consortium.study))
        command = f"fedfraud simulate {shlex.quote(str(out / 'study.toml'))}"
        write_card(out, trial.outcome.model, trial.metrics, trial.tests["federated"], data=list(data), command=command)
        progress.step("Report", 1, 1)
    return Simulation(out, consortium.study, trial.metrics)
