"""The tier for sparse rows, on any device. The other side may be sparse, or dense like centres.

Its tile is a *lower bound* on each distance, from a sparse product and the rows' norms. Pairs that
the bounds cannot exclude are decided by the definition, so the answers are those of the dense rows.
"""

import functools
import math
from collections.abc import Iterator

from covey._backend.arrays import (
    HOST,
    Array,
    HostArray,
    blocks,
    count_labels,
    namespace,
    place_of,
    sparse_rows,
    to_host,
)
from covey._backend.memory import rows_within_budget
from covey._backend.sparse import SparseMatrix, repeated
from covey._backend.threads import parallel_map
from covey.kernels._encoding import Encoding
from covey.kernels._formulas import RUN, SMALL_COSINE
from covey.kernels._metric import Metric
from covey.kernels._portable.reducers import with_moves
from covey.kernels._rows import Rows
from covey.kernels._screens import Bounds, Encoded, Screen, exact_screen
from covey.kernels._tiers import tier_at

SMALL_WORK = 0.0
PRODUCT_ERROR = None
PRUNES = SCREENS_WALKS = False
WALK_NEIGHBORS = 0
BLOCK_QUERIES = 512

_BY_PRODUCT = ("euclidean", "sqeuclidean", "cosine")
_SPAN_CELLS = 1 << 20
_HOST_TILE, _DEVICE_TILE = 1 << 17, 1 << 25  # pairs


class _Operand:
    """Rows in the forms that products and decisions need, each made when it is first used."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    @functools.cached_property
    def exact(self) -> Rows:
        rows = self.rows
        return (
            rows
            if rows.sparse
            else Rows(SparseMatrix.from_dense(rows.values), rows.metric, rows.extra)
        )

    @functools.cached_property
    def columns(self) -> Encoded | SparseMatrix:
        """The rows weighted, as the right side of a product."""
        rows, xp, weights = self.rows, self.rows.xp, self.rows.metric.weights
        if not rows.sparse:
            values = rows.values if weights is None else rows.values * rows.place.put(weights)
            plain = Rows(values, rows.metric).squared()
            return tier_at(rows.place).encode(exact_screen(plain.metric), plain)
        values = rows.values
        if weights is not None:
            values = values.with_data(
                values.data * xp.take(rows.place.put(weights), values.indices)
            )
        return values.transposed()

    @functools.cached_property
    def squares(self) -> Array:
        """Of the rows' norms."""
        rows, place, xp = self.rows, self.rows.place, self.rows.xp
        if not rows.sparse and rows.metric.weights is None:
            values = xp.astype(rows.values, xp.float64, copy=False)
            return xp.einsum("ij,ij->i", values, values)
        plain = Metric("sqeuclidean", rows.columns, rows.metric.weights)
        zeros = rows.values.zero_row() if rows.sparse else xp.zeros_like(rows.values[:1, :])
        origin = Rows(zeros, plain)
        each, tier = place.arange(len(rows)), tier_at(place)
        measure = tier.sparse_paired if rows.sparse else tier.paired
        return measure(Rows(rows.values, plain), origin, each, xp.zeros_like(each))

    @functools.cached_property
    def inverse_norms(self) -> Array:
        xp, norms = self.rows.xp, self.rows.extra
        return 1 / xp.where(norms > 0, norms, math.inf)


def workers(work: float) -> int:
    return tier_at(HOST).workers(work)


def span_rows(screen: Screen, rows: Rows, pieces: int) -> int:
    # Each span's transpose has a start for every column, so a span should have more cells.
    cells = max(rows.values.data.shape[0] / len(rows), 1)
    most = max(int(max(_SPAN_CELLS, rows.columns) / cells), 1)
    return (
        min(most, 1 << 16, -(-len(rows) // pieces))
        if rows.place is HOST
        else min(len(rows), 1 << 20)
    )


def encode(screen: Screen, rows: Rows) -> Encoded:
    return Encoded(rows, _Operand(rows), None)


def smallest(values: Array, count: int) -> Array:
    return tier_at(place_of(values)).smallest(values, count)


def _doubt(rows: Rows) -> float:
    """How far a product's estimate and the definition can differ, relative to the squared norms."""
    longest = int(rows.xp.max(rows.values.counts))
    return (longest + 4 * RUN + rows.columns + 16) * 2.0**-52


def _tiles(x: _Operand, y: _Operand, doubt: float) -> Iterator[tuple[slice, Array]]:
    """For each block of `x`, its distances to `y`: squared if Euclidean, and less the `doubt`."""
    place, xp, name = x.rows.place, x.rows.xp, x.rows.metric.name
    tier, width = tier_at(place), len(y.rows)
    most = max(1, (_HOST_TILE if place is HOST else _DEVICE_TILE) // width)
    for block in blocks(len(x.rows), rows_within_budget(place, 64 * width, most)):
        if name not in _BY_PRODUCT:
            pairs = place.arange(block.start * width, block.stop * width)
            tile = tier.sparse_paired(x.rows, y.exact, pairs // width, pairs % width)
            yield block, xp.reshape(tile, (-1, width))
            continue
        tile = tier.sparse_products(x.rows.values[block], y.columns)
        if name == "cosine":
            tile *= y.inverse_norms
            tile *= -x.inverse_norms[block, None]
            tile += 1 - 2 * doubt
            if xp.any(empty := x.rows.extra[block] == 0):
                tile[empty[:, None] & (y.rows.extra == 0)] = 0.0
        else:
            tile *= -2.0
            tile += y.squares * (1 - doubt)
            tile += x.squares[block, None] * (1 - doubt)
        yield block, tile


def _contenders(x: _Operand, block: slice, tile: Array, last: Array, doubt: float) -> Array:
    """Which pairs could be as near as one whose bound is `last`."""
    name = x.rows.metric.name
    if name == "cosine":
        last = last + 4 * doubt
    elif name in _BY_PRODUCT:
        # The point's squared norm is at most twice the query's plus twice their squared distance.
        last = (x.rows.xp.abs(last) + 6 * doubt * x.squares[block]) * (1 + 6 * doubt)
    return tile <= last[:, None]


def _decided(
    x: _Operand, y: _Operand, first: Array, second: Array, bounds: Array, doubt: float
) -> Array:
    """The distances of some pairs, whose tile entries are `bounds`."""
    if x.rows.metric.name not in _BY_PRODUCT:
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
    x, y, xp, doubt = rows.values, centers.values, rows.rows.xp, _doubt(rows.rows)
    for block, tile in _tiles(x, y, doubt):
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


def shortlist(screen: Screen, queries: Encoded, points: Encoding, size: int) -> tuple[Array, Array]:
    x, place, xp, doubt = queries.values, queries.rows.place, queries.rows.xp, _doubt(queries.rows)
    count = len(x.rows)
    best, ids = (
        place.full((count, size), math.inf, xp.float64),
        place.full((count, size), 0, xp.int64),
    )
    for span in points.spans:
        y = points[span].values
        for block, tile in _tiles(x, y, doubt):
            if span.start < size:
                last = _near_rank(tile, min(size, len(y.rows)))
                contenders = _contenders(x, block, tile, last, doubt)
            else:  # earlier spans have set the distance to beat
                last = best[block, -1] ** (2 if x.rows.metric.name == "euclidean" else 1)
                contenders = tile <= last[:, None] * (1 + doubt)
            (flat,) = xp.nonzero(xp.reshape(contenders, (-1,)))
            first, second = flat // len(y.rows), flat % len(y.rows)
            distances = _decided(x, y, first + block.start, second, tile[first, second], doubt)
            # What was found before stays in front, so that ties go to the lowest index.
            height = block.stop - block.start
            first = xp.concat([place.arange(height * size) // size, first])
            distances = xp.concat([xp.reshape(best[block], (-1,)), distances])
            second = xp.concat([xp.reshape(ids[block], (-1,)), second + span.start])
            chosen = _best(first, distances, height, size)
            best[block], ids[block] = distances[chosen], second[chosen]
    return xp.sort(ids, axis=1), place.full(count, 0.0, xp.float64)


def shortlist_bytes(points: Encoding, size: int) -> int:
    return 128 * size


def within(screen: Screen, queries: Encoded, points: Encoded, limit: float) -> tuple[Array, Array]:
    xp, doubt, first, second = queries.rows.xp, _doubt(queries.rows), [], []
    limit = limit * limit if queries.rows.metric.name == "euclidean" else limit
    for block, tile in _tiles(queries.values, points.values, doubt):
        rows, columns = xp.nonzero(tile <= limit * (1 + doubt))
        first.append(rows + block.start)
        second.append(columns)
    return xp.concat(first), xp.concat(second)


def _finished(x: _Operand, y: _Operand, first: Array, second: Array, estimates: Array) -> Array:
    """Estimates as distances. Those that cancellation has robbed of their digits are measured."""
    xp, name = x.rows.xp, x.rows.metric.name
    if name not in _BY_PRODUCT:
        return estimates
    least = SMALL_COSINE if name == "cosine" else (x.squares[first] + y.squares[second]) / 32
    if xp.any(small := estimates < least):
        pairs = (side[small] for side in xp.broadcast_arrays(first, second))
        measured = tier_at(x.rows.place).sparse_paired(x.rows, y.exact, *pairs)
        estimates[small] = measured * measured if name == "euclidean" else measured
    return xp.sqrt(estimates) if name == "euclidean" else estimates


def savings(
    screen: Screen,
    rows: Encoded,
    candidates: Encoded,
    bounds: Bounds,
    closest: Array,
    weights: Array | None,
    adopt: bool,
) -> HostArray:
    """See `_savings.Savings`. The rows are the side that is transposed, since that is done only
    once."""
    x, y, place, xp = candidates.values, rows.values, rows.rows.place, rows.rows.xp
    before, totals = closest[: len(y.rows)], []
    for block, tile in _tiles(x, y, 0.0):
        pairs = place.arange(block.start, block.stop)[:, None], place.arange(len(y.rows))
        after = xp.minimum(_finished(x, y, *pairs, tile), before)
        totals.append(
            xp.sum(before - after if weights is None else (before - after) * weights, axis=1)
        )
        if adopt:
            before[...] = after[0]
    return to_host(xp.concat(totals))


def store(screen: Screen, queries: Rows, points: Rows, out: Array) -> None:
    y, place = _Operand(points), queries.place

    def fill(part: slice) -> None:
        x = _Operand(queries[part])
        for block, tile in _tiles(x, y, 0.0):
            pairs = place.arange(block.start, block.stop)[:, None], place.arange(len(points))
            out[part][block] = _finished(x, y, *pairs, tile)

    threads = tier_at(place).workers(queries.values.data.shape[0] * (len(points) + 8))
    parallel_map(fill, blocks(len(queries), -(-len(queries) // threads)), threads)


def paired(queries: Rows, points: Rows, first: Array, second: Array) -> Array:
    place, xp, metric = queries.place, queries.xp, queries.metric
    tier, y = tier_at(place), _Operand(points)
    if points.sparse or metric.name not in _BY_PRODUCT:
        return tier.sparse_paired(queries, y.exact, first, second)
    # A dense point has a cell in every column, so merging would take far longer than a product.
    out, lined_up = place.empty(first.shape[0], xp.float64), xp.reshape(points.values, (-1,))
    lined_up = xp.astype(lined_up, xp.float64, copy=False)

    def measure(block: slice) -> None:
        x, chosen = _Operand(queries[first[block]]), second[block]
        values = x.rows.values
        cells = values.indices + repeated(chosen * points.columns, values.starts)
        terms = xp.take(lined_up, cells) * values.data
        if metric.weights is not None:
            terms *= xp.take(place.put(metric.weights), values.indices)
        products = count_labels(
            repeated(place.arange(len(x.rows)), values.starts), len(x.rows), terms
        )
        if metric.name == "cosine":
            estimates = 1 - products * x.inverse_norms * y.inverse_norms[chosen]
            estimates[(x.rows.extra == 0) & (points.extra[chosen] == 0)] = 0.0
        else:
            estimates = x.squares + y.squares[chosen] - 2 * products
        out[block] = _finished(x, y, place.arange(len(x.rows)), chosen, estimates)

    cells = queries.values.data.shape[0] / len(queries) + 1
    size = rows_within_budget(
        place, 64 * cells, int((_HOST_TILE if place is HOST else _DEVICE_TILE) / cells)
    )
    parallel_map(measure, blocks(first.shape[0], size), tier.workers(100 * cells * first.shape[0]))
    return out


@with_moves
def group_sums(values: SparseMatrix, labels: Array, weights: Array | None, origins: Array) -> Array:
    place, (groups, columns) = place_of(labels), origins.shape
    xp, order = place.xp, place.xp.argsort(labels, stable=True)
    shares = xp.ones_like(order, dtype=xp.float64) if weights is None else weights[order]
    members = SparseMatrix.of(
        sparse_rows(place, shares, order, count_labels(labels, groups), values.shape[0])
    )

    def summed(cells: Array) -> Array:
        """With one more column, which no row has a cell in, for the weights."""
        wider = SparseMatrix(cells, values.indices, values.starts, columns + 1)
        return tier_at(place).sparse_products(members, wider)

    totals = count_labels(labels, groups, shares if weights is None else weights)
    if xp.any(origins):  # stored cells apart from the zeros, so that equal rows give exactly 0
        own = repeated(xp.astype(labels, xp.int64) * columns, values.starts) + values.indices
        sums = summed(values.data - xp.take(xp.reshape(origins, (-1,)), own))
        sums[:, :-1] -= (totals[:, None] - summed(xp.ones_like(values.data))[:, :-1]) * origins
    else:
        sums = summed(values.data)
    sums[:, -1] = totals
    return sums
