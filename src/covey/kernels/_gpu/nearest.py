"""The nearest-centre reducer.

A screen leaves many rows undecided between a few centres. So its one pass notes each row's
*contenders*: the centres that it cannot prove worse than the best. A row with one is done, and a
row with a few is measured against these alone. The others, if they are rare, meet all the centres.

A *mark* is the number of a group of 16 centres, above a bit for each contender in it. Each thread
keeps the last four marks that were within reach of its best score, which needs no shuffles.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array, blocks, to_host
from covey._backend.memory import rows_within_budget
from covey._backend.operations import set_rows
from covey.kernels._gpu.cells import Lists, lists_for, on_list
from covey.kernels._gpu.claims import claim
from covey.kernels._gpu.encode import encode
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.pairs import measure, pairing, to_labelled
from covey.kernels._gpu.tiles import (
    FAR,
    GROUP,
    LEAN,
    Shape,
    ceiling,
    greatest_length,
    greatest_score,
    group_members,
    group_offsets,
    group_tile,
    hold,
    kept_rows,
    reduction,
    score_tile,
)
from covey.kernels._rows import Rows
from covey.kernels._screens import Bounds, Encoded, Screen, exact_screen
from covey.kernels._tiers import tier_at

_SHAPE = Shape(128, 64, 4, 3)
_MARKS, _BITS = tl.constexpr(4), tl.constexpr(0xFFFF)
_MOST_CONTENDERS = tl.constexpr(16)  # for more, a finer screen is quicker
_WARD_SHARE = tl.constexpr(2.0**-9)
_DUEL_ROWS, _DUEL_PROGRAMS = 32, 8192
_BUSY_PROGRAMS = 1024
_RARE, _MOST_CELLS_MET = 256, 1 << 21  # one row in so many; and the most that one program reads


class _Tags(NamedTuple):
    """A row is not compared with the centres that have its own tag."""

    own: Array
    of_centers: Array


class _Open(NamedTuple):
    """The rows that have a few contenders, and those that the screen failed on."""

    tallies: Array  # how many there are of each
    rows: Array
    cells: Array
    marks: Array  # a column for each row, so that each thread gets its own row's
    room: int
    failed: Array
    most_failed: int


def nearest(
    screen: Screen,
    rows: Encoded,
    centers: Encoded,
    bounds: Bounds,
    out: Array,
    tags: _Tags | None = None,
) -> bool:
    if screen.exact:
        out[...] = two_nearest(rows.rows, centers.rows, second=False, tags=tags)[0]
        return True
    tallies, most_failed = start_nearest(screen, rows, centers, bounds, out, tags)
    return bool(to_host(tallies)[1] <= most_failed)


def start_nearest(
    screen: Screen,
    rows: Encoded,
    centers: Encoded,
    bounds: Bounds,
    out: Array,
    tags: _Tags | None = None,
) -> tuple[Array, int]:
    """`nearest` by launches alone. Returns `_Open.tallies`, and the most that the second may be for
    all rows to have been settled."""
    place, xp, count, cells = rows.rows.place, rows.rows.xp, len(rows.rows), bool(rows.cells)
    job = reduction(screen, rows, centers, LEAN if cells else _SHAPE, height=256)
    lists = lists_for(screen, rows, centers, bounds) if cells else Lists(out, out, out, out)
    job = job.keeping(count, lists.lengths.shape[0]) if cells else job
    marks = job.tile.width // GROUP.value * _MARKS.value
    numbers, of_cells, table = (place.empty(s, xp.int32) for s in (count, count, (marks, count)))
    most, k = _most_failures(rows.rows, centers.rows), len(centers.rows)
    tallies, failed = place.empty(2, xp.int64), place.empty(most + 1, xp.int32)
    left = _Open(tallies, numbers, of_cells, table, count, failed, most)
    (sets, tile), apart = pairing(rows.rows, centers.rows), tags or _Tags(out, out)
    sides = rows.loose, centers.loose, apart, sets.query_extra, sets.point_extra
    kind = {"CELLS": cells, "TAGS": tags is not None, "WARD": tile.formula == "ward"}
    launch(_clear, 1, tallies, warps=1)
    job.launch(_screen, 1, bounds, lists, *sides, out, left, **kind)
    constants = {"TILE": tile._replace(height=_DUEL_ROWS), "CELLS": cells, "MARKS": marks}
    programs = min(ceiling(count, _DUEL_ROWS), _DUEL_PROGRAMS)
    launch(_duel, programs, sets, lists, k, centers.loose, out, left, warps=1, **constants)
    programs = min(most, _BUSY_PROGRAMS)
    launch(_meet_all, programs, sets, k, apart, out, left, TILE=tile, TAGS=tags is not None)
    return tallies, most


def _most_failures(rows: Rows, centers: Rows) -> int:
    """Measuring so many rows against all centres takes no longer than trying a finer screen."""
    cells = len(centers) * (centers.columns + 16)
    small = int(tier_at(rows.place).SMALL_WORK / 2 / cells)
    return min(len(rows) // _RARE + small, len(rows)) if cells <= _MOST_CELLS_MET else 0


def nearest_other(
    screen: Screen, rows: Rows, points: Encoded, own: Array, tags: Array
) -> tuple[Array, Array]:
    """The distance to each row's nearest point whose tag is not its `own`, and that point's number.
    There must be one. Under Ward's metric, the `screen` is one for the plain centroids."""
    place, xp, asking = rows.place, rows.xp, encode(screen, rows)
    out, bounds = place.empty(len(rows), xp.int32), screen.bounds(asking, points.error)
    if not nearest(screen, asking, points, bounds, out, _Tags(own, tags)):
        (rest,) = xp.nonzero(out < 0)
        apart = _Tags(xp.take(own, rest), tags)
        set_rows(out, rest, two_nearest(rows[rest], points.rows, second=False, tags=apart)[0])
    return to_labelled(rows, points.rows, out), out


@triton.jit
def _clear(tallies: tl.tensor) -> None:
    tl.store(tallies + tl.arange(0, 2), 0)


@triton.jit
def _ward_margin(bounds: tl.tuple) -> tl.tensor:
    """A squared length is within this, and a share `_WARD_SHARE`, of its score: for any t,
    ``2 x e <= t x x + e e / t``. So bounds on Ward's costs take no root."""
    return (1.01 * (bounds.blur + bounds.error * bounds.error / _WARD_SHARE)).to(tl.float32)


@triton.jit
def _bit_count(mark: tl.tensor) -> tl.tensor:
    bits = (mark & 0x5555) + (mark >> 1 & 0x5555)
    bits = (bits & 0x3333) + (bits >> 2 & 0x3333)
    bits = (bits + (bits >> 4)) & 0x0F0F
    return (bits + (bits >> 8)) & 31


@triton.jit
def _first_marked(mark: tl.tensor) -> tl.tensor:
    return (mark >> 16) * GROUP + _bit_count((mark & (0 - mark)) - 1) % GROUP


@triton.jit
def _screen(
    sets: tl.tuple,
    bounds: tl.tuple,
    lists: tl.tuple,
    loose_rows: tl.tensor,
    loose_centers: tl.tensor,
    tags: tl.tuple,
    row_shares: tl.tensor,
    center_shares: tl.tensor,
    out: tl.tensor,
    left: tl.tuple,
    TILE: tl.constexpr,
    CELLS: tl.constexpr,
    TAGS: tl.constexpr,
    WARD: tl.constexpr,
) -> None:
    cell, k = tl.program_id(0).to(tl.int64), sets.streamed_count
    if CELLS:
        slots = tl.load(lists.edges + 2 * cell) + tl.arange(0, TILE.height)
        real, length = slots < tl.load(lists.edges + 2 * cell + 1), tl.load(lists.lengths + cell)
        kept = tl.load(lists.members + slots, real, 0) >> 1
    else:
        kept, _ = kept_rows(sets, TILE)
        real, length = kept < sets.kept_count, k.to(tl.int32)
    held, lanes = hold(sets, kept, TILE), tl.arange(0, TILE.width // GROUP)[None, :]
    best = tl.full([TILE.height, TILE.width // GROUP], float("inf"), tl.float32)
    reach, marked = best, tl.zeros(best.shape, tl.int32)
    first, second, third, fourth = marked, marked, marked, marked
    if TAGS:
        own = tl.load(tags.own + kept, real, 0)[:, None, None]
    if WARD:
        share = tl.load(row_shares + kept, real, 1.0).to(tl.float32)[:, None]
    for start in range(0, length, TILE.width):
        streamed, members = start + group_offsets(TILE), group_members(start, TILE)
        if CELLS:
            streamed = on_list(lists, cell, length, streamed, k)
            members = on_list(lists, cell, length, members, k)
        scores, shared = group_tile(sets, held, streamed, members, TILE)
        known = tl.minimum(members.to(tl.int32), k.to(tl.int32) - 1)
        if WARD:
            # A division takes twice as long.
            root = tl.rsqrt(share[:, :, None] + tl.load(center_shares + known).to(tl.float32))
            scores += (tl.zeros_like(share) + shared - _ward_margin(bounds))[:, :, None]
            scores, shared = scores * root * root, 0.0
        if TAGS:
            scores = tl.where(tl.load(tags.of_centers + known) == own, FAR, scores)
        if TILE.bytes != 2:
            scores = tl.where(members < length, scores, FAR)
        low = tl.min(scores, 2) + shared
        if WARD:
            slack = (8 * bounds.relative + 3 * _WARD_SHARE).to(tl.float32)
            edge = low + tl.abs(low) * slack + 2.1 * _ward_margin(bounds) / share
        else:
            edge = greatest_score(greatest_length(low, bounds), bounds)
        bits = (1 << tl.arange(0, GROUP))[None, None, :]
        mark = tl.sum(tl.where(scores <= (edge - shared)[:, :, None], bits, 0), 2)
        joins = low <= reach
        marked = tl.where(edge < best, 1, marked + joins.to(tl.int32))
        fourth, third = tl.where(joins, third, fourth), tl.where(joins, second, third)
        second = tl.where(joins, first, second)
        first = tl.where(joins, mark + (start // GROUP + lanes << 16), first)
        best, reach = tl.minimum(best, low), tl.minimum(reach, edge)

    marked = tl.where(best <= tl.min(reach, 1)[:, None], marked, 0)
    marks = tl.join(
        tl.join(tl.where(marked > 0, first, 0), tl.where(marked > 1, second, 0)),
        tl.join(tl.where(marked > 2, third, 0), tl.where(marked > 3, fourth, 0)),
    )
    marks = tl.reshape(marks, [TILE.height, TILE.width // GROUP * _MARKS])
    contenders = tl.sum(_bit_count(marks), 1)
    bounded = real & (tl.load(loose_rows + kept, real, 1) == 0) & (tl.max(marked, 1) <= _MARKS)
    label = _first_marked(tl.max(marks, 1))
    if CELLS:
        label = on_list(lists, cell, length, label, k)
    done = bounded & (contenders == 1)
    done &= tl.load(loose_centers + label, done, 1) == 0
    tl.store(out + kept, tl.where(done, label, -1), real)

    few = bounded & (contenders > 1) & (contenders <= _MOST_CONTENDERS)
    slot = claim(left.tallies, few)[1]
    tl.store(left.rows + slot, kept, few)
    tl.store(left.cells + slot, cell, few)
    cells = left.marks + tl.arange(0, marks.shape[1])[None, :] * left.room + slot[:, None]
    tl.store(cells, marks, few[:, None])
    _note_failures(left, kept, real & ~done & ~few)


@triton.jit
def _note_failures(left: tl.tuple, rows: tl.tensor, failed: tl.tensor) -> None:
    if tl.max(failed.to(tl.int32)) > 0:
        slot = claim(left.tallies + 1, failed)[1]
        tl.store(left.failed + slot, rows, failed & (slot < left.most_failed))


@triton.jit
def _duel(
    sets: tl.tuple,
    lists: tl.tuple,
    k: tl.tensor,
    loose_centers: tl.tensor,
    out: tl.tensor,
    left: tl.tuple,
    TILE: tl.constexpr,
    CELLS: tl.constexpr,
    MARKS: tl.constexpr,
) -> None:
    """All rows measure one contender at once, then their next, and so on."""
    first, count = tl.program_id(0).to(tl.int64) * TILE.height, tl.load(left.tallies)
    for start in range(first, count, tl.num_programs(0) * TILE.height):
        slot = start + tl.arange(0, TILE.height)
        real = slot < count
        row, cell = tl.load(left.rows + slot, real, 0), tl.load(left.cells + slot, real, 0)
        cells = left.marks + tl.arange(0, MARKS)[:, None] * left.room + slot[None, :]
        marks = tl.load(cells, real[None, :], 0)
        best, label = tl.full([TILE.height], float("inf"), tl.float64), tl.zeros_like(row)
        mark, unbounded = tl.max(marks, 0), tl.zeros([TILE.height], tl.int8)
        while tl.max(mark) > 0:
            center, live = _first_marked(mark), mark > 0
            if CELLS:
                center = on_list(lists, cell.to(tl.int64), tl.load(lists.lengths + cell), center, k)
            center = tl.where(live, center, 0)
            own = measure(sets, tl.where(live, row, 0), center, TILE)
            better = live & ((own < best) | ((own == best) & (center < label)))
            best, label = tl.where(better, own, best), tl.where(better, center, label)
            unbounded |= tl.load(loose_centers + center, live, 0)
            rest = mark & (mark - 1)
            marks = tl.where(marks == mark, tl.where(rest & _BITS == 0, 0, rest), marks)
            mark = tl.max(marks, 0)
        tl.store(out + row, label, real & (unbounded == 0))
        _note_failures(left, row, unbounded != 0)


@triton.jit
def _meet_all(
    sets: tl.tuple,
    k: tl.tensor,
    tags: tl.tuple,
    out: tl.tensor,
    left: tl.tuple,
    TILE: tl.constexpr,
    TAGS: tl.constexpr,
) -> None:
    """A program measures one failed row at a time, unless those are too many."""
    count = tl.load(left.tallies + 1)
    count = tl.where(count <= left.most_failed, count, 0)
    for slot in range(tl.program_id(0).to(tl.int64), count, tl.num_programs(0)):
        row = tl.load(left.failed + slot) + tl.zeros([TILE.height], tl.int32)
        best, label = tl.full([TILE.height], float("inf"), tl.float64), tl.zeros_like(row)
        for start in range(0, k, TILE.height):
            center = tl.minimum(start + tl.arange(0, TILE.height), k - 1).to(tl.int32)
            own = measure(sets, row, center, TILE)
            better = own < best
            if TAGS:
                better &= tl.load(tags.of_centers + center) != tl.load(tags.own + row)
            best, label = tl.where(better, own, best), tl.where(better, center, label)
        label = tl.min(tl.where(best == tl.min(best), label, k.to(tl.int32)))
        tl.store(out + tl.load(left.failed + slot), label)


def two_nearest(
    rows: Rows, centers: Rows, second: bool = True, tags: _Tags | None = None
) -> tuple[Array, Array, Array]:
    """By the definition: each row's label, its distance, and if wanted that to the `second`."""
    place, xp, screen, found = rows.place, rows.xp, exact_screen(rows.metric), []
    # The kept side is copied, and here that is the stored rows themselves.
    for block in blocks(len(rows), rows_within_budget(place, 8 * rows.columns + 32, len(rows))):
        job = reduction(screen, encode(screen, rows[block]), encode(screen, centers))
        # A few rows would keep a few programs busy for long, so they share the centres out.
        parts = 1 if second else ceiling(_BUSY_PROGRAMS, job.sets.kept_blocks)
        length = max(4, ceiling(len(centers), parts * job.tile.width)) * job.tile.width
        shape = ceiling(len(centers), length), block.stop - block.start
        out = [place.empty(shape, dtype) for dtype in (xp.int32, xp.float64, xp.float64)]
        apart = _Tags(tags.own[block], tags.of_centers) if tags else _Tags(out[0], out[0])
        job.launch(_decide, shape[0], length, apart, *out, TAGS=tags is not None)
        if shape[0] > 1:
            winners = xp.argmin(out[1], axis=0, keepdims=True)
            out[:2] = [xp.take_along_axis(table, winners, axis=0) for table in out[:2]]
        found.append([table[0, :] for table in out])
    labels, closest, runner_up = map(xp.concat, zip(*found, strict=True)) if found[1:] else found[0]
    return labels, closest, runner_up


@triton.jit
def _decide(
    sets: tl.tuple,
    length: tl.tensor,
    tags: tl.tuple,
    labels: tl.tensor,
    closest: tl.tensor,
    runner_up: tl.tensor,
    TILE: tl.constexpr,
    TAGS: tl.constexpr,
) -> None:
    kept, part = kept_rows(sets, TILE)
    held, offsets = hold(sets, kept, TILE), tl.arange(0, TILE.width)
    best = tl.full([TILE.height], float("inf"), tl.float64)
    second, label = best, tl.zeros([TILE.height], tl.int32)
    stop = tl.minimum((part + 1) * length, sets.streamed_count).to(tl.int32)
    for start in range((part * length).to(tl.int32), stop, TILE.width):
        distances = score_tile(sets, held, start + offsets, TILE)
        wanted = start + offsets[None, :] < stop
        if TAGS:
            theirs = tl.load(tags.of_centers + start + offsets[None, :], wanted, 0)
            wanted &= theirs != tl.load(
                tags.own + kept[:, None], kept[:, None] < sets.kept_count, 0
            )
        distances = tl.where(wanted, distances, float("inf"))
        low = tl.min(distances, 1)
        first = tl.min(tl.where(distances == low[:, None], offsets[None, :], TILE.width), 1)
        next_low = tl.min(tl.where(offsets[None, :] == first[:, None], float("inf"), distances), 1)
        label = tl.where(low < best, start + first, label)
        second = tl.minimum(tl.minimum(second, next_low), tl.maximum(best, low))
        best = tl.minimum(best, low)
    cell, real = part * sets.kept_count + kept, kept < sets.kept_count
    tl.store(labels + cell, label, real)
    tl.store(closest + cell, best, real)
    tl.store(runner_up + cell, second, real)
