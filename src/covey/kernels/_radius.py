"""All points within a radius of each query.

A screen lists the pairs it cannot exclude, and float64 differences decide them. With few columns, a
walk for the nearest points within the radius comes first, and settles all but crowded queries.
"""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from covey._backend.arrays import Array, DType, blocks, namespace
from covey._backend.memory import check_result_fits, rows_within_budget
from covey._backend.operations import count_labels
from covey._backend.threads import parallel_map
from covey.kernels._encoding import Encoding, Screened
from covey.kernels._prepare import round_up
from covey.kernels._rows import Rows
from covey.kernels._tree import Tree

BYTES_PER_PAIR = 64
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
    workers = tier.workers(2000 * m if tree else work / 8)
    encoding = points.encoding(points.screen_resolving(radius, work))
    sizes: list[int] = []

    def counted(pairs: Iterator[_Pairs]) -> Iterator[_Pairs]:
        for part in pairs:
            sizes.append(part[0].shape[0])
            what = f"Joining the {sum(sizes):,} neighbours found so far"
            check_result_fits(
                place, BYTES_PER_PAIR * sum(sizes), what, "Use a smaller radius or fewer queries."
            )
            yield part

    def search(block: slice) -> Neighborhoods:
        pairs = counted(_pairs(queries[block], tree, encoding, radius, workers))
        first, second, distances = (xp.concat(parts) for parts in zip(*pairs, strict=True))
        if exclude_self:
            others = first + block.start != second
            first, second, distances = first[others], second[others], distances[others]
        pairs_found = first, second, distances
        return in_order(pairs_found, (block.stop - block.start, n), dtype, by_distance)

    if not tree:
        encoding.fill()
    size = min(tier.BLOCK_QUERIES * (128 if tree else 1), -(-m // workers))
    parts = parallel_map(search, blocks(m, size), workers)
    return Neighborhoods(*(xp.concat(field) for field in zip(*parts, strict=True)))


def in_order(
    pairs: _Pairs, shape: tuple[int, int], dtype: DType, by_distance: bool
) -> Neighborhoods:
    """From pairs in any order, among `shape` queries and points."""
    (first, second, distances), xp = pairs, namespace(pairs[0])
    order = xp.argsort(first * shape[1] + second, stable=False)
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
            distances = tier.paired(encoded.rows, some.rows, first, second)
            keep = distances <= radius
            yield xp.take(pending[block], first[keep]), second[keep] + span.start, distances[keep]
