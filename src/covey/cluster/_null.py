"""Data like the user's in every way but one: it has no clusters.

Uniform noise is the usual comparison, and any skewed or correlated data looks clustered beside it.
Shuffling each column keeps skew, but also keeps clusters that lie along one column. Here each
column is replaced by the closest distribution with a single peak, and the columns stay as
dependent as they were, through a Gaussian copula.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from covey._backend.arrays import HostArray

_MODES_TRIED = 41


class UnimodalNull:
    """It is fitted to a sample, and draws, on the host: as all random numbers are."""

    def __init__(self, sample: HostArray, rng: np.random.Generator) -> None:
        self._rng, count = rng, len(sample)
        # Counts and ratings have a peak at every value. Spreading them hides those but no others.
        self._steps, self._origins = np.array([grid_of(column) for column in sample.T]).T
        self.spread = sample + self._steps * rng.uniform(-0.5, 0.5, sample.shape)
        self._quantiles, moves = zip(*map(_single_peaked, np.sort(self.spread.T)), strict=True)
        self.departures = np.array(moves)  # how far each column is from having one peak
        scores = ndtri(np.apply_along_axis(_midranks, 0, sample) / (count + 1))
        scores -= scores.mean(axis=0)
        lengths = np.sqrt((scores**2).sum(axis=0))
        # Mixing normal draws by this matrix gives them the scores' correlations.
        self._mixer = np.linalg.qr(scores / np.where(lengths > 0, lengths, 1), mode="r")

    def draw(self) -> HostArray:
        count = len(self._quantiles[0])
        ranks = (
            ndtr(self._rng.standard_normal((count, len(self._mixer))) @ self._mixer) * count - 0.5
        )
        columns = []
        for rank, quantiles, step, origin in zip(
            ranks.T, self._quantiles, self._steps, self._origins, strict=True
        ):
            values = np.interp(rank, np.arange(count), quantiles)
            columns.append(origin + step * np.round((values - origin) / step) if step else values)
        return np.column_stack(columns)


def _midranks(column: HostArray) -> HostArray:
    """SciPy's `rankdata` takes longer to import than a small table does to cluster."""
    ordered = np.sort(column)
    return (ordered.searchsorted(column) + ordered.searchsorted(column, "right") + 1) / 2


def grid_of(column: HostArray) -> tuple[float, float]:
    """The step between a plainly discrete column's values, and one of them; or else zeros.

    Only the values of nine rows in ten count: a few with one more decimal make no finer grid.
    """
    values, counts = np.unique(column, return_counts=True)
    if not 1 < len(values) <= len(column) / 2:
        return 0.0, 0.0
    order = np.argsort(-counts, stable=True)
    common = np.cumsum(counts[order]).searchsorted(0.9 * len(column)) + 1
    values = np.sort(values[order[:common]]) if common > 3 else values
    return float(np.diff(values).min()), float(values[0])


def _single_peaked(values: HostArray) -> tuple[HostArray, float]:
    """The nearest sorted values whose spacing first only narrows and then only widens.

    That is Grenander's estimator on each side of a mode. The mode is the one that moves the
    distribution function least; that move, in rows, is returned too.
    """
    from scipy.optimize import isotonic_regression

    gaps, ranks, best, least = np.diff(values), np.arange(len(values)), values, np.inf
    for mode in np.unique(np.linspace(0, len(gaps), _MODES_TRIED).astype(int)):
        sides = (gaps[:mode], False), (gaps[mode:], True)
        fitted = [isotonic_regression(side, increasing=up).x for side, up in sides if len(side)]
        candidate = values[0] + np.concatenate([[0], *fitted]).cumsum()
        if (moved := np.abs(np.interp(values, candidate, ranks) - ranks).max()) < least:
            best, least = candidate, moved
    return best, least if values[0] < values[-1] else 0.0
