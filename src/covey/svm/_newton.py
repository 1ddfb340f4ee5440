"""Newton's method for a linear support vector machine, on a table of any size, on any device."""

import math
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import Array, HostArray, namespace, place_of, to_host
from covey._backend.threads import serial_blas
from covey.kernels import STIFFENING, newton_descent, tier_at
from covey.svm._design import Design, is_separable
from covey.svm._steps import Steps

_WHOLE_STEPS = 20  # on rows that a plane parts, these find the rows on the margin in a few tries
_NEARLY_SQUARE, _SOFT, _MOST_STAGES = 3, 100.0, 6  # the second is a cost times a squared length
_SMALL_CELLS, _SMALL_SYSTEM = 1 << 17, 1 << 23  # and products to set a system up


class Fit(NamedTuple):
    weights: HostArray  # the last is the constant column's
    objective: float
    steps: int
    converged: bool


def packed_if_small(values: Array, constant: float, costs: Array) -> Any:
    """The rows for `try_compiled`; None if they are too many, or the tier cannot."""
    (count, columns), pack = values.shape, getattr(tier_at(place_of(values)), "SmallPrimal", None)
    small = count * (columns + 8) <= _SMALL_CELLS
    small &= count < columns or count * columns**2 <= _SMALL_SYSTEM
    return pack(values, constant, costs) if pack and small else None


def try_compiled(rows: Any, signs: Array, squared: bool, tol: float, most: int) -> Fit | None:
    """As `solve`; or None, where huge values need its care."""
    found = Fit(*rows.solve(signs, squared, tol, most, _whole_steps(squared, rows.shape)))
    return found if np.isfinite(found.objective) else None


def solve(design: Design, signs: Array, costs: Array, squared: bool, tol: float, most: int) -> Fit:
    """Minimise ``|w|^2 / 2 + sum(costs * loss(signs * (x . w)))`` to within a share `tol`."""
    primal, (count, columns) = _Primal(design, signs, costs, squared), design.values.shape
    whole_steps = _whole_steps(squared and primal.steps.wide, (count, columns))
    with serial_blas():
        early = _ease_in(primal, most) if columns <= count < _NEARLY_SQUARE * columns else 0
        objective, steps, converged = newton_descent(primal, tol, most - early, whole_steps)
    return Fit(primal.kept, float(objective), early + steps, bool(converged))


def _ease_in(primal: "_Primal", most: int) -> int:
    """Where a plane only just parts the rows, stiff ones let each step go but a tiny way. Softer
    problems come first, each solved roughly. Returns the steps that those took."""
    values, costs, steps = primal.design.values, primal.costs, 0
    sample = to_host(values[0 : values.shape[0] : max(1, values.shape[0] // 16), :])
    size = float(np.square(sample, dtype=np.float64).sum(axis=1).mean())
    size *= float(primal.xp.mean(costs))
    stages = math.ceil(math.log10(min(max(size / _SOFT, 1.0), 10.0**_MOST_STAGES)))
    if not primal.squared:  # the hinge's own course stiffens it
        primal.stiffness = costs / 10.0**stages
        return 0
    for stage in range(stages, 0, -1):
        primal.charge(costs / 10.0**stage)
        steps += newton_descent(primal, 0.1, most - steps, 0)[1]
    primal.charge(costs)
    return steps


def _whole_steps(allowed: bool, shape: tuple[int, int]) -> int:
    return _WHOLE_STEPS if allowed and is_separable(shape) else 0


class _Primal:
    """See `kernels._descent.Primal`."""

    def __init__(self, design: Design, signs: Array, costs: Array, squared: bool) -> None:
        self.design, self.signs, self.costs, self.squared = design, signs, costs, squared
        self.xp = xp = namespace(costs)
        self.steps = Steps(design)
        self.weights = self.kept = np.zeros(design.values.shape[1] + 1)
        self.slack, self.shift = xp.ones_like(costs), xp.zeros_like(costs)
        self.stiffness = 2 * costs if squared else costs
        self.caps = xp.full_like(costs, xp.inf) if squared else costs

    def charge(self, costs: Array) -> None:
        """Go on from these weights with other costs. Only for the squared hinge."""
        self.costs, self.stiffness = costs, 2 * costs

    def _clipped(self, pressures: Array) -> Array:
        return self.xp.minimum(self.xp.maximum(pressures, 0.0), self.caps)

    def assess(self) -> tuple[float, float, float]:
        self.pressures = self.shift + self.stiffness * self.slack
        self.forces, losses = self._clipped(self.pressures), self.xp.maximum(self.slack, 0.0)
        self.descent = self.design.combined(self.forces * self.signs) - self.weights
        penalty = float(self.costs @ (losses * losses if self.squared else losses))
        outer = 0.0 if self.squared else penalty - float(self.forces @ self.slack)
        return self.weights @ self.weights / 2 + penalty, self.descent @ self.descent / 2, outer

    def keep(self) -> None:
        self.kept = self.weights

    def stiffen(self) -> None:
        self.shift, self.stiffness = self.forces, STIFFENING * self.stiffness

    def aim(self) -> float:
        pressing = (self.pressures > 0) & (self.pressures < self.caps)
        self.step = self.steps.solve(self.xp.where(pressing, self.stiffness, 0.0), self.descent)
        return float(self.descent @ self.step)

    def steepest(self) -> float:
        self.change = self.signs * self.design.times(self.step)
        self.rate = self.stiffness * self.change
        self.size = float(self.step @ self.step)
        return self.size + float(self.rate @ self.change)

    def probe(self, length: float) -> tuple[float, float]:
        xp, pressed, size = self.xp, self.pressures - length * self.rate, self.size
        forces = self._clipped(pressed)
        slope = float(self.weights @ self.step) + length * size - float(forces @ self.change)
        curved = xp.astype(forces == pressed, xp.float64)
        return slope, size + float(curved @ (self.rate * self.change))

    def advance(self, length: float) -> None:
        self.weights = self.weights + length * self.step
        self.slack = self.slack - length * self.change
