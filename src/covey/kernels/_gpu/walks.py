"""The reducers that walk a `Tree`. One warp takes one packet of queries through it, in the order
that ``_cpu/walking.py`` explains, and scores leaves with exact tiles."""

from typing import NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array
from covey.kernels._gpu.encode import encode
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import kept_rows, reduction, score_tile
from covey.kernels._portable.walks import link_in_rounds
from covey.kernels._screens import exact_screen
from covey.kernels._tree import PACKET, Packets, Tree


class Nodes(NamedTuple):
    """A `Tree`, the range of tags in each of its nodes, and the queries' places in it."""

    low: Array
    high: Array
    low_tag: Array
    high_tag: Array
    stretch: Array
    axes: int
    depth: int
    leaf: int
    coordinates: Array
    homes: Array


def _walk(
    reducer: str,
    tree: Tree,
    queries: Packets,
    tags: Array,
    own: Array,
    reach: Array,
    k: int = 1,
    enough: float = 0.0,
) -> tuple[Array, Array]:
    """`tags` has a float64 for each point, and `own` and `reach` one for each query."""
    place, xp, screen = tree.rows.place, tree.rows.xp, exact_screen(tree.rows.metric)
    job = reduction(
        screen, encode(screen, queries.rows), encode(screen, tree.points), height=PACKET
    )
    # An array with no elements has no address.
    low, high, stretch, coordinates = (
        array if tree.axes else tags
        for array in (tree.low, tree.high, tree.stretch, queries.coordinates)
    )
    sizes = tree.axes, tree.depth, tree.leaf
    nodes = Nodes(low, high, *tree.ranges(tags), stretch, *sizes, coordinates, queries.homes)
    shape = len(queries.rows), k
    values, ids = place.empty(shape, xp.float64), place.empty(shape, xp.int64)
    launch(
        _walking,
        job.sets.kept_blocks,
        *(job.sets, nodes, tree.geometry, tags, tree.ids, own, reach, enough, k, values, ids),
        warps=1,
        TILE=job.tile,
        REDUCER=reducer,
        SLOTS=1 if k == 1 else max(16, triton.next_power_of_2(k)),
    )
    return values, ids


def walk_nearest(
    tree: Tree, queries: Packets, k: int, caps: Array, labels: Array | None
) -> tuple[Array, Array]:
    place, xp, count = tree.rows.place, tree.rows.xp, len(queries.rows)
    if queries.labels is None:
        tags, own = place.full(len(tree), 0.0, xp.float64), place.full(count, -1.0, xp.float64)
        reach = xp.zeros_like(own) + caps[0]
    else:
        tags, own = xp.astype(labels, xp.float64), xp.astype(queries.labels, xp.float64)
        reach = xp.take(caps, queries.labels)
    return _walk("nearest", tree, queries, tags, own, reach, k)


def walk_count(
    tree: Tree, queries: Packets, radius: float, enough: float, weights: Array | None
) -> Array:
    place, xp = tree.rows.place, tree.rows.xp
    weights = place.full(len(tree), 1.0, xp.float64) if weights is None else weights
    own, reach = (place.full(len(queries.rows), value, xp.float64) for value in (0.0, radius))
    return (
        _walk("count", tree, queries, weights, own, reach, enough=float(enough))[0][:, 0] >= enough
    )


def walk_link(tree: Tree, radius: float, members: Array) -> Array:
    xp = tree.rows.xp

    def least_nearby(labels: Array, positions: Array) -> Array:
        own = xp.take(labels, positions)
        return _walk("least", tree, tree.own(positions), labels, own, xp.full_like(own, radius))[0][
            :, 0
        ]

    return link_in_rounds(members, least_nearby)


@triton.jit
def _within_reach(
    nodes: tl.tuple, geometry: tl.tuple, node: tl.tensor, rows: tl.tensor, reach: tl.tensor
) -> tl.tensor:
    total = tl.zeros_like(reach)
    for axis in range(nodes.axes):
        x = tl.load(nodes.coordinates + rows * nodes.axes + axis).to(tl.float64)
        at = node * nodes.axes + axis
        gap = tl.maximum(tl.maximum(tl.load(nodes.low + at) - x, x - tl.load(nodes.high + at)), 0.0)
        gap *= tl.load(nodes.stretch + axis)
        summed = total + tl.where(geometry.order == 2, gap * gap, gap)
        total = tl.where(geometry.order > 2, tl.maximum(total, gap), summed)
    if geometry.power == 2:
        reach = tl.sqrt(reach)
    limit = reach * geometry.factor + geometry.slack
    return total <= tl.where(geometry.order == 2, limit * limit, limit)


@triton.jit
def _last(distances: tl.tensor, ids: tl.tensor) -> tl.tuple:
    """Each row's greatest (distance, id)."""
    distance = tl.max(distances, 1)
    return distance, tl.max(tl.where(distances == distance[:, None], ids, -1), 1)


@triton.jit
def _first(distances: tl.tensor, ids: tl.tensor) -> tl.tuple:
    distance = tl.min(distances, 1)
    return distance, tl.min(tl.where(distances == distance[:, None], ids, 2**62), 1)


@triton.jit
def _walking(
    sets: tl.tuple,
    nodes: tl.tuple,
    geometry: tl.tuple,
    tags: tl.tensor,
    point_ids: tl.tensor,
    own_values: tl.tensor,
    reaches: tl.tensor,
    enough: tl.tensor,
    k: tl.tensor,
    out: tl.tensor,
    out_ids: tl.tensor,
    TILE: tl.constexpr,
    REDUCER: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """With "count", tags are weights and `own` adds them up. With "least", `own` is the least tag
    met. With "nearest", points tagged `own` are left out."""
    kept, _ = kept_rows(sets, TILE)
    rows, real = tl.minimum(kept, sets.kept_count - 1), kept < sets.kept_count
    own, reach = tl.load(own_values + rows), tl.load(reaches + rows)
    # The best so far, in no order. Free slots hold ids past the last, and unused ones never lose.
    slots = tl.arange(0, SLOTS)[None, :]
    best = tl.where(slots < k, reach[:, None], -1.0)
    best_ids = tl.zeros([TILE.height, SLOTS], tl.int64) + sets.streamed_count + slots

    home = tl.min(tl.load(nodes.homes + rows))
    step, height = (home * 0 + 1) << nodes.depth, home * 0
    leaves = step
    while step > 0:
        node = step ^ (home >> height)
        low_tag, high_tag = tl.load(nodes.low_tag + node), tl.load(nodes.high_tag + node)
        if REDUCER == "count":
            wanted = own < tl.where(low_tag <= high_tag, enough, 0.0)
        elif REDUCER == "least":
            wanted = low_tag < own
        else:
            wanted = (low_tag < own) | (high_tag > own)
        wanted &= real & _within_reach(nodes, geometry, node, rows, reach)
        enter = tl.max(wanted.to(tl.int32)) > 0
        begin = (node - leaves) * nodes.leaf
        end = tl.where(
            enter & (height == 0), tl.minimum(begin + nodes.leaf, sets.streamed_count), begin
        )
        for start in range(begin, end, TILE.width):
            points = tl.arange(0, TILE.width).to(tl.int64) + start
            distances = score_tile(sets, kept, points, TILE)
            near = (distances <= reach[:, None]) & (points[None, :] < end) & real[:, None]
            tag = tl.load(tags + points, points < end, 0.0)[None, :]
            if REDUCER == "count":
                own += tl.sum(tl.where(near, tag, 0.0), 1)
            elif REDUCER == "least":
                own = tl.minimum(own, tl.min(tl.where(near, tag, float("inf")), 1))
            else:
                ids = tl.load(point_ids + points, points < end, 0)[None, :]
                distances = tl.where(near & (tag != own[:, None]), distances, float("inf"))
                going = tl.min(distances) < float("inf")
                while going:
                    distance, point = _first(distances, ids)
                    worst, worst_id = _last(best, best_ids)
                    better = (distance < worst) | ((distance == worst) & (point < worst_id))
                    better &= distance < float("inf")
                    leaving = better[:, None] & (best_ids == worst_id[:, None])
                    best = tl.where(leaving, distance[:, None], best)
                    best_ids = tl.where(leaving, point[:, None], best_ids)
                    distances = tl.where(ids == point[:, None], float("inf"), distances)
                    going = tl.max(better.to(tl.int32)) > 0
                reach = tl.max(best, 1)
        if enter & (height > 0):
            step, height = 2 * step, height - 1
        else:
            step += 1
            while step % 2 == 0:
                step, height = step // 2, height + 1
            step = tl.where(step == 1, 0, step)

    if REDUCER == "nearest":
        for rank in range(k):
            worst, worst_id = _last(best, best_ids)
            found, cell = worst_id < sets.streamed_count, kept * k + (k - 1 - rank)
            tl.store(out + cell, tl.where(found, worst, float("inf")), real)
            tl.store(out_ids + cell, tl.where(found, worst_id, -1), real)
            best = tl.where(best_ids == worst_id[:, None], -1.0, best)
    else:
        tl.store(out + kept, own, real)
