"""Building a `Tree`: its order and its boxes."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import frozen, helper, kernel
from covey.kernels._cpu.work import workers

_SAMPLE = 16
_SMALLEST_SPLIT = 8  # sorting goes on within a leaf, so that the rows of one tile lie together


def spatial_order(coordinates: HostArray, stretch: HostArray, leaf: int) -> HostArray:
    count, coordinates = len(coordinates), frozen(coordinates)
    order, keys = np.arange(count), np.empty(count)
    size, threads = leaf << (-(-count // leaf) - 1).bit_length(), workers(count * 200)
    least = _SMALLEST_SPLIT if leaf == 32 else leaf

    def split(start: int) -> None:
        part = slice(start, start + size)
        _split(coordinates, stretch, order[part], keys[part], size, stop_at)

    # One level at a time until there are subtrees enough for all threads, and for Ctrl-C.
    while size > least:
        enough = count >= 4 * (threads - 1) * size and size <= 1 << 18
        stop_at = least if enough else size // 2
        parallel_map(split, range(0, count, size), threads)
        size = stop_at
    return order


@kernel
def _split(
    coordinates: HostArray,
    stretch: HostArray,
    order: HostArray,
    keys: HostArray,
    size: int,
    stop_at: int,
) -> None:
    while size > stop_at:
        for start in range(0, order.size - size // 2, size):
            stop = min(start + size, order.size)
            axis = _widest_axis(coordinates, stretch, order, start, stop)
            for slot in range(start, stop):
                keys[slot] = coordinates[order[slot], axis]
            _select(keys, order, start, start + size // 2, stop)
        size //= 2


@helper
def _widest_axis(
    coordinates: HostArray, stretch: HostArray, order: HostArray, start: int, stop: int
) -> int:
    best, widest, step = 0, -1.0, max(1, (stop - start) // _SAMPLE)
    for axis in range(coordinates.shape[1]):
        low = high = coordinates[order[start], axis]
        for slot in range(start + step, stop, step):
            value = coordinates[order[slot], axis]
            low, high = min(low, value), max(high, value)
        width = (high - low) * stretch[axis]
        if width > widest:
            best, widest = axis, width
    return best


@helper
def _select(keys: HostArray, order: HostArray, start: int, middle: int, stop: int) -> None:
    """Quickselect by key and then row number, with a partition that takes no branch."""
    state = start
    while start < middle < stop:
        # Of a few random picks, the pivot is the one whose rank is likeliest to be the middle's.
        picks = 1 if stop - start < 32 else 3 if stop - start < 512 else 15
        for pick in range(start, start + picks):
            state = (state * 6364136223846793005 + 1442695040888963407) & (2**63 - 1)
            _swap(keys, order, pick, pick + (((state >> 32) * (stop - pick)) >> 31))
            while pick > start and keys[pick] < keys[pick - 1]:
                _swap(keys, order, pick, pick - 1)
                pick -= 1
        _swap(keys, order, start + picks * (middle - start) // (stop - start), stop - 1)
        pivot, pivot_row, below = keys[stop - 1], order[stop - 1], np.uint64(start)
        for slot in range(np.uint64(start), np.uint64(stop - 1)):
            key, row = keys[slot], order[slot]
            keys[slot], order[slot] = keys[below], order[below]
            keys[below], order[below] = key, row
            below += np.uint64((key < pivot) | ((key == pivot) & (row < pivot_row)))
        landed: Any = np.int64(below)
        _swap(keys, order, landed, stop - 1)
        start, stop = (landed + 1, stop) if landed < middle else (start, landed)


@helper
def _swap(keys: HostArray, order: HostArray, a: Any, b: Any) -> None:
    keys[a], keys[b], order[a], order[b] = keys[b], keys[a], order[b], order[a]


def boxes(coordinates: HostArray, leaf: int, leaves: int) -> tuple[HostArray, HostArray]:
    shape = 2 * leaves, coordinates.shape[1]
    low, high = np.full(shape, np.inf), np.full(shape, -np.inf)
    _boxes(frozen(coordinates), leaf, low, high)
    return low, high


@kernel
def _boxes(coordinates: HostArray, leaf: int, low: HostArray, high: HostArray) -> None:
    leaves, (count, axes) = low.shape[0] // 2, coordinates.shape
    for start in range(0, count, leaf):
        for axis in range(axes):
            least, most = np.inf, -np.inf
            for row in range(np.uint64(start), np.uint64(min(start + leaf, count))):
                value = coordinates[row, axis]
                least, most = min(least, value), max(most, value)
            low[leaves + start // leaf, axis], high[leaves + start // leaf, axis] = least, most
    for node in range(leaves - 1, 0, -1):
        for axis in range(axes):
            low[node, axis] = min(low[2 * node, axis], low[2 * node + 1, axis])
            high[node, axis] = max(high[2 * node, axis], high[2 * node + 1, axis])
