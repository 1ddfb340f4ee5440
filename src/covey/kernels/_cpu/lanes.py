"""A SIMD vector type for Numba, so that reducers are plain code that stays in registers.

Lanes support ``+ - * / < <= > | &`` and ``abs`` with other lanes or a scalar on the right, and the
functions below.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from covey.kernels._cpu import vectors
from covey.kernels._cpu.vectors import Vectors
from covey.kernels._tree import PACKET


def _register_bytes() -> int:
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return 64 if "+avx512bw" in features else 32


# A tile is ROWS rows by two registers of points: enough independent sums to hide their latency,
# and few enough for sixteen registers. On NEON, twice as many half-sized registers hold the same.
ROWS = 4
PANEL_BYTES = 2 * _register_bytes()
# A product takes one instruction a step, and so waits for its loads. AVX-512 has the registers for
# twice the rows, which then share each load.
TALL = ROWS * PANEL_BYTES // 64
SQUARE = 8  # the side of what is transposed in registers


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


def element_type(dtype: Any) -> Any:
    if dtype == types.boolean:
        return vectors.I1
    return {"float32": vectors.F32, "float64": vectors.F64}.get(dtype.name) or ir.IntType(
        dtype.bitwidth
    )


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(element_type(lanes.dtype), lanes.count))


def panel_lanes(dtype: Any) -> Lanes:
    return Lanes(dtype, PANEL_BYTES * 8 // dtype.bitwidth)


def _as_vectors(context: Any, builder: Any, value: Any, kind: Any, model: Lanes) -> Vectors:
    if not isinstance(kind, Lanes):
        value = vectors.splat(builder, context.cast(builder, value, kind, model.dtype), model.count)
    return Vectors(builder, [value])


def _lanewise(function: Callable[..., Any], arity: int, *, compares: bool = False) -> None:
    """Let kernels call `function` on lanes, and on scalars that are spread to match."""

    def model_of(kinds: Any) -> Lanes:
        return [kind for kind in kinds if isinstance(kind, Lanes)][-1]

    def result(*kinds: Any) -> Lanes | None:
        if not isinstance(kinds[0], Lanes):
            return None
        return Lanes(types.boolean, kinds[0].count) if compares else model_of(kinds)

    typers = [lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c)]
    type_callable(function)(lambda _context: typers[arity - 1])

    @lower_builtin(function, Lanes, *[types.Any] * (arity - 1))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        model = model_of(signature.args)
        pairs = zip(values, signature.args, strict=True)
        return function(*(_as_vectors(context, builder, *pair, model) for pair in pairs)).parts[0]


_function: Callable[..., Any]
for _function in (abs, vectors.sqrt, vectors.rint):
    _lanewise(_function, 1)
for _function in (
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.or_, operator.and_),
    *(vectors.minimum, vectors.maximum, vectors.paired_products, vectors.product_error),
):
    _lanewise(_function, 2)
for _function in (operator.lt, operator.le, operator.gt):
    _lanewise(_function, 2, compares=True)
for _function in (vectors.where, vectors.multiply_add):
    _lanewise(_function, 3)


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    """A pointer to the element at a flat offset of a C-ordered array."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


@intrinsic
def zeros_for(_: Any, panels: Any) -> Any:
    """Zeros of the type and count of one column of a panel."""
    result = panel_lanes(panels.dtype)
    return result(panels), lambda context, *_: context.get_value_type(result)(None)


def _constant(of_type: Callable[[Any], int]) -> Any:
    @intrinsic
    def constant(_: Any, array: Any) -> Any:
        return types.int64(array), lambda *_: vectors.I64(of_type(array.dtype))

    return constant


# An array's `itemsize` and `shape` are known only when the kernel runs, and so cost a division.
cell_bytes = _constant(lambda dtype: dtype.bitwidth // 8)
lanes_in = _constant(lambda dtype: panel_lanes(dtype).count)


def _float64_zeros(count: int) -> Any:
    @intrinsic
    def zeros(_: Any) -> Any:
        result = Lanes(types.float64, count)
        return result(), lambda context, *_: context.get_value_type(result)(None)

    return zeros


# One for each query of a packet; and as many whatever the registers, for sums that must not vary.
packet_zeros, square_zeros = _float64_zeros(PACKET), _float64_zeros(SQUARE)


@intrinsic
def load(_: Any, array: Any, offset: Any, model: Any) -> Any:
    """As many elements as `model` has lanes, from a flat offset."""
    result = Lanes(array.dtype, model.count)

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        pointer = address(context, builder, array, *values[:2])
        return vectors.load(builder, pointer, element_type(array.dtype), model.count)

    return result(array, types.intp, model), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Write `lanes` at a flat offset, converted to the array's type."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        vector = vectors.convert(builder, values[2], element_type(array.dtype))
        pointer = address(context, builder, array, *values[:2])
        builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=4)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def transpose_square(_: Any, source: Any, row: Any, column: Any, target: Any, offset: Any) -> Any:
    """Copy a square from one C-ordered matrix to a flat offset in another, transposed. Rows past
    the end repeat the last."""

    def emit(context: Any, b: Any, _signature: Any, values: Any) -> None:
        def shape(kind: Any, array: Any) -> list[Any]:
            return cgutils.unpack_tuple(b, context.make_array(kind)(context, b, array).shape)

        (height, width), (_, step) = shape(source, values[0]), shape(target, values[3])
        last, lines = b.sub(height, vectors.I64(1)), []
        for number in range(SQUARE):
            own = b.add(values[1], vectors.I64(number))
            start = b.mul(b.select(b.icmp_signed("<", own, last), own, last), width)
            cells = address(context, b, source, values[0], b.add(start, values[2]))
            lines.append(vectors.load(b, cells, element_type(source.dtype), SQUARE))
        for number, line in enumerate(vectors.transposed(b, lines)):
            line = vectors.convert(b, line, element_type(target.dtype))
            start = b.add(values[4], b.mul(step, vectors.I64(number)))
            cells = address(context, b, target, values[3], start)
            b.store(line, b.bitcast(cells, line.type.as_pointer()), align=4)

    return types.void(source, types.intp, types.intp, target, types.intp), emit


def _conversion(choose: Callable[[Any], Any]) -> Any:
    @intrinsic
    def conversion(_: Any, lanes: Any) -> Any:
        dtype = choose(lanes.dtype)
        return Lanes(dtype, lanes.count)(lanes), lambda _c, builder, _s, values: vectors.convert(
            builder, values[0], element_type(dtype)
        )

    return conversion


to_int32 = _conversion(lambda _: types.int32)
to_float64 = _conversion(lambda _: types.float64)
to_float = _conversion(lambda dtype: types.float32 if dtype == types.int32 else dtype)


@intrinsic
def convert_like(_: Any, lanes: Any, model: Any) -> Any:
    element = element_type(model.dtype)
    return model(lanes, model), lambda _c, b, _s, values: vectors.convert(b, values[0], element)


@intrinsic
def pack_halves(_: Any, low: Any, high: Any) -> Any:
    """Two int32 lanes within the int16 range, as the two halves of one."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        first, second = (Vectors(builder, [value]) for value in values)
        return ((first & 0xFFFF) | second.map(builder.shl, 16)).parts[0]

    return low(low, high), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """Boolean lanes as an integer, lane 0 in the lowest bit."""
    return types.int64(mask), lambda _c, builder, _s, values: vectors.bits(builder, values[0])


def _halves(builder: Any, vector: Any) -> list[Vectors]:
    half = vector.type.count // 2
    return [
        Vectors(builder, [vectors.shuffle(builder, vector, range(i, i + half))]) for i in (0, half)
    ]


def _across_lanes(combine: Callable[[Vectors, Vectors], Vectors]) -> Any:
    @intrinsic
    def reduction(_: Any, lanes: Any) -> Any:
        def emit(_context: Any, b: Any, _signature: Any, values: Any) -> Any:
            (vector,) = values
            while vector.type.count > 1:
                (vector,) = combine(*_halves(b, vector)).parts
            return b.extract_element(vector, vectors.I32(0))

        return lanes.dtype(lanes), emit

    return reduction


lowest_lane, lane_sum = _across_lanes(vectors.minimum), _across_lanes(operator.add)


@intrinsic
def lesser_half(_: Any, lanes: Any) -> Any:
    """The lesser of a panel's two registers. Masks that span both are dear to combine."""
    result = Lanes(lanes.dtype, lanes.count // 2)
    return result(lanes), lambda _c, b, _s, values: vectors.minimum(*_halves(b, values[0])).parts[0]


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring the element at a flat offset into the cache."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        byte, word = ir.IntType(8).as_pointer(), vectors.I32
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.bitcast(address(context, builder, array, *values), byte)
        builder.call(function, [pointer, word(0), word(2), word(1)])

    return types.void(array, types.intp), emit


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _c, b, _s, values: b.cttz(values[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, values: builder.ctpop(values[0])
