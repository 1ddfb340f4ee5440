"""Tile producers: the scores of many *kept* rows against a few *streamed* ones.

A reducer keeps one result per kept row (axis 0) and streams the other set past it (axis 1). Direct
tiles read the kept rows transposed, so that neighbouring threads load neighbouring values, and are
tall and thin, so that they stay in registers. Product tiles run on fp16 tensor cores.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array
from covey.kernels._formulas import RUN
from covey.kernels._gpu.formulas import distance
from covey.kernels._gpu.launch import launch
from covey.kernels._screens import Encoded, Precision, Screen

PRODUCT_ROWS = 128  # encodings for the product are padded to a multiple of this


class Tile(NamedTuple):
    """What a reducer is compiled for."""

    formula: str
    weighted: bool
    whole_power: int
    wide: bool  # whether the columns take more than one run, or one step of a product
    bytes: int = 8  # a `Precision`
    height: int = 0  # kept rows
    width: int = 0  # streamed rows
    depth: int = 0  # columns in one step of a product


class Sets(NamedTuple):
    """The two sets that a reducer works on."""

    kept: Array
    kept_extra: Array
    kept_count: int
    kept_blocks: int
    streamed: Array
    streamed_extra: Array
    streamed_count: int
    streamed_columns: int
    columns: int
    parameters: Array


class Reduction(NamedTuple):
    sets: Sets
    tile: Tile

    def launch(self, kernel: Any, parts: int, *arguments: Any, **constants: Any) -> None:
        """Run `parts` programs for each block of kept rows."""
        programs, stages = self.sets.kept_blocks * parts, 2 if self.tile.depth else 1
        launch(kernel, programs, self.sets, *arguments, stages=stages, TILE=self.tile, **constants)


def product_depth(columns: int) -> tuple[int, int]:
    """The columns in one step of a product, and the padded width of its rows."""
    depth = max(16, triton.next_power_of_2(columns)) if columns <= 128 else 64
    return depth, triton.cdiv(columns, depth) * depth


def reduction(
    screen: Screen, kept: Encoded, streamed: Encoded, *, heavy: bool = False, height: int = 0
) -> Reduction:
    """`heavy` asks for a smaller tile, for a reducer that needs many registers itself."""
    place, count, columns = kept.rows.place, len(kept.rows), kept.values.shape[1]
    # It also stands in for extras that a formula never reads.
    extra = parameters = place.put(screen.metric.parameters)
    if screen.precision is Precision.PRODUCT:
        depth, _ = product_depth(columns)
        wide, height, width = columns > depth, PRODUCT_ROWS, 32 if heavy else 64
        values, extra = kept.values, kept.extra
    else:
        wide, depth, width = columns > RUN, 0, 16
        # At most 64 registers of sums in a thread.
        height = height or (128 if screen.exact else 256 if heavy or wide else 512)
        padded = triton.cdiv(count, height) * height
        values = place.full((columns, padded), 0.0, kept.values.dtype)
        values[:, :count] = kept.values.T
        if kept.extra is not None:
            extra = place.full(padded, 0.0, kept.extra.dtype)
            extra[:count] = kept.extra
    sets = Sets(
        *(values, extra, count, triton.cdiv(count, height)),
        *(streamed.values, parameters if streamed.extra is None else streamed.extra),
        *(len(streamed.rows), streamed.values.shape[1], columns, parameters),
    )
    tile = Tile(*screen.metric.formula, wide, screen.precision.value, height, width, depth)
    return Reduction(sets, tile)


@triton.jit
def kept_rows(sets: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    """This program's kept rows, and which of their parts it is."""
    program = tl.program_id(0).to(tl.int64)
    rows = program % sets.kept_blocks * TILE.height + tl.arange(0, TILE.height)
    return rows, program // sets.kept_blocks


@triton.jit
def _product_tile(
    sets: tl.tuple, kept: tl.tensor, streamed: tl.tensor, TILE: tl.constexpr
) -> tl.tensor:
    depth = tl.arange(0, TILE.depth)[None, :]
    if TILE.wide:
        dots, steps = tl.zeros([TILE.height, TILE.width], tl.float32), sets.columns // TILE.depth
        for step in range(steps):
            left = tl.load(sets.kept + (kept[:, None] * steps + step) * TILE.depth + depth)
            right = tl.load(sets.streamed + (streamed[:, None] * steps + step) * TILE.depth + depth)
            dots = tl.dot(left, tl.trans(right), dots)
    else:
        left = tl.load(sets.kept + kept[:, None] * TILE.depth + depth)
        right = tl.load(sets.streamed + streamed[:, None] * TILE.depth + depth)
        dots = tl.dot(left, tl.trans(right))
    left_half, right_half = tl.load(sets.kept_extra + kept), tl.load(sets.streamed_extra + streamed)
    return left_half[:, None] + right_half[None, :] - dots


@triton.jit
def score_tile(
    sets: tl.tuple, kept: tl.tensor, streamed: tl.tensor, TILE: tl.constexpr
) -> tl.tensor:
    """`kept` and `streamed` are row numbers. Streamed ones past the end repeat the last."""
    streamed = tl.minimum(streamed.to(tl.int64), sets.streamed_count - 1)
    if TILE.bytes == 2:
        scores = _product_tile(sets, kept, streamed, TILE)
    else:
        zero = tl.zeros([TILE.height, TILE.width], tl.float32 if TILE.bytes == 4 else tl.float64)
        rows, others = kept[:, None], streamed[None, :]
        left = sets.kept + rows, sets.kept_blocks * TILE.height, sets.kept_extra + rows
        right = sets.streamed + others * sets.streamed_columns, 1, sets.streamed_extra + others
        scores = distance((left, right, sets.columns, sets.parameters, zero), TILE)
    return scores


@triton.jit
def least_length(score: tl.tensor, bounds: tl.tuple) -> tl.tensor:
    """`bounds` is a `_screens.Bounds`."""
    length = tl.maximum(score - bounds.blur.to(tl.float32), 0.0)
    length = tl.where(bounds.root == 2, tl.sqrt(length), length)
    length = length * (1 - bounds.relative).to(tl.float32) - bounds.error.to(tl.float32)
    return tl.maximum(length, 0.0)


@triton.jit
def greatest_length(score: tl.tensor, bounds: tl.tuple) -> tl.tensor:
    length = score + bounds.blur.to(tl.float32)
    length = tl.where(bounds.root == 2, tl.sqrt(length), length)
    return length * (1 + bounds.relative).to(tl.float32) + bounds.error.to(tl.float32)
