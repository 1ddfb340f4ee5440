"""Merging the closest pair of clusters, again and again. See ``cluster/_centroid.py``."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.chains import empty_chain, end_of, follow, least_position
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.lanes import (
    lanes_in,
    load,
    store,
    zeros_for,
)

_PADDING, _COLUMNS_AT_ONCE = 16, 8


class Centroids:
    """The living clusters fill the first slots, a column at a time so that a scan is all vectors.

    With `tabled`, `values` are not the centroids but the distances between the clusters: squared,
    if the linkage is one between centroids. They are overwritten. If `chained`, the merges come in
    the order of a chain, and not by height.
    """

    def __init__(
        self,
        values: HostArray,
        tabled: bool,
        sizes: HostArray,
        bounds: HostArray,
        others: HostArray,
        chained: bool,
    ) -> None:
        count, room = len(values), len(values) + _PADDING
        self._tabled, self._chained, self._numbers = tabled, chained, np.full((3, room), np.inf)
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
        self.merges, self._chain = np.empty((count - 1, 3)), empty_chain(count)

    def merge(
        self, steps: slice, *, by_size: bool, ward: bool, on_centroids: bool, farthest: bool
    ) -> None:
        state = self._values, self._numbers, self._names, self._slots, self._tabled
        rule = by_size, ward, on_centroids, farthest, self._chained
        _merge(state, self._chain, steps.start, steps.stop, rule, self.merges)


@kernel
def _merge(state: Any, chain: Any, start: int, stop: int, rule: Any, merges: HostArray) -> None:
    values, numbers, names, slots, tabled = state
    by_size, ward, on_centroids, farthest, chained = rule
    sizes, bounds, clusters, rows, nearest = numbers[0], numbers[1], names[0], names[1], names[2]
    for step in range(start, stop):
        alive = clusters.size - step
        if chained:
            one, two = _pair_ending(chain, state, alive, ward)
        else:
            one, two = _closest_pair(state, alive, ward)
        kept, gone = min(one, two), max(one, two)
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
        sizes[gone], bounds[gone] = sizes[last], bounds[last]
        clusters[gone], rows[gone], nearest[gone] = clusters[last], rows[last], nearest[last]
        clusters[kept], slots[clusters.size + step] = clusters.size + step, kept
        if last > 1 and not chained:
            _note(state, kept, last, ward)


@helper
def _pair_ending(chain: Any, state: Any, alive: int, ward: bool) -> tuple[int, int]:
    """Their slots. The first one's bound is their distance."""
    bounds, clusters, nearest, slots = state[1][1], state[2][0], state[2][2], state[3]
    while True:
        one = slots[end_of(chain, clusters[0])]
        _note(state, one, alive, ward)
        other = follow(chain, nearest[one], bounds[one])
        if other >= 0:
            return one, slots[other]


@helper
def _closest_pair(state: Any, alive: int, ward: bool) -> tuple[int, int]:
    """Likewise."""
    bounds, nearest, slots = state[1][1], state[2][2], state[3]
    one = least_position(bounds, alive)
    while slots[nearest[one]] < 0:
        _note(state, one, alive, ward)
        one = least_position(bounds, alive)
    return one, slots[nearest[one]]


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
    lanes = lanes_in(values)
    for other in range(np.uint64(alive * tabled)):
        squares[other] = values[slot, other]
    # A few columns at a time, as the processor can fetch ahead along only so many.
    columns = 0 if tabled else values.shape[0]
    for first in range(0, columns, _COLUMNS_AT_ONCE):
        for start in range(0, alive, lanes):
            total = load(squares, start, zero) if first else zero
            for column in range(first, min(first + _COLUMNS_AT_ONCE, columns)):
                gap = load(values, column * room + start, zero) - values[np.uint64(column), slot]
                total = total + gap * gap
            store(squares, start, total)
    for start in range(0, alive * ward, lanes):
        total = load(squares, start, zero)
        shares = (zero + 1.0) / load(numbers, start, zero) + 1 / numbers[0, slot]
        store(squares, start, (total + total) / shares)
    squares[slot] = np.inf
    nearest = least_position(squares, alive)
    numbers[1, slot], names[2, slot] = squares[nearest], names[0, nearest]
