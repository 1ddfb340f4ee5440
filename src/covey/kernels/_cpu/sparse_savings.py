"""`Savings` for sparse rows, under the squared Euclidean metric or cosine.

Either distance is the two rows' *sizes* less their product times their *scales*. A candidate's
distances are kept, so adopting it takes no pass.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import frozen, helper, kernel
from covey.kernels._cpu.lanes import SQUARE, bits, lane_sum, load, lowest_bit, square_zeros, store
from covey.kernels._cpu.sparse import (
    merged_distance,
    operand_of,
    parts_of,
    product_with,
    times_columns,
)
from covey.kernels._cpu.sparse_sums import sparse_squares
from covey.kernels._cpu.tiles import compiled
from covey.kernels._cpu.vectors import maximum
from covey.kernels._cpu.work import workers
from covey.kernels._formulas import CANCELLED
from covey.kernels._rows import Rows

_SEEDS_TO_TRANSPOSE = 4


class SparseSavings:
    def __init__(self, rows: Rows, weights: HostArray | None, first: int, seeds: int) -> None:
        """For few `seeds`, a candidate takes a pass over all cells. Otherwise it meets only the
        rows that share a column with it, which must first be transposed."""
        values, count = rows.values, len(rows)
        self._by_pass = seeds <= _SEEDS_TO_TRANSPOSE and rows.columns <= values.data.size
        columns = values if self._by_pass else values.transposed()
        self._sets = compiled(rows.metric), operand_of(rows), parts_of(columns)
        # The padding has no weight.
        self._table = table = np.zeros((4, SQUARE * -(-count // SQUARE)))
        self.closest, own_weights, sizes, scales = table[:, :count]
        own_weights[:] = 1.0 if weights is None else weights
        if rows.metric.name == "cosine":
            sizes[:], self._factor = 0.5, 1.0
            np.divide(1.0, rows.extra, out=scales, where=rows.extra > 0)
        else:
            sizes[:], scales[:], self._factor = sparse_squares(values), 1.0, 2.0
        self._width, self._work = rows.columns, 16 * count + 8 * values.data.size * self._by_pass
        self._lines, self._measured = table[:0], list[int]()
        self.closest[:] = np.inf
        self.adopt(first)

    def of(self, candidates: HostArray) -> HostArray:
        gains, candidates = np.empty(len(candidates)), frozen(candidates)
        if len(self._lines) < len(gains):
            self._lines = np.zeros((len(gains), self._table.shape[1]))
        self._measured = candidates.tolist()

        def measure(some: slice) -> None:
            spread, out = np.zeros(self._width * self._by_pass), (self._lines[some], gains[some])
            _measure(self._sets, self._table, self._factor, spread, candidates[some], *out)

        threads = workers(self._work * len(gains))
        parallel_map(measure, blocks(len(gains), -(-len(gains) // threads)), threads)
        return gains

    def adopt(self, seed: int) -> None:
        if seed not in self._measured:
            self.of(np.array([seed]))
        line = self._lines[self._measured.index(seed), : len(self.closest)]
        np.minimum(self.closest, line, out=self.closest)


@kernel
def _measure(
    sets: Any,
    table: HostArray,
    factor: float,
    spread: HostArray,
    candidates: HostArray,
    lines: HostArray,
    gains: HostArray,
) -> None:
    metric, rows, columns = sets
    closest, weights, sizes, scales = table[0], table[1], table[2], table[3]
    count, zero = rows[2].size - 1, square_zeros()
    for slot in range(candidates.size):
        own, line, total = candidates[slot], lines[slot], zero
        if spread.size:
            _with_all(rows[:3], own, spread, line[:count])
        else:
            times_columns(rows[:3], own, columns, False, line)
        for start in range(0, line.size, SQUARE):
            both, scale = load(sizes, start, zero) + sizes[own], load(scales, start, zero)
            estimates = both - load(line, start, zero) * scale * (factor * scales[own])
            store(line, start, estimates)
            # Two zero rows have no scales, and under cosine they are at 0.
            unsure = bits((estimates < both * CANCELLED) | (scale + scales[own] <= 0.0))
            while unsure:
                row, unsure = min(start + lowest_bit(unsure), count - 1), unsure & (unsure - 1)
                line[row] = merged_distance(metric, rows, own, rows, row)
            saved = maximum(load(closest, start, zero) - load(line, start, zero), 0.0)
            total = total + saved * load(weights, start, zero)
        gains[slot] = lane_sum(total)


@helper
def _with_all(rows: Any, own: int, spread: HostArray, line: HostArray) -> None:
    """One row's products, by way of a dense copy in `spread`, which is left as zeros."""
    data, indices, starts = rows
    for cell in range(starts[own], starts[own + 1]):
        spread[indices[cell]] = data[cell]
    for row in range(line.size):
        line[row] = product_with(rows, row, spread)
    for cell in range(starts[own], starts[own + 1]):
        spread[indices[cell]] = 0.0
