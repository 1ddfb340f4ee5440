"""The top-k reducer, without a heap.

The tile keeps only the least score in each group of neighbouring points. The k best points lie in
the k best groups, so those groups' members are the shortlist. The best groups are found the same
way, among groups of groups.
"""

import math

import triton
import triton.language as tl

from covey._backend.arrays import Array, place_of
from covey.kernels._encoding import Encoding
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.store import store
from covey.kernels._gpu.tiles import kept_rows, reduction, score_tile
from covey.kernels._screens import Encoded, Screen

GROUP = tl.constexpr(16)
_GROUP: int = GROUP.value
_SPAN_OF_PROGRAM = tl.constexpr(4096)
# Picking minima one by one from registers beats a sort up to this width and count.
_WIDEST_PICK, _MOST_PICKS = 4096, 256


def shortlist(screen: Screen, queries: Encoded, points: Encoding, size: int) -> tuple[Array, Array]:
    place, xp, n = queries.rows.place, queries.rows.xp, len(points)
    found, scores = [], []
    for span in points.spans:
        minima = _group_minima(screen, queries, points[span])
        groups, least = _lowest(minima, min(size, triton.cdiv(span.stop - span.start, _GROUP)))
        found.append(groups + span.start // _GROUP)
        scores.append(least)
        if len(found) > 1:
            groups, least = xp.concat(found, axis=1), xp.concat(scores, axis=1)
            order = smallest(least, min(size, least.shape[1]))
            found, scores = ([xp.take_along_axis(a, order, axis=1)] for a in (groups, least))
    floor = xp.astype(scores[0][:, -1], xp.float64)
    if size * _GROUP >= n:
        floor = xp.full_like(floor, math.inf)
    ids = _members(found[0])
    return xp.where(ids < n, ids, place.full(1, n, xp.int64)), floor


def shortlist_bytes(points: Encoding, size: int) -> int:
    minima = points.spans[0].stop * (10 if points.rows.metric.precomputed else 1)
    return minima + 72 * min(size * _GROUP, len(points) + _GROUP) + 16 * points.rows.columns


def _members(groups: Array) -> Array:
    """Each row's groups, as their members in ascending order."""
    place = place_of(groups)
    xp = place.xp
    ascending = xp.take_along_axis(groups, smallest(groups, groups.shape[1]), axis=1)
    return xp.reshape(ascending[:, :, None] * _GROUP + place.arange(_GROUP), (groups.shape[0], -1))


def _group_minima(screen: Screen, queries: Encoded, points: Encoded) -> Array:
    """A (groups, queries) table, padded with infinity so that `_lowest` can fold it."""
    place, xp, m, n = queries.rows.place, queries.rows.xp, len(queries.rows), len(points.rows)
    groups, unit = triton.cdiv(n, _GROUP), 1
    while groups > unit * _WIDEST_PICK:
        unit *= _GROUP
    dtype = xp.float64 if screen.exact else xp.float32
    minima = place.empty((triton.cdiv(groups, unit) * unit, m), dtype)
    if groups < minima.shape[0]:
        minima[groups:, :] = math.inf
    if points.rows.metric.precomputed:  # a tile can only stream the rows of a matrix
        entries = place.full((m, groups * _GROUP), math.inf, dtype)
        store(screen, queries.rows, points.rows, entries)
        minima[:groups, :] = xp.min(xp.reshape(entries, (m, groups, _GROUP)), axis=2).T
    else:
        parts = triton.cdiv(n, _SPAN_OF_PROGRAM.value)
        reduction(screen, queries, points).launch(_minima, parts, minima)
    return minima


@triton.jit
def _minima(sets: tl.tuple, out: tl.tensor, TILE: tl.constexpr) -> None:
    kept, part = kept_rows(sets, TILE)
    stop = tl.minimum((part + 1) * _SPAN_OF_PROGRAM, sets.streamed_count)
    for start in range(part * _SPAN_OF_PROGRAM, stop, TILE.width):
        scores = score_tile(sets, kept, start + tl.arange(0, TILE.width), TILE)
        if TILE.width == GROUP:
            least = tl.min(scores, 1, keep_dims=True)
        else:
            least = tl.min(tl.reshape(scores, [TILE.height, TILE.width // GROUP, GROUP]), 2)
        group = tl.arange(0, TILE.width // GROUP).to(tl.int64)[None, :] + start // GROUP
        real = (kept[:, None] < sets.kept_count) & (group * GROUP < stop)
        tl.store(out + group * sets.kept_count + kept[:, None], least, real)


def _lowest(table: Array, count: int) -> tuple[Array, Array]:
    """The positions and values of the `count` lowest in each column, one row per column."""
    place = place_of(table)
    xp, (length, columns) = place.xp, table.shape
    if length <= max(_WIDEST_PICK, 2 * count * _GROUP):
        order = smallest(table.T, count)
        return order, xp.take_along_axis(table.T, order, axis=1)
    folded = xp.min(xp.reshape(table, (length // _GROUP, _GROUP, columns)), axis=1)
    members = _members(_lowest(folded, count)[0])
    values = table[members, place.arange(columns)[:, None]]
    order = smallest(values, count)
    return xp.take_along_axis(members, order, axis=1), xp.take_along_axis(values, order, axis=1)


def smallest(values: Array, count: int) -> Array:
    place, (rows, width) = place_of(values), values.shape
    if width > _WIDEST_PICK or count > _MOST_PICKS:
        return place.xp.argsort(values, axis=1, stable=True)[:, :count]
    out = place.empty((rows, count), place.xp.int64)
    block = next(size for size in (64, 512, _WIDEST_PICK) if size >= width)
    launch(_pick, rows, values, width, count, out, warps=1 if block <= 512 else 4, BLOCK=block)
    return out


@triton.jit
def _pick(
    table: tl.tensor, width: tl.tensor, count: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr
) -> None:
    row, position = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    left = position < width
    values = tl.load(table + row * width + position, left, 0)
    values = values.to(tl.float32 if values.dtype == tl.float32 else tl.float64)
    for rank in range(count):
        least = tl.min(tl.where(left, values, float("inf")))
        first = tl.min(tl.where(left & (values == least), position, BLOCK))
        tl.store(out + row * count + rank, first.to(tl.int64))
        left = left & (position != first)
