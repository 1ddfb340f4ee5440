"""Dense linear algebra on tall matrices, a block of rows at a time.

On the host a block fits in a core's cache, so float32 rows are widened at little cost, and threads
take different blocks. Blocks depend on the matrix's shape alone and are combined in order, so the
result does not depend on the threads or the budget.
"""

import functools
from collections.abc import Callable

from covey._backend.arrays import HOST, Array, Place, blocks, place_of
from covey._backend.memory import rows_within_budget
from covey._backend.threads import parallel_map, serial_blas, thread_count
from covey.kernels._tiers import tier_at

_HOST_CELLS, _DEVICE_CELLS = 1 << 17, 1 << 24
_DEAR_PRODUCTS = 2e7


def fold_blocks[Part](
    place: Place,
    shape: tuple[int, int],
    work: Callable[[slice], Part],
    combine: Callable[[Part, Part], Part],
    square: bool = False,
    halve: bool = False,
    copies: bool = True,
) -> Part:
    """`work` on each block of a matrix's rows, combined from first to last.

    `square` says that a part is columns by columns, and so is worth making only from many rows.
    With `halve`, they combine so cheaply that a single dear block is worth sharing out. Work that
    `copies` no block need not fit the cache, and takes larger ones.
    """
    count, columns = shape
    cells = _HOST_CELLS * (1 if copies else 4) if place is HOST else _DEVICE_CELLS
    height = max(cells // columns, 16)
    height = max(height, min(4 * columns, 2048)) if square else height
    dear = square and count * columns**2 > _DEAR_PRODUCTS
    height = min(height, -(-count // 2)) if halve and dear and place is HOST else height
    tasks, part_bytes = list(blocks(count, height)), 8 * columns * (columns if square else 4)
    workers = thread_count() if place is HOST and (dear or count * columns > 2 * _HOST_CELLS) else 1
    workers = rows_within_budget(place, 32 * (height if copies else columns) * columns, workers)
    at_once = rows_within_budget(place, part_bytes, max(4 * workers, (1 << 24) // part_bytes))
    total: list[Part] = []
    with serial_blas():
        for batch in blocks(len(tasks), at_once):
            total = [functools.reduce(combine, total + parallel_map(work, tasks[batch], workers))]
    return total[0]


def linear_map(values: Array, coefficients: Array, intercepts: Array) -> Array:
    """``values @ coefficients + intercepts`` in float64. The values may be in Fortran order."""
    place = place_of(values)
    xp, by_row = place.xp, place.xp.reshape(coefficients, (values.shape[1], -1)).T
    out = tier_at(place).row_products(values, by_row)
    out += intercepts
    return xp.reshape(out, (values.shape[0], *coefficients.shape[1:]))
