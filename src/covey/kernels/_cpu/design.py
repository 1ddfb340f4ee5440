"""The two passes of least squares that nearly every fit makes, with no copy of the columns.

A few rows at a time are turned into *lines*, one for each column of ``[1, X - origin, y - origin]``
and one for the weights, and used while they are in the cache. See `linear/_design.py`.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.along import four_by_three
from covey.kernels._cpu.encode import aligned, transpose
from covey.kernels._cpu.jit import flat, frozen, helper, inline, kernel
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    SQUARE,
    lane_sum,
    lesser_half,
    load,
    square_zeros,
    store,
    zeros_for,
)
from covey.kernels._cpu.tiles import NO_EXTRA
from covey.kernels._cpu.vectors import multiply_add, product_error, sqrt

_ROWS = 248  # not a power of two, or all the lines would share a few cache sets
_LANES = PANEL_BYTES // 16  # float64 values in one register
_DOWN, _ACROSS = 4, 3  # the lines of a tile, whose sums fit in sixteen registers


class DesignRows:
    """`X` is float32 or float64, in any order. The `origins` are those of all the columns."""

    def __init__(
        self,
        X: HostArray,
        y: HostArray,
        weights: HostArray | None,
        origins: HostArray,
        intercept: bool,
    ) -> None:
        by_row = frozen(X if X.flags.c_contiguous else X[:0])
        weights = frozen(NO_EXTRA if weights is None else weights.astype(np.float64, copy=False))
        self._source = by_row, *flat(X), frozen(y), weights, frozen(origins), float(intercept)
        self._width, self._targets = len(origins), y.shape[1]

    def gram(self, rows: slice, combinations: HostArray | None) -> HostArray:
        """The weighted products of all the columns, or of some `combinations` of ``[1, X]``."""
        lines = used = _room_for(width := self._width)
        mixing = np.empty((0, 0))
        if combinations is not None:
            used = _room_for(width := len(combinations))
            mixing = np.zeros((width + -width % _DOWN, combinations.shape[1]))
            mixing[:width] = combinations
        sums = np.zeros((len(used), len(used)))
        _gram(self._source, rows.start, rows.stop, lines, mixing, used, sums)
        upper = np.triu(sums[:width, :width])
        return upper + np.triu(upper, 1).T

    def residual_sums(self, rows: slice, against: HostArray, shrink: HostArray) -> HostArray:
        """The weighted products of the residuals ``y + ([1, X] * shrink) @ against`` with those
        shrunk columns, and then with themselves: the high parts above the low ones."""
        count = len(against) + 1
        lanes = aligned((self._targets, count, 2, SQUARE), np.float64)
        lanes.fill(0)
        factors, sums = (frozen(against), frozen(shrink.ravel())), np.empty((2, count, len(lanes)))
        lines = _room_for(self._width)
        _residual_sums(self._source, rows.start, rows.stop, lines, factors, lanes, sums)
        return sums


def _room_for(count: int) -> HostArray:
    """So many lines, and spare ones that the last tiles run into."""
    lines = aligned((count + _DOWN, _ROWS), np.float64)
    lines[count:] = 0
    return lines


@helper
def _fill(source: Any, first: int, stop: int, weigh: bool, lines: HostArray) -> None:
    """With `weigh`, rows are scaled by the roots of their weights: 0 from `stop` on."""
    by_row, cells, steps, y, weights, origins, intercept = source
    (_, columns), width, count = by_row.shape, origins.size, np.uint64(min(_ROWS, stop - first))
    if by_row.size:
        transpose(by_row, first, lines[1:])
    for column in range(0 if by_row.size else columns):
        line, start = lines[1 + column], first * steps[0] + column * steps[1]
        for row in range(count):
            line[row] = cells[np.uint64(start + np.int64(row) * steps[0])]
    for row in range(count):
        lines[0, row], lines[width, row] = intercept, weights[first + row] if weights.size else 1.0
    for target in range(y.shape[1]):
        for row in range(count):
            lines[1 + columns + target, row] = y[np.uint64(first) + row, target]
    for row in range(count, np.uint64(_ROWS)):
        for line_number in range(width + 1):
            lines[line_number, row] = 0.0
    zero, weighted = square_zeros(), weigh & ((weights.size > 0) | (count < _ROWS))
    for row in range(0, _ROWS, SQUARE):
        factor = sqrt(load(lines, width * _ROWS + row, zero)) if weighted else zero + 1.0
        for column in range(width):
            at = column * _ROWS + row
            store(lines, at, (load(lines, at, zero) - origins[column]) * factor)


@helper
def _mix(mixing: HostArray, lines: HostArray, mixed: HostArray) -> None:
    zero = square_zeros()
    for first in range(0, len(mixing), _DOWN):
        for row in range(0, _ROWS, SQUARE):
            w = x = y = z = zero
            for column in range(np.uint64(mixing.shape[1])):
                cells, own = load(lines, np.int64(column) * _ROWS + row, zero), mixing[first:]
                w = multiply_add(cells, own[0, column], w)
                x = multiply_add(cells, own[1, column], x)
                y = multiply_add(cells, own[2, column], y)
                z = multiply_add(cells, own[3, column], z)
            for offset, sums in enumerate((w, x, y, z)):
                store(mixed, (first + offset) * _ROWS + row, sums)


@kernel
def _gram(
    source: Any,
    start: int,
    stop: int,
    filled: HostArray,
    mixing: HostArray,
    lines: HostArray,
    sums: HostArray,
) -> None:
    """Only the tiles that reach the upper triangle. With no `mixing`, the `lines` are the ones
    that are `filled`."""
    width, zero = len(lines) - _DOWN, lesser_half(zeros_for(lines))
    for first in range(start, stop, _ROWS):
        _fill(source, first, stop, True, filled)
        _mix(mixing, filled, lines)
        for down in range(0, width, _DOWN):
            for across in range(down, width, _ACROSS):
                w = x = y = z = zero, zero, zero
                for row in range(0, _ROWS, _LANES):
                    own, at = down * _ROWS + row, across * _ROWS + row
                    w, x, y, z = four_by_three((w, x, y, z), lines, own, lines, at, _ROWS)
                for c in range(_ACROSS):
                    sums[down, across + c] += lane_sum(w[c])
                    sums[down + 1, across + c] += lane_sum(x[c])
                    sums[down + 2, across + c] += lane_sum(y[c])
                    sums[down + 3, across + c] += lane_sum(z[c])


@inline
def _plus(high: Any, low: Any, value: Any, error: Any) -> Any:
    """Knuth's two-sum, on lanes or on numbers."""
    total = high + value
    taken = total - high
    return total, low + (((high - (total - taken)) + (value - taken)) + error)


@inline
def _plus_product(high: Any, low: Any, a: Any, b: Any) -> Any:
    """A step of Ogita, Rump and Oishi's (2005) product in twice the precision."""
    return _plus(high, low, a * b, product_error(a, b))


@kernel
def _residual_sums(
    source: Any,
    start: int,
    stop: int,
    lines: HostArray,
    factors: Any,
    lanes: HostArray,
    sums: HostArray,
) -> None:
    (against, shrink), width, zero = factors, source[5].size, square_zeros()
    count, spare = shrink.size, (width + 1) * _ROWS
    for first in range(start, stop, _ROWS):
        _fill(source, first, stop, False, lines)
        for target in range(len(lanes)):
            own = lanes[target]
            squares = load(own, 2 * count * SQUARE, zero)
            for row in range(0, _ROWS, SQUARE):
                high, low = load(lines, (count + target) * _ROWS + row, zero), zero
                for column in range(count):
                    cells = load(lines, column * _ROWS + row, zero) * shrink[column]
                    high, low = _plus_product(high, low, cells, zero + against[column, target])
                weighted = (high + low) * load(lines, width * _ROWS + row, zero)
                squares = squares + (high + low) * weighted
                store(lines, spare + row, weighted)
            store(own, 2 * count * SQUARE, squares)
            for column in range(count):
                at = 2 * column * SQUARE
                high, low = load(own, at, zero), load(own, at + SQUARE, zero)
                for row in range(0, _ROWS, SQUARE):
                    cells = load(lines, column * _ROWS + row, zero) * shrink[column]
                    high, low = _plus_product(high, low, cells, load(lines, spare + row, zero))
                store(own, at, high)
                store(own, at + SQUARE, low)
    for target in range(len(lanes)):
        for column in range(count + 1):
            parts, total, lost = lanes[target, column], 0.0, 0.0
            for lane in range(SQUARE):
                total, lost = _plus(total, lost, parts[0, lane], parts[1, lane])
            sums[0, column, target], sums[1, column, target] = total, lost
