"""The coordinator's Flower ServerApp.

Its run config names the `study` file, the number of `members` and the `out` folder. Flower reports
success even when an app fails, so whoever started the run reads the truth from that folder.
"""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from server.run import coordinate
from shared.errors import FedfraudError
from shared.progress import LoggedProgress
from shared.study.files import load_study

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    out = Path(str(config["out"]))
    try:
        study = load_study(Path(str(config["study"])))
        coordinate(grid, study, int(config["members"]), LoggedProgress(out / "progress.jsonl")).save(out / "outcome")
    except FedfraudError as error:
        (out / "failure.txt").write_text(str(error), encoding="utf-8")
        raise
