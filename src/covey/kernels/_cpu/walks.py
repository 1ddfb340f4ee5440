"""The walk for each query's nearest points, of any label or of another than its own."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map
from covey.kernels._cpu.abreast import OPEN, nearest_abreast
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.lanes import bits, cell_bytes, count_bits, load, lowest_bit, packet_zeros
from covey.kernels._cpu.pooling import nearest_pooled
from covey.kernels._cpu.select import insert
from covey.kernels._cpu.walking import (
    IGNORE_FROM,
    IGNORE_TO,
    Walker,
    begin_packet,
    decide,
    next_leaf,
    query_blocks,
    scan,
    set_reach,
    take_group,
)
from covey.kernels._tree import PACKET, Packets, Tree

_LEAST_ABREAST, _POINTS_FOR_EACH = 512, 16
_LEAST_POOLED, _MOST_ABREAST = 16, 256  # neighbours
_NO_LABELS = np.empty(0, np.int64)


def walk_nearest(
    tree: Tree, queries: Packets, k: int, caps: HostArray, labels: HostArray | None
) -> tuple[HostArray, HostArray]:
    count = len(queries.rows)
    span = tree.leaf * int(queries.homes[-1] - queries.homes[0] + 1)
    plain = labels is None and caps[0] == np.inf and k <= _MOST_ABREAST
    if not (plain and walks_abreast(count, span) and tree.in_float32):
        return _one_by_one(tree, queries, k, caps, labels)
    walker = Walker(tree, tree.id_ranges, tree.in_float32)
    distances, ids = np.empty((count, k)), np.empty((count, k), np.int64)

    def search(block: slice) -> None:
        packets = walker.packets(queries, block)
        nearest_abreast(walker.nodes, packets, tree.ids, distances[block], ids[block])

    parallel_map(search, *query_blocks(tree, count))
    if len(left := np.flatnonzero(ids[:, 0] == OPEN)):
        some = Packets(queries.rows[left], queries.coordinates[left], queries.homes[left])
        distances[left], ids[left] = _one_by_one(tree, some, k, caps, None)
    return distances, ids


def walks_abreast(queries: int, points: int) -> bool:
    """Whether so many queries, among so many points, lie close enough to share their leaves."""
    return queries >= _LEAST_ABREAST and queries * _POINTS_FOR_EACH >= points


def _one_by_one(
    tree: Tree, queries: Packets, k: int, caps: HostArray, labels: HostArray | None
) -> tuple[HostArray, HostArray]:
    count = len(queries.rows)
    walker = Walker(tree, tree.id_ranges if labels is None else tree.label_ranges(labels))
    distances, ids = np.empty((count, k)), np.empty((count, k), np.int64)

    def search(block: slice) -> None:
        walk, out = (walker.nodes, walker.packets(queries, block)), (distances[block], ids[block])
        if labels is None and k >= _LEAST_POOLED:
            return nearest_pooled(*walk, tree.ids, float(caps[0]), *out)
        own = _NO_LABELS if queries.labels is None else queries.labels[block]
        rules = tree.ids, _NO_LABELS if labels is None else labels, own, caps, queries.rivals
        return _nearest(*walk, rules, *out)

    parallel_map(search, *query_blocks(tree, count, neighbors=k))
    return distances, ids


@kernel
def _nearest(nodes: Any, packets: Any, rules: Any, distances: HostArray, ids: HostArray) -> None:
    """Rivals lower their shared cap without a lock. Whichever write wins is a true distance, and
    ties are kept, so the best of each label is always found."""
    point_ids, labels, own, caps, rivals = rules
    (table, _, _, passed), last, nobody = packets[0], ids.shape[1] - 1, nodes[6][2]
    for first in range(0, ids.shape[0], PACKET):
        waiting = begin_packet(packets, first)
        for lane in range(count_bits(waiting)):
            label = own[first + lane] if own.size else 0
            cap = caps[label]
            for rank in range(last + 1):
                distances[first + lane, rank], ids[first + lane, rank] = cap, nobody
            set_reach(nodes, packets, lane, cap)
            # Without labels the tags are ids, and none is ignored yet.
            table[IGNORE_FROM, lane] = table[IGNORE_TO, lane] = label if own.size else -1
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
                        row, slots = first + lane, passed[lane]
                        if not own.size and ids[row, 0] == nobody and count_bits(slots) > last + 1:
                            slots = _begin_list(
                                packets, first, lane, start, point_ids, distances[row], ids[row]
                            )
                        while slots:
                            slot, slots = lowest_bit(slots), slots & (slots - 1)
                            if not own.size or labels[start + slot] != own[row]:
                                distance = decide(packets, first, lane, start, slot)
                                insert(distances[row], ids[row], distance, point_ids[start + slot])
                        reach = distances[row, last]
                        if rivals and caps[own[row]] < reach:
                            reach = distances[row, last] = caps[own[row]]
                            ids[row, last] = nobody
                        elif rivals:
                            caps[own[row]] = reach
                        elif reach == 0 and not own.size:  # among copies, only lower ids can win
                            table[IGNORE_FROM, lane] = ids[row, last]
                            table[IGNORE_TO, lane] = np.inf
                        set_reach(nodes, packets, lane, reach)
    for row in range(ids.shape[0]):
        for rank in range(last + 1):
            if ids[row, rank] == nobody:
                distances[row, rank], ids[row, rank] = np.inf, -1


@helper
def _begin_list(
    packets: Any,
    first: int,
    lane: int,
    start: int,
    point_ids: HostArray,
    distances: HostArray,
    ids: HostArray,
) -> int:
    """Fill an empty list from the last scan by counting, since every insertion would be a wrong
    guess for the branch predictor. Returns the points that are left to insert: all, unless it
    worked."""
    (_, _, scores, passed), cap = packets[0], distances[0]
    slots = waiting = passed[lane]
    if cell_bytes(scores) != 8 or cap < np.inf:
        return slots
    line, ranked, taken = load(scores, lane * PACKET, packet_zeros()), packets[5], 0
    while waiting:
        slot, waiting = lowest_bit(waiting), waiting & (waiting - 1)
        # Scores this close could have one root.
        rank = count_bits(slots & bits(line <= scores[lane, slot] * (1 + 2.0**-48))) - 1
        ranked[rank], taken = slot, taken | (1 << rank)
    if ~taken & ((1 << ids.size) - 1):  # there are ties
        return slots
    for rank in range(ids.size):
        distances[rank] = decide(packets, first, lane, start, ranked[rank])
        ids[rank] = point_ids[start + ranked[rank]]
    return 0
