"""The scoring service. Requests that arrive together are scored together, as a batch costs little more than a row."""

import asyncio
import hmac
import ipaddress
import json
import logging
import re
from collections.abc import Awaitable, Callable, MutableMapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from shared.errors import InputError
from shared.model import Model
from shared.reports.page import Section, render_page
from shared.scoring.live import LiveHistory
from shared.scoring.reading import Reading

MAX_ROWS, MAX_BYTES, MAX_OTHER_COLUMNS = 10_000, 16 << 20, 1_000
_ISO = re.compile(r"\d{4}-\d\d-\d\d")

Row = dict[str, str | bool | int | float | None]


class Rows(BaseModel):
    model_config = ConfigDict(extra="forbid")
    rows: list[Row] = Field(max_length=MAX_ROWS, description="Each has the columns that the model was trained on.")
    remember: bool = Field(True, description="Whether the rows join the history. Turn it off for a retry or a trial.")


class Score(BaseModel):
    model_config = ConfigDict(extra="allow")
    score: float
    alert: bool


class Scores(BaseModel):
    rows: list[Score]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class _Scorer:
    """It runs in the event loop, one batch at a time, so the history needs no lock."""

    def __init__(self, model: Model, reading: Reading, history: LiveHistory) -> None:
        self._reading, self._history, contract = reading, history, reading.contract
        self._dates = [*contract.dates, *[contract.time] * (contract.time_kind == "date")]
        self._numbers = [*contract.numeric, *[contract.time] * (contract.time_kind == "number")]
        self._columns = {*contract.inputs}
        self._model = model
        self.warning: str | None = None
        self._waiting: list[tuple[list[Row], asyncio.Future[list[Row]]]] = []

    async def score(self, request: Rows) -> list[Row]:
        if not (request.remember and all(map(self._is_plain, request.rows))):
            return self._scored(request.rows, remember=request.remember)
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush)
        self._waiting.append((request.rows, answer := loop.create_future()))
        return await answer

    def conformed(self, rows: list[Row]) -> pd.DataFrame:
        if len(names := dict.fromkeys(key for row in rows for key in row)) > len(self._columns) + MAX_OTHER_COLUMNS:
            raise InputError(f"A request names at most {MAX_OTHER_COLUMNS:,} columns besides the model's.")
        columns = {name: [row.get(name) for row in rows] for name in names}
        # As floats, long identifiers would lose digits.
        typed = {name: self._as_column(name, cells) for name, cells in columns.items()}
        return self._reading.conformed(pd.DataFrame(typed, pd.RangeIndex(len(rows)), copy=False))

    def _as_column(self, name: str, cells: list[Any]) -> Any:
        if name in self._numbers and all(
            type(cell) is float or cell is None or (type(cell) is int and abs(cell) < 2**63) for cell in cells
        ):
            return np.array(cells, np.float64)
        return np.array(cells, object)

    def _is_plain(self, row: Row) -> bool:
        """Whether it reads the same beside any other request's rows."""
        return (
            self._columns <= row.keys()
            and not any(isinstance(row[name], str | bool) for name in self._numbers if name)
            and all(row[name] is None or _ISO.match(str(row[name])) for name in self._dates if name)
        )

    def _scored(self, rows: list[Row], *, remember: bool = True) -> list[Row]:
        if not rows:
            return []
        scores = self._history.score(table := self.conformed(rows))
        if (warning := self._model.staleness(table)) and warning != self.warning:
            logging.getLogger("fedfraud").warning(warning)
        self.warning = warning
        if remember:
            self._history.add(table)
        columns = {name: scores[name].tolist() for name in scores}
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._answer(waiting)

    def _answer(self, waiting: list[tuple[list[Row], "asyncio.Future[list[Row]]"]]) -> None:
        try:
            scores = iter(self._scored([row for rows, _ in waiting for row in rows]))
        except Exception as error:
            for each in waiting:  # one request's fault must not fail the others
                if len(waiting) > 1:
                    self._answer([each])
                elif not each[1].done():
                    each[1].set_exception(error)
            return
        for rows, answer in waiting:
            own = [next(scores) for _ in rows]
            if not answer.done():
                answer.set_result(own)


class _RefusedError(Exception):
    """With the status and the reason."""


class _Guard:
    """With a token, all but the health check need it. With none, a web page must not reach us by a name of its own."""

    def __init__(self, app: Callable[..., Awaitable[None]], token: str | None) -> None:
        self._app, self._expected = app, token and f"Bearer {token}".encode()

    async def __call__(self, scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
        headers, app = dict(scope.get("headers", ())), self._app
        if scope["type"] == "http" and self._expected:
            if scope["path"] != "/health" and not hmac.compare_digest(
                headers.get(b"authorization", b""), self._expected
            ):
                app = _refusal(401, "Send the header Authorization: Bearer TOKEN.")
        elif scope["type"] == "http":
            host = re.sub(r":\d+$", "", headers.get(b"host", b"localhost").decode("latin-1"))
            if not is_loopback(host) or b"origin" in headers:
                app = _refusal(403, "With no token, only programs on this machine may ask, at localhost.")
        await app(scope, receive, send)


def _refusal(status: int, reason: str) -> JSONResponse:
    return JSONResponse({"detail": reason}, status)


async def _rows(request: Request) -> Rows:
    too_large, body = (
        _RefusedError(413, f"A request holds at most {MAX_ROWS:,} rows and {MAX_BYTES >> 20} MB."),
        bytearray(),
    )
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise too_large
    async for part in request.stream():
        if len(body := body + part) > MAX_BYTES:
            raise too_large
    try:
        return Rows.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        if fault["type"] == "too_long":
            raise too_large from None
        place = ".".join(map(str, fault["loc"][:3]))
        raise _RefusedError(
            422, f'Send {{"rows": [{{column: value}}]}}. {place}{": " * bool(place)}{fault["msg"]}.'
        ) from None


def service(model: Model, reading: Reading, history: LiveHistory, token: str | None) -> FastAPI:
    # FastAPI's own pages load their scripts from the internet.
    app = FastAPI(title="fedfraud", version=version("fedfraud"), docs_url=None, redoc_url=None)
    app.add_middleware(_Guard, token=token)
    app.add_exception_handler(_RefusedError, lambda _, error: _refusal(*error.args))
    app.add_exception_handler(InputError, lambda _, error: _refusal(422, str(error)))
    scorer = _Scorer(model, reading, history)
    body = {"requestBody": {"required": True, "content": {"application/json": {"schema": Rows.model_json_schema()}}}}

    @app.post("/score", response_model=Scores, openapi_extra=body)
    async def score(request: Request) -> Response:
        """A score and an alert for each row, in the same order."""
        return Response(json.dumps({"rows": await scorer.score(await _rows(request))}), media_type="application/json")

    @app.post("/history", openapi_extra=body)
    async def update(request: Request) -> dict[str, int]:
        """Rows that the history has already get their labels. Others are added, and not scored."""
        rows = (await _rows(request)).rows
        known = history.update(scorer.conformed(rows)) if rows else 0
        return {"known": known, "added": len(rows) - known}

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Whether the service is up, and any warning about the rows that it last scored."""
        return {"status": "ok"} | ({"warning": scorer.warning} if scorer.warning else {})

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        schema = app.openapi()
        routes = [
            [f"{verb.upper()} {path}", route["description"]]
            for path, own in schema["paths"].items()
            for verb, route in own.items()
        ]
        sections = [
            Section("Routes", table=[["Route", "What it does"], *routes]),
            Section("Columns", ", ".join(reading.contract.inputs)),
            Section("OpenAPI", "Also at /openapi.json.", listing=json.dumps(schema, indent=2)),
        ]
        findings = [f"A request holds at most {MAX_ROWS:,} rows and {MAX_BYTES >> 20} MB."]
        subtitle = f"{model.study.detector.name}, with {history.rows:,} rows of history."
        return HTMLResponse(render_page(title="fedfraud", subtitle=subtitle, findings=findings, sections=sections))

    return app
