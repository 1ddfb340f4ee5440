"""The walk that joins points within a radius of each other into components."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.memory import rows_within_budget
from covey._backend.threads import parallel_map
from covey.kernels._cpu.forest import find, flatten, unite, unite_all
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.lanes import lowest_bit, packet_zeros
from covey.kernels._cpu.walking import (
    IGNORE_FROM,
    IGNORE_TO,
    Walker,
    advance,
    begin_packet,
    decide,
    query_blocks,
    reaching,
    scan,
    set_reach,
)
from covey.kernels._tree import PACKET, Tree


def walk_link(tree: Tree, radius: float, members: HostArray) -> HostArray:
    n, queries = len(tree), tree.own()
    # A walk looks only at earlier positions, so it ignores tags after its own; and non-members.
    ranges = tree.ranges(np.where(members, np.arange(n), np.inf))
    walker = Walker(tree, ranges)
    start = _within_tight_nodes(tree, radius, members, ranges[0][:, 0])
    masks = np.packbits(np.pad(members, (0, -n % tree.leaf)), bitorder="little").view(np.uint32)
    parts, threads = query_blocks(tree, n)
    # Each thread grows a forest of its own.
    spare = rows_within_budget(tree.rows.place, 8 * n, threads) - 1
    forests = [start, *((start[0].copy(), start[1].copy()) for _ in range(spare))]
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


def _within_tight_nodes(
    tree: Tree, radius: float, members: HostArray, firsts: HostArray
) -> tuple[HostArray, HostArray]:
    """Parents and delegates, with the members of each tight node hung from the first of them."""
    parents = np.arange(len(tree))
    delegates = np.where(tree.tight(radius) & (firsts < np.inf), firsts, -1).astype(np.int64)
    if delegates.max() >= 0:
        for level in (1 << depth for depth in range(tree.depth)):
            above = delegates[level : 2 * level].repeat(2)
            np.copyto(delegates[2 * level : 4 * level], above, where=above >= 0)
        heads = delegates[tree.leaves :].repeat(tree.leaf)[: len(tree)]
        np.copyto(parents, heads, where=members & (heads >= 0))
    return parents, delegates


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
        step, height, joined = (1 << depth) * (group != 0), 0, delegates[(1 << depth) + home] >= 0
        while step:
            node = step ^ (home >> height)
            active = group & reaching(nodes, packets, node, np.int64(0), packet_zeros())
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
