"""All points within a radius of each query.

A screen lists the pairs it cannot exclude, and float64 differences decide them. With few columns, a
tier may list them from a tree. Or else a walk for the nearest points within the radius comes first,
and settles all but crowded queries. Where a good share of all pairs is near, a tier may scan them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, DType, HostArray, blocks, even_blocks, namespace
from covey._backend.memory import check_result_fits, rows_within_budget
from covey._backend.threads import parallel_map
from covey.kernels._encoding import Encoding, Screened
from covey.kernels._neighborhoods import (
    Neighborhoods,
    Pairs,
    by_distance_on_host,
    in_order,
    without_own,
)
from covey.kernels._pairwise import distance_matrix
from covey.kernels._rows import Rows
from covey.kernels._screens import unrooted_screen
from covey.kernels._tree import Tree

BYTES_PER_PAIR = 64
_CACHED_PAIRS, _LEAST_QUERIES = 1 << 20, 128
_LEAST_TO_SAMPLE = 200_000  # pairs
_MOST_SCANNED = 48  # columns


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
    sizes: list[int] = []

    def check(more: int) -> None:
        sizes.append(more)
        what = f"Joining the {sum(sizes):,} neighbours found so far"
        check_result_fits(
            place, BYTES_PER_PAIR * sum(sizes), what, "Use a smaller radius or fewer queries."
        )

    scan, sample = getattr(tier, "scan_within", None), _sample(queries, points.rows)
    if scan and _crowded(sample, radius, points.rows.columns):
        exact = points.encoding(unrooted_screen(points.rows.metric))
        unsorted = xp.float64 if by_distance else dtype  # rounding would make ties
        found = Neighborhoods(*scan(queries, exact, radius, unsorted, check))
        found = without_own(found) if exclude_self else found
        return by_distance_on_host(found, dtype) if by_distance else found

    m, n, tree = len(queries), len(points.rows), points.tree_for(len(queries))
    work = m * n * points.rows.columns
    workers = tier.workers((8000 if place is HOST else 2000) * m if tree else work / 8 + 4 * m * n)
    listing = tree and len(tree) < 2**32 and getattr(tier, "walk_within", None)
    # A screen that blurs a small radius still serves, if hardly a pair is that close.
    close = max(radius, sample[len(sample) // 100]) if len(sample) else radius
    # Where a fifth of the pairs are near, a screen would only add to measuring them all.
    whole = not tree and len(sample) and sample[len(sample) // 5] <= radius
    encoding: Any = None
    if not (listing or whole):
        encoding = points.encoding(points.screen_resolving(close, work))
    ordered = bool(listing or whole) or (not tree and len(encoding.spans) == 1)

    def pairs_of(some: Rows) -> Pairs:
        if tree and listing:
            order, packets = tree.locate(some)
            counts, second = listing(tree, packets, order, radius, check)
            first = xp.repeat(place.arange(len(some)), counts)
            return _inside((first, second, tier.paired(some, points.rows, first, second)), radius)
        if whole:
            found = _all_pairs(some, points.rows, radius, workers)
        else:
            found = _pairs(some, tree, encoding, radius, workers)
        parts = []
        for part in found:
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

    if not (tree or whole):
        encoding.fill()
    size = tier.BLOCK_QUERIES * (128 if tree else 1)
    if place is HOST and not tree:  # where most pairs are near, a block then stays in the cache
        size = min(size, max(_CACHED_PAIRS // n, _LEAST_QUERIES))
    parts = parallel_map(search, even_blocks(m, size, workers), workers)
    return Neighborhoods(*map(joined, zip(*parts, strict=True)))


def _sample(queries: Rows, points: Rows) -> HostArray:
    """Distances between some of the pairs, on the host; none if they would not repay it."""
    m, n, plain = len(queries), len(points), not (queries.sparse or points.metric.precomputed)
    if not plain or queries.place is not HOST or m * n < _LEAST_TO_SAMPLE:
        return np.empty(0)
    rng = np.random.default_rng(0)  # even steps could fall in with a period of the rows
    some = queries[rng.integers(m, size=min(m, 24))], points[rng.integers(n, size=96)]
    return np.sort(distance_matrix(*some, np.float64), axis=None)


def _crowded(sample: HostArray, radius: float, columns: int) -> bool:
    """Whether so many pairs are within the radius that measuring all is quickest."""
    near = np.count_nonzero(sample <= radius)
    return columns <= _MOST_SCANNED and bool(near > min((1 + columns) / 150, 0.2) * len(sample))


def _all_pairs(queries: Rows, points: Rows, radius: float, workers: int) -> Iterator[Pairs]:
    """On the host, from the distances of all."""
    height = rows_within_budget(HOST, workers * BYTES_PER_PAIR * len(points), len(queries))
    for block in blocks(len(queries), height):
        table = distance_matrix(queries[block], points, np.float64)
        near = table <= radius
        cells, counts = np.flatnonzero(near), np.count_nonzero(near, axis=1)
        own = np.arange(len(table))
        first = (own + block.start).repeat(counts)
        yield first, cells - (own * len(points)).repeat(counts), table.take(cells)


def _pairs(
    queries: Rows, tree: Tree | None, points: Encoding, radius: float, workers: int
) -> Iterator[Pairs]:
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


def _inside(pairs: Pairs, radius: float) -> Pairs:
    first, second, distances = pairs
    keep = distances <= radius
    return pairs if namespace(keep).all(keep) else (first[keep], second[keep], distances[keep])
