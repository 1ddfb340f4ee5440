"""The singular values of a small matrix, the span of its rows, and its inverse there.

Singular vectors cost several times as much as the values. A matrix of full rank needs none, and
one of low rank needs few.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dorgqr, dormqr, dpotrs, dpstrf, dtrtri

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map, thread_count
from covey.linear._lapack import singular_values

SMALL = 10_000  # cells, up to which any factorisation costs next to nothing
HARMLESS = 300.0  # the most that one pass may magnify rounding by, which leaves 13 digits
_EPS = np.finfo(np.float64).eps
_THREADED_WORK = 1e7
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


class RowProducts:
    """A wide matrix's rows, with what their Gram matrix shows of their rank."""

    def __init__(self, matrix: HostArray) -> None:
        self.matrix, self.gram = matrix, row_gram(matrix)
        tol = 64 * matrix.shape[1] * _EPS * self.gram.diagonal().max()
        pivots, order, rank, _ = dpstrf(self.gram.T, tol=tol)
        self._upper, self._order, self._independent = pivots[:rank], order - 1, order[:rank] - 1
        self.well_conditioned = (  # as far as pivots tell
            rank == len(matrix) and pivots[-1, -1] ** 2 > rank * MENDABLE * pivots[0, 0] ** 2
        )

    def of_low_rank(self) -> Factors | None:
        """If the rows differ from combinations of a few by no more than rounding."""
        matrix, rank = self.matrix, len(self._independent)
        if not 0 < 2 * rank <= len(matrix):
            return None
        basis = np.linalg.qr(matrix[self._independent].T)[0]
        within = matrix @ basis
        turn, singular, left = np.linalg.svd(within.T, full_matrices=False)
        allowed = (_EPS * matrix.shape[1] * singular[0] / 4) ** 2
        for some in blocks(len(matrix), 32):
            beyond = (matrix[some] - within[some] @ basis.T).ravel()
            if (allowed := allowed - beyond @ beyond) < 0:
                return None
        return Factors(np.pad(singular, (0, len(matrix) - rank)), basis @ turn, None, left)

    def without_relations(self) -> Callable[[HostArray], list[HostArray]] | None:
        """If some rows are combinations of the others but for rounding: a rotation that parts any
        such table into as many rows as the rank, and the rest, which here are 0."""
        matrix, rank = self.matrix, len(self._independent)
        if not rank < len(matrix) < 2 * rank:
            return None
        upper, basic = np.asfortranarray(self._upper[:, :rank]), matrix[self._independent]
        terms, spare = np.zeros((rank, len(matrix) - rank)), matrix[self._order[rank:]]
        for _ in range(3):
            terms += dpotrs(upper, basic @ (spare - terms.T @ basic).T)[0]
        rounding = _EPS * matrix.shape[1] * self.gram.diagonal().max() ** 0.5
        if np.linalg.norm(spare - terms.T @ basic) > rounding:
            return None
        relations = np.concatenate([-terms, np.eye(len(spare))])[np.argsort(self._order)]
        mirrors = qr(relations, mode="raw", check_finite=False)[0]
        return lambda table: np.split(reflected(mirrors, table, "T"), [len(spare)])[::-1]


def reflected(mirrors: tuple[HostArray, HostArray], table: HostArray, turned: str) -> HostArray:
    """Q of a "raw" QR factorisation times a table. `turned` is "T" to transpose Q, or "N"."""
    return dormqr("L", turned, *mirrors, table, 64 * max(table.shape[1], 65))[0]


def factors(matrix: HostArray, resolved: Callable[[HostArray], bool]) -> Factors:
    """`matrix` is wide or else upper triangular. `resolved` says whether some singular values
    surely all stand above rounding."""
    count, width = matrix.shape
    if matrix.size > SMALL and count <= width:
        return _by_reflections(matrix, resolved)
    if matrix.size > SMALL and resolved(descending_diagonal(matrix)):
        singular, inverse = together(
            4 * width**3,
            lambda: singular_values(matrix[:width]),
            lambda: dtrtri(matrix[:width])[0],
        )
        if resolved(singular):
            return Factors(singular, np.eye(width), inverse, None)
    directions, singular, left = np.linalg.svd(matrix.T, full_matrices=False)
    return Factors(singular, directions, None, left)


def descending_diagonal(triangle: HostArray) -> HostArray:
    """It lies within the range of the singular values, and costs nothing."""
    return np.sort(np.abs(triangle.diagonal()))[::-1]


def _by_reflections(matrix: HostArray, resolved: Callable[[HostArray], bool]) -> Factors:
    (mirrors, scales), triangle = qr(matrix.T, mode="raw", check_finite=False)

    @functools.cache
    def basis() -> HostArray:
        return dorgqr(mirrors, scales, lwork=64 * len(matrix), overwrite_a=True)[0]

    if resolved(descending_diagonal(triangle)):
        singular, inverse = together(
            matrix.size * len(matrix),
            lambda: singular_values(triangle),
            lambda: dtrmm(1.0, dtrtri(triangle)[0], basis(), side=1, trans_a=1),
        )
        if resolved(singular):
            return Factors(singular, basis(), inverse, None)
    turn, singular, left = np.linalg.svd(triangle)
    return Factors(singular, basis() @ turn, None, left)
