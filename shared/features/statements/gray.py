"""Gray samples: firm-years that nobody has marked as fraud, but that two tests both suspect."""

import numpy as np

_BENFORD = np.log10(1 + 1 / np.arange(1, 10))
_CHI_SQUARE_AT_5_PERCENT, _FEWEST_DIGITS = 15.51, 10
_ISOLATED_SHARE, _FEWEST_ROWS = 0.05, 50


def benford_statistic(amounts: np.ndarray) -> np.ndarray:
    """Each row's chi-square against the law of first digits. Zero where it has too few numbers to tell."""
    sizes = np.abs(amounts, dtype=np.float64)
    sizes[~(sizes > 0)] = np.nan
    digits = np.floor(sizes / 10 ** np.floor(np.log10(sizes) + 1e-7) + 1e-6)
    counts = np.stack([(digits == digit).sum(axis=1) for digit in range(1, 10)], axis=1)
    expected = np.maximum(counts.sum(axis=1, keepdims=True), 1) * _BENFORD
    return ((counts - expected) ** 2 / expected).sum(axis=1) * (counts.sum(axis=1) >= _FEWEST_DIGITS)


def gray_samples(books: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """`books` has shape (samples, years, columns). The forest sees this year's shape of the firm, not its size."""
    if len(books) < _FEWEST_ROWS or not books.shape[2]:
        return np.zeros(len(books), bool)
    from sklearn.ensemble import IsolationForest

    now = np.nan_to_num(books[:, -1].astype(np.float64))
    shape = np.arcsinh(10 * now / np.maximum(np.abs(now).mean(axis=1, keepdims=True), 1e-30))
    isolated = IsolationForest(n_estimators=50, contamination=_ISOLATED_SHARE, random_state=seed).fit_predict(shape) < 0
    suspects = np.flatnonzero(isolated & (labels != 1))
    gray = np.zeros(len(books), bool)
    gray[suspects] = benford_statistic(books[suspects].reshape(-1, books[0].size)) > _CHI_SQUARE_AT_5_PERCENT
    return gray
