"""Matrix products with some six more digits than float64 gives, from ordinary products.

Each factor is cut into a high part of few bits and the rest. Products of the high parts add up with
no rounding at all (Ozaki, Ogita, Oishi and Rump 2012), and the other terms are small.
"""

from typing import NamedTuple

from covey._backend.arrays import Array, namespace

_BITS = 19  # twice this leaves 15 bits for carries


class Pair(NamedTuple):
    """A value as the sum of two floats."""

    high: Array
    low: Array

    @classmethod
    def cut(cls, values: Array, size: Array | float) -> "Pair":
        """`size` is a power of two that bounds the values."""
        shift = size * (1.5 * 2.0 ** (52 - _BITS))
        high = values + shift
        high -= shift
        return cls(high, values - high)

    @property
    def T(self) -> "Pair":
        return Pair(self.high.T, self.low.T)

    def plus(self, other: "Pair") -> "Pair":
        """By Knuth's two-sum."""
        high = self.high + other.high
        taken = high - self.high
        lost = (self.high - (high - taken)) + (other.high - taken)
        return Pair(high, lost + self.low + other.low)

    def times(self, right: Array) -> "Pair":
        """``self @ right``, for a matrix that `cut` made with one size."""
        xp = namespace(right)
        parts = Pair.cut(right, power_of_two(xp.max(xp.abs(right), axis=0)))
        return Pair(self.high @ parts.high, self.high @ parts.low + self.low @ right)


def power_of_two(sizes: Array) -> Array:
    """At least `sizes`, and 1 for 0."""
    xp = namespace(sizes)
    return 2.0 ** xp.ceil(xp.log2(xp.where(sizes > 0, sizes, 1.0)))
