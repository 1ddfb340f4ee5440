"""Moving and rounding rows for a screen. The definition reads rows as they are stored."""

import math

import triton
import triton.language as tl

from covey._backend.arrays import Array, Place
from covey._backend.memory import rows_within_budget
from covey.kernels import _screens
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import PRODUCT_ROWS, product_depth
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Precision, Screen

BALL, BOX = tl.constexpr(_screens.BALL), tl.constexpr(_screens.BOX)
_ROWS, _COLUMNS = 64, 16


def span_rows(screen: Screen, rows: Rows, pieces: int) -> int:
    if screen.center is None:
        return len(rows)  # nothing is copied, and so the budget has no say in the order of sums
    row_bytes = 2 * screen.precision.value * (rows.columns + 16)
    return PRODUCT_ROWS * triton.cdiv(
        rows_within_budget(rows.place, row_bytes, len(rows)), PRODUCT_ROWS
    )


def encode(screen: Screen, rows: Rows) -> Encoded:
    if screen.center is None:
        return Encoded(rows, rows.values, rows.extra)
    place, xp, count = rows.place, rows.xp, len(rows)
    values, factors = rows.embedding()
    columns, product = values.shape[1], screen.precision is Precision.PRODUCT
    padded = triton.cdiv(count, PRODUCT_ROWS) * PRODUCT_ROWS
    width = product_depth(columns)[1] if product else columns
    out = (
        half_floats(place, (padded, width)) if product else place.empty((padded, width), xp.float32)
    )
    halves, loose = place.empty(padded, xp.float32), place.empty(padded, xp.int8)
    errors, center = place.empty(padded, xp.float64), place.put(screen.center)
    source = values, center if factors is None else factors, center, place.put(screen.scale)
    launch(
        _encode,
        padded // _ROWS,
        *(*source, count, columns, width, out, halves, loose, errors),
        FACTORS=factors is not None,
        PRODUCT=product,
        ROWS=_ROWS,
        COLUMNS=_COLUMNS,
    )
    # That is the error's Euclidean length, which bounds its other norms.
    error = math.sqrt(float(xp.max(errors)) * (columns if screen.order == 1 else 1))
    if product:
        return Encoded(rows, out, halves, loose, error)
    return Encoded(rows, out[:count, :], None, loose, error)


def half_floats(place: Place, shape: tuple[int, int]) -> Array:
    """float16 is outside the array API standard."""
    return place.empty(shape, "float16")


@triton.jit
def _moved(source: tl.tuple, rows: tl.tensor, factor: tl.tensor, column: tl.tensor) -> tl.tensor:
    values, center, scale, columns = source
    real = column < columns
    value = tl.load(values + rows[:, None] * columns + column, real, 0.0).to(tl.float64)
    value = (value * factor - tl.load(center + column, real, 0.0)) * tl.load(
        scale + column, real, 0.0
    )
    return tl.where(value > BOX, BOX, tl.where(value < -BOX, -BOX, value))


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
    offsets, zero = tl.arange(0, COLUMNS)[None, :], tl.zeros([ROWS, COLUMNS], tl.float64)
    factor = tl.load(factors + rows) if FACTORS else tl.full([ROWS], 1.0, tl.float64)
    shrink = tl.full([ROWS], 1.0, tl.float64)
    if PRODUCT:
        norm = zero
        for start in range(0, columns, COLUMNS):
            value = _moved(source, rows, factor[:, None], start + offsets)
            norm += value * value
        length = tl.sqrt(tl.sum(norm, 1))
        shrink = BALL / tl.where(length > BALL, length, BALL)

    error, rounded_norm, reach = zero, zero, zero
    for start in range(0, width, COLUMNS):
        column = start + offsets
        moved = _moved(source, rows, factor[:, None], column) * shrink[:, None]
        rounded = moved.to(tl.float32).to(out.dtype.element_ty)
        tl.store(out + slots[:, None] * width + column, rounded, column < width)
        kept = rounded.to(tl.float32).to(tl.float64)
        error += (moved - kept) * (moved - kept)
        rounded_norm += kept * kept
        reach = tl.maximum(reach, tl.abs(moved))
    tl.store(halves + slots, (0.5 * tl.sum(rounded_norm, 1)).to(tl.float32))
    tl.store(errors + slots, tl.sum(error, 1))
    # A zero row under cosine has no place on the sphere.
    pulled = (shrink < 1) | (tl.max(reach, 1) > 0.99 * BOX) | (factor == 0)
    tl.store(loose + slots, pulled.to(tl.int8))
