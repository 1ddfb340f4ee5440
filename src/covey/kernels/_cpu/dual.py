"""Sequential minimal optimisation of a support vector machine's dual, on a small working set.

Pairs are chosen by second-order information: Fan, Chen and Lin (2005), JMLR 6.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import helper, inline, kernel

_FLAT = 1e-12  # stands in for a curvature that is not positive
_SPARE_WORK = 100_000  # steps times rows


def optimise_pairs(
    gram: HostArray,
    sets: tuple[HostArray, HostArray],
    state: HostArray,
    tol: float,
    most: int,
    finish: bool,
) -> HostArray:
    (numbers, starts), steps = sets, np.empty(len(sets[1]) - 1, np.int64)
    largest = int(np.diff(starts).max())
    own = np.empty(largest**2 if len(steps) > 1 else 0)
    scratch, spare = np.empty((4, largest)), _SPARE_WORK * finish
    arrays = gram.reshape(-1), own, scratch, scratch[1].view(np.int64)
    _optimise_each(arrays, len(gram), numbers, starts, state, tol, most, spare, steps)
    return steps


@kernel
def _optimise_each(
    arrays: Any,
    side: int,
    numbers: HostArray,
    starts: HostArray,
    state: HostArray,
    tol: float,
    most: int,
    spare_work: int,
    steps: HostArray,
) -> None:
    whole, part, scratch, bits = arrays
    for problem in range(steps.size):
        span, gram = slice(starts[problem], starts[problem + 1]), part if part.size else whole
        own, duals, slopes = numbers[span], state[2, span], state[3, span]
        count, vectors = own.size, (state[0, span], state[1, span], duals, slopes)
        for k in range(count if part.size else 0):
            source, line = whole[own[k] * side :], part[k * count :]
            for other in range(count):
                line[other] = source[np.uint64(own[other])]
        for k in range(count):
            scratch[0, k] = gram[k * count + k]
        steps[problem] = _optimise(gram, vectors, tol, most, scratch, bits[:count])
        for k in range(count):
            scratch[2, k], scratch[3, k] = duals[k], slopes[k]
        spare = min(most - steps[problem], spare_work // count)
        if _optimise(gram, vectors, tol * 1e-9, spare, scratch, bits[:count]) == spare:
            for k in range(count):  # halfway, it may be outside `tol` again
                duals[k], slopes[k] = scratch[2, k], scratch[3, k]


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


@helper
def _optimise(
    gram: HostArray, vectors: Any, tol: float, most: int, scratch: HostArray, bits: HostArray
) -> int:
    (lows, highs, duals, slopes), diagonal, merits = vectors, scratch[0], scratch[1]
    count = duals.size
    for done in range(most):
        for k in range(count):
            merits[k] = slopes[k] - (0.0 if duals[k] < highs[k] else np.inf)
        up = _largest(bits)
        row, top, own, violations = gram[up * count :], merits[up], diagonal[up], 0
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
        other = gram[down * count :]
        for k in range(count):
            slopes[k] -= step * (row[k] - other[k])
    return most
