"""Passing over the centres that are far from a whole block of rows.

Rows that are labelled again and again are cut into *cells* by an early set of labels, each with a
ball around it. By the triangle inequality, a centre cannot win any row of a cell if it is farther
from the ball's middle than the nearest centre is, by more than the ball's diameter. All of this
holds between the rows as the product screen has moved them, and for any later centres.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array, to_host
from covey.kernels._gpu import encode as encoding
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.pieces import in_pieces, piece
from covey.kernels._gpu.tiles import (
    LEAN,
    Shape,
    ceiling,
    greatest_length,
    greatest_score,
    hold,
    kept_rows,
    product_depth,
    reduction,
    score_tile,
)
from covey.kernels._screens import Bounds, Encoded, Precision, Screen, float32_error

LISTED = tl.constexpr(256)  # the most centres on a cell's list
_LEAST_CENTERS, _WORTH = 512, 2
_SHAPE = Shape(64, 64, 4, 2)


class _Balls(NamedTuple):
    members: Array
    edges: Array  # each cell's range of `members`
    middles: Array
    halves: Array
    radii: Array  # negative for an empty cell


class Lists(NamedTuple):
    """The centres that each cell must meet: the first `lengths` of its list, or else all."""

    members: Array
    edges: Array
    centers: Array
    lengths: Array


def arranged(
    screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, labels: Array
) -> Encoded:
    """The `rows` with cells, if those spare them at least half of these `centers`."""
    place, xp, k = rows.rows.place, rows.rows.xp, len(centers.rows)
    if screen.precision is not Precision.PRODUCT or k < _LEAST_CENTERS or rows.cells:
        return rows
    pieces, columns = in_pieces(labels, k, LEAN.height), rows.values.shape[1]
    padded = ceiling(pieces.total, _SHAPE.height) * _SHAPE.height
    balls = _Balls(
        pieces.members,
        place.empty((pieces.total, 2), xp.int64),
        encoding.half_floats(place, (padded, columns)),
        *(place.empty(padded, xp.float32) for _ in range(2)),
    )
    arguments = pieces, rows.values, columns, 1 + float32_error(columns), balls
    launch(
        _enclose,
        pieces.total,
        *arguments,
        ROWS=LEAN.height,
        DEPTH=min(32, product_depth(columns)[0]),
    )
    found = rows._replace(cells=balls)
    met = to_host(lists_for(screen, found, centers, bounds).lengths).sum(dtype="i8") * LEAN.height
    return found if _WORTH * met < len(rows.rows) * k else rows


@triton.jit
def _enclose(
    pieces: tl.tuple,
    values: tl.tensor,
    columns: tl.tensor,
    margin: tl.tensor,
    balls: tl.tuple,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    cell, steps = tl.program_id(0).to(tl.int64), columns // DEPTH
    first, stop, _ = piece(pieces, cell)
    slots, depth = first + tl.arange(0, ROWS), tl.arange(0, DEPTH)
    rows, real = tl.load(pieces.members + slots, slots < stop, 0) >> 1, slots < stop
    squares, norm = tl.zeros([ROWS], tl.float64), tl.zeros([DEPTH], tl.float64)
    for step in range(steps):
        cells = values + (rows[:, None] * steps + step) * DEPTH + depth[None, :]
        value = tl.load(cells, real[:, None], 0.0).to(tl.float32)
        middle = (tl.sum(value, 0) / tl.maximum(stop - first, 1).to(tl.float32)).to(tl.float16)
        tl.store(balls.middles + (cell * steps + step) * DEPTH + depth, middle)
        middle = middle.to(tl.float32)
        gaps = value - middle[None, :]
        squares += tl.sum(gaps * gaps, 1).to(tl.float64)
        norm += (middle * middle).to(tl.float64)
    # A product's lengths are the roots of half the squares.
    radius = tl.sqrt(0.5 * tl.max(tl.where(real, squares, 0.0))) * margin
    tl.store(balls.radii + cell, tl.where(first < stop, radius, -1.0).to(tl.float32))
    tl.store(balls.halves + cell, (0.5 * tl.sum(norm)).to(tl.float32))
    tl.store(balls.edges + 2 * cell, first)
    tl.store(balls.edges + 2 * cell + 1, stop)


def lists_for(screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds) -> Lists:
    place, xp, balls = rows.rows.place, rows.rows.xp, rows.cells
    count = balls.edges.shape[0]
    lists, lengths = place.empty((count, LISTED.value), xp.int32), place.empty(count, xp.int32)
    job = reduction(screen, Encoded(rows.rows, balls.middles, balls.halves), centers, _SHAPE)
    job.keeping(count).launch(_nearby, 1, bounds, balls.radii, centers.loose, lists, lengths)
    return Lists(balls.members, balls.edges, lists, lengths)


@triton.jit
def _nearby(
    sets: tl.tuple,
    bounds: tl.tuple,
    radii: tl.tensor,
    loose: tl.tensor,
    lists: tl.tensor,
    lengths: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    kept, _ = kept_rows(sets, TILE)
    held, offsets, k = hold(sets, kept, TILE), tl.arange(0, TILE.width), sets.streamed_count
    least = tl.full([TILE.height, TILE.width], float("inf"), tl.float32)
    for start in range(0, k.to(tl.int32), TILE.width):
        bounded = tl.load(loose + start + offsets)[None, :] == 0
        scores = score_tile(sets, held, start + offsets, TILE)
        least = tl.minimum(least, tl.where(bounded, scores, float("inf")))
    radius = tl.load(radii + kept, kept < sets.kept_count, -1.0)
    reach = greatest_score(greatest_length(tl.min(least, 1), bounds) + 2 * radius, bounds)
    reach, length = tl.where(radius < 0, -float("inf"), reach), tl.zeros([TILE.height], tl.int32)
    for start in range(0, k.to(tl.int32), TILE.width):
        centers = start + offsets
        near = score_tile(sets, held, centers, TILE) <= reach[:, None]
        near = (near & (centers[None, :] < k) & (radius[:, None] >= 0)).to(tl.int32)
        slot = length[:, None] + tl.cumsum(near, 1) - 1
        cells = lists + kept[:, None] * LISTED + slot
        tl.store(cells, centers[None, :], (near != 0) & (slot < LISTED))
        length += tl.sum(near, 1)
    tl.store(lengths + kept, tl.where(length > LISTED, k, length), kept < sets.kept_count)


@triton.jit
def on_list(
    lists: tl.tuple, cell: tl.tensor, length: tl.tensor, position: tl.tensor, k: tl.tensor
) -> tl.tensor:
    """The centre at a position of a cell's list. Past the end it is the padding."""
    listed = (position < length) & (length <= LISTED)
    center = tl.load(lists.centers + cell * LISTED + position, listed, k.to(tl.int32))
    return tl.where(length <= LISTED, center, position)
