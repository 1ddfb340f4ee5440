"""Moving and rounding rows for a screen. The definition reads rows as they are stored."""

import functools
import math

import numpy as np
import triton
import triton.language as tl

from covey._backend.arrays import Array, HostArray, Place, place_of, to_host
from covey._backend.memory import rows_within_budget
from covey.kernels import _screens
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import FAR, PRODUCT_ROWS, ceiling, product_depth
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Precision, Screen

BALL, BOX = tl.constexpr(_screens.BALL), tl.constexpr(_screens.BOX)
_ROWS, _COLUMNS = 64, 16
_SCANS, _SCANNED = 4096, 2048  # the most programs that look through values; and how many at once


def magnitudes(values: Array) -> tuple[float, float]:
    """The least among `values` that is not 0, and the greatest: infinity if any is not finite."""
    place, count = place_of(values), math.prod(values.shape)
    each = ceiling(count, _SCANS * _SCANNED) * _SCANNED
    out = place.empty((ceiling(count, each or 1), 2), place.xp.float64)
    launch(_magnitudes, out.shape[0], values, count, each, out, BLOCK=_SCANNED)
    least, most = to_host(out).T
    return float(least.min(initial=math.inf)), float(most.max(initial=0))


@triton.jit
def _magnitudes(
    values: tl.tensor, count: tl.tensor, each: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr
) -> None:
    first = tl.program_id(0).to(tl.int64) * each
    most = tl.zeros([BLOCK], values.dtype.element_ty)
    least = most + float("inf")
    for start in range(first, tl.minimum(first + each, count), BLOCK):
        offsets = tl.arange(0, BLOCK)
        real = offsets < tl.minimum(count - start, BLOCK).to(tl.int32)
        size = tl.abs(tl.load(values + start + offsets, real, 0.0))
        most = tl.maximum(most, tl.where(size == size, size, float("inf")))
        least = tl.minimum(least, tl.where(size > 0, size, float("inf")))
    tl.store(out + 2 * tl.program_id(0), tl.min(least).to(tl.float64))
    tl.store(out + 2 * tl.program_id(0) + 1, tl.max(most).to(tl.float64))


def span_rows(screen: Screen, rows: Rows, pieces: int) -> int:
    most = min(len(rows), 1 << 30)  # kernels count a span's rows in 32 bits
    if screen.center is None:
        return most  # nothing is copied, and so the budget has no say in the order of sums
    row_bytes = 2 * screen.precision.value * (rows.columns + 16) + 160
    return PRODUCT_ROWS * ceiling(rows_within_budget(rows.place, row_bytes, most), PRODUCT_ROWS)


def encode(screen: Screen, rows: Rows) -> Encoded:
    if screen.center is None:
        return Encoded(rows, rows.values, rows.extra)
    encoded, errors = encode_unmeasured(screen, rows)
    columns = screen.center.shape[0]
    # That is the error's Euclidean length, which bounds its other norms.
    error = math.sqrt(to_host(errors).max() * (columns if screen.order == 1 else 1))
    if _frame_in_float32(screen, rows):  # it had a few roundings, and more in the columns' sums
        error += (columns / _COLUMNS + 12) * 2.0**-24 * (error + _screens.BALL)
    return encoded._replace(error=error)


def encode_unmeasured(screen: Screen, rows: Rows) -> tuple[Encoded, Array]:
    """`encode` by a launch alone. In place of the error, the greatest squared one among each few
    rows stays on the device."""
    place, xp, count = rows.place, rows.xp, len(rows)
    values, factors = rows.embedding()
    columns, product = values.shape[1], screen.precision is Precision.PRODUCT
    padded = ceiling(count + 1, PRODUCT_ROWS) * PRODUCT_ROWS  # lists are filled with row `count`
    width = product_depth(columns)[1] if product else columns
    out = (
        half_floats(place, (padded, width)) if product else place.empty((padded, width), xp.float32)
    )
    halves, loose = place.empty(padded, xp.float32), place.empty(padded, xp.int8)
    errors = place.empty(padded // _ROWS, xp.float64)
    center, scale = _frame_in_float32(screen, rows) or (screen.center, screen.scale)
    source = values, center if factors is None else factors, center, scale
    launch(
        _encode,
        padded // _ROWS,
        *(*source, count, columns, width, out, halves, loose, errors),
        FACTORS=factors is not None,
        PRODUCT=product,
        ROWS=_ROWS,
        COLUMNS=_COLUMNS,
    )
    if product:
        return Encoded(rows, out, halves, loose), errors
    return Encoded(rows, out[:count, :], None, loose), errors


def _frame_in_float32(screen: Screen, rows: Rows) -> tuple[HostArray, HostArray] | None:
    plain = rows.metric.name not in ("cosine", "haversine") and rows.values.dtype == rows.xp.float32
    return _narrow_frame(screen) if plain and screen.precision is Precision.PRODUCT else None


@functools.lru_cache(maxsize=8)
def _narrow_frame(screen: Screen) -> tuple[HostArray, HostArray] | None:
    """The screen's centre and scale in float32, if that arithmetic would do for a product."""
    assert screen.center is not None and screen.scale is not None  # noqa: PT018
    with np.errstate(over="ignore", under="ignore"):
        center, scale = screen.center.astype(np.float32), screen.scale.astype(np.float32)
    moderate = (screen.scale == 0) | ((screen.scale > 1e-20) & (screen.scale < 1e20))
    return (center, scale) if moderate.all() and (center == screen.center).all() else None


def half_floats(place: Place, shape: tuple[int, int]) -> Array:
    """float16 is outside the array API standard."""
    return place.empty(shape, "float16")


@triton.jit
def _moved(source: tl.tuple, rows: tl.tensor, factor: tl.tensor, column: tl.tensor) -> tl.tensor:
    values, center, scale, columns = source
    real = column < columns
    value = tl.load(values + rows[:, None] * columns + column, real, 0.0).to(factor.dtype)
    value = (value * factor - tl.load(center + column, real, 0.0)) * tl.load(
        scale + column, real, 0.0
    )
    return tl.where(value > BOX, BOX, tl.where(value < -BOX, -BOX, value))


@triton.jit
def _round(
    source: tl.tuple,
    rows: tl.tensor,
    factor: tl.tensor,
    shrink: tl.tensor,
    cells: tl.tensor,
    width: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """Writes the rounded rows. Returns the squared lengths of the moved rows, of the rounded ones
    and of their differences; and each row's largest value."""
    zero = tl.zeros([rows.shape[0], COLUMNS], factor.dtype)
    norm, rounded_norm, error, reach = zero, zero, zero, zero.to(tl.float32)
    for start in range(0, width, COLUMNS):
        column = start + tl.arange(0, COLUMNS)[None, :]
        moved = _moved(source, rows, factor[:, None], column) * shrink[:, None]
        single = moved.to(tl.float32)
        rounded = single.to(cells.dtype.element_ty)
        tl.store(cells + column, rounded, column < width)
        kept = rounded.to(tl.float32).to(factor.dtype)
        norm, rounded_norm = tl.fma(moved, moved, norm), tl.fma(kept, kept, rounded_norm)
        error, reach = tl.fma(moved - kept, moved - kept, error), tl.maximum(reach, tl.abs(single))
    return tl.sum(norm, 1), tl.sum(rounded_norm, 1), tl.sum(error, 1), tl.max(reach, 1)


@triton.jit
def _encode(
    values: tl.tensor,
    factors: tl.tensor,
    center: tl.tensor,
    scale: tl.tensor,
    count: tl.tensor,
    columns: tl.tensor,
    width: tl.tensor,
    out: tl.tensor,
    halves: tl.tensor,
    loose: tl.tensor,
    errors: tl.tensor,
    FACTORS: tl.constexpr,
    PRODUCT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    slots = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    rows, source = tl.minimum(slots, count - 1), (values, center, scale, columns)
    shrink, cells = tl.full([ROWS], 1.0, center.dtype.element_ty), out + slots[:, None] * width
    factor = tl.load(factors + rows) if FACTORS else shrink
    norm, rounded_norm, error, reach = _round(source, rows, factor, shrink, cells, width, COLUMNS)
    if PRODUCT:  # noqa: SIM102 - this test is made at compile time
        if tl.max(norm) > BALL * BALL:
            length = tl.sqrt(norm.to(tl.float64))
            shrink = (1 / tl.maximum(length / BALL, 1.0)).to(norm.dtype)
            tl.debug_barrier()
            _, rounded_norm, error, _ = _round(source, rows, factor, shrink, cells, width, COLUMNS)
    tl.store(halves + slots, tl.where(slots < count, (0.5 * rounded_norm).to(tl.float32), FAR))
    tl.store(errors + tl.program_id(0), tl.max(error).to(tl.float64))
    # A zero row under cosine has no place on the sphere.
    pulled = (shrink < 1) | (reach > 0.99 * BOX) | (factor == 0)
    tl.store(loose + slots, pulled.to(tl.int8))
