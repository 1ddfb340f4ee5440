"""Least squares in two or three passes over the rows.

The first pass makes the Gram matrix. If that is well conditioned it is all the factor needed;
otherwise another pass makes a QR factor, block on block. The last pass refines the solution from
precise residuals (Björck 1987, corrected seminormal equations). Factors are small, and on the host.
"""

import operator
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, lookup, place_of, sample_median, to_host
from covey._backend.threads import serial_blas
from covey.kernels import fold_blocks
from covey.linear._precise import Pair, power_of_two

_EPS = np.finfo(np.float64).eps
_SMALL = 10_000  # cells, up to which QR costs next to nothing
_WELL_CONDITIONED = 1e-5  # the Gram matrix's least eigenvalue over its greatest


class Solution(NamedTuple):
    coefficients: HostArray  # (columns, targets)
    intercepts: HostArray
    rank: int
    singular_values: HostArray
    variances: HostArray  # of each coefficient, then of the intercept, for residuals of variance 1
    residual_squares: HostArray
    explained_squares: HostArray


class _Design:
    """The columns ``[1, X - origin, y - origin]``. The origins are typical values, so that a large
    offset comes off exactly, and a constant column becomes 0."""

    def __init__(self, X: Array, y: Array, weights: Array | None, intercept: bool) -> None:
        self.X, self.y, self.weights, self.intercept = X, y, weights, intercept
        self.place, self.d = place_of(X), X.shape[1]
        self.shape = X.shape[0], 1 + self.d + y.shape[1]
        if weights is not None:
            (counted,) = self.place.xp.nonzero(weights)
            X, y = (lookup(v, counted[:: max(1, counted.shape[0] // 64)]) for v in (X, y))
        self.origins = [sample_median(v).astype(np.float64) * intercept for v in (X, y)]
        self._origins = [self.place.put(origin) for origin in self.origins]

    def columns(self, block: slice) -> Array:
        """Transposed: NumPy is slow along short rows."""
        xp, d = self.place.xp, self.d
        part = self.place.empty((self.shape[1], block.stop - block.start), xp.float64)
        part[0, :] = float(self.intercept)
        part[1 : d + 1, :], part[d + 1 :, :] = self.X[block, :].T, self.y[block, :].T
        part[1:, :] -= xp.concat(self._origins)[:, None]
        return part

    def weighted(self, block: slice) -> Array:
        part = self.columns(block)
        return part if self.weights is None else part * self.place.xp.sqrt(self.weights[block])

    def gram(self) -> HostArray:
        def product(block: slice) -> Array:
            part = self.weighted(block)
            return part @ part.T

        return to_host(fold_blocks(self.place, self.shape, product, operator.add, square=True))

    def triangle(self) -> HostArray:
        """R of the QR factorisation."""
        xp = self.place.xp

        def factor(rows: Array) -> Array:
            return np.linalg.qr(rows, "r") if self.place is HOST else xp.linalg.qr(rows)[1]

        def stack(above: Array, below: Array) -> Array:
            both = xp.concat([above, below])
            return factor(both) if both.shape[0] > 8 * both.shape[1] else both

        def part(block: slice) -> Array:
            rows = self.weighted(block).T
            return factor(rows) if rows.shape[0] > rows.shape[1] else rows

        return to_host(factor(fold_blocks(self.place, self.shape, part, stack, square=True)))

    def residual_sums(self, solution: HostArray, sizes: HostArray) -> tuple[HostArray, HostArray]:
        """The residuals' products with ``[1, X]``, and their squares. `sizes` are the columns'."""
        xp, sizes = self.place.xp, power_of_two(sizes)[:, None]
        against = np.concatenate([-solution, np.eye(solution.shape[1])]) * sizes
        against, shrink = self.place.put(against), self.place.put(1 / sizes)

        def sums(block: slice) -> Pair:
            part = self.columns(block)
            part *= shrink
            cut = Pair.cut(part, 4.0)  # few cells are over 4 sizes, and those only lose exactness
            residuals = operator.add(*cut.T.times(against))
            weighted = (
                residuals if self.weights is None else residuals * self.weights[block][:, None]
            )
            squares, products = (
                xp.sum(residuals * weighted, axis=0, keepdims=True),
                cut.times(weighted),
            )
            return Pair(xp.concat([products.high, squares]), xp.concat([products.low, 0 * squares]))

        total = to_host(operator.add(*fold_blocks(self.place, self.shape, sums, Pair.plus)))
        return (total[:-1] * sizes)[: self.d + 1], total[-1]


class _Centred(NamedTuple):
    """The problem once the means are taken out, with the columns scaled to length 1."""

    weight: float
    means: HostArray  # of X and y, from their origins
    lengths: HostArray  # of the centred columns of X and y
    singular_values: HostArray
    directions: HostArray  # the right singular vectors, as columns
    projections: HostArray  # of y on the left singular vectors

    @property
    def units(self) -> HostArray:
        """What X's columns were divided by; infinity for a constant one."""
        lengths = self.lengths[: len(self.directions)]
        return np.where(lengths > 0, lengths, np.inf)

    @property
    def root(self) -> HostArray:
        """Times its transpose, the inverse of the centred Gram matrix."""
        return self.directions / self.singular_values / self.units[:, None]


def _from_gram(design: _Design) -> _Centred | None:
    d, gram = design.d, design.gram()
    weight = gram[0, 0]
    means = gram[0, 1:] / (weight or 1)
    centred = gram[1:, 1:] - weight * np.outer(means, means)
    if (np.diag(centred) < np.diag(gram)[1:] / 100).any():
        return None
    lengths = np.sqrt(np.diag(centred))
    varies, units = lengths[:d] > 0, np.where(lengths[:d] > 0, lengths[:d], 1)[:, None]
    values, vectors = np.linalg.eigh((centred[:d, :d] / units / units.T)[np.ix_(varies, varies)])
    if not len(values) or values[0] < _WELL_CONDITIONED * values[-1]:
        return None
    singular, directions = np.sqrt(values[::-1]), np.zeros((d, len(values)))
    directions[varies] = vectors[:, ::-1]
    projections = directions.T @ (centred[:d, d:] / units) / singular[:, None]
    return _Centred(weight, means, lengths, singular, directions, projections)


def _from_triangle(design: _Design) -> _Centred:
    d, triangle = design.d, design.triangle()
    weight, means, rest = 0.0, np.zeros(triangle.shape[1] - 1), triangle[:, 1:]
    if design.intercept:
        weight, means, rest = triangle[0, 0] ** 2, triangle[0, 1:] / triangle[0, 0], rest[1:]
    lengths = np.linalg.norm(rest, axis=0)
    scaled = rest[:, :d] / np.where(lengths[:d] > 0, lengths[:d], 1)
    directions, singular, left = np.linalg.svd(scaled.T, full_matrices=False)
    return _Centred(weight, means, lengths, singular, directions, left @ rest[:, d:])


def least_squares(X: Array, y: Array, weights: Array | None, intercept: bool) -> Solution:
    """`y` is float64, with a column for each target."""
    design, (n, d) = _Design(X, y, weights, intercept), X.shape
    with serial_blas():
        quick = _from_gram(design) if n > d and n * d > _SMALL else None
        whole = quick or _from_triangle(design)
        problem = _within_rank(design, whole)
        slopes, varies = problem.root @ problem.projections, problem.lengths[:d] > 0
        determined = np.sum(problem.directions**2, axis=1) > 1 - 1e-10
        if not determined[varies].all():
            slopes = _shortest(slopes, problem.directions * problem.lengths[:d, None], determined)
        solution, squares = _refined(design, problem, slopes)
        variances = np.where(determined, np.sum(problem.root**2, axis=1), np.nan)
        return Solution(
            solution.high[1:],
            _at_zero(design, *solution),
            len(problem.singular_values),
            whole.singular_values,
            np.append(variances, _intercept_variance(design, problem)),
            squares,
            np.sum(problem.projections**2, axis=0),
        )


def _within_rank(design: _Design, problem: _Centred) -> _Centred:
    """With the directions that stand above the rounding of the stored values, and of the factor."""
    (n, d), singular = design.X.shape, problem.singular_values
    offsets = (design.origins[0] + problem.means[:d]) * problem.weight**0.5 / problem.units
    stored = design.place.xp.finfo(design.X.dtype).eps * np.hypot(1, offsets)
    noise = np.minimum(np.linalg.norm(problem.directions * stored[:, None], axis=0), 1e-3)
    real = singular > noise + _EPS * (16 + d + n**0.5) * singular.max(initial=0)
    return problem._replace(
        singular_values=singular[real],
        directions=problem.directions[:, real],
        projections=problem.projections[real],
    )


def _refined(design: _Design, problem: _Centred, slopes: HostArray) -> tuple[Pair, HostArray]:
    """The intercepts at the origins, above the slopes; and the residuals' sums of squares."""
    (n, d), root, weight, means = design.X.shape, problem.root, problem.weight, problem.means
    total = n if design.weights is None else float(design.place.xp.sum(design.weights))
    sizes = np.append(1, np.hypot(problem.lengths / total**0.5, means))
    solution = Pair(np.concatenate([[means[d:] - means[:d] @ slopes], slopes]), 0)
    for _ in range(1 if problem.singular_values.min(initial=1) > 1e-4 else 3):
        products, squares = design.residual_sums(solution.high, sizes)
        along = root.T @ (products[1:] - np.outer(means[:d], products[0]))
        slopes, shift = root @ along, products[0] / (weight or 1)
        step = np.concatenate([[shift - means[:d] @ slopes], slopes])
        solution = Pair(solution.high, 0).plus(Pair(step, 0))
    left = squares - np.sum(along**2, axis=0) - weight * shift**2
    return solution, np.where(left > (_EPS * problem.lengths[d:] / 2**10) ** 2, left, 0)


def _intercept_variance(design: _Design, problem: _Centred) -> float:
    """NaN unless the data determines the prediction at 0."""
    center, directions = design.origins[0] + problem.means[: design.d], problem.directions
    scaled = center / problem.units
    beyond = np.linalg.norm(scaled - directions @ (directions.T @ scaled))
    confounded = center[np.isinf(problem.units)].any() or beyond > 1e-6 * np.linalg.norm(scaled)
    if confounded or not design.intercept:
        return np.nan
    return float(1 / problem.weight + np.sum((center @ problem.root) ** 2))


def _shortest(slopes: HostArray, span: HostArray, determined: HostArray) -> HostArray:
    """Of all the solutions, the one of least length in the columns' own units, as NumPy gives."""
    free, slopes = span[~determined], slopes.copy()
    if determined.any():  # the other rows then have fewer independent columns
        scales = np.linalg.norm(free, axis=1, keepdims=True)
        left, _, _ = np.linalg.svd(free / np.where(scales > 0, scales, 1), full_matrices=False)
        free = left[:, : span.shape[1] - determined.sum()] * scales
    basis, _ = np.linalg.qr(free)
    slopes[~determined] = basis @ (basis.T @ slopes[~determined])
    return slopes


def _at_zero(design: _Design, solution: HostArray, rounded_off: HostArray) -> HostArray:
    """The intercepts: small differences of large numbers, if the data lies far from 0."""
    point = np.append(1, -design.origins[0])
    sizes = power_of_two(np.abs(point))
    high, low = Pair.cut((point / sizes)[None, :], 1.0).times(solution * sizes[:, None])
    return (design.origins[1] + high[0]) + (low[0] + point @ rounded_off)
