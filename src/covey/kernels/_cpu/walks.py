"""The reducers that walk a `Tree`: nearest points, counts and lists within a radius, and links."""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.memory import rows_within_budget
from covey._backend.threads import parallel_map
from covey.kernels._cpu.abreast import OPEN, nearest_abreast
from covey.kernels._cpu.forest import find, flatten, unite, unite_all
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.lanes import bits, count_bits, load, lowest_bit, packet_zeros
from covey.kernels._cpu.pooling import nearest_pooled
from covey.kernels._cpu.select import insert
from covey.kernels._cpu.tiles import NO_EXTRA
from covey.kernels._cpu.walking import (
    IGNORE_FROM,
    IGNORE_TO,
    Walker,
    advance,
    begin_packet,
    decide,
    next_leaf,
    reaching,
    scan,
    set_reach,
    take_group,
)
from covey.kernels._cpu.work import workers
from covey.kernels._tree import PACKET, Packets, Tree

_LEAST_ABREAST, _POINTS_FOR_EACH = 512, 16
_LEAST_POOLED, _MOST_ABREAST = 16, 256  # neighbours
_NO_LABELS = np.empty(0, np.int64)
_NO_KEYS = np.empty(0, np.uint32)
_NO_LISTS = _NO_KEYS, _NO_LABELS, _NO_LABELS, _NO_LABELS


def _blocks(tree: Tree, count: int, least: int = 1, neighbors: int = 0) -> tuple[list[slice], int]:
    """At `least` so many blocks of queries, short enough for Ctrl-C; and threads to share them."""
    cost = 2000 if tree.fine else len(tree) * (tree.points.columns + 8) // 4
    cost += 500 * max(neighbors - 8, 0)
    threads = workers(count * cost)
    size = min(8192, (1 << 32) // cost, -(-count // max(4 * threads - 3, least)))
    return list(blocks(count, tree.leaf * -(-max(size, 1) // tree.leaf))), threads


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

    parallel_map(search, *_blocks(tree, count))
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

    parallel_map(search, *_blocks(tree, count, neighbors=k))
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
    if scores.itemsize != 8 or cap < np.inf:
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


def walk_count(
    tree: Tree, queries: Packets, radius: float, enough: float, weights: HostArray | None
) -> HostArray:
    rules = float(radius), float(enough), NO_EXTRA if weights is None else weights
    return _totals(tree, queries, rules, _NO_LISTS, *_blocks(tree, len(queries.rows))) >= enough


def walk_within(
    tree: Tree, queries: Packets, order: HostArray, radius: float, check: Callable[[int], None]
) -> tuple[HostArray, HostArray]:
    """For queries that `Tree.locate` has put in this `order`, as they were before: how many points
    may be within `radius` of each, and their ascending ids. `check` first hears the total."""
    counts, id_bits = np.zeros(len(order), np.int64), (len(tree) - 1).bit_length()
    # With its query's number in the spare bits, an id sorts within its own list.
    together = 1 << min(32 - id_bits, 5)
    marks, rules = (order % together) << id_bits, (float(radius), np.inf, NO_EXTRA)
    # What a screen passes depends on a query's block, so both walks must have the same ones.
    parts, threads = _blocks(tree, len(order), 4)
    counts[order] = _totals(
        tree, queries, rules, (_NO_KEYS, tree.ids, counts, marks), parts, threads
    )
    starts = np.append(0, counts.cumsum())
    check(int(starts[-1]))
    keys, threads = np.empty(starts[-1], np.uint32), max(threads, workers(50 * starts[-1]))
    _totals(tree, queries, rules, (keys, tree.ids, starts[order], marks), parts, threads)
    parallel_map(np.ndarray.sort, np.split(keys, starts[together:-1:together]), threads)
    return counts, np.bitwise_and(keys, (1 << id_bits) - 1, dtype=np.int64)


def _totals(
    tree: Tree, queries: Packets, rules: Any, lists: Any, parts: list[slice], threads: int
) -> HostArray:
    walker, totals = Walker(tree, tree.id_ranges), np.zeros(len(queries.rows))

    def count(block: slice) -> None:
        own = *lists[:2], lists[2][block], lists[3][block]
        _count(walker.nodes, walker.packets(queries, block), rules, own, totals[block])

    parallel_map(count, parts, threads)
    return totals


@kernel
def _count(nodes: Any, packets: Any, rules: Any, lists: Any, totals: HostArray) -> None:
    """Given `marks`, it counts all that the screen passes; and given room for `keys`, it lists
    their ids plus their query's mark."""
    (radius, enough, weights), (table, _, _, passed) = rules, packets[0]
    keys, ids, cursors, marks = lists
    for first in range(0, totals.size, PACKET):
        waiting = begin_packet(packets, first)
        for lane in range(PACKET):
            set_reach(nodes, packets, lane, radius)
            table[IGNORE_FROM, lane] = table[IGNORE_TO, lane] = -1
        while waiting:
            group, home = take_group(nodes, packets, first, waiting)
            waiting, step, height = waiting & ~group, 1 << nodes[6][0], np.int64(0)
            while step and group:
                begin, end, active, step, height = next_leaf(
                    nodes, packets, home, step, height, group
                )
                for start in range(begin, end, PACKET):
                    found = scan(packets, first, active & group, start, end)
                    while found:
                        lane, found = lowest_bit(found), found & (found - 1)
                        total, slots = totals[first + lane], passed[lane]
                        if marks.size:
                            total, cursor = total + count_bits(slots), cursors[first + lane]
                            while slots and keys.size:
                                slot, slots = lowest_bit(slots), slots & (slots - 1)
                                keys[np.uint64(cursor)] = ids[start + slot] + marks[first + lane]
                                cursor += 1
                            cursors[first + lane], slots = cursor, 0
                        while slots and total < enough:
                            slot, slots = lowest_bit(slots), slots & (slots - 1)
                            inside = decide(packets, first, lane, start, slot) <= radius
                            total += inside * (weights[start + slot] if weights.size else 1.0)
                        totals[first + lane] = total
                        group &= ~(np.int64(total >= enough) << lane)


def walk_link(tree: Tree, radius: float, members: HostArray) -> HostArray:
    n, queries = len(tree), tree.own()
    # A walk looks only at earlier positions, so it ignores tags after its own; and non-members.
    walker = Walker(tree, tree.ranges(np.where(members, np.arange(n), np.inf)))
    masks = np.packbits(np.pad(members, (0, -n % tree.leaf)), bitorder="little").view(np.uint32)
    parts, threads = _blocks(tree, n)
    # Each thread grows a forest of its own.
    forests = [
        (np.arange(n), np.full(2 * tree.leaves, -1))
        for _ in range(rows_within_budget(tree.rows.place, 8 * n, threads))
    ]
    idle = list(forests)

    def link(block: slice) -> None:
        forest = idle.pop()
        _link(
            walker.nodes, walker.packets(queries, block), block.start, float(radius), masks, *forest
        )
        idle.append(forest)

    parallel_map(link, parts, len(forests))
    (parents, _), *others = forests
    for other, _ in others:
        unite_all(parents, np.arange(n), other)
    flatten(parents)
    return parents


@kernel
def _link(
    nodes: Any,
    packets: Any,
    offset: int,
    radius: float,
    masks: HostArray,
    parents: HostArray,
    delegates: HostArray,
) -> None:
    """A node whose members are known to be joined has one of them as its *delegate*. Queries that
    are joined to it can pass the node by, which keeps dense data from costing n squared."""
    (depth, leaf, count, _), (table, _, _, passed) = nodes[6], packets[0]
    for first in range(0, packets[4].size, PACKET):
        base, home = offset + first, packets[4][first]
        group = begin_packet(packets, first) & np.int64(masks[base // PACKET])
        for lane in range(PACKET):
            set_reach(nodes, packets, lane, radius)
            table[IGNORE_FROM, lane], table[IGNORE_TO, lane] = base + lane, np.inf
        step, height, joined = (1 << depth) * (group != 0), 0, False
        while step:
            node = step ^ (home >> height)
            active = group & reaching(nodes, packets, node)
            if active and height and delegates[node] < 0:
                left, right = delegates[2 * node], delegates[2 * node + 1]
                if min(left, right) >= 0 and find(parents, left) == find(parents, right):
                    delegates[node] = left
            delegate = delegates[node]
            if active and joined and delegate >= 0:
                active *= find(parents, delegate) != find(parents, base + lowest_bit(group))
            if active and height:
                step, height = 2 * step, height - 1
                continue
            step, height = advance(step, height)
            if not active:
                continue

            begin = (node - (1 << depth)) * leaf
            end, changed = min(begin + leaf, count), False
            for start in range(begin, min(end, base + 1), PACKET):
                found = scan(packets, first, active, start, end)
                while found:
                    lane, found = lowest_bit(found), found & (found - 1)
                    slots = passed[lane] & np.int64(masks[start // PACKET])
                    slots &= (1 << lane) - 1 if start == base else -1
                    root = find(parents, base + lane)
                    while slots:
                        slot, slots = lowest_bit(slots), slots & (slots - 1)
                        if parents[start + slot] != root and find(parents, start + slot) != root:
                            if decide(packets, first, lane, start, slot) > radius:
                                continue
                            root, changed = unite(parents, root, start + slot), True
                        if delegate >= 0:
                            break
            if changed and not joined:
                joined = _delegate(parents, masks, base, base + 1) >= 0
            if changed and delegate < 0:
                delegates[node] = _delegate(parents, masks, begin, end)
        if group and delegates[(1 << depth) + home] < 0:
            delegates[(1 << depth) + home] = _delegate(
                parents, masks, home * leaf, (home + 1) * leaf
            )


@helper
def _delegate(parents: HostArray, masks: HostArray, begin: int, end: int) -> int:
    """The root of all members in these packets of positions, or -1 if they have none in common."""
    root = -1
    for start in range(begin, end, PACKET):
        slots = np.int64(masks[start // PACKET])
        while slots:
            own, slots = find(parents, start + lowest_bit(slots)), slots & (slots - 1)
            if root >= 0 and own != root:
                return -1
            root = own
    return root
