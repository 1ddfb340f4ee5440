"""Gower's metric on every tier, and the estimators on mixed tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support import oracle, reference, tables

from covey import cluster, metrics, neighbors, outliers
from covey._frames import learn_table
from covey.kernels import (
    Metric,
    Proximity,
    Rows,
    Screened,
    assign,
    distance_matrix,
    joined,
    knn,
    pairwise_distances,
    swap_costs,
    within_radius,
)
from covey.kernels import neighbors as neighbors_of
from covey.kernels._mixture import Mixture


def gower(X, nominal, w):
    gaps = np.abs(X[:, None] - X)
    ranges = np.nanmax(gaps, axis=(0, 1), initial=0)
    parts = np.where(nominal, gaps > 0, gaps / np.where(ranges > 0, ranges, 1))
    shared, empty = ~np.isnan(gaps) @ w, ~np.isnan(X) @ w == 0
    means = np.where(np.isnan(gaps), 0, parts) @ w / np.where(shared > 0, shared, 1)
    return np.where(shared > 0, means, ~(empty[:, None] & empty))


@settings(max_examples=6)
@given(st.integers(0, 99), st.sampled_from([3, 70]), st.sampled_from([0, 0.4]))
def test_every_tier_against_the_definition(backend, seed, d, gaps):
    rng, nominal = np.random.default_rng(seed), np.arange(d) % 3 == 1
    X = np.where(nominal, rng.integers(3, size=(21, d)), 1.7e9 + rng.normal(size=(21, d)))
    X[rng.random(X.shape) < gaps], X[5], w = np.nan, X[4], np.r_[1, rng.integers(0, 3, d - 1)]
    search = neighbors.NearestNeighbors(
        21, metric="gower", metric_params={"w": w, "categorical": nominal}
    )
    found = backend.get(search.fit(backend(X)).kneighbors(backend(X)))
    oracle.assert_neighbors(found, gower(X, nominal, w), exact_ties=False)
    assert_array_equal(found, search.fit(X).kneighbors(X))
    plain = gower(X, False, np.ones(d))
    oracle.assert_close(backend.get(pairwise_distances(backend(X), metric="gower")), plain)
    assert_allclose(
        backend.get(swap_costs(backend(X), [0, 1], metric="gower")),
        oracle.swap_costs(plain, [0, 1]),
        atol=1e-12,
    )


def scattered(rng, n, d, gaps):
    """Every third column is of categories, the fifth is constant, and the sixth is empty."""
    X = 1.7e9 + rng.integers(40, size=(n, 1)) + rng.normal(size=(n, d)).round(1)
    X[:, 1::3], X[:, 4:5], X[:, 5:6] = rng.integers(4, size=X[:, 1::3].shape), 7, np.nan
    return np.where(rng.random(X.shape) < gaps, np.nan, X)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 99),
    d=st.sampled_from([1, 3, 6, 9]),
    gaps=st.sampled_from([0, 0.01, 0.5]),
    k=st.sampled_from([1, 4, 20]),
)
def test_boxes_exclude_no_neighbour(seed, d, gaps, k):
    rng = np.random.default_rng(seed)
    X, new = scattered(rng, 700, d, gaps), scattered(rng, 100, d, 0.2)
    new[::5] += 60  # out of range, or of an unseen category
    w, categorical = np.r_[0.5, rng.integers(0, 3, d - 1)], np.arange(d) % 3 == 1
    values, mixture = Mixture.learn(X, w, categorical)
    metric = Metric("gower", d, mixture=mixture)
    rows = Rows(values, metric)
    queries = Rows(np.vstack([mixture.encode(new, "the test"), values[:60]]), metric)
    D, points = distance_matrix(queries, rows, np.float64), Screened(rows)
    tree = points.plant_tree(points.exact, thin=bool(seed % 2))
    assert tree.axes == d

    distances, ids = neighbors_of(queries, points, k, np.float64)
    assert_array_equal(ids, np.argsort(D, stable=True)[:, :k])
    assert_array_equal(distances, np.sort(D)[:, :k])
    radius = float(np.quantile(D, 0.01, method="lower"))
    _, within, _ = joined(within_radius(queries, points, radius, np.float64))
    assert_array_equal(within, np.nonzero(radius >= D)[1])

    own = distance_matrix(rows, rows, np.float64)
    near, expected = Proximity(rows), Proximity(Rows(own, Metric("precomputed", len(own))))
    assert_array_equal(core := near.crowded(radius, 5), (own <= radius).sum(axis=1) >= 5)
    assert_array_equal(near.chains(radius, core), expected.chains(radius, core))
    assert_array_equal(*(np.sort(each.spanning_tree()[2]) for each in (near, expected)))


@reference.cases("dissimilarity", lambda case: case["params"]["metric"] == "gower")
def test_equals_daisy(case):
    D = pairwise_distances(reference.typed_table(case)[0], metric="gower")
    assert_allclose(D[:10], case["expected"]["first_rows"], rtol=1e-12)
    assert D.sum() / 2 == pytest.approx(case["expected"]["sum_over_pairs"], rel=1e-12)


MODELS = [
    (cluster.KMedoids(3, method="pam"), "labels_"),
    (cluster.KMedoids(3, method="alternate", init=[0, 1, 2]), "labels_"),
    (cluster.DBSCAN(0.12), "labels_"),
    (cluster.GraphClustering(n_neighbors=3), "labels_"),
    (cluster.AgglomerativeClustering(4, linkage="average"), "distances_"),
    (cluster.AgglomerativeClustering(4, linkage="single"), "distances_"),
    (cluster.DivisiveClustering(4), "labels_"),
    (outliers.KNNOutliers(), "outlier_scores_"),
    (outliers.LocalOutlierFactor(), "outlier_scores_"),
    (neighbors.KNeighborsRegressor("auto"), "k_scores_"),
]


@pytest.mark.parametrize(("model", "result"), MODELS, ids=lambda value: str(value)[:40])
def test_estimators_give_what_the_matrix_would(rng, model, result):
    frame, y = tables.mixed(rng, 120, gaps=0.05)
    table, w = learn_table(frame), np.array([3.0, 1, 1, 1, 1, 1])
    ours = clone(model).set_params(metric="gower", metric_params={"w": {"age": 3}}).fit(frame, y)
    D = gower(table.values, table.schema.nominal, w)
    theirs = clone(model).set_params(metric="precomputed").fit(D, y)
    assert_allclose(getattr(ours, result), getattr(theirs, result), rtol=1e-9)
    assert_allclose(ours.predict(pl.from_pandas(frame.iloc[:9, ::-1])), theirs.predict(D[:9]))
    labels = np.arange(120) % 3
    expected = metrics.silhouette_score(D, labels, metric="precomputed")
    assert metrics.silhouette_score(frame, labels, metric="gower", w=w) == pytest.approx(expected)


def test_new_rows_are_measured_on_the_training_ranges():
    sizes = pd.Categorical(["S", "L"], ["S", "M", "L"], ordered=True)
    train = pd.DataFrame({"x": [0, 10], "city": ["a", "b"], "size": sizes, "same": 5})
    new = pd.DataFrame({"x": [30], "city": ["unseen"], "size": ["XXL"], "same": [9]})
    model = outliers.KNNOutliers(1, metric="gower").fit(train)
    assert model.outlier_score(new) == pytest.approx((2 + 1 + 1) / 3)
    assert_allclose(model.explain(new), [[0.5, 0.25, 0, 0.25]])


def test_two_tables_share_their_ranges_and_match_by_name(rng):
    frame, _ = tables.mixed(rng, 40)
    D, few = pairwise_distances(frame, metric="gower"), frame.iloc[:3, ::-1]
    assert_allclose(pairwise_distances(frame, few, metric="gower"), D[:, :3])
    assert_allclose(knn(few, frame, 2, metric="gower")[0], np.sort(D[:3])[:, :2])
    numbers = pd.DataFrame({"a": [0, 5], "b": [9, 0]})
    assert assign(numbers, numbers[["b", "a"]])[1].tolist() == [0, 1]
