"""Passes of coordinate ascent on a linear support vector machine's dual (Hsieh et al. 2008)."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.operations import owners
from covey._backend.sparse import SparseMatrix, filled_share
from covey.kernels._cpu.jit import frozen, inline, kernel
from covey.kernels._cpu.lanes import PANEL_BYTES, lane_sum, load, to_float64, zeros_for
from covey.kernels._cpu.products import row_products
from covey.kernels._cpu.sparse import sparse_dots

_LANES, _NO_COLUMNS = PANEL_BYTES // 8, np.empty(0, np.int32)
_MOST_FILLED = 0.1  # rows with a smaller share of cells that are not 0 are made sparse


class DualRows:
    """A table and a constant column, packed once for any number of passes."""

    def __init__(self, values: HostArray, constant: float) -> None:
        values, self._constant = frozen(values), float(constant)
        self.shape = count, columns = values.shape
        self.sparse = filled_share(values) <= _MOST_FILLED
        self._rows: Any = values
        if self.sparse:
            self._rows = rows = SparseMatrix.from_dense(values)
            cells = data, _, starts = rows.data, rows.indices, rows.starts
            squares = np.bincount(owners(starts), np.square(data, dtype=np.float64), count)
        else:  # a dense row lists no columns
            cells = values.reshape(-1), _NO_COLUMNS, columns * np.arange(count + 1)
            squares = np.einsum("ij,ij->i", values, values, dtype=np.float64)
        self._cells, self._squares = tuple(map(frozen, cells)), squares + constant**2

    def times(self, weights: HostArray) -> HostArray:
        rows, slopes, shift = self._rows, weights[None, :-1], self._constant * weights[-1]
        if self.sparse:
            return sparse_dots(rows, slopes, np.zeros(rows.shape[0], np.int64)) + shift
        return row_products(rows, slopes)[:, 0] + shift

    def ascend(
        self, terms: HostArray, order: HostArray, duals: HostArray, weights: HostArray
    ) -> float:
        """Move each row's dual in `order` to its best value, and `weights` with it, in place. A
        row's `terms` are its sign, its loss's curvature and its dual's cap. Returns what the dual
        objective gained."""
        return _ascend(self._cells, self._squares, self._constant, terms, order, duals, weights)


@inline
def _score(cells: HostArray, columns: HostArray, weights: HostArray) -> float:
    sums, whole = zeros_for(weights), 0 if columns.size else cells.size - cells.size % _LANES
    for start in range(0, whole, _LANES):
        sums = sums + to_float64(load(cells, start, sums)) * load(weights, start, sums)
    score = lane_sum(sums)
    for cell in range(whole, cells.size):
        score += cells[cell] * weights[columns[cell] if columns.size else cell]
    return score


@inline
def _add(cells: HostArray, columns: HostArray, factor: float, weights: HostArray) -> None:
    for cell in range(columns.size):
        weights[np.uint32(columns[cell])] += factor * cells[cell]
    for cell in range(0 if columns.size else cells.size):
        weights[cell] += factor * cells[cell]


@kernel
def _ascend(
    rows: Any,
    squares: HostArray,
    constant: float,
    terms: HostArray,
    order: HostArray,
    duals: HostArray,
    weights: HostArray,
) -> float:
    (data, indices, starts), gain = rows, 0.0
    for row in order:
        sign, softness, cap = terms[0, row], terms[1, row], terms[2, row]
        cells, columns = data[starts[row] : starts[row + 1]], indices[starts[row] : starts[row + 1]]
        score = _score(cells, columns, weights) + constant * weights[-1]
        slope, bend = 1.0 - sign * score - softness * duals[row], squares[row] + softness
        moved = min(max(duals[row] + slope / bend, 0.0), cap)  # a row of zeros goes to its cap
        step = moved - duals[row]
        if step != 0:
            duals[row], gain = moved, gain + step * (slope - step * bend / 2)
            _add(cells, columns, step * sign, weights)
            weights[-1] += step * sign * constant
    return gain
