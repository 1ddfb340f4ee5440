"""The reducers that select: pairs that the bounds cannot exclude are decided by the definition."""

import math

from covey._backend.arrays import Array, namespace, place_of
from covey._backend.operations import count_labels
from covey.kernels._encoding import Encoding
from covey.kernels._screens import Bounds, Encoded, Screen
from covey.kernels._sparse.tiles import (
    Operand,
    bound_tiles,
    doubt_of,
    expands,
)
from covey.kernels._tiers import tier_at


def _contenders(x: Operand, block: slice, tile: Array, last: Array, doubt: float) -> Array:
    """Which pairs could be as near as one whose bound is `last`."""
    name = x.rows.metric.name
    if name == "cosine":
        last = last + 4 * doubt
    elif expands(x.rows):
        # The point's size is at most twice the query's plus twice their tile entry.
        last = (x.rows.xp.abs(last) + 6 * doubt * x.sizes[block]) * (1 + 6 * doubt)
    return tile <= last[:, None]


def _positions(flags: Array) -> tuple[Array, Array]:
    """`nonzero` of a table, which NumPy finds several times as quickly along one axis."""
    xp = namespace(flags)
    (flat,) = xp.nonzero(xp.reshape(flags, (-1,)))
    rows = flat // flags.shape[1]
    return rows, flat - rows * flags.shape[1]


def _decided(
    x: Operand, y: Operand, first: Array, second: Array, bounds: Array, doubt: float
) -> Array:
    """The distances of some pairs, whose tile entries are `bounds`."""
    if not expands(x.rows):
        return bounds
    xp, exact = x.rows.xp, tier_at(x.rows.place).sparse_paired
    if x.rows.metric.name != "cosine":
        return exact(x.rows, y.exact, first, second)
    # Rows with no column in common are at exactly 1, and there can be very many.
    distances, (related,) = xp.ones_like(bounds), xp.nonzero(bounds != 1 - 2 * doubt)
    if related.shape[0]:
        distances[related] = exact(x.rows, y.exact, first[related], second[related])
    return distances


def _best(first: Array, distances: Array, queries: int, count: int) -> Array:
    """For pairs in ascending order: the positions of each query's `count` nearest."""
    place = place_of(first)
    xp, sizes = place.xp, count_labels(first, queries)
    order = xp.argsort(distances, stable=True)
    order = order[xp.argsort(first[order], stable=True)]
    return order[(xp.cumulative_sum(sizes) - sizes)[:, None] + place.arange(count)]


def nearest(screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, out: Array) -> None:
    x, y, doubt, xp = rows.values, centers.values, doubt_of(rows.rows), rows.rows.xp
    for block, tile in bound_tiles(x, y, doubt):
        out[block] = labels = xp.argmin(tile, axis=1)
        least = xp.take_along_axis(tile, labels[:, None], axis=1)[:, 0]
        contenders = _contenders(x, block, tile, least, doubt)
        if xp.count_nonzero(contenders) > labels.shape[0]:
            (close,) = xp.nonzero(xp.count_nonzero(contenders, axis=1) > 1)
            which, second = xp.nonzero(contenders[close])
            first = close[which]
            distances = _decided(x, y, first + block.start, second, tile[first, second], doubt)
            out[close + block.start] = second[_best(which, distances, close.shape[0], 1)[:, 0]]


def _near_rank(tile: Array, count: int) -> Array:
    """For each row, a value that `count` entries are within, and seldom many more."""
    xp, (height, width) = namespace(tile), tile.shape
    if (depth := width // (64 * count)) > 1:
        tile = xp.min(xp.reshape(tile[:, : depth * 64 * count], (height, depth, -1)), axis=1)
    return xp.partition(tile, count - 1, axis=1)[:, count - 1]


def _drop_spare_ties(contenders: Array, tile: Array, doubt: float, size: int) -> None:
    """A short text shares no word with most others. Only the first of those can be wanted."""
    xp, head, unrelated = namespace(tile), 4 * size + 64, 1 - 2 * doubt
    early = contenders[:, :head] & (tile[:, :head] == unrelated)
    if xp.any(served := xp.count_nonzero(early, axis=1) >= size):
        contenders[:, head:] &= (tile[:, head:] != unrelated) | ~served[:, None]


def nearest_points(queries: Encoded, points: Encoding, size: int) -> tuple[Array, Array]:
    """Distances and ids, in order. It takes the place of a shortlist, as it must measure anyway."""
    x = queries.values
    place = queries.rows.place
    xp = queries.rows.xp
    doubt = doubt_of(queries.rows)
    count = len(x.rows)
    best = place.full((count, size), math.inf, xp.float64)
    ids = place.full((count, size), 0, xp.int64)
    improve = getattr(tier_at(place), "improve_sparse_lists", None)
    for span in points.spans:
        y = points[span].values
        for block, tile in bound_tiles(x, y, doubt):
            if improve:
                corner = block.start, span.start
                improve(tile, (x.rows, y.exact), corner, doubt, (best[block], ids[block]))
                continue
            if span.start < size:
                last = _near_rank(tile, min(size, len(y.rows)))
                contenders = _contenders(x, block, tile, last, doubt)
            else:  # earlier spans have set the distance to beat
                last = best[block, -1] ** (2 if x.rows.metric.name == "euclidean" else 1)
                contenders = tile <= last[:, None] * (1 + doubt)
            if x.rows.metric.name == "cosine":
                _drop_spare_ties(contenders, tile, doubt, size)
            first, second = _positions(contenders)
            distances = _decided(x, y, first + block.start, second, tile[first, second], doubt)
            # What was found before stays in front, so that ties go to the lowest index.
            height = block.stop - block.start
            first = xp.concat([place.arange(height * size) // size, first])
            distances = xp.concat([xp.reshape(best[block], (-1,)), distances])
            second = xp.concat([xp.reshape(ids[block], (-1,)), second + span.start])
            chosen = _best(first, distances, height, size)
            best[block], ids[block] = distances[chosen], second[chosen]
    return best, ids


def shortlist_bytes(points: Encoding, size: int) -> int:
    return 128 * size


def within(screen: Screen, queries: Encoded, points: Encoded, limit: float) -> tuple[Array, Array]:
    xp, doubt, first, second = queries.rows.xp, doubt_of(queries.rows), [], []
    limit = limit * limit if queries.rows.metric.name == "euclidean" else limit
    for block, tile in bound_tiles(queries.values, points.values, doubt):
        rows, columns = _positions(tile <= limit * (1 + doubt))
        first.append(rows + block.start)
        second.append(columns)
    return xp.concat(first), xp.concat(second)
