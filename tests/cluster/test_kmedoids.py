import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import oracle
from support.backends import FAST, QUICK
from support.data import HARD, METRICS, blobs, rows_for

from covey.cluster import KMedoids

METHODS = ("fasterpam", "pam", "alternate", "clara")
quick = pytest.mark.backends(*QUICK)


def assert_consistent(on, model, D):
    medoids = on.get(model.medoid_indices_)
    assert (np.diff(medoids) > 0).all()
    assert_array_equal(on.get(model.labels_), D[:, medoids].argmin(1))
    assert model.inertia_ == pytest.approx(D[:, medoids].min(1).sum(), rel=1e-12)
    return medoids


def assert_swap_optimum(on, model, D):
    assert oracle.swap_costs(D, assert_consistent(on, model, D)).min() >= -1e-12 * model.inertia_


def textbook_pam(D, k):
    medoids = []
    for _ in range(k):
        closest = D[:, medoids].min(1, initial=np.inf)
        medoids.append(np.minimum(D, closest[:, None]).sum(0).argmin())
    built = sorted(medoids)
    while (costs := oracle.swap_costs(D, medoids)).min() < -1e-9:
        candidate, slot = divmod(costs.T.argmin(), k)
        medoids[slot] = candidate
    return built, sorted(medoids)


@pytest.mark.backends(*FAST)
@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(list(HARD)),
    metric=st.sampled_from(["euclidean", "sqeuclidean", "manhattan"]),
    k=st.integers(1, 7),
    init=st.sampled_from(["auto", "random"]),
)
def test_the_default_ends_at_a_true_swap_optimum(screened, seed, kind, metric, k, init):
    X = HARD[kind](np.random.default_rng(seed), 700, 3).astype("f4")
    model = KMedoids(k, metric, init=init, random_state=seed).fit(screened(X))
    assert_swap_optimum(screened, model, oracle.distances(X, X, metric))


@pytest.mark.backends(*FAST)
def test_many_medoids(backend, rng):
    X = rng.normal(size=(900, 2))
    model = KMedoids(120, init="random", random_state=0).fit(backend(X))
    assert_swap_optimum(backend, model, oracle.distances(X, X))


@quick
@pytest.mark.parametrize("metric", METRICS)
def test_every_metric(screened, rng, metric):
    X = rows_for(metric, rng, 90)
    model = KMedoids(3, metric, random_state=0, **METRICS[metric]).fit(screened(X))
    assert_swap_optimum(screened, model, oracle.distances(X, X, metric, **METRICS[metric]))


@quick
@pytest.mark.parametrize("whole_numbers", [False, True])
def test_classic_pam_is_the_textbook_algorithm(backend, rng, whole_numbers):
    X = rng.integers(0, 12, (600, 3)) if whole_numbers else rng.normal(size=(600, 3))
    built, swapped = textbook_pam(oracle.distances(X, X, "manhattan"), 6)
    assert built != swapped
    for max_iter, expected in ((0, built), (None, swapped)):
        model = KMedoids(6, "manhattan", "pam", max_iter=max_iter).fit(backend(X))
        assert_array_equal(backend.get(model.medoid_indices_), expected)


@pytest.mark.parametrize("method", METHODS)
def test_every_back_end_finds_the_same_medoids(screened, rng, method):
    X, model = blobs(rng, 70), KMedoids(3, method=method, n_init=2, random_state=1, sample_size=30)
    expected = model.fit(X).medoid_indices_
    medoids = assert_consistent(screened, model.fit(screened(X)), oracle.distances(X, X))
    assert_array_equal(medoids, expected)
    assert_array_equal(screened.get(model.cluster_centers_), X[medoids])


@quick
@pytest.mark.parametrize("method", METHODS)
def test_a_precomputed_matrix_gives_what_its_rows_give(backend, rng, method):
    X, new = blobs(rng, 300), blobs(rng, 11)
    options = {"method": method, "init": [4, 8, 15, 16], "sample_size": 60, "random_state": 0}
    direct = KMedoids(4, **options).fit(X)
    model = KMedoids(4, "precomputed", **options).fit(backend(oracle.distances(X, X)))
    assert_array_equal(backend.get(model.medoid_indices_), direct.medoid_indices_)
    assert model.cluster_centers_ is None
    to_training = backend(oracle.distances(new, X))
    assert_array_equal(backend.get(model.predict(to_training)), direct.predict(new))
    oracle.assert_close(backend.get(model.transform(to_training)), direct.transform(new))


@quick
def test_an_asymmetric_matrix_is_read_from_row_to_medoid(backend, rng):
    D = rng.random((80, 80)) * (1 - np.eye(80))
    assert_swap_optimum(backend, KMedoids(4, "precomputed", random_state=0).fit(backend(D)), D)


@quick
def test_alternate_ends_with_each_clusters_best_medoid(backend, rng):
    X = blobs(rng, 300, centers=9)
    X[1] = X[0]
    D = oracle.distances(X, X)
    model = KMedoids(5, method="alternate", init=range(5)).fit(backend(X))
    labels = backend.get(model.labels_)
    for label, medoid in enumerate(assert_consistent(backend, model, D)):
        sums = D[labels == label].sum(0)
        assert sums[medoid] == pytest.approx(sums[labels == label].min(), rel=1e-12)


def test_clara_comes_close_to_pam(rng):
    X = blobs(rng, 5000, 4, centers=8)
    clara, pam = (
        KMedoids(8, method=m, random_state=0).fit(X).inertia_ for m in ("clara", "fasterpam")
    )
    assert pam < clara < 1.03 * pam


def test_predict_and_score_use_the_metric_and_its_weights(backend, rng):
    X, new, w = blobs(rng, 40), blobs(rng, 30), [9, 0.1]
    model = KMedoids(3, "manhattan", metric_params={"w": w}, random_state=0).fit(backend(X))
    D = oracle.distances(new, backend.get(model.cluster_centers_), "manhattan", w=w)
    assert_array_equal(backend.get(model.predict(backend(new))), D.argmin(1))
    assert model.score(backend(new)) == pytest.approx(-D.min(1).sum())


@pytest.mark.parametrize("method", METHODS)
def test_every_row_a_medoid(rng, method):
    model = KMedoids(9, method=method, random_state=0).fit(rng.normal(size=(9, 2)))
    assert (model.medoid_indices_.tolist(), model.inertia_) == (list(range(9)), 0)


def test_stopping_early_warns(rng):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        KMedoids(9, init="random", max_iter=1, random_state=0).fit(rng.normal(size=(600, 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 5}, "n_clusters=5.*n_samples=4"),
        ({"method": "fast"}, "method must be one of"),
        ({"init": [0, 0]}, "row 0 twice"),
        ({"init": [0, 1, 2]}, "n_clusters=2 row numbers"),
        ({"method": "clara", "sample_size": 1}, "sample_size.*at least 2"),
        ({"metric_params": {"V": 1}}, r"takes 'p' and 'w', not \['V'\]"),
        ({"metric": "precomputed"}, "Row 0 is at distance 1 from itself"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        KMedoids(**{"n_clusters": 2, **options}).fit(np.eye(4))
