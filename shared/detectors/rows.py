"""The base of detectors whose sample is one row of a table."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from shared.detectors.attribution import contributions
from shared.detectors.explanation import Attribution, Explanation
from shared.detectors.interface import Batch, Detector, Domain, as_batch
from shared.errors import InputError
from shared.features.encoding import RowEncoding
from shared.features.measures import measure_columns
from shared.features.private import PrivateEncoding
from shared.features.rows import number_names, own_features, recalled_features, shown_values
from shared.study.settings import Study
from shared.sums.release import Arrays

if TYPE_CHECKING:
    from shared.model import Model


class RowDetector(Detector):
    """Its network gets `numbers`, of shape (rows, `encoding.width`)."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.encoding = RowEncoding(study) if study.privacy.epsilon is None else PrivateEncoding(study)
        self.surveys = self.encoding.surveys
        if not self.encoding.width:
            raise InputError("No column is left to learn from. Ignore fewer columns.")

    @property
    def graph_inputs(self) -> dict[str, list[str]]:
        contract = self.study.data
        # A private encoding compares no measures.
        compared = list(measure_columns(contract)) * bool(
            contract.categorical and isinstance(self.encoding, RowEncoding)
        )
        columns = {"numbers": number_names(self.study), "buckets": list(contract.categorical), "measures": compared}
        return {name: own for name, own in columns.items() if own}

    def own(self, table: pd.DataFrame, wanted: np.ndarray) -> Arrays:
        return own_features(table, self.study, wanted)

    def recall(self, table: pd.DataFrame, entity: str, *, past: np.ndarray, wanted: np.ndarray) -> Arrays:
        return {"numbers": recalled_features(table, self.study, entity, past=past, wanted=wanted)}

    def encode(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> Arrays:
        return {"numbers": self.encoding.inputs(samples, facts, training=training)}

    def encoded(self, batch: Batch, facts: Arrays) -> Batch:
        return {"numbers": self.encoding.encoded(batch, facts)}

    def domains(self, facts: Arrays) -> Arrays:
        return {"numbers": np.full(self.encoding.width, Domain.PROFITABILITY)}

    def flat(self, inputs: Arrays) -> np.ndarray:
        return inputs["numbers"]

    def explain(self, model: "Model", samples: Arrays) -> Explanation:
        shares = contributions(model, as_batch(self.encode(samples, model.facts)), ["numbers"])["numbers"]
        return Explanation(Attribution.summed(self.encoding.sources, shares, shown_values(self.study, samples)))

    def baseline_features(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> np.ndarray:
        return self.encoding.plain(samples, facts, training=training)
