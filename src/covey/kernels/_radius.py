"""All points within a radius of each query.

A screen lists the pairs it cannot exclude, and float64 differences decide them. With few columns, a
tier may list them from a tree. Or else a walk for the nearest points within the radius comes first,
and settles all but crowded queries.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from covey._backend.arrays import HOST, Array, DType, blocks, namespace, place_of
from covey._backend.memory import check_result_fits, rows_within_budget
from covey._backend.operations import count_labels
from covey._backend.threads import parallel_map
from covey.kernels._encoding import Encoding, Screened
from covey.kernels._pairwise import distance_matrix
from covey.kernels._prepare import round_up
from covey.kernels._rows import Rows
from covey.kernels._tree import Tree

BYTES_PER_PAIR = 64
_CACHED_PAIRS, _LEAST_QUERIES = 1 << 20, 128
_Pairs: TypeAlias = tuple[Array, Array, Array]  # queries, points and distances


class Neighborhoods(NamedTuple):
    """The neighbours of all queries, end to end."""

    counts: Array
    indices: Array
    distances: Array


def within_radius(
    queries: Rows,
    points: Screened,
    radius: float,
    dtype: DType,
    *,
    exclude_self: bool = False,
    by_distance: bool = False,
) -> Neighborhoods:
    """The points at most `radius` from each query, by index or `by_distance` and then index."""
    place, xp, tier = queries.place, queries.xp, points.tier
    m, n, tree = len(queries), len(points.rows), points.tree_for(len(queries))
    work = m * n * points.rows.columns
    workers = tier.workers((8000 if place is HOST else 2000) * m if tree else work / 8 + 4 * m * n)
    listing = tree and len(tree) < 2**32 and getattr(tier, "walk_within", None)
    encoding: Any = None if listing else points.encoding(points.screen_resolving(radius, work))
    ordered = bool(listing) or (not tree and len(encoding.spans) == 1)
    sizes: list[int] = []

    def check(more: int) -> None:
        sizes.append(more)
        what = f"Joining the {sum(sizes):,} neighbours found so far"
        check_result_fits(
            place, BYTES_PER_PAIR * sum(sizes), what, "Use a smaller radius or fewer queries."
        )

    def pairs_of(some: Rows) -> _Pairs:
        if tree and listing:
            order, packets = tree.locate(some)
            counts, second = listing(tree, packets, order, radius, check)
            first = xp.repeat(place.arange(len(some)), counts)
            return _inside((first, second, tier.paired(some, points.rows, first, second)), radius)
        parts = []
        for part in _pairs(some, tree, encoding, radius, workers):
            check(part[0].shape[0])
            parts.append(part)
        first, second, distances = (joined(field) for field in zip(*parts, strict=True))
        return first, second, distances

    def joined(parts: Sequence[Array]) -> Array:
        return parts[0] if len(parts) == 1 else xp.concat(parts)

    def search(block: slice) -> Neighborhoods:
        first, second, distances = pairs_of(queries[block])
        if exclude_self:
            others = first + block.start != second
            first, second, distances = first[others], second[others], distances[others]
        shape = block.stop - block.start, n
        return in_order((first, second, distances), shape, dtype, by_distance, ordered)

    if not tree:
        encoding.fill()
    size = min(tier.BLOCK_QUERIES * (128 if tree else 1), -(-m // workers))
    if place is HOST and not tree:  # where most pairs are near, a block then stays in the cache
        size = min(size, max(_CACHED_PAIRS // n, _LEAST_QUERIES))
    parts = parallel_map(search, blocks(m, size), workers)
    return Neighborhoods(*map(joined, zip(*parts, strict=True)))


def in_order(
    pairs: _Pairs, shape: tuple[int, int], dtype: DType, by_distance: bool, ordered: bool = False
) -> Neighborhoods:
    """From pairs among `shape` queries and points, which may be `ordered` by both already."""
    (first, second, distances), place = pairs, place_of(pairs[0])
    xp = place.xp
    if ordered and not by_distance:
        edges = xp.searchsorted(first, place.arange(shape[0] + 1))
        return Neighborhoods(edges[1:] - edges[:-1], second, round_up(distances, dtype))
    # NumPy's stable sort merges the runs that are in order.
    order = xp.argsort(first * shape[1] + second, stable=place is HOST)
    for key in (distances, first) if by_distance else ():
        order = xp.take(order, xp.argsort(xp.take(key, order), stable=True))
    distances = round_up(xp.take(distances, order), dtype)
    return Neighborhoods(count_labels(first, shape[0]), xp.take(second, order), distances)


def _pairs(
    queries: Rows, tree: Tree | None, points: Encoding, radius: float, workers: int
) -> Iterator[_Pairs]:
    place, xp, tier, screen = queries.place, queries.xp, points.tier, points.screen
    pending = place.arange(len(queries))
    for k in (16, tier.WALK_NEIGHBORS):
        if tree is None:
            break
        caps, crowded = place.full(1, radius, xp.float64), [pending[:0]]
        for block in blocks(
            pending.shape[0], rows_within_budget(place, 32 * k * workers, len(queries))
        ):
            order, packets = tree.locate(queries[pending[block]])
            distances, ids = tier.walk_nearest(tree, packets, k, caps, None)
            numbers, complete = xp.take(pending[block], order), ids[:, -1] < 0
            keep = complete[:, None] & (ids >= 0)
            yield xp.take(numbers, xp.nonzero(keep)[0]), ids[keep], distances[keep]
            crowded.append(numbers[~complete])
        pending = xp.concat(crowded)

    row_bytes = workers * BYTES_PER_PAIR * points.spans[0].stop
    for block in blocks(pending.shape[0], rows_within_budget(place, row_bytes, tier.BLOCK_QUERIES)):
        encoded = tier.encode(screen, queries[pending[block]])
        for span in points.spans:
            some = points[span]
            first, second = points.may_be_within(encoded, some, radius)
            if not points.rows.sparse and 3 * first.shape[0] > len(encoded.rows) * len(some.rows):
                table = distance_matrix(encoded.rows, some.rows, xp.float64)
                distances = xp.take(xp.reshape(table, (-1,)), first * len(some.rows) + second)
            else:
                distances = tier.paired(encoded.rows, some.rows, first, second)
            first, second, distances = _inside((first, second, distances), radius)
            yield xp.take(pending[block], first), second + span.start, distances


def _inside(pairs: _Pairs, radius: float) -> _Pairs:
    first, second, distances = pairs
    keep = distances <= radius
    return pairs if namespace(keep).all(keep) else (first[keep], second[keep], distances[keep])
