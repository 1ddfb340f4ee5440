"""What a walk must return, by brute force; and the parts of a tree that need no tuned kernel."""

import math
from collections.abc import Iterator

from covey._backend.arrays import Array, blocks, namespace, place_of
from covey._backend.operations import group_minima
from covey.kernels._portable.tiles import tile, tile_rows
from covey.kernels._tiers import tier_at
from covey.kernels._tree import Packets, Tree


def _padded(values: Array, length: int, fill: float) -> Array:
    place = place_of(values)
    padded = place.full((length, *values.shape[1:]), fill, place.xp.float64)
    padded[: values.shape[0], ...] = place.xp.astype(values, place.xp.float64)
    return padded


def _extremes(coordinates: Array, size: int, groups: int) -> tuple[Array, Array]:
    xp, shape = namespace(coordinates), (groups, size, coordinates.shape[1])
    low = xp.min(xp.reshape(_padded(coordinates, groups * size, math.inf), shape), axis=1)
    high = xp.max(xp.reshape(_padded(coordinates, groups * size, -math.inf), shape), axis=1)
    return low, high


def spatial_order(coordinates: Array, stretch: Array, leaf: int) -> Array:
    place, count = place_of(coordinates), coordinates.shape[0]
    xp, order, size = place.xp, place.arange(count), leaf << (-(-count // leaf) - 1).bit_length()
    while size > leaf:
        groups, ordered = -(-count // size), xp.take(coordinates, order, axis=0)
        low, high = _extremes(ordered, size, groups)
        axis = xp.take(xp.argmax((high - low) * stretch, axis=1), place.arange(count) // size)
        keys = _padded(xp.take_along_axis(ordered, axis[:, None], axis=1), groups * size, math.inf)
        within = xp.argsort(xp.reshape(keys, (groups, size)), axis=1, stable=True)
        moves = xp.reshape(within + place.arange(groups)[:, None] * size, (-1,))
        order, size = xp.take(order, moves[:count]), size // 2
    return order


def boxes(coordinates: Array, leaf: int, leaves: int) -> tuple[Array, Array]:
    place = place_of(coordinates)
    xp = place.xp
    if coordinates.shape[1] == 0:
        return place.empty((2 * leaves, 0), xp.float64), place.empty((2 * leaves, 0), xp.float64)
    low, high = ([level] for level in _extremes(coordinates, leaf, leaves))
    while low[0].shape[0] > 1:
        low.insert(0, xp.minimum(low[0][0::2, :], low[0][1::2, :]))
        high.insert(0, xp.maximum(high[0][0::2, :], high[0][1::2, :]))
    return xp.concat([low[0], *low]), xp.concat([high[0], *high])  # there is no node 0


def components(count: int, first: Array, second: Array) -> Array:
    """Hook each root to the lowest root beside it, then halve the paths, until no edge is left."""
    place = place_of(first)
    xp, roots = place.xp, place.arange(count)
    while True:
        first, second = xp.take(roots, first), xp.take(roots, second)
        first, second = first[first != second], second[first != second]
        if first.shape[0] == 0:
            return roots
        lower = xp.astype(xp.minimum(first, second), xp.float64)
        hooks = group_minima(xp.maximum(first, second), lower, count)
        roots = xp.astype(xp.minimum(hooks, xp.astype(roots, xp.float64)), xp.int64)
        while xp.any((above := xp.take(roots, roots)) != roots):
            roots = above


def _distances(tree: Tree, queries: Packets) -> Iterator[tuple[slice, Array]]:
    for block in blocks(len(queries.rows), tile_rows(queries.rows, len(tree))):
        yield block, tile(queries.rows[block], tree.points)


def walk_nearest(
    tree: Tree, queries: Packets, k: int, caps: Array, labels: Array | None
) -> tuple[Array, Array]:
    xp, found, ids = tree.rows.xp, [], []
    for block, distances in _distances(tree, queries):
        eligible = distances <= caps[0]
        if queries.labels is not None:
            own = queries.labels[block]
            eligible = (distances <= xp.take(caps, own)[:, None]) & (own[:, None] != labels)
        distances = xp.where(eligible, distances, math.inf)
        order = xp.argsort(distances, axis=1, stable=True)[:, :k]
        found.append(xp.take_along_axis(distances, order, axis=1))
        ids.append(xp.where(found[-1] < math.inf, order, -1))
    return xp.concat(found), xp.concat(ids)


def walk_count(
    tree: Tree, queries: Packets, radius: float, enough: float, weights: Array | None
) -> Array:
    xp = tree.rows.xp
    weights = tree.rows.place.full(1, 1.0, xp.float64) if weights is None else weights
    totals = [
        xp.sum(xp.where(d <= radius, weights, 0.0), axis=1) for _, d in _distances(tree, queries)
    ]
    return xp.concat(totals)


def walk_link(tree: Tree, radius: float, members: Array) -> Array:
    """Each round hooks a component to the least one within reach of its members."""
    place, count = place_of(members), members.shape[0]
    xp, roots = place.xp, place.arange(count)
    while True:
        own = xp.astype(roots, xp.float64)
        labels, parts = xp.where(members, own, math.inf), _distances(tree, tree.own())
        nearby = [xp.min(xp.where(d <= radius, labels, math.inf), axis=1) for _, d in parts]
        least = xp.astype(xp.where(members, xp.minimum(xp.concat(nearby), own), own), xp.int64)
        if xp.all(least == roots):
            return roots
        roots = xp.take(tier_at(place).components(count, roots, least), roots)
