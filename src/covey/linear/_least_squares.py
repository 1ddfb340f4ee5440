"""Least squares in one to three passes over the rows.

`_centred` factors the columns, or leaves a wide table to `_wide`. Unless the solution has all its
digits already, a last pass refines it from precise residuals (Björck 1987, corrected seminormal
equations).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import serial_blas
from covey._blocks import Dataset
from covey.linear._centred import Centred, from_gram, from_triangle
from covey.linear._dependence import Span, settle
from covey.linear._design import Design
from covey.linear._factors import HARMLESS, SMALL
from covey.linear._precise import Pair, power_of_two
from covey.linear._wide import WideFit

_EPS = np.finfo(np.float64).eps


class Solution(NamedTuple):
    coefficients: HostArray  # (columns, targets)
    intercepts: HostArray
    rank: int
    singular_values: HostArray
    variances: HostArray  # of each coefficient, then of the intercept, for residuals of variance 1
    residual_squares: HostArray
    explained_squares: HostArray


def least_squares(data: Dataset, intercept: bool, check: Callable[[], None]) -> Solution:
    """`check` raises if a value is unfit. That takes a pass, which a sound Gram matrix spares."""
    n, d = len(data), data.columns
    with serial_blas():
        with np.errstate(invalid="ignore", over="ignore"):
            design = Design(data, intercept)
            gram = design.gram() if n > d and n * (d + design.targets - 1) > SMALL else None
        if gram is None or not (
            np.abs(gram.products[1:, 1:]).max() > 1e-200 and gram.squares.max() < 1e200
        ):
            check()
        quick = None if gram is None else from_gram(design, gram)
        problem = quick or from_triangle(design)
        if isinstance(problem, WideFit):
            return _undetermined(design, problem)
        columns, center, root = problem.columns, problem.columns.center, problem.root
        span = Span(problem.directions, root, problem.noise, columns.lengths[:d])
        slopes, determined, at_zero = settle(
            span, root @ problem.projections, center, design.weight
        )
        solution, squares = _refined(design, problem, slopes, bool(quick))
        variances = np.where(determined, np.vecdot(root, root), np.nan)
        of_intercept = (
            1 / columns.weight + np.sum((center @ root) ** 2) if intercept and at_zero else np.nan
        )
        return Solution(
            solution.high[1:],
            _at_zero(design, *solution),
            len(problem.singular_values),
            problem.all_singular_values,
            np.append(variances, of_intercept),
            squares,
            np.sum(problem.projections**2, axis=0),
        )


def _undetermined(design: Design, fit: WideFit) -> Solution:
    d, (_, weight, _, lengths), slopes = design.d, fit.columns, fit.slopes
    solution = fit.columns.with_intercepts(slopes)
    of_intercept = 1 / weight if design.intercept and fit.determined_at_zero else np.nan
    return Solution(
        slopes,
        _at_zero(design, solution, 0 * solution),
        fit.rank,
        fit.singular_values,
        np.append(np.full(d, np.nan), of_intercept),
        fit.residual_squares,
        lengths[d:] ** 2 - fit.residual_squares,
    )


def _refined(
    design: Design, problem: Centred, slopes: HostArray, by_gram: bool
) -> tuple[Pair, HostArray]:
    """The intercepts at the origins, above the slopes; and the residuals' sums of squares."""
    d, root, (_, weight, means, lengths) = design.d, problem.root, problem.columns
    sizes = np.append(1, np.hypot(lengths / design.weight**0.5, means))
    solution = Pair(problem.columns.with_intercepts(slopes), 0)
    totals, singular = lengths[d:] ** 2, problem.singular_values
    left = totals - np.sum(problem.projections**2, axis=0)
    if by_gram and len(singular):
        # Rounding grows with the condition, with cancellation in the residuals' squares, and with
        # the way from the data to the intercept.
        remoteness = np.abs(problem.columns.center) * design.weight**0.5 / problem.columns.units
        growth = (singular[0] / singular[-1]) ** 2 * max(1, remoteness.max() / 8)
        if growth <= HARMLESS and (growth * totals <= HARMLESS * left).all():
            return Pair(solution.high, 0 * solution.high), left
    reciprocal_condition = singular.min(initial=1) / singular.max(initial=1)
    for _ in range(1 if singular.min(initial=1) > 1e-4 else 3):
        products, squares = design.residual_sums(solution.high, sizes)
        along = root.T @ (products[1:] - np.outer(means[:d], products[0]))
        slopes, shift = root @ along, products[0] / (weight or 1)
        step = np.concatenate([[shift - means[:d] @ slopes], slopes])
        solution = Pair(solution.high, 0).plus(Pair(step, 0))
        # The next step would be smaller by the condition times the rounding.
        if (np.abs(step) * 16 <= np.abs(solution.high) * reciprocal_condition).all():
            break
    left = squares - np.sum(along**2, axis=0) - weight * shift**2
    return solution, np.where(left > (_EPS * lengths[d:] / 2**10) ** 2, left, 0)


def _at_zero(design: Design, solution: HostArray, rounded_off: HostArray) -> HostArray:
    """The intercepts: small differences of large numbers, if the data lies far from 0."""
    point = np.append(1, -design.origins[0])
    sizes = power_of_two(np.abs(point))
    high, low = Pair.cut((point / sizes)[None, :], 1.0).times(solution * sizes[:, None])
    return (design.origins[1] + high[0]) + (low[0] + point @ rounded_off)
