"""Packing rows into panels: as they are, or moved and rounded for a screen."""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import frozen, helper, kernel
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    SQUARE,
    bits,
    convert_like,
    load,
    pack_halves,
    prefetch,
    store,
    to_float64,
    to_int32,
    transpose_square,
    zeros_for,
)
from covey.kernels._cpu.tiles import NO_EXTRA
from covey.kernels._cpu.vectors import maximum, minimum, rint, sqrt
from covey.kernels._cpu.work import workers
from covey.kernels._formulas import RUN
from covey.kernels._rows import Rows
from covey.kernels._screens import BALL, BOX, Encoded, Precision, Screen, whole_panels

_SPAN_ROWS, _SPAN_BYTES = 1 << 16, 1 << 21
_SMALL_BYTES = 1 << 13
_DTYPES = {Precision.PRODUCT: np.int32, Precision.SINGLE: np.float32, Precision.DOUBLE: np.float64}


def span_rows(screen: Screen, rows: Rows, pieces: int) -> int:
    # The budget has no say: spans fix the order of sums.
    row_bytes = 8 if rows.metric.precomputed else rows.columns * screen.precision.value
    most = min(_SPAN_ROWS, _SPAN_BYTES // row_bytes)
    return whole_panels(min(most, -(-len(rows) // pieces)))


def aligned(shape: tuple[int, ...], dtype: Any) -> HostArray:
    """Loads that straddle two cache lines run at half speed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _SMALL_BYTES:
        return np.empty(shape, dtype)
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % 64)


def encode(screen: Screen, rows: Rows) -> Encoded:
    if rows.metric.precomputed:
        return Encoded(rows, frozen(rows.values), NO_EXTRA)
    return encode_panels(screen, rows)


def encode_panels(screen: Screen, rows: Rows) -> Encoded:
    encoded, threads = empty_panels(screen, rows, len(rows)), workers(16 * rows.values.size)
    if threads == 1:
        return Encoded(*encoded[:4], fill_panels(screen, rows, encoded, 0))
    parts = blocks(len(rows), whole_panels(-(-len(rows) // (2 * threads))))
    errors = parallel_map(lambda p: fill_panels(screen, rows[p], encoded, p.start), parts, threads)
    return Encoded(*encoded[:4], max(errors))


def part_of(whole: Encoded, span: slice) -> Encoded:
    """The `span` starts after `whole_panels`."""
    lanes = whole.values.shape[2]
    panels = slice(span.start // lanes, -(-span.stop // lanes))
    extra = whole.extra[span.start : panels.stop * lanes]
    return Encoded(whole.rows[span], whole.values[panels], extra, whole.loose[panels], whole.error)


def empty_panels(screen: Screen, rows: Rows, room: int) -> Encoded:
    """For `fill_panels`, with `room` for so many of the `rows`."""
    dtype, columns, extra = _DTYPES[screen.precision], rows.columns, NO_EXTRA
    lanes = PANEL_BYTES // np.dtype(dtype).itemsize
    count = -(-room // lanes)
    if screen.center is None:
        extra = extra if rows.extra is None else np.resize(rows.extra, count * lanes)
    elif screen.precision is Precision.PRODUCT:
        columns, extra = -(-screen.center.size // 2), np.empty(count * lanes, dtype)
    else:
        columns = screen.center.size
    return Encoded(rows, aligned((count, columns, lanes), dtype), extra, np.zeros(count, np.int64))


def fill_panels(screen: Screen, rows: Rows, into: Encoded, place: int) -> float:
    """From the start of a panel on. Returns the most that rounding moved a row."""
    lanes = into.values.shape[2]
    some = slice(place // lanes, -(-(place + len(rows)) // lanes))
    if screen.center is None:
        copy_panels(frozen(rows.values), into.values[some])
        return 0.0
    values, factors = rows.embedding()
    source = frozen(values), NO_EXTRA if factors is None else factors, screen.center, screen.scale
    panels, scratch = into.values[some], np.zeros((values.shape[1] + 1, lanes))
    if screen.precision is Precision.PRODUCT:
        return round_to_int16(source, scratch, panels, into.extra[place:], into.loose[some])
    # That is the error's Euclidean length, which bounds its other norms.
    error = _round_to_float32(source, scratch, panels, into.loose[some])
    return error * (math.sqrt(values.shape[1]) if screen.order == 1 else 1)


def centred_panels(screen: Screen, rows: Rows, dtype: Any) -> tuple[HostArray, HostArray]:
    """The rows in the screen's frame, and their squared norms: NaN for a row that has no place."""
    lanes, (values, factors) = PANEL_BYTES // np.dtype(dtype).itemsize, rows.embedding()
    source = frozen(values), NO_EXTRA if factors is None else factors, screen.center, screen.scale
    panels = aligned((-(-len(rows) // lanes), rows.columns, lanes), dtype)
    norms = np.empty(len(panels) * lanes, dtype)
    _centre(source, np.zeros((rows.columns + 1, lanes)), panels, norms)
    return panels, norms


def in_panels(screen: Screen, encoded: Encoded) -> Encoded:
    """Only precomputed sets are not in panels already."""
    return encode_panels(screen, encoded.rows) if encoded.rows.metric.precomputed else encoded


def panels_of(screen: Screen, encoded: Encoded) -> tuple[HostArray, HostArray]:
    """`encoded` as the points of a tile."""
    return rows_of(in_panels(screen, encoded))


def rows_of(encoded: Encoded) -> tuple[HostArray, HostArray]:
    """`encoded` as the queries of a tile."""
    return encoded.values, encoded.extra


@helper
def transpose(values: HostArray, first: int, out: HostArray) -> None:
    """The panel of rows from `first` on."""
    (count, columns), lanes = values.shape, out.shape[1]
    done = columns - columns % SQUARE
    for column in range(0, done, SQUARE):
        for lane in range(0, lanes, SQUARE):
            transpose_square(values, first + lane, column, out, column * lanes + lane)
            # The processor cannot follow so many rows at once, so ask for the next panel in order.
            ahead = (first + lanes) * columns + column * lanes + lane * SQUARE
            for cell in range(0, SQUARE * SQUARE * (ahead < values.size), 64 // values.itemsize):
                prefetch(values, ahead + cell)
    for column in range(np.uint64(done), np.uint64(columns)):
        for lane in range(np.uint64(lanes)):
            out[column, lane] = values[np.uint64(min(first + np.int64(lane), count - 1)), column]


@kernel
def copy_panels(values: HostArray, panels: HostArray) -> None:
    for panel in range(panels.shape[0]):
        transpose(values, panel * panels.shape[2], panels[panel])


@helper
def _embed(source: Any, first: int, scratch: HostArray, panels: HostArray) -> int:
    """Centre and scale one panel of rows into `scratch`. Returns the lanes that are zero rows under
    cosine: they have no place on the sphere, so only their lower bounds hold."""
    values, factors, center, scale = source
    zero, columns, lanes = to_float64(zeros_for(panels)), values.shape[1], scratch.shape[1]
    transpose(values, first, scratch)
    factor = zero + 1.0
    if factors.size:
        for lane in range(lanes):
            scratch[columns, lane] = factors[min(first + lane, factors.size - 1)]
        factor = load(scratch, columns * lanes, zero)
        store(scratch, columns * lanes, zero)
    for column in range(columns):
        moved = (load(scratch, column * lanes, zero) * factor - center[column]) * scale[column]
        store(scratch, column * lanes, maximum(minimum(moved, BOX), -BOX))
    return bits(factor <= 0.0)


@helper
def _largest_root(squares: Any, scratch: HostArray) -> float:
    store(scratch, 0, sqrt(squares))
    largest = 0.0
    for lane in range(scratch.shape[1]):
        largest = max(largest, scratch[0, lane])
    return largest


@kernel
def round_to_int16(
    source: Any, scratch: HostArray, panels: HostArray, halves: HostArray, loose: HostArray
) -> float:
    zero, steps, lanes = to_float64(zeros_for(panels)), panels.shape[1], panels.shape[2]
    worst = zero
    for panel in range(panels.shape[0]):
        off_sphere = _embed(source, panel * lanes, scratch, panels)
        norm, error, rounded_norm = zero, zero, zero
        for column in range(2 * steps):
            value = load(scratch, column * lanes, zero)
            norm = norm + value * value
        shrink = (zero + BALL) / maximum(sqrt(norm), BALL)
        for step in range(steps):
            low = load(scratch, 2 * step * lanes, zero) * shrink
            high = load(scratch, (2 * step + 1) * lanes, zero) * shrink
            near_low, near_high = rint(low), rint(high)
            low, high = low - near_low, high - near_high
            error = error + (low * low + high * high)
            rounded_norm = rounded_norm + (near_low * near_low + near_high * near_high)
            packed = pack_halves(to_int32(near_low), to_int32(near_high))
            store(panels, (panel * steps + step) * lanes, packed)
        store(halves, panel * lanes, rounded_norm * 0.5)
        loose[panel] = off_sphere | bits(shrink < 1.0)
        worst = maximum(worst, error)
    return _largest_root(worst, scratch)


@kernel
def _round_to_float32(
    source: Any, scratch: HostArray, panels: HostArray, loose: HostArray
) -> float:
    zero, columns, lanes = to_float64(zeros_for(panels)), panels.shape[1], panels.shape[2]
    worst = zero
    for panel in range(panels.shape[0]):
        off_sphere = _embed(source, panel * lanes, scratch, panels)
        error, reach = zero, zero
        for column in range(columns):
            value = load(scratch, column * lanes, zero)
            rounded = convert_like(value, zeros_for(panels))
            store(panels, (panel * columns + column) * lanes, rounded)
            lost = value - to_float64(rounded)
            error, reach = error + lost * lost, maximum(reach, abs(value))
        loose[panel] = off_sphere | bits(reach > 0.99 * BOX)
        worst = maximum(worst, error)
    return _largest_root(worst, scratch)


@kernel
def _centre(source: Any, scratch: HostArray, panels: HostArray, norms: HostArray) -> None:
    zero, columns, lanes = to_float64(zeros_for(panels)), panels.shape[1], panels.shape[2]
    for panel in range(panels.shape[0]):
        unfit, total = _embed(source, panel * lanes, scratch, panels), zero
        for start in range(0, columns, RUN):
            run = zero
            for column in range(start, min(start + RUN, columns)):
                value = load(scratch, column * lanes, zero)
                store(panels, (panel * columns + column) * lanes, value)
                run = run + value * value
            total = total + run
        store(norms, panel * lanes, total)
        unfit |= bits(total > 0.9 * BOX * BOX)
        for lane in range(lanes if unfit else 0):
            if unfit >> lane & 1:
                norms[panel * lanes + lane] = np.nan
