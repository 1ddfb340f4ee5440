"""Listing rows by group, and within a group by number: a stable counting sort.

Each program counts, and later places, one *chunk* of rows. The host need not know how many rows are
listed, so nothing waits for the device.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from covey._backend.arrays import Array, place_of
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import ceiling

_BLOCK, _RANKED = tl.constexpr(1024), tl.constexpr(64)
_YES, _NO = np.ones(1, np.int64), np.zeros(1, np.int64)


class Grouping(NamedTuple):
    members: Array  # twice a row's number, and one more if it is leaving the group
    starts: Array  # of each group's `members`; then their end; then how many rows moved


class _Chunks(NamedTuple):
    labels: Array
    earlier: Array
    whole: Array
    rows: int
    size: int
    total: int
    groups: int
    table: Array  # for each group, a number for each chunk. The moved rows have a last line


def grouped(labels: Array, groups: int, earlier: Array = None, whole: Array = None) -> Grouping:
    """With `earlier` labels, only rows that moved: each arrives in one group and leaves another.
    But all rows are listed if the one number in `whole` is not 0 by then."""
    place, count, moves = place_of(labels), labels.shape[0], earlier is not None
    xp, size = place.xp, _BLOCK.value * ceiling(groups, 2 * _BLOCK.value)  # to keep `table` small
    total, dtype = ceiling(count, size), xp.int32 if count < 1 << 30 else xp.int64
    whole = (_NO if moves else _YES) if whole is None else whole
    table, sizes = place.empty((groups + 1, total), dtype), place.empty(groups + 1, dtype)
    chunks = _Chunks(labels, earlier if moves else labels, whole, count, size, total, groups, table)
    out = Grouping(*(place.empty(n, xp.int64) for n in (count * (1 + moves) + 1, groups + 2)))
    movers = place.empty(2 * count * moves + 1, xp.int32)
    launch(_count, total, chunks, warps=8)
    launch(_offsets, groups + 1, table, total, sizes)
    launch(_starts, 1, sizes, groups, out.starts, warps=8)
    launch(_place, total, chunks, movers, out, warps=2)
    return out


@triton.jit
def _span(chunks: tl.tuple) -> tl.tuple:
    first = tl.program_id(0).to(tl.int64) * chunks.size
    return first, tl.minimum(first + chunks.size, chunks.rows)


@triton.jit
def _group_of(labels: tl.tensor, row: tl.tensor, real: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.load(labels + row, real, 0), 0).to(tl.int32)


@triton.jit
def _count(chunks: tl.tuple) -> None:
    column, offsets = chunks.table + tl.program_id(0), tl.arange(0, _BLOCK)
    for start in range(0, chunks.groups, _BLOCK):
        tl.store(column + (start + offsets) * chunks.total, 0, start + offsets < chunks.groups)
    tl.debug_barrier()
    first, stop = _span(chunks)
    whole, moved = tl.load(chunks.whole) != 0, tl.zeros([_BLOCK], tl.int32)
    for start in range(first, stop, _BLOCK):
        row = start + offsets
        now = _group_of(chunks.labels, row, row < stop)
        before = _group_of(chunks.earlier, row, row < stop)
        moves = now != before
        tl.atomic_add(column + now * chunks.total, 1, (row < stop) & (moves | whole), sem="relaxed")
        tl.atomic_add(column + before * chunks.total, 1, moves & ~whole, sem="relaxed")
        moved += moves.to(tl.int32)
    tl.store(column + chunks.groups * chunks.total, tl.sum(moved))


@triton.jit
def _sums_before(source: tl.tensor, count: tl.tensor, out: tl.tensor) -> tl.tensor:
    """Returns the sum of all."""
    total = tl.zeros([], tl.int64)
    for start in range(0, count, _BLOCK):
        slots = start + tl.arange(0, _BLOCK)
        values = tl.load(source + slots, slots < count, 0)
        tl.store(out + slots, total + tl.cumsum(values, 0) - values, slots < count)
        total += tl.sum(values)
    return total


@triton.jit
def _offsets(table: tl.tensor, chunks: tl.tensor, sizes: tl.tensor) -> None:
    line = table + tl.program_id(0).to(tl.int64) * chunks
    tl.store(sizes + tl.program_id(0), _sums_before(line, chunks, line))


@triton.jit
def _starts(sizes: tl.tensor, groups: tl.tensor, starts: tl.tensor) -> None:
    tl.store(starts + groups, _sums_before(sizes, groups, starts))
    tl.store(starts + groups + 1, tl.load(sizes + groups))


@triton.jit
def _list_movers(chunks: tl.tuple, first: tl.tensor, stop: tl.tensor, out: tl.tensor) -> tl.tensor:
    """As `members`, counted from the `first` row. Returns how many there are."""
    listed = tl.zeros([], tl.int64)
    for start in range(first, stop, _BLOCK):
        row = start + tl.arange(0, _BLOCK)
        now = _group_of(chunks.labels, row, row < stop)
        moves = now != _group_of(chunks.earlier, row, row < stop)
        cell = out + listed + 2 * tl.cumsum(moves.to(tl.int32), 0) - 2
        tl.store(cell, 2 * (row - first), moves)
        tl.store(cell + 1, 2 * (row - first) + 1, moves)
        listed += 2 * tl.sum(moves.to(tl.int32))
    return listed


@triton.jit
def _place(chunks: tl.tuple, movers: tl.tensor, out: tl.tuple) -> None:
    first, stop = _span(chunks)
    whole, listed, offsets = tl.load(chunks.whole) != 0, stop - first, tl.arange(0, _RANKED)
    if not whole:
        listed = _list_movers(chunks, first, stop, movers + 2 * first)
    for start in range(0, listed, _RANKED):
        tl.debug_barrier()
        slot = start + offsets
        real = slot < listed
        member = tl.load(movers + 2 * first + slot, real & ~whole, 0)
        member = 2 * first + tl.where(whole, 2 * slot, member)
        leaves = member & 1 == 1
        group = _group_of(chunks.labels, member >> 1, real & ~leaves)
        group += _group_of(chunks.earlier, member >> 1, real & leaves)
        same = tl.where(real, group, -1)[:, None] == group[None, :]
        # One sum counts the group's members here, and above that those that come first.
        counts = tl.sum(tl.where(same, tl.where(offsets[:, None] < offsets[None, :], 257, 1), 0), 0)
        cell = chunks.table + group * chunks.total + tl.program_id(0)
        placed = tl.load(cell, real, 0)
        position = tl.load(out.starts + group, real, 0) + placed + (counts >> 8)
        tl.store(out.members + position, member, real)
        tl.debug_barrier()
        tl.store(cell, placed + (counts & 255), real & (counts < 256))
