"""Powers and exponentials of float64 vectors. The C library would take one lane at a time.

``x ** p`` is ``exp(p * log(x))``, with the logarithm and the product carried as sums of two floats.
So the result is all but correctly rounded, and exact where a float can hold it: ties stay ties.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from covey.kernels._cpu.vectors import F64, I32, I64, Vectors, maximum, minimum, rint, where

_BIAS, _FRACTION_BITS = 1023, 52
# The high part has 32 bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_FADED = 707.0
_BEYOND_RANGE = 800.0  # exp of this overflows, and of its negative vanishes


def power(base: Vectors, exponent: Vectors) -> Vectors:
    """For a positive exponent, and a base that is not negative."""
    ordinary = (base > 0.0) & (base < math.inf)
    high, low = _log(where(ordinary, base, 1.0))
    product = high * exponent
    lost = high.call("fma", exponent, 0.0 - product) + low * exponent
    within = maximum(minimum(product, _BEYOND_RANGE), -_BEYOND_RANGE)
    return where(ordinary, _exp(within, where(within == product, lost, 0.0)), base)


def decay(x: Vectors) -> Vectors:
    """``exp(-x)`` within a few units in the last place; 0 where it would be below 1e-307."""
    doublings = rint(x * (-1 / math.log(2)))
    rest = doublings.call("fmuladd", -_LN2_LOW, doublings.call("fmuladd", -_LN2_HIGH, 0.0 - x))
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(14)])
    return where(x > _FADED, 0.0, series * _two_to(doublings))


def _log(x: Vectors) -> tuple[Vectors, Vectors]:
    """With x as ``m * 2**e`` and m near 1, ``log(m) = 2 atanh((m - 1) / (m + 1))``."""
    b, tiny = x.builder, x < 2.0**-1000
    word = _reinterpreted(where(tiny, x * 2.0**100, x), I64)
    one, root_half = np.array([1.0, math.sqrt(0.5)]).view(np.int64).tolist()
    shift = (word + (one - root_half)).map(b.lshr, _FRACTION_BITS) - _BIAS
    m = _reinterpreted(word - shift.map(b.shl, _FRACTION_BITS), F64)
    e = shift.map(lambda part: b.trunc(part, ir.VectorType(I32, part.type.count))).astype(F64)
    e = where(tiny, e - 100.0, e)

    below, (above, above_low) = m - 1.0, _two_sum(x.like(1.0), m)
    inverse = 1.0 / above
    s = below * inverse
    s_low = ((0.0 - s).call("fma", above, below) - s * above_low) * inverse
    square = s * s
    series = s * square * _polynomial(square, [2 / (2 * n + 3) for n in range(11)])
    high, low = _two_sum(e * _LN2_HIGH, s + s)
    return _two_sum(high, series + (low + (s_low + s_low) + e * _LN2_LOW))


def _exp(high: Vectors, low: Vectors) -> Vectors:
    doublings = rint(high * (1 / math.log(2)))
    high, low = high - doublings * _LN2_HIGH, low - doublings * _LN2_LOW
    rest = high + low
    series = rest * rest * _polynomial(rest, [1 / math.factorial(n) for n in range(2, 15)])
    leading, lost = _two_sum(high.like(1.0), high)
    half = rint(doublings * 0.5)  # in two steps, as the whole factor may be out of range
    return (leading + (series + (lost + low))) * _two_to(half) * _two_to(doublings - half)


def _two_sum(large: Vectors, small: Vectors) -> tuple[Vectors, Vectors]:
    """The sum and its rounding error (Dekker 1971)."""
    total = large + small
    return total, small - (total - large)


def _polynomial(x: Vectors, coefficients: Sequence[float]) -> Vectors:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.call("fmuladd", x, coefficient)
    return total


def _two_to(whole: Vectors) -> Vectors:
    # Beside 2**52, a whole number lies in the lowest bits.
    word = _reinterpreted(whole + (2.0**_FRACTION_BITS + _BIAS), I64)
    return _reinterpreted(word.map(word.builder.shl, _FRACTION_BITS), F64)


def _reinterpreted(x: Vectors, element: Any) -> Vectors:
    return x.map(lambda part: x.builder.bitcast(part, ir.VectorType(element, part.type.count)))
