"""The nearest of a few centres, from rows as they are stored.

Such a job takes as long as reading the rows once, so it can afford no pass to check or encode them.
Squared differences have one sign, so their sum keeps its relative accuracy in any order.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import frozen, kernel
from covey.kernels._cpu.lanes import PANEL_BYTES, bits, count_bits, lane_sum, load, zeros_for
from covey.kernels._cpu.store import workers
from covey.kernels._cpu.vectors import where

_LEAST, _MOST = 1e-25, 1e25  # between these, nothing that matters overflows or vanishes


def nearest_unencoded(values: HostArray, centers: HostArray) -> HostArray:
    """-1 for a row that is too close to call, or that has a value out of the ordinary."""
    (count, columns), labels = values.shape, np.empty(len(values), np.int32)
    margin = 1 + 1.25 * (columns + 4) * float(np.finfo(values.dtype).eps)
    lanes, threads = PANEL_BYTES // values.itemsize, workers(count * columns * (len(centers) + 2))
    padded = np.zeros((-(-len(centers) // 4) * 4 + 1, -(-columns // lanes) * lanes), values.dtype)
    padded[:-1] = np.inf  # spare centres never win
    padded[: len(centers)], padded[-1, :columns] = 0, 1  # the last row marks the real columns
    with np.errstate(over="ignore"):
        padded[: len(centers), :columns] = centers
    # Rounding a centre changes a distance by no more than it moves the centre.
    moved = 2.01 * float(np.linalg.norm(padded[: len(centers), :columns] - centers, axis=1).max())
    # A row's last load runs on into later rows, so those at the end are not read.
    safe, values = max(0, count - lanes), frozen(values)
    parts = blocks(safe, min(-(-safe // (4 * threads)), (1 << 26) // columns))
    parallel_map(
        lambda rows: _label(values[rows], padded, (margin, moved), labels[rows]), parts, threads
    )
    labels[safe:] = -1
    return labels


@kernel
def _label(values: HostArray, centers: HostArray, margins: Any, labels: HostArray) -> None:
    zero, (count, width) = zeros_for(values), centers.shape
    lanes = count_bits(bits(zero <= 0.0))
    for row in range(values.shape[0]):
        best, second, label = np.inf, np.inf, 0
        for first in range(0, count - 1, 4):
            w = x = y = z = zero
            for column in range(0, width, lanes):
                real = load(centers, (count - 1) * width + column, zero) > 0.0
                at = first * width + column
                value = where(real, load(values, row * values.shape[1] + column, zero), zero)
                a, b = value - load(centers, at, zero), value - load(centers, at + width, zero)
                c = value - load(centers, at + 2 * width, zero)
                d = value - load(centers, at + 3 * width, zero)
                w, x, y, z = w + a * a, x + b * b, y + c * c, z + d * d
            squares = lane_sum(w), lane_sum(x), lane_sum(y), lane_sum(z)
            for i in range(4):
                label = first + i if squares[i] < best else label
                best, second = min(best, squares[i]), min(second, max(best, squares[i]))
        # A NaN is never the best.
        reach = np.sqrt(max(best, _LEAST)) * margins[0] + margins[1]
        labels[row] = label if best < _MOST and reach * reach < second else -1
