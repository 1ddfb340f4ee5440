"""DBSCAN, its tools, and clustering by neighbour graphs."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph
from sklearn import cluster as sklearn
from support import oracle
from support.backends import FAST, QUICK
from support.data import HARD, blobs

import covey
from covey.cluster import DBSCAN, GraphClustering, Role, eps_sweep, k_distances
from covey.kernels import _edges, _proximity

quick = pytest.mark.backends(*QUICK)


@pytest.mark.parametrize("precomputed", [False, True])
def test_dbscan(backend, rng, precomputed):
    X, new = blobs(rng, 120).round(1), blobs(rng, 15, spread=5)
    D, to_new = oracle.distances(X, X), oracle.distances(new, X)
    model = DBSCAN(0.6, 4, metric="precomputed" if precomputed else "euclidean")
    labels, roles, core = backend.get(
        (
            model.fit_predict(backend(D if precomputed else X)),
            model.roles_,
            model.core_sample_indices_,
        )
    )
    peer = sklearn.DBSCAN(0.6, min_samples=4, metric="precomputed").fit(D)
    assert_array_equal(core, peer.core_sample_indices_)
    assert_array_equal(labels[core], peer.labels_[core])
    assert model.n_clusters_ == peer.labels_.max() + 1 > 1

    def by_nearest_core(D):
        return np.where(D[:, core].min(1) <= 0.6, labels[core][D[:, core].argmin(1)], -1)

    assert_array_equal(labels, by_nearest_core(D))
    assert_array_equal(
        backend.get(model.predict(backend(to_new if precomputed else new))), by_nearest_core(to_new)
    )
    assert_array_equal(np.flatnonzero(roles == Role.CORE), core)
    assert_array_equal(roles == Role.NOISE, labels == -1)
    assert (roles == Role.BORDER).any()


@quick
def test_a_border_row_between_two_clusters_joins_the_nearer_in_any_order(backend):
    X = np.array([0, 0, 0, 1, 2.9, 4.5, 5.5, 5.5, 5.5])[:, None]
    for order in (slice(None), slice(None, None, -1)):
        labels = backend.get(DBSCAN(2, 4).fit_predict(backend(X[order].copy())))[order]
        assert labels[4] == labels[5] != labels[3]


def test_large_offset(backend):
    X = np.c_[1.7e9 + np.r_[0:5, 12:17, 24:29], np.zeros((15, 15))]
    assert_array_equal(backend.get(DBSCAN(1.5, 2).fit_predict(backend(X))), np.repeat([0, 1, 2], 5))


@pytest.mark.backends(*FAST)
@pytest.mark.parametrize("shape", [(200_000, 2), (50_000, 40)])
def test_dense_data_is_one_cluster(backend, rng, shape):
    assert_array_equal(backend.get(DBSCAN(9).fit_predict(backend(rng.random(shape)))), 0)


def test_kilometres_across_the_date_line(backend):
    X = backend([[60, 179.99], [60, -179.99], [60, -179.97], [60, -179.9], [0, 0]])  # 1.11 km steps
    labels = DBSCAN(1.2, 2, metric="haversine_km").fit_predict(X)
    assert backend.get(labels).tolist() == [0, 0, 0, -1, -1]


@quick
def test_all_noise(backend):
    model = DBSCAN(0.1, 2).fit(backend(np.eye(3)))
    assert (model.n_clusters_, model.components_.shape) == (0, (0, 3))
    assert backend.get(model.predict(backend(np.eye(3)))).tolist() == [-1, -1, -1]


@quick
def test_the_curve_and_the_sweep_agree_with_dbscan(backend, rng):
    X = blobs(rng, 200).astype("f4")
    curve = backend.get(k_distances(backend(X), 4))
    assert_allclose(curve, np.sort(np.sort(oracle.distances(X, X))[:, 4]), rtol=1e-6)
    table = eps_sweep(backend(X), min_samples=5)
    assert len(table["eps"]) > 5
    for eps, clusters, noise, largest in zip(*table.values(), strict=True):
        model = DBSCAN(eps, 5).fit(X)
        assert len(model.core_sample_indices_) == (curve <= eps).sum()
        sizes = np.bincount(model.labels_ + 1) / 200
        assert (clusters, noise, largest) == (len(sizes) - 1, sizes[0], sizes[1:].max())


@quick
@pytest.mark.parametrize("graph", ["knn", "mutual", "radius"])
def test_graph_clustering(backend, rng, graph):
    X = rng.integers(0, 40, (150, 2))
    D = oracle.distances(X, X) + np.diag([np.inf] * 150)
    listed = np.zeros(D.shape, bool)
    np.put_along_axis(listed, oracle.nearest(D, 2)[1], True, axis=1)
    edges = {"knn": listed, "mutual": listed & listed.T, "radius": D <= 3}[graph]
    count, expected = csgraph.connected_components(edges, directed=False)
    model = GraphClustering(graph, n_neighbors=2, radius=3).fit(backend(X))
    assert_array_equal(backend.get(model.labels_), expected)
    assert model.n_clusters_ == count > 2
    far = backend.get(model.predict(backend([[99, 99]])))[0]
    assert far == (-1 if graph == "radius" else expected[oracle.distances([[99, 99]], X).argmin()])

    labels = backend.get(model.set_params(min_cluster_size=5).fit_predict(backend(X)))
    assert_array_equal(labels == -1, np.bincount(expected)[expected] < 5)
    assert_array_equal(np.unique(labels[labels >= 0]), range(model.n_clusters_))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: DBSCAN(-1).fit(X), "eps must be a non-negative number"),
        (lambda X: DBSCAN(min_samples=0).fit(X), "min_samples must be a whole number"),
        (lambda X: DBSCAN(metric="haversine").fit(X * 50), "for degrees use metric='haversine_km'"),
        (lambda X: DBSCAN(metric="precomputed").fit(np.triu(1 - X)), "not symmetric"),
        (lambda X: k_distances(X, 2), "k=2 is more than the 1 points"),
        (lambda X: GraphClustering("nearest").fit(X), "graph must be one of"),
    ],
)
def test_bad_parameters(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.eye(2))


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(list(HARD)),
    metric=st.sampled_from(["euclidean", "cosine", "manhattan"]),
    share=st.sampled_from([0.004, 0.02]),
    enough=st.integers(2, 12),
)
def test_wide_rows_follow_the_definition(seed, kind, metric, share, enough):
    X = HARD[kind](np.random.default_rng(seed), 400, 40)
    D = oracle.distances(X, X, metric)
    eps = max(float(np.quantile(D, share)) * (1 + 1e-9), 1e-300)
    core = (eps >= D).sum(axis=1) >= enough
    model = DBSCAN(eps, enough, metric=metric).fit(X)
    assert_array_equal(model.core_sample_indices_, np.flatnonzero(core))
    if core.any():
        _, chains = csgraph.connected_components(D[core][:, core] <= eps)
        nearest = np.where(D[:, core].min(1) <= eps, chains[D[:, core].argmin(1)], -1)
        assert_array_equal(model.labels_[core], chains)
        assert_array_equal(model.labels_[~core], nearest[~core])


@pytest.mark.parametrize(("memory", "listed"), [(None, True), ("600kB", False)])
def test_few_edges_are_listed_while_the_budget_has_room(monkeypatch, rng, memory, listed):
    X = rng.integers(2, size=(900, 64)).astype("f4")  # so that many distances tie
    with mock.patch.object(_proximity, "edges_if_few", return_value=None):
        walked = DBSCAN(22**0.5, 14).fit(X)
    found = []
    monkeypatch.setattr(
        _proximity, "edges_if_few", lambda *a: found.append(_edges.edges_if_few(*a)) or found[-1]
    )
    with covey.config(memory=memory):
        model = DBSCAN(22**0.5, 14).fit(X)
    assert [edges is not None for edges in found] == [listed]
    assert set(model.roles_) == set(Role)
    assert_array_equal((model.labels_, model.roles_), (walked.labels_, walked.roles_))


def test_mutual_neighbours_survive_a_matrix_that_is_symmetric_but_for_rounding(rng):
    X = rng.normal(size=(200, 2))
    D = np.linalg.norm(X[:, None] - X, axis=2)
    rounded = D * (1 + 1e-15 * rng.integers(3, size=D.shape))
    for k in (1, 3):
        found = GraphClustering(n_neighbors=k, metric="precomputed").fit_predict(rounded)
        assert_array_equal(found, GraphClustering(n_neighbors=k).fit_predict(X))
