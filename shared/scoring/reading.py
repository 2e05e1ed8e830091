"""Reading new rows as a model's training rows were read."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from shared.detectors import reader_of
from shared.errors import InputError
from shared.signals.features import with_signals
from shared.signals.table import SignalTable
from shared.study.contract import Contract
from shared.study.files import override
from shared.study.settings import Study
from shared.tables.mapping import ColumnMapping

SPELLING = ("encoding", "sheet", "decimal", "day_first", "fraud_labels", "normal_labels", "unlabelled")


class Reading:
    def __init__(
        self,
        study: Study,
        mapping: ColumnMapping | None,
        spelling: dict[str, Any],
        signals: Callable[[], SignalTable | None],
    ) -> None:
        """`spelling` says how these rows differ from the training data."""
        spelling = {key: value for key, value in spelling.items() if value is not None}
        if fixed := [key for key in spelling if key not in SPELLING]:
            raise InputError(
                f"{fixed[0]} is part of the trained model, or no setting. You can set: {', '.join(SPELLING)}."
            )
        # The training settings live on in the remembered spelling, which yields to what these rows show.
        unset = dict.fromkeys(("sheet", "decimal", "day_first") if study.data.spelling else ("sheet",))
        given = {key: str(value) if isinstance(value, int | float) else value for key, value in spelling.items()}
        self.contract = override(study, unset | given).data
        """In the names and the spelling of the rows themselves."""
        if mapping:
            self.contract = mapping.own(study.data).model_copy(
                update={key: getattr(self.contract, key) for key in given}
            )
        self._signals = signals
        self._study, self._mapping, self._encoding_stated = study, mapping or ColumnMapping(), "encoding" in given

    def blocks(self, path: Path, rows: int | None) -> Iterator[pd.DataFrame]:
        contract, as_utf8 = self.contract, self.contract.model_copy(update={"encoding": "utf-8"})
        # The training data's encoding may accept any bytes, and would garble a UTF-8 file silently.
        if not self._encoding_stated and contract.encoding != "utf-8" and self._readable(path, as_utf8):
            contract = as_utf8
        return reader_of(self._study).read_blocks(path, contract, rows=rows)

    def conformed(self, raw: pd.DataFrame) -> pd.DataFrame:
        table = self._mapping.conform(raw, self.contract, self._study.data, need_label=False)
        return with_signals(table, self._signals(), self._study)

    def _readable(self, path: Path, contract: Contract) -> bool:
        try:
            return sum(map(len, reader_of(self._study).read_blocks(path, contract, rows=100_000))) > 0
        except InputError:
            return False
