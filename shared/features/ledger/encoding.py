"""Windows of entries, on the consortium's scale.

An entry's *fields* follow from itself and its first entity, and the window has them for each of its entries. Its
*context* is for the entry alone: what its other entities say of it, and its voucher's text and images.
"""

import numpy as np
import pandas as pd
import torch

from shared.errors import InputError
from shared.features.blocks import in_blocks
from shared.features.history import Columns, in_plain_units
from shared.features.images import file_vectors
from shared.features.ledger.fields import Entity, own_fields, reference_column
from shared.features.rows import as_matrix, no_rows
from shared.features.scaling import scaling_surveys, standardised, unstandardised, zero_filled
from shared.features.text.semantic import text_vectors
from shared.study.settings import Study
from shared.sums.release import Arrays


class LedgerEncoding:
    def __init__(self, study: Study, window: int) -> None:
        self._study, self._contract, self._window = study, study.data, window
        contract, features, empty = study.data, study.features, no_rows(study.data)
        self._first = contract.entities[0] if contract.entities else None
        self.fields = [name for name, _ in self._fields(empty, self._entity(empty, self._first, np.zeros(0, bool)))]
        self.context = [f"meaning of {name}" for name in contract.text for _ in range(features.text_size)]
        self.context += [f"picture in {name}" for name in contract.files for _ in range(features.image_size)]
        self.context += [
            name for entity in contract.entities[1:] for name, _ in self._others(empty, entity, np.zeros(0, bool))
        ]
        if not self.fields:
            raise InputError("No column is left to learn from. Name an --amount, or ignore fewer columns.")
        self.names, raw = self.fields + self.context, len(contract.numeric)
        measures = [name for name in contract.numeric if name != contract.amount]
        signs = (
            "meaning of ",
            "picture in ",
            *(f"{self._first + ': ' if self._first else ''}{name} against" for name in measures),
        )
        self.two_sided = [name.startswith(signs) for name in self.names]
        """An auditor's fields are suspect only when high: a small, common or unrepeated entry is no finding."""
        self._places = {"window": slice(raw, raw + len(self.fields)), "context": slice(raw + len(self.fields), None)}
        # The raw numbers are surveyed only so that their drift can be watched.
        self.surveys = scaling_surveys(
            raw + len(self.names), lambda samples: np.hstack([samples["numbers"], _entries(samples)])
        )

    def _entity(self, table: pd.DataFrame, name: str | None, past: np.ndarray) -> Entity:
        return Entity(table, self._contract, name, past)

    def _fields(self, table: pd.DataFrame, entity: Entity) -> Columns:
        contract = self._contract
        yield from own_fields(table, contract)
        yield from entity.against_usual(list(contract.numeric))
        yield from entity.repeats()
        yield from entity.pairs(self._paired(contract.entities[1:]))

    def _others(self, table: pd.DataFrame, name: str, past: np.ndarray) -> Columns:
        entity = self._entity(table, name, past)
        yield from entity.against_usual([self._contract.amount] if self._contract.amount else [])
        yield from entity.pairs(self._paired(()))

    def _paired(self, entities: tuple[str, ...]) -> list[str]:
        return [name for name in (*entities, *self._contract.categorical) if name != reference_column(self._contract)]

    def own(self, table: pd.DataFrame, wanted: np.ndarray) -> Arrays:
        contract, features, rows = self._contract, self._study.features, table.iloc[wanted]
        vouchers = [text_vectors(rows[name].tolist(), features) for name in contract.text]
        vouchers += [file_vectors(rows[name].tolist(), features) for name in contract.files]
        own = {
            "numbers": rows[list(contract.numeric)].to_numpy(np.float32),
            "context": np.hstack([np.empty((len(rows), 0), np.float32), *vouchers]),
        }
        if self._first:
            return own
        # With no time column, held-out rows lie among the others, and are history only to each other.
        return own | self._windows(table, np.ones(len(table), bool), wanted)

    def recall(self, table: pd.DataFrame, entity: str, *, past: np.ndarray, wanted: np.ndarray) -> Arrays:
        if entity == self._first:
            return self._windows(table, past, wanted)
        return {"context": as_matrix((values[wanted] for _, values in self._others(table, entity, past)), len(wanted))}

    def _windows(self, table: pd.DataFrame, past: np.ndarray, wanted: np.ndarray) -> Arrays:
        entity = self._entity(table, self._first, past)
        fields, line = as_matrix((values for _, values in self._fields(table, entity)), len(table)), entity.timeline
        # Entries of one instant go by their contents, so that the order of a file changes nothing.
        ordered = np.append(
            line.in_order_of(pd.util.hash_pandas_object(pd.DataFrame(fields.round(3)), index=False).to_numpy()), 0
        )
        positions = line.now[wanted, None] + np.arange(1 - self._window, 0)
        filled = np.column_stack([positions >= line.first[wanted, None], np.ones(len(wanted), bool)])
        window = np.ascontiguousarray(fields)[np.column_stack([ordered[np.maximum(positions, -1)], wanted])]
        window[~filled] = np.nan
        return {"window": window}

    def inputs(self, samples: Arrays, facts: Arrays) -> Arrays:
        def scaled(name: str) -> np.ndarray:
            return in_blocks(
                lambda batch: zero_filled(standardised(batch[name], facts, self._places[name])), {name: samples[name]}
            )

        return {"window": scaled("window"), "context": scaled("context")}

    def shown_values(self, samples: Arrays) -> Arrays:
        return self._plain(_entries(samples))

    def readable(self, entries: np.ndarray, facts: Arrays) -> pd.DataFrame:
        """From standardised entries."""
        return pd.DataFrame(
            self._plain(
                unstandardised(torch.from_numpy(entries), facts, slice(len(self._contract.numeric), None)).numpy()
            )
        )

    def _plain(self, entries: np.ndarray) -> Arrays:
        named = zip(self.names, entries.T, strict=True)
        return {
            name: in_plain_units(name, values)
            for name, values in named
            if not name.startswith(("meaning of", "picture in"))
        }


def _entries(samples: Arrays) -> np.ndarray:
    return np.hstack([samples["window"][:, -1], samples["context"]])
