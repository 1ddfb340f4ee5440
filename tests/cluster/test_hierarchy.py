from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy as scipy
from scipy.spatial.distance import pdist, squareform
from sklearn.exceptions import ConvergenceWarning
from support import oracle
from support.backends import FAST, QUICK
from support.data import HARD, blobs

import covey
from covey.cluster import (
    AgglomerativeClustering,
    DivisiveClustering,
    MergedKMeans,
    _diana,
    _linkage,
    _reciprocal,
    cophenetic_correlation,
    cut,
    linkage,
)
from covey.cluster._linkage import LINKAGES
from covey.kernels._cpu import merging
from covey.metrics import adjusted_rand_score

methods, quick = pytest.mark.parametrize("method", LINKAGES), pytest.mark.backends(*QUICK)


@pytest.fixture(params=["singly", "in rounds"])
def either_way(request, monkeypatch):
    if request.param == "in rounds":
        monkeypatch.setattr(_linkage, "_ROWS_FOR_ROUNDS", 0)


def assert_same_dendrogram(Z, expected):
    assert_array_equal(Z[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert_allclose(Z[:, 2], expected[:, 2], rtol=1e-10)


def assert_always_merges_a_closest_pair(Z, X, method):
    """Replays `Z` by the Lance-Williams rules. This holds however ties were broken."""
    n, squares = len(X), method in ("ward", "centroid", "median")
    D = np.full((2 * n, 2 * n), np.inf)
    D[:n, :n] = oracle.distances(X, X) ** (1 + squares) + np.diag([np.inf] * n)
    sizes, slack = np.r_[np.ones(n), Z[:, 3], 1], 1e-13 * D[np.isfinite(D)].max()
    for step, (a, b, height, size) in enumerate(Z):
        a, b = int(a), int(b)
        x, y, d, u, v = D[a], D[b], D[a, b], sizes[a], sizes[b]
        assert_allclose(
            [height ** (1 + squares), D.min(), size], [d, d, u + v], rtol=1e-9, atol=slack
        )
        merged = {
            "single": np.minimum(x, y),
            "complete": np.maximum(x, y),
            "average": (u * x + v * y) / size,
            "weighted": (x + y) / 2,
            "ward": ((u + sizes) * x + (v + sizes) * y - sizes * d) / (size + sizes),
            "centroid": (u * x + v * y) / size - u * v * d / size**2,
            "median": (x + y) / 2 - d / 4,
        }[method]
        D[n + step] = D[:, n + step] = merged
        D[[a, b]] = D[:, [a, b]] = np.inf


@methods
@pytest.mark.usefixtures("either_way")
def test_linkage_equals_scipy(backend, rng, method):
    X = blobs(rng, 14 if backend.name == "interpreter" else 90, 3)
    Z = backend.get(linkage(backend(X), method))
    assert scipy.is_valid_linkage(Z)
    assert_same_dendrogram(Z, scipy.linkage(X, method))


@pytest.mark.backends(*FAST)
@methods
@pytest.mark.parametrize("columns", [2, 30])
def test_linkage_on_thousands_of_rows(backend, rng, method, columns):
    X = rng.normal(size=(3000, columns))
    assert_same_dendrogram(backend.get(linkage(backend(X), method)), scipy.linkage(X, method))


@pytest.mark.backends(*FAST)
@settings(max_examples=120)
@given(
    st.integers(0, 999),
    st.sampled_from(list(HARD)),
    st.sampled_from(LINKAGES),
    st.integers(2, 70),
    st.integers(1, 4),
)
@pytest.mark.usefixtures("either_way")
def test_ties_copies_and_scales(backend, seed, kind, method, rows, columns):
    X = HARD[kind](np.random.default_rng(seed), rows, columns)
    assert_always_merges_a_closest_pair(backend.get(linkage(backend(X), method)), X, method)


@settings(max_examples=200)
@given(
    st.integers(0, 999),
    st.sampled_from(list(HARD)),
    st.sampled_from(["complete", "average", "weighted", "ward"]),
    st.integers(2, 70),
    st.sampled_from([1, 2, 11]),
)
def test_a_chain_can_take_over_from_any_round(seed, kind, method, rows, columns):
    X = HARD[kind](np.random.default_rng(seed), rows, columns)
    soon = {"_IDLE_ROUNDS": seed % 3, "_IDLE_MERGES": 99, "_LEAST_CHAINED": 2}
    with (
        mock.patch.object(_linkage, "_ROWS_FOR_ROUNDS", 0),
        mock.patch.multiple(_reciprocal, **soon, _WORK_FOR_ROUNDS=0, _MANY_ROWS=99 * (seed % 2)),
        mock.patch.object(merging, "_GIVEN_AT_ONCE", 2 + seed % 50),
    ):
        assert_always_merges_a_closest_pair(linkage(X, method), X, method)


@pytest.mark.parametrize("method", ["ward", "average"])
@pytest.mark.parametrize(("rows", "columns"), [(2100, 100), (4100, 40)])
def test_rows_with_heavy_tails_take_few_rounds(rng, method, rows, columns):
    X = rng.normal(size=(rows, columns)) * rng.lognormal(size=(rows, 1))
    with mock.patch.object(_reciprocal, "_pairs", wraps=_reciprocal._pairs) as rounds:
        assert_same_dendrogram(linkage(X, method), scipy.linkage(X, method))
    assert rounds.call_count < rows / 20


@methods
@pytest.mark.usefixtures("either_way")
def test_rows_that_are_all_equally_far_apart_or_all_equal(method):
    assert_always_merges_a_closest_pair(linkage(np.eye(100), method), np.eye(100), method)
    assert_array_equal(linkage(np.ones((50_000, 2)), method)[:, 2], 0)
    assert linkage([[1.0]], method).shape == (0, 4)


@methods
def test_a_large_offset_changes_nothing(rng, method):
    X = rng.integers(0, 2**20, (60, 2)) / 2**10
    assert_same_dendrogram(linkage(X + 1.7e9, method), scipy.linkage(X, method))


@quick
@pytest.mark.parametrize("method", LINKAGES[:4])
@pytest.mark.usefixtures("either_way")
def test_other_metrics_and_given_distances(backend, rng, method):
    X = rng.normal(size=(40, 3))
    expected = scipy.linkage(X, method, "cosine")
    for given_, metric in (
        (X, "cosine"),
        (oracle.distances(X, X, "cosine"), "precomputed"),
        (pdist(X, "cosine"), "euclidean"),
    ):
        assert_same_dendrogram(backend.get(linkage(backend(given_), method, metric)), expected)


@pytest.mark.parametrize("method", LINKAGES[:4])
@pytest.mark.usefixtures("either_way")
def test_a_matrix_that_is_symmetric_only_up_to_rounding(rng, method):
    X = np.indices((9, 9)).reshape(2, -1).T
    D = oracle.distances(X, X) * (1 + 1e-15 * rng.normal(size=(81, 81)))
    assert_always_merges_a_closest_pair(linkage(D, method, "precomputed"), X, method)


def test_column_weights(rng):
    X = rng.normal(size=(30, 2))
    assert_same_dendrogram(linkage(X, "ward", w=[4, 9]), scipy.linkage(X * [2, 3], "ward"))


@pytest.mark.parametrize("method", ["complete", "average", "weighted"])
def test_a_matrix_that_cannot_fit_is_refused_at_once(rng, method):
    with pytest.raises(MemoryError, match=r"500,000 x 1,000,000.*4,000.0 GB.*Ward.*MergedKMeans"):
        linkage(rng.random((1_000_000, 1)), method)
    with covey.config(memory="1MB"), pytest.raises(MemoryError, match=r"0.008 GB.*budget is 0.001"):
        linkage(rng.random((1000, 1)), method)


def test_cutting_gives_the_count_asked_for(rng):
    for Z in (linkage(rng.normal(size=(60, 10)), "centroid"), linkage(np.arange(8.0)[:, None])):
        for k in range(1, len(Z) + 2):
            assert_array_equal(list(dict.fromkeys(cut(Z, k))), range(k))


@pytest.mark.parametrize("method", ["average", "centroid"])
def test_cutting_by_height(backend, rng, method):
    Z = linkage(rng.normal(size=(60, 10)), method)
    for height in (0, *Z[::7, 2], np.inf):
        labels = backend.get(cut(backend(Z), height=height))
        assert adjusted_rand_score(labels, scipy.fcluster(Z, height, "distance")) == 1


@pytest.mark.parametrize("method", ["single", "ward", "average"])
def test_a_deep_tree(method):
    X = np.cumsum(np.arange(1500.0))[:, None]
    Z = linkage(X, method)
    assert_allclose(Z[:, 2], scipy.linkage(X, method)[:, 2])
    assert cut(Z, 3).max() == 2
    assert cophenetic_correlation(Z, X) == pytest.approx(scipy.cophenet(Z, pdist(X))[0])


@quick
@pytest.mark.parametrize("method", ["complete", "median"])
def test_cophenetic_correlation(backend, rng, method):
    X = rng.normal(size=(400, 4))
    Z = linkage(X, method)
    found = cophenetic_correlation(backend(Z), backend(X), metric="manhattan")
    assert found == pytest.approx(scipy.cophenet(Z, pdist(X, "cityblock"))[0], rel=1e-12)


@pytest.mark.parametrize("count", [3, 256, 257, 258, 514, 700])
def test_cophenetic_correlation_counts_each_pair_once_at_the_edges_of_tiles(rng, count):
    distances = pdist(rng.normal(size=(count, 3)))
    Z = scipy.linkage(distances, "centroid")
    found = cophenetic_correlation(Z, squareform(distances), metric="precomputed")
    assert found == pytest.approx(scipy.cophenet(Z, distances)[0], rel=1e-12)


@quick
def test_the_estimator(backend):
    X = backend([[0.0], [1], [3], [10], [12]])
    model = AgglomerativeClustering(None, linkage="single", distance_threshold=2).fit(X)
    assert (backend.get(model.labels_).tolist(), model.n_clusters_) == ([0, 0, 1, 2, 3], 4)
    assert backend.get(model.distances_).tolist() == [1, 2, 2, 7]
    assert backend.get(model.children_).tolist() == [[0, 1], [2, 5], [3, 4], [6, 7]]
    assert backend.get(model.predict(backend([[2.4], [99]]))).tolist() == [1, 3]


def textbook_diana(D, members):
    """The diameter of every cluster that is split, by its members."""
    if len(members) == 1:
        return {}
    rest, splinter = list(members), []
    while len(rest) > 1:
        inside = D[np.ix_(rest, rest)].sum(1) / (len(rest) - 1)
        preference = inside - (D[np.ix_(rest, splinter)].mean(1) if splinter else 0)
        if preference.max() <= 0:
            break
        splinter.append(rest.pop(preference.argmax()))
    found = {frozenset(members): D[np.ix_(members, members)].max()}
    return found | textbook_diana(D, rest) | textbook_diana(D, splinter)


@quick
@pytest.mark.parametrize("host_rows", [8, 1024])
def test_diana(backend, rng, monkeypatch, host_rows):
    monkeypatch.setattr(_diana, "_HOST_ROWS", host_rows)
    monkeypatch.setattr(_diana, "_LINES_KEPT", 5)
    X = blobs(rng, 60, 3)
    expected = textbook_diana(oracle.distances(X, X, "manhattan"), list(range(60)))
    model = DivisiveClustering(3, "manhattan").fit(backend(X))
    Z, clusters = backend.get(model.linkage_), [frozenset([row]) for row in range(60)]
    for a, b, *_ in Z.astype(int):
        clusters.append(clusters[a] | clusters[b])
    assert dict(zip(clusters[60:], Z[:, 2], strict=True)) == pytest.approx(expected)
    assert scipy.is_monotonic(Z)
    last = [
        min(height for members, height in expected.items() if row in members) for row in range(60)
    ]
    assert model.divisive_coefficient_ == pytest.approx(1 - np.mean(last) / Z[-1, 2])
    assert_array_equal(backend.get(model.predict(backend(X))), cut(Z, 3))


def test_diana_among_copies():
    model = DivisiveClustering(2).fit([[0], [5], [0], [5], [5]])
    assert (model.labels_.tolist(), model.divisive_coefficient_) == ([0, 1, 0, 1, 1], 1)
    assert model.linkage_[:, 2].tolist() == [0, 0, 0, 5]
    model.fit(np.ones((3, 2)))
    assert (model.linkage_[:, 2].tolist(), model.divisive_coefficient_) == ([0, 0], 0)


@quick
def test_bisecting_k_means(backend, rng):
    truth = rng.integers(6, size=300)
    X = np.c_[3.0**truth * 10, truth] + rng.normal(size=(300, 2))
    model = DivisiveClustering(6, method="bisecting", random_state=0).fit(backend(X))
    Z, labels = backend.get((model.linkage_, model.labels_))
    assert adjusted_rand_score(truth, labels) == 1
    assert scipy.is_valid_linkage(Z)
    assert scipy.is_monotonic(Z)
    assert Z[-1, 2] == pytest.approx(np.sqrt(2 * 300 * X.var(0).sum()))
    assert_array_equal(cut(Z, 6), labels)
    assert_array_equal(backend.get(model.predict(backend(X[:3, :]))), labels[:3])


def test_bisecting_large_clusters_does_not_miss_a_few_far_rows(rng):
    truth = np.r_[rng.integers(2, size=200_000), 2]
    X = np.array([0, 20, 1e6])[truth, None] + rng.normal(size=(len(truth), 2))
    labels = DivisiveClustering(3, method="bisecting", random_state=0).fit_predict(X)
    assert adjusted_rand_score(truth, labels) == 1


@pytest.mark.parametrize(
    "model", [DivisiveClustering(5, method="bisecting"), MergedKMeans(5)], ids=repr
)
def test_more_clusters_than_distinct_rows(model):
    with pytest.warns(ConvergenceWarning, match="Only 3 distinct"):
        model.set_params(random_state=0).fit(np.repeat([[0.1], [5.3], [1e3 / 3]], 20, axis=0))
    assert adjusted_rand_score(model.labels_, np.repeat([0, 1, 2], 20)) == 1


@pytest.mark.backends(*FAST)
def test_merged_k_means_follows_rings(backend, rng):
    truth, angles = rng.integers(3, size=60_000), rng.uniform(0, 2 * np.pi, 60_000)
    X = (1 + truth + rng.normal(0, 0.05, 60_000))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    model = MergedKMeans(3, random_state=0).fit(backend(X[:50_000]))
    assert adjusted_rand_score(truth[:50_000], backend.get(model.labels_)) == 1
    assert adjusted_rand_score(truth[50_000:], backend.get(model.predict(backend(X[50_000:])))) == 1


@pytest.mark.parametrize("method", ["ward", "average", "centroid"])
def test_merged_k_means_counts_each_piece_by_its_size(rng, method):
    X = np.repeat(rng.normal(size=(12, 2)), rng.integers(1, 9, 12), axis=0)
    model = MergedKMeans(3, n_subclusters=12, linkage=method, random_state=0).fit(X)
    assert_allclose(model.linkage_[:, 2], scipy.linkage(X, method)[-11:, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: linkage(X, "ward", "manhattan"), "needs rows under the Euclidean metric"),
        (lambda X: linkage(X, "nearest"), "linkage must be one of"),
        (lambda X: linkage(np.arange(8.0)), r"8 is not n \(n - 1\) / 2.*reshape"),
        (lambda X: linkage(np.triu(1 - X), "average", "precomputed"), "not symmetric"),
        (lambda X: cut(linkage(X)), "either n_clusters or height"),
        (lambda X: cut(linkage(X), 5), "n_clusters=5.*n_samples=4"),
        (lambda X: cut([[0, 1, 1, 2], [0, 2, 2, 3]], 2), "not a linkage matrix"),
        (lambda X: cophenetic_correlation(linkage(X), X[:3]), "4 rows, but X has 3"),
        (lambda X: AgglomerativeClustering(distance_threshold=1).fit(X), "None for the other"),
        (lambda X: DivisiveClustering(2, "cosine", "bisecting").fit(X), "is Euclidean"),
        (lambda X: MergedKMeans(3, n_subclusters=2).fit(X), "n_subclusters.*at least 3"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.eye(4))


@quick
@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
def test_long_rows_are_merged_from_their_distances(backend, rng, method):
    X = rng.normal(size=(150, 40)) + 1e4 * rng.integers(3, size=(150, 1))
    Z = backend.get(linkage(backend(X), method))
    assert_same_dendrogram(Z, scipy.linkage(X, method))
    tied = rng.integers(2, size=(90, 16)).astype(float)
    assert_always_merges_a_closest_pair(backend.get(linkage(backend(tied), method)), tied, method)
