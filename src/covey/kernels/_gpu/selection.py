"""The few lowest values in each row of a table. Ties go to the earlier position."""

import math

import triton
import triton.language as tl

from covey._backend.arrays import Array, place_of
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import GROUP

_WIDEST_PICK = 512  # picking minima one by one from registers beats a sort up to this width
_SWEPT = 512


def smallest(values: Array, count: int) -> Array:
    """Their positions, in order of value."""
    place, (rows, width) = place_of(values), values.shape
    xp = place.xp
    if width > max(_WIDEST_PICK, count):
        positions, values = lowest(values, count, place.full(rows, math.inf, xp.float64))
        return xp.take_along_axis(positions, smallest(values, count), axis=1)
    if width > _WIDEST_PICK:
        return xp.argsort(values, axis=1, stable=True)
    out, block = place.empty((rows, count), xp.int64), 64 if width <= 64 else _WIDEST_PICK
    launch(_pick, rows, values, width, count, out, warps=1, BLOCK=block)
    return out


@triton.jit
def _pick(
    table: tl.tensor, width: tl.tensor, count: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr
) -> None:
    row, position = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    left = position < width
    values = tl.load(table + row * width + position, left, 0)
    for rank in range(count):
        least = tl.min(tl.where(left, values, float("inf")))
        first = tl.min(tl.where(left & (values == least), position, BLOCK))
        tl.store(out + row * count + rank, first.to(tl.int64))
        left = left & (position != first)


def lowest(
    values: Array, count: int, floor: Array, groups: Array | None = None
) -> tuple[Array, Array]:
    """Their positions, ascending, and the values. Each row's `floor` falls to the least that was
    left out. If the values are those of the members of some `groups`, so are the positions."""
    place, (rows, width) = place_of(values), values.shape
    out, kept = (place.empty((rows, count), dtype) for dtype in (place.xp.int64, values.dtype))
    naming = (out, 0) if groups is None else (groups, 1)
    launch(_lowest, rows, values, width, count, *naming, out, kept, floor, warps=2, BLOCK=_SWEPT)
    return out, kept


@triton.jit
def _flipped(bits: tl.tensor) -> tl.tensor:
    """A float's bits as an integer of the same order, or back."""
    return tl.where(bits < 0, ~bits ^ (-1 << bits.dtype.primitive_bitwidth - 1), bits)


@triton.jit
def _rank_of(value: tl.tensor) -> tl.tensor:
    kind: tl.constexpr = tl.int32 if value.dtype == tl.float32 else tl.int64
    return _flipped(value.to(kind, bitcast=True))


@triton.jit
def _cut(cells: tl.tensor, width: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """A value that at least `count` do not exceed, and how many of those equal to it are wanted.
    It is found by bisection, on the floats in their order."""
    kind: tl.constexpr = cells.dtype.element_ty
    offsets = tl.arange(0, BLOCK)
    least, most = tl.full([BLOCK], float("inf"), kind), tl.full([BLOCK], -float("inf"), kind)
    for start in range(0, width, BLOCK):
        value = tl.load(cells + tl.minimum(start + offsets, width - 1))
        least, most = tl.minimum(least, value), tl.maximum(most, value)
    low, high, below = _rank_of(tl.min(least)), _rank_of(tl.max(most)), count * 0
    while low < high:
        middle = (low & high) + ((low ^ high) >> 1)
        cut, tally = _flipped(middle).to(kind, bitcast=True), tl.zeros([BLOCK], tl.int32)
        for start in range(0, width, BLOCK):
            real = start + offsets < width
            tally += (real & (tl.load(cells + start + offsets, real, 0.0) <= cut)).to(tl.int32)
        found = tl.sum(tally)
        below = tl.where(found < count, found, below)
        low = tl.where(found < count, middle + 1, tl.where(found == count, middle, low))
        high = tl.where(found < count, high, middle)
    return _flipped(high).to(kind, bitcast=True), count - below


@triton.jit
def _lowest(
    table: tl.tensor,
    width: tl.tensor,
    count: tl.tensor,
    groups: tl.tensor,
    grouped: tl.tensor,
    out: tl.tensor,
    kept: tl.tensor,
    floor: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    cells, filled = table + row * width, row * count
    groups += row * (width // GROUP)
    width = width.to(tl.int32)
    cut, ties = _cut(cells, width, count.to(tl.int32), BLOCK)
    left_out = tl.full([BLOCK], float("inf"), cut.dtype)
    for start in range(0, width, BLOCK):
        slot = start + tl.arange(0, BLOCK)
        value = tl.load(cells + slot, slot < width, float("inf"))
        tied = ((value == cut) & (slot < width)).to(tl.int32)
        taken = (value < cut) | ((tied != 0) & (tl.cumsum(tied, 0) <= ties))
        group = tl.load(groups + slot // GROUP, taken & (grouped != 0), 0)
        at = filled + tl.cumsum(taken.to(tl.int32), 0) - 1
        tl.store(out + at, tl.where(grouped != 0, group * GROUP + slot % GROUP, slot), taken)
        tl.store(kept + at, value, taken)
        left_out = tl.minimum(left_out, tl.where(taken, float("inf"), value))
        ties, filled = ties - tl.sum(tied), filled + tl.sum(taken.to(tl.int32))
    before = tl.load(floor + row)
    tl.store(floor + row, tl.minimum(before, tl.min(left_out).to(tl.float64)))
