"""The grouped-sum reducers. Rows are sorted by group and each program sums a fixed piece of one
group, so there are no atomic additions and every run gives the same bits."""

from collections.abc import Sequence
from typing import NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array, place_of
from covey._backend.operations import ordered_sum
from covey.kernels._encoding import Encoding
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import kept_rows, least_length, reduction, score_tile
from covey.kernels._portable.reducers import with_moves
from covey.kernels._screens import Encoded, Screen

_PIECE_ROWS = 512
_SUM_ROWS, _SUM_COLUMNS = 32, 32


class Pieces(NamedTuple):
    """Row numbers sorted by group, where each group starts, and how many pieces each is cut in."""

    order: Array
    starts: Array
    groups: int
    per_group: int


def _pieces(labels: Array, groups: int) -> Pieces:
    place = place_of(labels)
    xp = place.xp
    order = xp.argsort(labels, stable=True)
    starts = xp.searchsorted(
        xp.take(labels, order), xp.astype(place.arange(groups + 1), labels.dtype)
    )
    return Pieces(order, starts, groups, triton.cdiv(labels.shape[0], groups * _PIECE_ROWS))


@triton.jit
def _piece(pieces: tl.tuple, number: tl.tensor) -> tl.tuple:
    """The range of `order` for a piece, and its group."""
    group = number % pieces.groups
    first, end = tl.load(pieces.starts + group), tl.load(pieces.starts + group + 1)
    size = (end - first + pieces.per_group - 1) // pieces.per_group
    start = first + number // pieces.groups * size
    return start, tl.minimum(start + size, end), group


def swap_sums(
    screen: Screen, rows: Encoding, candidates: Encoded, nearest: Sequence[Array], groups: int
) -> Array:
    place, xp, count = rows.rows.place, rows.rows.xp, len(candidates.rows)
    total = place.full((groups + 1, count), 0.0, xp.float64)
    for span in rows.spans:
        encoded, (labels, closest, runner_up) = rows[span], (array[span] for array in nearest)
        pieces, bounds = _pieces(labels, groups), screen.bounds(encoded, candidates.error)
        own, shared = (place.empty((pieces.per_group, groups, count), xp.float64) for _ in range(2))
        job, parts = reduction(screen, candidates, encoded, heavy=True), pieces.per_group * groups
        job.launch(_swap_sums, parts, bounds, pieces, closest, runner_up, own, shared)
        total[:groups, :] += ordered_sum(own)
        total[groups, :] += ordered_sum(xp.reshape(shared, (parts, count)))
    return total if screen.exact else total / screen.unit**screen.power


@triton.jit
def _swap_sums(
    sets: tl.tuple,
    bounds: tl.tuple,
    pieces: tl.tuple,
    closest: tl.tensor,
    runner_up: tl.tensor,
    own_out: tl.tensor,
    shared_out: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Sums come out in the screen's own units, in which float32 neither overflows nor vanishes."""
    kept, part = kept_rows(sets, TILE)
    first, stop, _ = _piece(pieces, part)
    scale = tl.where(bounds.power == 2, bounds.unit * bounds.unit, bounds.unit)
    own, shared = tl.zeros([TILE.height], tl.float64), tl.zeros([TILE.height], tl.float64)
    for start in range(first, stop, TILE.width):
        slots = start + tl.arange(0, TILE.width)
        rows = tl.load(pieces.order + slots, slots < stop, 0)
        distances = score_tile(sets, kept, rows, TILE)
        if TILE.bytes < 8:
            distances = least_length(distances, bounds)
            distances = tl.where(bounds.power == 2, distances * distances, distances)
        # Zeros make the slots past the end add nothing.
        d1 = (tl.load(closest + rows, slots < stop, 0.0) * scale).to(distances.dtype)
        d2 = (tl.load(runner_up + rows, slots < stop, 0.0) * scale).to(distances.dtype)
        change = tl.minimum(distances, d2[None, :]) - d1[None, :]
        own += tl.sum(tl.maximum(change, 0.0), 1).to(tl.float64)
        shared += tl.sum(tl.minimum(change, 0.0), 1).to(tl.float64)
    tl.store(own_out + part * sets.kept_count + kept, own, kept < sets.kept_count)
    tl.store(shared_out + part * sets.kept_count + kept, shared, kept < sets.kept_count)


@with_moves
def group_sums(values: Array, labels: Array, weights: Array | None, origins: Array) -> Array:
    place, (groups, columns) = place_of(values), origins.shape
    xp, pieces = place.xp, _pieces(labels, groups)
    sums = place.empty((pieces.per_group, groups, columns + 1), xp.float64)
    launch(
        _group_sums,
        pieces.per_group * groups * triton.cdiv(columns, _SUM_COLUMNS),
        *(values, columns, origins if weights is None else weights, origins),
        *(pieces, sums),
        WEIGHTED=weights is not None,
        ROWS=_SUM_ROWS,
        COLUMNS=_SUM_COLUMNS,
    )
    return ordered_sum(sums)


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
    program, bands = tl.program_id(0).to(tl.int64), (columns + COLUMNS - 1) // COLUMNS
    piece, column = program // bands, program % bands * COLUMNS + tl.arange(0, COLUMNS)
    first, stop, group = _piece(pieces, piece)
    origin = tl.load(origins + group * columns + column, column < columns, 0.0)
    sums, mass = tl.zeros([ROWS, COLUMNS], tl.float64), tl.zeros([ROWS], tl.float64)
    for start in range(first, stop, ROWS):
        slots = start + tl.arange(0, ROWS)
        real = slots < stop
        rows = tl.load(pieces.order + slots, real, 0).to(tl.int64)
        weight = tl.load(weights + rows, real, 0.0) if WEIGHTED else real.to(tl.float64)
        cells = values + rows[:, None] * columns + column[None, :]
        value = tl.load(cells, column[None, :] < columns, 0.0).to(tl.float64)
        sums += weight[:, None] * (value - origin[None, :])
        mass += weight
    tl.store(out + piece * (columns + 1) + column, tl.sum(sums, 0), column < columns)
    tl.store(out + piece * (columns + 1) + columns, tl.sum(mass), program % bands == 0)
