"""Tiles from a sparse product and the rows' norms: lower bounds, or estimates.

A Manhattan distance expands as a squared one does: it is the two rows' lengths less twice their
*overlap*, which is the lesser magnitude in each column where both have the same sign.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

from covey._backend.arrays import (
    HOST,
    Array,
    blocks,
)
from covey._backend.memory import rows_within_budget
from covey._backend.sparse import SparseMatrix
from covey.kernels._formulas import CANCELLED, SMALL_COSINE, product_doubt
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Screen, exact_screen
from covey.kernels._tiers import tier_at

BY_PRODUCT = ("euclidean", "sqeuclidean", "cosine")
_SPAN_CELLS = 1 << 20
HOST_TILE, DEVICE_TILE = 1 << 17, 1 << 25  # pairs


def expands(rows: Rows) -> bool:
    """Whether tiles are estimates. If not, they are the definition's."""
    metric = rows.metric
    if metric.name == "manhattan":
        return metric.weights is None and hasattr(tier_at(rows.place), "sparse_overlaps")
    return metric.name in BY_PRODUCT


class Operand:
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
    def table(self) -> Array:
        """Dense rows, weighted and in float64."""
        rows, weights = self.rows, self.rows.metric.weights
        table = rows.xp.astype(rows.values, rows.xp.float64, copy=False)
        return table if weights is None else table * rows.place.put(weights)

    @functools.cached_property
    def columns(self) -> Encoded | SparseMatrix:
        """The rows weighted, as the right side of a product."""
        rows, xp, weights = self.rows, self.rows.xp, self.rows.metric.weights
        if rows.metric.name == "manhattan":
            return self.exact.values.transposed()
        if not rows.sparse:
            plain = Rows(self.table, rows.metric).squared()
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
        weights = None if rows.metric.weights is None else place.put(rows.metric.weights)
        if rows.sparse and weights is None and hasattr(tier := tier_at(place), "sparse_squares"):
            return tier.sparse_squares(rows.values)
        if not rows.sparse:
            cells = (
                self.table if weights is None else xp.astype(rows.values, xp.float64, copy=False)
            )
            return xp.einsum("ij,ij->i", cells, self.table)
        cells = xp.astype(rows.values.data, xp.float64, copy=False)
        return self._row_sums(cells * cells, weights)

    @functools.cached_property
    def sizes(self) -> Array:
        """Each row's distance from 0, squared unless it is Manhattan."""
        if self.rows.metric.name != "manhattan":
            return self.squares
        return self._row_sums(abs(self.exact.values.data), None)

    def _row_sums(self, cells: Array, weights: Array | None) -> Array:
        rows, place, xp = self.exact, self.rows.place, self.rows.xp
        table = place.full(rows.columns, 1.0, xp.float64) if weights is None else weights
        firsts = place.full(len(rows), 0, xp.int64)
        return tier_at(place).sparse_dots(rows.values.with_data(cells), table[None, :], firsts)

    @functools.cached_property
    def inverse_norms(self) -> Array:
        xp, norms = self.rows.xp, self.rows.extra
        return 1 / xp.where(norms > 0, norms, math.inf)


def span_rows(screen: Screen, rows: Rows, pieces: int) -> int:
    # Each span's transpose has a start for every column, so a span should have more cells.
    cells = max(rows.values.cells_per_row, 1)
    most = max(int(max(_SPAN_CELLS, rows.columns) / cells), 1)
    return (
        min(most, 1 << 16, -(-len(rows) // pieces))
        if rows.place is HOST
        else min(len(rows), 1 << 20)
    )


def encode(screen: Screen, rows: Rows) -> Encoded:
    return Encoded(rows, Operand(rows), None)


def doubt_of(rows: Rows) -> float:
    return product_doubt(int(rows.xp.max(rows.values.counts)), rows.columns)


def _repays_columns(x: Operand, y: Operand) -> bool:
    """Whether products with dense rows gain more than transposing those into panels takes."""
    cells, count = x.rows.values.data.shape[0], len(y.rows)
    padded = 8 * -(-count // 8)
    return bool(cells * count > padded * (0.4 * cells + 3 * y.rows.columns))


def _tile_blocks(x: Operand, y: Operand) -> Iterator[slice]:
    place, width = x.rows.place, len(y.rows)
    most = max(1, (HOST_TILE if place is HOST else DEVICE_TILE) // width)
    return blocks(len(x.rows), rows_within_budget(place, 64 * width, most))


def _product_tiles(x: Operand, y: Operand) -> Iterator[tuple[slice, Array]]:
    """For each block of `x`, its products or overlaps with `y`."""
    tier: Any = tier_at(x.rows.place)
    overlaps = x.rows.metric.name == "manhattan"
    product = tier.sparse_overlaps if overlaps else tier.sparse_products
    as_they_are = not (overlaps or y.rows.sparse or _repays_columns(x, y))
    by_lines = as_they_are and getattr(tier, "sparse_times_lines", None)
    for block in _tile_blocks(x, y):
        some = x.rows.values[block]
        yield block, by_lines(some, y.table) if by_lines else product(some, y.columns)


def bound_tiles(x: Operand, y: Operand, doubt: float) -> Iterator[tuple[slice, Array]]:
    """For each block of `x`, its distances to `y`: squared if Euclidean, and less the `doubt`."""
    place, xp, name, width = x.rows.place, x.rows.xp, x.rows.metric.name, len(y.rows)
    if not expands(x.rows):
        for block in _tile_blocks(x, y):
            pairs = place.arange(block.start * width, block.stop * width)
            tile = tier_at(place).sparse_paired(x.rows, y.exact, pairs // width, pairs % width)
            yield block, xp.reshape(tile, (-1, width))
        return
    for block, tile in _product_tiles(x, y):
        if name == "cosine":
            tile *= y.inverse_norms
            tile *= -x.inverse_norms[block, None]
            tile += 1 - 2 * doubt
            if xp.any(empty := x.rows.extra[block] == 0):
                tile[empty[:, None] & (y.rows.extra == 0)] = 0.0
        else:
            tile *= -2.0
            tile += y.sizes * (1 - doubt)
            tile += x.sizes[block, None] * (1 - doubt)
        yield block, tile


def finished(x: Operand, y: Operand, first: Array, second: Array, estimates: Array) -> Array:
    """Estimates as distances. Those that cancellation has robbed of their digits are measured."""
    xp, name = x.rows.xp, x.rows.metric.name
    if not expands(x.rows):
        return estimates
    least = SMALL_COSINE if name == "cosine" else (x.sizes[first] + y.sizes[second]) * CANCELLED
    if xp.any(small := estimates < least):
        pairs = (side[small] for side in xp.broadcast_arrays(first, second))
        measured = tier_at(x.rows.place).sparse_paired(x.rows, y.exact, *pairs)
        estimates[small] = measured * measured if name == "euclidean" else measured
    return xp.sqrt(estimates) if name == "euclidean" else estimates
