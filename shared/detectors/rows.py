"""The base of detectors whose sample is one row of a table."""

import numpy as np
import pandas as pd

from shared.detectors.interface import Detector
from shared.errors import InputError
from shared.features.encoding import RowEncoding
from shared.features.private import PrivateEncoding
from shared.features.rows import row_features
from shared.study.settings import Study
from shared.sums.release import Arrays


class RowDetector(Detector):
    """Its network gets `numbers`, of shape (rows, `encoding.width`)."""

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.encoding = RowEncoding(study) if study.privacy.epsilon is None else PrivateEncoding(study)
        self.surveys = self.encoding.surveys
        if not self.encoding.width:
            raise InputError("No column is left to learn from. Ignore fewer columns.")

    def samples(self, table: pd.DataFrame, *, past: np.ndarray, wanted: np.ndarray) -> Arrays:
        return row_features(table, self.study, past=past, wanted=wanted)

    def encode(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> Arrays:
        return {"numbers": self.encoding.inputs(samples, facts, training=training)}

    def baseline_features(self, samples: Arrays, facts: Arrays, *, training: bool = False) -> np.ndarray:
        return self.encoding.plain(samples, facts, training=training)
