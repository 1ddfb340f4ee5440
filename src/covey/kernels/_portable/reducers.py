"""The reducers over all pairs. With no screens, every score is an exact distance, and every set of
rows is one span."""

import math
from collections.abc import Callable, Iterator, Sequence

from covey._backend.arrays import Array, blocks, namespace, place_of, to_host
from covey._backend.memory import rows_within_budget
from covey._backend.operations import count_labels, ordered_sum
from covey._backend.sparse import SparseMatrix
from covey.kernels._encoding import Encoding
from covey.kernels._portable.tiles import tile, tile_rows
from covey.kernels._rows import Rows
from covey.kernels._screens import Bounds, Encoded, Screen

# Rows are summed in runs of a fixed length, so that the budget cannot change the order.
_SUM_ROWS = 1024
_COPIED_CELLS = 1 << 24


def span_rows(screen: Screen, rows: Rows, pieces: int) -> int:
    return len(rows)


def encode(screen: Screen, rows: Rows) -> Encoded:
    return Encoded(rows, rows.values, rows.extra)


def _bands(queries: Rows, points: Rows) -> Iterator[tuple[slice, slice, Array]]:
    """All distances, a few whole rows at a time if they fit, or else a part of one row."""
    width = min(len(points), tile_rows(points, 1))
    for block in blocks(len(queries), tile_rows(queries, width)):
        for span in blocks(len(points), width):
            yield block, span, tile(queries[block], points[span])


def store(screen: Screen, queries: Rows, points: Rows, out: Array) -> None:
    for block, span, distances in _bands(queries, points):
        out[block, span] = queries.xp.astype(distances, out.dtype)


def paired(queries: Rows, points: Rows, first: Array, second: Array) -> Array:
    out = queries.place.empty(first.shape[0], queries.xp.float64)
    for block in blocks(first.shape[0], tile_rows(queries, 1)):
        out[block] = tile(queries, points, (first[block], second[block]))
    return out


def shortlist(screen: Screen, queries: Encoded, points: Encoding, size: int) -> tuple[Array, Array]:
    place, xp = points.rows.place, points.rows.xp
    ids = place.empty((len(queries.rows), size), xp.int64)
    for block, span, distances in _bands(queries.rows, points.rows):
        numbers = xp.broadcast_to(place.arange(span.start, span.stop), distances.shape)
        if span.start == 0:
            best, best_ids = distances[:, :0], numbers[:, :0]
        # Earlier points stay in front, so a stable sort gives ties to the lowest index.
        distances = xp.concat([best, distances], axis=1)
        order = smallest(distances, min(size, distances.shape[1]))
        best = xp.take_along_axis(distances, order, axis=1)
        best_ids = xp.take_along_axis(xp.concat([best_ids, numbers], axis=1), order, axis=1)
        if span.stop == len(points):
            ids[block, :] = xp.sort(best_ids, axis=1)
    return ids, place.full(len(queries.rows), 0.0, xp.float64)


def shortlist_bytes(points: Encoding, size: int) -> int:
    return 96 * size + 8 * points.rows.columns


def smallest(values: Array, count: int) -> Array:
    return namespace(values).argsort(values, axis=1, stable=True)[:, :count]


def nearest(screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, out: Array) -> None:
    xp = rows.rows.xp
    best = rows.rows.place.full(len(rows.rows), math.inf, xp.float64)
    for block, span, distances in _bands(rows.rows, centers.rows):
        least, label = xp.min(distances, axis=1), xp.argmin(distances, axis=1) + span.start
        out[block] = xp.where(least < best[block], xp.astype(label, out.dtype), out[block])
        best[block] = xp.minimum(best[block], least)


def within(screen: Screen, queries: Encoded, points: Encoded, limit: float) -> tuple[Array, Array]:
    xp, first, second = points.rows.xp, [], []
    for block, span, distances in _bands(queries.rows, points.rows):
        rows, columns = xp.nonzero(distances <= limit)
        first.append(rows + block.start)
        second.append(columns + span.start)
    return xp.concat(first), xp.concat(second)


def _group_runs(labels: Array, groups: int) -> Iterator[tuple[int, Array]]:
    """Each group's row numbers, a run at a time."""
    order, start = namespace(labels).argsort(labels, stable=True), 0
    for group, size in enumerate(to_host(count_labels(labels, groups)).tolist()):
        for run in blocks(size, _SUM_ROWS):
            yield group, order[start + run.start : start + run.stop]
        start += size


def swap_sums(
    screen: Screen, rows: Encoding, candidates: Encoded, nearest: Sequence[Array], groups: int
) -> Array:
    place, xp = rows.rows.place, rows.rows.xp
    labels, closest, runner_up = nearest
    sums = place.full((groups + 1, len(candidates.rows)), 0.0, xp.float64)
    for group, members in _group_runs(labels, groups):
        run = rows.rows[members]
        d1, d2 = xp.take(closest, members)[:, None], xp.take(runner_up, members)[:, None]
        for block in blocks(len(candidates.rows), tile_rows(run, len(run))):
            change = xp.minimum(tile(run, candidates.rows[block]), d2) - d1
            sums[group, block] += ordered_sum(xp.where(change > 0, change, 0.0))
            sums[groups, block] += ordered_sum(xp.where(change < 0, change, 0.0))
    return sums


def with_moves(group_sums: Callable[..., Array]) -> Callable[..., Array]:
    """Let a sum by group take `earlier` labels: a row that moved counts for its new group, and with
    the opposite weight for its old one."""

    def summed(
        values: Array, labels: Array, weights: Array | None, origins: Array, earlier: Array
    ) -> Array:
        if earlier is None:
            return group_sums(values, labels, weights, origins)
        place, sparse = place_of(labels), isinstance(values, SparseMatrix)
        xp, (movers,) = place.xp, place.xp.nonzero(labels != earlier)
        total = place.full((origins.shape[0], origins.shape[1] + 1), 0.0, xp.float64)
        for block in blocks(movers.shape[0], _COPIED_CELLS // (64 if sparse else origins.shape[1])):
            some = movers[block]
            twice = xp.concat([some, some])
            ends = [xp.take(side, some) for side in (labels, earlier)]
            own = (
                xp.ones_like(some, dtype=xp.float64) if weights is None else xp.take(weights, some)
            )
            rows = values[twice] if sparse else xp.take(values, twice, axis=0)
            total += group_sums(rows, xp.concat(ends), xp.concat([own, -own]), origins)
        return total

    return summed


def means(sums: Array, origins: Array, previous: Array) -> tuple[Array, float]:
    xp, totals = namespace(sums), sums[:, -1:]
    divisor = xp.where(totals > 0, totals, 1.0)
    found = xp.where(totals > 0, (origins * divisor + sums[:, :-1]) / divisor, previous)
    return found, float(xp.sum((found - previous) ** 2))


@with_moves
def group_sums(values: Array, labels: Array, weights: Array | None, origins: Array) -> Array:
    xp = namespace(values)
    sums = xp.zeros_like(xp.concat([origins, origins[:, :1]], axis=1))
    for group, members in _group_runs(labels, origins.shape[0]):
        offsets = xp.astype(xp.take(values, members, axis=0), xp.float64) - origins[group, :]
        terms = xp.concat([offsets, xp.ones_like(offsets[:, :1])], axis=1)
        if weights is not None:
            terms = terms * xp.take(weights, members)[:, None]
        sums[group, :] += ordered_sum(terms)
    return sums


def shared_sums(values: Array, shares: Array, origin: Array) -> Array:
    return shares @ (namespace(values).astype(values, shares.dtype) - origin)


def row_products(values: Array, others: Array) -> Array:
    place, (count, columns) = place_of(values), values.shape
    xp, out = place.xp, place.empty((count, others.shape[0]), place.xp.float64)
    for block in blocks(count, rows_within_budget(place, 8 * columns, _COPIED_CELLS // columns)):
        out[block, :] = xp.astype(values[block, :], xp.float64, copy=False) @ others.T
    return out
