"""The passes over the rows that least squares makes. Each block's result is small, and they
merge."""

import operator
from typing import Any

import numpy as np
from scipy.linalg.blas import dger

from covey._backend.arrays import HOST, Array, HostArray, place_of, to_host
from covey._backend.operations import lookup, sample_median
from covey._blocks import Block, Dataset
from covey.kernels import fold_blocks
from covey.linear._lapack import triangle_of
from covey.linear._precise import Pair, power_of_two

_SHORT_ROW = 24  # NumPy is slow along rows that are shorter


class Design:
    """The columns ``[1, X - origin, y - origin]``. The origins are typical values, so that a large
    offset comes off exactly, and a constant column becomes 0."""

    def __init__(self, data: Dataset, intercept: bool) -> None:
        self._data, self.intercept, self.rows, self.d = data, intercept, len(data), data.columns
        self.eps = np.finfo(np.float32 if data.narrow else np.float64).eps
        self.weight = len(data) if data.weights is None else float(data.weights.sum())
        counted: Any = range(len(data)) if data.weights is None else np.flatnonzero(data.weights)
        sample, y = np.asarray(counted[:: max(1, len(counted) // 64)]), data.targets
        y = y[sample] if place_of(y) is HOST else lookup(y, place_of(y).put(sample))
        samples = data.take(sample).values, to_host(y).reshape(len(sample), -1)
        self.origins = [sample_median(v).astype(np.float64) * intercept for v in samples]
        self._frame = data.place.put(np.concatenate([[0], *self.origins])), intercept

    def gram(self, combinations: HostArray | None = None) -> HostArray:
        """Of the columns, or of some `combinations` of them, which are that matrix's rows."""
        mixed = None if combinations is None else self._data.place.put(combinations)
        return to_host(self._data.fold(_gram, operator.add, mixed, *self._frame))

    def triangle(self) -> HostArray:
        """R of the QR factorisation. If the rows are no more than X's columns, they are only
        turned so that the first column is 0 below its top."""
        rows = self._data.fold(_triangle, _stacked, *self._frame)
        if rows.shape[0] > self.d:
            done = rows.shape[0] == rows.shape[1] and not np.tril(to_host(rows), -1).any()
            return to_host(rows if done else _factor(rows))
        rows = to_host(rows)
        mirror = rows[:, 0].copy()
        mirror[0] += np.copysign(np.linalg.norm(mirror), mirror[0])
        factor = -2 / (mirror @ mirror or 1)
        return dger(factor, mirror @ rows, mirror, a=rows.T, overwrite_a=True).T

    def residual_sums(self, solution: HostArray, sizes: HostArray) -> tuple[HostArray, HostArray]:
        """The residuals' products with ``[1, X]``, and their squares. `sizes` are the columns'."""
        sizes, put = power_of_two(sizes)[:, None], self._data.place.put
        against = np.concatenate([-solution, np.eye(solution.shape[1])]) * sizes
        sums = self._data.fold(
            _residual_sums, Pair.plus, *self._frame, put(against), put(1 / sizes)
        )
        total = to_host(operator.add(*sums))
        return (total[:-1] * sizes)[: self.d + 1], total[-1]


class _Columns:
    """One block's part of the design."""

    def __init__(self, block: Block, origins: Array, intercept: bool) -> None:
        self.X, self.y, self.weights = block.unconverted, block.targets, block.weights
        self.place, self._origins, self._intercept = block.place, origins, intercept
        self.shape = len(block), origins.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        """Transposed, and so laid out in memory unless the rows are long and lie that way."""
        xp, d, shape = self.place.xp, self.X.shape[1], (rows.stop - rows.start, self.shape[1])
        if self.place is HOST and d >= _SHORT_ROW and self.X.flags.c_contiguous:
            part = np.empty(shape).T
        else:
            part = self.place.empty(shape[::-1], xp.float64)
        part[0, :] = float(self._intercept)
        part[1 : d + 1, :], part[d + 1 :, :] = self.X[rows, :].T, self.y[rows, :].T
        part -= self._origins[:, None]
        return part

    def weighted(self, rows: slice) -> Array:
        return (
            self[rows]
            if self.weights is None
            else self[rows] * self.place.xp.sqrt(self.weights[rows])
        )


def _gram(block: Block, combinations: Array | None, *frame: Any) -> Array:
    columns = _Columns(block, *frame)

    def product(rows: slice) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):  # the values are not yet checked
            part = columns.weighted(rows)
            part = part if combinations is None else combinations @ part
            return part @ part.T

    return fold_blocks(block.place, columns.shape, product, operator.add, square=True, halve=True)


def _factor(rows: Array) -> Array:
    place = place_of(rows)
    return triangle_of(rows) if place is HOST else place.xp.linalg.qr(rows)[1]


def _stacked(above: Array, below: Array) -> Array:
    both = place_of(above).xp.concat([above, below])
    return _factor(both) if both.shape[0] > 8 * both.shape[1] else both


def _triangle(block: Block, *frame: Any) -> Array:
    columns = _Columns(block, *frame)

    def part(rows: slice) -> Array:
        own = columns.weighted(rows).T
        return _factor(own) if own.shape[0] > own.shape[1] else own

    return fold_blocks(block.place, columns.shape, part, _stacked, square=True)


def _residual_sums(
    block: Block, origins: Array, intercept: bool, against: Array, shrink: Array
) -> Pair:
    columns, xp = _Columns(block, origins, intercept), block.place.xp

    def sums(rows: slice) -> Pair:
        part = columns[rows]
        part *= shrink
        cut = Pair.cut(part, 4.0)  # few cells are over 4 sizes, and those only lose exactness
        residuals = operator.add(*cut.T.times(against))
        weighted = (
            residuals if columns.weights is None else residuals * columns.weights[rows][:, None]
        )
        squares, products = xp.sum(residuals * weighted, axis=0, keepdims=True), cut.times(weighted)
        return Pair(xp.concat([products.high, squares]), xp.concat([products.low, 0 * squares]))

    return fold_blocks(block.place, columns.shape, sums, Pair.plus)
