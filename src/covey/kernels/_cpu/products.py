"""Each row's products with a few vectors. BLAS would round a row differently by where in the matrix
it stands, and so by how the rows were cut into blocks."""

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import frozen, kernel, summing
from covey.kernels._cpu.store import workers

_CACHED_CELLS = 1 << 15


def row_products(values: HostArray, others: HostArray) -> HostArray:
    (count, columns), others = values.shape, frozen(others.astype(np.float64, copy=False))
    out, threads = np.empty((count, len(others))), workers(8 * count * columns * len(others))
    height = max(_CACHED_CELLS // columns, 16)

    def fill(rows: slice) -> None:
        size = rows.stop - rows.start
        for part in blocks(size, size if values.flags.c_contiguous else height):
            _products(frozen(values[rows][part]), others, out[rows][part])

    parallel_map(fill, blocks(count, min(-(-count // threads), 256 * height)), threads)
    return out


@kernel
def _products(values: HostArray, others: HostArray, out: HostArray) -> None:
    for row in range(values.shape[0]):
        for other in range(others.shape[0]):
            out[row, other] = _dot(values[row], others[other])


@summing
def _dot(first: HostArray, second: HostArray) -> float:
    total = 0.0
    for column in range(first.size):
        total += first[column] * second[column]
    return total
