"""Least squares in one to three passes over the rows.

The first pass makes the Gram matrix. If that is well conditioned it is all the factor needed.
If it is so but for exact dependencies, as among dummy columns, a quick pass confirms those.
Otherwise another pass makes a QR factor, block on block. Unless the solution has all its digits
already, a last pass refines it from precise residuals (Björck 1987, corrected seminormal
equations). Factors are small, and on the host.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from covey._backend.arrays import HostArray
from covey._backend.threads import serial_blas
from covey._blocks import Dataset
from covey.linear._dependence import Span, settle
from covey.linear._design import Design
from covey.linear._factors import HARMLESS, SMALL, factors, together
from covey.linear._precise import Pair, power_of_two

_EPS = np.finfo(np.float64).eps
_WELL_CONDITIONED = 1e-5  # the Gram matrix's least eigenvalue over its greatest
_UNRESOLVED = 1e-13  # likewise: an eigenvalue that the Gram matrix cannot tell from 0


class Solution(NamedTuple):
    coefficients: HostArray  # (columns, targets)
    intercepts: HostArray
    rank: int
    singular_values: HostArray
    variances: HostArray  # of each coefficient, then of the intercept, for residuals of variance 1
    residual_squares: HostArray
    explained_squares: HostArray


class _Centred(NamedTuple):
    """The problem once the means are taken out, with the columns scaled to length 1."""

    weight: float
    means: HostArray  # of X and y, from their origins
    lengths: HostArray  # of the centred columns of X and y
    singular_values: HostArray
    directions: HostArray  # orthonormal columns that span the rows of X
    root: HostArray  # times its transpose, the inverse of the centred Gram matrix in X's own units
    projections: HostArray  # of y on the orthonormal columns of ``X @ root``
    noise: float = 0.0  # see `Span`

    @property
    def units(self) -> HostArray:
        """What X's columns were divided by; infinity for a constant one."""
        lengths = self.lengths[: len(self.directions)]
        return np.where(lengths > 0, lengths, np.inf)


def _from_gram(design: Design, gram: HostArray) -> tuple[_Centred, HostArray] | None:
    d = design.d
    weight = gram[0, 0]
    means = gram[0, 1:] / (weight or 1)
    centred = gram[1:, 1:] - weight * np.outer(means, means)
    if (np.diag(centred) < np.diag(gram)[1:] / 100).any():
        return None
    lengths = np.sqrt(np.diag(centred))
    varies, units = lengths[:d] > 0, np.where(lengths[:d] > 0, lengths[:d], 1)[:, None]
    if not varies.any():
        return None
    correlations = (centred[:d, :d] / units / units.T)[np.ix_(varies, varies)]
    values, inverse = together(
        4 * d**3, lambda: np.linalg.eigvalsh(correlations), lambda: _inverse_root(correlations)
    )
    if inverse is not None and values[0] >= _WELL_CONDITIONED * values[-1]:
        singular, axes, noise = np.sqrt(values[::-1]), np.eye(d)[:, varies], 0.0
        root, rank = np.zeros(axes.shape), len(values)
        root[varies] = inverse / units[varies]
    else:
        rank = int(np.count_nonzero(values >= _WELL_CONDITIONED * values[-1]))
        if np.count_nonzero(values > _UNRESOLVED * values[-1]) > rank:
            return None
        axes = np.zeros((d, len(values)))
        axes[varies] = np.linalg.eigh(correlations)[1][:, ::-1]
        singular = np.sqrt(np.abs(values[::-1]))
        singular[rank:], axes[:, rank:] = _measured(design, means, units, axes[:, rank:])
        real, noise = _above_rounding(design, weight, means, lengths, singular, axes)
        if not real[:rank].all() or real[rank:].any():
            return None
        axes = axes[:, :rank]
        root = axes / singular[:rank] / units
    projections = root.T @ centred[:d, d:]
    return _Centred(
        weight, means, lengths, singular[:rank], axes, root, projections, noise
    ), singular


def _measured(
    design: Design, means: HostArray, units: HostArray, directions: HostArray
) -> tuple[HostArray, HostArray]:
    """The singular values and vectors within the span of `directions`, from a pass of their own."""
    d, slopes = design.d, (directions / units).T
    combinations = np.zeros((len(slopes), 1 + len(means)))
    combinations[:, 0], combinations[:, 1 : d + 1] = -slopes @ means[:d], slopes
    squares, turn = np.linalg.eigh(design.gram(combinations))
    return np.sqrt(np.abs(squares[::-1])), directions @ turn[:, ::-1]


def _stored_rounding(
    design: Design, weight: float, means: HostArray, lengths: HostArray
) -> HostArray:
    """Of each column, once it has length 1."""
    d = design.d
    units = np.where(lengths[:d] > 0, lengths[:d], np.inf)
    return design.eps * np.hypot(1, (design.origins[0] + means[:d]) * weight**0.5 / units)


def _factor_rounding(design: Design, singular: HostArray) -> float:
    return float(_EPS * (16 + design.d + design.rows**0.5) * singular.max(initial=0))


def _above_rounding(
    design: Design,
    weight: float,
    means: HostArray,
    lengths: HostArray,
    singular: HostArray,
    directions: HostArray,
) -> tuple[HostArray, float]:
    """Which directions stand above the rounding of the stored values and of the factor; and the
    greatest singular value that rounding could give."""
    stored = _stored_rounding(design, weight, means, lengths)
    noise = np.minimum(np.sqrt(stored**2 @ directions**2), 1e-3)
    factored = _factor_rounding(design, singular)
    real = singular > noise + factored
    return real, factored + singular[~real].max(initial=0)


def _inverse_root(gram: HostArray) -> Any:
    """From Cholesky's factor, which is far cheaper than eigenvectors; None if it has none."""
    try:
        return dtrtri(np.linalg.cholesky(gram).T, overwrite_c=True)[0]
    except np.linalg.LinAlgError:
        return None


def _from_triangle(design: Design) -> tuple[_Centred, HostArray]:
    """And all the singular values, the negligible ones too."""
    d, triangle = design.d, design.triangle()
    weight, means, rest = 0.0, np.zeros(triangle.shape[1] - 1), triangle[:, 1:]
    if design.intercept:
        weight, means, rest = triangle[0, 0] ** 2, triangle[0, 1:] / triangle[0, 0], rest[1:]
    lengths = np.linalg.norm(rest, axis=0)
    scaled = rest[:, :d] / np.where(lengths[:d] > 0, lengths[:d], 1)
    units = np.where(lengths[:d] > 0, lengths[:d], np.inf)
    stored = _stored_rounding(design, weight, means, lengths)

    def resolved(values: HostArray) -> bool:
        return bool(values[-1] > min(stored.max(), 1e-3) + _factor_rounding(design, values))

    singular, directions, root, left = factors(scaled, resolved)
    if root is None:
        assert left is not None
        counted = singular[: len(left)]
        real, dropped = _above_rounding(design, weight, means, lengths, counted, directions)
        directions, projections = directions.compress(real, axis=1), left[real] @ rest[:, d:]
        root = directions * (1 / (counted := counted[real]))
    else:
        counted, dropped, projections = singular, _factor_rounding(design, singular), rest[:, d:]
    root *= 1 / units[:, None]
    kept = _Centred(weight, means, lengths, counted, directions, root, projections, dropped)
    return kept, singular


def least_squares(data: Dataset, intercept: bool, check: Callable[[], None]) -> Solution:
    """`check` raises if a value is unfit. That takes a pass, which a sound Gram matrix spares."""
    n, d = len(data), data.columns
    with serial_blas():
        with np.errstate(invalid="ignore", over="ignore"):
            design = Design(data, intercept)
            gram = design.gram() if n > d and n * d > SMALL else None
        if (
            gram is None
            or not 1e-200 < np.abs(gram[1 : d + 1, 1:]).max() <= np.abs(gram).max() < 1e200
        ):
            check()
        quick = None if gram is None else _from_gram(design, gram)
        problem, singular = quick or _from_triangle(design)
        center, root = design.origins[0] + problem.means[:d], problem.root
        span = Span(problem.directions, root, problem.noise, problem.lengths[:d])
        slopes, determined, at_zero = settle(
            span, root @ problem.projections, center, design.weight
        )
        solution, squares = _refined(design, problem, slopes, bool(quick))
        variances = np.where(determined, np.vecdot(root, root), np.nan)
        of_intercept = (
            1 / problem.weight + np.sum((center @ root) ** 2) if intercept and at_zero else np.nan
        )
        return Solution(
            solution.high[1:],
            _at_zero(design, *solution),
            len(problem.singular_values),
            singular,
            np.append(variances, of_intercept),
            squares,
            np.sum(problem.projections**2, axis=0),
        )


def _refined(
    design: Design, problem: _Centred, slopes: HostArray, from_gram: bool
) -> tuple[Pair, HostArray]:
    """The intercepts at the origins, above the slopes; and the residuals' sums of squares."""
    d, root, weight, means = design.d, problem.root, problem.weight, problem.means
    sizes = np.append(1, np.hypot(problem.lengths / design.weight**0.5, means))
    solution = Pair(np.concatenate([[means[d:] - means[:d] @ slopes], slopes]), 0)
    totals, singular = problem.lengths[d:] ** 2, problem.singular_values
    left = totals - np.sum(problem.projections**2, axis=0)
    if from_gram and len(singular):
        # Rounding grows with the condition, with cancellation in the residuals' squares, and with
        # the way from the data to the intercept.
        remoteness = np.abs(design.origins[0] + means[:d]) * design.weight**0.5 / problem.units
        growth = (singular[0] / singular[-1]) ** 2 * max(1, remoteness.max() / 8)
        if growth <= HARMLESS and (growth * totals <= HARMLESS * left).all():
            return Pair(solution.high, 0 * solution.high), left
    for _ in range(1 if problem.singular_values.min(initial=1) > 1e-4 else 3):
        products, squares = design.residual_sums(solution.high, sizes)
        along = root.T @ (products[1:] - np.outer(means[:d], products[0]))
        slopes, shift = root @ along, products[0] / (weight or 1)
        step = np.concatenate([[shift - means[:d] @ slopes], slopes])
        solution = Pair(solution.high, 0).plus(Pair(step, 0))
    left = squares - np.sum(along**2, axis=0) - weight * shift**2
    return solution, np.where(left > (_EPS * problem.lengths[d:] / 2**10) ** 2, left, 0)


def _at_zero(design: Design, solution: HostArray, rounded_off: HostArray) -> HostArray:
    """The intercepts: small differences of large numbers, if the data lies far from 0."""
    point = np.append(1, -design.origins[0])
    sizes = power_of_two(np.abs(point))
    high, low = Pair.cut((point / sizes)[None, :], 1.0).times(solution * sizes[:, None])
    return (design.origins[1] + high[0]) + (low[0] + point @ rounded_off)
