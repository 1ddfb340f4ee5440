"""Ordinary data on which distance libraries are known to go wrong."""

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import oracle
from support.backends import FAST, QUICK

import covey
from covey.cluster import KMeans, KMedoids
from covey.kernels import assign, knn, pairwise_distances, swap_costs
from covey.neighbors import KNeighborsClassifier, NearestNeighbors

quick, fast = pytest.mark.backends(*QUICK), pytest.mark.backends(*FAST)


@quick
@pytest.mark.parametrize("batch", [1, 7, 2000])
def test_large_offset_in_float32(backend, rng, batch):
    X = (rng.uniform(0, 200, (2000, 2)) + np.array([5e5, 5.4e6])).astype("f4")
    D, on = oracle.distances(X[:batch], X), backend(X)
    oracle.assert_neighbors(backend.get(knn(on[:batch, :], on, 5)), D)
    assert_array_equal(backend.get(assign(on[:batch, :], on[-50:, :]))[1], D[:, -50:].argmin(1))


def test_large_offset_in_float64(backend):
    X = backend(np.c_[1.7e9 + np.arange(100.0), np.zeros((100, 15))])
    assert_array_equal(np.diagonal(backend.get(pairwise_distances(X)), 1), 1)
    model = KMeans(1, random_state=0).fit(X)
    assert (backend.get(model.cluster_centers_)[0, 0], model.inertia_) == (1.7e9 + 49.5, 83325)


@fast
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_distance_to_a_copy(backend, rng, metric):
    X = rng.normal(50, 10, (1500, 128)).astype("f4")
    x, copy = backend(X), backend(X.copy())
    assert_array_equal(np.diagonal(backend.get(pairwise_distances(x, copy, metric=metric))), 0)
    distances, indices = backend.get(knn(x, copy, 1, metric=metric))
    assert_array_equal(distances, 0)
    assert_array_equal(indices[:, 0], np.arange(1500))


@quick
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "hamming"])
def test_ties_go_to_the_lowest_index(screened, rng, metric):
    X = rng.integers(0, 3, (400, 3))
    D, on = oracle.distances(X, X, metric), screened(X)
    oracle.assert_neighbors(screened.get(knn(on, on, 5, metric=metric)), D)
    assert_array_equal(screened.get(assign(on, on[:40, :], metric=metric))[1], D[:, :40].argmin(1))
    oracle.assert_neighbors(screened.get(knn(screened(D), None, 5, metric="precomputed")), D)


def test_small_integers_do_not_wrap(backend):
    X = backend([[10, 200], [250, 8]], "u1")
    assert backend.get(pairwise_distances(X))[0, 1] == pytest.approx(307.34996, abs=1e-5)
    assert backend.get(pairwise_distances(X, metric="manhattan"))[0, 1] == 432


def test_zero_vectors_under_cosine(backend):
    X, options = backend([[0.0, 0], [0, 0], [1, 2], [2, 4], [3, 6]]), {"metric": "cosine"}
    D = np.array([0, 0, 1, 1, 1])[:, None] != np.array([0, 0, 1, 1, 1])
    assert_array_equal(backend.get(pairwise_distances(X, **options)), D)
    oracle.assert_neighbors(backend.get(knn(X, X, 5, **options)), D * 1.0)
    assert_array_equal(backend.get(assign(X, X[1:3, :], **options))[1], [0, 0, 1, 1, 1])
    assert_array_equal(backend.get(swap_costs(X, [0], **options)), [[0, 0, -1, -1, -1]])


def test_small_angles_keep_their_digits(backend):
    X = backend([[1, 0], [1, 1e-7]])
    assert_allclose(backend.get(pairwise_distances(X, metric="cosine"))[0, 1], 5e-15, rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_whose_squares_leave_its_range(screened, rng, scale):
    X = (rng.normal(size=(130, 3)) * scale).astype("f4")
    D, on = oracle.distances(X[:40], X), screened(X)
    oracle.assert_close(screened.get(pairwise_distances(on[:40, :], on)), D)
    oracle.assert_neighbors(screened.get(knn(on[:40, :], on, 2)), D)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_a_high_minkowski_power_neither_overflows_nor_vanishes(backend, scale):
    X = backend(np.array([[0, 0, 0], [3, 3, 1e9]]) * scale)
    found = backend.get(pairwise_distances(X, metric="minkowski", p=100, w=[1, 1, 0]))
    assert_allclose(found, 3 * scale * 2**0.01 * (1 - np.eye(2)), rtol=1e-12)


def test_coordinates(backend):
    X = backend([[0, 179.5], [0, -179.5], [0, -0.5], [90, 10], [90, 70], [1e-9, 179.5]])
    degrees = backend.get(pairwise_distances(X, metric="haversine_km")) / 111.19508023353292
    assert_allclose(degrees[0, 1:], [1, 180, 90, 90, 1e-9], rtol=1e-12)
    assert degrees[3, 4] < 1e-13


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
        lambda X: np.pad(X, 1)[1:-1, 1:-1],
        lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
        read_only,
        lambda X: X.astype(">f8"),
        lambda X: X.astype(">f4"),
        lambda X: X.astype("f2"),
        lambda X: X.astype("i2"),
        lambda X: X.astype(object),
        np.ndarray.tolist,
        pd.DataFrame,
    ],
)
def test_layout_changes_nothing(rng, arrange):
    X = rng.integers(-50, 50, (120, 3)).astype(float)
    D, arranged = oracle.distances(X, X), arrange(X)
    oracle.assert_close(pairwise_distances(arranged), D)
    oracle.assert_neighbors(knn(arranged, arranged, 4), D)
    for model in (KMeans(3, random_state=0), KMedoids(3, random_state=0)):
        assert_array_equal(model.fit_predict(arranged), model.fit_predict(X))


@quick
def test_views_on_a_device(screened, rng):
    X = rng.normal(size=(401, 7)).astype("f4")
    view = screened(X)[1::2, 1:6:2]
    found = screened.get(knn(view, view, 3))
    oracle.assert_neighbors(found, oracle.distances(X[1::2, 1:6:2], X[1::2, 1:6:2]))


@quick
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_a_neighbour_on_the_radius_is_included(screened, rng, dtype, metric):
    X = screened(rng.normal(size=(300, 6)), dtype)
    search = NearestNeighbors(7, metric=metric).fit(X)
    distances, indices = search.kneighbors(X[:20, :])
    for row in range(20):
        (found,) = search.radius_neighbors(X[row : row + 1, :], distances[row, -1], False, True)
        assert_array_equal(screened.get(found), screened.get(indices)[row])


@fast
def test_the_last_of_over_four_million_rows(backend):
    X = np.arange(4_200_000, dtype="f4")[:, None]
    distances, labels = backend.get(assign(backend(X), backend(X[[0, -3]])))
    assert (distances[-1], labels[-1]) == (2, 1)
    assert_array_equal(
        backend.get(knn(backend(X[-1:]), backend(X), 2))[1], [[4_199_999, 4_199_998]]
    )


@fast
@pytest.mark.skipif(psutil.virtual_memory().available < 14e9, reason="needs 14 GB of free memory")
def test_a_matrix_of_over_two_to_the_31_entries(backend):
    X = backend(np.arange(46_400, dtype="f4")[:, None])
    D = pairwise_distances(X)
    assert_array_equal(backend.get(D[-1, :]), np.arange(46_400)[::-1])
    assert backend.get(assign(D, [5, 46_398], metric="precomputed"))[0][-1] == 1


@quick
@pytest.mark.parametrize(
    "model",
    [
        *(KMeans(5, init=init, tol=0) for init in ("k-means++", "k-means||", "random", "uniform")),
        *(KMedoids(5, method=method) for method in ("fasterpam", "pam", "alternate", "clara")),
    ],
    ids=repr,
)
def test_more_clusters_than_distinct_rows(backend, model):
    X = np.repeat([[0.1, 0.7], [5.3, 0.2], [1e3 / 3, 9]], 20, axis=0)
    with pytest.warns(ConvergenceWarning, match="Only 3 distinct clusters.*n_clusters=5"):
        model.set_params(random_state=0).fit(backend(X))
    assert model.inertia_ == 0
    assert model.n_iter_ < 20
    assert_array_equal(backend.get(model.cluster_centers_)[backend.get(model.labels_)], X)


@fast
def test_all_neighbours_is_a_full_sort(backend, rng):
    X = rng.normal(size=(1500, 3)).round(1)
    oracle.assert_neighbors(backend.get(knn(backend(X), backend(X), 1500)), oracle.distances(X, X))


@pytest.mark.parametrize(
    "model", [KMeans(20), KMeans(20, init="k-means||"), KMedoids(20)], ids=repr
)
def test_threads_and_memory_change_no_bit(rng, model):
    X, results = rng.normal(size=(20000, 8)).astype("f4"), []
    for limits in ({"threads": 1}, {"threads": 2}, {"threads": 7, "memory": "600kB"}):
        with covey.config(**limits):
            model.set_params(random_state=3).fit(X[:6000] if isinstance(model, KMedoids) else X)
        results.append((model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_))
    assert results[0] == results[1] == results[2]


@fast
def test_long_float32_sums(backend, rng):
    X = rng.standard_normal((20_000_000, 1), np.float32) + np.float32(100)
    model = KMeans(1, init=[[0.0]]).fit(backend(X))
    assert model.inertia_ == pytest.approx(X.var(dtype=np.float64) * len(X), rel=1e-6)


def test_the_training_rows_are_not_their_own_neighbours(backend):
    search = NearestNeighbors(1).fit(backend([[0.0], [1], [2], [3], [50]]))
    assert_array_equal(backend.get(search.kneighbors())[0][:, 0], [1, 1, 1, 1, 47])


def test_columns_match_by_name_and_labels_come_back_as_given():
    table = pd.DataFrame({"age": [20, 22, 60, 64], "income": [90, 80, 10, 15]})
    labels, reordered = ["young", "young", "old", "old"], table[["income", "age"]]
    classifier = KNeighborsClassifier(1).fit(table, labels)
    assert classifier.predict(reordered).tolist() == labels
    for model in (KMeans(2, random_state=0), KMedoids(2, random_state=0)):
        assert_array_equal(model.fit(table).predict(reordered), model.labels_)
    with pytest.raises(ValueError, match=r"Missing: \['age'\]. Not seen during fit: \['Age'\]"):
        classifier.predict(table.rename(columns={"age": "Age"}))


@quick
@pytest.mark.parametrize("model", [KMeans(1), KMedoids(1)], ids=repr)
def test_one_row_and_a_constant_column(screened, model):
    assert model.fit(screened([[3.0, 4.0]])).inertia_ == 0
    model.fit(screened([[7.0, 0], [7, 1], [7, 2]]))
    assert_array_equal(screened.get(model.cluster_centers_), [[7, 1]])
