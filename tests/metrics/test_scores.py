import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn import metrics as sklearn
from support import oracle
from support.backends import QUICK
from support.data import HARD, blobs

import covey
from covey import metrics
from covey.kernels import Metric, _diameter, _scatter_sums, bind, distance_matrix

quick = pytest.mark.backends(*QUICK)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_scores_from_all_pairs(backend, rng, metric):
    X, labels = blobs(rng, 50, 3), rng.choice([3, 5, 9], 50)
    labels[0] = 11
    D = oracle.distances(X, X, metric.replace("precomputed", "manhattan"))
    given_ = backend(D if metric == "precomputed" else X), backend(labels)
    expected = sklearn.silhouette_samples(D, labels, metric="precomputed")
    assert_allclose(backend.get(metrics.silhouette_samples(*given_, metric=metric)), expected)
    assert metrics.silhouette_score(*given_, metric=metric) == pytest.approx(expected.mean())

    found = metrics.cluster_distances(*given_, metric=metric)
    groups = [labels == label for label in found.clusters]
    assert found.clusters.tolist() == [3, 5, 9, 11]
    for (i, one), (j, two) in itertools.product(enumerate(groups), repeat=2):
        pairs = np.outer(one, two) & ~np.eye(50, dtype=bool)
        assert found.inter[i, j] == pytest.approx(D[pairs].mean() if pairs.any() else 0)
    assert_array_equal(found.intra, found.inter.diagonal())
    assert_allclose(found.diameter, [D[np.ix_(group, group)].max() for group in groups])
    assert_allclose(found.separation, [D[np.ix_(group, ~group)].min() for group in groups])
    dunn = metrics.dunn_index(*given_, metric=metric)
    assert dunn == (found.separation.min() / found.diameter.max(), False)


def silhouettes_from(D, labels):
    return sklearn.silhouette_samples(D * (1 - np.eye(len(D))), labels, metric="precomputed")


@given(
    seed=st.integers(0, 9999),
    kind=st.sampled_from(list(HARD)),
    metric=st.sampled_from(["sqeuclidean", "cosine"]),
    columns=st.sampled_from([2, 5, 40]),
    groups=st.integers(2, 30),
    dtype=st.sampled_from("fd"),
)
def test_silhouettes_from_means_and_scatter(seed, kind, metric, columns, groups, dtype):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, 150, columns).astype(dtype)
    w = rng.integers(1, 4, X.shape[1]) if seed % 3 == 0 else None
    labels = X[:, 0].argsort().argsort() * groups // 150 if seed % 2 else np.arange(150) % groups
    rows = bind(X, Metric.parse(metric, X.shape[1], w=w))
    D = distance_matrix(rows, rows, np.float64)
    with mock.patch.object(_scatter_sums, "_HOST_CELLS", 1):
        found = metrics.silhouette_samples(X, labels, metric=metric, w=w)
    # A unit row's rounding is in the definition too, and shows beside a short chord.
    shortest = D[D > 0].min(initial=1) if metric == "cosine" else 1
    assert_allclose(found, silhouettes_from(D, labels), 0, 1e-12 + 1e-15 / shortest**0.5)


@quick
@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
def test_silhouettes_of_copies_parallel_rows_and_zeros(backend, metric):
    X = np.repeat([[0.1, 0.7, 0.3], [0.3, 2.1, 0.9], [0, 0, 0], [0, 0, 0], [5, 0.1, 0]], 7, axis=0)
    found = metrics.silhouette_samples(backend(X), np.arange(35) // 7, metric=metric)
    first = float(metric == "sqeuclidean")
    assert_array_equal(backend.get(found), np.repeat([first, first, 0, 0, 1], 7))


def test_silhouettes_from_scatter_are_the_same_under_any_budget(rng):
    X, labels = blobs(rng, 30_000, 40), rng.integers(50, size=30_000)
    with covey.config(memory="1MB", threads=1):
        expected = metrics.silhouette_samples(X, labels, metric="cosine")
    assert_array_equal(metrics.silhouette_samples(X, labels, metric="cosine"), expected)


@given(
    seed=st.integers(0, 9999),
    kind=st.sampled_from(list(HARD)),
    metric=st.sampled_from(["euclidean", "sqeuclidean", "cosine", "manhattan", "haversine"]),
    columns=st.sampled_from([1, 2, 9]),
    n=st.sampled_from([2, 33, 400]),
)
def test_a_diameter_from_the_outermost_rows_is_that_of_all(seed, kind, metric, columns, n):
    X = HARD[kind](np.random.default_rng(seed), n, columns)
    X = np.sin(X[:, [0, -1]]) * [1.5, 3] if metric == "haversine" else X
    rows = bind(X, Metric.parse(metric, X.shape[1]))
    with mock.patch.object(_diameter, "_CALLS_TO_SORT", 0), covey.config(memory="20KB"):
        assert _diameter.diameter(rows) == distance_matrix(rows, rows, np.float64).max()


def test_a_diameter_on_every_tier(backend, rng, monkeypatch):
    monkeypatch.setattr(_diameter, "_CALLS_TO_SORT", 0)
    X = rng.normal(size=(90, 3))
    found = metrics.cluster_distances(backend(X), np.zeros(90, int)).diameter
    assert_allclose(found, [oracle.distances(X, X).max()], 1e-14)


def test_scores_from_the_means(backend, rng):
    X, labels = blobs(rng, 60, 3), rng.integers(4, size=60)
    given_ = backend(X), backend(labels)
    for name in ("calinski_harabasz_score", "davies_bouldin_score"):
        assert getattr(metrics, name)(*given_) == pytest.approx(getattr(sklearn, name)(X, labels))
    D = oracle.distances(X, [X[labels == label].mean(0) for label in range(4)])
    own, other = D[range(60), labels], np.where(np.eye(4)[labels], np.inf, D).min(1)
    sums = metrics.sums_of_squares(*given_)
    assert_allclose([sums.within, sums.total], [own @ own, 60 * X.var(0).sum()])
    assert_allclose(sums.per_cluster, np.bincount(labels, own**2))
    expected = (other - own) / np.maximum(own, other)
    assert_allclose(backend.get(metrics.prototype_silhouette_samples(*given_)), expected)
    assert metrics.prototype_silhouette_score(*given_) == pytest.approx(expected.mean())


@quick
def test_large_offset(backend):
    X, labels = backend(np.c_[1.7e9 + np.arange(100.0), np.zeros((100, 15))]), np.arange(100) // 10
    assert metrics.silhouette_score(X, labels) == pytest.approx(0.4946832307, abs=1e-10)
    assert metrics.sums_of_squares(X, labels)[:2] == (825, 82500)
    assert metrics.davies_bouldin_score(X, labels) == 0.5


@quick
def test_lone_members_and_noise(backend):
    X = backend([[0.0], [2], [9], [30]])
    assert_allclose(backend.get(metrics.silhouette_samples(X, [4, 4, 7, 9])), [7 / 9, 5 / 7, 0, 0])
    X, labels = backend([[0.0], [2], [9], [11], [-30], [50]]), [0, 0, 1, 1, -1, -1]
    for score in (
        metrics.silhouette_score,
        metrics.davies_bouldin_score,
        metrics.dunn_index,
        metrics.calinski_harabasz_score,
    ):
        assert score(X, labels) == score(X[:4, :], labels[:4])
        assert score(X, labels, noise="cluster") == pytest.approx(score(X, [1, 1, 2, 2, 0, 0]))
        assert score(X, labels, noise="singletons") == score(X, [0, 0, 1, 1, 2, 3])
    assert np.isnan(backend.get(metrics.silhouette_samples(X, labels))).tolist() == [
        0,
        0,
        0,
        0,
        1,
        1,
    ]


def test_clusters_of_copies():
    X = [[0], [0], [5], [5]]
    assert metrics.dunn_index(X, [0, 0, 1, 1]) == (np.inf, True)
    assert metrics.calinski_harabasz_score(X, [0, 0, 1, 1]) == np.inf
    assert metrics.davies_bouldin_score(X, [0, 1, 0, 1]) == np.inf
    assert metrics.silhouette_score([[1]] * 4, [0, 0, 1, 1]) == 0


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(-1, 3)), min_size=1, max_size=40))
def test_external_scores(pairs):
    truth, found = map(list, zip(*pairs, strict=True))
    for name in ("rand_score", "adjusted_rand_score", "normalized_mutual_info_score"):
        assert getattr(metrics, name)(truth, found) == pytest.approx(
            getattr(sklearn, name)(truth, found), abs=1e-12
        )
    table = sklearn.cluster.contingency_matrix(truth, found)
    assert_array_equal(metrics.contingency_matrix(truth, found), table)
    assert metrics.purity_score(truth, found) == table.max(0).sum() / len(pairs)
    expected = np.average(entropy(table, base=2), weights=table.sum(0))
    assert metrics.cluster_entropy(truth, found) == pytest.approx(expected, abs=1e-12)
    agreements = [(a == c) + (b == d) for (a, b), (c, d) in itertools.combinations(pairs, 2)]
    together = np.count_nonzero(agreements)
    assert metrics.jaccard_index(truth, found) == (
        agreements.count(2) / together if together else 1
    )


def test_external_scores_with_noise_and_on_a_device(backend):
    truth, found = backend([0, 0, 1, 1, 0, 1]), backend([5, 5, 7, 7, -1, -1])
    assert [
        metrics.purity_score(truth, found, noise=n) for n in ("cluster", "exclude", "singletons")
    ] == [5 / 6, 1, 1]
    assert metrics.jaccard_index(truth, found, noise="singletons") == 2 / 6
    assert backend.get(metrics.contingency_matrix(truth, found, noise="exclude")).tolist() == [
        [2, 0],
        [0, 2],
    ]


def test_pair_counts_do_not_overflow():
    rows = np.arange(3_000_000)
    assert metrics.adjusted_rand_score(rows % 2, rows % 4) == pytest.approx(0.5, abs=1e-6)
    assert metrics.adjusted_rand_score(rows, rows[::-1]) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: metrics.silhouette_score(np.eye(3), [0, 0, -1]),
            "1 clusters, besides noise.*at least 2",
        ),
        (lambda: metrics.silhouette_score(np.eye(3), [0, 1]), "3 rows and labels has 2"),
        (lambda: metrics.dunn_index(np.eye(3), [0, 1, np.nan]), "missing label.*row 2"),
        (
            lambda: metrics.sums_of_squares(np.eye(3), [0, 1, 1], noise="drop"),
            "noise must be one of",
        ),
        (lambda: metrics.calinski_harabasz_score(np.eye(3), [0, 1, 2]), "cluster of its own"),
        (lambda: metrics.rand_score([0, 1], [0]), "2 labels and labels_pred has 1"),
        (lambda: metrics.rand_score([0], [-1], noise="exclude"), "no rows to score"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
