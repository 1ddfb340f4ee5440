"""Sequential minimal optimisation of a support vector machine's dual, on a small working set.

Pairs are chosen by second-order information: Fan, Chen and Lin (2005), JMLR 6.
"""

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import inline, kernel

_FLAT = 1e-12  # stands in for a curvature that is not positive


def optimise_pairs(
    gram: HostArray, bounds: HostArray, duals: HostArray, slopes: HostArray, tol: float, most: int
) -> int:
    scratch = np.empty((2, len(duals)))
    scratch[0] = gram.diagonal()
    return _optimise(gram, bounds, duals, slopes, tol, most, scratch, scratch[1].view(np.int64))


@inline
def _rank(bits: int) -> int:
    """An integer that is ordered as the float with these bits is."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@inline
def _largest(bits: HostArray) -> int:
    """The position of the first largest float. LLVM vectorises a maximum only of integers."""
    largest, first = _rank(bits[0]), bits.size
    for index in range(bits.size):
        largest = max(largest, _rank(bits[index]))
    largest = _rank(largest)
    for index in range(bits.size):
        first = min(first, index if bits[index] == largest else bits.size)
    return first


@kernel
def _optimise(
    gram: HostArray,
    bounds: HostArray,
    duals: HostArray,
    slopes: HostArray,
    tol: float,
    most: int,
    scratch: HostArray,
    bits: HostArray,
) -> int:
    lows, highs, diagonal, merits = bounds[0], bounds[1], scratch[0], scratch[1]
    count = duals.size
    for done in range(most):
        for k in range(count):
            merits[k] = slopes[k] - (0.0 if duals[k] < highs[k] else np.inf)
        up = _largest(bits)
        row, top, own, violations = gram[up], merits[up], diagonal[up], 0
        for k in range(count):
            gap, curvature = top - slopes[k], own + diagonal[k] - 2.0 * row[k]
            gap = gap if (duals[k] > lows[k]) & (gap > 0.0) else 0.0
            merits[k] = gap * gap / (curvature if curvature > _FLAT else _FLAT)
            violations += gap >= tol
        if not violations:
            return done
        down = _largest(bits)
        room_up, room_down = highs[up] - duals[up], duals[down] - lows[down]
        curvature = max(own + diagonal[down] - 2.0 * row[down], _FLAT)
        step = min((top - slopes[down]) / curvature, room_up, room_down)
        duals[up] = highs[up] if step == room_up else duals[up] + step
        duals[down] = lows[down] if step == room_down else duals[down] - step
        other = gram[down]
        for k in range(count):
            slopes[k] -= step * (row[k] - other[k])
    return most
