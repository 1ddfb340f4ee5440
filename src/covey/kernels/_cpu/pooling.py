"""A walk for many neighbours of each query, which keeps them in an unsorted *pool*.

An insertion into a sorted list takes time as its length does. A pool takes every point within
reach, and when it is half as large again as the answer, quickselect cuts it down and lowers the
reach. It is sorted only at the end.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import helper, inline, kernel
from covey.kernels._cpu.lanes import count_bits, lowest_bit
from covey.kernels._cpu.walking import (
    IGNORE_FROM,
    IGNORE_TO,
    begin_packet,
    decide,
    next_leaf,
    scan,
    set_reach,
    take_group,
)
from covey.kernels._tree import PACKET

POOL_BYTES = 24 * PACKET  # for each neighbour, on one thread
_SHORT = 10  # so few are put in order by counting


def nearest_pooled(
    nodes: Any, packets: Any, point_ids: HostArray, cap: float, distances: HostArray, ids: HostArray
) -> None:
    """Places for which there is no point within the `cap` get infinity and -1."""
    k = ids.shape[1]
    shape = min(PACKET, len(ids)), k + k // 2 + PACKET + 1
    pools = np.empty(shape), np.empty(shape, np.int64), np.empty(PACKET, np.int64), np.empty(PACKET)
    _walk(nodes, packets, point_ids, cap, pools, np.empty(k + 1, np.int64), distances, ids)


@kernel
def _walk(
    nodes: Any,
    packets: Any,
    point_ids: HostArray,
    cap: float,
    pools: Any,
    ends: HostArray,
    distances: HostArray,
    ids: HostArray,
) -> None:
    (table, _, _, passed), (pooled, named, sizes, reaches), k = packets[0], pools, ids.shape[1]
    for first in range(0, len(ids), PACKET):
        waiting = begin_packet(packets, first)
        lanes = count_bits(waiting)
        for lane in range(lanes):
            sizes[lane], reaches[lane] = 0, cap
            set_reach(nodes, packets, lane, cap)
        while waiting:
            group, home = take_group(nodes, packets, first, waiting)
            waiting, step, height = waiting & ~group, 1 << nodes[6][0], np.int64(0)
            while step:
                begin, end, active, step, height = next_leaf(
                    nodes, packets, home, step, height, group
                )
                for start in range(begin, end, PACKET):
                    found = scan(packets, first, active, start, end)
                    while found:
                        lane, found = lowest_bit(found), found & (found - 1)
                        pool, size, slots = (pooled[lane], named[lane]), sizes[lane], passed[lane]
                        while slots:
                            slot, slots = lowest_bit(slots), slots & (slots - 1)
                            distance = decide(packets, first, lane, start, slot)
                            pool[0][np.uint64(size)] = distance
                            pool[1][np.uint64(size)] = point_ids[np.uint64(start + slot)]
                            size += distance <= reaches[lane]
                        if size > k + k // 2:
                            _select(pool, size, k - 1)
                            size, reaches[lane] = k, pool[0][k - 1]
                            set_reach(nodes, packets, lane, reaches[lane])
                            if reaches[lane] == 0:  # among copies, only lower ids can win
                                table[IGNORE_FROM, lane] = pool[1][k - 1]
                                table[IGNORE_TO, lane] = np.inf
                        sizes[lane] = size
        for lane in range(lanes):
            answer = distances[first + lane], ids[first + lane]
            _sort((pooled[lane], named[lane]), sizes[lane], ends, answer)


@inline
def _comes_before(pool: Any, slot: int, distance: float, point: int) -> Any:
    own, name = pool[0][np.uint64(slot)], pool[1][np.uint64(slot)]
    return (own < distance) | ((own == distance) & (name < point))


@inline
def _swap(pool: Any, first: int, second: int) -> None:
    (distances, ids), i, j = pool, np.uint64(first), np.uint64(second)
    distances[i], ids[i], distances[j], ids[j] = distances[j], ids[j], distances[i], ids[i]


@helper
def _partition(pool: Any, start: int, stop: int) -> int:
    """Lomuto's, with no branch, around the middle one of three. Returns where that ends up."""
    quarter, last = (stop - start) // 4, stop - 1
    low, pivot, high = start + quarter, (start + last) // 2, last - quarter
    rises = _comes_before(pool, low, pool[0][pivot], pool[1][pivot])
    if rises != _comes_before(pool, pivot, pool[0][high], pool[1][high]):
        pivot = high if rises == _comes_before(pool, low, pool[0][high], pool[1][high]) else low
    _swap(pool, pivot, last)
    distance, point, edge = pool[0][last], pool[1][last], start
    for slot in range(start, last):
        before = _comes_before(pool, slot, distance, point)
        _swap(pool, slot, edge)
        edge += before
    _swap(pool, edge, last)
    return edge


@helper
def _select(pool: Any, size: int, rank: int) -> None:
    """Put the point of this `rank` in its place, with all nearer ones before it."""
    start, stop = np.int64(0), size
    while stop - start > 1:
        edge = _partition(pool, start, stop)
        start, stop = edge + 1 if edge <= rank else start, edge if edge >= rank else stop


@helper
def _sort(pool: Any, size: int, ends: HostArray, answer: Any) -> None:
    """Quicksort of the nearest into the `answer`, with a stack of the `ends` of unsorted parts."""
    (distances, ids), start, top = answer, int(np.int64(0)), 0
    if size > ids.size:
        _select(pool, size, ids.size - 1)
    ends[0] = min(size, ids.size)
    for rank in range(ends[0], ids.size):
        distances[rank], ids[rank] = np.inf, -1
    while top >= 0:
        stop = ends[top]
        if stop - start > _SHORT:
            top += 1
            ends[top] = _partition(pool, start, stop)
            continue
        for slot in range(start, stop + (top > 0)):  # with the pivot after them
            distance, point, rank = pool[0][np.uint64(slot)], pool[1][np.uint64(slot)], start
            for other in range(start, stop):
                rank += _comes_before(pool, other, distance, point)
            distances[np.uint64(rank)], ids[np.uint64(rank)] = distance, point
        start, top = stop + 1, top - 1
