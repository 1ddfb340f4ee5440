"""The course of Newton's method for a linear support vector machine, on its primal.

Both losses are solved as one problem, in which a row pushes on the weights with the force
``clip(shift + stiffness * (1 - margin), 0, cap)``. With no shift and no cap that is the squared
hinge (Keerthi and DeCoste 2005). The hinge is a sequence of such problems, each shifted by the last
one's forces: an augmented Lagrangian method (Yan and Li 2020). The forces are feasible dual
variables, so the duality gap bounds the objective's error.

Only numbers are handled here, and arrays are left to a `Primal`. So the same functions run in
Python for large tables on any device, and compiled for small ones.
"""

import math
from typing import Protocol

STIFFENING = 3.0
# Woodbury's step is a difference of terms that are larger by a weighted row's squared length.
MOST_FOR_WOODBURY = 1e9
LEAST_RIDGES = 100.0  # in a squared pivot that rounding has left some digits


class Primal(Protocol):
    def assess(self) -> tuple[float, float, float]:
        """The objective, and the two parts of the duality gap: half the squared gradient; and for
        the hinge, how far the forces are from its corner."""

    def keep(self) -> None:
        """Make the present weights the answer."""

    def stiffen(self) -> None:
        """Go on to the hinge's next problem."""

    def aim(self) -> float:
        """Find Newton's step. Returns the objective's fall along it at the start; NaN to give
        up."""

    def steepest(self) -> float:
        """Find how the step changes the margins. Returns the objective's second derivative along
        it if all rows pressed."""

    def probe(self, length: float) -> tuple[float, float]:
        """The objective's first and second derivative, so far along the step."""

    def advance(self, length: float) -> None: ...


def ridge_share(size: int) -> float:
    """Of each diagonal cell, added to it. Rounding would otherwise swallow the identity beside huge
    columns, and leave a system singular."""
    return max(1e-13, 1e-15 * size)


def newton_descent(
    primal: Primal, tol: float, most: int, whole_steps: int
) -> tuple[float, int, bool]:
    """Minimise to within a share `tol`. Returns the objective, NaN if `primal` gave up; the steps;
    and whether they converged. The first `whole_steps` are taken with no search for a length."""
    best = math.inf
    for done in range(most + 1):
        (objective, inner, outer), fall = primal.assess(), 0.0
        if inner > outer and inner + outer > tol * objective:
            fall = primal.aim()
            if math.isnan(fall):
                return math.nan, done, False
            # Rounding can hold the gradient up on huge columns. Newton's own estimate of what is
            # left to gain then takes its place.
            inner = min(inner, 1e4 * abs(fall))
        converged = inner + outer <= tol * objective
        if converged or objective < best:  # where rounding stops the descent, it can rise again
            best = objective
            primal.keep()
        if converged:
            return best, done, True
        if inner <= outer:
            primal.stiffen()
        else:
            # No slope rises faster than if all rows pressed. On huge columns that is a minute way.
            least = max(fall, 0.0) / primal.steepest()
            primal.advance(1.0 if done < whole_steps else step_length(primal, least))
    return best, most, False


def step_length(primal: Primal, low: float) -> float:
    """Where the objective is least along the step. Its slope is piecewise linear and rising, so
    Newton's method finds it, with bisection as a safeguard."""
    high, length = math.inf, 1.0
    for _ in range(40):
        slope, bend = primal.probe(length)
        low, high = (length, high) if slope < 0 else (low, length)
        if abs(slope) <= 1e-3 * bend * length:
            return length
        length -= slope / bend
        length = length if low < length < high else math.sqrt(low * high)
    return low
