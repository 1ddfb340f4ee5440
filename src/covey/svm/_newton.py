"""A linear support vector machine by Newton's method on the primal.

Both losses are solved as one problem, in which a row pushes on the weights with the force
``clip(shift + stiffness * (1 - margin), 0, cap)``. With no shift and no cap that is the squared
hinge (Keerthi and DeCoste 2005). The hinge is a sequence of such problems, each shifted by the last
one's forces: an augmented Lagrangian method (Yan and Li 2020). The forces are feasible dual
variables, so the duality gap bounds the objective's error.
"""

import math
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import Array, HostArray, namespace
from covey._backend.threads import serial_blas
from covey.svm._design import Design
from covey.svm._steps import Steps

_WHOLE_STEPS = 20


class Fit(NamedTuple):
    weights: HostArray  # the last is the constant column's
    objective: float
    steps: int
    converged: bool


def _step_length(
    pressures: Array,
    change: Array,
    stiffness: Array,
    caps: Array,
    weights: HostArray,
    step: HostArray,
    descent: HostArray,
) -> float:
    """Where the objective is least along a step, by which the margins `change`. Its slope is
    piecewise linear and rising, so Newton's method finds it, with bisection as a safeguard."""
    xp, rate = namespace(change), stiffness * change
    along, size = float(weights @ step), float(step @ step)
    # No slope rises faster than if all rows pressed. On huge columns that is a minute length.
    low = max(float(descent @ step), 0.0) / (size + float(rate @ change))
    high, length = np.inf, 1.0
    for _ in range(40):
        pressed = pressures - length * rate
        forces = xp.minimum(xp.maximum(pressed, 0.0), caps)
        slope = along + length * size - float(forces @ change)
        bend = size + float(xp.astype(forces == pressed, xp.float64) @ (rate * change))
        low, high = (length, high) if slope < 0 else (low, length)
        if abs(slope) <= 1e-3 * bend * length:
            return length
        length -= slope / bend
        length = length if low < length < high else math.sqrt(low * high)
    return low


def solve(design: Design, signs: Array, costs: Array, squared: bool, tol: float, most: int) -> Fit:
    """Minimise ``|w|^2 / 2 + sum(costs * loss(signs * (x . w)))`` to within a share `tol`."""
    xp, weights, steps = namespace(costs), np.zeros(design.values.shape[1] + 1), Steps(design)
    slack, shift = xp.ones_like(costs), xp.zeros_like(costs)
    stiffness, caps = (2 * costs, xp.full_like(costs, xp.inf)) if squared else (costs, costs)
    best = np.inf, weights  # where rounding stops the descent, later steps can be worse
    with serial_blas():
        for done in range(most + 1):
            pressures = shift + stiffness * slack
            forces = xp.minimum(xp.maximum(pressures, 0.0), caps)
            pull, losses = design.combined(forces * signs), xp.maximum(slack, 0.0)
            penalty = float(costs @ (losses * losses if squared else losses))
            objective, descent = weights @ weights / 2 + penalty, pull - weights
            best = (objective, weights) if objective < best[0] else best
            # The duality gap is |descent|^2 / 2, plus for the hinge how far the forces are from
            # its corner. Rounding can hold the first up on huge columns; Newton's own estimate of
            # what is left to gain then takes its place.
            inner, outer = (
                descent @ descent / 2,
                0.0 if squared else penalty - float(forces @ slack),
            )
            if inner > outer and inner + outer > tol * objective:
                curvature = xp.where((pressures > 0) & (pressures < caps), stiffness, 0.0)
                step = steps.solve(curvature, descent)
                inner = min(inner, 1e4 * abs(descent @ step))
            if inner + outer <= tol * objective:
                return Fit(weights, float(objective), done, True)
            if inner <= outer:
                shift, stiffness = forces, 3 * stiffness
                continue
            change = signs * design.times(step)
            # With more columns than rows, whole steps find the rows on the margin in a few tries.
            bold = squared and steps.wide and done < _WHOLE_STEPS
            length = (
                1.0
                if bold
                else _step_length(pressures, change, stiffness, caps, weights, step, descent)
            )
            weights, slack = weights + length * step, slack - length * change
    return Fit(best[1], float(best[0]), most, False)
