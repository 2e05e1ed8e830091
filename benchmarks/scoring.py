"""Scoring in batches, from large files, and over HTTP: `python -m benchmarks.scoring DATA_FOLDER`."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost
from pyarrow import parquet

from benchmarks.parts import run_parts
from benchmarks.processes import measure
from benchmarks.protocols import staged
from benchmarks.race.__main__ import free_port
from shared.model import Model
from shared.progress import Progress
from shared.study.files import load_study
from simulations.simulate import simulate

_EMPTY_ROUTE = """
import sys, uvicorn, fastapi
app = fastapi.FastAPI()
@app.post("/score")
async def score(): return {}
uvicorn.run(app, port=int(sys.argv[-1]), log_level="warning")
"""


def _trained(name: str, folder: Path, scratch: Path) -> tuple[Path, pd.DataFrame]:
    settings = staged(name, folder, scratch) | {"baselines": "none", "rounds": 5, "banks": 2, "partition": "iid"}
    return simulate(load_study(None, settings), scratch / name, progress=Progress()).out, pd.read_parquet(
        settings["data"]
    )


def _best_of_five(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def batch(folder: Path, scratch: Path) -> None:
    """Both start from the same frame, and use every core."""
    run, table = _trained("ulb", folder, scratch)
    model, rows = Model.load(run), table.drop(columns=["Class", "Time"])
    trees = xgboost.XGBClassifier(n_estimators=300, learning_rate=0.1, tree_method="hist").fit(rows, table["Class"])
    theirs, ours = _best_of_five(lambda: trees.predict_proba(rows)), _best_of_five(lambda: model.score(table))
    print(f"{len(table):,} rows: XGBoost {theirs:.3f} s, fedfraud {ours:.3f} s, {theirs / ours:.2f}x")


def memory(folder: Path, scratch: Path) -> None:
    """Copies of the table, each with entities of its own."""
    for name in ("ulb", "handbook"):
        run, table = _trained(name, folder, scratch)
        entities, table = Model.load(run).study.data.entities, table[:250_000]
        for copies in (4, 40):
            with parquet.ParquetWriter(scratch / "large.parquet", pa.table(table).schema) as writer:
                for copy in range(copies):
                    writer.write_table(
                        pa.table(table.assign(**{each: table[each] + 10_000 * copy for each in entities})).cast(
                            writer.schema
                        )
                    )
            score = ["score", run, scratch / "large.parquet", "--out", scratch / "scores.parquet", "--overwrite"]
            done = measure([sys.executable, "-m", "fedfraud", *score])
            print(f"{name}, {copies * len(table):,} rows: {done.seconds:.0f} s, {done.megabytes:.0f} MB", flush=True)


async def _load(port: str, bodies: list[bytes], connections: int) -> list[float]:
    """Each connection sends its next request as soon as the last is answered."""
    waits: list[float] = []

    async def connection(own: list[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in own:
            started = time.perf_counter()
            writer.write(b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(head.lower().split(b"content-length: ")[1].split(b"\r")[0]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise SystemExit(answer.decode())
            waits.append(time.perf_counter() - started)
        writer.close()

    await asyncio.gather(*(connection(bodies[start::connections]) for start in range(connections)))
    return waits


def _latency(title: str, command: list[object], rows: pd.DataFrame) -> None:
    bodies = [
        json.dumps({"rows": [row]}).encode() for row in json.loads(rows.to_json(orient="records", date_format="iso"))
    ]
    with subprocess.Popen(
        [sys.executable, *map(str, command), port := free_port()], stdout=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                try:
                    asyncio.run(_load(port, bodies[:20], 1))
                    break
                except OSError:
                    time.sleep(0.3)
            for connections, own in ((1, bodies[20:220]), (64, bodies[220:])):
                median, worst = 1_000 * np.quantile(asyncio.run(_load(port, own, connections)), [0.5, 0.99])
                print(
                    f"{title}, {connections} at a time: median {median:.1f} ms, 99th percentile {worst:.1f} ms",
                    flush=True,
                )
        finally:
            server.terminate()


def service(folder: Path, scratch: Path) -> None:
    run, table = _trained("ulb", folder, scratch)
    _latency("An empty route", ["-c", _EMPTY_ROUTE], table[:8_000])
    _latency("ULB", ["-m", "fedfraud", "serve", run, "--port"], table[:8_000])
    run, table = _trained("handbook", folder, scratch)
    table[-308_000:-8_000].to_parquet(history := scratch / "history.parquet")
    _latency("Handbook, with history", ["-m", "fedfraud", "serve", run, "--history", history, "--port"], table[-8_000:])


if __name__ == "__main__":
    run_parts(__doc__, batch, memory, service)
