"""The exact distances of listed pairs: a thread for each, with the definition's order of sums."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from covey._backend.arrays import Array, HostArray
from covey.kernels._formulas import RUN
from covey.kernels._gpu.formulas import distance
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import Tile, ceiling
from covey.kernels._rows import Rows

_PAIRS = 128
_ZERO = np.zeros(1, np.int64)


class Pairing(NamedTuple):
    """The two sets that pairs are taken from, as they are stored."""

    queries: Array
    query_extra: Array
    query_columns: int
    points: Array
    point_extra: Array
    columns: int
    parameters: HostArray


def pairing(queries: Rows, points: Rows) -> tuple[Pairing, Tile]:
    parameters = queries.metric.parameters  # they also stand in for extras that are never read
    first, second = (
        (rows.values, parameters if rows.extra is None else rows.extra, rows.columns)
        for rows in (queries, points)
    )
    in_fours = _in_fours(queries.values) and _in_fours(points.values)
    tile = Tile(*queries.metric.formula, points.columns > RUN, height=_PAIRS, in_fours=in_fours)
    return Pairing(*first, *second, parameters), tile


def _in_fours(values: Array) -> bool:
    address = getattr(getattr(values, "data", None), "ptr", 0)
    return values.shape[1] % 4 == 0 and address % 16 == 0


@triton.jit
def measure(sets: tl.tuple, first: tl.tensor, second: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """From queries `first` to points `second` of a `Pairing`."""
    first, second = first.to(tl.int64), second.to(tl.int64)
    point = sets.points + second * sets.columns, 1, sets.point_extra + second
    query = sets.queries + first * sets.query_columns, 1, sets.query_extra + first
    zero = tl.zeros(first.shape, tl.float64)
    return distance((point, query, sets.columns, sets.parameters, zero), TILE)


def paired(queries: Rows, points: Rows, first: Array, second: Array) -> Array:
    return _measured(queries, points, first, second, first.shape[0], 1)


def to_labelled(rows: Rows, points: Rows, labels: Array | None) -> Array:
    """`distances_to` in one launch."""
    second = _ZERO if labels is None else labels
    return _measured(rows, points, None, second, len(rows), int(labels is not None))


def _measured(
    queries: Rows, points: Rows, first: Array | None, second: Array, count: int, step: int
) -> Array:
    out, (sets, tile) = queries.place.empty(count, queries.xp.float64), pairing(queries, points)
    lists = _ZERO if first is None else first, int(first is not None), second, step
    launch(_paired, ceiling(count, _PAIRS), sets, *lists, count, out, TILE=tile)
    return out


@triton.jit
def _paired(
    sets: tl.tuple,
    firsts: tl.tensor,
    first_step: tl.tensor,
    seconds: tl.tensor,
    second_step: tl.tensor,
    count: tl.tensor,
    out: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """With a step of 0, the first of a pair is its own number, and the second always the same."""
    slots = tl.program_id(0).to(tl.int64) * TILE.height + tl.arange(0, TILE.height)
    read = tl.minimum(slots, count - 1)
    first = tl.where(first_step == 0, read, tl.load(firsts + read * first_step))
    second = tl.load(seconds + read * second_step)
    tl.store(out + slots, measure(sets, first, second, TILE), slots < count)
