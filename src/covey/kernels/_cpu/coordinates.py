"""Passes of coordinate ascent on a linear support vector machine's dual (Hsieh et al. 2008)."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.sparse import SparseMatrix
from covey.kernels._cpu.jit import frozen, inline, kernel
from covey.kernels._cpu.lanes import PANEL_BYTES, lane_sum, load, to_float64, zeros_for

_LANES, _NO_COLUMNS = PANEL_BYTES // 8, np.empty(0, np.int32)


def ascend(
    values: HostArray | SparseMatrix,
    constant: float,
    terms: HostArray,
    order: HostArray,
    duals: HostArray,
    weights: HostArray,
) -> float:
    if isinstance(values, SparseMatrix):
        rows = values.data, values.indices, values.starts
    else:  # a dense row lists no columns
        rows = values.reshape(-1), _NO_COLUMNS, values.shape[1] * np.arange(len(values) + 1)
    return _ascend(tuple(map(frozen, rows)), float(constant), terms, order, duals, weights)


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
    constant: float,
    terms: HostArray,
    order: HostArray,
    duals: HostArray,
    weights: HostArray,
) -> float:
    (data, indices, starts), gain = rows, 0.0
    for row in order:
        sign, square, softness, cap = terms[0, row], terms[1, row], terms[2, row], terms[3, row]
        cells, columns = data[starts[row] : starts[row + 1]], indices[starts[row] : starts[row + 1]]
        score = _score(cells, columns, weights) + constant * weights[-1]
        slope, bend = 1.0 - sign * score - softness * duals[row], square + softness
        moved = min(max(duals[row] + slope / bend, 0.0), cap)  # a row of zeros goes to its cap
        step = moved - duals[row]
        if step != 0:
            duals[row], gain = moved, gain + step * (slope - step * bend / 2)
            _add(cells, columns, step * sign, weights)
            weights[-1] += step * sign * constant
    return gain
