"""Tile producers: the scores of a few rows against a panel of points, held in registers.

Encoded rows are stored as *panels*, shaped (panels, columns, lanes), so that one load fetches one
column of many rows. A tile spreads each of ROWS rows across the lanes of another set's panel.

Kernels take *operands*, ``(values, extra)``, and a *metric*: its parameters, as records whose one
field is named after the formula. The formula is thus part of the argument's type, so each kernel is
written once and compiled for the formulas in use. (Numba takes 100 microseconds a call to recognise
a type of our own, and none to recognise this.)
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from covey._backend.arrays import HostArray
from covey.kernels import _formulas
from covey.kernels._cpu import vectors
from covey.kernels._cpu.jit import frozen
from covey.kernels._cpu.lanes import ROWS, TALL, Lanes, element_type, panel_lanes
from covey.kernels._cpu.power import decay, power
from covey.kernels._cpu.vectors import F64, I1, I32, I64, Vectors
from covey.kernels._metric import ONE, WEIGHTS, Formula, Metric
from covey.kernels._rows import Rows

PAIRS = 4  # how many unrelated pairs `pair_distances` takes at once
_UNROLL = 4
NO_EXTRA = np.empty(0)
_ROUGH_SQUARES = "gaussian", "rougheuclidean", "roughsqeuclidean"
_SQUARES = "euclidean", "sqeuclidean", *_ROUGH_SQUARES
_FUSED_PRODUCTS = "fused", "narrowcosine"
# Under these, fetching a listed pair's cells one by one would take longer than the arithmetic.
_LIGHT = ("sqeuclidean", "euclidean", "manhattan", "chebyshev", "cosine")


@functools.cache
def _naming(formula: Formula) -> np.dtype[Any]:
    return np.dtype([("{}_{:d}_{}".format(*formula), np.float64)])


def _named_formula(metric: Any) -> Formula:
    (field,) = metric.dtype.fields
    name, weighted, whole_power = field.split("_")
    return Formula(name, weighted == "1", int(whole_power))


def compiled(metric: Metric) -> HostArray:
    return metric.parameters.view(_naming(metric.formula))


def worst_score(dtype: Any) -> float:
    """A score that no tile of this type exceeds."""
    return np.iinfo(np.int32).max if dtype == np.int32 else np.inf


def stored(rows: Rows) -> tuple[HostArray, HostArray]:
    """Rows as they are, as an operand of `pair_distances`."""
    return frozen(rows.values), frozen(NO_EXTRA if rows.extra is None else rows.extra)


class Side:
    """One side of the pairs in a tile: where its rows are, and how to load them as vectors."""

    def __init__(self, context: Any, builder: Any, kind: Any, operand: Any, lanes: Lanes) -> None:
        self.builder, self.count, self.element = builder, lanes.count, element_type(lanes.dtype)
        self.values, self.extras = (
            context.make_array(kind[i])(context, builder, builder.extract_value(operand, i))
            for i in range(2)
        )
        self.stored = element_type(kind[0].dtype)
        self.columns = builder.extract_value(self.values.shape, 1)

    def scalar(self, data: Any, offset: Any) -> Any:
        value = self.builder.load(self.builder.gep(data, [offset]))
        return vectors.convert(self.builder, value, self.element)

    def column(self, index: Any) -> Vectors:
        raise NotImplementedError

    def extra(self) -> Vectors:
        raise NotImplementedError


class _PanelSide(Side):
    """A whole panel, one row in each lane."""

    def at(self, panel: Any) -> "_PanelSide":
        self.first = self.builder.mul(panel, I64(self.count))
        return self

    def _load(self, array: Any, offset: Any) -> Vectors:
        b = self.builder
        return Vectors(b, [vectors.load(b, b.gep(array.data, [offset]), self.element, self.count)])

    def column(self, index: Any) -> Vectors:
        b = self.builder
        offset = b.add(b.mul(self.first, self.columns), b.mul(index, I64(self.count)))
        return self._load(self.values, offset)

    def extra(self) -> Vectors:
        return self._load(self.extras, self.first)


class _SpreadSide(Side):
    """Some neighbouring rows of a panel, each spread over all lanes."""

    def at(self, row: Any, height: int) -> "_SpreadSide":
        b, self.rows = self.builder, range(height)
        lane = b.and_(row, I64(self.count - 1))
        self.row, self.start = row, b.add(b.mul(b.sub(row, lane), self.columns), lane)
        return self

    def _spread(self, array: Any, offset: Any, rows: Iterable[int]) -> Vectors:
        b = self.builder
        scalars = (self.scalar(array.data, b.add(offset, I64(row))) for row in rows)
        return Vectors(b, [vectors.splat(b, scalar, self.count) for scalar in scalars])

    def column(self, index: Any, rows: Iterable[int] = ()) -> Vectors:
        offset = self.builder.add(self.start, self.builder.mul(index, I64(self.count)))
        return self._spread(self.values, offset, rows or self.rows)

    def extra(self) -> Vectors:
        return self._spread(self.extras, self.row, self.rows)


class _GatheredSide(Side):
    """Any rows of a plain matrix: for each row of the tile, a row number for each lane."""

    def at(self, rows: list[list[Any]]) -> "_GatheredSide":
        self.rows = rows
        return self

    def _gather(self, array: Any, offset: Callable[[Any, int], Any]) -> Vectors:
        parts = (
            [self.scalar(array.data, offset(row, lane)) for lane, row in enumerate(rows)]
            for rows in self.rows
        )
        return Vectors(self.builder, [vectors.collect(self.builder, part) for part in parts])

    def entries(self, columns: list[Any]) -> Vectors:
        b = self.builder
        return self._gather(self.values, lambda row, i: b.add(b.mul(row, self.columns), columns[i]))

    def run_from(self, column: Any) -> Vectors:
        """Neighbouring entries, where all lanes read the same row."""
        b, data = self.builder, self.values.data
        starts = (b.gep(data, [b.add(b.mul(rows[0], self.columns), column)]) for rows in self.rows)
        runs = [vectors.load(b, start, self.stored, self.count) for start in starts]
        return Vectors(b, runs).astype(self.element)

    def column(self, index: Any) -> Vectors:
        return self.entries([index] * self.count)

    def square_from(self, column: Any) -> Vectors:
        """As many neighbouring columns as there are lanes, a vector for each row of one tile."""
        b, (rows,) = self.builder, self.rows
        starts = (
            b.gep(self.values.data, [b.add(b.mul(row, self.columns), column)]) for row in rows
        )
        return Vectors(b, [vectors.load(b, start, self.stored, self.count) for start in starts])

    def extra(self) -> Vectors:
        return self._gather(self.extras, lambda row, _: row)


class _Cells(NamedTuple):
    column: Any
    x: Vectors
    y: Vectors
    row: int = 0  # of a tile, if `x` has only that one


type _Step = Callable[[_formulas.Term, Vectors, _Cells], Vectors]


class Pair:
    """`_formulas.Pair`, emitting instructions."""

    xp: Any = vectors
    power, decay = staticmethod(power), staticmethod(decay)

    def __init__(self, context: Any, kind: Any, metric: Any, x: Side, y: Side, rows: int) -> None:
        self.builder = b = x.builder
        self.formula, self.x, self.y = _named_formula(kind), x, y
        records = context.make_array(kind)(context, b, metric).data
        self.parameters = b.bitcast(records, F64.as_pointer())
        self.zero = Vectors(b, [ir.VectorType(y.element, y.count)(None)] * rows)

    def parameter(self, position: Any) -> Vectors:
        offset = I64(position) if isinstance(position, int) else position
        scalar = self.y.scalar(self.parameters, offset)
        return Vectors(self.builder, [vectors.splat(self.builder, scalar, self.y.count)])

    def column(self, index: int) -> tuple[Vectors, Vectors]:
        return self.x.column(I64(index)), self.y.column(I64(index))

    def extras(self) -> tuple[Vectors, Vectors]:
        return self.x.extra(), self.y.extra()

    def entry(self) -> Vectors:
        b, x, count = self.builder, self.x, self.y.count
        assert isinstance(x, _GatheredSide)
        (numbers,) = self.y.column(I64(0)).astype(I32).parts
        columns = [b.zext(b.extract_element(numbers, I32(lane)), I64) for lane in range(count)]
        if isinstance(self.y, _GatheredSide):
            return x.entries(columns)
        run = b.add(vectors.shuffle(b, numbers, [0] * count), numbers.type(list(range(count))))
        scattered = vectors.bits(b, b.icmp_signed("!=", numbers, run))
        read, write = self._variable(self.zero)
        with b.if_else(b.icmp_signed("!=", scattered, I64(0))) as (gather, load):
            with gather:
                write(x.entries(columns))
            with load:
                write(x.run_from(columns[0]))
        return read()

    def _variable(self, initial: Vectors) -> tuple[Callable[[], Vectors], Callable[..., None]]:
        b = self.builder
        slots = [cgutils.alloca_once_value(b, part) for part in initial.parts]

        def write(value: Vectors) -> None:
            for part, slot in zip(value.parts, slots, strict=True):
                b.store(part, slot)

        return lambda: Vectors(b, [b.load(slot) for slot in slots]), write

    def _loop(
        self, initial: Vectors, bounds: tuple[Any, Any, int], step: Callable[..., Vectors]
    ) -> Vectors:
        read, write = self._variable(initial)
        with cgutils.for_range_slice(self.builder, *bounds[:2], I64(bounds[2])) as (index, _):
            write(step(read(), index))
        return read()

    def _cells(self, index: Any) -> _Cells:
        return _Cells(index, self.x.column(index), self.y.column(index))

    def _square(self, term: _formulas.Term, index: Any) -> list[_Cells]:
        """As many columns from `index` on as there are lanes, read along the listed rows."""
        b, count, sides = self.builder, self.y.count, cast(list[_GatheredSide], [self.x, self.y])
        x, y = (side.square_from(index).astype(F64) for side in sides)

        def by_column(rows: Vectors) -> list[Vectors]:
            return [Vectors(b, [part]) for part in vectors.transposed(b, rows.parts)]

        # Most terms need only the gaps or the products, and then one transposition will do.
        if self.formula.name != "cosine":
            cells = by_column(x - y), [self.zero] * count
        elif term is operator.mul:
            cells = by_column(x * y), [self.zero.like(1.0)] * count
        else:
            cells = by_column(x), by_column(y)
        return list(map(_Cells, (b.add(index, I64(offset)) for offset in range(count)), *cells))

    def _fold(self, start: Any, end: Any, term: _formulas.Term, take: _Step) -> Vectors:
        """`take` in the `term` of each of these columns in order, from zero."""
        b, x, y, total = self.builder, self.x, self.y, self.zero
        step, light = functools.partial(take, term), self.formula.name in _LIGHT
        if light and isinstance(x, _GatheredSide) and isinstance(y, _GatheredSide):

            def square(total: Vectors, index: Any) -> Vectors:
                return functools.reduce(step, self._square(term, index), total)

            whole = b.and_(end, I64(-y.count))
            start, total = whole, self._loop(total, (start, whole, y.count), square)

        def column(total: Vectors, index: Any) -> Vectors:
            if not isinstance(x, _SpreadSide):
                return step(total, self._cells(index))
            # LLVM keeps much of this order. All rows abreast would not fit in sixteen registers.
            panel, parts = y.column(index), []
            for row, own in enumerate(total.parts):
                cells = _Cells(index, x.column(index, [row]), panel, row)
                found = step(Vectors(b, [own]), cells).parts
                # A term that uses a value of each row's comes out for all of them.
                parts.append(found[row % len(found)])
            return Vectors(b, parts)

        def several(total: Vectors, index: Any) -> Vectors:
            return functools.reduce(column, (b.add(index, I64(i)) for i in range(_UNROLL)), total)

        if self.formula.name == "fused":  # so short a step would wait on the loop's own work
            whole = b.and_(end, I64(-_UNROLL))
            start, total = whole, self._loop(total, (start, whole, _UNROLL), several)
        return self._loop(total, (start, end, 1), column)

    def _term(self, term: _formulas.Term, cells: _Cells) -> tuple[Vectors, Vectors | None]:
        b, own = self.builder, []
        for row in range(3 if self.formula.name == "gower" else 0):
            start = b.add(b.mul(self.y.columns, I64(row)), I64(WEIGHTS))
            own.append(self.parameter(b.add(start, cells.column)))
        value = term(cells.x, cells.y, *own)
        if value.type.element == I1:
            value = vectors.where(value, self.zero.like(1.0), 0.0)
        if not self.formula.weighted:
            return value, None
        return value, self.parameter(b.add(cells.column, I64(WEIGHTS)))

    def _added(self, term: _formulas.Term, total: Vectors, cells: _Cells) -> Vectors:
        if self.formula.name in _FUSED_PRODUCTS and term is operator.mul:
            return vectors.multiply_add(cells.x, cells.y, total)
        squares = self.formula.name in _SQUARES and not self.formula.weighted
        if squares and (self.y.element != F64 or self.formula.name in _ROUGH_SQUARES):
            # Only the definition must round each square. This takes two instructions, not three.
            gap = cells.x - cells.y
            return vectors.multiply_add(gap, gap, total)
        value, weight = self._term(term, cells)
        if weight is None and self.formula.name == "manhattan":
            # Times a 1 that the compiler cannot see, the addition goes to the idle multipliers.
            return vectors.multiply_add(value, self.parameter(ONE), total)
        if squares and cells.row % 2:
            # Here the multipliers have the squares to do, and can take half of the additions.
            return vectors.multiply_add(value, self.parameter(ONE), total)
        if weight is not None and self.formula.name == "minkowski":
            value = vectors.where(weight > 0.0, value, 0.0)  # it may have overflowed
        return total + (value if weight is None else weight * value)

    def _larger(self, term: _formulas.Term, largest: Vectors, cells: _Cells) -> Vectors:
        value, weight = self._term(term, cells)
        if weight is not None:
            value = vectors.where(weight > 0.0, value, 0.0)
        return vectors.maximum(largest, value)

    def sum(self, term: _formulas.Term) -> Vectors:
        b, columns = self.builder, self.y.columns

        def add_run(total: Vectors, start: Any) -> Vectors:
            end = b.add(start, I64(_formulas.RUN))
            end = b.select(b.icmp_signed("<", end, columns), end, columns)
            return total + self._fold(start, end, term, self._added)

        return self._loop(self.zero, (I64(0), columns, _formulas.RUN), add_run)

    def max(self, term: _formulas.Term) -> Vectors:
        return self._fold(I64(0), self.y.columns, term, self._larger)

    def replace(self, value: Vectors, where: Vectors, by: Callable[[], Vectors]) -> Vectors:
        b = self.builder
        read, write = self._variable(value)
        needed = vectors.bits(b, functools.reduce(b.or_, where.parts))
        with b.if_then(b.icmp_signed("!=", needed, I64(0)), likely=False):
            write(vectors.where(where, by(), value))
        return read()

    def product(self) -> Vectors:
        """Half the squared distance, exactly, between rows of int16 pairs."""

        def step(total: Vectors, index: Any) -> Vectors:
            return total + vectors.paired_products(self.x.column(index), self.y.column(index))

        dots = self._loop(self.zero - self.y.extra(), (I64(0), self.y.columns, 1), step)
        return self.x.extra() - dots


def _tiles_of(height_for: Callable[[Any, Any], int]) -> Any:
    @intrinsic
    def tile(_: Any, metric: Any, queries: Any, row: Any, points: Any, panel: Any) -> Any:
        lanes, height = panel_lanes(points[0].dtype), height_for(metric, points)
        result = types.UniTuple(lanes, height)

        def emit(context: Any, b: Any, _signature: Any, values: Any) -> Any:
            x: Side
            if _named_formula(metric).name == "precomputed":
                x = _GatheredSide(context, b, queries, values[1], lanes)
                last = b.sub(b.extract_value(x.values.shape, 0), I64(1))
                rows = (b.add(values[2], I64(offset)) for offset in range(height))
                x.at([[b.select(b.icmp_signed("<", r, last), r, last)] * lanes.count for r in rows])
            else:
                x = _SpreadSide(context, b, queries, values[1], lanes).at(values[2], height)
            y = _PanelSide(context, b, points, values[3], lanes).at(values[4])
            pair = Pair(context, metric, values[0], x, y, height)
            scores = pair.product() if lanes.dtype == types.int32 else _formulas.distance(pair)
            return context.make_tuple(b, result, scores.parts)

        return result(metric, queries, types.intp, points, types.intp), emit

    return tile


def _best_height(metric: Any, points: Any) -> int:
    is_product = points[0].dtype == types.int32 or _named_formula(metric).name in _FUSED_PRODUCTS
    return TALL if is_product else ROWS


# The scores of ROWS queries from `row` on against one panel of points, as a tuple of lanes. Rows
# and lanes past the end of their set score as its last row does.
score_tile = _tiles_of(lambda *_: ROWS)
# Likewise for `tall_rows` queries: for long scans, where few rows of a tile are wasted.
tall_tile = _tiles_of(_best_height)


@intrinsic
def tall_rows(_: Any, metric: Any, points: Any) -> Any:
    return types.int64(metric, points), lambda *_: I64(_best_height(metric, points))


@intrinsic
def pair_distances(
    _: Any, metric: Any, queries: Any, first: Any, points: Any, second: Any, start: Any, stop: Any
) -> Any:
    """Exact distances between the stored rows ``first[i]`` and ``second[i]``, for PAIRS values of
    i from `start` on. Those from `stop` on repeat the last."""
    lanes = Lanes(types.float64, PAIRS)
    result = types.UniTuple(types.float64, PAIRS)

    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        last = b.sub(values[6], I64(1))
        slots = [b.add(values[5], I64(offset)) for offset in range(PAIRS)]
        slots = [b.select(b.icmp_signed("<", slot, last), slot, last) for slot in slots]

        def side(position: int) -> Side:
            numbers = context.make_array(signature.args[position + 1])
            data = numbers(context, b, values[position + 1]).data
            rows = _GatheredSide(context, b, signature.args[position], values[position], lanes)
            return rows.at([[b.load(b.gep(data, [slot])) for slot in slots]])

        (distances,) = _formulas.distance(
            Pair(context, metric, values[0], side(1), side(3), 1)
        ).parts
        assert distances.type.element == F64
        return context.make_tuple(
            b, result, [b.extract_element(distances, I32(i)) for i in range(PAIRS)]
        )

    return result(metric, queries, first, points, second, types.intp, types.intp), emit
