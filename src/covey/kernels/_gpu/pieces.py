"""Rows sorted by group, and each group cut into pieces for one program each.

The cuts depend on the labels alone. So sums need no atomic additions, and every run gives the same
bits.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array, place_of, to_host
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import ceiling

_BLOCK = 512
_FOLDED_PIECES, _FOLDED_CELLS = 16, 64


class Pieces(NamedTuple):
    """Group g's first piece has the number ``starts[g] // size + g``. That leaves each group enough
    numbers, and the spare ones are empty pieces."""

    members: Array  # twice a row's number, and one more if it is leaving the group
    starts: Array
    groups: int
    size: int
    total: int
    listed: int  # how many `members` there are


def ascending(keys: Array) -> Array:
    """`keys` are used up: CuPy sorts them where they lie, which spares a launch."""
    if not place_of(keys).is_cuda:
        return place_of(keys).xp.sort(keys)
    keys.sort()
    return keys


def in_pieces(labels: Array, groups: int, size: int, earlier: Array | None = None) -> Pieces:
    """With `earlier` labels, only rows that moved: each arrives in one group and leaves another."""
    place, count = place_of(labels), labels.shape[0]
    xp, shift, moves = place.xp, count.bit_length() + 1, earlier is not None
    # The time of a sort goes by the keys' width.
    dtype = xp.int32 if groups.bit_length() + shift < 32 else xp.int64
    keys = place.empty(count * (1 + moves), dtype)
    moved = place.full(1, 0, xp.int64) if moves else keys
    arguments = labels, earlier if moves else labels, count, shift, keys, moved
    launch(_keys, ceiling(count, _BLOCK), *arguments, MOVES=moves, BLOCK=_BLOCK)
    count = 2 * int(to_host(moved)[0]) if moves else count
    keys = ascending(keys[:count]) if count else keys
    members, starts = place.empty(count + 1, xp.int64), place.empty(groups + 1, xp.int64)
    programs = ceiling(max(count, groups + 1), _BLOCK)
    launch(_unpack, programs, keys, count, shift, groups, members, starts, BLOCK=_BLOCK)
    return Pieces(members, starts, groups, size, count // size + groups, count)


@triton.jit
def claim(tally: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """Places at the end of a list that all programs add to, in an order that varies."""
    flags = wanted.to(tl.int32)
    first = tl.atomic_add(tally, tl.sum(flags).to(tl.int64), sem="relaxed")
    return first + tl.cumsum(flags, 0) - 1


@triton.jit
def _keys(
    labels: tl.tensor,
    earlier: tl.tensor,
    count: tl.tensor,
    shift: tl.tensor,
    keys: tl.tensor,
    moved: tl.tensor,
    MOVES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    label = tl.maximum(tl.load(labels + row, row < count, 0), 0).to(tl.int64)
    if MOVES:
        before = tl.load(earlier + row, row < count, 0).to(tl.int64)
        cell = keys + 2 * claim(moved, label != before)
        tl.store(cell, label << shift | 2 * row, label != before)
        tl.store(cell + 1, before << shift | 2 * row + 1, label != before)
    else:
        tl.store(keys + row, label << shift | 2 * row, row < count)


@triton.jit
def _unpack(
    keys: tl.tensor,
    count: tl.tensor,
    shift: tl.tensor,
    groups: tl.tensor,
    members: tl.tensor,
    starts: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    first = tl.program_id(0).to(tl.int64) * BLOCK
    slot = first + tl.arange(0, BLOCK)
    key = tl.load(keys + slot, slot < count, 0).to(tl.int64)
    tl.store(members + slot, key ^ (key >> shift << shift), slot < count)
    if first <= groups:
        below = tl.zeros_like(slot)
        for bit in range(shift):
            trial = below + ((first * 0 + 1) << shift - bit >> 1)
            group = tl.load(keys + trial - 1, trial <= count, 0).to(tl.int64) >> shift
            below = tl.where((trial <= count) & (group < slot), trial, below)
        tl.store(starts + slot, below, slot <= groups)


@triton.jit
def _first_piece(pieces: tl.tuple, group: tl.tensor) -> tl.tensor:
    return tl.load(pieces.starts + group) // pieces.size + group


@triton.jit
def piece(pieces: tl.tuple, number: tl.tensor) -> tl.tuple:
    """Its range of `members`, and its group."""
    group, last = pieces.groups * 0, pieces.groups - 1
    while group < last:
        middle = (group + last + 1) >> 1
        # The same as ``_first_piece(middle) <= number``, without the division.
        reached = tl.load(pieces.starts + middle) < (number - middle + 1) * pieces.size
        group, last = tl.where(reached, middle, group), tl.where(reached, last, middle - 1)
    start = tl.load(pieces.starts + group) + (number - _first_piece(pieces, group)) * pieces.size
    return start, tl.minimum(start + pieces.size, tl.load(pieces.starts + group + 1)), group


def folded(pieces: Pieces, parts: Array) -> Array:
    """From (pieces, 1 or 2, cells) sums: each group's total of the first, and in a last row the
    total of all the second, if there are two."""
    place, (_, layers, cells) = place_of(parts), parts.shape
    out = place.empty((pieces.groups + layers - 1, cells), parts.dtype)
    programs = out.shape[0] * ceiling(cells, _FOLDED_CELLS)
    sizes = {"PIECES": _FOLDED_PIECES, "CELLS": _FOLDED_CELLS}
    launch(_fold, programs, pieces, parts, layers, cells, out, **sizes)
    return out


@triton.jit
def _fold(
    pieces: tl.tuple,
    parts: tl.tensor,
    layers: tl.tensor,
    cells: tl.tensor,
    out: tl.tensor,
    PIECES: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    program, bands = tl.program_id(0).to(tl.int64), tl.cdiv(cells, CELLS)
    row, cell = program // bands, program % bands * CELLS + tl.arange(0, CELLS)
    shared = row == pieces.groups
    first = tl.where(shared, 0, _first_piece(pieces, row))
    stop = _first_piece(pieces, tl.minimum(row + 1, pieces.groups))
    sums = tl.zeros([PIECES, CELLS], tl.float64)
    for start in range(first, stop, PIECES):
        number = start + tl.arange(0, PIECES)[:, None]
        line = parts + (number * layers + shared.to(tl.int64)) * cells
        sums += tl.load(line + cell[None, :], (number < stop) & (cell[None, :] < cells), 0.0)
    tl.store(out + row * cells + cell, tl.sum(sums, 0), cell < cells)
