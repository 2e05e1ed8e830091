"""The consortium's one encoding of firm-years: which ratios are kept, and the scale of every feature."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from shared.errors import InputError
from shared.features.blocks import in_blocks
from shared.features.evidence import on_curves
from shared.features.scaling import standardised, zero_filled
from shared.features.statements.columns import StatementColumns
from shared.features.statements.pool import RatioPool
from shared.features.statements.windows import FirmYears, gathered, years_of
from shared.features.text import wording
from shared.features.text.semantic import text_vectors
from shared.study.contract import UNIT_SECONDS
from shared.study.settings import Study
from shared.sums.release import Arrays

Batch = dict[str, Tensor]


class StatementEncoding:
    """A sample has `books` and `wording` for each year of its window, and its own year's `indicators` and `semantic`.

    The facts have a scale for each *feature*: every candidate ratio, and then the other modalities' values.
    """

    def __init__(self, study: Study) -> None:
        self.study, self.columns = study, StatementColumns(study)
        self.pool = RatioPool(self.columns, study.statements.max_items)
        self.kept = min(study.statements.kept_ratios, self.pool.size)
        self.ranked = study.statements.scaling == "rank" and study.privacy.epsilon is None
        self.has_history = bool(study.data.entities and study.data.time)
        self.years = study.statements.years if self.has_history else 1
        seen = set(study.statements.modalities) if self.columns.text else set()
        self.other_names = {
            "indicators": self.columns.indicator_names,
            "wording": [f"wording: {name}" for name in wording.NAMES] * ("wording" in seen),
            "semantic": ["meaning of the text"] * study.features.text_size * ("semantic" in seen),
        }
        ends = self.pool.size + np.cumsum([0, *map(len, self.other_names.values())])
        self.places = {
            name: slice(*pair)
            for name, *pair in zip(self.other_names, ends, ends[1:], strict=False)
            if pair[0] < pair[1]
        }
        self.features = int(ends[-1])
        if not self.features:
            raise InputError("No column is left to learn from. Check the modalities and the ignored columns.")

    def own(self, table: pd.DataFrame, wanted: np.ndarray) -> Arrays:
        contract, rows = self.study.data, table.iloc[wanted]
        times = rows[contract.time].to_numpy() if contract.time else np.zeros(len(rows))
        own = {"year": years_of(times, contract)}
        if "indicators" in self.places:
            # A year given as a number counts from year 0, and a date from 1970.
            now = times - 1970 * UNIT_SECONDS["year"] * (contract.time_kind == "number")
            ages = (now[:, None] - rows[self.columns.dates].to_numpy(np.float64)) / UNIT_SECONDS["year"]
            own["indicators"] = np.hstack([rows[self.columns.indicators].to_numpy(np.float64), ages], dtype=np.float32)
        if "semantic" in self.places:
            own["semantic"] = text_vectors(self._texts(rows), self.study.features)
        if self.has_history:
            return own
        window = np.column_stack([np.full(len(wanted), -1), wanted])
        return own | self._windows(table, window) | {"fraud_history": np.zeros((len(wanted), 2), bool)}

    def recall(self, table: pd.DataFrame, wanted: np.ndarray) -> Arrays:
        """The window has one more year at its start, for growth."""
        firm_years, label = FirmYears(table, self.study.data), self.study.data.label
        history = firm_years.fraud_history(table[label].to_numpy(), wanted)
        return self._windows(table, firm_years.rows(wanted, range(-self.years, 1))) | {"fraud_history": history}

    def _windows(self, table: pd.DataFrame, rows: np.ndarray) -> Arrays:
        books = table[self.columns.financial].to_numpy(np.float32)
        windows = {"books": gathered(books, rows), "reported": (rows[:, 1:] >= 0).astype(np.float32)}
        if "wording" in self.places:
            read, counted = np.setdiff1d(rows[:, 1:], -1), np.zeros((len(table), len(wording.NAMES)), np.float32)
            counted[read] = wording.wording_features(self._texts(table.iloc[read]), self.study.features.dictionary)
            windows["wording"] = gathered(counted, rows[:, 1:])
        return windows

    def _texts(self, rows: pd.DataFrame) -> list[str]:
        return ["\n".join(parts) for parts in zip(*(rows[name] for name in self.columns.text), strict=True)]

    def this_year(self, batch: Batch, facts: Arrays) -> Tensor:
        """Every feature's raw value: shape (samples, `features`)."""
        others = (batch[name][:, -1] if name == "wording" else batch[name] for name in self.places)
        return torch.cat([self.ratios(batch, facts, np.arange(self.pool.size)), *others], dim=1)

    def ratios(self, batch: Batch, facts: Arrays, chosen: np.ndarray) -> Tensor:
        """This year's raw values: shape (samples, chosen)."""
        return self.pool.values(batch["books"][:, -2:], facts["items"], chosen)[:, 0]

    def standard_ratios(self, samples: Arrays, facts: Arrays, chosen: np.ndarray) -> np.ndarray:
        """The same on the consortium's scale. NaN means missing."""
        return in_blocks(lambda batch: standardised(self.ratios(batch, facts, chosen), facts, chosen), samples)

    def standard(self, batch: Batch, facts: Arrays) -> Batch:
        """Each modality's features, in standard deviations from the mean. NaN means missing."""
        found = {}
        if self.kept:
            found["financial"] = standardised(
                self.pool.values(batch["books"], facts["items"], facts["ratios"]), facts, facts["ratios"]
            )
        return found | {name: standardised(batch[name], facts, place) for name, place in self.places.items()}

    def encoded(self, batch: Batch, facts: Arrays) -> Batch:
        """As far as `saturation`. A missing value is 0, which is mid-gray."""
        found, reach = self.standard(batch, facts), self.study.statements.saturation
        if self.ranked:
            found = {name: on_curves(values, facts[f"ranks of {name}"]) for name, values in found.items()}
        return {name: zero_filled(values).clamp(-reach, reach) for name, values in found.items()}

    def names(self, facts: Arrays) -> dict[str, list[str]]:
        """Of the features in each modality that the study has."""
        financial = {"financial": self.pool.names(facts["items"], facts["ratios"])} if self.kept else {}
        return financial | {name: self.other_names[name] for name in self.places}

    def shown_values(self, samples: Arrays, facts: Arrays) -> Arrays:
        """This year's raw value of each named feature."""
        raw = {"financial": in_blocks(lambda batch: self.ratios(batch, facts, facts["ratios"]), samples)}
        raw |= {name: samples[name][:, -1] if name == "wording" else samples[name] for name in self.places}
        names = self.names(facts)
        return {
            name: values
            for modality in names.keys() - {"semantic"}
            for name, values in zip(names[modality], raw[modality].T, strict=True)
        }
