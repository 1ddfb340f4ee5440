"""Building a `Tree`: its order and its boxes."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map
from covey.kernels._cpu.bisection import PADDING, with_k_within
from covey.kernels._cpu.jit import frozen, inline, kernel
from covey.kernels._cpu.lanes import lowest_bit
from covey.kernels._cpu.work import workers

_SAMPLE = 16
_SMALLEST_SPLIT = 8  # sorting goes on within a leaf, so that the rows of one tile lie together
_KEYS_PER_ROW, _MOST_KEYS = 64, 1 << 30
_ZOOMS = 4  # a split that is still unclear after so many only makes looser boxes


def spatial_order(coordinates: HostArray, stretch: HostArray, leaf: int) -> HostArray:
    count, coordinates = len(coordinates), frozen(coordinates)
    order = np.arange(count)
    size, threads = leaf << (-(-count // leaf) - 1).bit_length(), workers(count * 200)
    least = _SMALLEST_SPLIT if leaf == 32 else leaf

    def split(start: int) -> None:
        rows = order[start : start + size]
        room = np.empty(len(rows) + PADDING, np.int32), np.empty(size // 2 + 1, np.int64)
        _split(coordinates, stretch, rows, room, size, stop_at)

    # One level at a time until there are subtrees enough for all threads, and for Ctrl-C.
    while size > least:
        enough = count >= 4 * (threads - 1) * size and size <= 1 << 18
        stop_at = least if enough else size // 2
        parallel_map(split, range(0, count, size), threads)
        size = stop_at
    return order


@kernel
def _split(
    coordinates: HostArray, stretch: HostArray, order: HostArray, room: Any, size: int, stop_at: int
) -> None:
    """Depth first, so that the lower levels find their rows in the cache."""
    for number in range(-(-order.size // (2 * stop_at))):
        start = 2 * stop_at * number
        half = stop_at << lowest_bit(number) if number else size // 2
        while half >= stop_at:
            if start + half < order.size:
                _halve(coordinates, stretch, order[start : start + 2 * half], half, room)
            half //= 2


@inline
def _halve(
    coordinates: HostArray, stretch: HostArray, rows: HostArray, half: int, room: Any
) -> None:
    """Both sides stay in ascending order. So copies do, and memory is read forwards."""
    (keys, upper), (axis, low, high) = room, _widest_axis(coordinates, stretch, rows)
    cut, tied = _cut(coordinates[:, axis], rows, low, high, half, keys)
    below = above = np.uint64(0)
    for slot in range(np.uint64(rows.size)):
        lower = keys[slot] < cut + (tied > 0)
        rows[below] = upper[above] = rows[slot]
        below, above = below + np.uint64(lower), above + np.uint64(not lower)
        tied -= keys[slot] == cut
    for slot in range(above):
        rows[below + slot] = upper[slot]


@inline
def _widest_axis(
    coordinates: HostArray, stretch: HostArray, rows: HostArray
) -> tuple[int, float, float]:
    """Among a sample of the rows, with their least and greatest value on it."""
    best, widest, step = (0, 0.0, 0.0), -1.0, max(1, rows.size // _SAMPLE)
    for axis in range(coordinates.shape[1]):
        low = high = np.float64(coordinates[np.uint64(rows[0]), axis])
        for slot in range(step, rows.size, step):
            value = coordinates[np.uint64(rows[np.uint64(slot)]), axis]
            low, high = min(low, value), max(high, value)
        width = (high - low) * stretch[axis]
        if width > widest:
            best, widest = (axis, low, high), width
    return best


@inline
def _cut(
    values: HostArray, rows: HostArray, low: float, high: float, wanted: int, keys: HostArray
) -> tuple[int, int]:
    """Write whole `keys` in the order of the rows' values, evenly spaced from `low` to `high`.
    Returns a key, and how many rows that have it are among the `wanted` lowest.

    Where different values share that key, as beside an outlier, it zooms in on those."""
    top, cut, lower = float(min(_KEYS_PER_ROW * rows.size, _MOST_KEYS)), 0, 0
    for _ in range(_ZOOMS):
        scale = min(top / (high - low), 1e300)
        for slot in range(np.uint64(rows.size)):
            keys[slot] = min(max((values[np.uint64(rows[slot])] - low) * scale + 1, 0.0), top + 2)
        cut, within = with_k_within(keys, rows.size, wanted)
        if within == wanted:
            return cut, within
        low, high, lower = np.inf, -np.inf, within
        for slot in range(np.uint64(rows.size)):
            if keys[slot] == cut:
                value = values[np.uint64(rows[slot])]
                low, high, lower = min(low, value), max(high, value), lower - 1
        if low == high:
            break
    return cut, wanted - lower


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
