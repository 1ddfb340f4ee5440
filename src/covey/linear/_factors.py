"""The singular values of a small matrix, the span of its rows, and its inverse there.

Singular vectors cost several times as much as the values. A matrix of full rank needs none, and
one of low rank needs few.
"""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dorgqr, dpstrf, dtrtri

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map, thread_count

SMALL = 10_000  # cells, up to which any factorisation costs next to nothing
HARMLESS = 300.0  # the most that one pass may magnify rounding by, which leaves 13 digits
_EPS = np.finfo(np.float64).eps
_THREADED_WORK = 3e7
# A Gram matrix's least eigenvalue over its greatest, down to which a second Cholesky factor, of the
# columns that the first has all but made orthonormal, restores all digits (Yamamoto et al. 2015).
MENDABLE = 1e-9


class Factors(NamedTuple):
    singular_values: HostArray  # all of them, descending
    directions: HostArray  # orthonormal columns that span the rows
    inverse: HostArray | None  # as `Centred.root`; None if the directions are singular vectors
    left: HostArray | None  # and then the left ones, as rows


def together(work: float, *tasks: Callable[[], Any]) -> list[Any]:
    return parallel_map(operator.call, tasks, thread_count() if work > _THREADED_WORK else 1)


def row_gram(matrix: HostArray) -> HostArray:
    """``matrix @ matrix.T``. A large one is made in halves, whatever the number of threads."""
    work, width = matrix.size * len(matrix), matrix.shape[1]
    if work <= _THREADED_WORK:
        return matrix @ matrix.T
    halves = (matrix[:, half] for half in blocks(width, (width + 1) // 2))
    return operator.iadd(*together(work, *(lambda part=part: part @ part.T for part in halves)))


def inverse_root(gram: HostArray) -> HostArray:
    """The inverse of Cholesky's upper factor, which is far cheaper than eigenvectors."""
    return dtrtri(np.linalg.cholesky(gram).T, overwrite_c=True)[0]


def factors(matrix: HostArray, resolved: Callable[[HostArray], bool]) -> Factors:
    """`matrix` is wide or else upper triangular. `resolved` says whether some singular values
    surely all stand above rounding."""
    count, width = matrix.shape
    if matrix.size > SMALL and count > width and resolved(_descending_diagonal(matrix)):
        singular, inverse = together(
            4 * width**3,
            lambda: np.linalg.svd(matrix[:width], compute_uv=False),
            lambda: dtrtri(matrix[:width])[0],
        )
        if resolved(singular):
            return Factors(singular, np.eye(width), inverse, None)
    if matrix.size > SMALL and count <= width:
        gram = row_gram(matrix)
        pivots, order, rank, _ = dpstrf(gram, tol=64 * width * _EPS * gram.diagonal().max())
        if 0 < 2 * rank <= count and (found := _spanned_by(matrix[order[:rank] - 1], matrix)):
            return found
        if rank == count and pivots[rank - 1, rank - 1] ** 2 > count * MENDABLE * pivots[0, 0] ** 2:
            with contextlib.suppress(np.linalg.LinAlgError):  # pivots can hide a dependency
                found = _by_cholesky(matrix, gram)
                values = found.singular_values
                if values[-1] ** 2 > MENDABLE * values[0] ** 2 and resolved(values):
                    return found
        return _by_reflections(matrix, resolved)
    directions, singular, left = np.linalg.svd(matrix.T, full_matrices=False)
    return Factors(singular, directions, None, left)


def _descending_diagonal(triangle: HostArray) -> HostArray:
    """It lies within the range of the singular values, and costs nothing."""
    return np.sort(np.abs(triangle.diagonal()))[::-1]


def _spanned_by(some: HostArray, matrix: HostArray) -> Factors | None:
    """If the other rows differ from combinations of these by no more than rounding."""
    basis = np.linalg.qr(some.T)[0]
    within = matrix @ basis
    turn, singular, left = np.linalg.svd(within.T, full_matrices=False)
    if np.linalg.norm(matrix - within @ basis.T) > _EPS * matrix.shape[1] * singular[0] / 4:
        return None
    return Factors(np.pad(singular, (0, len(matrix) - len(some))), basis @ turn, None, left)


def _by_cholesky(matrix: HostArray, gram: HostArray) -> Factors:
    def span() -> tuple[HostArray, HostArray]:
        undo = inverse_root(gram)
        directions = dtrmm(1.0, undo, matrix.T, side=1)
        products = directions.T @ directions
        if np.abs(products - np.eye(len(gram))).max() > HARMLESS * _EPS / 8:
            again = inverse_root(products)
            directions, undo = dtrmm(1.0, again, directions, side=1), dtrmm(1.0, undo, again)
        return directions, dtrmm(1.0, undo, directions, side=1, trans_a=1)

    squares, spanned = together(
        4 * matrix.size * len(matrix), lambda: np.linalg.eigvalsh(gram), span
    )
    return Factors(np.sqrt(np.abs(squares[::-1])), spanned[0], spanned[1], None)


def _by_reflections(matrix: HostArray, resolved: Callable[[HostArray], bool]) -> Factors:
    (mirrors, scales), triangle = qr(matrix.T, mode="raw", check_finite=False)

    @functools.cache
    def basis() -> HostArray:
        return dorgqr(mirrors, scales, lwork=64 * len(matrix), overwrite_a=True)[0]

    if resolved(_descending_diagonal(triangle)):
        singular, inverse = together(
            matrix.size * len(matrix),
            lambda: np.linalg.svd(triangle, compute_uv=False),
            lambda: dtrmm(1.0, dtrtri(triangle)[0], basis(), side=1, trans_a=1),
        )
        if resolved(singular):
            return Factors(singular, basis(), inverse, None)
    turn, singular, left = np.linalg.svd(triangle)
    return Factors(singular, basis() @ turn, None, left)
