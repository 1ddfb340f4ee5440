"""Labels and seeds by the CPU tier's quicker ways are those of the general ways."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import oracle
from support.data import HARD, blobs
from support.strategies import DTYPES, KINDS, SEEDS

import covey
from covey.cluster import KMeans, KMedoids
from covey.kernels import (
    Metric,
    _cpu,
    _savings,
    bind,
    checked_labels,
    distance_matrix,
    knn,
)
from covey.kernels._cpu.broadside import nearest_broadside
from covey.kernels._cpu.margins import Margins
from covey.kernels._screens import screens_for


@settings(max_examples=40)
@given(
    seed=SEEDS,
    kind=KINDS,
    dtype=DTYPES,
    columns=st.sampled_from([2, 14, 32, 45]),
    k=st.integers(2, 32),
)
def test_labels_from_rows_as_they_are_stored(seed, kind, dtype, columns, k):
    X = HARD[kind](np.random.default_rng(seed), 1100, columns).astype(dtype)
    model = KMeans(1).fit(X[:1])
    model.cluster_centers_ = X[:k]
    assert_array_equal(model.predict(X), knn(X, X[:k], 1)[1][:, 0])
    model.cluster_centers_ = wider = X[:k] * (
        1 + np.random.default_rng(seed).normal(size=(k, 1)) * 1e-8
    )
    assert_array_equal(model.predict(X), knn(X, wider, 1)[1][:, 0])


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_those_rows_are_still_checked(rng, value):
    model, X = KMeans(2, random_state=0).fit(blobs(rng, 50, 9)), blobs(rng, 2000, 9)
    X[700, 8] = value
    with pytest.raises(ValueError, match=r"row 700, column 8|1e\+200"):
        model.predict(X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "precomputed"])
def test_seeds_are_the_same_from_a_table_of_all_distances(rng, monkeypatch, metric):
    X, weights = blobs(rng, 301, 9), rng.integers(3, size=301)
    X = rng.random((301, 301)) * (1 - np.eye(301)) if metric == "precomputed" else X
    found = []
    monkeypatch.delattr(_cpu, "Contest")
    for most in (0, 301):
        monkeypatch.setattr(_savings, "_MOST_TABLED", most)
        found.append(KMedoids(25, metric, max_iter=0, random_state=0).fit(X).medoid_indices_)
        if metric in ("euclidean", "cosine"):
            model = KMeans(25, max_iter=1, metric=metric, random_state=0)
            found[-1] = np.c_[found[-1], model.fit(X, sample_weight=weights).cluster_centers_]
    assert_array_equal(*found)


@settings(max_examples=40)
@given(
    st.integers(0, 999),
    st.sampled_from(["sqeuclidean", "euclidean", "cosine"]),
    st.sampled_from([2, 7, 40]),
    st.sampled_from([5, 61, 300]),
    st.booleans(),
)
def test_margins_serve_for_any_later_centres(seed, metric, d, k, product):
    """The centres creep, jump, merge, leave the screen's range and come back."""
    rng = np.random.default_rng(seed)
    X = blobs(rng, 1003, d, centers=12)
    X[3], X[4], X[5] = 1e5 * X[3], 0, X[6]
    rows, centers = bind(X, Metric.parse(metric, d, w=rng.random(d))), X[-k:]
    screen, out = screens_for(rows, 0.0)[not product], np.empty(len(X), np.int32)
    margins = Margins(screen, rows, rows[-k:], rng.integers(-1, k, len(X)))
    for step in range(9):
        centers = centers + rng.normal(size=(k, d)) * rng.choice([0, 1e-3, 0.05], (k, 1))
        some = rng.integers(k, size=2)
        centers[some] = [X[rng.integers(len(X))], centers[some[0]], X[3], X[4]][step % 4]
        points = bind(centers, rows.metric)
        margins.label(points, 1, out)
        expected = distance_matrix(rows, points, np.float64).argmin(axis=1)
        assert_array_equal(out[out >= 0], expected[out >= 0])
        plain, encoded = np.empty_like(out), [_cpu.encode(screen, each) for each in (rows, points)]
        _cpu.nearest(screen, *encoded, screen.bounds(encoded[0], encoded[1].error), plain)
        assert (out >= 0)[plain >= 0].all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_margins_spare_most_pairs_and_change_no_bit_of_a_fit(rng, monkeypatch, metric):
    X, costs, label = blobs(rng, 6000, 24, centers=40), [], Margins.label
    model = KMeans(200, init=X[:200], metric=metric, tol=0)
    monkeypatch.setattr(Margins, "label", lambda *a: costs.append(label(*a)) or costs[-1])
    found = model.fit(X).cluster_centers_, model.labels_, model.n_iter_
    assert costs[0] > 1 > 0.3 > costs[-1]
    monkeypatch.setattr(Margins, "bytes_for", lambda *_: None)
    np.testing.assert_equal((model.fit(X).cluster_centers_, model.labels_, model.n_iter_), found)


def test_rows_go_to_the_first_copy_of_a_centre(rng):
    distinct = blobs(rng, 30, 24)
    X, centers = (distinct[rng.integers(30, size=n)] for n in (20_000, 100))
    expected = oracle.distances(X, centers).argmin(axis=1)
    assert_array_equal(covey.kernels.assign(X, centers)[1], expected)


@settings(max_examples=150)
@given(SEEDS, KINDS, DTYPES, st.integers(8, 140), st.integers(2, 40), st.integers(-20, 20))
def test_wide_rows_get_the_definition_s_labels_and_distances(seed, kind, dtype, columns, k, scale):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, 203, columns)
    X = (X * 2.0 ** (3 * scale) if dtype == "f8" else X).astype(dtype)
    rows = bind(X, Metric(["euclidean", "sqeuclidean"][seed % 2], X.shape[1]))
    picked = rows[rng.integers(len(X), size=k)].float64()
    centers = bind(picked if seed % 3 else (picked + picked[::-1] * 2) / 3, rows.metric)
    D, distances = distance_matrix(rows, centers, np.float64), np.empty(len(X))
    labels = nearest_broadside(rows.values, centers, distances=distances)
    assert_array_equal(labels[labels >= 0], D.argmin(axis=1)[labels >= 0])
    assert_array_equal(distances[labels >= 0], D.min(axis=1)[labels >= 0])


@pytest.mark.parametrize("offset", [0, 1e4])
def test_wide_rows_are_all_labelled_as_they_are_stored_even_where_they_tie(rng, offset):
    X = (rng.random((2001, 300)) < 0.03).astype("f4") + np.float32(offset)
    labels = nearest_broadside(X, bind(X[:10], Metric("sqeuclidean", 300)))
    assert_array_equal(labels, oracle.distances(X, X[:10]).argmin(axis=1))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_wide_rows_are_still_checked(rng, value):
    X = rng.normal(size=(2001, 203))
    model = KMeans(20, random_state=0, max_iter=1).fit(X)
    X[2000, 202] = value
    with pytest.raises(ValueError, match=r"row 2,?000"):
        model.predict(X)


@settings(max_examples=40)
@given(
    seed=SEEDS,
    kind=st.sampled_from(list(HARD)),
    d=st.sampled_from([3, 40, 130]),
    k=st.sampled_from([2, 20, 45, 100, 200]),
)
def test_float64_rows_as_stored_get_the_definition_s_labels(seed, kind, d, k):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, 2000, d).astype(float)
    centers = X[rng.integers(len(X), size=k)]
    expected = oracle.distances(X, centers).argmin(axis=1)
    points = bind(centers, Metric("euclidean", X.shape[1]))
    settled = _cpu.nearest_unencoded(X, points)
    assert_array_equal(settled[settled >= 0], expected[settled >= 0])
    assert_array_equal(checked_labels(X, points, lambda some: bind(some, points.metric)), expected)
