"""Python operators that emit LLVM vector instructions.

This module runs while a kernel compiles, not while it runs. The vectors are portable: LLVM maps
them to AVX-512, AVX2 or NEON registers. It doubles as the ``xp`` of the formulas.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

I1, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


class Vectors:
    """One vector per row of a tile, or a single vector that all rows share."""

    def __init__(self, builder: Any, parts: Sequence[Any]) -> None:
        self.builder, self.parts = builder, list(parts)

    @property
    def type(self) -> Any:
        return self.parts[0].type

    def like(self, value: Any) -> "Vectors":
        if isinstance(value, Vectors):
            return value
        return Vectors(self.builder, [ir.Constant(self.type, [value] * self.type.count)])

    def map(self, emit: Callable[..., Any], *others: Any) -> "Vectors":
        operands = [self, *map(self.like, others)]
        rows = max(len(operand.parts) for operand in operands)
        columns = [operand.parts * (rows // len(operand.parts)) for operand in operands]
        return Vectors(self.builder, [emit(*row) for row in zip(*columns, strict=True)])

    def call(self, name: str, *others: Any) -> "Vectors":
        """An LLVM intrinsic whose arguments and result all have this type."""
        suffix = f"v{self.type.count}{self.type.element.intrinsic_name}"
        signature = ir.FunctionType(self.type, [self.type] * (1 + len(others)))
        function = cgutils.get_or_insert_function(
            self.builder.module, signature, f"llvm.{name}.{suffix}"
        )
        return self.map(lambda *arguments: self.builder.call(function, arguments), *others)

    def astype(self, element: Any) -> "Vectors":
        return self.map(lambda part: convert(self.builder, part, element))

    def _arithmetic(self, name: str, other: Any) -> "Vectors":
        if isinstance(self.type.element, ir.IntType):
            return self.map(getattr(self.builder, name), other)
        # Fusing changes the rounding, which float64 may not do: it is the definition.
        flags = ["contract"] if self.type.element == F32 else []
        emit = getattr(self.builder, f"f{name}")
        return self.map(lambda a, b: emit(a, b, flags=flags), other)

    def _compare(self, relation: str, other: Any) -> "Vectors":
        whole = isinstance(self.type.element, ir.IntType)
        emit = self.builder.icmp_signed if whole else self.builder.fcmp_ordered
        return self.map(lambda a, b: emit(relation, a, b), other)

    def __add__(self, other: Any) -> "Vectors":
        return self._arithmetic("add", other)

    def __sub__(self, other: Any) -> "Vectors":
        return self._arithmetic("sub", other)

    def __mul__(self, other: Any) -> "Vectors":
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Any) -> "Vectors":
        return self._arithmetic("div", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Vectors":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Vectors":
        return self.like(other) / self

    def __abs__(self) -> "Vectors":
        return self.call("fabs")

    def __lt__(self, other: Any) -> "Vectors":
        return self._compare("<", other)

    def __le__(self, other: Any) -> "Vectors":
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> "Vectors":
        return self._compare(">", other)

    def __eq__(self, other: Any) -> "Vectors":  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Any) -> "Vectors":  # type: ignore[override]
        return self._compare("!=", other)

    def __and__(self, other: Any) -> "Vectors":
        return self.map(self.builder.and_, other)

    def __or__(self, other: Any) -> "Vectors":
        return self.map(self.builder.or_, other)


def convert(builder: Any, value: Any, element: Any) -> Any:
    """A scalar or vector with another element type."""
    is_vector = isinstance(value.type, ir.VectorType)
    source = value.type.element if is_vector else value.type
    target = ir.VectorType(element, value.type.count) if is_vector else element
    if source == element:
        return value
    if isinstance(source, ir.IntType):
        return (builder.uitofp if source == I1 else builder.sitofp)(value, target)
    if isinstance(element, ir.IntType):
        return builder.fptosi(value, target)
    return (builder.fpext if element == F64 else builder.fptrunc)(value, target)


def shuffle(builder: Any, vector: Any, lanes: Sequence[int]) -> Any:
    order = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, order)


def transposed(builder: Any, rows: Sequence[Any]) -> Sequence[Any]:
    """The columns of a square of vectors, whose side is a power of two.

    Shuffles are quick only within 128 bits or of whole such parts. So the small squares are turned
    first, by perfect shuffles, and then blocks of growing size change places across the diagonal.
    """
    side, rows = len(rows), list(rows)
    small = min(side, 2 if rows[0].type.element == F64 else 4)
    half = small // 2

    def mixed(first: int, second: int, order: list[int]) -> Any:
        return builder.shuffle_vector(rows[first], rows[second], ir.VectorType(I32, side)(order))

    zips = [
        [i - i % small + at + i % small // 2 + side * (i % 2) for i in range(side)]
        for at in (0, half)
    ]
    for _ in range(half.bit_length()):
        rows = [mixed(i, i + half, z) for i in range(side) if i % small < half for z in zips]
    block = small
    while block < side:
        upper = [i + (side - block) * bool(i & block) for i in range(side)]
        lower = [i + block for i in upper]
        rows = [mixed(i & ~block, i | block, lower if i & block else upper) for i in range(side)]
        block *= 2
    return rows


def collect(builder: Any, scalars: Sequence[Any]) -> Any:
    vector = ir.VectorType(scalars[0].type, len(scalars))(None)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, I32(lane))
    return vector


def splat(builder: Any, scalar: Any, count: int) -> Any:
    return shuffle(builder, collect(builder, [scalar]), [0] * count)


def load(builder: Any, pointer: Any, element: Any, count: int) -> Any:
    vector = ir.VectorType(element, count)
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=4, typ=vector)


def bits(builder: Any, mask: Any) -> Any:
    """A vector of booleans as an int64, lane 0 in the lowest bit."""
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), I64)


def where(mask: Vectors, chosen: Any, otherwise: Any) -> Vectors:
    model = chosen if isinstance(chosen, Vectors) else otherwise
    return mask.map(mask.builder.select, model.like(chosen), model.like(otherwise))


def minimum(a: Vectors, b: Any) -> Vectors:
    return where(a < b, a, b)


def maximum(a: Vectors, b: Any) -> Vectors:
    return where(a > b, a, b)


def paired_products(a: Vectors, b: Vectors) -> Vectors:
    """Each lane holds two int16 values, and gets the sum of their products. LLVM turns the widening
    multiply and the pairwise add into one instruction."""
    builder, count = a.builder, 2 * a.type.count

    def emit(*operands: Any) -> Any:
        halves = (builder.bitcast(value, ir.VectorType(I16, count)) for value in operands)
        products = builder.mul(*(builder.sext(half, ir.VectorType(I32, count)) for half in halves))
        return builder.add(*(shuffle(builder, products, range(i, count, 2)) for i in (0, 1)))

    return a.map(emit, b)


def multiply_add(a: Vectors, b: Vectors, c: Vectors) -> Vectors:
    """Rounded once or twice, whichever is quicker."""
    return a.call("fmuladd", b, c)


def product_error(a: Vectors, b: Vectors) -> Vectors:
    """Exactly what rounding takes from ``a * b``."""
    return a.call("fma", b, (a * b) * -1.0)


def isnan(a: Vectors) -> Vectors:
    return a.map(lambda part: a.builder.fcmp_unordered("uno", part, part))


def sqrt(a: Vectors) -> Vectors:
    return a.call("sqrt")


def rint(a: Vectors) -> Vectors:
    return a.call("rint")


# The C library's trigonometry takes one lane at a time. These series take all lanes at once, and
# are accurate to a few units in the last place for the angles that haversine meets.


def _odd_series(x: Vectors, coefficients: Sequence[float]) -> Vectors:
    square, total = x * x, x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * square + coefficient
    return x * total


def sin(angle: Vectors) -> Vectors:
    """For angles within one full turn of zero."""
    half_turns = rint(angle * (1 / math.pi))
    # sin(math.pi) is the part of pi that a float64 misses.
    rest = angle - half_turns * math.pi - half_turns * math.sin(math.pi)
    sine = _odd_series(rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(12)])
    return where(abs(half_turns) == 1.0, 0.0 - sine, sine)


def cos(angle: Vectors) -> Vectors:
    return sin(math.pi / 2 - angle)


def atan2(sine: Vectors, cosine: Vectors) -> Vectors:
    """For a point of the unit circle in the first quadrant."""
    tangent = sine / (1.0 + cosine)  # of half the angle; halve it twice more
    for _ in range(2):
        tangent = tangent / (1.0 + sqrt(1.0 + tangent * tangent))
    return 8.0 * _odd_series(tangent, [(-1) ** n / (2 * n + 1) for n in range(12)])
