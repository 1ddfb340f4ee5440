import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import oracle
from support.backends import QUICK
from support.data import HARD, METRICS, rows_for

import covey
from covey._backend import memory
from covey.kernels import _knn
from covey.neighbors import NearestNeighbors

quick = pytest.mark.backends(*QUICK)


@pytest.mark.parametrize("metric", METRICS)
def test_radius_search(screened, rng, metric):
    X, Q = rows_for(metric, rng, 140), rows_for(metric, rng, 9)
    D = oracle.distances(Q, X, metric, **METRICS[metric])
    radius = np.quantile(D, 0.05) * (1 + 1e-9)
    search = NearestNeighbors(radius=radius, metric=metric, **METRICS[metric]).fit(screened(X))
    for row, distances, indices in zip(D, *search.radius_neighbors(screened(Q)), strict=True):
        assert_array_equal(screened.get(indices), np.flatnonzero(row <= radius))
        oracle.assert_close(screened.get(distances), row[row <= radius])


@quick
@pytest.mark.parametrize("radius", [0, 1, np.inf])
@pytest.mark.parametrize("precomputed", [False, True])
def test_sorted_radius_search_of_the_training_rows(screened, rng, radius, precomputed):
    X = rng.integers(0, 5, (60, 2))
    D = oracle.distances(X, X)
    search = NearestNeighbors(metric="precomputed" if precomputed else "euclidean")
    search.fit(screened(D if precomputed else X))
    with covey.config(memory="30kB"):
        found = search.radius_neighbors(radius=radius, return_distance=False, sort_results=True)
    for row, indices in enumerate(found):
        expected = [j for j in np.argsort(D[row], stable=True) if D[row, j] <= radius and j != row]
        assert_array_equal(screened.get(indices), expected)


def test_radius_search_through_a_tree_with_sparse_and_crowded_queries(pruned, rng):
    X = np.r_[
        rng.normal(size=(300, 2)) / 10, rng.normal(size=(30, 2)) / 4 + 3, rng.uniform(5, 9, (20, 2))
    ]
    found = NearestNeighbors().fit(pruned(X)).radius_neighbors(pruned(X[290:]), 1.0, False)
    for row, indices in zip(oracle.distances(X[290:], X), found, strict=True):
        assert_array_equal(pruned.get(indices), np.flatnonzero(row <= 1))


@quick
def test_graphs(backend):
    search = NearestNeighbors(1, radius=2).fit(backend([[0.0], [1], [3]]))
    for graph, expected in [
        (search.kneighbors_graph(), [[0, 1, 0], [1, 0, 0], [0, 1, 0]]),
        (search.kneighbors_graph(backend([[5.0]]), 2, "distance"), [[0, 4, 2]]),
        (search.radius_neighbors_graph(mode="distance"), [[0, 1, 0], [1, 0, 2], [0, 2, 0]]),
    ]:
        assert graph.format == "csr"
        assert graph.toarray().tolist() == expected


def test_a_searched_model_pickles_without_its_encodings(rng):
    X = rng.normal(size=(5000, 40))
    search = NearestNeighbors(3).fit(X)
    expected = search.kneighbors(X[:50])
    saved = pickle.dumps(search)
    assert len(saved) < 1.01 * X.nbytes
    assert_array_equal(pickle.loads(saved).kneighbors(X[:50]), expected)


@quick
def test_results_return_to_where_the_queries_are(backend):
    search = NearestNeighbors(1).fit(backend([[0.0], [4]]))
    distances, indices = search.kneighbors(np.array([[3.0]]))
    assert (type(indices), distances.tolist(), indices.tolist()) == (np.ndarray, [[1]], [[1]])


def test_p_alone_chooses_the_minkowski_metric():
    distances, _ = NearestNeighbors(1, p=1).fit([[0, 0]]).kneighbors([[3, 4]])
    assert_allclose(distances, 7)


def test_the_square_root_rule():
    assert NearestNeighbors("sqrt").fit(np.eye(60)).kneighbors(return_distance=False).shape == (
        60,
        8,
    )


def test_a_search_whose_result_outgrows_memory_stops(monkeypatch):
    monkeypatch.setattr(memory, "_free_bytes", lambda place: 10**8)
    with pytest.raises(MemoryError, match="smaller radius"):
        NearestNeighbors().fit(np.zeros((20_000, 1))).radius_neighbors()


def test_bad_requests():
    search = NearestNeighbors(4).fit(np.eye(4))
    with pytest.raises(ValueError, match=r"n_neighbors=4 is more than the 3 points"):
        search.kneighbors()
    with pytest.raises(ValueError, match="radius must be a non-negative number, not nan"):
        search.radius_neighbors(radius=np.nan)
    with pytest.raises(ValueError, match="one of 'sqrt', not 'auto'"):
        NearestNeighbors("auto").fit(np.eye(4))


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(list(HARD)),
    metric=st.sampled_from(["euclidean", "manhattan"]),
    rank=st.sampled_from([0, 3, 150, 299]),
)
@pytest.mark.backends("numpy")
def test_lists_from_a_tree_end_exactly_at_the_radius(pruned, seed, kind, metric, rank):
    X = HARD[kind](np.random.default_rng(seed), 300, 2)
    D = oracle.distances(X[:150], X, metric)
    search = NearestNeighbors(radius=np.sort(D[0])[rank], metric=metric).fit(X)
    for row, distances, ids in zip(D, *search.radius_neighbors(X[:150]), strict=True):
        assert_array_equal(ids, np.flatnonzero(row <= search.radius))
        oracle.assert_close(distances, row[ids])


def test_many_narrow_copies_are_thinned_in_fit(rng):
    X = rng.normal(size=(40, 9))[rng.integers(40, size=9000)]
    search = NearestNeighbors(4).fit(X)
    with mock.patch.object(_knn, "Ladder", side_effect=AssertionError):
        _, ids = search.kneighbors(X[:3])
    assert ids.tolist() == [np.flatnonzero((row == X).all(axis=1))[:4].tolist() for row in X[:3]]
