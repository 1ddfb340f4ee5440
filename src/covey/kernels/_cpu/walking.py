"""What the tree-walking reducers share: the packet, the order of nodes, and scanning a leaf.

A packet is up to 32 queries, one to a lane, and a set of them is a bit mask. Each query has a
*reach*, and an interval of *tags* that it ignores: a node whose points all have such tags is passed
over however near it is. Tags are labels, ids or positions, as the reducer needs.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey.kernels._cpu.bounds import any_within, score_limit
from covey.kernels._cpu.encode import encode, panels_of, rows_of
from covey.kernels._cpu.jit import frozen, helper, inline
from covey.kernels._cpu.lanes import (
    ROWS,
    SQUARE,
    bits,
    cell_bytes,
    lanes_in,
    load,
    lowest_bit,
    packet_zeros,
    square_zeros,
    store,
)
from covey.kernels._cpu.tiles import compiled, pair_distances, score_tile, stored, worst_score
from covey.kernels._cpu.vectors import maximum, minimum
from covey.kernels._cpu.work import workers
from covey.kernels._screens import Encoded, Screen
from covey.kernels._tree import PACKET, Packets, Tree

# Rows of a packet's float64 table. The coordinates follow.
REACH, IGNORE_FROM, IGNORE_TO, COORDINATES = range(4)
_HOME_SPREAD = 16  # leaves over which the queries of one walk may lie


def query_blocks(
    tree: Tree, count: int, least: int = 1, neighbors: int = 0
) -> tuple[list[slice], int]:
    """At `least` so many blocks of queries, short enough for Ctrl-C; and threads to share them."""
    cost = 2000 if tree.fine else len(tree) * (tree.points.columns + 8) // 4
    cost += 500 * max(neighbors - 8, 0)
    threads = workers(count * cost)
    size = min(8192, (1 << 32) // cost, -(-count // max(4 * threads - 3, least)))
    return list(blocks(count, tree.leaf * -(-max(size, 1) // tree.leaf))), threads


class Walker:
    """Makes the two arguments that every walking kernel takes."""

    def __init__(
        self,
        tree: Tree,
        tags: tuple[HostArray, HostArray],
        under: tuple[Screen, Encoded] | None = None,
    ) -> None:
        """The points are `under` the tree's own screen, unless another is given."""
        self.tree, (self.screen, self.points) = tree, under or (tree.screen, tree.encoded)
        spread = _HOME_SPREAD if tree.fine else tree.leaves
        sizes = tree.depth, tree.leaf, len(tree), spread
        scales = tree.stretch, tree.caps
        self.nodes = tree.low, tree.high, *tags, scales, tuple(tree.geometry), sizes
        self._panels = panels_of(self.screen, self.points)

    def packets(self, queries: Packets, block: slice) -> tuple[Any, ...]:
        tree, screen, rows = self.tree, self.screen, queries.rows[block]
        panels, lanes = self._panels[0], self._panels[0].shape[2]
        if queries.rows is tree.points:  # they are encoded already
            encoded, first = self.points, block.start
            operand = panels[first // lanes :], self._panels[1][first:]
        else:
            encoded = encode(screen, rows)
            operand = rows_of(encoded)
        bounds = tuple(screen.bounds(encoded, self.points.error))
        worst = float(worst_score(panels.dtype))
        tiles = compiled(screen.metric), operand, self._panels, bounds, worst
        exact = compiled(rows.metric), stored(rows), stored(tree.points), np.zeros((2, 1), np.int64)
        scratch = (
            np.zeros((COORDINATES + tree.axes, PACKET)),
            np.zeros(PACKET, panels.dtype),  # the greatest score that each query cares about
            np.zeros((PACKET, PACKET), panels.dtype),  # the scores of the last scan
            np.zeros(PACKET, np.int64),  # and for each query, the points that passed
        )
        coordinates, ranked = frozen(queries.coordinates[block]), np.zeros(PACKET, np.int64)
        return (
            scratch,
            tiles,
            None if screen.exact else exact,
            coordinates,
            queries.homes[block],
            ranked,
        )


@helper
def begin_packet(packets: Any, first: int) -> int:
    """Load the queries from `first` on. Returns them as a mask."""
    table, coordinates, count = packets[0][0], packets[3], min(PACKET, packets[4].size - first)
    for lane in range(count):
        table[IGNORE_FROM, lane], table[IGNORE_TO, lane] = np.inf, -np.inf
        for axis in range(coordinates.shape[1]):
            table[COORDINATES + axis, lane] = coordinates[first + lane, axis]
    return (1 << count) - 1


@helper
def take_group(nodes: Any, packets: Any, first: int, waiting: int) -> tuple[int, int]:
    """The first waiting queries that are near enough to walk together, and their home node."""
    homes, (depth, _, _, spread) = packets[4], nodes[6]
    start = stop = lowest_bit(waiting)
    while waiting >> stop and homes[first + stop] - homes[first + start] <= spread:
        stop += 1
    return waiting & ((1 << stop) - 1), (1 << depth) + homes[first + (start + stop) // 2]


@inline
def set_reach(nodes: Any, packets: Any, lane: int, distance: float) -> None:
    """From now on the query cares only for points within `distance`."""
    order, power, factor, slack = nodes[5]
    gap = (np.sqrt(distance) if power == 2 else distance) * factor + slack
    packets[0][0][REACH, lane] = gap * gap if order == 2 else gap
    packets[0][1][lane] = score_limit(distance, packets[1][3], packets[1][4])


@inline
def reaching(nodes: Any, packets: Any, node: int, lane: int, zero: Any) -> int:
    """The queries that have reason to look into `node`, among as many from `lane` on as `zero` has
    lanes. A missing coordinate gives a gap of 0."""
    low, high, low_tag, high_tag, (stretch, caps), geometry, _ = nodes
    table = packets[0][0]
    total = zero
    for axis in range(low.shape[1]):
        x = load(table, (COORDINATES + axis) * PACKET + lane, zero)
        gap = (
            maximum(maximum(zero + low[node, axis] - x, x - high[node, axis]), 0.0) * stretch[axis]
        )
        if geometry[0] == 2:
            total = total + gap * gap
        elif geometry[0] == 1:
            total = total + minimum(gap, caps[axis])
        else:
            total = maximum(total, gap)
    below = load(table, IGNORE_FROM * PACKET + lane, zero) > low_tag[node, 0]
    above = load(table, IGNORE_TO * PACKET + lane, zero) < high_tag[node, 0]
    return bits((total <= load(table, REACH * PACKET + lane, zero)) & (below | above)) << lane


@inline
def advance(step: int, height: int) -> tuple[int, int]:
    """The step after a node and all below it; 0 after the last.

    Steps number the nodes as if the home leaf were the leftmost: a step's node is
    ``step ^ (home's leaf number >> height)``. Left to right then means from home outward.
    """
    climb = lowest_bit(step + 1)
    step = (step + 1) >> climb
    return (step if step > 1 else 0), height + climb


@helper
def next_leaf(nodes: Any, packets: Any, home: int, step: int, height: int, group: int) -> Any:
    """The next leaf that any of `group` reach: its points' range, those queries, and the step and
    height to go on from. No queries means that the walk is over."""
    depth, leaf, count, _ = nodes[6]
    lane = min(lowest_bit(group), PACKET - SQUARE)
    few = group >> lane < 1 << SQUARE  # as scattered queries are, which walk alone
    while step:
        node = step ^ ((home - (1 << depth)) >> height)
        if few:
            active = group & reaching(nodes, packets, node, lane, square_zeros())
        else:
            active = group & reaching(nodes, packets, node, np.int64(0), packet_zeros())
        if active and height:
            step, height = 2 * step, height - 1
            continue
        step, height = advance(step, height)
        if active:
            start = (node - (1 << depth)) * leaf
            return start, min(start + leaf, count), active, step, height
    return 0, 0, 0, 0, 0


@helper
def scan(packets: Any, first: int, active: int, start: int, stop: int) -> int:
    """Score the `active` queries against up to 32 points. Returns those for which any passed."""
    (_, limits, scores, passed), (metric, queries, points, _, _) = packets[0], packets[1]
    lanes, found, real = lanes_in(points[0]), 0, (1 << min(PACKET, stop - start)) - 1
    panel_count, first_panel = (min(PACKET, stop - start) + lanes - 1) // lanes, start // lanes
    waiting = active
    while waiting:
        row = lowest_bit(waiting) & -ROWS
        waiting &= -1 << (row + ROWS)
        for r in range(ROWS):
            passed[row + r] = 0
        for panel in range(panel_count):
            tile = score_tile(metric, queries, first + row, points, first_panel + panel)
            if cell_bytes(scores) == 4 and not any_within(tile, limits, row):
                continue
            for r in range(ROWS):
                store(scores, (row + r) * PACKET + panel * lanes, tile[r])
                passed[row + r] |= real & (bits(tile[r] <= limits[row + r]) << (panel * lanes))
        for r in range(ROWS):
            found |= np.int64(passed[row + r] != 0) << (row + r)
    return found & active


@inline
def decide(packets: Any, first: int, lane: int, start: int, slot: int) -> float:
    """The exact distance of a pair that the last scan passed."""
    score = packets[0][2][lane, slot]
    return _decided(packets[2], score, packets[1][3], first + lane, start + slot)


@inline
def _decided(exact: Any, score: Any, bounds: Any, query: int, point: int) -> float:
    """Numba compiles only one branch, so exact tiles share a kernel whatever the rows' dtype."""
    if exact is None:
        return np.sqrt(score) if bounds[0] == 2 else score
    metric, queries, points, pair = exact
    pair[0, 0], pair[1, 0] = query, point
    return pair_distances(metric, queries, pair[0], points, pair[1], 0, 1)[0]
