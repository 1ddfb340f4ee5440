"""Rows that are mostly copies. In a search, copies of a query have one answer; and as ties go to
the lowest index, only the first k copies of a point can be among anyone's k nearest."""

import numpy as np

from covey._backend.arrays import HOST, HostArray
from covey._backend.memory import budget
from covey.kernels._copies import first_copies, landmark_distances
from covey.kernels._metric import Metric
from covey.kernels._rows import Rows

_SAMPLE_ROWS, _LEAST_REPEATS, _FIRST_COLUMNS = 256, 16, 32


def leaders_of(rows: Rows) -> HostArray | None:
    """`first_copies`, unless a sample shows few copies."""
    if rows.place is not HOST or rows.sparse or rows.metric.precomputed:
        return None
    some = np.random.default_rng(0).choice(len(rows), min(_SAMPLE_ROWS, len(rows)), False)
    # Wide rows mostly differ in their first few columns already.
    if rows.columns > 4 * _FIRST_COLUMNS:
        start = Rows(rows.values[some, :_FIRST_COLUMNS], Metric("sqeuclidean", _FIRST_COLUMNS))
        if not _repeat(start):
            return None
    return first_copies(rows) if _repeat(rows[some]) else None


def _repeat(rows: Rows) -> bool:
    return len(np.unique(landmark_distances(rows), equal_nan=False)) <= len(rows) - _LEAST_REPEATS


def _leaders_if_room(rows: Rows) -> HostArray | None:
    dense = rows.place is HOST and not rows.sparse
    return leaders_of(rows) if dense and 4 * rows.values.nbytes <= budget(HOST) else None


def earlier_copies(rows: Rows) -> HostArray | None:
    """For each row, how many that equal it come before it. None if there are few copies."""
    if (leaders := _leaders_if_room(rows)) is None:
        return None
    order, counts = leaders.argsort(stable=True), np.empty(len(rows), np.int64)
    counts[order] = np.arange(len(rows)) - leaders[order].searchsorted(leaders[order])
    return counts


def without_copies(rows: Rows) -> tuple[Rows, HostArray | slice]:
    """Rows among which each of these has its equal, and where."""
    if (leaders := _leaders_if_room(rows)) is None:
        return rows, slice(None)
    leads = leaders == np.arange(len(rows))
    return rows[np.flatnonzero(leads)], (leads.cumsum() - 1)[leaders]
