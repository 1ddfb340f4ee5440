"""Passes of coordinate ascent on a linear support vector machine's dual (Hsieh et al. 2008)."""

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import frozen, kernel
from covey.kernels._cpu.lanes import PANEL_BYTES, lane_sum, load, to_float64, zeros_for

_LANES = PANEL_BYTES // 8


def ascend(
    values: HostArray,
    constant: float,
    terms: HostArray,
    order: HostArray,
    duals: HostArray,
    weights: HostArray,
) -> float:
    return _ascend(frozen(values), float(constant), terms, order, duals, weights)


@kernel
def _ascend(
    values: HostArray,
    constant: float,
    terms: HostArray,
    order: HostArray,
    duals: HostArray,
    weights: HostArray,
) -> float:
    columns, zero, gain = values.shape[1], zeros_for(weights), 0.0
    whole = columns - columns % _LANES
    for row in order:
        sign, square, softness, cap = terms[0, row], terms[1, row], terms[2, row], terms[3, row]
        sums = zero
        for column in range(0, whole, _LANES):
            cells = to_float64(load(values, row * columns + column, zero))
            sums = sums + cells * load(weights, column, zero)
        score = lane_sum(sums) + constant * weights[columns]
        for column in range(whole, columns):
            score += values[row, column] * weights[column]
        slope, bend = 1.0 - sign * score - softness * duals[row], square + softness
        moved = min(max(duals[row] + slope / bend, 0.0), cap)  # a row of zeros goes to its cap
        step = moved - duals[row]
        if step != 0:
            duals[row], gain = moved, gain + step * (slope - step * bend / 2)
            for cell in range(np.uint64(columns)):
                weights[cell] += step * sign * values[row, cell]
            weights[columns] += step * sign * constant
    return gain
