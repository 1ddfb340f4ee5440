"""The CPU tier's own ``x ** p``, against arithmetic with 60 digits."""

import decimal
import math

import numba
import numpy as np
import pytest
from numba.extending import intrinsic
from numpy.testing import assert_array_equal

from covey.kernels import knn
from covey.kernels._cpu.lanes import PANEL_BYTES, load, store, zeros_for
from covey.kernels._cpu.power import power
from covey.kernels._cpu.vectors import Vectors

LANES = PANEL_BYTES // 8


@intrinsic
def lane_powers(_, bases, exponents):
    def emit(_context, builder, _signature, values):
        return power(*(Vectors(builder, [value]) for value in values)).parts[0]

    return bases(bases, exponents), emit


@numba.njit
def powers(bases, p):
    out, zero = np.resize(bases, bases.size + LANES), zeros_for(bases)
    for at in range(0, bases.size, LANES):
        store(out, at, lane_powers(load(out, at, zero), zero + p))
    return out[: bases.size]


@pytest.mark.parametrize("p", [0.01, 1 / 3, 0.5, 1.5, 2.7, 17.0, 100.0])
def test_powers_are_within_a_last_place_or_so(rng, p):
    reach = min(700, 700 / p)
    bases = np.exp(np.concatenate([rng.uniform(-reach, reach, 200), rng.uniform(-1, 1, 200)]))
    with decimal.localcontext(prec=60):
        errors = [
            abs(decimal.Decimal(x) ** decimal.Decimal(p) - decimal.Decimal(y))
            / decimal.Decimal(math.ulp(y))
            for x, y in zip(bases, powers(bases, p), strict=True)
        ]
    # The root of a Minkowski distance divides the part that grows with p by p again.
    assert max(errors) < 0.8 + p / 50


@pytest.mark.parametrize("halves", [1, 3, 5, 7])
def test_powers_that_a_float_can_hold_are_exact(halves):
    roots = np.arange(100) / 8
    assert_array_equal(powers(roots * roots, halves / 2), np.prod([roots] * halves, axis=0))


def test_the_ends_of_the_range():
    bases = np.array([0, 2.0**-1074, 2.0**-700, 1, 2.0**682, 2.0**700, math.inf])
    assert_array_equal(powers(bases, 1.5), [0, 0, 2.0**-1050, 1, 2.0**1023, math.inf, math.inf])
    assert_array_equal(powers(bases, 1e300), [0, 0, 0, 1, math.inf, math.inf, math.inf])
    assert powers(bases, 0.5)[1] == 2.0**-537


def test_ties_under_a_fractional_power_go_to_the_lowest_index():
    points = [[9.0, 9.0], [36.0, 0.0], [1.0, 25.0], [16.0, 4.0]]
    distances, indices = knn([[0.0, 0.0]], points, 4, metric="minkowski", p=0.5)
    assert_array_equal(distances, [[36] * 4])
    assert_array_equal(indices, [[0, 1, 2, 3]])
