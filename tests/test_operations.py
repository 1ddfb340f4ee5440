"""The helpers that stand in for what the array API lacks."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey._backend import operations
from covey._backend.arrays import to_host
from covey._backend.labels import encode_labels
from covey._backend.operations import count_labels, group_minima, sums_so_far


@given(st.lists(st.tuples(st.integers(0, 4), st.floats(allow_nan=False)), max_size=30))
def test_minima_by_bits_are_the_very_floats(pairs):
    groups = np.array([group for group, _ in pairs], int)
    values = np.array([value for _, value in pairs], float)
    expected = [values[groups == group].min(initial=np.inf) for group in range(6)]
    assert_array_equal(operations._minima_by_bits(np.full(6, np.inf), groups, values), expected)


def test_group_minima_keep_every_digit(backend, rng):
    groups, values = rng.integers(9, size=200), rng.normal(size=200) * 1e200
    expected = [values[groups == group].min(initial=np.inf) for group in range(10)]
    assert_array_equal(to_host(group_minima(backend(groups), backend(values), 10)), expected)


def test_a_huge_group_costs_the_others_no_digits(backend, rng):
    for count in (0, 1, 2, 301):
        labels = rng.choice([0, 1, 3, 4], count)
        weights = rng.random(count) * np.where(labels == 0, 1e40, 1)
        expected = [math.fsum(weights[labels == label]) for label in range(6)]
        found = count_labels(backend(labels), 6, backend(weights))
        assert_allclose(to_host(found), expected, rtol=1e-14)


def test_sums_so_far_begin_at_zero(backend):
    assert to_host(sums_so_far(backend(np.array([1.0, 2.0, 4.0])))).tolist() == [0, 1, 3, 7]


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from([0.0, 1.0, -1.7e9]))
def test_rows_are_sorted_to_the_last_bit(values, offset):
    close = offset + np.spacing(offset) * np.random.default_rng(0).integers(-9, 9, len(values))
    table = np.array([values, close])
    ordered, order = operations.sort_each_row(table)
    assert_array_equal(order, np.argsort(table, axis=1, stable=True))
    assert_array_equal(ordered, np.sort(table, axis=1))


def test_long_rows_of_mostly_zeros_sort_stably(rng):
    table = rng.integers(-2, 3, (3, 5000)) * (rng.random((3, 5000)) < 0.1) * 1.0
    table[1], table[2, ::99] = 0.0, np.inf
    ordered, order = operations.sort_each_row(table)
    assert_array_equal(order, table.argsort(axis=1, stable=True))
    assert_array_equal(ordered, np.sort(table, axis=1))


@pytest.mark.parametrize("shape", [(300_000,), (100_000, 3)])
@pytest.mark.parametrize("wanted", [(200_001,), (70_000, 2)])
def test_many_lookups_are_shared_between_threads(rng, shape, wanted):
    table, indices = rng.random(shape)[::-1], rng.integers(-1, shape[0], size=wanted)
    with covey.config(threads=3):
        assert_array_equal(operations.lookup(table, indices), table[indices], strict=True)


@given(
    names=st.lists(st.text(max_size=4), min_size=1, max_size=9),
    numbered=st.sampled_from([0, 5000]),
    order=st.sampled_from("<>"),
)
def test_many_texts_get_the_codes_of_their_sorted_order(names, numbered, order):
    names = np.array([*names, *map(str, range(numbered))])
    labels = np.random.default_rng(0).choice(names, 8000).astype(names.dtype.newbyteorder(order))
    expected = np.unique(labels[::2], return_inverse=True)
    np.testing.assert_equal(encode_labels(labels[::2], "y"), expected)
