"""The nearest-centre reducer: each row's two best scores.

fp16 leaves many rows undecided between a few centres. Those rows are scored once more to mark their
*contenders*, and are measured against these alone.
"""

import triton
import triton.language as tl

from covey._backend.arrays import Array, blocks
from covey._backend.memory import rows_within_budget
from covey.kernels._formulas import RUN
from covey.kernels._gpu.encode import encode
from covey.kernels._gpu.formulas import distance
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.store import listed, side
from covey.kernels._gpu.tiles import (
    Tile,
    greatest_length,
    kept_rows,
    least_length,
    reduction,
    score_tile,
)
from covey.kernels._screens import Bounds, Encoded, Precision, Screen

_WORD, _MOST_CONTENDERS = tl.constexpr(32), tl.constexpr(8)
_DUEL_ROWS = 128


def nearest(screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, out: Array) -> None:
    if not screen.exact:
        job = reduction(screen, rows, centers, heavy=screen.precision.value == 4)
        # Packing a column number into a score costs it that many units in the last place.
        bounds = bounds._replace(relative=bounds.relative + job.tile.width * 2.0**-23)
        reach = rows.rows.place.empty(len(rows.rows), rows.rows.xp.float32)
        job.launch(_screen, 1, bounds, rows.loose, centers.loose, out, reach)
        if screen.precision is Precision.PRODUCT:
            _settle_contenders(screen, rows, centers, bounds, reach, out)
        return
    # The kept side is copied, and here that is the stored rows themselves.
    size = rows_within_budget(rows.rows.place, 8 * rows.rows.columns, len(rows.rows))
    for block in blocks(len(rows.rows), size):
        reduction(screen, encode(screen, rows.rows[block]), centers).launch(_decide, 1, out[block])


def _settle_contenders(
    screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, reach: Array, out: Array
) -> None:
    place, xp = rows.rows.place, rows.rows.xp
    (undecided,) = xp.nonzero(out < 0)
    job, metric = reduction(screen, rows, centers, heavy=True), rows.rows.metric
    words, parameters = triton.cdiv(len(centers.rows), job.tile.width), place.put(metric.parameters)
    exact = Tile(*metric.formula, wide=rows.rows.columns > RUN, height=_DUEL_ROWS)
    for block in blocks(undecided.shape[0], rows_within_budget(place, 4 * words, len(rows.rows))):
        numbers, count = undecided[block], block.stop - block.start
        marks = place.empty((words, count), xp.int32)
        sets = job.sets._replace(kept_count=count, kept_blocks=triton.cdiv(count, job.tile.height))
        job._replace(sets=sets).launch(_mark, 1, bounds, numbers, reach, marks)
        sides = (listed(side.rows, numbers, parameters) for side in (rows, centers))
        launch(
            _duel,
            triton.cdiv(count, _DUEL_ROWS),
            *sides,
            parameters,
            count,
            words,
            marks,
            out,
            TILE=exact,
        )


@triton.jit
def _screen(
    sets: tl.tuple,
    bounds: tl.tuple,
    loose_rows: tl.tensor,
    loose_centers: tl.tensor,
    out: tl.tensor,
    reach: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """`reach` gets a length that the nearest centre is within, or -1 if there is no such bound."""
    kept, _ = kept_rows(sets, TILE)
    offsets, infinity = tl.arange(0, TILE.width), 0x7F800000
    best = tl.full([TILE.height], infinity, tl.int32)
    second, best_tile = best, tl.zeros([TILE.height], tl.int32)
    for start in range(0, sets.streamed_count.to(tl.int32), TILE.width):
        scores = tl.maximum(score_tile(sets, kept, start + offsets, TILE), 0.0)
        # Non-negative floats order as their bits do. With the column in the lowest bits, a plain
        # minimum finds it too.
        packed = (scores.to(tl.int32, bitcast=True) & -TILE.width) | offsets[None, :]
        packed = tl.where(start + offsets[None, :] < sets.streamed_count, packed, infinity)
        low = tl.min(packed, 1)
        next_low = tl.min(tl.where(packed == low[:, None], infinity, packed), 1)
        best_tile = tl.where(low < best, start, best_tile)
        second = tl.minimum(tl.minimum(second, next_low), tl.maximum(best, low))
        best = tl.minimum(best, low)

    label, real = best_tile + (best & (TILE.width - 1)), kept < sets.kept_count
    upper = greatest_length(best.to(tl.float32, bitcast=True), bounds)
    lower = least_length(second.to(tl.float32, bitcast=True), bounds)
    loose = tl.load(loose_rows + kept, real, 0) | tl.load(loose_centers + label, real, 0)
    tl.store(out + kept, tl.where((upper < lower) & (loose == 0), label, -1), real)
    tl.store(reach + kept, tl.where(loose == 0, upper, -1.0), real)


@triton.jit
def _mark(
    sets: tl.tuple,
    bounds: tl.tuple,
    numbers: tl.tensor,
    reach: tl.tensor,
    marks: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """A bit for each centre that could be within reach: a word for each tile."""
    tl.static_assert(TILE.width == _WORD)
    slots, _ = kept_rows(sets, TILE)
    real, offsets = slots < sets.kept_count, tl.arange(0, _WORD)
    kept = tl.load(numbers + slots, real, 0)
    limit = tl.load(reach + kept)
    for start in range(0, sets.streamed_count.to(tl.int32), _WORD):
        scores = tl.maximum(score_tile(sets, kept, start + offsets, TILE), 0.0)
        near = least_length(scores, bounds) <= limit[:, None]
        near &= start + offsets[None, :] < sets.streamed_count
        word = tl.sum(near.to(tl.int32) << offsets[None, :], 1)
        tl.store(marks + start // _WORD * sets.kept_count + slots, word, real)


@triton.jit
def _duel(
    rows: tl.tuple,
    centers: tl.tuple,
    parameters: tl.tensor,
    count: tl.tensor,
    words: tl.tensor,
    marks: tl.tensor,
    out: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Each row meets its contenders in ascending order. One with too many stays undecided."""
    slots = tl.program_id(0).to(tl.int64) * TILE.height + tl.arange(0, TILE.height)
    read, zero = tl.minimum(slots, count - 1), tl.zeros([TILE.height], tl.float64)
    number, ranks = tl.load(rows.numbers + read), tl.arange(0, _MOST_CONTENDERS)[None, :]
    # Listing them first lets all rows measure their first at once, then their second, and so on.
    found = tl.zeros([TILE.height], tl.int32)
    chosen = tl.zeros([TILE.height, _MOST_CONTENDERS], tl.int32)
    for position in range(0, words.to(tl.int32)):
        word = tl.load(marks + position * count + read)
        while tl.max((word != 0).to(tl.int32)) > 0:
            lowest = word & (0 - word)
            bit = (tl.abs(lowest.to(tl.float32)).to(tl.int32, bitcast=True) >> 23) - 127
            here = (word != 0)[:, None] & (ranks == found[:, None])
            chosen = tl.where(here, position * _WORD + bit[:, None], chosen)
            found += (word != 0).to(tl.int32)
            word = tl.where(found > _MOST_CONTENDERS, 0, word ^ lowest)
    found = tl.where(found > _MOST_CONTENDERS, 0, found)
    best, label = zero + float("inf"), tl.full([TILE.height], -1, tl.int32)
    for rank in range(tl.max(found)):
        center = tl.sum(tl.where(ranks == rank, chosen, 0), 1)
        pair = (
            side(rows, number),
            side(centers, center.to(tl.int64)),
            rows.columns,
            parameters,
            zero,
        )
        own = distance(pair, TILE)
        better = (rank < found) & (own < best)
        best, label = tl.where(better, own, best), tl.where(better, center, label)
    tl.store(out + number, label, slots < count)


@triton.jit
def _decide(sets: tl.tuple, out: tl.tensor, TILE: tl.constexpr) -> None:
    kept, _ = kept_rows(sets, TILE)
    offsets = tl.arange(0, TILE.width)
    best = tl.full([TILE.height], float("inf"), tl.float64)
    label = tl.zeros([TILE.height], tl.int32)
    for start in range(0, sets.streamed_count.to(tl.int32), TILE.width):
        distances = score_tile(sets, kept, start + offsets, TILE)
        low = tl.min(distances, 1)
        first = tl.min(tl.where(distances == low[:, None], offsets[None, :], TILE.width), 1)
        label = tl.where(low < best, start + first, label)
        best = tl.minimum(best, low)
    tl.store(out + kept, label, kept < sets.kept_count)
