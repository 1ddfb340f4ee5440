"""All points within a radius of each query.

A screen lists the pairs it cannot exclude, and float64 differences decide them. With few columns, a
tier may list them from a tree. Or else a walk for the nearest points within the radius comes first,
and settles all but crowded queries. With no tree, a tier may do both steps in one scan.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, DType, HostArray, blocks, even_blocks, namespace
from covey._backend.memory import check_result_fits, rows_within_budget
from covey._backend.threads import parallel_map
from covey.kernels._encoding import Encoding, Screened
from covey.kernels._estimates import (
    estimating_blocks,
    estimating_time,
    scanning_time,
    spares_an_encoding,
)
from covey.kernels._neighborhoods import (
    Neighborhoods,
    Pairs,
    finished,
    gathered,
    joined,
    without_own,
)
from covey.kernels._pairwise import distance_matrix
from covey.kernels._rows import Rows
from covey.kernels._screens import Screen
from covey.kernels._tree import Tree
from covey.kernels._trial import tree_on_trial

BYTES_PER_PAIR = 64
_CACHED_PAIRS, _MOST_QUERIES = 1 << 18, 4096
_FEW_POINTS = 5000  # a screen of so many takes no longer than a walk
_LEAST_TO_SAMPLE = 200_000  # pairs


def within_radius(
    queries: Rows,
    points: Screened,
    radius: float,
    dtype: DType,
    *,
    exclude_self: bool = False,
    by_distance: bool = False,
) -> list[Neighborhoods]:
    """The points at most `radius` from each query, by index or `by_distance` and then index. Each
    block of queries has its own part, as joining them can take as long as the search."""
    place, xp, tier = queries.place, queries.xp, points.tier
    sizes: list[int] = []

    def check(more: int) -> None:
        sizes.append(more)
        what = f"Joining the {sum(sizes):,} neighbours found so far"
        check_result_fits(
            place, BYTES_PER_PAIR * sum(sizes), what, "Use a smaller radius or fewer queries."
        )

    m, n, scan = len(queries), len(points.rows), getattr(tier, "scan_within", None)
    columns, sample = points.rows.columns, sampled_distances(queries, points.rows)
    work, share = m * n * columns, np.count_nonzero(sample <= radius) / max(len(sample), 1)

    def best_screen() -> Screen:
        whole = scan and share > _most_screened(columns)
        return points.screen_resolving(_to_resolve(sample, radius), 0 if whole else work)

    scanning = scan and (
        share > _most_walked(columns) or (n <= _FEW_POINTS and not best_screen().exact)
    )
    tree = None if scanning else points.tree_for(m)
    if not (scanning or tree):
        tree = tree_on_trial(queries, points, 1, lambda some: np.full(len(some), radius))
    workers = tier.workers((8000 if place is HOST else 2000) * m if tree else work / 8 + 4 * m * n)
    listing = tree and len(tree) < 2**32 and getattr(tier, "walk_within", None)
    few_near = scan and not tree and share <= _most_screened(columns)
    estimated = few_near and _estimates_beat(best_screen, queries, points)
    encoding: Any = None if listing or estimated else points.encoding(best_screen())

    def unsorted(some: Rows) -> Neighborhoods:
        if tree and listing:
            order, packets = tree.locate(some)
            counts, second = listing(tree, packets, order, radius, check)
            first = xp.repeat(place.arange(len(some)), counts)
            pairs = inside_radius(
                (first, second, tier.paired(some, points.rows, first, second)), radius
            )
            return gathered(pairs, (len(some), n), ordered=True)
        if scan and not tree:
            return scan(some, points.rows if estimated else encoding, radius, check)
        parts = []
        for part in _pairs(some, tree, encoding, radius, workers):
            check(part[0].shape[0])
            parts.append(part)
        first, second, distances = joined(parts)
        ordered = not tree and len(encoding.spans) == 1
        return gathered((first, second, distances), (len(some), n), ordered)

    def search(block: slice) -> Neighborhoods:
        found = unsorted(queries[block])
        found = without_own(found, block.start) if exclude_self else found
        return finished(found, dtype, by_distance)

    size = tier.BLOCK_QUERIES * (128 if tree else 1)
    if estimated:
        workers, size = estimating_blocks(m, points.rows, 16 * share)
    elif not tree:
        encoding.fill()
        size = _scanned_at_once(encoding, share, workers) if scan else size
    return parallel_map(search, even_blocks(m, size, workers), workers)


def _estimates_beat(best_screen: Callable[[], Screen], queries: Rows, points: Screened) -> bool:
    count = len(queries)
    if (time := estimating_time(queries, points, 0, count)) == math.inf:
        return False
    if spares_an_encoding(points, time, count):
        return True
    screen = best_screen()
    repaid = screen is points.coarsest() or points.keeps(screen)
    return time < scanning_time(points.rows, screen.precision, count, repaid)


def _scanned_at_once(points: Encoding, share: float, workers: int) -> int:
    """Queries whose table or lists stay in the cache, but enough to repay reading the points."""
    exact = points.screen.exact
    entries = len(points) * (1 if exact else share + 1 / 32)
    most = min(max(int(_CACHED_PAIRS / entries), 32 if exact else 128), _MOST_QUERIES)
    return rows_within_budget(HOST, workers * (10 * entries + 16 * points.rows.columns), most)


def _most_walked(columns: int) -> float:
    """The share of near pairs above which a scan beats a tree."""
    return (1 + columns) / 150


def _most_screened(columns: int) -> float:
    """Likewise, above which measuring all pairs beats measuring those that a screen picks."""
    return 0.1 + 0.15 * columns / (columns + 64)


def _to_resolve(sample: HostArray, radius: float) -> float:
    """A screen that blurs a small radius still serves, if few pairs lie just beyond that."""
    if not len(sample):
        return radius
    inside = int(sample.searchsorted(radius, "right"))
    beyond = sample[min(inside + len(sample) // 100, len(sample) - 1)]
    return max(radius, 16 * float(beyond - radius))


def sampled_distances(queries: Rows, points: Rows, least: int = _LEAST_TO_SAMPLE) -> HostArray:
    """Distances between some of the pairs, on the host; none if there are under `least`."""
    m, n, plain = len(queries), len(points), not (queries.sparse or points.metric.precomputed)
    if not plain or queries.place is not HOST or m * n < least:
        return np.empty(0)
    rng = np.random.default_rng(0)  # even steps could fall in with a period of the rows
    some = queries[rng.integers(m, size=min(m, 24))], points[rng.integers(n, size=96)]
    return np.sort(distance_matrix(*some, np.float64), axis=None)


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
            first, second, distances = inside_radius((first, second, distances), radius)
            yield xp.take(pending[block], first), second + span.start, distances


def inside_radius(pairs: Pairs, radius: float) -> Pairs:
    first, second, distances = pairs
    keep = distances <= radius
    return pairs if namespace(keep).all(keep) else (first[keep], second[keep], distances[keep])
