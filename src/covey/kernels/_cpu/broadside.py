"""The nearest of some dozens of centres, from wide rows as they are stored.

Panels put a row in each lane, and wide rows take longer to transpose and encode than to multiply by
so few centres. Here the lanes hold neighbouring columns instead. Four rows at a time are moved into
the centres' frame, in float32, and multiplied by three centres at a time while in the cache. Where
rounding leaves a row between a few centres, the definition decides among those at once.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.along import four_by_three
from covey.kernels._cpu.contenders import (
    definition,
    measure_listed,
    nearest_listed,
    pairs_per_row,
    widened,
)
from covey.kernels._cpu.encode import aligned
from covey.kernels._cpu.jit import frozen, helper, inline, kernel
from covey.kernels._cpu.lanes import PANEL_BYTES, lane_sum, lesser_half, load, prefetch, zeros_for
from covey.kernels._cpu.tiles import NO_EXTRA
from covey.kernels._cpu.work import workers
from covey.kernels._rows import Rows

_LANES = PANEL_BYTES // 8  # float32 values in one register
_ROWS, _CENTERS = 4, 3
_LEAD = 512  # cells
_PATIENCE = 32  # rows, before it is judged whether a finer screen would be quicker
_ENCODING = 12  # a row, in the time of so many pairs
_LEAST, _MOST = 1e-30, 1e30  # between these squares, nothing that matters overflows or vanishes

# The origin; the centres less that; their squared lengths above their lengths; and spare room.
type Frame = tuple[HostArray, HostArray, HostArray, HostArray]


def nearest_broadside(
    values: HostArray, centers: Rows, once: bool = True, distances: HostArray = NO_EXTRA
) -> HostArray:
    """-1 for a row that has a value out of the ordinary, and for all that are left if most are too
    close to call. Any `distances` are filled with each labelled row's own."""
    (count, columns), values, k = values.shape, frozen(values), len(centers)
    points, labels = Rows(widened(centers)[0], centers.metric), np.full(count, -1, np.int32)
    frame = frame_for(points, values.dtype)
    # For one call alone, another screen would first have to encode the rows, and might fail too.
    affordable = _ENCODING + k / 2 if once else 1 + pairs_per_row(k)

    def label(rows: slice) -> None:
        exact = definition(Rows(values[rows], centers.metric), points)
        label_rows(exact, frame, affordable, scratch_for(frame), labels[rows], distances[rows])

    threads = workers(count * columns * (k + 12 + 16 * bool(distances.size)))
    size = min(-(-count // threads), (1 << 26) // (columns * k))
    parallel_map(label, blocks(count, _ROWS * (size // _ROWS + 1)), threads)
    return labels


def frame_for(centers: Rows, dtype: Any) -> Frame:
    """For float64 centres, and rows of this type."""
    k, columns = centers.values.shape
    width, room = -(-columns // _LANES) * _LANES, -(-k // _CENTERS) * _CENTERS + _ROWS
    table = aligned((room, width), np.float32)
    frame = np.empty(columns, dtype), table, np.empty((2, k)), np.empty(room)
    fill_frame(frozen(centers.values), frame)
    return frame


def scratch_for(frame: Frame) -> tuple[HostArray, HostArray]:
    room, width = frame[1].shape
    return aligned((_ROWS, width), np.float32), np.empty((_ROWS + 1, room))


@helper
def _move(
    values: HostArray, first: int, origin: HostArray, out: HostArray, squares: HostArray
) -> None:
    """Four rows from `first` on, less the origin and padded with zeros; and their squared lengths.
    Rows past the end repeat the last."""
    width = out.shape[1]
    for r in range(_ROWS):
        line, source = out[r], values[min(first + r, len(values) - 1)]
        for column in range(origin.size):
            line[column] = source[column] - origin[column]
        for column in range(origin.size, width):
            line[column] = 0
    w = x = y = z = zero = lesser_half(zeros_for(out))
    for cell in range(0, width, _LANES):
        a, b = load(out, cell, zero), load(out, cell + width, zero)
        c, d = load(out, cell + 2 * width, zero), load(out, cell + 3 * width, zero)
        w, x, y, z = w + a * a, x + b * b, y + c * c, z + d * d
    squares[0], squares[1] = lane_sum(w), lane_sum(x)
    squares[2], squares[3] = lane_sum(y), lane_sum(z)


@kernel
def fill_frame(centers: HostArray, frame: Frame) -> None:
    """The origin is the median of three centres, so that no outlier sets it."""
    (k, columns), (origin, table, lengths, squares) = centers.shape, frame
    for column in range(columns):
        a, b, c = centers[0, column], centers[k // 2, column], centers[k - 1, column]
        origin[column] = max(min(a, b), min(max(a, b), c))
    for first in range(0, len(table) - _ROWS, _ROWS):
        _move(centers, first, origin, table[first:], squares[first:])
    for center in range(k):
        lengths[0, center], lengths[1, center] = squares[center], np.sqrt(squares[center])


@kernel
def label_rows(
    exact: Any,
    frame: Frame,
    affordable: float,
    scratch: tuple[HostArray, HostArray],
    labels: HostArray,
    distances: HostArray,
) -> int:
    """Returns how many close calls it measured. It gives up if a row has more than `affordable`."""
    (origin, table, lengths, _), (moved, products) = frame, scratch
    (_, (values, _), _, pairs, _), width, measured = exact, table.shape[1], 0
    # The roundings in a product: of its two factors, along a lane, and across the lanes.
    rounding = (width // _LANES + 16) * 2.0**-24
    zero = lesser_half(zeros_for(table))
    # Later rows are asked for evenly, all the while that these are multiplied.
    pace = -(-_ROWS * _LANES // -(-lengths.shape[1] // _CENTERS))
    for first in range(0, len(values), _ROWS):
        if measured > (_PATIENCE + first) * affordable:
            break
        _move(values, first, origin, moved, products[_ROWS])
        ahead = (first + _ROWS) * origin.size + _LEAD
        for center in range(0, lengths.shape[1], _CENTERS):
            w = x = y = z = zero, zero, zero
            for cell in range(0, width, _LANES):
                prefetch(values, ahead)
                at, ahead = center * width + cell, ahead + pace
                w, x, y, z = four_by_three((w, x, y, z), moved, cell, table, at, width)
            for c in range(_CENTERS):
                products[0, center + c], products[1, center + c] = lane_sum(w[c]), lane_sum(x[c])
                products[2, center + c], products[3, center + c] = lane_sum(y[c]), lane_sum(z[c])
        rows = min(_ROWS, len(values) - first)
        for r in range(rows):
            square = products[_ROWS, r]
            if square < _MOST:
                count = _contenders(products[r], square, lengths, rounding, pairs[1])
                label = nearest_listed(exact, first + r, count) if count > 1 else pairs[1, 0]
                labels[first + r], measured = label, measured + count - 1
        if distances.size:
            for r in range(rows):
                pairs[0, r], pairs[1, r] = first + r, max(labels[first + r], 0)
            measure_listed(exact, rows, distances[first:])
    return measured


@inline
def _contenders(
    products: HostArray, square: float, lengths: HostArray, rounding: float, out: HostArray
) -> int:
    """List the centres that may be the nearest. A score is half a squared distance, less the part
    that all centres share."""
    length, label, best = np.sqrt(square), 0, np.inf
    for center in range(lengths.shape[1]):
        score = lengths[0, center] / 2 - products[center]
        label, best = center if score < best else label, min(best, score)
    # The definition has roundings of its own, which go by the whole distance.
    slack = _LEAST + square * rounding * 2.0**-20
    best, count = best + rounding * lengths[1, label] * (length + lengths[1, label]) + slack, 0
    for center in range(lengths.shape[1]):
        count += _may_reach(products, lengths, center, length, rounding, best)
    out[0], listed = label, 0
    for center in range(lengths.shape[1] if count > 1 else 0):
        out[listed] = center
        listed += _may_reach(products, lengths, center, length, rounding, best)
    return count


@inline
def _may_reach(
    products: HostArray,
    lengths: HostArray,
    center: int,
    length: float,
    rounding: float,
    best: float,
) -> bool:
    error = rounding * lengths[1, center] * (length + lengths[1, center])
    return not lengths[0, center] / 2 - products[center] - error > best
