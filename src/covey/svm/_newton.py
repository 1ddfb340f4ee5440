"""A linear support vector machine by Newton's method on the primal.

Both losses are solved as one problem, in which a row pushes on the weights with the force
``clip(shift + stiffness * (1 - margin), 0, cap)``. With no shift and no cap that is the squared
hinge (Keerthi and DeCoste 2005). The hinge is a sequence of such problems, each shifted by the last
one's forces: an augmented Lagrangian method (Yan and Li 2020). The forces are feasible dual
variables, so the duality gap bounds the objective's error.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dposv

from covey._backend.arrays import HOST, Array, HostArray, namespace, to_host
from covey._backend.memory import budget
from covey._backend.operations import lookup
from covey._backend.threads import serial_blas
from covey.svm._design import Design

_WHOLE_STEPS = 20
_ALWAYS_DIRECT = 200  # columns, up to which the Hessian costs only a few passes
# Its step is a difference of terms that are larger by a weighted row's squared length.
_MOST_FOR_WOODBURY = 1e9
_MOST_CURVATURE = 1e11


class Fit(NamedTuple):
    weights: HostArray  # the last is the constant column's
    objective: float
    steps: int
    converged: bool


def _solved(gram: HostArray, right: HostArray) -> tuple[HostArray, bool]:
    """The x with ``(I + gram) x = right``, and whether rounding has left all pivots some digits.
    The identity is added in place."""
    diagonal = np.einsum("ii->i", gram)
    # Rounding would swallow the identity beside huge columns, and leave the matrix singular.
    ridge = max(1e-13, 1e-15 * len(gram)) * diagonal
    diagonal += 1 + ridge
    if not len(gram):
        return right, True
    factor, solution, failed = dposv(gram.T, right)
    if failed:
        raise ValueError("The columns' squares overflow: scale the columns, or lower C.")
    return solution, bool((factor.diagonal() ** 2 > 100 * ridge).all())


class _Steps:
    """Solves ``(I + X' diag(curvature) X) step = descent``: by conjugate gradients for as long as
    they are quicker, and after that directly."""

    def __init__(self, design: Design) -> None:
        self.design, (rows, columns) = design, design.values.shape
        self.fits = 32 * min(rows, columns) * columns < budget(HOST)
        self.wide = rows < columns and self.fits
        self.direct = self.wide or (columns <= _ALWAYS_DIRECT and not design.sparse)
        patience = max(min(rows, columns) // (4 if design.sparse else 64), 15)
        self.patience = patience if self.fits else 500
        self._axes: HostArray | None = None

    def solve(self, curvature: Array, descent: HostArray) -> HostArray:
        if not self.direct:
            step, settled = self._iterate(curvature, descent)
            # Along something huge, a step that settles the gradient can miss all else.
            settled = settled and descent @ descent <= _MOST_CURVATURE * (descent @ step)
            if settled or not self.fits:
                return step
            self.direct = True
        (rows,) = namespace(curvature).nonzero(curvature)
        count, amounts = rows.shape[0], lookup(curvature, rows)
        if count < len(descent) and (len(descent) > _ALWAYS_DIRECT or not count):
            found = (self._by_all_rows if self.wide else self._by_rows)(rows, amounts, descent)
            if found is not None:
                return found
        return self._by_columns(rows, amounts, descent)

    def _by_columns(self, rows: Array, amounts: Array, descent: HostArray) -> HostArray:
        """Where columns share something huge, such as an offset, they are turned so that it falls
        into columns of its own. Cholesky's method does not let those swamp the rest."""
        if self._axes is None:
            step, sound = _solved(gram := self.design.gram(rows, amounts), descent)
            if sound:
                return step
            self._axes = np.linalg.eigh(gram)[1][:, ::-1].copy()
        gram = self.design.gram(rows, amounts, self._axes)
        return self._axes @ _solved(gram, descent @ self._axes)[0]

    def _by_rows(self, rows: Array, amounts: Array, descent: HostArray) -> HostArray | None:
        """Woodbury's identity gives a smaller system, with a line for each row."""
        part = to_host(self.design.scaled(rows, amounts, slice(None)))
        if np.vecdot(part, part).max(initial=0) > _MOST_FOR_WOODBURY:
            return None
        return descent - _solved(part @ part.T, part @ descent)[0] @ part

    def _by_all_rows(self, rows: Array, amounts: Array, descent: HostArray) -> HostArray:
        (table, products), rows, roots = self._all_rows, to_host(rows), np.sqrt(to_host(amounts))
        if (products[rows, rows] * roots**2).max(initial=0) > _MOST_FOR_WOODBURY:
            basis, coordinates = self._graded
            part = coordinates[rows] * roots[:, None]
            return basis @ _solved(part.T @ part, descent @ basis)[0]
        gram, shares = products[rows][:, rows] * np.outer(roots, roots), np.zeros(len(table))
        shares[rows] = roots * _solved(gram, roots * (table @ descent)[rows])[0]
        return descent - shares @ table

    @functools.cached_property
    def _graded(self) -> tuple[HostArray, HostArray]:
        """An orthonormal basis for the rows that does likewise, and their coordinates."""
        basis, triangle, order = qr(self._all_rows[0].T, mode="economic", pivoting=True)
        return basis, triangle.T[np.argsort(order)]

    @functools.cached_property
    def _all_rows(self) -> tuple[HostArray, HostArray]:
        """And their products with each other, which serve for every step."""
        values, constant = self.design.values, self.design.constant
        table = np.empty((values.shape[0], values.shape[1] + 1))
        table[:, :-1], table[:, -1] = to_host(values), constant
        return table, table @ table.T

    def _iterate(self, curvature: Array, descent: HostArray) -> tuple[HostArray, bool]:
        step, rest, heading = np.zeros_like(descent), descent, descent
        for _ in range(self.patience):
            if (size := rest @ rest) <= 1e-2 * (descent @ descent):
                return step, True
            image = heading + self.design.combined(curvature * self.design.times(heading))
            length = size / (heading @ image)
            step, rest = step + length * heading, rest - length * image
            heading = rest + heading * (rest @ rest / size)
        return step, False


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
    xp, weights, steps = namespace(costs), np.zeros(design.values.shape[1] + 1), _Steps(design)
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
