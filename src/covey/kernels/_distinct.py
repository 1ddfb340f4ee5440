"""Searching points that are mostly copies. Ties go to the lowest index, so only the first k copies
of a point can be among anyone's k nearest."""

import numpy as np

from covey._backend.arrays import HOST, HostArray
from covey._backend.memory import budget
from covey.kernels._copies import first_copies, landmark_distances
from covey.kernels._rows import Rows

_SAMPLE_ROWS, _LEAST_REPEATS = 256, 16


def earlier_copies(rows: Rows) -> HostArray | None:
    """For each row, how many that equal it come before it. None if a sample shows few copies."""
    plain = rows.place is HOST and not (rows.sparse or rows.metric.precomputed)
    if not plain or 4 * rows.values.nbytes > budget(HOST):
        return None
    some = np.random.default_rng(0).choice(len(rows), min(_SAMPLE_ROWS, len(rows)), False)
    kinds = np.unique(landmark_distances(rows[some]), equal_nan=False)
    if len(kinds) > len(some) - _LEAST_REPEATS:
        return None
    leaders = first_copies(rows)
    order, counts = leaders.argsort(stable=True), np.empty(len(rows), np.int64)
    counts[order] = np.arange(len(rows)) - leaders[order].searchsorted(leaders[order])
    return counts
