"""Sparse rows: their products, and exact distances by merging two rows' columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from covey._backend.arrays import HostArray, blocks
from covey._backend.sparse import SparseMatrix
from covey._backend.threads import parallel_map
from covey.kernels import _formulas
from covey.kernels._cpu import vectors
from covey.kernels._cpu.jit import frozen, helper, inline, kernel
from covey.kernels._cpu.lanes import PANEL_BYTES, load, prefetch, store, zeros_for
from covey.kernels._cpu.tiles import NO_EXTRA, Pair, Side, compiled
from covey.kernels._cpu.vectors import F64, I32, I64, Vectors
from covey.kernels._cpu.work import workers
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded

_PAST_THE_END = 1 << 40
AHEAD = 24  # cells
_CACHED_VALUES = 1 << 15


def parts_of(matrix: SparseMatrix) -> tuple[HostArray, ...]:
    return tuple(map(frozen, (matrix.data, matrix.indices, matrix.starts)))


def operand_of(rows: Rows) -> tuple[HostArray, ...]:
    """For `merged_distance`."""
    return *parts_of(rows.values), frozen(NO_EXTRA if rows.extra is None else rows.extra)


def sparse_products(rows: SparseMatrix, others: Encoded | SparseMatrix) -> HostArray:
    if isinstance(others, SparseMatrix):
        return _with_columns(rows, others, overlaps=False)
    out = np.empty((rows.shape[0], others.values.shape[0] * others.values.shape[2]))
    (data, indices, starts), threads = parts_of(rows), workers(3 * rows.data.size * out.shape[1])

    def multiply(some: slice) -> None:
        _times_panels((data, indices, starts[some.start :]), others.values, out[some])

    parallel_map(multiply, blocks(len(out), -(-len(out) // threads)), threads)
    return out[:, : len(others.rows)]


def sparse_overlaps(rows: SparseMatrix, others: SparseMatrix) -> HostArray:
    """With a sparse matrix's columns. See `_sparse.tiles`."""
    return _with_columns(rows, others, overlaps=True)


def _with_columns(rows: SparseMatrix, others: SparseMatrix, overlaps: bool) -> HostArray:
    out = np.empty((rows.shape[0], others.columns))
    _times_sparse(parts_of(rows), parts_of(others), overlaps, out)
    return out


def sparse_times_lines(rows: SparseMatrix, table: HostArray) -> HostArray:
    """`sparse_products` with the lines of a float64 table as it is, to the same bits."""
    out = np.empty((rows.shape[0], len(table)))
    _times_lines(parts_of(rows), frozen(table), out)
    return out


@kernel
def _times_lines(rows: Any, table: HostArray, out: HostArray) -> None:
    """Three lines at a time, so that no sum waits for its own last addition."""
    (data, indices, starts), last = rows, len(table) - 1
    for a in range(0, len(table), 3):
        b, c = min(a + 1, last), min(a + 2, last)
        first, second, third = table[a], table[b], table[c]
        for row in range(out.shape[0]):
            x = y = z = 0.0
            for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                at, value = np.uint32(indices[cell]), np.float64(data[cell])
                x, y, z = x + first[at] * value, y + second[at] * value, z + third[at] * value
            out[row, a], out[row, b], out[row, c] = x, y, z


@kernel
def _times_sparse(rows: Any, columns: Any, overlaps: bool, out: HostArray) -> None:
    for row in range(out.shape[0]):
        times_columns(rows, row, columns, overlaps, out[row])


@inline
def times_columns(rows: Any, row: int, columns: Any, overlaps: bool, line: HostArray) -> None:
    data, indices, starts = rows
    for other in range(line.size):
        line[other] = 0.0
    for cell in range(starts[row], starts[row + 1]):
        value = np.float64(data[cell])
        cells = slice(columns[2][indices[cell]], columns[2][indices[cell] + 1])
        others, positions = columns[0][cells], columns[1][cells]
        sign, size = np.copysign(1.0, value), abs(value)
        for other in range(np.uint64(others.size * overlaps)):
            line[np.uint32(positions[other])] += min(max(sign * others[other], 0.0), size)
        for other in range(np.uint64(others.size * (not overlaps))):
            line[np.uint32(positions[other])] += value * others[other]


@kernel
def _times_panels(rows: Any, panels: HostArray, out: HostArray) -> None:
    """Two panels at a time, so that one's additions need not wait for the other's."""
    data, indices, starts = rows
    zero, (count, columns, lanes) = zeros_for(panels), panels.shape
    cached = columns * lanes <= _CACHED_VALUES
    for panel in range(0, count, 2):
        first, second = panel * columns * lanes, (panel + 1) * columns * lanes
        both = panel + 1 < count
        for row in range(out.shape[0]):
            total = further = zero
            for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                coming = indices[np.uint64(min(np.int64(cell) + AHEAD, data.size - 1))] * lanes
                at = indices[cell] * lanes
                total = _added(total, panels, first + at, data[cell], first + coming, cached)
                if both:
                    further = _added(
                        further, panels, second + at, data[cell], second + coming, cached
                    )
            store(out, (row * count + panel) * lanes, total)
            if both:
                store(out, (row * count + panel + 1) * lanes, further)


@inline
def _added(total: Any, panels: HostArray, at: int, value: float, coming: int, cached: bool) -> Any:
    if not cached:
        for offset in range(0, PANEL_BYTES // 8, 8):
            prefetch(panels, coming + offset)
    return total + load(panels, at, total) * value


def sparse_dots(rows: SparseMatrix, table: HostArray, chosen: HostArray) -> HostArray:
    out = np.empty(rows.shape[0])
    _dots(parts_of(rows), frozen(table), frozen(chosen), out)
    return out


@kernel
def _dots(rows: Any, table: HostArray, chosen: HostArray, out: HostArray) -> None:
    for row in range(out.size):
        out[row] = product_with(rows, row, table[chosen[row]])


@helper
def product_with(rows: Any, row: int, line: HostArray) -> float:
    data, indices, starts = rows
    even = odd = 0.0  # in turns, so that neither waits
    for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        even, odd = odd, even + line[np.uint32(indices[cell])] * data[cell]
    return even + odd


def sparse_paired(queries: Rows, points: Rows, first: HostArray, second: HostArray) -> HostArray:
    out, metric = np.empty(first.size), compiled(queries.metric)
    sides = operand_of(queries), operand_of(points)
    first, second = frozen(first), frozen(second)
    cells = queries.values.cells_per_row + points.values.cells_per_row
    parallel_map(
        lambda block: _paired(metric, *sides, first[block], second[block], out[block]),
        blocks(first.size, 1 << 13),
        workers(100 * cells * first.size),
    )
    return out


@kernel
def _paired(
    metric: Any, queries: Any, points: Any, first: HostArray, second: HostArray, out: HostArray
) -> None:
    for pair in range(out.size):
        out[pair] = merged_distance(metric, queries, first[pair], points, second[pair])


class _Cursor(Side):
    """One sparse row, and a position in it."""

    def __init__(self, context: Any, b: Any, kind: Any, operand: Any, row: Any) -> None:
        self.builder, self.count, self.element, self.row = b, 1, F64, row
        self.data, self.indices, starts, self.extras = (
            context.make_array(kind[i])(context, b, b.extract_value(operand, i)).data
            for i in range(4)
        )
        self.start, self.stop = (b.load(b.gep(starts, [b.add(row, I64(i))])) for i in range(2))
        self.position = cgutils.alloca_once(b, I64)
        self.value = F64(0.0)

    def _read(self, array: Any, valid: Any) -> Any:
        b = self.builder
        nowhere = cgutils.alloca_once_value(b, array.type.pointee(None))
        return b.load(b.select(valid, b.gep(array, [b.load(self.position)]), nowhere))

    def next_column(self) -> Any:
        b = self.builder
        more = b.icmp_signed("<", b.load(self.position), self.stop)
        return b.select(more, b.zext(self._read(self.indices, more), I64), I64(_PAST_THE_END))

    def advance(self, stored: Any) -> None:
        """Take the next cell if it is `stored` in the column at hand, or else a zero."""
        b = self.builder
        self.value = vectors.convert(b, self._read(self.data, stored), F64)
        b.store(b.add(b.load(self.position), b.zext(stored, I64)), self.position)

    def column(self, index: Any) -> Vectors:
        return Vectors(self.builder, [vectors.collect(self.builder, [self.value])])

    def extra(self) -> Vectors:
        extra = self.scalar(self.extras, self.row)
        return Vectors(self.builder, [vectors.collect(self.builder, [extra])])


class _MergedPair(Pair):
    """Visits only the columns that either row has. In the others, every formula's term is 0."""

    x: _Cursor
    y: _Cursor

    def _each_column(self, visit: Callable[[Any], None]) -> None:
        b, sides = self.builder, (self.x, self.y)
        for side in sides:
            b.store(side.start, side.position)
        test, body, done = (b.append_basic_block(name) for name in ("test", "body", "done"))
        b.branch(test)
        b.position_at_end(test)
        own = [side.next_column() for side in sides]
        index = b.select(b.icmp_signed("<", *own), *own)
        b.cbranch(b.icmp_signed("<", index, I64(_PAST_THE_END)), body, done)
        b.position_at_end(body)
        for side, column in zip(sides, own, strict=True):
            side.advance(b.icmp_signed("==", column, index))
        visit(index)
        b.branch(test)
        b.position_at_end(done)

    def sum(self, term: _formulas.Term) -> Vectors:
        b = self.builder
        (total, set_total), (run, set_run) = self._variable(self.zero), self._variable(self.zero)
        current = cgutils.alloca_once_value(b, I64(0))

        def visit(index: Any) -> None:
            number = b.udiv(index, I64(_formulas.RUN))
            goes_on = Vectors(
                b, [vectors.collect(b, [b.icmp_signed("==", number, b.load(current))])]
            )
            set_total(total() + vectors.where(goes_on, 0.0, run()))
            set_run(self._added(term, vectors.where(goes_on, run(), 0.0), self._cells(index)))
            b.store(number, current)

        self._each_column(visit)
        return total() + run()

    def max(self, term: _formulas.Term) -> Vectors:
        largest, write = self._variable(self.zero)
        self._each_column(lambda index: write(self._larger(term, largest(), self._cells(index))))
        return largest()


@intrinsic
def merged_distance(_: Any, metric: Any, queries: Any, first: Any, points: Any, second: Any) -> Any:
    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        x, y = (_Cursor(context, b, signature.args[i], *values[i : i + 2]) for i in (1, 3))
        (distance,) = _formulas.distance(_MergedPair(context, metric, values[0], x, y, 1)).parts
        return b.extract_element(distance, I32(0))

    return types.float64(metric, queries, types.intp, points, types.intp), emit
