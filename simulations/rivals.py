"""Other models on the pooled rows, for comparison. They get the federated model's own features and balancing."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from client.balancing import balanced
from client.institution import Institution
from client.split import Part
from shared.detectors.interface import as_batch
from shared.detectors.weights import one_thread
from shared.errors import InputError
from shared.model import Model
from shared.plan import plan_for
from shared.progress import Progress
from shared.seeds import stream
from shared.study.settings import Study
from shared.sums.calibration import Calibration
from shared.sums.figures import Figures
from shared.sums.release import Arrays
from shared.sums.scores import RiskHistogram
from shared.sums.survey import labelled
from simulations.baselines import TREE_SETTINGS, TREES, Pool, measured
from simulations.lstm_autoencoder import lstm_autoencoder

Scorer = Callable[[np.ndarray], np.ndarray]

_KERNEL_ROWS = 4_000  # a kernel machine's cost grows with the square of its rows


def _logistic(rows: np.ndarray, labels: np.ndarray, seed: int) -> Scorer:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=0.01, class_weight="balanced", max_iter=1_000).fit(rows, labels).decision_function


def _svm(rows: np.ndarray, labels: np.ndarray, seed: int) -> Scorer:
    from sklearn.svm import SVC

    rng = stream(seed, "svm")
    taken = np.concatenate([rng.permutation(np.flatnonzero(labels == label))[: _KERNEL_ROWS // 2] for label in (0, 1)])
    return SVC(class_weight="balanced").fit(rows[taken], labels[taken]).decision_function


def _forest(rows: np.ndarray, labels: np.ndarray, seed: int) -> Scorer:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(100, min_samples_leaf=10, class_weight="balanced", random_state=seed)
    forest.fit(rows, labels)
    return lambda rows: 10 * forest.predict_proba(rows)[:, 1] - 5


def _xgboost(rows: np.ndarray, labels: np.ndarray, seed: int) -> Scorer:
    import xgboost

    booster = xgboost.train(TREE_SETTINGS | {"seed": seed}, xgboost.QuantileDMatrix(rows, labels, nthread=1), TREES)
    return partial(booster.inplace_predict, predict_type="margin")


def _pca(rows: np.ndarray, labels: np.ndarray, seed: int) -> Scorer:
    """Hotelling's T-squared on the leading components and the squared residual, each over its usual size."""
    from sklearn.decomposition import PCA

    model = PCA(0.85).fit(rows[labels == 0])

    def statistics(rows: np.ndarray) -> np.ndarray:
        inside = model.transform(rows)
        residuals = rows - model.inverse_transform(inside)
        return np.column_stack([(inside**2 / model.explained_variance_).sum(axis=1), (residuals**2).sum(axis=1)])

    usual = statistics(rows[labels == 0]).mean(axis=0) + 1e-9
    return lambda rows: np.log((statistics(rows) / usual).sum(axis=1) + 1e-9)


def _neighbours(rows: np.ndarray, labels: np.ndarray, seed: int) -> Scorer:
    from sklearn.neighbors import NearestNeighbors

    known = stream(seed, "neighbours").permutation(rows[labels == 0])[: 5 * _KERNEL_ROWS]
    index = NearestNeighbors(n_neighbors=min(20, len(known)), algorithm="brute").fit(known)
    return lambda rows: np.log(index.kneighbors(rows)[0].mean(axis=1) + 1e-9)


def _isolation_forest(rows: np.ndarray, labels: np.ndarray, seed: int) -> Scorer:
    from sklearn.ensemble import IsolationForest

    forest = IsolationForest(n_estimators=200, random_state=seed).fit(rows[labels == 0])
    return lambda rows: -20 * forest.decision_function(rows)


_SUPERVISED = {"logistic": _logistic, "svm": _svm, "forest": _forest, "xgboost": _xgboost}
_LEARNERS = _SUPERVISED | {"pca": _pca, "neighbours": _neighbours, "isolation-forest": _isolation_forest}
_OVER_TIME = {"lstm-autoencoder": lstm_autoencoder}


@one_thread()
def measure_rivals(study: Study, banks: Sequence[Institution], model: Model, progress: Progress) -> dict[str, Figures]:
    """Those that the study names, and the detector's own formulas."""
    names, plan, detector = study.simulation.rivals, plan_for(study.for_members()), model.detector
    if not (names or (study.simulation.baselines == "all" and detector.formulas(banks[0].samples(plan)[Part.TEST]))):
        return {}
    pool = Pool(banks, plan)
    held_out = [pool.samples(plan)[part] for part in (Part.VALIDATION, Part.TEST)]
    formulas = [detector.formulas(samples) for samples in held_out]
    risks = {name: [_with_gaps_filled(each[name]) for each in formulas] for name in formulas[0]}
    if names:
        inputs = [_training_inputs(model, labelled(pool.samples(plan)[Part.TRAIN]))]
        inputs += [detector.encode(samples, model.facts) for samples in held_out]
        for done, name in enumerate(names, start=1):
            if name in _SUPERVISED and not inputs[0]["label"].any():
                raise InputError(f"The rival {name} needs frauds to learn from, and this study trains without any.")
            training, *others = map(detector.sequences if name in _OVER_TIME else detector.flat, inputs)
            scorer = (_LEARNERS | _OVER_TIME)[name](training, inputs[0]["label"], study.seed)
            risks[name] = [scorer(rows) if len(rows) else np.empty(0) for rows in others]
            progress.step("Rivals", done, len(names))
    return {
        name: measured(plan, pool, test, Calibration.fit(RiskHistogram.of(own, held_out[0]["label"]), study.evaluation))
        for name, (own, test) in risks.items()
    }


def _training_inputs(model: Model, samples: Arrays) -> Arrays:
    inputs = as_batch(model.detector.encode(samples, model.facts, training=True) | {"label": samples["label"]})
    inputs = balanced(inputs, model.detector, model.facts, stream(model.study.seed, "balance"))
    return {name: tensor.numpy() for name, tensor in inputs.items()}


def _with_gaps_filled(risks: np.ndarray) -> np.ndarray:
    """A firm to which a formula does not apply, as in its first year, ranks in the middle."""
    known = np.isfinite(risks)
    return np.where(known, risks, np.median(risks[known]) if known.any() else 0)
