"""``kernels/_formulas.py`` in Triton, operation for operation. The reasons are given there.

A *side* is ``(pointers to rows, stride between columns, pointers to extras)``. The two sides
broadcast against each other: a column against a row for a tile, two vectors for listed pairs.
``TILE`` is a `tiles.Tile`.
"""

import math

import triton
import triton.language as tl

from covey.kernels import _formulas, _metric

PI, PI_REMAINDER = tl.constexpr(math.pi), tl.constexpr(math.sin(math.pi))
RUN = tl.constexpr(_formulas.RUN)
SMALL_COSINE = tl.constexpr(_formulas.SMALL_COSINE)
POWER = tl.constexpr(_metric.POWER)
SAFE_RANGE = tl.constexpr(_metric.SAFE_RANGE)
TOTAL_WEIGHT = tl.constexpr(_metric.TOTAL_WEIGHT)
HALF_ANGLE = tl.constexpr(_metric.HALF_ANGLE)
DIAMETER = tl.constexpr(_metric.DIAMETER)
PARALLEL = tl.constexpr(_metric.PARALLEL)
WEIGHTS = tl.constexpr(_metric.WEIGHTS)


@triton.jit
def _column(side: tl.tuple, index: tl.tensor, zero: tl.tensor) -> tl.tensor:
    return tl.load(side[0] + index * side[1]).to(zero.dtype)


@triton.jit
def _power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Triton's interpreter has no pow."""
    return tl.where(base > 0, tl.exp(exponent * tl.log(tl.where(base > 0, base, 1.0))), 0.0)


@triton.jit
def _term(
    x: tl.tensor,
    y: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    parameters: tl.tensor,
    TERM: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """One column's part of a distance. `a` and `b` are whatever else the term needs."""
    if TERM == "square":
        value = (x - y) * (x - y)
    elif TERM == "absolute":
        value = tl.abs(x - y)
    elif TERM == "differs":
        value = (x != y).to(x.dtype)
    elif TERM == "product":
        value = x * y
    elif TERM == "chord":
        value = (x * a - y * b) * (x * a - y * b)
    else:
        base = tl.abs(x - y) * a
        if TILE.whole_power == 0:
            value = _power(base, tl.load(parameters + POWER))
        else:
            value = base
            for _ in tl.static_range(TILE.whole_power - 1):
                value = value * base
    return value


@triton.jit
def _two_halves(first: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """The 16 bytes at each pointer, as its even values and its odd ones."""
    cells = tl.multiple_of(first[:, None] + tl.arange(0, WIDTH)[None, :], [1, 16])
    values = tl.load(cells)
    return tl.split(values if WIDTH == 2 else tl.reshape(values, [first.shape[0], 2, 2]))


@triton.jit
def _four_columns(side: tl.tuple, index: tl.tensor) -> tl.tuple:
    """Each thread reads its own row, and a load takes as long for 16 bytes as for 4."""
    first = side[0] + index
    if first.dtype.element_ty == tl.float32:
        even, odd = _two_halves(first, 4)
        a, c = tl.split(even)
        b, d = tl.split(odd)
    else:
        a, b = _two_halves(first, 2)
        c, d = _two_halves(first + 2, 2)
    return a.to(tl.float64), b.to(tl.float64), c.to(tl.float64), d.to(tl.float64)


@triton.jit
def _weighted(
    value: tl.tensor, weight: tl.tensor, TERM: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    if TILE.weighted:
        factor = tl.load(weight).to(value.dtype)
        if TERM == "power":
            value = tl.where(factor > 0, value, 0.0)
        value = factor * value
    return value


@triton.jit
def _run_sum(
    pair: tl.tuple,
    a: tl.tensor,
    b: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    TERM: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    x, y, _, parameters, zero = pair
    total = zero
    if TILE.in_fours:
        for index in tl.range(start, stop, 4, num_stages=1, loop_unroll_factor=4):
            lefts, rights = _four_columns(x, index), _four_columns(y, index)
            for step in tl.static_range(4):
                value = _term(lefts[step], rights[step], a, b, parameters, TERM, TILE)
                total += _weighted(value, parameters + WEIGHTS + index + step, TERM, TILE)
    else:
        # Listed pairs wait for their loads, and a tile has no registers to spare.
        turn: tl.constexpr = 1 if TILE.width else 4
        for index in tl.range(start, stop, num_stages=1, loop_unroll_factor=turn):
            left, right = _column(x, index, zero), _column(y, index, zero)
            value = _term(left, right, a, b, parameters, TERM, TILE)
            total += _weighted(value, parameters + WEIGHTS + index, TERM, TILE)
    return total


@triton.jit
def _sum(
    pair: tl.tuple, a: tl.tensor, b: tl.tensor, TERM: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    columns = pair[2]
    if TILE.wide:  # a second level of sums doubles the registers, so narrow rows do without
        total = pair[4]
        for start in range(0, columns, RUN):
            stop = tl.minimum(start + RUN, columns)
            total += _run_sum(pair, a, b, start, stop, TERM, TILE)
    else:
        total = _run_sum(pair, a, b, 0, columns, TERM, TILE)
    return total


@triton.jit
def _chebyshev(pair: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    x, y, columns, parameters, zero = pair
    largest = zero
    for index in range(columns):
        value = tl.abs(_column(x, index, zero) - _column(y, index, zero))
        if TILE.weighted:
            value = tl.where(tl.load(parameters + WEIGHTS + index) > 0, value, 0.0)
        largest = tl.maximum(largest, value)
    return largest


@triton.jit
def _gower(pair: tl.tuple) -> tl.tensor:
    """All three sums are made at once: a tile this large nearly always has a gap, if any does."""
    x, y, columns, parameters, zero = pair
    total, shared, gaps, filled = zero, zero, zero, zero
    for start in range(0, columns, RUN):
        run_total, run_shared = zero, zero
        for index in range(start, tl.minimum(start + RUN, columns)):
            left, right = _column(x, index, zero), _column(y, index, zero)
            terms = parameters + WEIGHTS + index
            weight, cap = tl.load(terms), tl.load(terms + 2 * columns)
            gap = tl.abs(left - right) * tl.load(terms + columns)
            run_total += tl.where(gap != gap, 0.0, tl.where(gap > cap, cap, gap))
            run_shared += tl.where(gap != gap, 0.0, weight)
            gaps += tl.where(gap != gap, 1.0, 0.0)
            filled += tl.where((left == left) | (right == right), weight, 0.0)
        total, shared = total + run_total, shared + run_shared
    divisor = tl.where(
        gaps > 0, tl.where(shared > 0, shared, 1.0), tl.load(parameters + TOTAL_WEIGHT)
    )
    return tl.where((shared == 0) & (filled > 0), 1.0, total / divisor)


@triton.jit
def _minkowski(pair: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    parameters = pair[3]
    largest, safe = _chebyshev(pair, TILE), tl.load(parameters + SAFE_RANGE)
    extreme = (largest > safe) | ((largest * safe < 1.0) & (largest > 0.0))
    unit = tl.where(extreme, largest, 1.0)
    total = _sum(pair, 1.0 / unit, 0, "power", TILE)
    return unit * _power(total, 1.0 / tl.load(parameters + POWER))


@triton.jit
def _cosine(pair: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    x_norm, y_norm = tl.load(pair[0][2]), tl.load(pair[1][2])
    x_unit, y_unit = tl.where(x_norm > 0, x_norm, 1.0), tl.where(y_norm > 0, y_norm, 1.0)
    value = 1.0 - _sum(pair, 0, 0, "product", TILE) / (x_unit * y_unit)
    value = tl.where(value > 2.0, 2.0, value)
    small = (value < SMALL_COSINE) | (x_norm + y_norm == 0.0)
    if tl.max(small.to(tl.int32)) > 0:
        half = 0.5 * _sum(pair, 1.0 / x_unit, 1.0 / y_unit, "chord", TILE)
        value = tl.where(small, tl.where(half > tl.load(pair[3] + PARALLEL), half, 0.0), value)
    return value


@triton.jit
def _sin(angle: tl.tensor) -> tl.tensor:
    """As in ``_cpu/vectors.py``. The library's handles any angle, and spills the tile to do it."""
    half_turns = tl.floor(angle * (1 / PI) + 0.5)
    rest = angle - half_turns * PI - half_turns * PI_REMAINDER
    series = tl.zeros_like(rest) + 1.0
    for n in tl.static_range(11):
        series = 1.0 - series * (rest * rest) * (1.0 / ((22 - 2 * n) * (23 - 2 * n)))
    return tl.where(tl.abs(half_turns) == 1.0, -rest, rest) * series


@triton.jit
def _angle(sine: tl.tensor, cosine: tl.tensor) -> tl.tensor:
    """atan2 in the first quadrant, which Triton's interpreter lacks: a series, after halving."""
    tangent = sine / (1.0 + cosine)
    for _ in tl.static_range(2):
        tangent = tangent / (1.0 + tl.sqrt(1.0 + tangent * tangent))
    series = tl.zeros_like(tangent)
    for n in tl.static_range(12):
        series = tl.full([], 1.0 / (23 - 2 * n), tl.float64) - series * (tangent * tangent)
    return 8.0 * tangent * series


@triton.jit
def _haversine(pair: tl.tuple) -> tl.tensor:
    x, y, _, parameters, zero = pair
    half, cosines = tl.load(parameters + HALF_ANGLE), tl.load(x[2]) * tl.load(y[2])
    x_lat, y_lat = _column(x, 0, zero), _column(y, 0, zero)
    turn = tl.abs(_column(x, 1, zero) - _column(y, 1, zero)) * half
    rise, across = _sin(tl.abs(x_lat - y_lat) * half), _sin(turn)
    near = rise * rise + cosines * (across * across)
    rise, across = _sin(tl.abs(x_lat + y_lat) * half), _sin(-turn + PI / 2)
    far = rise * rise + cosines * (across * across)
    return tl.load(parameters + DIAMETER) * _angle(tl.sqrt(near), tl.sqrt(far))


@triton.jit
def _nearest_root(square: tl.tensor) -> tl.tensor:
    """In float32, by one of Newton's steps. The library's has a branch for extreme values, which
    slows a tile by a third."""
    inverse = tl.rsqrt(tl.maximum(square, 2.0**-125))
    root = square * inverse
    return tl.fma(tl.fma(-root, root, square), 0.5 * inverse, root)


@triton.jit
def distance(pair: tl.tuple, TILE: tl.constexpr) -> tl.tensor:
    """`pair` is ``(points' side, queries' side, columns, parameters, zeros of the result)``."""
    if TILE.formula == "sqeuclidean":
        value = _sum(pair, 0, 0, "square", TILE)
    elif TILE.formula == "euclidean":
        value = _sum(pair, 0, 0, "square", TILE)
        value = _nearest_root(value) if TILE.rounded else tl.sqrt(value)
    elif TILE.formula == "manhattan":
        value = _sum(pair, 0, 0, "absolute", TILE)
    elif TILE.formula == "chebyshev":
        value = _chebyshev(pair, TILE)
    elif TILE.formula == "hamming":
        value = _sum(pair, 0, 0, "differs", TILE) / tl.load(pair[3] + TOTAL_WEIGHT)
    elif TILE.formula == "gower":
        value = _gower(pair)
    elif TILE.formula == "minkowski":
        value = _minkowski(pair, TILE)
    elif TILE.formula == "cosine":
        value = _cosine(pair, TILE)
    elif TILE.formula == "haversine":
        value = _haversine(pair)
    elif TILE.formula == "product":
        value = _sum(pair, 0, 0, "product", TILE)
    elif TILE.formula == "gaussian":
        value = tl.exp(-tl.load(pair[3] + POWER) * _sum(pair, 0, 0, "square", TILE))
    elif TILE.formula == "ward":
        value = 2.0 * _sum(pair, 0, 0, "square", TILE) / (tl.load(pair[0][2]) + tl.load(pair[1][2]))
    else:
        tl.static_assert(TILE.formula == "precomputed")
        value = tl.load(pair[1][0] + tl.load(pair[0][0]).to(tl.int64)).to(tl.float64)
    return value
