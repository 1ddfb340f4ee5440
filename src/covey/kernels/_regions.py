"""Nearest neighbours where they lie far closer together than the points spread.

No screen over all the points can tell such neighbours apart. But the queries around one *pivot*
have their answers in a small ball, by the triangle inequality, and that ball's own screens can.
"""

import math
from collections.abc import Iterator

import numpy as np

from covey._backend.arrays import HOST, HostArray, blocks
from covey._backend.memory import budget, rows_within_budget
from covey.kernels._encoding import Screened
from covey.kernels._pairwise import distance_matrix
from covey.kernels._rows import Rows
from covey.kernels._screens import BALL, Screen

_LEAST_QUERIES = 20  # to repay copying and encoding a region's points
_MANY_QUERIES, _CLEARANCE = 512, 256
_REGIONS_ACROSS, _SAMPLE_ROWS, _PIVOTS_AT_ONCE = 32, 256, 8


def suits(some: Rows, queries: int, screened: Screened, screen: Screen, distance: float) -> bool:
    """Whether neighbours at about this `distance` defeat the screen by their scale, not by ties;
    for so many `queries`, of which these are `some`."""
    points, length = screened.rows, distance ** (1 / screen.power)
    if queries < _LEAST_QUERIES or points.metric.name in ("cosine", "haversine"):
        return False
    copies = points.values.nbytes // 2 + 128 * len(points) + 16 * queries * points.columns
    if not 0 < _REGIONS_ACROSS * length * screen.unit < BALL or 2 * copies > budget(HOST):
        return False
    # For a few queries the float32 screen is the quicker way, if it sees enough.
    fine = screened.screens(math.inf)[-2]
    seen = _CLEARANCE * np.median(fine.own_errors(some)) < length * fine.unit
    return fine is screen or not seen or queries >= _MANY_QUERIES


def regions(
    queries: Rows, points: Rows, screen: Screen, k: int
) -> Iterator[tuple[HostArray, HostArray]]:
    """Some groups of the queries; and for each, at most half of the points, in ascending order,
    that include its `k` nearest and all that tie with them."""
    root = 1 / screen.power
    radius = (BALL / screen.unit / _REGIONS_ACROSS) ** screen.power
    pivots = _pivots(queries, radius)
    if not len(pivots):
        return
    owners, gaps = np.empty(len(queries), np.int64), np.empty(len(queries))
    for block in blocks(len(queries), rows_within_budget(HOST, 16 * len(pivots), 1 << 14)):
        table = distance_matrix(queries[block], pivots, np.float64)
        owners[block], gaps[block] = table.argmin(axis=1), table.min(axis=1)
    for some in blocks(len(pivots), _PIVOTS_AT_ONCE):
        for pivot, line in enumerate(distance_matrix(pivots[some], points, np.float64), some.start):
            (members,) = np.nonzero((owners == pivot) & (gaps <= radius))
            # A member has k points within its gap plus the pivot's own k-th distance.
            reach = (
                2 * gaps[members].max(initial=0) ** root + np.partition(line, k - 1)[k - 1] ** root
            )
            (near,) = np.nonzero(line <= reach**screen.power * (1 + 1e-9))
            if len(members) >= _LEAST_QUERIES // 2 and 2 * len(near) <= len(points):
                yield members, near


def _pivots(queries: Rows, radius: float) -> Rows:
    """From a sample, the query with most others near it; and so on, among those that are left."""
    sample = queries[:: -(-len(queries) // _SAMPLE_ROWS)]
    close, chosen = distance_matrix(sample, sample, np.float64) <= radius, []
    least = max(_LEAST_QUERIES * len(sample) / len(queries), 2)
    while (counts := close.sum(axis=1)).max() >= least:
        chosen.append(int(counts.argmax()))
        close[:, close[chosen[-1]]] = False
    return sample[np.array(chosen, np.int64)]
