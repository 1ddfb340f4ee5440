"""The walk that counts the points within a radius, and can list them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import kernel
from covey.kernels._cpu.lanes import bits, cell_bytes, count_bits, load, lowest_bit, packet_zeros
from covey.kernels._cpu.tiles import NO_EXTRA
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
from covey.kernels._cpu.work import workers
from covey.kernels._tree import PACKET, Packets, Tree

_NO_KEYS, _NO_NUMBERS = np.empty(0, np.uint32), np.empty(0, np.int64)
_NO_LISTS = _NO_KEYS, _NO_NUMBERS, _NO_NUMBERS, _NO_NUMBERS


def walk_count(
    tree: Tree, queries: Packets, radius: float, enough: float, weights: HostArray | None
) -> HostArray:
    rules = float(radius), float(enough), NO_EXTRA if weights is None else weights
    totals = np.zeros(len(queries.rows))
    if weights is None and queries.rows is tree.rows and enough <= len(tree):
        # The rows of a full, tight node are company enough for each other.
        height = (math.ceil(enough / tree.leaf) - 1).bit_length()
        size = tree.leaf << height
        full = tree.tight(radius)[tree.leaves >> height :][: len(tree) // size]
        totals[: len(full) * size] = np.repeat(full * size, size)
    parts, threads = query_blocks(tree, len(totals))
    return _totals(tree, queries, rules, _NO_LISTS, parts, threads, totals)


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
    parts, threads = query_blocks(tree, len(order), 4)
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
    tree: Tree,
    queries: Packets,
    rules: Any,
    lists: Any,
    parts: list[slice],
    threads: int,
    totals: HostArray | None = None,
) -> HostArray:
    """Packets whose `totals` are enough already are passed over."""
    walker = Walker(tree, tree.id_ranges)
    totals = np.zeros(len(queries.rows)) if totals is None else totals

    def count(block: slice) -> None:
        own = *lists[:2], lists[2][block], lists[3][block]
        _count(walker.nodes, walker.packets(queries, block), rules, own, totals[block])

    parallel_map(count, parts, threads)
    return totals


@kernel
def _count(nodes: Any, packets: Any, rules: Any, lists: Any, totals: HostArray) -> None:
    """Given `marks`, it counts all that the screen passes; and given room for `keys`, it lists
    their ids plus their query's mark."""
    (radius, enough, weights), (table, _, scores, passed) = rules, packets[0]
    (keys, ids, cursors, marks), zero = lists, packet_zeros()
    # An exact score up to this needs no second look, even if its root is still to be taken.
    surely = radius * radius * (1 - 2.0**-48) - 1e-300 if packets[1][3][0] == 2 else radius
    for first in range(0, totals.size, PACKET):
        if totals[first] >= enough:
            continue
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
                        elif cell_bytes(scores) == 8 and not weights.size:
                            sure = slots & bits(load(scores, lane * PACKET, zero) <= surely)
                            total, slots = total + count_bits(sure), slots & ~sure
                        while slots and total < enough:
                            slot, slots = lowest_bit(slots), slots & (slots - 1)
                            inside = decide(packets, first, lane, start, slot) <= radius
                            total += inside * (weights[start + slot] if weights.size else 1.0)
                        totals[first + lane] = total
                        group &= ~(np.int64(total >= enough) << lane)
