"""The linear systems that give Newton's steps."""

import functools

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dposv

from covey._backend.arrays import HOST, Array, HostArray, namespace, to_host
from covey._backend.memory import budget
from covey._backend.operations import lookup
from covey.kernels import LEAST_RIDGES, MOST_FOR_WOODBURY, ridge_share
from covey.svm._design import Design

_ALWAYS_DIRECT = 200  # columns, up to which the Hessian costs only a few passes
_MOST_CURVATURE = 1e11  # along a step by conjugate gradients


def _solved(gram: HostArray, right: HostArray) -> tuple[HostArray, bool]:
    """The x with ``(I + gram) x = right``, and whether rounding has left all pivots some digits.
    The identity is added in place."""
    diagonal = np.einsum("ii->i", gram)
    ridge = ridge_share(len(gram)) * diagonal
    diagonal += 1 + ridge
    if not len(gram):
        return right, True
    factor, solution, failed = dposv(gram.T, right)
    if failed:
        raise ValueError("The columns' squares overflow: scale the columns, or lower C.")
    return solution, bool((factor.diagonal() ** 2 > LEAST_RIDGES * ridge).all())


class Steps:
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
        if np.vecdot(part, part).max(initial=0) > MOST_FOR_WOODBURY:
            return None
        return descent - _solved(part @ part.T, part @ descent)[0] @ part

    def _by_all_rows(self, rows: Array, amounts: Array, descent: HostArray) -> HostArray:
        table, products = self.design.table, self._products
        rows, roots = to_host(rows), np.sqrt(to_host(amounts))
        if (products[rows, rows] * roots**2).max(initial=0) > MOST_FOR_WOODBURY:
            basis, coordinates = self._graded
            part = coordinates[rows] * roots[:, None]
            return basis @ _solved(part.T @ part, descent @ basis)[0]
        gram, shares = products[rows][:, rows] * np.outer(roots, roots), np.zeros(len(table))
        shares[rows] = roots * _solved(gram, roots * (table @ descent)[rows])[0]
        return descent - shares @ table

    @functools.cached_property
    def _graded(self) -> tuple[HostArray, HostArray]:
        """An orthonormal basis for the rows that does likewise, and their coordinates."""
        basis, triangle, order = qr(self.design.table.T, mode="economic", pivoting=True)
        return basis, triangle.T[np.argsort(order)]

    @functools.cached_property
    def _products(self) -> HostArray:
        """Of all rows with each other. They serve for every step."""
        return self.design.table @ self.design.table.T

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
