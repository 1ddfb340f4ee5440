"""The shortest best fit to rows that are no more than the columns.

As a rule no coefficient of it is determined, so none has a standard error, and the inverse that
those need is spared. Where that or the digits are in doubt, the work is left to `_dependence`.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpocon, dpotrs

from covey._backend.arrays import HostArray, blocks
from covey.linear._columns import Columns
from covey.linear._dependence import least_norm
from covey.linear._factors import MENDABLE, RowProducts, descending_diagonal, row_gram, together
from covey.linear._lapack import divide_by_lower, eigenvalues, singular_values

_EPS = np.finfo(np.float64).eps
_ALIKE = 300.0  # the ratio of columns' lengths that normal equations can bear
_PROBES = 4


class WideFit(NamedTuple):
    columns: Columns
    slopes: HostArray
    rank: int
    singular_values: HostArray  # all of them
    residual_squares: HostArray
    determined_at_zero: bool


def wide_fit(columns: Columns, rows: RowProducts, y: HostArray) -> WideFit | None:
    """From the centred and scaled `rows`."""
    try:
        if (turn := rows.without_relations()) is None:
            slopes, values = _exact(columns, rows, y)
            return WideFit(columns, slopes, len(y), values, np.zeros(y.shape[1]), False)
        return _of_related_rows(columns, RowProducts(turn(rows.matrix)[0]), *turn(y))
    except np.linalg.LinAlgError:
        return None


def _of_related_rows(
    columns: Columns, rows: RowProducts, y: HostArray, residuals: HostArray
) -> WideFit | None:
    """A determined coefficient would have a standard error here. Its axis would lie in the rows'
    span, and so no vector's part beyond the span would have a share of it."""
    d, center = columns.design.d, columns.center
    probes = np.column_stack([np.random.default_rng(0).normal(size=(d, _PROBES)), center])
    images = rows.matrix @ (probes * columns.lengths[:d, None])
    solved, values = _exact(columns, rows, np.concatenate([y, images], axis=1))
    slopes, beyond = solved[:, : y.shape[1]], probes - solved[:, y.shape[1] :]
    remoteness = np.linalg.norm(center / columns.units) * columns.weight**0.5
    at_zero = bool(remoteness < 1e-9 and not center[~columns.varies].any())
    if np.abs(beyond[:, :-1]).max(axis=1).min() < 1e-4:
        return None
    if not at_zero and np.linalg.norm(beyond[:, -1]) < 1e-3 * np.linalg.norm(center):
        return None
    left = np.einsum("ij,ij->j", residuals, residuals)
    left[left < (len(y) * _EPS * columns.lengths[d:]) ** 2] = 0
    return WideFit(columns, slopes, len(y), np.pad(values, (0, len(residuals))), left, at_zero)


def _exact(columns: Columns, rows: RowProducts, y: HostArray) -> tuple[HostArray, HostArray]:
    """The slopes that fit independent rows, and those rows' singular values."""
    lengths, work = columns.lengths[: columns.design.d], rows.matrix.size * len(y)
    values = None
    if rows.well_conditioned:
        squares, slopes = together(
            work, lambda: eigenvalues(rows.gram), lambda: _shortest(rows.matrix, lengths, y)
        )
        values = np.sqrt(squares[::-1]) if squares[0] > MENDABLE * squares[-1] else None
    if values is None:
        mixed, wanted, triangle = _evened(rows, y)
        _require(columns.resolved(descending_diagonal(triangle)))
        values, slopes = together(
            work, lambda: singular_values(triangle), lambda: _shortest(mixed, lengths, wanted)
        )
    _require(columns.resolved(values))
    return slopes, values


def _require(sound: bool | np.bool) -> None:
    if not sound:
        raise np.linalg.LinAlgError("Rounding would decide.")


def _sound_factor(gram: HostArray) -> HostArray:
    """Cholesky's upper factor, in Fortran order."""
    upper = np.linalg.cholesky(gram).T
    # The estimate is in the 1-norm, which overstates the condition.
    _require(dpocon(upper, np.linalg.norm(gram, 1))[0] > MENDABLE / 30)
    return upper


def _evened(rows: RowProducts, y: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """Combinations of the rows, and of `y`, that are nearer to orthonormal; and a triangle with the
    rows' singular values. The shift lets Cholesky's method through (Fukaya et al. 2020)."""
    (count, width), gram = rows.matrix.shape, rows.gram.copy()
    np.einsum("ii->i", gram)[:] += 8 * _EPS * gram.trace()
    lower, both = np.linalg.cholesky(gram), np.empty((count, width + y.shape[1]))
    both[:, :width], both[:, width:] = rows.matrix, y
    halves = blocks(both.shape[1], (both.shape[1] + 1) // 2)
    together(count**2 * width, *(lambda h=h: divide_by_lower(lower, both, h) for h in halves))
    mixed = both[:, :width]
    return mixed, both[:, width:], dtrmm(1.0, _sound_factor(row_gram(mixed)), lower.T)


def _shortest(scaled: HostArray, lengths: HostArray, y: HostArray) -> HostArray:
    rows = scaled * lengths
    if lengths.max() > _ALIKE * lengths[lengths > 0].min(initial=np.inf):
        slopes, pivots = least_norm(rows.T, y)
        # A far smaller pivot means that long columns depend on each other. Their rounding would
        # then outweigh the short ones.
        _require((pivots > 1e-3 * np.sort(lengths)[::-1][: len(y)]).all())
        return slopes
    # Normal equations of the second kind, refined until their squaring does no harm.
    upper, slopes = _sound_factor(rows @ rows.T), np.zeros((len(lengths), y.shape[1]))
    for _ in range(4):
        slopes += rows.T @ dpotrs(upper, y - rows @ slopes)[0]
    return slopes
