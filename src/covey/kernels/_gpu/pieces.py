"""Rows sorted by group, and each group cut into pieces for one program each.

The cuts depend on the labels alone. So sums need no atomic additions, and every run gives the same
bits.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array, place_of
from covey.kernels._gpu.grouping import grouped
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import ceiling

_FOLDED_PIECES, _FOLDED_CELLS = 16, 64


class Pieces(NamedTuple):
    """Group g's first piece has the number ``starts[g] // size + g``. That leaves each group enough
    numbers, and the spare ones are empty pieces."""

    members: Array  # these two are a `Grouping`
    starts: Array
    groups: int
    size: int
    total: int  # at least as many as there are


def in_pieces(
    labels: Array, groups: int, size: int, earlier: Array = None, whole: Array = None
) -> Pieces:
    """See `grouped`."""
    members, starts = grouped(labels, groups, earlier, whole)
    return Pieces(members, starts, groups, size, (members.shape[0] - 1) // size + groups)


@triton.jit
def first_piece(pieces: tl.tuple, group: tl.tensor) -> tl.tensor:
    return tl.load(pieces.starts + group) // pieces.size + group


@triton.jit
def piece(pieces: tl.tuple, number: tl.tensor) -> tl.tuple:
    """Its range of `members`, and its group."""
    group, last = pieces.groups * 0, pieces.groups - 1
    while group < last:
        middle = (group + last + 1) >> 1
        # The same as ``first_piece(middle) <= number``, without the division.
        reached = tl.load(pieces.starts + middle) < (number - middle + 1) * pieces.size
        group, last = tl.where(reached, middle, group), tl.where(reached, last, middle - 1)
    start = tl.load(pieces.starts + group) + (number - first_piece(pieces, group)) * pieces.size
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
    first = tl.where(shared, 0, first_piece(pieces, row))
    stop = first_piece(pieces, tl.minimum(row + 1, pieces.groups))
    sums = tl.zeros([PIECES, CELLS], tl.float64)
    for start in range(first, stop, PIECES):
        number = start + tl.arange(0, PIECES)[:, None]
        line = parts + (number * layers + shared.to(tl.int64)) * cells
        sums += tl.load(line + cell[None, :], (number < stop) & (cell[None, :] < cells), 0.0)
    tl.store(out + row * cells + cell, tl.sum(sums, 0), cell < cells)
