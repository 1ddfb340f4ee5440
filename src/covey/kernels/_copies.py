"""Ordering rows by their values, and finding the copies among them."""

import math

import numpy as np

from covey._backend.arrays import HostArray, blocks, to_host
from covey._backend.operations import in_runs, rough_order
from covey.kernels._prepare import distances_to
from covey.kernels._rows import Rows

_CACHED_CELLS = 1 << 15


def order_by_value(rows: Rows) -> HostArray:
    """Rows sorted by their distance to a fixed point in general position, then by row number."""
    return np.arange(len(rows)) if rows.metric.precomputed else _sorted_keys(rows)[0]


def landmark_distances(rows: Rows) -> HostArray:
    """Equal for equal rows, and all but surely different for others."""
    plain = rows.squared()
    multiples = np.arange(1, rows.columns + 1)[None, :] * math.e
    landmark = rows.place.put(multiples - np.floor(multiples))
    return to_host(distances_to(plain, Rows(landmark, plain.metric)))


def _sorted_keys(rows: Rows) -> tuple[HostArray, HostArray]:
    keys = landmark_distances(rows)
    keys = np.fmin(keys, np.inf) if rows.metric.mixture else keys  # rows with gaps come last
    return rough_order(keys)


def first_copies(rows: Rows) -> HostArray:
    """For each row, the first row that equals it. A precomputed matrix has no copies."""
    firsts = np.arange(len(rows))
    if rows.metric.precomputed:
        return firsts
    order, keys = _sorted_keys(rows)
    at = in_runs(keys)
    suspects, keys = order[at], keys[at]
    if not len(suspects):
        return firsts
    values = to_host(rows[suspects].values)
    # Equal rows have equal keys, and so stand in row order. Most equal the first with their key.
    leaders, unlike = keys.searchsorted(keys), np.zeros(len(keys), bool)
    for block in blocks(len(keys), _CACHED_CELLS // rows.columns):
        if (differences := values[block] != values.take(leaders[block], axis=0)).any():
            unlike[block] = differences.any(axis=1)
    if len(others := np.flatnonzero(unlike)):
        cells = np.ascontiguousarray(values[others] + 0)  # adding 0 makes -0 equal 0
        records = cells.view(np.dtype((np.void, cells[0].nbytes)))[:, 0]
        _, earliest, groups = np.unique(records, return_index=True, return_inverse=True)
        leaders[others] = others[earliest[groups]]
    firsts[suspects] = suspects[leaders]
    return firsts
