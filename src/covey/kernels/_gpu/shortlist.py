"""The top-k reducer, without a heap.

The tile keeps only the least score in each group of neighbouring points, and in each *bundle* of
groups. The k best points lie in the k best groups, and those in the k best bundles. So the list is
narrowed from bundles to groups, and under a product from groups to points.
"""

import math

import triton
import triton.language as tl

from covey._backend.arrays import Array, place_of
from covey.kernels._encoding import Encoding
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.selection import lowest
from covey.kernels._gpu.store import store
from covey.kernels._gpu.tiles import (
    GROUP,
    Shape,
    ceiling,
    group_members,
    group_offsets,
    group_tile,
    hold,
    kept_rows,
    product_depth,
    reduction,
)
from covey.kernels._screens import Encoded, Precision, Screen

_GROUP: int = GROUP.value
_BUNDLE = tl.constexpr(_GROUP * _GROUP)  # points
_SHAPE = Shape(256, 64, 4, 2)
_LONGEST_PART, _BUSY_PROGRAMS = 32, 2048  # bundles for one program; enough programs to fill a chip
_QUERIES, _MEMBERS = 16, 64


def shortlist(screen: Screen, queries: Encoded, points: Encoding, size: int) -> tuple[Array, Array]:
    place, xp, n = queries.rows.place, queries.rows.xp, len(points)
    floor = place.full(len(queries.rows), math.inf, xp.float64)
    by_point, best = screen.precision is Precision.PRODUCT, list[Array]()
    for span in points.spans:
        found, scores = _best_groups(screen, queries, some := points[span], size, floor)
        if by_point:
            scores = _member_scores(queries, some, found)
            found, scores = lowest(scores, min(size, len(some.rows)), floor, found)
        if span.start:
            found += span.start if by_point else span.start // _GROUP
            found, scores = (
                xp.concat(both, axis=1) for both in zip(best, (found, scores), strict=True)
            )
            order, scores = lowest(scores, min(size, scores.shape[1]), floor)
            found = xp.take_along_axis(found, order, axis=1)
        best = [found, scores]
    if by_point:
        return best[0], floor
    ids = xp.reshape(best[0][:, :, None] * _GROUP + place.arange(_GROUP), (len(queries.rows), -1))
    return xp.where(ids < n, ids, n), floor


def shortlist_bytes(points: Encoding, size: int) -> int:
    screen, span = points.screen, points.spans[0].stop
    minima = span * (10 if points.rows.metric.precomputed else 0.6 if screen.exact else 0.3)
    member = 10 if screen.precision is Precision.PRODUCT else 72
    listed = member * min(size * _GROUP, len(points) + _GROUP)
    return int(minima) + listed + 16 * points.rows.columns + 256


def _best_groups(
    screen: Screen, queries: Encoded, points: Encoded, size: int, floor: Array
) -> tuple[Array, Array]:
    place, xp, m, n = queries.rows.place, queries.rows.xp, len(queries.rows), len(points.rows)
    groups, bundles = ceiling(n, _GROUP), ceiling(n, _BUNDLE.value)
    dtype, size = xp.float64 if screen.exact else xp.float32, min(size, groups)
    if points.rows.metric.precomputed:  # a tile can only stream the rows of a matrix
        entries = place.full((m, groups * _GROUP), math.inf, dtype)
        store(screen, queries.rows, points.rows, entries)
        return lowest(xp.min(xp.reshape(entries, (m, groups, _GROUP)), axis=2), size, floor)
    of_groups, of_bundles = (place.empty((count, m), dtype) for count in (groups, bundles))
    job = reduction(screen, queries, points, _SHAPE)
    part = max(1, min(_LONGEST_PART, bundles * job.sets.kept_blocks // _BUSY_PROGRAMS))
    job.launch(_minima, ceiling(bundles, part), part * _BUNDLE.value, of_groups, of_bundles)
    chosen = lowest(_by_query(of_bundles), size, floor)[0] if bundles > 2 * size else None
    return lowest(_by_query(of_groups, chosen), size, floor, chosen)


@triton.jit
def _minima(
    sets: tl.tuple,
    length: tl.tensor,
    of_groups: tl.tensor,
    of_bundles: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """The tables have a column for each kept row. Each part is `length` streamed rows."""
    kept, part = kept_rows(sets, TILE)
    held, real = hold(sets, kept, TILE), kept < sets.kept_count
    stop = tl.minimum((part + 1) * length, sets.streamed_count).to(tl.int32)
    bundle = tl.full([TILE.height, TILE.width // GROUP], float("inf"), of_groups.dtype.element_ty)
    for start in range((part * length).to(tl.int32), stop, TILE.width):
        streamed, members = start + group_offsets(TILE), group_members(start, TILE)
        scores, shared = group_tile(sets, held, streamed, members, TILE)
        least = tl.min(scores, 2) + shared
        group = tl.arange(0, TILE.width // GROUP)[None, :] + start // GROUP
        cells = of_groups + group * sets.kept_count + kept[:, None]
        tl.store(cells, least, real[:, None] & (group * GROUP < stop))
        bundle = tl.minimum(bundle, least)
        if (start + TILE.width) // _BUNDLE > start // _BUNDLE or start + TILE.width >= stop:
            row = of_bundles + start // _BUNDLE * sets.kept_count
            tl.store(row + kept, tl.min(bundle, 1), real)
            bundle = tl.full(bundle.shape, float("inf"), bundle.dtype)


def _by_query(table: Array, chosen: Array | None = None) -> Array:
    """A row for each column of `table`: all of it, or the members of its `chosen` groups."""
    (length, m), place = table.shape, place_of(table)
    width = length if chosen is None else chosen.shape[1] * _GROUP
    out = place.empty((m, width), table.dtype)
    programs = ceiling(m, _QUERIES) * ceiling(width, _MEMBERS)
    arguments = table, length, m, table if chosen is None else chosen, width, out
    sizes = {"QUERIES": _QUERIES, "MEMBERS": _MEMBERS}
    launch(_gather, programs, *arguments, CHOSEN=chosen is not None, **sizes)
    return out


@triton.jit
def _gather(
    table: tl.tensor,
    length: tl.tensor,
    count: tl.tensor,
    chosen: tl.tensor,
    width: tl.tensor,
    out: tl.tensor,
    CHOSEN: tl.constexpr,
    QUERIES: tl.constexpr,
    MEMBERS: tl.constexpr,
) -> None:
    program, blocks = tl.program_id(0).to(tl.int64), tl.cdiv(count, QUERIES)
    query = program % blocks * QUERIES + tl.arange(0, QUERIES)[:, None]
    slot = program // blocks * MEMBERS + tl.arange(0, MEMBERS)[None, :]
    real, row = (query < count) & (slot < width), slot
    if CHOSEN:
        row = tl.load(chosen + (query * width + slot) // GROUP, real, 0) * GROUP + slot % GROUP
    values = tl.load(table + row * count + query, real & (row < length), float("inf"))
    tl.store(out + query * width + slot, values, real)


def _member_scores(queries: Encoded, points: Encoded, groups: Array) -> Array:
    """The product's scores once more, for each query's own groups."""
    (m, size), columns = groups.shape, points.values.shape[1]
    out = queries.rows.place.empty((m, size * _GROUP), queries.rows.xp.float32)
    sides = queries.values, queries.extra, points.values, points.extra, columns
    sizes = {"DEPTH": product_depth(columns)[0], "MEMBERS": _MEMBERS}
    programs = m * ceiling(size * _GROUP, _MEMBERS)
    launch(_rescore, programs, *sides, groups, size * _GROUP, out, **sizes)
    return out


@triton.jit
def _rescore(
    queries: tl.tensor,
    query_halves: tl.tensor,
    points: tl.tensor,
    point_halves: tl.tensor,
    columns: tl.tensor,
    groups: tl.tensor,
    width: tl.tensor,
    out: tl.tensor,
    DEPTH: tl.constexpr,
    MEMBERS: tl.constexpr,
) -> None:
    program, parts, steps = tl.program_id(0).to(tl.int64), tl.cdiv(width, MEMBERS), columns // DEPTH
    query, slot = program // parts, program % parts * MEMBERS + tl.arange(0, MEMBERS)
    cell, depth = query * width + slot, tl.arange(0, DEPTH)[None, :]
    point = tl.load(groups + cell // GROUP, slot < width, 0) * GROUP + slot % GROUP
    dots = tl.zeros([MEMBERS, DEPTH], tl.float32)
    for step in range(steps):
        left = tl.load(queries + (query * steps + step) * DEPTH + depth)
        right = tl.load(points + (point[:, None] * steps + step) * DEPTH + depth)
        dots = tl.fma(left.to(tl.float32), right.to(tl.float32), dots)
    halves = tl.load(query_halves + query) + tl.load(point_halves + point)
    tl.store(out + cell, halves - tl.sum(dots, 1), slot < width)
