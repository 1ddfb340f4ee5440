"""The reducers that walk a `Tree`. One program takes one packet of queries through it, in the order
that ``_cpu/walking.py`` explains.

Small leaves are scored exactly. Large ones are scored by `Tree.screen`, and each query then
measures the pairs that are left open, one at a time.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array
from covey.kernels._gpu.claims import claim_in_rows
from covey.kernels._gpu.encode import encode
from covey.kernels._gpu.pairs import measure, pairing
from covey.kernels._gpu.tiles import (
    Shape,
    greatest_score,
    hold,
    kept_rows,
    reduction,
    score_tile,
)
from covey.kernels._gpu.tree import components
from covey.kernels._screens import Bounds, Screen, exact_screen
from covey.kernels._tree import PACKET, WIDE_LEAF, Packets, Tree

_SHAPE = Shape(64, 64, 4, 1)
_LINKS_PER_ROW = 2
_NO_ID = tl.constexpr(2**31 - 1)


class _Nodes(NamedTuple):
    """A `Tree`, the range of tags and the least id in each node, and the queries' places in it."""

    low: Array
    high: Array
    low_tag: Array
    high_tag: Array
    low_id: Array
    stretch: Array
    axes: int
    depth: int
    leaf: int
    coordinates: Array
    homes: Array


class _Question(NamedTuple):
    tags: Array  # a float64 for each point
    ids: Array
    loose_points: Array
    own: Array  # a float64 for each query
    reach: Array
    loose_queries: Array
    possible: float  # for a fixed radius: the greatest score that may be within it
    certain: float  # and the greatest that must be
    enough: float
    k: int
    links: Array  # how many pairs of tags were met, and then as many of them as there is room for


def _scores_within(screen: Screen, bounds: Bounds, radius: float) -> tuple[float, float]:
    """`_Question.possible` and `certain`."""
    if not screen.exact:
        length = (radius ** (1 / bounds.power) * bounds.unit - bounds.error) / (1 + bounds.relative)
        length = min(length, 1e15)
        certain = length**bounds.root - 2 * bounds.blur if length > 0 else -math.inf
        return bounds.ceiling(radius), certain
    if screen.order == 2:  # the greatest square whose root rounds to no more than the radius
        square = math.nextafter(radius * radius * (1 + 2.0**-50), math.inf)
        while math.sqrt(square) > radius:
            square = math.nextafter(square, 0)
        radius = square
    return radius, radius


def _walk(
    reducer: str,
    tree: Tree,
    queries: Packets,
    tags: Array,
    own: Array,
    reach: Array,
    k: int = 1,
    radius: float | None = None,
    enough: float = 0.0,
    links: Array = None,
) -> tuple[Array, Array]:
    place, xp, metric = tree.rows.place, tree.rows.xp, tree.rows.metric
    screen = tree.screen
    if screen.exact or tree.leaf < WIDE_LEAF:
        screen = exact_screen(metric)
        if radius is not None and metric.name == "euclidean":
            screen = replace(screen, metric=replace(metric, name="sqeuclidean"), order=2)
    points = encode(screen, tree.points) if screen.exact else tree.encoded
    asking = points if queries.rows is tree.rows else encode(screen, queries.rows)
    job, bounds = (
        reduction(screen, asking, points, _SHAPE, PACKET),
        screen.bounds(asking, points.error),
    )

    # An array with no elements has no address, and so the tags stand in for those never read.
    low, high, stretch, coordinates = (
        array if tree.axes else tags
        for array in (tree.low, tree.high, tree.stretch, queries.coordinates)
    )
    ranges = *tree.ranges(tags), tree.id_ranges[0] if k > 1 else tags
    sizes = tree.axes, tree.depth, tree.leaf
    nodes = _Nodes(low, high, *ranges, stretch, *sizes, coordinates, queries.homes)
    loose = (tags, tags) if screen.exact else (points.loose, asking.loose)
    limits = (0.0, 0.0) if radius is None else _scores_within(screen, bounds, radius)
    links = tree.ids if links is None else links
    question = _Question(tags, tree.ids, loose[0], own, reach, loose[1], *limits, enough, k, links)
    stored, exact = pairing(queries.rows, tree.points)
    values, ids = (place.empty((len(queries.rows), k), dtype) for dtype in (xp.float64, xp.int64))
    job.launch(
        _walking,
        1,
        *(stored, bounds, nodes, tree.geometry, question, values, ids),
        EXACT=exact._replace(in_fours=False),
        REDUCER=reducer,
        SLOTS=1 if k == 1 else max(16, triton.next_power_of_2(k)),
        AXES=tree.axes and max(2, triton.next_power_of_2(tree.axes)),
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
    found, _ = _walk("count", tree, queries, weights, own, reach, 1, float(radius), float(enough))
    return found[:, 0]


def walk_link(tree: Tree, radius: float, members: Array) -> Array:
    """Each round hooks a component to the least one in reach. But once the pairs that link two
    components are few enough to list, they finish the job."""
    place, xp, count = tree.rows.place, tree.rows.xp, len(tree)
    reach, everyone = place.full(count, radius, xp.float64), tree.own()
    roots, room = place.arange(count), _LINKS_PER_ROW * count
    while True:
        labels = xp.astype(roots, xp.float64)
        # No tag is lower than -1, so the others ask nothing.
        tags, own = (xp.where(members, labels, other) for other in (math.inf, -1.0))
        walk = tree, everyone, tags, own, reach
        if tree.leaf < WIDE_LEAF:  # in large leaves, listing costs more than the rounds it saves
            links = place.full((room + 1, 2), 0, xp.int64)
            _walk("links", *walk, radius=float(radius), enough=float(room), links=links)
            if (met := int(links[0, 0])) <= room:
                listed = links[1 : met + 1, :]
                return xp.take(components(count, listed[:, 0], listed[:, 1]), roots)
        least = xp.where(members, _walk("least", *walk, radius=float(radius))[0][:, 0], labels)
        if xp.all(least == labels):
            return roots
        roots = xp.take(components(count, roots, xp.astype(least, xp.int64)), roots)


@triton.jit
def _within_reach(
    nodes: tl.tuple, geometry: tl.tuple, node: tl.tensor, places: tl.tuple, reach: tl.tensor
) -> tl.tensor:
    x, axis, stretch = places
    at = node * nodes.axes + axis
    below, above = tl.load(nodes.low + at) - x, x - tl.load(nodes.high + at)
    gap = tl.where(below > 0, below, tl.where(above > 0, above, 0.0)) * stretch
    if geometry.power == 2:
        reach = tl.sqrt(reach)
    limit = reach * geometry.factor + geometry.slack
    if geometry.order == 2:
        near = tl.sum(gap * gap, 0) <= limit * limit
    elif geometry.order == 1:
        near = tl.sum(gap, 0) <= limit
    else:
        near = tl.sum((gap > limit[None, :]).to(tl.int32), 0) == 0
    return near


@triton.jit
def _any(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32)) > 0


@triton.jit
def _last(distances: tl.tensor, ids: tl.tensor) -> tl.tuple:
    """Each row's greatest (distance, id)."""
    distance = tl.max(distances, 1)
    return distance, tl.max(tl.where(distances == distance[:, None], ids, -1), 1)


@triton.jit
def _first(scores: tl.tensor, names: tl.tensor, among: tl.tensor) -> tl.tuple:
    """Each row's least (score, name) `among` those; `_NO_ID` if there is none."""
    score = tl.min(tl.where(among, scores, float("inf")), 1)
    return score, tl.min(tl.where(among & (scores == score[:, None]), names, _NO_ID), 1)


@triton.jit
def _limit(reach: tl.tensor, bounds: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    """The greatest score of a pair within reach."""
    if TILE.bytes == 8:
        limit = reach
    else:
        length = tl.where(bounds.power == 2, tl.sqrt(reach), reach) * bounds.unit
        limit = greatest_score(length.to(tl.float32), bounds)
    return limit


@triton.jit
def _tally(
    own: tl.tensor, near: tl.tensor, tags: tl.tensor, question: tl.tuple, REDUCER: tl.constexpr
) -> tl.tensor:
    if REDUCER == "count":
        own += tl.sum(tl.where(near, tags, 0.0), 1)
    elif REDUCER == "least":
        own = tl.minimum(own, tl.min(tl.where(near, tags, float("inf")), 1))
    else:
        own = _list_links(own, near & (tags < own[:, None]), tags, question)
    return own


@triton.jit
def _list_links(own: tl.tensor, near: tl.tensor, tags: tl.tensor, question: tl.tuple) -> tl.tensor:
    """Once the list is full, the queries ask no more."""
    if tl.max(near.to(tl.int32)) > 0:
        before, slot = claim_in_rows(question.links, near)
        room, cells = question.enough.to(tl.int64), question.links + 2 + 2 * slot
        tl.store(cells, own[:, None].to(tl.int64), near & (slot < room))
        tl.store(cells + 1, tags.to(tl.int64), near & (slot < room))
        own = tl.where(before > room, -1.0, own)
    return own


@triton.jit
def _meet_within(
    tile: tl.tuple,
    stored: tl.tuple,
    question: tl.tuple,
    own: tl.tensor,
    reach: tl.tensor,
    TILE: tl.constexpr,
    EXACT: tl.constexpr,
    REDUCER: tl.constexpr,
) -> tl.tensor:
    """`own` after a tile, for a fixed radius."""
    scores, near, rows, points, tags = tile
    if TILE.bytes == 8:
        own = _tally(own, near, tags, question, REDUCER)
    else:
        loose = tl.load(question.loose_queries + rows)[:, None] | tl.load(
            question.loose_points + points
        )
        certain = near & (scores <= question.certain.to(tl.float32)) & (loose == 0)
        own, near = _tally(own, certain, tags, question, REDUCER), near & ~certain
        near &= own[:, None] < question.enough if REDUCER == "count" else tags < own[:, None]
        while _any(near):
            point = _first(scores, points, near)[1]
            asked = point != _NO_ID
            inside = asked & (measure(stored, rows, tl.where(asked, point, 0), EXACT) <= reach)
            tag = tl.load(question.tags + point, asked, 0.0)[:, None]
            own = _tally(own, inside[:, None], tag, question, REDUCER)
            near &= points != point[:, None]
            near &= own[:, None] < question.enough if REDUCER == "count" else tags < own[:, None]
    return own


@triton.jit
def _meet_nearest(
    tile: tl.tuple,
    stored: tl.tuple,
    bounds: tl.tuple,
    question: tl.tuple,
    best: tl.tensor,
    best_ids: tl.tensor,
    TILE: tl.constexpr,
    EXACT: tl.constexpr,
) -> tl.tuple:
    """The best so far after a tile. Each query takes its open pairs in order of their scores."""
    scores, near, rows, points, _ = tile
    names = tl.load(question.ids + points).to(tl.int32) if TILE.bytes == 8 else points
    worst, worst_id = _last(best, best_ids)
    going = _any(near)
    while going:
        distance, name = _first(scores, names, near)
        asked, point_id = name != _NO_ID, name
        if TILE.bytes < 8:
            distance = measure(stored, rows, tl.where(asked, name, 0), EXACT)
            point_id = tl.load(question.ids + name, asked, 0).to(tl.int32)
        better = asked & ((distance < worst) | ((distance == worst) & (point_id < worst_id)))
        leaving = better[:, None] & (best_ids == worst_id[:, None])
        best = tl.where(leaving, distance[:, None].to(tl.float64), best)
        best_ids = tl.where(leaving, point_id[:, None], best_ids)
        worst, worst_id = _last(best, best_ids)
        near &= (names != name[:, None]) & (scores <= _limit(worst, bounds, TILE)[:, None])
        if TILE.bytes == 8:  # then the later ones are no better
            near &= better[:, None]
        going = _any(near)
    return best, best_ids, worst, worst_id


@triton.jit
def _walking(
    sets: tl.tuple,
    stored: tl.tuple,
    bounds: tl.tuple,
    nodes: tl.tuple,
    geometry: tl.tuple,
    question: tl.tuple,
    out: tl.tensor,
    out_ids: tl.tensor,
    TILE: tl.constexpr,
    EXACT: tl.constexpr,
    REDUCER: tl.constexpr,
    SLOTS: tl.constexpr,
    AXES: tl.constexpr,
) -> None:
    """With "count", tags are weights and `own` adds them up. With "least", `own` is the least tag
    met. With "links", lower tags are listed beside it, up to `enough` of them. With "nearest",
    points tagged `own` are left out."""
    kept, _ = kept_rows(sets, TILE)
    count, k, held = sets.streamed_count.to(tl.int32), question.k, hold(sets, kept, TILE)
    rows, real = tl.minimum(kept, sets.kept_count - 1), kept < sets.kept_count
    own, reach = tl.load(question.own + rows), tl.load(question.reach + rows)
    # The best so far, in no order. Free slots hold ids past the last, and unused ones never lose.
    slots = tl.arange(0, SLOTS)[None, :]
    best = tl.where(slots < k, reach[:, None], -1.0)
    best_ids = tl.zeros([TILE.height, SLOTS], tl.int32) + count + slots
    worst_id = tl.max(best_ids, 1)
    limit = _limit(reach, bounds, TILE)
    if REDUCER != "nearest":
        limit = tl.zeros_like(limit) + question.possible.to(limit.dtype)
    if AXES > 0:
        every = tl.arange(0, AXES)[:, None]
        axis = tl.minimum(every, nodes.axes - 1)
        x = tl.load(nodes.coordinates + rows[None, :] * nodes.axes + axis).to(tl.float64)
        places = x, axis, tl.load(nodes.stretch + every, every < nodes.axes, 0.0)

    home, depth = tl.min(tl.load(nodes.homes + rows)).to(tl.int32), nodes.depth.to(tl.int32)
    step, height, leaf = (home * 0 + 1) << depth, home * 0, nodes.leaf.to(tl.int32)
    while step > 0:
        node = step ^ (home >> height)
        low_tag, high_tag = tl.load(nodes.low_tag + node), tl.load(nodes.high_tag + node)
        if REDUCER == "count":
            wanted = own < tl.where(low_tag <= high_tag, question.enough, 0.0)
        elif REDUCER == "nearest":
            wanted = (low_tag < own) | (high_tag > own)
        else:
            wanted = low_tag < own
        if SLOTS > 1:  # among many copies, only lower ids can do better
            wanted &= (reach > 0) | (tl.load(nodes.low_id + node) < worst_id)
        if AXES > 0:
            wanted &= _within_reach(nodes, geometry, node, places, reach)
        wanted &= real
        enter, begin = _any(wanted), (node ^ 1 << depth) * leaf
        end = tl.where(enter & (height == 0), tl.minimum(begin + leaf, count), begin)
        for start in range(begin, end, TILE.width):
            numbers = start + tl.arange(0, TILE.width)
            scores, points = score_tile(sets, held, numbers, TILE), tl.minimum(numbers, end - 1)
            if _any(wanted & (tl.min(scores, 1) <= limit)):
                tags = tl.load(question.tags + points)[None, :]
                near = (scores <= limit[:, None]) & (numbers[None, :] < end) & wanted[:, None]
                if REDUCER == "nearest":
                    tile = scores, near & (tags != own[:, None]), rows, points[None, :], tags
                    best, best_ids, reach, worst_id = _meet_nearest(
                        tile, stored, bounds, question, best, best_ids, TILE, EXACT
                    )
                    limit = _limit(reach, bounds, TILE)
                else:
                    tile = scores, near, rows, points[None, :], tags
                    own = _meet_within(tile, stored, question, own, reach, TILE, EXACT, REDUCER)
        if enter & (height > 0):
            step, height = 2 * step, height - 1
        else:
            step += 1
            while step % 2 == 0:
                step, height = step // 2, height + 1
            step = tl.where(step == 1, 0, step)

    if REDUCER == "nearest":
        for rank in range(k):
            worst, last_id = _last(best, best_ids)
            found, cell = last_id < count, kept * k + (k - 1 - rank)
            tl.store(out + cell, tl.where(found, worst, float("inf")), real)
            tl.store(out_ids + cell, tl.where(found, last_id, -1), real)
            best = tl.where(best_ids == last_id[:, None], -1.0, best)
    else:
        tl.store(out + kept, own, real)
