"""The nearest-centre reducer: each row's two best scores."""

import triton
import triton.language as tl

from covey._backend.arrays import Array, blocks
from covey._backend.memory import rows_within_budget
from covey.kernels._gpu.encode import encode
from covey.kernels._gpu.tiles import greatest_length, kept_rows, least_length, reduction, score_tile
from covey.kernels._screens import Bounds, Encoded, Screen


def nearest(screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, out: Array) -> None:
    if not screen.exact:
        job = reduction(screen, rows, centers, heavy=screen.precision.value == 4)
        # Packing a column number into a score costs it that many units in the last place.
        bounds = bounds._replace(relative=bounds.relative + job.tile.width * 2.0**-23)
        job.launch(_screen, 1, bounds, rows.loose, centers.loose, out)
        return
    # The kept side is copied, and here that is the stored rows themselves.
    size = rows_within_budget(rows.rows.place, 8 * rows.rows.columns, len(rows.rows))
    for block in blocks(len(rows.rows), size):
        reduction(screen, encode(screen, rows.rows[block]), centers).launch(_decide, 1, out[block])


@triton.jit
def _screen(
    sets: tl.tuple,
    bounds: tl.tuple,
    loose_rows: tl.tensor,
    loose_centers: tl.tensor,
    out: tl.tensor,
    TILE: tl.constexpr,
) -> None:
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
