"""Parquet and .npy files that come in several batches."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import oracle, tables
from support.data import blobs

import covey as library
from covey._backend import scratch
from covey.cli import job
from covey.io import batches


@pytest.fixture
def in_batches(monkeypatch):
    """Until it is called, a small file is one batch."""

    def begin():
        monkeypatch.setattr(batches, "_BATCH_CELLS", 1)
        monkeypatch.setattr(batches, "_LEAST_ROWS", 100)
        monkeypatch.setattr(scratch, "_SMALL_BYTES", 0)

    return begin


@pytest.fixture
def sampled(in_batches, monkeypatch):
    in_batches()
    for name, value in {"_LARGE_CELLS": 1, "_SAMPLE_CELLS": 1, "_LEAST_SAMPLE": 300}.items():
        monkeypatch.setattr(job, name, value)


def untidy(rng):
    frame = pd.DataFrame(blobs(rng, 650, 3), columns=list("abc"))
    frame.iloc[:110, 1], frame.iloc[400, 0] = np.nan, np.inf
    return frame.assign(id=range(650), same=1.5, word="x", rare=frame.a.where(frame.index > 600))


@pytest.mark.parametrize("method", ["kmeans", "minibatch", "fuzzy", "clara", "ward"])
@pytest.mark.parametrize("name", ["in.parquet", "in.npy", "gap.npy", "written.parquet"])
def test_clusters_and_predictions_do_not_depend_on_batches(covey, in_batches, rng, method, name):
    frame = untidy(rng)
    frame.to_parquet("in.parquet")
    frame.assign(c=[f"{v:.3f}".replace(".", ",") for v in frame.c]).to_parquet("written.parquet")
    np.save("in.npy", X := blobs(rng, 650, 3).astype("f4"))
    np.save("gap.npy", np.r_[X[:300], [[0, np.nan, 0]], X[300:], X.sum(0, "f8", keepdims=True)])
    fit = "cluster", name, "-k3", "--method", method, "--starts", 1, "-o", "out.csv", "--save", "m"
    whole = covey(*fit)
    assert whole.error is None
    in_batches()
    assert covey(*fit, "--memory", "10KB") == whole
    predicted = covey("predict", "m", name, "-o", "out.csv", "--memory", "10KB")
    assert predicted.labels[:-1] == whole.labels[:-1]
    assert name != "in.parquet" or "passed over rows 1, 2" in predicted.summary


def test_all_rows_get_a_segment(covey, sampled, rng):
    truth = rng.integers(2, size=900)
    frame = pd.DataFrame(
        {"x": rng.normal(size=900) + 12 * truth, "kind": np.array(["a", "b"])[truth]}
    )
    frame.iloc[100:200] = None
    frame.to_parquet("in.parquet")
    outcome = covey("cluster", "in.parquet", "-o", "out.parquet", "--report", "page.html")
    assert "sample of 300 of the 900 rows" in outcome.summary
    found = pd.read_parquet("out.parquet")
    assert found.cluster.isna().equals(frame.x.isna())
    assert library.metrics.adjusted_rand_score(found.cluster.dropna(), frame.kind.dropna()) == 1


def test_outliers_are_found_outside_the_sample(covey, sampled, rng):
    X, planted = rng.normal(size=(2000, 3)), [5, 777, 1999]
    X[planted, [0, 1, 2]] = 30, 50, 40
    np.save("in.npy", X)
    outcome = covey("outliers", "in.npy", "--contamination", 0.0015, "-o", "out.parquet", "--json")
    worst = json.loads(outcome.summary)["worst"]
    assert sorted((w["row"], w["column"]) for w in worst) == [
        (6, "column1"),
        (778, "column2"),
        (2000, "column3"),
    ]
    assert np.flatnonzero(pd.read_parquet("out.parquet").outlier).tolist() == planted


def test_least_squares_learns_from_every_row_that_is_not_held_out(covey, sampled, rng):
    frame = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["a", "b"])
    frame["y"] = (3 * frame.a - frame.b + rng.normal(size=2000)).where(frame.index != 1500)
    frame.to_parquet("in.parquet")
    assert (
        covey("regress", "in.parquet", "-t", "y", "--model", "linear", "-o", "out.parquet").error
        is None
    )
    found = pd.read_parquet("out.parquet")
    train, design = found.split == "train", np.c_[np.ones(2000), frame.a, frame.b]
    assert train.sum() in (1879, 1880)
    assert_allclose(
        found.predicted, design @ np.linalg.lstsq(design[train], frame.y[train])[0], atol=1e-5
    )


def test_all_rows_get_a_class(covey, sampled, rng):
    frame, amount = tables.mixed(rng, 900)
    frame.assign(y=tables.labelled(amount)).to_parquet("in.parquet")
    assert covey("classify", "in.parquet", "-t", "y", "-o", "out.xlsx", "--save", "m").error is None
    found = pd.read_excel("out.xlsx", engine="openpyxl")
    assert found.split.count() == 300
    assert_array_equal(found.predicted, library.load("m").predict(frame))
    assert covey("classify", "in.parquet", "-t", "y", "-o", "out.csv", "--all-rows").error is None
    assert pd.read_csv("out.csv").split.count() == 900


@pytest.mark.parametrize("several", [False, True])
def test_neighbours_are_numbered_as_the_file_s_rows(covey, in_batches, rng, several):
    frame = untidy(rng)
    frame.to_parquet("in.parquet")
    frame[-5:].to_csv("new.csv", index=False)
    if several:
        in_batches()
    rows = np.flatnonzero(np.isfinite(frame[list("abc")]).all(axis=1))
    X = frame[list("abc")].to_numpy()[rows]
    D = oracle.distances(X, X, "manhattan")
    search = (
        "neighbors",
        "in.parquet",
        "-k2",
        "--metric",
        "manhattan",
        "--no-standardize",
        "-o",
        "out.csv",
    )
    assert covey(*search, "--save", "m").error is None
    found = pd.read_csv("out.csv").dropna(subset="neighbor 1")
    assert_array_equal(found[["neighbor 1", "neighbor 2"]], rows[D.argsort()[:, 1:3]] + 1)
    assert_allclose(found["distance 2"], np.sort(D)[:, 2])
    queried = covey(*search, "--queries", "new.csv").rows
    assert [row[-4] for row in queried[1:]] == ["646", "647", "648", "649", "650"]
    assert covey("predict", "m", "new.csv", "-o", "out.csv").rows == queried


def test_columns_without_names_must_not_have_shifted(covey, rng):
    X = blobs(rng, 60, 4)
    for name, rows in {"in": X, "own": X[:, 1:], "wider": np.c_[range(60), X]}.items():
        np.save(f"{name}.npy", rows)
    fitted = covey(
        "cluster", "in.npy", "-k3", "--exclude", "column1", "-o", "out.csv", "--save", "m"
    )
    for name in ("in.npy", "own.npy"):
        assert covey("predict", "m", name, "-o", "out.csv").labels == fitted.labels
    assert "model's 3, in order, or all 4" in covey("predict", "m", "wider.npy").error
    assert (
        "model's 4, in order. It has 5"
        in covey("neighbors", "in.npy", "--queries", "wider.npy").error
    )


def test_a_pandas_index_comes_back_as_one(covey, rng):
    frame = pd.DataFrame(blobs(rng, 30, 2), rng.permutation(30), ["a", "b"])
    frame.to_parquet("in.parquet")
    assert covey("cluster", "in.parquet", "-k2", "-o", "out.parquet").error is None
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").drop(columns="cluster"), frame)
