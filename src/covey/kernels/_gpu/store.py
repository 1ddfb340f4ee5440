"""The reducers that keep the distance of every pair, or list the close ones."""

import triton
import triton.language as tl

from covey._backend.arrays import Array, blocks, to_host
from covey._backend.memory import rows_within_budget
from covey.kernels._gpu.claims import claim_in_rows
from covey.kernels._gpu.encode import encode
from covey.kernels._gpu.tiles import ceiling, hold, kept_rows, reduction, score_tile
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Screen

_USUAL_RARITY, _STREAMED_PER_PART = 16, tl.constexpr(256)  # one pair in so many is near


def store(screen: Screen, queries: Rows, points: Rows, out: Array) -> None:
    encoded, count = encode(screen, queries), len(points)
    for span in blocks(count, rows_within_budget(points.place, 8 * points.columns, count)):
        some = points if span.stop - span.start == count else points[span]
        # Points are the kept side, because they are neighbours in the output.
        job = reduction(screen, encode(screen, some), encoded)
        # The quick root leaves some whole distances a unit in the last place off.
        job = job._replace(tile=job.tile._replace(rounded=job.tile.bytes == 4))
        mirror = queries is some and not screen.metric.precomputed
        tiles = ceiling(len(queries), job.tile.width)
        job.launch(_store, tiles, out, out.shape[1], span.start, MIRROR=mirror)


def within(screen: Screen, queries: Encoded, points: Encoded, limit: float) -> tuple[Array, Array]:
    place, xp, m, n = points.rows.place, points.rows.xp, len(queries.rows), len(points.rows)
    job, room, met = reduction(screen, points, queries), 0, ceiling(m * n, _USUAL_RARITY)
    while met > room:  # a second pass knows how many there are
        room, tally = met, place.full(1, 0, xp.int64)
        cells, parts = place.empty(room, xp.int64), ceiling(m, _STREAMED_PER_PART.value)
        job.launch(_list_near, parts, float(limit), tally, cells, room)
        met = int(to_host(tally)[0])
    cells = xp.sort(cells[:met])
    return cells // n, cells % n


@triton.jit
def _list_near(
    sets: tl.tuple,
    limit: tl.tensor,
    tally: tl.tensor,
    cells: tl.tensor,
    room: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    kept, part = kept_rows(sets, TILE)
    held, first = hold(sets, kept, TILE), part * _STREAMED_PER_PART
    for start in range(
        first, tl.minimum(first + _STREAMED_PER_PART, sets.streamed_count), TILE.width
    ):
        streamed = start + tl.arange(0, TILE.width)
        scores = score_tile(sets, held, streamed, TILE)
        near = (kept[:, None] < sets.kept_count) & (streamed[None, :] < sets.streamed_count)
        near &= scores <= limit.to(scores.dtype)
        if tl.max(near.to(tl.int32)) > 0:
            slot = claim_in_rows(tally, near)[1]
            cell = streamed[None, :] * sets.kept_count + kept[:, None]
            tl.store(cells + slot, cell, near & (slot < room))


@triton.jit
def _store(
    sets: tl.tuple,
    out: tl.tensor,
    out_columns: tl.tensor,
    left: tl.tensor,
    TILE: tl.constexpr,
    MIRROR: tl.constexpr,
) -> None:
    """With `MIRROR` the two sets are one, and a tile off the diagonal is stored twice."""
    kept, part = kept_rows(sets, TILE)
    streamed = part * TILE.width + tl.arange(0, TILE.width)
    blocks_apart = tl.program_id(0) % sets.kept_blocks - part * TILE.width // TILE.height
    if not MIRROR or blocks_apart >= 0:
        scores = score_tile(sets, hold(sets, kept, TILE), streamed, TILE)
        scores = scores.to(out.dtype.element_ty)
        real = (kept[:, None] < sets.kept_count) & (streamed[None, :] < sets.streamed_count)
        tl.store(out + streamed[None, :] * out_columns + left + kept[:, None], scores, real)
        if MIRROR and blocks_apart > 0:
            tl.store(out + kept[:, None] * out_columns + streamed[None, :], scores, real)
