"""Data like the user's in every way but one: it has no clusters.

Uniform noise is the usual comparison, and any skewed or correlated data looks clustered beside it.
Shuffling each column keeps skew, but also keeps clusters that lie along one column. Here each
column is replaced by the closest distribution with a single peak, and the columns stay as
dependent as they were, through a Gaussian copula.
"""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from covey._backend.arrays import HostArray

_MODES_TRIED = 41


class UnimodalNull:
    """It is fitted to a sample, and draws, on the host: as all random numbers are."""

    def __init__(self, sample: HostArray, rng: np.random.Generator) -> None:
        self._rng, count = rng, len(sample)
        self._grids = [_grid(column) for column in sample.T]
        # Counts and ratings have a peak at every value. Spreading them hides those but no others.
        steps = np.array([0 if grid is None else np.diff(grid).min() for grid in self._grids])
        self.spread = sample + steps * rng.uniform(-0.5, 0.5, sample.shape)
        self._quantiles, moves = zip(*map(_single_peaked, np.sort(self.spread.T)), strict=True)
        self.departures = np.array(moves)  # how far each column is from having one peak
        scores = ndtri(rankdata(sample, axis=0) / (count + 1))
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
        for rank, quantiles, grid in zip(ranks.T, self._quantiles, self._grids, strict=True):
            values = np.interp(rank, np.arange(count), quantiles)
            if grid is not None:
                step = np.diff(grid).min()
                values = grid[0] + step * np.round((values - grid[0]) / step)
            columns.append(values)
        return np.column_stack(columns)


def _grid(column: HostArray) -> HostArray | None:
    """The distinct values, if so many are repeated that the column is plainly discrete."""
    values = np.unique(column)
    return values if 1 < len(values) <= len(column) / 2 else None


def _single_peaked(values: HostArray) -> tuple[HostArray, float]:
    """The nearest sorted values whose spacing first only narrows and then only widens.

    That is Grenander's estimator on each side of a mode. The mode is the one that moves the
    distribution function least; that move, in rows, is returned too.
    """
    gaps, ranks, best, least = np.diff(values), np.arange(len(values)), values, np.inf
    for mode in np.unique(np.linspace(0, len(gaps), _MODES_TRIED).astype(int)):
        sides = (gaps[:mode], False), (gaps[mode:], True)
        fitted = [isotonic_regression(side, increasing=up).x for side, up in sides if len(side)]
        candidate = values[0] + np.concatenate([[0], *fitted]).cumsum()
        if (moved := np.abs(np.interp(values, candidate, ranks) - ranks).max()) < least:
            best, least = candidate, moved
    return best, least if values[0] < values[-1] else 0.0
