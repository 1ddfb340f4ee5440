"""The grouped-sum reducers. Each program sums one of the `Pieces`."""

from collections.abc import Sequence

import triton
import triton.language as tl

from covey._backend.arrays import Array, place_of, to_host
from covey.kernels._encoding import Encoding
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.pieces import first_piece, folded, in_pieces, piece
from covey.kernels._gpu.tiles import (
    GROUP,
    ceiling,
    group_offsets,
    hold,
    in_groups,
    kept_rows,
    least_length,
    reduction,
    score_tile,
)
from covey.kernels._screens import Encoded, Screen

_PIECE_ROWS, _WARP = 256, 32
_SUM_ROWS, _SUM_COLUMNS, _SUM_PROGRAMS = 32, 32, 2048


def swap_sums(
    screen: Screen, rows: Encoding, candidates: Encoded, nearest: Sequence[Array], groups: int
) -> Array:
    """With labels alone for `nearest`, the sums of the distances themselves."""
    place, xp, count = rows.rows.place, rows.rows.xp, len(candidates.rows)
    (labels, *clips), scale, total = nearest, screen.unit**screen.power, None
    if not screen.exact:  # in the screen's own units, float32 neither overflows nor vanishes
        clips = [xp.astype(distances * scale, xp.float32) for distances in clips]
    height = _WARP if screen.exact and count <= _WARP else 256 * bool(clips and not screen.exact)
    for span in rows.spans:
        encoded, pieces = rows[span], in_pieces(labels[span], groups, _PIECE_ROWS)
        job = reduction(screen, candidates, encoded, height=height)
        parts = place.empty((pieces.total, 1 + bool(clips), count), xp.float64)
        limits = [distances[span] for distances in clips] or [parts, parts]
        bounds = screen.bounds(encoded, candidates.error)
        job.launch(_swap_sums, pieces.total, bounds, pieces, *limits, parts, CLIPPED=bool(clips))
        total = folded(pieces, parts) if total is None else total + folded(pieces, parts)
    assert total is not None
    return total if scale == 1 else total / scale


@triton.jit
def _swap_sums(
    sets: tl.tuple,
    bounds: tl.tuple,
    pieces: tl.tuple,
    closest: tl.tensor,
    runner_up: tl.tensor,
    out: tl.tensor,
    TILE: tl.constexpr,
    CLIPPED: tl.constexpr,
) -> None:
    kept, part = kept_rows(sets, TILE)
    first, stop, _ = piece(pieces, part)
    held = hold(sets, kept, TILE)
    own = tl.zeros([TILE.height, TILE.width // GROUP], tl.float64)
    shared = own
    for start in range(first, stop, TILE.width):
        slots = start + group_offsets(TILE)
        rows = tl.load(pieces.members + slots, slots < stop, 0) >> 1
        distances = score_tile(sets, held, rows, TILE)
        if CLIPPED:
            if TILE.bytes < 8:
                distances = least_length(distances, bounds)
                distances = tl.where(bounds.power == 2, distances * distances, distances)
            # Zeros make the slots past the end add nothing.
            d1 = tl.load(closest + rows, slots < stop, 0.0)
            d2 = tl.load(runner_up + rows, slots < stop, 0.0)
            change = in_groups(tl.minimum(distances, d2[None, :]) - d1[None, :], TILE)
            own += tl.sum(tl.maximum(change, 0.0), 2).to(tl.float64)
            shared += tl.sum(tl.minimum(change, 0.0), 2).to(tl.float64)
        else:
            distances = in_groups(tl.where(slots[None, :] < stop, distances, 0.0), TILE)
            own += tl.sum(distances, 2).to(tl.float64)
    cells, real = out + part * (1 + CLIPPED) * sets.kept_count + kept, kept < sets.kept_count
    tl.store(cells, tl.sum(own, 1), real)
    if CLIPPED:
        tl.store(cells + sets.kept_count, tl.sum(shared, 1), real)


def group_sums(
    values: Array, labels: Array, weights: Array | None, origins: Array, earlier: Array
) -> Array:
    return start_sums(values, labels, weights, origins, earlier)[0]


def sums_of_moves(
    values: Array, labels: Array, weights: Array | None, origins: Array, earlier: Array
) -> tuple[Array, int]:
    """`group_sums`, and how many rows moved."""
    sums, starts = start_sums(values, labels, weights, origins, earlier)
    return sums, int(starts[-1])


def start_sums(
    values: Array,
    labels: Array,
    weights: Array | None,
    origins: Array,
    earlier: Array,
    whole: Array = None,
) -> tuple[Array, Array]:
    """`group_sums` by launches alone, and the starts that `grouped` found."""
    place, (groups, columns) = place_of(values), origins.shape
    pieces = in_pieces(labels, groups, _PIECE_ROWS, earlier, whole)
    parts = place.empty((pieces.total, 1, columns + 1), place.xp.float64)
    launch(
        _group_sums,
        min(pieces.total, groups + _SUM_PROGRAMS) * ceiling(columns, _SUM_COLUMNS),
        *(values, columns, origins if weights is None else weights, origins, pieces, parts),
        WEIGHTED=weights is not None,
        ROWS=_SUM_ROWS,
        COLUMNS=_SUM_COLUMNS,
    )
    return folded(pieces, parts), pieces.starts


@triton.jit
def _group_sums(
    values: tl.tensor,
    columns: tl.tensor,
    weights: tl.tensor,
    origins: tl.tensor,
    pieces: tl.tuple,
    out: tl.tensor,
    WEIGHTED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    program, bands = tl.program_id(0).to(tl.int64), tl.cdiv(columns, COLUMNS)
    column = program % bands * COLUMNS + tl.arange(0, COLUMNS)
    total = first_piece(pieces, pieces.groups)
    for number in range(program // bands, total, tl.num_programs(0) // bands):
        first, stop, group = piece(pieces, number)
        origin = tl.load(origins + group * columns + column, column < columns, 0.0)
        sums, mass = tl.zeros([ROWS, COLUMNS], tl.float64), tl.zeros([ROWS], tl.float64)
        for start in range(first, stop, ROWS):
            slots = start + tl.arange(0, ROWS)
            real = slots < stop
            member = tl.load(pieces.members + slots, real, 0)
            rows = member >> 1
            weight = tl.load(weights + rows, real, 0.0) if WEIGHTED else real.to(tl.float64)
            weight = tl.where(member & 1 == 1, -weight, weight)
            cells = values + rows[:, None] * columns + column[None, :]
            value = tl.load(cells, column[None, :] < columns, 0.0).to(tl.float64)
            sums += weight[:, None] * (value - origin[None, :])
            mass += weight
        tl.store(out + number * (columns + 1) + column, tl.sum(sums, 0), column < columns)
        tl.store(out + number * (columns + 1) + columns, tl.sum(mass), program % bands == 0)


def means(sums: Array, origins: Array, previous: Array) -> tuple[Array, float]:
    out, shifts = start_means(sums, origins, previous)
    return out, float(to_host(shifts).sum())


def start_means(sums: Array, origins: Array, previous: Array) -> tuple[Array, Array]:
    """`means` by a launch alone, with each one's squared shift."""
    place, (groups, columns) = place_of(sums), origins.shape
    out, shifts = (place.empty(shape, place.xp.float64) for shape in (origins.shape, groups))
    launch(_means, groups, sums, origins, previous, columns, out, shifts, warps=2, COLUMNS=256)
    return out, shifts


@triton.jit
def _means(
    sums: tl.tensor,
    origins: tl.tensor,
    previous: tl.tensor,
    columns: tl.tensor,
    out: tl.tensor,
    shifts: tl.tensor,
    COLUMNS: tl.constexpr,
) -> None:
    group = tl.program_id(0).to(tl.int64)
    sums += group * (columns + 1)
    total, shift = tl.load(sums + columns), tl.zeros([COLUMNS], tl.float64)
    for start in range(0, columns, COLUMNS):
        column = start + tl.arange(0, COLUMNS)
        cell, real = group * columns + column, column < columns
        before = tl.load(previous + cell, real, 0.0).to(tl.float64)
        mean = tl.load(origins + cell, real, 0.0) * total + tl.load(sums + column, real, 0.0)
        mean = tl.where(total > 0, mean / total, before)
        tl.store(out + cell, mean, real)
        shift += (mean - before) * (mean - before)
    tl.store(shifts + group, tl.sum(shift))
