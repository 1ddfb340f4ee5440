"""Distance matrices of wide rows as ``|x|² + |y|² - 2 x·y``, on float64 tensor cores.

Rows are centred first. An entry stands only if it is so large beside the two norms that it has the
contract's accuracy whatever the rounding. The others are measured directly.
"""

import math
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from covey._backend.arrays import Array, blocks, to_host
from covey._backend.memory import rows_within_budget
from covey._backend.operations import sample_median
from covey.kernels._gpu import launch as launching
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.pairs import measure, pairing
from covey.kernels._gpu.tiles import ceiling
from covey.kernels._rows import Rows

_SIDE, _DEPTH, _WARPS, _STAGES = 64, 16, 4, 3
_BAND = tl.constexpr(16)  # tiles that take the same points in turn, while the cache has those
_COLUMNS_TO_BEAT_FLOAT32, _SAMPLE_ROWS, _MOST_DOUBTFUL = 96, 48, 0.06
_LEAST_CHORD = 2e-4  # squared: down to it, the rounding of unit rows leaves a chord its 12 digits


class _Side(NamedTuple):
    moved: Array
    norms: Array  # squared; infinite for a zero row under cosine, so that it is measured
    first: int
    rows: int


class _Rule(NamedTuple):
    least_share: float  # of the two squared norms, that an entry must have
    least_square: float


def store_roughly(queries: Rows, points: Rows, out: Array, narrow_too: bool) -> bool:
    """As the CPU tier's."""
    metric, columns, xp = points.metric, points.columns, points.xp
    if metric.name not in ("euclidean", "sqeuclidean", "cosine"):
        return False
    if narrow_too and (columns < _COLUMNS_TO_BEAT_FLOAT32 or not launching.quick_in_float64()):
        return False
    larger = max(queries, points, key=len)  # so that bands of the other get the same bits
    some = larger[0 : len(larger) : max(1, len(larger) // _SAMPLE_ROWS)]
    center = points.place.put(sample_median(_embedded(some)))
    allowed = (1e-5 if out.dtype == xp.float32 else 1e-12) * (1 + (metric.name == "euclidean"))
    least_square = _LEAST_CHORD if metric.name == "cosine" else 1e-280
    rule = _Rule((columns + 12) * 2.0**-52 / allowed, least_square)
    if _mostly_doubtful(some, center, rule):
        return False

    (sets, tile), mirror = pairing(queries, points), queries is points
    size = rows_within_budget(points.place, 48 * columns, max(len(queries), len(points)))
    options = {"SIDE": _SIDE, "DEPTH": _DEPTH, "TILE": tile, "MIRROR": mirror}
    for down in blocks(len(queries), size):
        left = _side(queries, down, center)
        for across in blocks(len(points), size):
            if mirror and across.start < down.start:
                continue
            right = left if mirror and across == down else _side(points, across, center)
            programs = ceiling(left.rows, _SIDE * _BAND.value) * ceiling(right.rows, _SIDE)
            arguments = sets, left, right, rule, out, out.shape[1]
            launch(
                _expand, programs * _BAND.value, *arguments, warps=_WARPS, stages=_STAGES, **options
            )
    return True


def _embedded(rows: Rows) -> Array:
    values, factors = rows.embedding()
    return rows.float64() if factors is None else values * factors[:, None]


def _side(rows: Rows, block: slice, center: Array) -> _Side:
    some, xp, weights = rows[block], rows.xp, rows.metric.weights
    moved = _embedded(some)
    moved -= center
    if weights is not None:
        moved *= rows.place.put(weights**0.5)
    norms = xp.sum(moved * moved, axis=1)
    if some.extra is not None:
        norms = xp.where(some.extra > 0, norms, math.inf)
    return _Side(moved, norms, block.start, len(some))


def _mostly_doubtful(sample: Rows, center: Array, rule: _Rule) -> bool:
    side = _side(sample, slice(0, len(sample)), center)
    moved, norms = to_host(side.moved), to_host(side.norms)
    with np.errstate(all="ignore"):
        sums = norms[:, None] + norms
        squares = sums - 2 * np.vecdot(moved[:, None], moved)
        sound = squares > np.maximum(rule.least_share * sums, rule.least_square)
    return bool(sound.size - sound.sum() - len(sample) > _MOST_DOUBTFUL * sound.size)


@triton.jit
def _expand(
    sets: tl.tuple,
    left: tl.tuple,
    right: tl.tuple,
    rule: tl.tuple,
    out: tl.tensor,
    out_columns: tl.tensor,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    TILE: tl.constexpr,
    MIRROR: tl.constexpr,
) -> None:
    """With `MIRROR` the two sets are one, and entries above the diagonal are stored twice."""
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(right.rows, SIDE)
    top = (program // (across * _BAND) * _BAND + program % _BAND) * SIDE
    begin = program // _BAND % across * SIDE
    if top < left.rows and (not MIRROR or right.first + begin + SIDE > left.first + top):
        offsets, depth = tl.arange(0, SIDE), tl.arange(0, DEPTH)
        own = tl.minimum(top + offsets, left.rows - 1)
        other = tl.minimum(begin + offsets, right.rows - 1)
        lefts = left.moved + own[:, None] * sets.columns + depth[None, :]
        rights = right.moved + other[None, :] * sets.columns + depth[:, None]
        dots, columns = tl.zeros([SIDE, SIDE], tl.float64), sets.columns.to(tl.int32)
        for start in range(0, columns, DEPTH):
            x = tl.load(lefts + start, depth[None, :] < columns - start, 0.0)
            y = tl.load(rights + start, depth[:, None] < columns - start, 0.0)
            dots = tl.dot(x, y, dots, out_dtype=tl.float64)
        sums = tl.load(left.norms + own)[:, None] + tl.load(right.norms + other)[None, :]
        value = sums - 2 * dots
        sound = (value > rule.least_share * sums) & (value > rule.least_square)
        if TILE.formula == "euclidean":
            value = tl.sqrt(value)
        elif TILE.formula == "cosine":
            value = tl.minimum(0.5 * value, 2.0)

        row, column = left.first + top + offsets, right.first + begin + offsets
        real = (top + offsets < left.rows)[:, None] & (begin + offsets < right.rows)[None, :]
        if MIRROR:
            real &= row[:, None] <= column[None, :]
        _put(out, out_columns, row[:, None], column[None, :], value, real & sound, MIRROR)
        # Each row's doubtful entries are bits, and all rows measure their lowest at once.
        pending = tl.sum((real & ~sound).to(tl.int64) << offsets[None, :].to(tl.int64), 1)
        while tl.max((pending != 0).to(tl.int32)) > 0:
            lowest = (pending & (0 - pending)).to(tl.float32).to(tl.int32, bitcast=True)
            point = right.first + begin + tl.maximum((lowest >> 23 & 255) - 127, 0)
            distance = measure(sets, left.first + own, point, TILE)
            _put(out, out_columns, row, point, distance, pending != 0, MIRROR)
            pending &= pending - 1


@triton.jit
def _put(
    out: tl.tensor,
    out_columns: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    value: tl.tensor,
    real: tl.tensor,
    MIRROR: tl.constexpr,
) -> None:
    value = value.to(out.dtype.element_ty)
    tl.store(out + row * out_columns + column, value, real)
    if MIRROR:
        tl.store(out + column * out_columns + row, value, real)
