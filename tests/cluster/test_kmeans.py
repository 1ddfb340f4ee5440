import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from support import oracle
from support.backends import FAST, QUICK
from support.data import HARD, blobs

from covey.cluster import KMeans
from covey.kernels import Lottery, Metric, Screened, prepare

INITS = ("k-means++", "k-means||", "random", "uniform")
quick = pytest.mark.backends(*QUICK)


@pytest.mark.parametrize("weighted", [False, True])
def test_it_follows_lloyds_algorithm(screened, rng, weighted):
    X = blobs(rng, 250, 3)
    weights = rng.uniform(0.1, 3, 250) if weighted else None
    model = KMeans(6, init=screened(X[:6]), max_iter=3, tol=0)
    model.fit(screened(X), sample_weight=None if weights is None else screened(weights))
    centers = oracle.lloyd(X, X[:6], 3, weights)
    D = oracle.distances(X, centers, "sqeuclidean")
    assert_allclose(screened.get(model.cluster_centers_), centers, rtol=1e-12)
    assert_array_equal(screened.get(model.labels_), D.argmin(1))
    assert model.inertia_ == pytest.approx(
        D.min(1) @ (np.ones(250) if weights is None else weights)
    )
    assert model.n_iter_ == 3


@pytest.mark.backends(*FAST)
@settings(max_examples=60)
@given(seed=st.integers(0, 999), kind=st.sampled_from(list(HARD)), init=st.sampled_from(INITS))
def test_it_ends_at_a_fixed_point_with_no_empty_cluster(screened, seed, kind, init):
    X = HARD[kind](np.random.default_rng(seed), 300, 3)
    model = KMeans(6, init=init, n_init=1, tol=0, random_state=seed).fit(screened(X))
    centers, labels = screened.get((model.cluster_centers_, model.labels_))
    D = oracle.distances(X, centers, "sqeuclidean")
    assert_array_equal(labels, D.argmin(1))
    assert model.inertia_ == pytest.approx(D.min(1).sum(), rel=1e-12)
    for label in range(6):
        members = X[labels == label]
        assert_allclose(centers[label], members.mean(0), rtol=0, atol=1e-13 * abs(members).max())


@quick
def test_ties_on_whole_numbers_fall_as_in_plain_float64(backend, rng):
    X = rng.integers(0, 7, (300, 2)).astype(float)
    start = np.unique(X, axis=0)[::9]
    model = KMeans(len(start), init=start, tol=0, keep_history=True).fit(backend(X))
    for done, step in enumerate(model.history_):
        assert_array_equal(backend.get(step.centers), oracle.lloyd(X, start, done))


@quick
@pytest.mark.parametrize("init", INITS)
def test_every_back_end_makes_the_same_start(backend, rng, init):
    X = blobs(rng, 200, 2, centers=7)
    here, there = (KMeans(7, init=init, n_init=2, random_state=5).fit(x) for x in (X, backend(X)))
    assert_array_equal(backend.get(there.labels_), here.labels_)
    assert_allclose(backend.get(there.cluster_centers_), here.cluster_centers_, rtol=1e-12)


@pytest.mark.parametrize("init", INITS[:2])
def test_careful_starts_find_separate_clusters(rng, init):
    truth = rng.integers(40, size=4000)
    X = rng.uniform(-300, 300, (40, 4))[truth] + rng.normal(size=(4000, 4))
    assert adjusted_rand_score(truth, KMeans(40, init=init, random_state=0).fit_predict(X)) == 1


def test_rows_are_drawn_by_weight_times_the_present_distance(rng):
    rows = prepare(np.arange(4.0)[:, None], Metric.parse("sqeuclidean", 1))
    lottery = Lottery(Screened(rows), np.array([1.0, 2, 1, 0]), rng)
    lottery.by_distance(np.array([5.0, 5, 5, 5]), 1)
    drawn = lottery.by_distance(np.array([5.0, 1, 3, 4]), 20_000)
    assert_allclose(np.bincount(drawn, minlength=4) / 20_000, [0.5, 0.2, 0.3, 0], atol=0.012)


@pytest.mark.parametrize("init", INITS)
def test_weights_act_as_repeats_in_any_row_order(rng, init):
    X, counts = rng.normal(size=(150, 2)), rng.integers(0, 4, 150)
    model = KMeans(5, init=init, n_init=2, random_state=1)
    weighted = model.fit(X, sample_weight=counts).cluster_centers_
    assert_allclose(model.fit(rng.permutation(np.repeat(X, counts, 0))).cluster_centers_, weighted)


def test_more_starts_keep_the_best(rng):
    X = blobs(rng, 500, 2, centers=15, spread=30)
    totals = [
        KMeans(15, init="random", n_init=n, random_state=0).fit(X).inertia_ for n in (1, 3, 30)
    ]
    assert totals[0] >= totals[1] >= totals[2]
    assert totals[2] < 0.9 * totals[0]


@pytest.mark.parametrize("max_iter", [1, 50])
def test_empty_clusters_are_repaired(backend, max_iter):
    X = backend([[0.0], [1], [10], [11], [30], [30]])
    model = KMeans(3, init=[[5.0], [1e3], [2e3]], max_iter=max_iter).fit(X)
    labels = backend.get(model.labels_)
    assert adjusted_rand_score(labels, [0, 0, 1, 1, 2, 2]) == 1
    assert_array_equal(backend.get(model.predict(X)), labels)


@quick
def test_history(backend):
    model = KMeans(2, init=[[0.0], [2]], keep_history=True).fit(backend([[0.0], [2], [10], [12]]))
    steps = [(backend.get(c).ravel().tolist(), sse, moved) for c, sse, moved in model.history_]
    assert steps == [([0, 2], 164, 4), ([0, 8], 24, 1), ([1, 11], 4, 0)]
    assert model.n_iter_ == 3
    assert KMeans(1).fit([[0.0]]).history_ is None


@pytest.mark.parametrize("scale", [2.0**-60, 2.0**60])
def test_the_tolerance_is_relative(rng, scale):
    X = rng.normal(size=(2000, 2))
    plain, scaled = (KMeans(5, init=x[:5], tol=1e-3).fit(x) for x in (X, X * scale))
    assert 1 < plain.n_iter_ == scaled.n_iter_ < KMeans(5, init=X[:5], tol=0).fit(X).n_iter_


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_predict_transform_and_score(backend, rng, dtype):
    X, new = blobs(rng, 60).astype(dtype), blobs(rng, 9).astype(dtype)
    model = KMeans(3, init=X[:3], max_iter=2).fit(backend(X))
    D = oracle.distances(new, backend.get(model.cluster_centers_))
    transformed = backend.get(model.transform(backend(new)))
    assert transformed.dtype == backend.get(model.cluster_centers_).dtype == dtype
    oracle.assert_close(transformed, D)
    assert_array_equal(backend.get(model.predict(backend(new))), D.argmin(1))
    assert_array_equal(model.predict(new), D.argmin(1))  # fitted there, used on the host
    assert model.score(backend(new)) == pytest.approx(-(D.min(1) ** 2).sum())


def test_centres_set_by_hand_may_have_any_layout(rng):
    X = blobs(rng, 60, 3)
    model = KMeans(3, random_state=0).fit(X)
    model.cluster_centers_ = np.asfortranarray(model.cluster_centers_)
    assert model.score(X) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 7}, "n_clusters=7.*n_samples=6.*at most 6"),
        ({"n_clusters": 0}, "n_clusters must be a whole number"),
        ({"init": "best"}, "init must be one of"),
        ({"init": np.zeros((3, 2))}, r"shape \(3, 2\).*2 centres of 2 columns"),
        ({"init": [[0, np.nan], [1, 1]]}, "init contains NaN at row 0, column 1"),
        ({"n_init": 0}, "n_init"),
        ({"tol": -1}, "tol"),
        ({"random_state": "seed"}, "random_state must be"),
        ({"device": "gpu"}, "device must be one of.*'cuda'"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 2, **options}).fit(np.arange(12.0).reshape(6, 2))


@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_large_table_stops_at_the_first_shift_within_the_tolerance(rng, offset):
    X = rng.normal(size=(20_000, 8)) + offset
    model = KMeans(5, init=X[:5], tol=1e-3).fit(X)
    steps = KMeans(5, init=X[:5], tol=0, max_iter=model.n_iter_ + 1, keep_history=True).fit(X)
    shifts = (np.diff([step.centers for step in steps.history_], axis=0) ** 2).sum((1, 2))
    assert shifts[-1] <= 1e-3 * X.var(0).mean() < shifts[:-1].min()
