"""Each row's products with a few vectors, added from the first column to the last.

BLAS would round a row differently by where it stands, and so by how the rows were cut into blocks.
"""

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import flat, frozen, kernel
from covey.kernels._cpu.store import store
from covey.kernels._cpu.work import workers
from covey.kernels._metric import Metric
from covey.kernels._rows import Rows
from covey.kernels._screens import exact_screen

_FEW_VECTORS, _ROWS_AT_ONCE, _CELLS_AT_ONCE = 3, 2048, 1 << 17


def row_products(values: HostArray, others: HostArray) -> HostArray:
    (count, columns), others = values.shape, frozen(others.astype(np.float64, copy=False))
    if len(others) > _FEW_VECTORS:
        metric, out = Metric("product", columns), np.empty((count, len(others)))
        store(exact_screen(metric), Rows(values, metric), Rows(others, metric), out)
        return out
    out, threads = np.zeros((len(others), count)), workers(4 * count * columns)

    def fill(rows: slice) -> None:
        if values.flags.c_contiguous:
            _add_by_row(frozen(values), rows.start, rows.stop, others, out)
        elif values.strides[0] == values.itemsize:
            cells, (_, step) = flat(values[rows])
            _add_by_column(cells, step, rows.start, rows.stop, others, out)
        else:
            for part in blocks(rows.stop - rows.start, _CELLS_AT_ONCE // columns):
                out[:, rows][:, part] = row_products(frozen(values[rows][part]), others).T

    parallel_map(fill, blocks(count, min(-(-count // threads), (1 << 26) // columns)), threads)
    return out.T


@kernel
def _add_by_row(
    values: HostArray, start: int, stop: int, others: HostArray, out: HostArray
) -> None:
    # Four rows at a time, so that no sum waits for its own last addition.
    for row in range(start, stop, 4):
        b, c, d = min(row + 1, stop - 1), min(row + 2, stop - 1), min(row + 3, stop - 1)
        for other in range(others.shape[0]):
            w = x = y = z = 0.0
            for column in range(np.uint64(values.shape[1])):
                factor = others[other, column]
                w, x = w + factor * values[row, column], x + factor * values[b, column]
                y, z = y + factor * values[c, column], z + factor * values[d, column]
            out[other, row], out[other, b], out[other, c], out[other, d] = w, x, y, z


@kernel
def _add_by_column(
    table: HostArray, step: int, start: int, stop: int, others: HostArray, out: HostArray
) -> None:
    for first in range(start, stop, _ROWS_AT_ONCE):
        rows = slice(first, min(first + _ROWS_AT_ONCE, stop))
        for column in range(others.shape[1]):
            cells = table[column * step + first - start :]
            for other in range(others.shape[0]):
                totals = out[other, rows]
                factor = others[other, column]
                for row in range(np.uint64(totals.size)):
                    totals[row] += factor * cells[row]
