"""The reducers that keep something for every pair: its distance, or whether it is close."""

import triton
import triton.language as tl

from covey._backend.arrays import Array, blocks
from covey._backend.memory import rows_within_budget
from covey.kernels._gpu.encode import encode
from covey.kernels._gpu.tiles import ceiling, hold, kept_rows, reduction, score_tile
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Screen


def _fill(
    screen: Screen, queries: Encoded, points: Encoded, out: Array, left: int, limit: float | None
) -> None:
    # Points are the kept side, because they are neighbours in the output.
    job = reduction(screen, points, queries)
    tiles = ceiling(len(queries.rows), job.tile.width)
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
    scores = score_tile(sets, hold(sets, kept, TILE), streamed, TILE)
    if MARK:
        scores = scores <= limit.to(scores.dtype)
    real = (kept[:, None] < sets.kept_count) & (streamed[None, :] < sets.streamed_count)
    cells = out + streamed[None, :] * out_columns + left + kept[:, None]
    tl.store(cells, scores.to(out.dtype.element_ty), real)
