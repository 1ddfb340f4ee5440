"""The smallest float64 values of each row, by value and then position. None is negative.

Counting how many values come first takes no branch, which beats sorting a few. So a row is first
cut down to a few: the k-th least of its lanes' minima is a value that at least k entries are
within.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import frozen, helper, inline, kernel
from covey.kernels._cpu.lanes import (
    bits,
    count_bits,
    lesser_half,
    load,
    lowest_bit,
    packet_zeros,
    store,
)
from covey.kernels._cpu.vectors import minimum
from covey.kernels._tree import PACKET

_MOST_FOR_ONE_PACKET, _MOST_BY_COUNTING = 16, 44  # the nearer to the lanes, the looser the cut


def smallest(values: HostArray, count: int) -> HostArray:
    if count > _MOST_BY_COUNTING and values.shape[1] > 2 * PACKET:
        return _by_sorting(values, count)
    order, width = np.empty((len(values), count), np.int64), values.shape[1]
    kept, positions = np.empty(width + 2 * PACKET), np.empty(width + PACKET, np.int64)
    _select(frozen(values), kept, positions, order)
    if len(crowded := np.flatnonzero(order[:, 0] < 0)):
        order[crowded] = _by_sorting(values[crowded], count)
    return order


def _by_sorting(values: HostArray, count: int) -> HostArray:
    """NumPy sorts numbers several times as fast as it finds their order. So each value's last bits
    give way to its position, and the few that this puts out of order are mended."""
    values, width = frozen(values), values.shape[1]
    spare = (1 << (width - 1).bit_length()) - 1
    keys = values.view(np.int64) & (np.iinfo(np.int64).max - spare)  # -0 loses its sign
    keys |= np.arange(width)
    if 3 * count < width:
        keys.partition(count - 1, axis=1)
    keys[:, : count if 3 * count < width else width].sort(axis=1)
    order = np.empty((len(values), count), np.int64)
    _mend(values, keys, spare, np.empty(count), order)
    return order


@kernel
def _mend(
    values: HostArray, keys: HostArray, spare: int, kept: HostArray, order: HostArray
) -> None:
    for row in range(len(values)):
        line, count, last = values[row], kept.size, keys[row, kept.size - 1] | spare
        for slot in range(count):
            kept[slot], order[row, slot], position = np.inf, spare, keys[row, slot] & spare
            insert(kept[: slot + 1], order[row, : slot + 1], line[position], position)
        for key in keys[row, count:]:
            if key <= last:
                insert(kept, order[row], line[key & spare], key & spare)


@inline
def _ranked(parts: Any, lanes: int, rank: int, scratch: HostArray) -> float:
    """The value of this rank, from 1, among some parts of so many lanes."""
    limit = np.inf
    for number in range(len(parts)):
        store(scratch, number * lanes, parts[number])
    for slot in range(len(parts) * lanes):
        within = 0
        for part in parts:
            within += count_bits(bits(part <= scratch[slot]))
        limit = min(limit, scratch[slot] if within >= rank else np.inf)
    return limit


@inline
def rank_among(values: HostArray, count: int, slot: int) -> int:
    """How many of the first `count` values come before this one: by value, and then position.
    There must be a packet's room after them."""
    rank, zero = 0, packet_zeros()
    for start in range(0, count, PACKET):
        others = load(values, start, zero)
        earlier = (1 << min(max(slot - start, 0), PACKET)) - 1
        ahead = bits(others < values[slot]) | (bits(others <= values[slot]) & earlier)
        rank += count_bits(ahead & ((1 << min(count - start, PACKET)) - 1))
    return rank


@kernel
def _select(values: HostArray, kept: HostArray, positions: HostArray, order: HostArray) -> None:
    """A row that leaves too many values to count gets -1."""
    (width, count), zero = (values.shape[1], order.shape[1]), packet_zeros()
    whole = width - width % PACKET
    for row in range(values.shape[0]):
        line, found, limit = values[row], 0, np.inf
        if whole:
            least, other = zero + np.inf, zero + np.inf
            for start in range(0, whole, PACKET):  # the two take turns
                least, other = other, minimum(least, load(line, start, zero))
            # Ranking the minima takes time as the square of their number.
            if count <= _MOST_FOR_ONE_PACKET:
                least = minimum(least, other)
                if 2 * count <= _MOST_FOR_ONE_PACKET:
                    limit = _ranked((lesser_half(least),), PACKET // 2, count, kept)
                else:
                    limit = _ranked((least,), PACKET, count, kept)
            else:
                limit = _ranked((least, other), PACKET, count, kept)
        for start in range(0, whole, PACKET):
            # Once there are enough, a later value that only equals the limit has no chance.
            some = load(line, start, zero)
            mask = bits(some <= limit) if found < count else bits(some < limit)
            while mask:
                positions[found], found, mask = (
                    start + lowest_bit(mask),
                    found + 1,
                    mask & (mask - 1),
                )
        for position in range(whole, width):
            positions[found] = position
            found += line[position] <= limit
        # Those at the limit come last, in their order, so only the others need ranks.
        listed, found = found, 0
        for slot in range(listed):
            kept[found] = line[positions[slot]]
            found += kept[found] < limit
        if found > 4 * PACKET:
            order[row, 0] = -1
            continue
        below, rank = 0, found
        for slot in range(listed):
            position = positions[slot]
            if line[position] < limit:
                positions[below], below = position, below + 1
            elif rank < count:
                order[row, rank], rank = position, rank + 1
        for slot in range(found):
            rank = rank_among(kept, found, slot)
            if rank < count:
                order[row, rank] = positions[slot]


@helper
def insert(distances: HostArray, ids: HostArray, distance: float, point: int) -> None:
    """Into a list that is sorted by distance and then id, dropping its last."""
    slot = np.uint64(ids.size - 1)
    if distance > distances[slot] or (distance == distances[slot] and point > ids[slot]):
        return
    while slot:
        before = slot - np.uint64(1)
        if distance > distances[before] or (distance == distances[before] and point > ids[before]):
            break
        distances[slot], ids[slot], slot = distances[before], ids[before], before
    distances[slot], ids[slot] = distance, point
