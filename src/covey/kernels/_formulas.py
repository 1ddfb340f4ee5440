"""The definition of every metric, as direct differences between two rows.

Each formula is written against `Pair`. The portable tier evaluates it on arrays, and the CPU tier
runs it to emit vector instructions, so the two cannot drift apart. Triton needs its own source:
``_gpu/formulas.py`` mirrors this file, operation for operation.

To add a metric, write its formula in both files, name it in ``_metric.py``, and give it a `Norm`
there if it can be screened.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol

from covey.kernels._metric import (
    DIAMETER,
    HALF_ANGLE,
    PARALLEL,
    POWER,
    SAFE_RANGE,
    TOTAL_WEIGHT,
    Formula,
)

type Value = Any
type Term = Callable[..., Value]

# Columns are added left to right in runs of this length, and then the runs are. All tiers keep
# that order, so that they round alike and see the same ties; two levels keep wide rows accurate.
RUN = 64
CANCELLED = 1 / 32  # a sum under this share of its terms has lost too many digits

# Below this cosine distance, 1 - cos has lost too many digits to cancellation.
SMALL_COSINE = 1 / 64


class Pair(Protocol):
    """Many pairs of rows at once."""

    formula: Formula
    xp: Any  # abs, isnan, sqrt, sin, cos, atan2 and where

    def sum(self, term: Term) -> Value:
        """The weighted sum of ``term(x, y)`` over the columns. Under Gower's metric, a term also
        takes its column's `Mixture.terms`."""

    def max(self, term: Term) -> Value:
        """The largest ``term(x, y)`` among the columns with a positive weight."""

    def column(self, index: int) -> tuple[Value, Value]: ...

    def extras(self) -> tuple[Value, Value]:
        """Both rows' `Rows.extra`."""

    def parameter(self, position: int) -> Value: ...

    def entry(self) -> Value:
        """The first row's value in the column that the second row names."""

    def power(self, base: Value, exponent: Value) -> Value: ...

    def decay(self, value: Value) -> Value:
        """``exp(-value)``, for a value that is not negative."""

    def replace(self, value: Value, where: Value, by: Callable[[], Value]) -> Value:
        """``where(where, by(), value)``, skipping `by` if no pair needs it."""


def _square(value: Value) -> Value:
    return value * value


def sqeuclidean(pair: Pair) -> Value:
    return pair.sum(lambda x, y: _square(x - y))


def euclidean(pair: Pair) -> Value:
    return pair.xp.sqrt(sqeuclidean(pair))


def manhattan(pair: Pair) -> Value:
    return pair.sum(lambda x, y: abs(x - y))


def chebyshev(pair: Pair) -> Value:
    return pair.max(lambda x, y: abs(x - y))


def hamming(pair: Pair) -> Value:
    return pair.sum(lambda x, y: x != y) / pair.parameter(TOTAL_WEIGHT)


def gower(pair: Pair) -> Value:
    """The weighted mean over the columns that both rows have. Rows with none in common are at 1,
    unless both are empty."""
    xp = pair.xp

    def part(x: Value, y: Value, _weight: Value, slope: Value, cap: Value) -> Value:
        gap = abs(x - y) * slope
        return xp.where(gap > cap, cap, gap)

    def where_present(x: Value, y: Value, *terms: Value) -> Value:
        return xp.where(xp.isnan(x - y), 0.0, part(x, y, *terms))

    def apart() -> Value:
        either = pair.sum(lambda x, y, w, *_: xp.where(xp.isnan(x) & xp.isnan(y), 0.0, w))
        return xp.where(either > 0.0, either * 0.0 + 1.0, 0.0)

    def with_gaps() -> Value:
        shared = pair.sum(lambda x, y, w, *_: xp.where(xp.isnan(x - y), 0.0, w))
        mean = pair.sum(where_present) / xp.where(shared > 0.0, shared, 1.0)
        return pair.replace(mean, shared == 0.0, apart)

    mean = pair.sum(part) / pair.parameter(TOTAL_WEIGHT)
    return pair.replace(mean, xp.isnan(mean), with_gaps)


def minkowski(pair: Pair) -> Value:
    p, safe = pair.parameter(POWER), pair.parameter(SAFE_RANGE)

    def power(base: Value) -> Value:
        if not pair.formula.whole_power:
            return pair.power(base, p)
        result = base
        for _ in range(pair.formula.whole_power - 1):
            result = result * base
        return result

    def norm(difference: Term) -> Value:
        return pair.power(pair.sum(lambda x, y: power(difference(x, y))), 1.0 / p)

    def rescaled() -> Value:
        unit = pair.xp.where(extreme, largest, 1.0)
        return unit * norm(lambda x, y: abs(x - y) / unit)

    # A high power overflows or vanishes on ordinary numbers, unless they are first brought near 1.
    largest = chebyshev(pair)
    extreme = (largest > safe) | ((largest * safe < 1.0) & (largest > 0.0))
    return pair.replace(norm(lambda x, y: abs(x - y)), extreme, rescaled)


def cosine(pair: Pair) -> Value:
    """A zero row is at 0 from another zero row and at 1 from everything else."""
    xp, (x_norm, y_norm) = pair.xp, pair.extras()
    x_unit, y_unit = xp.where(x_norm > 0.0, x_norm, 1.0), xp.where(y_norm > 0.0, y_norm, 1.0)

    def by_chord() -> Value:
        x_scale, y_scale = 1.0 / x_unit, 1.0 / y_unit
        half = 0.5 * pair.sum(lambda x, y: _square(x * x_scale - y * y_scale))
        # What is left between parallel rows is the rounding of their norms.
        return xp.where(half > pair.parameter(PARALLEL), half, 0.0)

    distance = 1.0 - pair.sum(operator.mul) / (x_unit * y_unit)
    distance = xp.where(distance > 2.0, 2.0, distance)
    return pair.replace(distance, (distance < SMALL_COSINE) | (x_norm + y_norm == 0.0), by_chord)


def haversine(pair: Pair) -> Value:
    xp, half = pair.xp, pair.parameter(HALF_ANGLE)
    (x_lat, y_lat), (x_lon, y_lon), (x_cos, y_cos) = pair.column(0), pair.column(1), pair.extras()
    turn = abs(x_lon - y_lon) * half
    near = _square(xp.sin(abs(x_lat - y_lat) * half)) + x_cos * y_cos * _square(xp.sin(turn))
    # This is 1 - near, computed so that it keeps its digits between antipodes.
    far = _square(xp.sin(abs(x_lat + y_lat) * half)) + x_cos * y_cos * _square(xp.cos(turn))
    return pair.parameter(DIAMETER) * xp.atan2(xp.sqrt(near), xp.sqrt(far))


def ward(pair: Pair) -> Value:
    """Not a public metric: the squared height at which Ward's method would merge two centroids,
    whose extras are one over their sizes."""
    x_share, y_share = pair.extras()
    return 2.0 * sqeuclidean(pair) / (x_share + y_share)


def product(pair: Pair) -> Value:
    """Not a metric: the inner product, for support vector machines."""
    return pair.sum(operator.mul)


def gaussian(pair: Pair) -> Value:
    """Likewise: the radial basis function, whose gamma is the metric's `p`."""
    return pair.decay(pair.parameter(POWER) * sqeuclidean(pair))


def fused(pair: Pair) -> Value:
    """`product`, which a tier may round as it likes."""
    return product(pair)


def rougheuclidean(pair: Pair) -> Value:
    """Likewise for `euclidean`."""
    return euclidean(pair)


def roughsqeuclidean(pair: Pair) -> Value:
    return sqeuclidean(pair)


def narrowcosine(pair: Pair) -> Value:
    """`cosine` between float32 rows. Their products are exact, so a tier may fuse them."""
    return cosine(pair)


def precomputed(pair: Pair) -> Value:
    return pair.entry()


_FORMULAS = {
    formula.__name__: formula
    for formula in (
        *(sqeuclidean, euclidean, manhattan, chebyshev, minkowski),
        *(hamming, gower, cosine, haversine, ward, product, gaussian, fused, precomputed),
        *(rougheuclidean, roughsqeuclidean, narrowcosine),
    )
}


def distance(pair: Pair) -> Value:
    return _FORMULAS[pair.formula.name](pair)


def product_doubt(cells: int, columns: int) -> float:
    """How far the definition can be from an estimate by a float64 product over so many `cells`,
    relative to the squared norms."""
    return (cells + 4 * RUN + columns + 16) * 2.0**-52
