"""`_screens.Bounds` on lanes. Kernels take the bounds as a plain tuple, which Numba types fast."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import inline
from covey.kernels._cpu.lanes import bits, lesser_half, to_float
from covey.kernels._cpu.vectors import maximum, sqrt


@inline
def of_query(bounds: Any, query: int) -> Any:
    """From `Screen.own_bounds`."""
    root, blur, relative, errors, unit, power = bounds
    return root, blur, relative, errors[query], unit, power


@inline
def least_length(score: Any, bounds: Any) -> Any:
    root, blur, relative, error, _, _ = bounds
    length = maximum(to_float(score) - blur, 0.0)
    return maximum((sqrt(length) if root == 2 else length) * (1 - relative) - error, 0.0)


@inline
def greatest_length(score: Any, bounds: Any) -> Any:
    root, blur, relative, error, _, _ = bounds
    length = to_float(score) + blur
    return (sqrt(length) if root == 2 else length) * (1 + relative) + error


@inline
def greatest_score(length: float, bounds: Any) -> float:
    """Of any pair that is at most `length` apart, with room for rounding to the score's type."""
    root, blur, relative, error, _, _ = bounds
    length = (length + error) * (1 + 2 * relative)
    return (length * length if root == 2 else length) + blur


@inline
def score_limit(distance: float, bounds: Any, worst: float) -> float:
    """`Bounds.ceiling` of one distance."""
    unit, power = bounds[4], bounds[5]
    length = (np.sqrt(distance) if power == 2 else distance) * unit
    return min(greatest_score(length, bounds), worst)


@inline
def any_within(tile: Any, limits: HostArray, row: int) -> bool:
    """Whether a query from `row` on has a score within its limit."""
    hit = lesser_half(tile[0]) <= limits[np.uint64(row)]
    for r in range(1, len(tile)):
        hit = hit | (lesser_half(tile[r]) <= limits[np.uint64(row + r)])
    return bits(hit) != 0
