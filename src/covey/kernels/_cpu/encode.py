"""Packing rows into panels: as they are, or moved and rounded for a screen."""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import frozen, helper, inline, kernel
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    SQUARE,
    bits,
    cell_bytes,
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


def scratch_for(panels: HostArray) -> HostArray:
    """Room to move one run of a panel's columns, which then stays in the first cache."""
    return aligned((RUN, panels.shape[2]), np.float64)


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
    panels, scratch = into.values[some], scratch_for(into.values)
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
    _centre(source, scratch_for(panels), panels, norms)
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


@inline
def transpose(values: HostArray, first: int, out: HostArray) -> None:
    """The panel of rows from `first` on."""
    _transpose_part(values, first, np.int64(0), values.shape[1], out)


@helper
def _transpose_part(values: HostArray, first: int, start: int, width: int, out: HostArray) -> None:
    (count, columns), lanes = values.shape, out.shape[1]
    done = width - width % SQUARE
    # The processor cannot follow so many rows at once, so ask for the next panel in order.
    ahead = min((first + lanes) * columns + start * lanes, values.size - lanes * width)
    for lane in range(0, lanes, SQUARE):
        for column in range(0, done, SQUARE):
            transpose_square(values, first + lane, start + column, out, column * lanes + lane)
            for cell in range(0, SQUARE * SQUARE, 64 // cell_bytes(values)):
                prefetch(values, ahead + cell)
            ahead += SQUARE * SQUARE
    for column in range(np.uint64(done), np.uint64(width)):
        for lane in range(np.uint64(lanes)):
            row = np.uint64(min(first + np.int64(lane), count - 1))
            out[column, lane] = values[row, np.uint64(start) + column]


@kernel
def copy_panels(values: HostArray, panels: HostArray) -> None:
    for panel in range(panels.shape[0]):
        transpose(values, panel * panels.shape[2], panels[panel])


@inline
def _factors(source: Any, first: int, scratch: HostArray, zero: Any) -> Any:
    """For one panel of rows. Zero rows under cosine get 0: they have no place on the sphere, so
    only their lower bounds hold."""
    factors = source[1]
    for lane in range(scratch.shape[1]):
        scratch[0, lane] = factors[min(first + lane, factors.size - 1)] if factors.size else 1.0
    return load(scratch, 0, zero)


@inline
def _moved(source: Any, factor: Any, start: int, column: int, scratch: HostArray) -> Any:
    """A column, centred and scaled, of the run from `start` that `scratch` holds."""
    center, scale, own = source[2], source[3], np.uint64(start + column)
    moved = (load(scratch, column * scratch.shape[1], factor) * factor - center[own]) * scale[own]
    return maximum(minimum(moved, BOX), -BOX)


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
    """A panel is done again if some of its rows must shrink to fit the ball."""
    zero, (_, steps, lanes) = to_float64(zeros_for(panels)), panels.shape
    columns, worst, shrink, panel = source[0].shape[1], zero, zero + 1.0, 0
    while panel < len(panels):
        factor = _factors(source, panel * lanes, scratch, zero)
        norm, error, rounded_norm = zero, zero, zero
        for start in range(0, columns, RUN):
            width = min(RUN, columns - start)
            _transpose_part(source[0], panel * lanes, start, width, scratch)
            for column in range(0, width, 2):
                low, high = _moved(source, factor, start, column, scratch), zero
                if column + 1 < width:
                    high = _moved(source, factor, start, column + 1, scratch)
                norm = norm + (low * low + high * high)
                low, high = low * shrink, high * shrink
                near_low, near_high = rint(low), rint(high)
                low, high = low - near_low, high - near_high
                error = error + (low * low + high * high)
                rounded_norm = rounded_norm + (near_low * near_low + near_high * near_high)
                packed = pack_halves(to_int32(near_low), to_int32(near_high))
                store(panels, (panel * steps + (start + column) // 2) * lanes, packed)
        shrunk = bits(shrink < 1.0)
        if bits(norm > BALL * BALL) and not shrunk:
            shrink = (zero + BALL) / maximum(sqrt(norm), BALL)
            if bits(shrink < 1.0):
                continue
        store(halves, panel * lanes, rounded_norm * 0.5)
        loose[panel] = bits(factor <= 0.0) | shrunk
        worst, shrink, panel = maximum(worst, error), zero + 1.0, panel + 1
    return _largest_root(worst, scratch)


@kernel
def _round_to_float32(
    source: Any, scratch: HostArray, panels: HostArray, loose: HostArray
) -> float:
    zero, columns, lanes = to_float64(zeros_for(panels)), panels.shape[1], panels.shape[2]
    worst = zero
    for panel in range(panels.shape[0]):
        factor, error, reach = _factors(source, panel * lanes, scratch, zero), zero, zero
        for start in range(0, columns, RUN):
            width = min(RUN, columns - start)
            _transpose_part(source[0], panel * lanes, start, width, scratch)
            for column in range(width):
                value = _moved(source, factor, start, column, scratch)
                rounded = convert_like(value, zeros_for(panels))
                store(panels, (panel * columns + start + column) * lanes, rounded)
                lost = value - to_float64(rounded)
                error, reach = error + lost * lost, maximum(reach, abs(value))
        loose[panel] = bits(factor <= 0.0) | bits(reach > 0.99 * BOX)
        worst = maximum(worst, error)
    return _largest_root(worst, scratch)


@kernel
def _centre(source: Any, scratch: HostArray, panels: HostArray, norms: HostArray) -> None:
    zero, columns, lanes = to_float64(zeros_for(panels)), panels.shape[1], panels.shape[2]
    for panel in range(panels.shape[0]):
        factor, total = _factors(source, panel * lanes, scratch, zero), zero
        for start in range(0, columns, RUN):
            width, run = min(RUN, columns - start), zero
            _transpose_part(source[0], panel * lanes, start, width, scratch)
            for column in range(width):
                value = _moved(source, factor, start, column, scratch)
                store(panels, (panel * columns + start + column) * lanes, value)
                run = run + value * value
            total = total + run
        store(norms, panel * lanes, total)
        unfit = bits(factor <= 0.0) | bits(total > 0.9 * BOX * BOX)
        for lane in range(lanes if unfit else 0):
            if unfit >> lane & 1:
                norms[panel * lanes + lane] = np.nan
