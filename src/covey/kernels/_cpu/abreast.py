"""A walk for many queries' nearest points, which keeps their lists abreast: a query to a lane.

Inserting into one list at a time is a wrong guess for the branch predictor at almost every step.
Here a point's float32 scores sink through all the lists at once, by minima and maxima. The low bits
of a score say which point it is, which makes a *key*. A list has a few places more than are wanted.

Keys only screen. At the end, the listed points are measured, and an answer stands if its last
distance proves that no point off the list, or in a leaf that was passed over, could be as near.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.bounds import greatest_length
from covey.kernels._cpu.encode import aligned
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    ROWS,
    bits,
    load,
    lowest_bit,
    store,
    to_float64,
    zeros_for,
)
from covey.kernels._cpu.tiles import PAIRS, pair_distances, score_tile
from covey.kernels._cpu.vectors import maximum, minimum
from covey.kernels._cpu.walking import REACH, begin_packet, next_leaf, set_reach, take_group
from covey.kernels._tree import PACKET

OPEN = -2  # in place of a query's first id
_LANES = PANEL_BYTES // 4
_INFINITY = 0x7F800000  # a key: the bits of floats that are not negative order as they do
_SINKING = 4  # keys at a time
_PATIENCE = 128  # queries left open, before it is judged whether most are


def nearest_abreast(
    nodes: Any, packets: Any, point_ids: HostArray, distances: HostArray, ids: HostArray
) -> None:
    """The `packets` are under a float32 screen, and the tree's leaves hold a packet each."""
    k, axes = ids.shape[1], nodes[0].shape[1]
    length = k + 2 + k // 16
    # Each bit that numbers the leaves of a walk is one fewer to tell the scores apart.
    leaves = 1 << min(max(axes + 3, 6) + (k > 32), 9)
    keys = aligned((PACKET // _LANES, length, _LANES), np.int32)
    hits = aligned((PACKET + _SINKING, _LANES), np.int32)
    lists = keys, keys.view(np.float32), hits, hits.view(np.float32), np.empty(len(hits), np.int32)
    measuring = np.empty((3, length), np.int64), np.empty(length + PAIRS)
    _walk(nodes, packets, lists, np.empty(leaves, np.int64), measuring, point_ids, distances, ids)


@kernel
def _walk(
    nodes: Any,
    packets: Any,
    lists: Any,
    visited: HostArray,
    measuring: Any,
    point_ids: HostArray,
    distances: HostArray,
    ids: HostArray,
) -> None:
    (count, k), keys, table, left_open = ids.shape, lists[0], packets[0][0], 0
    for row in range(count):
        ids[row, 0] = OPEN
    for first in range(0, count, PACKET):
        waiting = begin_packet(packets, first) * (2 * left_open < 2 * _PATIENCE + first)
        while waiting:
            group, home = take_group(nodes, packets, first, waiting)
            waiting, step, height, seen = waiting & ~group, 1 << nodes[6][0], np.int64(0), 0
            for lane in range(PACKET):
                table[REACH, lane] = np.inf
            for cell in range(0, keys.size, _LANES):
                store(keys, cell, zeros_for(keys) + _INFINITY)
            while step:
                start, stop, active, step, height = next_leaf(
                    nodes, packets, home, step, height, group
                )
                if seen == visited.size:
                    group, step = group & ~active, step * (group != active)
                elif active:
                    visited[seen], leaf = start, (start, stop, seen * PACKET, visited.size * PACKET)
                    for part in range(PACKET // _LANES):
                        if active >> part * _LANES & (1 << _LANES) - 1:
                            _take_in(nodes, packets, lists, first // _LANES, part, leaf, k)
                    seen += 1
            while group:
                lane, group = lowest_bit(group), group & (group - 1)
                found = _measure(packets, keys, visited, measuring, point_ids, first, lane)
                used, (listed, exact), row = table[REACH, lane], measuring, first + lane
                set_reach(nodes, packets, lane, exact[k - 1])
                last = lists[1][lane // _LANES, -1, lane % _LANES]
                least = last * (1 - visited.size * PACKET * 2.0**-23) - 2.0**-120
                if (found >= k) & (table[REACH, lane] <= used) & (packets[0][1][lane] < least):
                    for rank in range(k):
                        distances[row, rank], ids[row, rank] = exact[rank], listed[2, rank]
                else:
                    left_open += 1


@helper
def _take_in(
    nodes: Any, packets: Any, lists: Any, panel: int, part: int, leaf: Any, k: int
) -> None:
    """One leaf, into the lists of one `part` of the packet. Their reach falls to the k-th key."""
    (keys, scores, hits, hit_scores, names), (start, stop, name, room) = lists, leaf
    (metric, queries, points, bounds, _), zero, length = packets[1], zeros_for(keys), keys.shape[1]
    top, found = part * length * _LANES, 0
    limit = load(scores, top + (length - 1) * _LANES, zero)
    for point in range(start, stop, ROWS):
        tile = score_tile(metric, points, point, queries, panel + part)
        for r in range(ROWS):
            store(hit_scores, found * _LANES, tile[r])
            names[np.uint64(found)] = name + point + r - start
            found += (bits(tile[r] < limit) != 0) & (point + r < stop)
    if not found:
        return
    for spare in range(_SINKING - 1):
        store(hits, (found + spare) * _LANES, zero + _INFINITY)
        names[np.uint64(found + spare)] = 0
    for hit in range(0, found, _SINKING):
        a = load(hits, hit * _LANES, zero) & -room | names[np.uint64(hit)]
        b = load(hits, (hit + 1) * _LANES, zero) & -room | names[np.uint64(hit + 1)]
        c = load(hits, (hit + 2) * _LANES, zero) & -room | names[np.uint64(hit + 2)]
        d = load(hits, (hit + 3) * _LANES, zero) & -room | names[np.uint64(hit + 3)]
        for cell in range(top, top + length * _LANES, _LANES):
            key = load(keys, cell, zero)
            key, a = minimum(key, a), maximum(key, a)
            key, b = minimum(key, b), maximum(key, b)
            key, c = minimum(key, c), maximum(key, c)
            key, d = minimum(key, d), maximum(key, d)
            store(keys, cell, key)
    order, _, factor, slack = nodes[5]
    highest = load(scores, top + (k - 1) * _LANES, zero) * (1 + room * 2.0**-22)
    gap = to_float64(greatest_length(highest, bounds)) * (factor / bounds[4]) + 2 * slack
    store(packets[0][0], REACH * PACKET + part * _LANES, gap * gap if order == 2 else gap)


@helper
def _measure(
    packets: Any,
    keys: HostArray,
    visited: HostArray,
    measuring: Any,
    point_ids: HostArray,
    first: int,
    lane: int,
) -> int:
    """One list but for its last key, sorted by distance and then id. Returns its length."""
    (listed, exact), (metric, queries, points, _), found = measuring, packets[2], 0
    own, positions, ids = listed[0], listed[1], listed[2]
    line, last_leaf = keys[lane // _LANES, :, lane % _LANES], visited.size - 1
    for rank in range(np.uint64(line.size - 1)):
        key = line[rank]
        positions[rank] = visited[np.uint64(key // PACKET & last_leaf)] + key % PACKET
        own[rank], found = first + lane, found + (key < _INFINITY)
    for start in range(0, found, PAIRS):
        distances = pair_distances(metric, queries, own, points, positions, start, found)
        for i in range(PAIRS):
            exact[np.uint64(start + i)] = distances[i]
    before = -1.0
    for slot in range(found):
        distance, number = exact[np.uint64(slot)], point_ids[np.uint64(positions[np.uint64(slot)])]
        at = slot
        if distance <= before:  # seldom, as the keys were in order
            while at and (exact[at - 1], ids[at - 1]) > (distance, number):
                exact[at], ids[at], at = exact[at - 1], ids[at - 1], at - 1
            exact[at] = distance
        ids[np.uint64(at)], before = number, max(before, distance)
    return found
