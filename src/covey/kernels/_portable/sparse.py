"""Sparse rows, by way of SciPy's or CuPy's products and a few dense rows at a time."""

from covey._backend.arrays import Array, blocks, place_of
from covey._backend.memory import rows_within_budget
from covey._backend.operations import list_sums
from covey._backend.sparse import SparseMatrix, repeated
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded
from covey.kernels._tiers import tier_at


def sparse_products(rows: SparseMatrix, others: Encoded | SparseMatrix) -> Array:
    xp = place_of(rows).xp
    left = rows.with_data(xp.astype(rows.data, xp.float64)).tocsr()
    if isinstance(others, SparseMatrix):
        product = left @ others.with_data(xp.astype(others.data, xp.float64)).tocsr()
        # CuPy's `toarray` would first sort the cells, in case any were repeated.
        return SparseMatrix(product.data, product.indices, product.indptr, others.columns).dense()
    return left @ xp.astype(others.rows.values, xp.float64, copy=False).T


def sparse_dots(rows: SparseMatrix, table: Array, chosen: Array) -> Array:
    place = place_of(rows)
    xp, owners = place.xp, repeated(place.arange(rows.shape[0]), rows.starts)
    cells = xp.take(chosen * rows.columns, owners) + rows.indices
    return list_sums(xp.take(xp.reshape(table, (-1,)), cells) * rows.data, rows.starts, owners)


def sparse_paired(queries: Rows, points: Rows, first: Array, second: Array) -> Array:
    place = queries.place
    out = place.empty(first.shape[0], place.xp.float64)
    for block in blocks(first.shape[0], rows_within_budget(place, 16 * queries.columns, 1 << 16)):
        sides = queries[first[block]], points[second[block]]
        x, y = (Rows(side.values.dense(), side.metric, side.extra) for side in sides)
        each = place.arange(len(x))
        out[block] = tier_at(place).paired(x, y, each, each)
    return out
