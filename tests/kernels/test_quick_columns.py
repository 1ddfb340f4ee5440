"""The CPU tier's quicker ways to read and sort a table's columns."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from covey.kernels import (
    _splits,
    linear_map,
)
from covey.linear import LinearRegression
from covey.tree import DecisionTreeRegressor


@pytest.mark.parametrize("outputs", [1, 3, 5])
def test_a_row_s_linear_score_depends_on_that_row_alone(rng, outputs):
    X, terms = rng.normal(size=(2101, 70)), (rng.normal(size=(70, outputs)), np.ones(outputs))
    whole = linear_map(X, *terms)
    assert_allclose(whole, X @ terms[0] + 1, atol=1e-12)
    for part in (X[5:], np.asfortranarray(X)[5:], np.asfortranarray(X[5:])):
        assert_array_equal(linear_map(part, *terms), whole[5:])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("view", [np.s_[7:], np.s_[::3, 1::2], np.s_[::-1], np.s_[5:6, ::-1]])
def test_slices_are_read_where_they_lie(rng, order, view):
    X = np.asarray(rng.normal(size=(200, 6)), order=order)[view]
    y = rng.normal(size=len(X))
    line = LinearRegression().fit(X, y)
    assert_array_equal(line.predict(X), line.predict(np.array(X, order="C")))
    tree = DecisionTreeRegressor().fit(X, y)
    assert_allclose(tree.predict(X), y)
    X[-1, 2] = np.inf
    with pytest.raises(ValueError, match=f"infinity at row {len(X) - 1}, column 'x2'"):
        tree.predict(X)


@given(
    seed=st.integers(0, 999),
    rows=st.sampled_from([3, 70, 4099]),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_columns_of_few_values_are_sorted_stably(seed, rows, dtype):
    rng = np.random.default_rng(seed)
    levels = rng.permutation([0.0, -0.0, np.nan, *rng.normal(size=297) * 10.0 ** (seed % 9)])
    X = levels.astype(dtype)[rng.integers([1, 2, 5, 254, 256, 257, 300], size=(rows, 7))]
    X[-1, 1] = levels[seed % 3]  # a third value may come only at the very end
    with mock.patch.object(_splits, "_CELLS_TO_TALLY", 0):
        (part,) = _splits.SortedColumns.of(X, np.zeros(7, bool), 2).parts
    filled = np.where(np.isnan(X), np.inf, X).T
    assert_array_equal(part.rows, filled.argsort(axis=1, stable=True))
    assert_array_equal(part.values, np.sort(filled, axis=1))
