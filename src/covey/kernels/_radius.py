"""All points within a radius of each query.

A screen lists the pairs it cannot exclude, and float64 differences decide them. With few columns, a
tier may list them from a tree. Or else a walk for the nearest points within the radius comes first,
and settles all but crowded queries. Where a good share of all pairs is near, a tier may scan them.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from covey._backend.arrays import HOST, Array, DType, HostArray, blocks, namespace, place_of
from covey._backend.memory import check_result_fits, rows_within_budget
from covey._backend.threads import parallel_map
from covey.kernels._encoding import Encoding, Screened
from covey.kernels._pairwise import distance_matrix
from covey.kernels._prepare import round_up
from covey.kernels._rows import Rows
from covey.kernels._screens import unrooted_screen
from covey.kernels._tree import Tree

BYTES_PER_PAIR = 64
_CACHED_PAIRS, _LEAST_QUERIES = 1 << 20, 128
_LEAST_TO_SAMPLE, _SORTED_AT_ONCE = 200_000, 1024  # pairs
_MOST_SCANNED = 16  # columns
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
        found = Neighborhoods(
            *scan(queries, exact, radius, xp.float64 if by_distance else dtype, check)
        )
        found = _without_self(found) if exclude_self else found
        return _finished(found, dtype, True) if by_distance else found

    m, n, tree = len(queries), len(points.rows), points.tree_for(len(queries))
    work = m * n * points.rows.columns
    workers = tier.workers((8000 if place is HOST else 2000) * m if tree else work / 8 + 4 * m * n)
    listing = tree and len(tree) < 2**32 and getattr(tier, "walk_within", None)
    # A screen that blurs a small radius still serves, if hardly a pair is that close.
    close = max(radius, sample[len(sample) // 100]) if len(sample) else radius
    encoding: Any = None if listing else points.encoding(points.screen_resolving(close, work))
    ordered = bool(listing) or (not tree and len(encoding.spans) == 1)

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


def _sample(queries: Rows, points: Rows) -> HostArray:
    """Distances between some of the pairs, on the host; none if they would not repay it."""
    m, n, plain = len(queries), len(points), not (queries.sparse or points.metric.precomputed)
    if not plain or queries.place is not HOST or m * n < _LEAST_TO_SAMPLE:
        return np.empty(0)
    some = queries[:: -(-m // 24)], points[:: -(-n // 96)]
    return np.sort(distance_matrix(*some, np.float64), axis=None)


def _crowded(sample: HostArray, radius: float, columns: int) -> bool:
    """Whether so many pairs are within the radius that measuring all is quickest."""
    near = np.count_nonzero(sample <= radius)
    return columns <= _MOST_SCANNED and 150 * int(near) > (1 + columns) * len(sample)


def _without_self(found: Neighborhoods) -> Neighborhoods:
    counts, indices, distances = found
    others = indices != (queries := np.arange(len(counts)).repeat(counts))
    counts = counts - np.bincount(queries[~others], minlength=len(counts))
    return Neighborhoods(counts, indices[others], distances[others])


def _finished(found: Neighborhoods, dtype: DType, by_distance: bool) -> Neighborhoods:
    """From lists that are in order of index."""
    (counts, indices, distances), place = found, place_of(found.counts)
    xp = place.xp
    if by_distance and place is HOST:
        order = _roughly_by_distance(counts, distances)
        indices, distances = indices[order], distances[order]
        _order_ties(counts, indices, distances)
    elif by_distance:
        order = xp.argsort(distances, stable=True)
        owners = xp.take(_owners(counts, indices.shape[0]), order)
        order = xp.take(order, xp.argsort(owners, stable=True))
        indices, distances = xp.take(indices, order), xp.take(distances, order)
    return Neighborhoods(counts, indices, round_up(distances, dtype))


def _owners(counts: Array, total: int) -> Array:
    place = place_of(counts)
    return place.xp.searchsorted(place.xp.cumulative_sum(counts), place.arange(total), side="right")


def _roughly_by_distance(counts: HostArray, distances: HostArray) -> HostArray:
    """Within each list. NumPy's unstable sort is several times as fast as the other."""
    order, starts = np.empty(len(distances), np.int64), np.append(0, counts.cumsum())
    for lists in blocks(
        len(counts), max(1, _SORTED_AT_ONCE * len(counts) // (len(order) + len(counts)))
    ):
        own = slice(starts[lists.start], starts[lists.stop])
        part = distances[own].argsort()
        if (some := len(counts[lists])) > 1:  # a stable sort of 16 bits only counts
            part = part[
                np.arange(some, dtype=np.uint16).repeat(counts[lists])[part].argsort(stable=True)
            ]
        order[own] = part + own.start
    return order


def _order_ties(counts: HostArray, indices: HostArray, distances: HostArray) -> None:
    tied = np.zeros(len(indices), bool)  # with the one before
    tied[1:] = distances[1:] == distances[:-1]
    tied[(counts.cumsum() - counts)[counts > 0]] = False
    (among,) = np.nonzero(tied | np.roll(tied, -1))
    span = int(indices.max(initial=0)) + 1
    indices[among] = np.sort((~tied[among]).cumsum() * span + indices[among]) % span


def in_order(
    pairs: _Pairs, shape: tuple[int, int], dtype: DType, by_distance: bool, ordered: bool = False
) -> Neighborhoods:
    """From pairs among `shape` queries and points, which may be `ordered` by both already."""
    (first, second, distances), place = pairs, place_of(pairs[0])
    xp = place.xp
    if not ordered:
        # NumPy's stable sort merges the runs that are in order.
        order = xp.argsort(first * shape[1] + second, stable=place is HOST)
        first, second, distances = (xp.take(field, order) for field in pairs)
    edges = xp.searchsorted(first, place.arange(shape[0] + 1))
    return _finished(Neighborhoods(edges[1:] - edges[:-1], second, distances), dtype, by_distance)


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
