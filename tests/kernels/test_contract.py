"""Every kernel, tier and metric against the float64 oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import oracle
from support.backends import QUICK, screening
from support.data import METRICS, rows_for

import covey
from covey.kernels import assign, knn, pairwise_distances, swap_costs

WEIGHTS = [2.0, 0.0, 0.25, 1.0, 7.5]
CASES = [
    *(pytest.param(name, options, id=name) for name, options in METRICS.items()),
    pytest.param("minkowski", {"p": 1.5}, id="minkowski-1.5"),
    *(
        pytest.param(name, {**options, "w": WEIGHTS}, id=f"{name}-weighted")
        for name, options in METRICS.items()
        if name not in ("sqeuclidean", "haversine", "haversine_km")
    ),
]
cases = pytest.mark.parametrize(("metric", "options"), CASES)
dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@cases
@dtypes
def test_pairwise_distances(screened, rng, metric, options, dtype):
    X, Y = rows_for(metric, rng, 37, dtype=dtype), rows_for(metric, rng, 45, dtype=dtype)
    Y[3] = X[5]
    found = screened.get(pairwise_distances(screened(X), screened(Y), metric=metric, **options))
    assert found.dtype == dtype
    oracle.assert_close(found, oracle.distances(X, Y, metric, **options))
    assert found[5, 3] == 0


@cases
def test_knn(screened, rng, metric, options):
    Q, P = rows_for(metric, rng, 19), rows_for(metric, rng, 171)
    found = screened.get(knn(screened(Q), screened(P), 3, metric=metric, **options))
    oracle.assert_neighbors(found, oracle.distances(Q, P, metric, **options))


@cases
def test_assign(screened, rng, metric, options):
    X, centers = rows_for(metric, rng, 141, dtype=np.float32), rows_for(metric, rng, 21)
    found = screened.get(assign(screened(X), screened(centers), metric=metric, **options))
    D = oracle.distances(X, centers, metric, **options)
    oracle.assert_neighbors([column[:, None] for column in found], D)


@cases
def test_swap_costs(backend, rng, metric, options):
    X, medoids = rows_for(metric, rng, 43), [40, 2, 17]
    found = backend.get(swap_costs(backend(X), medoids, metric=metric, **options))
    D = oracle.distances(X, X, metric, **options)
    assert_allclose(found, oracle.swap_costs(D, medoids), rtol=0, atol=1e-13 * D.sum(0).min())
    assert_array_equal(found[range(3), medoids], 0)


@pytest.mark.parametrize("k", [1, 2, 30])
def test_swap_costs_for_any_number_of_medoids(backend, rng, k):
    X, medoids = rng.integers(0, 4, (30, 2)), rng.permutation(30)[:k]
    found = backend.get(swap_costs(backend(X), backend(medoids), metric="manhattan"))
    assert_array_equal(found, oracle.swap_costs(oracle.distances(X, X, "manhattan"), medoids))


@dtypes
def test_precomputed_matrices_need_not_be_symmetric(backend, rng, dtype):
    D = (rng.integers(1, 30, (41, 41)) * (1 - np.eye(41))).astype(dtype)
    on, options = backend(D), {"metric": "precomputed"}
    assert_array_equal(backend.get(pairwise_distances(on, **options)), D)
    oracle.assert_neighbors(backend.get(knn(on[:7, :], None, 6, **options)), D[:7])
    assert_array_equal(
        backend.get(assign(on, [9, 3, 20], **options))[1], D[:, [9, 3, 20]].argmin(1)
    )
    assert_array_equal(backend.get(swap_costs(on, [9, 3], **options)), oracle.swap_costs(D, [9, 3]))


@pytest.mark.parametrize("columns", [1, 2, 63, 65, 131])
def test_any_number_of_columns(screened, rng, columns):
    X, Y = (rng.normal(size=(n, columns)).astype(np.float32) for n in (33, 130))
    D, x, y = oracle.distances(X, Y), screened(X), screened(Y)
    oracle.assert_close(screened.get(pairwise_distances(x, y[:32, :])), D[:, :32])
    oracle.assert_neighbors(screened.get(knn(x, y, 2)), D)
    assert_array_equal(screened.get(assign(y, x))[1], D.argmin(0))


@pytest.mark.backends("numpy", "cupy")
@dtypes
def test_very_wide_rows_of_equal_terms_keep_their_accuracy(backend, dtype):
    X, Y = np.full((40, 5000), 0.1, dtype), np.full((40, 5000), 1.3, dtype)
    for metric in ("sqeuclidean", "manhattan"):
        found = backend.get(pairwise_distances(backend(X), backend(Y), metric=metric))
        oracle.assert_close(found, oracle.distances(X, Y, metric))


@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (1, 300, 4), (3, 5, 5), (2, 300, 300)])
def test_knn_for_any_k_and_number_of_queries(screened, rng, m, n, k):
    Q, P = rng.integers(0, 9, (m, 2)), rng.integers(0, 9, (n, 2))
    oracle.assert_neighbors(screened.get(knn(screened(Q), screened(P), k)), oracle.distances(Q, P))


def test_a_row_is_excluded_by_index_and_its_copies_are_not(screened, rng):
    X = rng.integers(0, 2, (60, 2))
    D = oracle.distances(X, X)
    np.fill_diagonal(D, np.inf)
    oracle.assert_neighbors(screened.get(knn(screened(X), None, 4, exclude_self=True)), D)


@pytest.mark.parametrize("merged", [True, False], ids=["merged", "one-by-one"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_batch_gives_what_its_problems_give_alone(backend, rng, monkeypatch, metric, merged):
    monkeypatch.setattr(covey.kernels.tier_at(backend.place), "SMALL_WORK", 1e9 * merged)
    X, Y = rng.normal(size=(3, 9, 4)), rng.normal(size=(3, 7, 4))
    medoids, x, y = np.array([[0, 1], [8, 2], [4, 3]]), backend(X), backend(Y)
    matrices = backend.get(pairwise_distances(x, y, metric=metric))
    shared = backend.get(pairwise_distances(x[0, ...], y, metric=metric))
    neighbors = backend.get(knn(x, y, 3, metric=metric))
    others = backend.get(knn(x, None, 2, metric=metric, exclude_self=True))
    nearest = backend.get(assign(x, y[1, ...], metric=metric))
    costs = backend.get(swap_costs(x, backend(medoids), metric=metric))
    for i in range(3):
        D, own = oracle.distances(X[i], Y[i], metric), oracle.distances(X[i], X[i], metric)
        oracle.assert_close(matrices[i], D)
        oracle.assert_close(shared[i], oracle.distances(X[0], Y[i], metric))
        oracle.assert_neighbors([part[i] for part in neighbors], D)
        oracle.assert_neighbors([part[i] for part in others], own + np.diag([np.inf] * 9))
        assert_array_equal(nearest[1][i], oracle.distances(X[i], Y[1], metric).argmin(1))
        assert_allclose(costs[i], oracle.swap_costs(own, medoids[i]), atol=1e-12)


def test_a_batch_of_precomputed_matrices(backend, rng):
    D = rng.random((4, 6, 11))
    distances, indices = backend.get(knn(backend(D), None, 2, metric="precomputed"))
    for i in range(4):
        oracle.assert_neighbors((distances[i], indices[i]), D[i])


def test_the_memory_budget_changes_no_bit(backend, rng):
    n = 300 if backend.name == "interpreter" else 2500
    X = backend(rng.normal(size=(n, 6)), np.float32)

    def results():
        parts = (
            pairwise_distances(X[:40, :], X),
            *knn(X[:24, :], X, 3),
            *assign(X, X[:20, :]),
            swap_costs(X[: n // 8, :], [1, 5, 9]),
        )
        return backend.get(parts)

    with screening(backend):
        roomy = results()
        with covey.config(memory="20kB"):
            for tight, expected in zip(results(), roomy, strict=True):
                assert_array_equal(tight, expected)


@pytest.mark.backends("numpy")
def test_the_thread_count_changes_no_bit(backend, rng):
    X = rng.normal(size=(9000, 24)).astype(np.float32)

    def results(threads):
        with covey.config(threads=threads):
            return (*knn(X[:700], X, 5), *assign(X, X[:99]), swap_costs(X[:5000], [1, 5, 9]))

    for one, many in zip(results(1), results(5), strict=True):
        assert_array_equal(one, many)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_all_tiers_round_float64_alike(backend, rng, metric):
    """Decimal data is full of ties that one different rounding would break another way."""
    X = rng.integers(1, 30, (20, 70)) / 10
    expected = _in_the_documented_order(X, metric)
    assert_array_equal(backend.get(pairwise_distances(backend(X), metric=metric)), expected)


def _in_the_documented_order(X, metric):
    def ordered(terms):
        return np.cumsum(terms[..., :64], -1)[..., -1] + np.cumsum(terms[..., 64:], -1)[..., -1]

    if metric == "manhattan":
        return ordered(abs(X[:, None] - X))
    if metric == "euclidean":
        return np.sqrt(ordered((X[:, None] - X) ** 2))
    norms = np.sqrt(ordered(X * X))
    return (1 - ordered(X[:, None] * X) / np.outer(norms, norms)) * (1 - np.eye(len(X)))


@pytest.mark.backends(*QUICK)
def test_input_is_never_modified(screened, rng):
    X = rng.normal(size=(200, 4))
    on = screened(X.copy())
    for metric in ("euclidean", "cosine"):
        pairwise_distances(on, metric=metric)
        knn(on, on, 2, metric=metric)
        assign(on, on[:20, :], metric=metric)
        swap_costs(on, [0, 1], metric=metric)
    assert_array_equal(screened.get(on), X)
