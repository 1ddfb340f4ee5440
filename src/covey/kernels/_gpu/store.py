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
    # The quick root leaves some whole distances a unit in the last place off.
    job = job._replace(tile=job.tile._replace(rounded=limit is None and job.tile.bytes == 4))
    tiles = ceiling(len(queries.rows), job.tile.width)
    mirror = limit is None and queries.rows is points.rows and not screen.metric.precomputed
    arguments = out, out.shape[1], left, limit or 0.0
    job.launch(_store, tiles, *arguments, MARK=limit is not None, MIRROR=mirror)


def store(screen: Screen, queries: Rows, points: Rows, out: Array) -> None:
    encoded, count = encode(screen, queries), len(points)
    for span in blocks(count, rows_within_budget(points.place, 8 * points.columns, count)):
        some = points if span.stop - span.start == count else points[span]
        _fill(screen, encoded, encode(screen, some), out, span.start, None)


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
    MIRROR: tl.constexpr,
) -> None:
    """With `MIRROR` the two sets are one, and a tile off the diagonal is stored twice."""
    kept, part = kept_rows(sets, TILE)
    streamed = part * TILE.width + tl.arange(0, TILE.width)
    blocks_apart = tl.program_id(0) % sets.kept_blocks - part * TILE.width // TILE.height
    if not MIRROR or blocks_apart >= 0:
        scores = score_tile(sets, hold(sets, kept, TILE), streamed, TILE)
        if MARK:
            scores = scores <= limit.to(scores.dtype)
        scores = scores.to(out.dtype.element_ty)
        real = (kept[:, None] < sets.kept_count) & (streamed[None, :] < sets.streamed_count)
        tl.store(out + streamed[None, :] * out_columns + left + kept[:, None], scores, real)
        if MIRROR and blocks_apart > 0:
            tl.store(out + kept[:, None] * out_columns + streamed[None, :], scores, real)
