"""The reducers that keep something for every pair: its distance, or whether it is close."""

from typing import NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array, blocks
from covey._backend.memory import rows_within_budget
from covey.kernels._formulas import RUN
from covey.kernels._gpu.encode import encode
from covey.kernels._gpu.formulas import distance
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import Tile, kept_rows, reduction, score_tile
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Screen

_PAIRS = 256


class Listed(NamedTuple):
    """One side of a list of pairs."""

    matrix: Array  # not "values", which Triton uses itself
    extra: Array
    columns: int
    numbers: Array


def _fill(
    screen: Screen, queries: Encoded, points: Encoded, out: Array, left: int, limit: float | None
) -> None:
    # Points are the kept side, because they are neighbours in the output.
    job = reduction(screen, points, queries)
    tiles = triton.cdiv(len(queries.rows), job.tile.width)
    job.launch(_store, tiles, out, out.shape[1], left, limit or 0.0, MARK=limit is not None)


def store(screen: Screen, queries: Rows, points: Rows, out: Array) -> None:
    encoded = encode(screen, queries)
    for span in blocks(
        len(points), rows_within_budget(points.place, 8 * points.columns, len(points))
    ):
        _fill(screen, encoded, encode(screen, points[span]), out, span.start, None)


def within(screen: Screen, queries: Encoded, points: Encoded, limit: float) -> tuple[Array, Array]:
    xp = points.rows.xp
    marks = points.rows.place.empty((len(queries.rows), len(points.rows)), xp.int8)
    _fill(screen, queries, points, marks, 0, float(limit))
    return xp.nonzero(marks)


@triton.jit
def _store(
    sets: tl.tuple,
    out: tl.tensor,
    out_columns: tl.tensor,
    left: tl.tensor,
    limit: tl.tensor,
    TILE: tl.constexpr,
    MARK: tl.constexpr,
) -> None:
    kept, part = kept_rows(sets, TILE)
    streamed = part * TILE.width + tl.arange(0, TILE.width)
    scores = score_tile(sets, kept, streamed, TILE)
    if MARK:
        scores = scores <= limit.to(scores.dtype)
    real = (kept[:, None] < sets.kept_count) & (streamed[None, :] < sets.streamed_count)
    cells = out + streamed[None, :] * out_columns + left + kept[:, None]
    tl.store(cells, scores.to(out.dtype.element_ty), real)


def listed(rows: Rows, numbers: Array, parameters: Array) -> Listed:
    """The `parameters` stand in for extras that a formula never reads."""
    return Listed(
        rows.values, parameters if rows.extra is None else rows.extra, rows.columns, numbers
    )


def paired(queries: Rows, points: Rows, first: Array, second: Array) -> Array:
    place, count = queries.place, first.shape[0]
    out, parameters = place.empty(count, place.xp.float64), place.put(queries.metric.parameters)
    sides = listed(points, second, parameters), listed(queries, first, parameters)
    tile = Tile(*queries.metric.formula, wide=points.columns > RUN, height=_PAIRS)
    launch(_paired, triton.cdiv(count, _PAIRS), *sides, parameters, count, out, TILE=tile)
    return out


@triton.jit
def side(of: tl.tuple, rows: tl.tensor) -> tl.tuple:
    """Some rows of a `Listed`, as the formulas take them."""
    return of.matrix + rows * of.columns, 1, of.extra + rows


@triton.jit
def _paired(
    points: tl.tuple,
    queries: tl.tuple,
    parameters: tl.tensor,
    count: tl.tensor,
    out: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    slots = tl.program_id(0).to(tl.int64) * TILE.height + tl.arange(0, TILE.height)
    read, zero = tl.minimum(slots, count - 1), tl.zeros([TILE.height], tl.float64)
    second = tl.load(points.numbers + read).to(tl.int64)
    first = tl.load(queries.numbers + read).to(tl.int64)
    pair = side(points, second), side(queries, first), points.columns, parameters, zero
    tl.store(out + slots, distance(pair, TILE), slots < count)
