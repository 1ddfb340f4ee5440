"""Factoring the centred columns, in as few passes over the rows as their condition allows.

The first pass makes the Gram matrix. If that is well conditioned it is all the factor needed. If it
is somewhat worse, a second Gram matrix mends its factor. A second pass also confirms any exact
dependencies, as among dummy columns. Otherwise a pass makes a QR factor, block on block. Factors
are small, and on the host.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpstrf, dtrtri

from covey._backend.arrays import HostArray
from covey.linear._columns import Columns
from covey.linear._design import Design, Gram
from covey.linear._factors import MENDABLE, SMALL, RowProducts, factors, inverse_root, together
from covey.linear._lapack import eigenvalues
from covey.linear._wide import WideFit, wide_fit

_WELL_CONDITIONED = 1e-5  # the Gram matrix's least eigenvalue over its greatest
_EPS = np.finfo(np.float64).eps
_UNRESOLVED = 1e-13  # a share of a column's variance that the Gram matrix cannot tell from 0


class Centred(NamedTuple):
    columns: Columns
    singular_values: HostArray  # those that count
    all_singular_values: HostArray
    directions: HostArray  # orthonormal columns that span the rows of X
    root: HostArray  # times its transpose, the inverse of the centred Gram matrix in X's own units
    projections: HostArray  # of y on the orthonormal columns of ``X @ root``
    noise: float  # see `Span`


class _Factor(NamedTuple):
    singular_values: HostArray
    directions: HostArray
    root: HostArray  # for the scaled columns
    noise: float = 0.0


def from_gram(design: Design, gram: Gram) -> Centred | None:
    """None if it has lost too many digits."""
    d, weight = design.d, gram.squares[0]
    means = gram.products[0, 1:] / (weight or 1)
    centred = np.outer(-weight * means[:d], means)
    centred += gram.products[1:, 1:]
    squares = gram.squares[1:] - weight * means * means
    if (squares < gram.squares[1:] / 100).any():
        return None
    columns = Columns(design, weight, means, np.sqrt(squares))
    varies, units = columns.varies, columns.units[:, None]
    if not varies.any():
        return None
    correlations = centred[:d, :d] / units
    correlations /= units.T
    correlations = correlations if varies.all() else correlations[np.ix_(varies, varies)]
    # A column that is the sum of many others has all their rounding.
    pivots, order, rank, _ = dpstrf(correlations.T, lower=True, tol=_UNRESOLVED * max(1, d / 64))
    if pivots[rank - 1, rank - 1] ** 2 < 10 * MENDABLE:
        return None
    if rank == len(order):
        found = _of_full_rank(columns, correlations)
    else:
        found = _of_lower_rank(columns, np.tril(pivots[:, :rank])[np.argsort(order)])
    if found is None:
        return None
    singular, root = found.singular_values, found.root / units
    projections = root.T @ centred[:d, d:]
    padded = np.append(singular, np.zeros(d - len(singular)))  # for the constant columns
    return Centred(
        columns, singular[:rank], padded, found.directions, root, projections, found.noise
    )


def _needs_mending(columns: Columns, condition: float) -> bool:
    """The solution is refined later. The errors' variances keep more digits than float32 has."""
    return bool(condition * _WELL_CONDITIONED > 1 and condition * _EPS > columns.design.eps)


def _of_full_rank(columns: Columns, correlations: HostArray) -> _Factor | None:
    count = len(correlations)
    try:
        values, undo = together(
            4 * count**3, lambda: eigenvalues(correlations), lambda: inverse_root(correlations)
        )
        singular, undo = np.sqrt(np.abs(values[::-1])), columns.spread(undo)
        if values[0] < MENDABLE * values[-1] or not columns.resolved(singular):
            return None
        condition = np.linalg.norm(correlations, np.inf) * np.vecdot(undo, undo).max()  # roughly
        if _needs_mending(columns, condition):
            undo = dtrmm(1.0, inverse_root(columns.gram_of(undo)), undo, side=1)
    except np.linalg.LinAlgError:  # pivots can hide a dependency
        return None
    return _Factor(singular, columns.spread(np.eye(count)), undo)


def _of_lower_rank(columns: Columns, lower: HostArray) -> _Factor | None:
    """`lower` times its transpose is the correlations. None unless a pass confirms that the other
    directions hold only rounding."""
    rank = lower.shape[1]
    values, (basis, triangle) = together(
        4 * lower.size * rank,
        lambda: eigenvalues(lower.T @ lower),
        lambda: np.linalg.qr(lower, "complete"),
    )
    singular, axes = np.sqrt(np.abs(values[::-1])), columns.spread(basis)
    if values[0] < MENDABLE * values[-1] or not columns.resolved(singular):
        return None
    span, spare, factored = axes[:, :rank], axes[:, rank:], columns.factor_rounding(singular)
    root = span @ dtrtri(triangle[:rank])[0].T
    if _needs_mending(columns, values[-1] / values[0]):
        span, root, spare, products = _mended(columns, span, root, spare)
    else:
        products = columns.gram_of(spare)
    squares = np.sort(products.diagonal())
    if squares.sum() > factored**2:  # only then does it matter how they mix
        squares, turn = np.linalg.eigh(products)
        spare = spare @ turn
    small = np.sqrt(np.abs(squares))
    if (small > columns.noise_along(spare) + factored).any():
        return None
    return _Factor(np.append(singular, small[::-1]), span, root, factored + small.max())


def _mended(
    columns: Columns, span: HostArray, root: HostArray, spare: HostArray
) -> tuple[HostArray, HostArray, HostArray, HostArray]:
    """The same three after a second Gram matrix, and the `spare` directions' own part of that. They
    lean toward the weakest real ones by the first matrix's rounding, which this one shows."""
    rank = root.shape[1]
    products = columns.gram_of(np.hstack([root, spare]))
    undo = inverse_root(products[:rank, :rank])
    root, shared = dtrmm(1.0, undo, root, side=1), undo.T @ products[:rank, rank:]
    spare = np.linalg.qr(spare - root @ shared)[0]
    span, root = (part - spare @ (spare.T @ part) for part in (span, root))
    return span, root, spare, products[rank:, rank:] - shared.T @ shared


def from_triangle(design: Design) -> Centred | WideFit:
    d, triangle = design.d, design.triangle()
    weight, means, rest = 0.0, np.zeros(triangle.shape[1] - 1), triangle[:, 1:]
    if design.intercept:
        weight, means, rest = triangle[0, 0] ** 2, triangle[0, 1:] / triangle[0, 0], rest[1:]
    columns = Columns(design, weight, means, np.sqrt(np.einsum("ij,ij->j", rest, rest)))
    scaled, found = rest[:, :d] / columns.units, None
    if scaled.size > SMALL and len(scaled) <= d:
        rows = RowProducts(scaled)
        found = rows.of_low_rank()
        if not found and (fit := wide_fit(columns, rows, rest[:, d:])):
            return fit
    singular, directions, root, left = found or factors(scaled, columns.resolved)
    noise = columns.factor_rounding(singular)
    if root is None:
        assert left is not None
        counted = singular[: len(left)]
        real = counted > columns.noise_along(directions) + noise
        directions, projections = directions.compress(real, axis=1), left[real] @ rest[:, d:]
        noise, counted = noise + counted[~real].max(initial=0), counted[real]
        root = directions * (1 / counted)
    else:
        counted, projections = singular, rest[: len(singular), d:]
    root *= 1 / columns.units[:, None]
    return Centred(columns, counted, singular, directions, root, projections, noise)
