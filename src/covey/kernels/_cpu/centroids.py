"""Merging the closest pair of clusters, again and again. See ``cluster/_centroid.py``."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.lanes import (
    bits,
    count_bits,
    load,
    lowest_bit,
    lowest_lane,
    store,
    zeros_for,
)
from covey.kernels._cpu.vectors import minimum

_PADDING = 16


class Centroids:
    """The living clusters fill the first slots, a column at a time so that a scan is all vectors.

    With `tabled`, `values` are not the centroids but the distances between the clusters: squared,
    if the linkage is one between centroids. They are overwritten.
    """

    def __init__(
        self,
        values: HostArray,
        tabled: bool,
        sizes: HostArray,
        bounds: HostArray,
        others: HostArray,
    ) -> None:
        count, room = len(values), len(values) + _PADDING
        self._tabled, self._numbers = tabled, np.full((3, room), np.inf)
        if tabled:
            self._values = np.require(values, requirements=["C", "W"])
        else:
            self._values = np.zeros((values.shape[1], room))
            self._values[:, :count] = values.T
        self._numbers[0, :count] = sizes
        self._numbers[1, :count] = bounds
        # A merged cluster gets a new number. Per slot: its cluster, one of its rows, and its
        # nearest.
        self._names = np.array([np.arange(count), np.arange(count), others])
        self._slots = np.append(np.arange(count), np.full(count, -1))
        self.merges = np.empty((count - 1, 3))

    def merge(
        self, steps: slice, *, by_size: bool, ward: bool, on_centroids: bool, farthest: bool
    ) -> None:
        state = self._values, self._numbers, self._names, self._slots, self._tabled
        rule = by_size, ward, on_centroids, farthest
        _merge(state, steps.start, steps.stop, rule, self.merges)


@kernel
def _merge(state: Any, start: int, stop: int, rule: Any, merges: HostArray) -> None:
    (values, numbers, names, slots, tabled), (by_size, ward, on_centroids, farthest) = state, rule
    sizes, bounds, clusters, rows, nearest = numbers[0], numbers[1], names[0], names[1], names[2]
    for step in range(start, stop):
        alive = clusters.size - step
        one = _least(bounds, alive)
        while slots[nearest[one]] < 0:
            _note(state, one, alive, ward)
            one = _least(bounds, alive)
        kept, gone = min(one, slots[nearest[one]]), max(one, slots[nearest[one]])
        merges[step, 0], merges[step, 1], merges[step, 2] = rows[kept], rows[gone], bounds[one]
        share, last = sizes[gone] / (sizes[kept] + sizes[gone]) if by_size else 0.5, alive - 1
        if tabled:
            inner = share * (1 - share) * values[kept, gone] if on_centroids else 0.0
            _merge_distances(values, kept, gone, last, share, inner, farthest)
        else:
            for column in range(values.shape[0]):
                values[column, kept] += (values[column, gone] - values[column, kept]) * share
                values[column, gone] = values[column, last]
        sizes[kept] += sizes[gone]
        slots[clusters[last]] = gone
        slots[clusters[kept]] = slots[clusters[gone]] = -1
        sizes[gone], bounds[gone], bounds[last] = sizes[last], bounds[last], np.inf
        clusters[gone], rows[gone], nearest[gone] = clusters[last], rows[last], nearest[last]
        clusters[kept], slots[clusters.size + step] = clusters.size + step, kept
        if last > 1:
            _note(state, kept, last, ward)


@helper
def _merge_distances(
    table: HostArray, kept: int, gone: int, last: int, share: float, inner: float, farthest: bool
) -> None:
    """Lance and Williams' update. The last slot then moves to the one that is free."""
    for other in range(last + 1):
        near, far = table[kept, other], table[gone, other]
        mean = max(near + (far - near) * share - inner, 0.0)
        table[kept, other] = max(near, far) if farthest else mean
    table[last, kept] = table[kept, last]
    for other in range(last):
        table[other, kept] = table[kept, other]
        table[gone, other] = table[other, gone] = table[last, other]


@helper
def _note(state: Any, slot: int, alive: int, ward: bool) -> None:
    values, numbers, names, _, tabled = state
    zero, room, squares = zeros_for(values), values.shape[1], numbers[2]
    lanes = count_bits(bits(zero <= 0.0))
    for other in range(np.uint64(alive * tabled)):
        squares[other] = values[slot, other]
    for start in range(0, alive if ward or not tabled else 0, lanes):
        total = load(squares, start, zero) if tabled else zero
        for column in range(0 if tabled else values.shape[0]):
            gap = load(values, column * room + start, zero) - values[column, slot]
            total = total + gap * gap
        if ward:
            total = (total + total) / (
                (zero + 1.0) / load(numbers, start, zero) + 1 / numbers[0, slot]
            )
        store(squares, start, total)
    for past in range(alive, alive + lanes):
        squares[past] = np.inf
    squares[slot] = np.inf
    nearest = _least(squares, alive)
    numbers[1, slot], names[2, slot] = squares[nearest], names[0, nearest]


@helper
def _least(values: HostArray, count: int) -> int:
    """The first position of the least value. Those past `count` are infinite."""
    zero = zeros_for(values)
    lanes, least = count_bits(bits(zero <= 0.0)), zero + np.inf
    for start in range(0, count, lanes):
        least = minimum(least, load(values, start, zero))
    best = lowest_lane(least)
    for start in range(0, count, lanes):
        found = bits(load(values, start, zero) <= best)
        if found:
            return start + lowest_bit(found)
    return 0
