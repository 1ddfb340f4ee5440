"""Ordering rows by their values, and finding the copies among them."""

import math

import numpy as np

from covey._backend.arrays import HostArray, to_host
from covey._backend.operations import in_runs, rough_order
from covey.kernels._prepare import distances_to
from covey.kernels._rows import Rows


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
    values = np.ascontiguousarray(to_host(rows[suspects].values) + 0)  # adding 0 makes -0 equal 0
    # Equal rows have equal keys, and so stand in row order. Most equal the first with their key.
    leaders = keys.searchsorted(keys)
    records = values.view(np.dtype((np.void, values[0].nbytes)))[:, 0]
    if len(others := np.flatnonzero(records != records[leaders])):
        _, earliest, groups = np.unique(records[others], return_index=True, return_inverse=True)
        leaders[others] = others[earliest[groups]]
    firsts[suspects] = suspects[leaders]
    return firsts
