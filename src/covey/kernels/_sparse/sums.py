"""The reducers that keep or add up every distance, and the sums of groups of rows."""

from covey._backend.arrays import HOST, Array, HostArray, blocks, place_of, to_host
from covey._backend.memory import rows_within_budget
from covey._backend.operations import count_labels, sparse_rows
from covey._backend.sparse import SparseMatrix, repeated
from covey._backend.threads import parallel_map
from covey.kernels._portable.reducers import with_moves
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Screen
from covey.kernels._sparse.tiles import (
    BY_PRODUCT,
    DEVICE_TILE,
    HOST_TILE,
    Operand,
    bound_tiles,
    finished,
)
from covey.kernels._tiers import tier_at


def savings(
    screen: Screen,
    rows: Encoded,
    candidates: Encoded,
    closest: Array,
    weights: Array | None,
    adopt: bool,
) -> HostArray:
    """See `_savings.Savings`. The rows are the side that is transposed, since that is done only
    once."""
    x, y, place, xp = candidates.values, rows.values, rows.rows.place, rows.rows.xp
    before, totals = closest[: len(y.rows)], []
    for block, tile in bound_tiles(x, y, 0.0):
        pairs = place.arange(block.start, block.stop)[:, None], place.arange(len(y.rows))
        after = xp.minimum(finished(x, y, *pairs, tile), before)
        totals.append(
            xp.sum(before - after if weights is None else (before - after) * weights, axis=1)
        )
        if adopt:
            before[...] = after[0]
    return to_host(xp.concat(totals))


def store(screen: Screen, queries: Rows, points: Rows, out: Array) -> None:
    y, place = Operand(points), queries.place
    threads = tier_at(place).workers(queries.values.data.shape[0] * (len(points) + 8))
    parts = blocks(len(queries), -(-len(queries) // threads))
    parallel_map(lambda part: _fill(Operand(queries[part]), y, out[part]), parts, threads)


def _fill(x: Operand, y: Operand, out: Array) -> None:
    place = x.rows.place
    for block, tile in bound_tiles(x, y, 0.0):
        pairs = place.arange(block.start, block.stop)[:, None], place.arange(len(y.rows))
        out[block] = finished(x, y, *pairs, tile)


def paired(queries: Rows, points: Rows, first: Array, second: Array) -> Array:
    place, xp, metric = queries.place, queries.xp, queries.metric
    tier, y = tier_at(place), Operand(points)
    if points.sparse or metric.name not in BY_PRODUCT:
        return tier.sparse_paired(queries, y.exact, first, second)
    # A dense point has a cell in every column, so merging would take far longer than a product.
    out = place.empty(first.shape[0], xp.float64)
    table = y.table  # made once, before the threads need it

    def measure(block: slice) -> None:
        own, chosen = first[block], second[block]
        in_a_run = place is HOST and (xp.diff(own) == 1).all()
        x = Operand(queries[own[0] : own[-1] + 1] if in_a_run else queries[own])
        products = tier.sparse_dots(x.rows.values, table, chosen)
        if metric.name == "cosine":
            estimates = 1 - products * x.inverse_norms * y.inverse_norms[chosen]
            estimates[(x.rows.extra == 0) & (points.extra[chosen] == 0)] = 0.0
        else:
            estimates = x.squares + y.squares[chosen] - 2 * products
        out[block] = finished(x, y, place.arange(len(x.rows)), chosen, estimates)

    cells = queries.values.cells_per_row + 1
    size = rows_within_budget(
        place, 64 * cells, int((HOST_TILE if place is HOST else DEVICE_TILE) / cells)
    )
    parallel_map(measure, blocks(first.shape[0], size), tier.workers(20 * cells * first.shape[0]))
    return out


def to_labelled(rows: Rows, points: Rows, labels: Array | None) -> Array:
    place, xp, metric = rows.place, rows.xp, rows.metric
    labels = place.full(len(rows), 0, xp.int64) if labels is None else xp.astype(labels, xp.int64)
    plain = metric.name == "sqeuclidean" and metric.weights is None and not points.sparse
    if not (fused := plain and getattr(tier_at(place), "sparse_to_labelled", None)):
        return paired(rows, points, place.arange(len(rows)), labels)
    out = fused(rows, points, labels)
    if len(unsure := xp.flatnonzero(xp.isnan(out))):
        used, which = xp.unique_inverse(labels[unsure])
        out[unsure] = tier_at(place).sparse_paired(rows, Operand(points[used]).exact, unsure, which)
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
