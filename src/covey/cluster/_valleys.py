"""Counting the groups that thin regions separate.

k-means cuts a long or bent cluster into several cells, and gains by it, so no score of its fit says
how many clusters there are. Here neighbouring cells are joined again unless the rows thin out
between their centres. This is statistics on a small sample, and runs on the host.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from covey._backend.arrays import HostArray
from covey.kernels import pairwise_distances

_WINDOWS = (1 / 2, 1 / 4, 1 / 8)  # widths, as shares of the distance between two centres
_SIGNIFICANCE = 0.01
_FULL_SHARE, _FULL_ROWS = 0.6, 5  # a passage with this much of the thinner end is surely no valley


class _Passage(NamedTuple):
    chance: float  # of its being so thin if the density were level
    full: bool
    cells: tuple[int, int]


def count_groups(rows: HostArray, labels: HostArray, centers: HostArray) -> int:
    squares = pairwise_distances(centers, metric="sqeuclidean")
    cells, passages = np.unique(labels).tolist(), []
    for one, two in itertools.combinations(cells, 2):
        # Neighbours have no third centre in the ball between them (Gabriel and Sokal 1969).
        if squares[one, two] > 0 and (squares[one] + squares[two] >= squares[one, two]).all():
            passages.append(_passage(rows, labels, centers, one, two))
    valleys = [passage.cells for passage in passages if passage.chance < _SIGNIFICANCE]

    # Where the rows are too few to tell, join, but never across a valley seen elsewhere.
    group = np.arange(len(centers))
    for chance, full, (one, two) in sorted(passages, key=lambda p: (not p.full, -p.chance)):
        pair = {group[one], group[two]}
        parted = any({group[a], group[b]} == pair for a, b in valleys)
        if chance >= _SIGNIFICANCE and (full or not parted):
            group[group == group[one]] = group[two]
    return len(np.unique(group[cells]))


def _passage(
    rows: HostArray, labels: HostArray, centers: HostArray, one: int, two: int
) -> _Passage:
    """Count rows in slices of a tube from one centre to the other."""
    axis, offsets = centers[two] - centers[one], rows - centers[one]
    along = (offsets * axis).sum(axis=1) / (axis * axis).sum()
    across = ((offsets - along[:, None] * axis) ** 2).sum(axis=1)
    members = (labels == one) | (labels == two)
    along = np.sort(along[members | (across <= np.quantile(across[members], 0.75))])

    def counts(middles: HostArray, width: float) -> HostArray:
        return along.searchsorted(middles + width / 2) - along.searchsorted(middles - width / 2)

    chance, full = 1.0, True
    for width in _WINDOWS:
        # Each slice is compared with the thinner of the stretches on its two sides.
        middles = np.arange(0.25 + width / 2, 0.76 - width / 2, width / 2)
        between, end = counts(middles, width).min(), counts(np.array([0.0, 1.0]), 1 / 2).min()
        level = bdtr(between, between + end, width / (width + 1 / 2)) if end else 1.0
        chance = min(chance, level * len(middles) * len(_WINDOWS))
        if width == _WINDOWS[0]:
            full = between >= max(_FULL_ROWS, _FULL_SHARE * end)
    return _Passage(chance, full, (one, two))
