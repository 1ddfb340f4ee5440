import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import tables
from support.backends import QUICK

from covey._frames import learn_table
from covey.impute import ClusterImputer, KNNImputer
from covey.kernels import pairwise_distances


@pytest.mark.backends(*QUICK)
def test_neighbours_are_those_that_have_the_column(backend, rng):
    X = np.where(rng.random((40, 4)) < 0.2, np.nan, rng.normal(size=(40, 4)))
    D, expected = pairwise_distances(X, metric="gower"), X.copy()
    for row, column in np.argwhere(np.isnan(X)):
        values = X[np.argsort(D[row], stable=True), column]
        expected[row, column] = values[~np.isnan(values)][:3].mean()
    assert_allclose(backend.get(KNNImputer(3).fit_transform(backend(X))), expected)


@pytest.mark.parametrize("imputer", [KNNImputer(), ClusterImputer(3)], ids=repr)
@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.copy,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.set_axis([7] * len(frame)).assign(
            joined=lambda f: f.joined.dt.tz_localize("Asia/Tokyo")
        ),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).with_columns(
            pl.col("joined").dt.date(), pl.col("age").cast(int)
        ),
        lambda frame: pa.Table.from_pandas(frame.drop(columns="size; --")),
    ],
    ids=["pandas", "nullable", "index and zone", "polars", "dates", "arrow"],
)
def test_only_gaps_change_and_the_type_is_kept(rng, imputer, convert):
    X = convert(tables.mixed(rng, 90)[0])
    before, filled = learn_table(X), imputer.fit_transform(X)
    after, gaps = learn_table(filled), np.isnan(before.values)
    assert (type(filled), after.schema) == (type(X), before.schema)
    assert not np.isnan(after.values).any()
    assert_array_equal(after.values[~gaps], before.values[~gaps])
    assert_array_equal(learn_table(X).values, before.values)


@pytest.mark.parametrize("imputer", [KNNImputer(3), ClusterImputer(2)], ids=repr)
@pytest.mark.parametrize("library", [pd, pl])
def test_new_rows_get_their_groups_values(imputer, library):
    days = [datetime.datetime(2020, 1, day) for day in (1, 2, 3, 21, 22, 23)]
    train = {
        "x": [0, 1, 2, 50, 51, 52],
        "kind": list("aabccc"),
        "n": [1, 2, 6, 9, 9, 9],
        "on": days,
    }
    new = library.DataFrame({"n": [None] * 2, "kind": [None] * 2, "x": [1, 51], "on": [None] * 2})
    filled = imputer.fit(library.DataFrame(train)).transform(new)
    assert [filled[name].to_list() for name in ("n", "kind", "on")] == [
        [3, 9],
        ["a", "c"],
        days[1::3],
    ]


def test_an_empty_column_is_named():
    with pytest.raises(ValueError, match="'b' has no value"):
        KNNImputer().fit(pd.DataFrame({"a": [1, 2], "b": np.nan}))


@pytest.mark.parametrize("missing", [0.02, 0.3, 0.85])
@pytest.mark.parametrize("k", [1, 4, 500])
def test_each_gap_gets_the_mean_of_its_nearest_donors(rng, missing, k):
    X = np.where(rng.random((150, 40)) < missing, np.nan, rng.integers(4, size=(150, 40)))
    order = pairwise_distances(X, metric="gower").argsort(axis=1, stable=True)
    expected = X.copy()
    for row, column in np.argwhere(np.isnan(X)):
        cells = X[order[row], column]
        expected[row, column] = cells[~np.isnan(cells)][:k].mean()
    np.testing.assert_allclose(KNNImputer(k).fit_transform(X), expected, atol=1e-14)
