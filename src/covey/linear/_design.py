"""The passes over the rows that least squares makes. Each block's result is small, and they
merge."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import dger

from covey._backend.arrays import HOST, Array, HostArray, place_of, to_host
from covey._backend.operations import lookup, sample_median
from covey._blocks import Block, Dataset
from covey.kernels import fold_blocks, tier_at
from covey.linear._lapack import triangle_of
from covey.linear._precise import Pair, power_of_two

_SHORT_ROW = 24  # NumPy is slow along rows that are shorter
_FEW_TARGETS = 8
# For a tier's `DesignRows`. Fewer cells would not repay compiling it, and BLAS is quicker on more.
_LEAST_CELLS, _MOST_COLUMNS = 1 << 15, 256


class Gram(NamedTuple):
    """Products between targets are never needed, and would grow as their number squared."""

    products: HostArray  # of ``[1, X]`` with all the columns
    squares: HostArray  # of all the columns


def _many_targets(d: int, columns: int) -> bool:
    return columns > 2 * d + _FEW_TARGETS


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
        self.targets = len(self.origins[1])
        self._frame = data.place.put(np.concatenate([[0], *self.origins])), intercept

    def gram(self) -> Gram:
        found = to_host(self._data.fold(_gram, operator.add, None, *self._frame))
        many = _many_targets(self.d, found.shape[1])
        return Gram(found[: self.d + 1], found[-1] if many else found.diagonal())

    def gram_of(self, combinations: HostArray) -> HostArray:
        """The products of some `combinations` of ``[1, X]``, which are that matrix's rows."""
        mixed = self._data.place.put(combinations)
        return to_host(self._data.fold(_gram, operator.add, mixed, *self._frame))

    def triangle(self) -> HostArray:
        """R of the QR factorisation. If the rows are no more than X's columns, they are only
        turned so that the first column is 0 below its top. Of many targets, what X leaves may be
        just a row of lengths."""
        rows = self._data.fold(_triangle, functools.partial(_stacked, self.d), *self._frame)
        if rows.shape[0] > self.d:
            done = rows.shape[0] == rows.shape[1] and not np.tril(to_host(rows), -1).any()
            return to_host(rows if done else _factor(self.d, rows))
        rows = to_host(rows)
        mirror = rows[:, 0].copy()
        mirror[0] += np.copysign(np.linalg.norm(mirror), mirror[0])
        factor = -2 / (mirror @ mirror or 1)
        return dger(factor, mirror @ rows, mirror, a=rows.T, overwrite_a=True).T

    def residual_sums(self, solution: HostArray, sizes: HostArray) -> tuple[HostArray, HostArray]:
        """The residuals' products with ``[1, X]``, and their squares. `sizes` are the columns'."""
        sizes, put = power_of_two(sizes[: self.d + 1])[:, None], self._data.place.put
        against = -solution * sizes
        sums = self._data.fold(
            _residual_sums, Pair.plus, *self._frame, put(against), put(1 / sizes)
        )
        total = to_host(operator.add(*sums))
        return total[:-1] * sizes, total[-1]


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

    def fused(self) -> Any:
        """A tier's `DesignRows`, if those suit."""
        X, (count, columns) = self.X, self.shape
        large = count * columns >= _LEAST_CELLS and self.y.shape[1] <= _FEW_TARGETS
        floats = self.place is HOST and X.dtype in (np.float32, np.float64)
        kind = large and floats and getattr(tier_at(HOST), "DesignRows", None)
        return kind and kind(X, self.y, self.weights, self._origins, self._intercept)

    def weighted(self, rows: slice) -> Array:
        return (
            self[rows]
            if self.weights is None
            else self[rows] * self.place.xp.sqrt(self.weights[rows])
        )


def _gram(block: Block, combinations: Array | None, *frame: Any) -> Array:
    columns, xp = _Columns(block, *frame), block.place.xp
    d = columns.X.shape[1]
    if d <= _MOST_COLUMNS and (fused := columns.fused()):
        at_once = functools.partial(fused.gram, combinations=combinations)
        return fold_blocks(HOST, columns.shape, at_once, operator.add, square=True, copies=False)

    def product(rows: slice) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):  # the values are not yet checked
            part = columns.weighted(rows)
            if combinations is not None:
                part = combinations @ part[: d + 1, :]
            elif _many_targets(d, part.shape[0]):
                return xp.concat([part[: d + 1, :] @ part.T, xp.vecdot(part, part)[None, :]])
            return part @ part.T

    return fold_blocks(block.place, columns.shape, product, operator.add, square=True, halve=True)


def _factor(d: int, rows: Array) -> Array:
    place = place_of(rows)
    xp = place.xp
    if not _many_targets(d, rows.shape[1]):
        return triangle_of(rows) if place is HOST else xp.linalg.qr(rows)[1]
    (basis, triangle), y = xp.linalg.qr(rows[:, : d + 1]), rows[:, d + 1 :]
    along = basis.T @ y
    left = xp.linalg.vector_norm(y - basis @ along, axis=0, keepdims=True)
    return xp.concat([xp.concat([triangle, 0 * triangle[:1, :]]), xp.concat([along, left])], axis=1)


def _height(d: int, columns: int) -> int:
    """Of a factor."""
    return d + 2 if _many_targets(d, columns) else columns


def _stacked(d: int, above: Array, below: Array) -> Array:
    both = place_of(above).xp.concat([above, below])
    return _factor(d, both) if both.shape[0] > 8 * _height(d, both.shape[1]) else both


def _triangle(block: Block, *frame: Any) -> Array:
    columns = _Columns(block, *frame)
    d = columns.X.shape[1]

    def part(rows: slice) -> Array:
        own = columns.weighted(rows).T
        return _factor(d, own) if own.shape[0] > _height(d, own.shape[1]) else own

    return fold_blocks(
        block.place, columns.shape, part, functools.partial(_stacked, d), square=True
    )


def _residual_sums(
    block: Block, origins: Array, intercept: bool, against: Array, shrink: Array
) -> Pair:
    columns, xp = _Columns(block, origins, intercept), block.place.xp
    if fused := columns.fused():

        def at_once(rows: slice) -> Pair:
            return Pair(*fused.residual_sums(rows, against, shrink))

        return fold_blocks(HOST, columns.shape, at_once, Pair.plus, copies=False)

    def sums(rows: slice) -> Pair:
        part, count = columns[rows], shrink.shape[0]
        scaled = part[:count, :]
        scaled *= shrink
        cut = Pair.cut(scaled, 4.0)  # few cells are over 4 sizes, and those only lose exactness
        high, low = cut.T.times(against)
        residuals = (high + part[count:, :].T) + low
        weighted = (
            residuals if columns.weights is None else residuals * columns.weights[rows][:, None]
        )
        squares, products = xp.sum(residuals * weighted, axis=0, keepdims=True), cut.times(weighted)
        return Pair(xp.concat([products.high, squares]), xp.concat([products.low, 0 * squares]))

    many = _many_targets(columns.X.shape[1], columns.shape[1])
    return fold_blocks(block.place, columns.shape, sums, Pair.plus, square=many, halve=many)
