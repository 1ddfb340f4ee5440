"""`MergeMatrix`. A merge rewrites one row and one column, and marks the other cluster as gone."""

import numpy as np
import triton
import triton.language as tl

from covey._backend.arrays import Array, HostArray, place_of, to_host
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import ceiling

_BLOCK = 1024


class _Matrix:
    def __init__(self, distances: Array, farthest: bool) -> None:
        self.distances, self.farthest, self.place = distances, farthest, place_of(distances)
        self.size = distances.shape[0]
        self.alive = self.place.full(self.size, 1, self.place.xp.int8)

    def nearest(self, slots: HostArray) -> tuple[HostArray, HostArray]:
        out = self.place.empty((2, len(slots)), self.place.xp.float64)
        table = self.distances, self.size, self.alive
        launch(
            _row_minima, len(slots), *table, self.place.put(slots), len(slots), out, BLOCK=_BLOCK
        )
        least, where = to_host(out)
        return least, where.astype(np.int64)

    def merge(self, kept: HostArray, gone: HostArray, weights: tuple[HostArray, HostArray]) -> None:
        pairs, count = self.place.put(np.stack([kept, gone, *weights])), len(kept)
        arguments = self.distances, self.size, self.alive, pairs, count
        options = {"FARTHEST": self.farthest, "BLOCK": _BLOCK // 4}
        launch(_merge_rows, count * ceiling(self.size, _BLOCK // 4), *arguments, **options)
        launch(_merge_columns, self.size, *arguments, **options)


merge_matrix = _Matrix


@triton.jit
def _row_minima(
    distances: tl.tensor,
    size: tl.tensor,
    alive: tl.tensor,
    slots: tl.tensor,
    count: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row, offsets = tl.load(slots + tl.program_id(0)), tl.arange(0, BLOCK)
    best, where = tl.full([BLOCK], float("inf"), tl.float64), tl.zeros([BLOCK], tl.int32)
    for start in range(0, size.to(tl.int32), BLOCK):
        column = start + offsets
        wanted = (tl.load(alive + column, column < size, 0) != 0) & (column != row)
        value = tl.load(distances + row * size + column, wanted, float("inf"))
        best, where = tl.minimum(best, value), tl.where(value < best, column, where)
    least = tl.min(best)
    tl.store(out + tl.program_id(0), least)
    tl.store(out + count + tl.program_id(0), tl.min(tl.where(best == least, where, size)))


@triton.jit
def _pair(pairs: tl.tensor, count: tl.tensor, number: tl.tensor) -> tl.tuple:
    kept, gone = tl.load(pairs + number).to(tl.int64), tl.load(pairs + count + number).to(tl.int64)
    return kept, gone, tl.load(pairs + 2 * count + number), tl.load(pairs + 3 * count + number)


@triton.jit
def _mix(
    kept: tl.tensor, gone: tl.tensor, pair: tl.tuple, real: tl.tensor, FARTHEST: tl.constexpr
) -> None:
    x, y, u, v = tl.load(kept, real, 0.0), tl.load(gone, real, 0.0), pair[2], pair[3]
    tl.store(kept, tl.maximum(x, y) if FARTHEST else (u * x + v * y) / (u + v), real)


@triton.jit
def _merge_rows(
    distances: tl.tensor,
    size: tl.tensor,
    alive: tl.tensor,
    pairs: tl.tensor,
    count: tl.tensor,
    FARTHEST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    program, bands = tl.program_id(0).to(tl.int64), tl.cdiv(size, BLOCK)
    pair, column = (
        _pair(pairs, count, program // bands),
        program % bands * BLOCK + tl.arange(0, BLOCK),
    )
    cells = distances + column
    _mix(cells + pair[0] * size, cells + pair[1] * size, pair, column < size, FARTHEST)
    tl.store(alive + pair[1], 0, program % bands == 0)


@triton.jit
def _merge_columns(
    distances: tl.tensor,
    size: tl.tensor,
    alive: tl.tensor,
    pairs: tl.tensor,
    count: tl.tensor,
    FARTHEST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    cells = distances + row * size
    for start in range(0, tl.where(tl.load(alive + row) != 0, count, 0), BLOCK):
        number = start + tl.arange(0, BLOCK)
        pair = _pair(pairs, count, tl.minimum(number, count - 1))
        _mix(cells + pair[0], cells + pair[1], pair, number < count, FARTHEST)
