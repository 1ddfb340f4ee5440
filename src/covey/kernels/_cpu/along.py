"""Products of a few lines with a few others, where the lanes run along the lines."""

from typing import Any

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import inline
from covey.kernels._cpu.lanes import load
from covey.kernels._cpu.vectors import multiply_add


@inline
def four_by_three(
    sums: Any, left: HostArray, own: int, right: HostArray, at: int, width: int
) -> Any:
    """Add one register's worth to the `sums` of four lines of `left` with three of `right`. The
    first lines' cells are at `own` and `at`, and each next line's are `width` further."""
    (w, x, y, z), model = sums, sums[0][0]
    a, b = load(right, at, model), load(right, at + width, model)
    three = a, b, load(right, at + 2 * width, model)
    return (
        _added(w, load(left, own, model), three),
        _added(x, load(left, own + width, model), three),
        _added(y, load(left, own + 2 * width, model), three),
        _added(z, load(left, own + 3 * width, model), three),
    )


@inline
def _added(totals: Any, value: Any, others: Any) -> Any:
    return (
        multiply_add(value, others[0], totals[0]),
        multiply_add(value, others[1], totals[1]),
        multiply_add(value, others[2], totals[2]),
    )
