"""Tile producers: the scores of many *kept* rows against a few *streamed* ones.

A reducer keeps one result per kept row (axis 0) and streams the other set past it (axis 1). Direct
tiles read the kept rows transposed, so that neighbouring threads load neighbouring values, and are
tall and thin, so that they stay in registers. Product tiles run on fp16 tensor cores.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array, place_of
from covey.kernels._formulas import RUN
from covey.kernels._gpu import launch as launching
from covey.kernels._gpu.formulas import distance
from covey.kernels._gpu.launch import launch
from covey.kernels._screens import Encoded, Precision, Screen

PRODUCT_ROWS = 256  # encodings for the product are padded to a multiple of this
FAR = tl.constexpr(1e30)  # the score of the padding
GROUP = tl.constexpr(16)  # how many of a kept row's scores lie in one thread
_LAID_ROWS, _LAID_COLUMNS = 128, 16
_PLAIN_SUMS = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "product", "ward")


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
    in_fours: bool = False  # whether listed rows can be loaded four columns at a time
    rounded: bool = False  # whether a float32 root is the nearest float, and not just close to it


class Shape(NamedTuple):
    """A product tile, the warps that share it, and how many are being loaded at once."""

    height: int
    width: int
    warps: int
    stages: int

    def shared_bytes(self, depth: int, wide: bool) -> int:
        rows = self.height * (self.stages if wide else 1) + self.width * self.stages
        return 2 * depth * rows + 64 * self.height


LEAN = Shape(128, 64, 4, 2)  # it fits on every chip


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
    warps: int
    stages: int

    def launch(self, kernel: Any, parts: int, *arguments: Any, **constants: Any) -> None:
        """Run `parts` programs for each block of kept rows."""
        options: dict[str, Any] = {"warps": self.warps, "stages": self.stages, "TILE": self.tile}
        launch(kernel, self.sets.kept_blocks * parts, self.sets, *arguments, **options, **constants)

    def keeping(self, count: int, blocks: int = 0) -> "Reduction":
        """For a kernel that picks its kept rows itself."""
        blocks = blocks or ceiling(count, self.tile.height)
        return self._replace(sets=self.sets._replace(kept_count=count, kept_blocks=blocks))


def ceiling(count: int, size: int) -> int:
    """How many pieces of `size` cover `count`."""
    return -(-count // size)


def product_depth(columns: int) -> tuple[int, int]:
    """The columns in one step of a product, and the padded width of its rows."""
    depth = max(16, 1 << (columns - 1).bit_length()) if columns <= 128 else 64
    return depth, ceiling(columns, depth) * depth


def reduction(
    screen: Screen, kept: Encoded, streamed: Encoded, shape: Shape = LEAN, height: int = 0
) -> Reduction:
    """A product has this `shape`, if the chip has room. A direct tile may be given a `height`."""
    count, columns = len(kept.rows), kept.values.shape[1]
    values, extra, parameters = kept.values, kept.extra, screen.metric.parameters
    if screen.precision is Precision.PRODUCT:
        depth, _ = product_depth(columns)
        wide = columns > depth
        fits = shape.shared_bytes(depth, wide) <= launching.shared_memory()
        height, width, warps, stages = shape if fits else LEAN
    else:
        wide, depth, width, stages = columns > RUN, 0, GROUP.value, 1
        height = height or _direct_height(screen, wide)
        warps, values = min(4, height // 32), _by_column(values, ceiling(count, height) * height)
    # The parameters stand in for extras that a formula never reads.
    extras = (parameters if each is None else each for each in (extra, streamed.extra))
    sets = Sets(
        *(values, next(extras), count, ceiling(count, height)),
        *(streamed.values, next(extras), len(streamed.rows), streamed.values.shape[1]),
        *(columns, parameters),
    )
    tile = Tile(*screen.metric.formula, wide, screen.precision.value, height, width, depth)
    return Reduction(sets, tile, warps, stages)


def _direct_height(screen: Screen, wide: bool) -> int:
    """It gives a thread 64 registers of sums, unless the formula needs many more besides."""
    if screen.exact and screen.metric.name not in _PLAIN_SUMS:
        return 128
    return 2048 // screen.precision.value // (1 + wide)


def _by_column(values: Array, padded: int) -> Array:
    count, columns = values.shape
    out = place_of(values).empty((columns, padded), values.dtype)
    across = _LAID_COLUMNS if columns > 4 else 4
    programs, sizes = ceiling(padded, _LAID_ROWS) * ceiling(columns, across), {"ROWS": _LAID_ROWS}
    launch(_transpose, programs, values, count, columns, padded, out, **sizes, COLUMNS=across)
    return out


@triton.jit
def _transpose(
    values: tl.tensor,
    count: tl.tensor,
    columns: tl.tensor,
    padded: tl.tensor,
    out: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    program, bands = tl.program_id(0).to(tl.int64), tl.cdiv(columns, COLUMNS)
    row = program // bands * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % bands * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    cells = tl.load(values + row * columns + column, (row < count) & (column < columns), 0.0)
    tl.store(out + column * padded + row, cells, (row < padded) & (column < columns))


@triton.jit
def kept_rows(sets: tl.tuple, TILE: tl.constexpr) -> tl.tuple:
    """This program's kept rows, and which of their parts it is."""
    program, blocks = tl.program_id(0), sets.kept_blocks.to(tl.int32)
    rows = (program % blocks).to(tl.int64) * TILE.height + tl.arange(0, TILE.height)
    return rows, (program // blocks).to(tl.int64)


@triton.jit
def hold(sets: tl.tuple, kept: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """What all tiles of these kept rows share. Triton moves no load out of a loop that stores."""
    if TILE.bytes == 2:
        values = kept
        if not TILE.wide:
            values = tl.load(sets.kept + kept[:, None] * TILE.depth + tl.arange(0, TILE.depth))
        held = values, tl.load(sets.kept_extra + kept)
    else:
        held = kept, tl.minimum(kept, sets.kept_count - 1)
    return held


@triton.jit
def _products(sets: tl.tuple, held: tl.tuple, streamed: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    depth = tl.arange(0, TILE.depth)[None, :]
    if TILE.wide:
        dots, steps = tl.zeros([TILE.height, TILE.width], tl.float32), sets.columns // TILE.depth
        for step in range(steps):
            left = tl.load(sets.kept + (held[0][:, None] * steps + step) * TILE.depth + depth)
            right = tl.load(sets.streamed + (streamed[:, None] * steps + step) * TILE.depth + depth)
            dots = tl.dot(left, tl.trans(right), dots)
    else:
        right = tl.load(sets.streamed + streamed[:, None] * TILE.depth + depth)
        dots = tl.dot(held[0], tl.trans(right))
    return dots


@triton.jit
def score_tile(
    sets: tl.tuple, held: tl.tuple, streamed: tl.tensor, TILE: tl.constexpr
) -> tl.tensor:
    """`streamed` are row numbers. Past the end they score `FAR` in a product, and otherwise repeat
    the last row."""
    streamed = streamed.to(tl.int64)
    if TILE.bytes == 2:
        halves = tl.load(sets.streamed_extra + streamed)[None, :]
        scores = held[1][:, None] + (halves - _products(sets, held, streamed, TILE))
    else:
        zero = tl.zeros([TILE.height, TILE.width], tl.float32 if TILE.bytes == 4 else tl.float64)
        others = tl.minimum(streamed, sets.streamed_count - 1)[None, :]
        stride = sets.kept_blocks * TILE.height
        left = sets.kept + held[0][:, None], stride, sets.kept_extra + held[1][:, None]
        right = sets.streamed + others * sets.streamed_columns, 1, sets.streamed_extra + others
        scores = distance((left, right, sets.columns, sets.parameters, zero), TILE)
    return scores


@triton.jit
def group_offsets(TILE: tl.constexpr) -> tl.tensor:
    """The order in which to stream rows for `in_groups`. Tensor cores deal a tile's columns to four
    threads, two at a time; this undoes that, so that no reducer of a group needs a shuffle."""
    column = tl.arange(0, TILE.width)
    if TILE.bytes == 2:
        column = (column & -64) | (column & 6) << 3 | (column & 56) >> 2 | column & 1
    return column


@triton.jit
def in_groups(scores: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """A tile of `group_offsets`, as (kept rows, groups, their consecutive members)."""
    if TILE.bytes == 2:
        scores = tl.reshape(scores, [TILE.height, TILE.width // 64, 8, 4, 2])
        scores = tl.permute(scores, [0, 1, 3, 2, 4])
    return tl.reshape(scores, [TILE.height, TILE.width // GROUP, GROUP])


@triton.jit
def group_members(start: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """The rows of a tile from `start`, as `in_groups` has them."""
    groups = tl.arange(0, TILE.width // GROUP).to(tl.int64)[None, :, None] * GROUP + start
    return groups + tl.arange(0, GROUP).to(tl.int64)[None, None, :]


@triton.jit
def group_tile(
    sets: tl.tuple, held: tl.tuple, streamed: tl.tensor, members: tl.tensor, TILE: tl.constexpr
) -> tl.tuple:
    """Scores `in_groups`, less a part that each kept row's all share; and that part. `streamed` and
    `members` are the same rows, as `group_offsets` and `group_members` have them."""
    if TILE.bytes == 2:
        dots = in_groups(_products(sets, held, streamed.to(tl.int64), TILE), TILE)
        found = tl.load(sets.streamed_extra + members) - dots, held[1][:, None]
    else:
        found = in_groups(score_tile(sets, held, streamed, TILE), TILE), 0.0
    return found


@triton.jit
def least_length(score: tl.tensor, bounds: tl.tuple) -> tl.tensor:
    """`bounds` is a `_screens.Bounds`."""
    length = tl.maximum(score - bounds.blur.to(tl.float32), 0.0)
    length = tl.where(bounds.root == 2, tl.sqrt(length), length)
    length = length * (1 - bounds.relative).to(tl.float32) - bounds.error.to(tl.float32)
    return tl.maximum(length, 0.0)


@triton.jit
def greatest_length(score: tl.tensor, bounds: tl.tuple) -> tl.tensor:
    length = tl.maximum(score + bounds.blur.to(tl.float32), 0.0)
    length = tl.where(bounds.root == 2, tl.sqrt(length), length)
    return length * (1 + bounds.relative).to(tl.float32) + bounds.error.to(tl.float32)


@triton.jit
def greatest_score(length: tl.tensor, bounds: tl.tuple) -> tl.tensor:
    """Of any pair within a float32 `length`: the inverse of `least_length`."""
    length = (length + bounds.error.to(tl.float32)) * (1 / (1 - bounds.relative)).to(tl.float32)
    return tl.where(bounds.root == 2, length * length, length) + bounds.blur.to(tl.float32)
