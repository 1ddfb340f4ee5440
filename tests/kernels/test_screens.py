"""Screens may only exclude what they can prove, on data built to defeat them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import oracle
from support.backends import FAST, TUNED
from support.data import HARD, blobs

from covey._backend.arrays import to_host
from covey.kernels import (
    Assigner,
    Metric,
    Screened,
    Swaps,
    _cpu,
    assign,
    distance_matrix,
    joined,
    knn,
    pairwise_distances,
    prepare,
    two_nearest,
    within_radius,
)
from covey.kernels._cpu.store import store_encoded
from covey.kernels._savings import Savings, TabledSavings
from covey.kernels._screens import Precision, screens_for

SCREENED = ("euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev")


@st.composite
def problems(draw, rows):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    make, columns = HARD[draw(st.sampled_from(list(HARD)))], draw(st.sampled_from([1, 2, 3, 9, 70]))
    X = make(rng, draw(st.integers(rows // 2, rows)), columns)
    return X.astype(draw(st.sampled_from(["f4", "f8"]))), draw(st.sampled_from(SCREENED)), rng


def check_all_reducers(on, X, metric, rng, queries=24):
    some = np.sort(rng.choice(len(X), queries, replace=False))
    D = oracle.distances(X[some], X, metric)
    if metric == "cosine":  # too small an angle for any float64 oracle, so the definition judges
        D = on.get(pairwise_distances(on(X[some], "f8"), on(X), metric=metric))
    x, y = on(X), on(X[some])
    oracle.assert_neighbors(on.get(knn(y, x, 3, metric=metric)), D, exact_ties=X.shape[1] < 8)
    found = [part[:, None] for part in on.get(assign(x, y, metric=metric))]
    oracle.assert_neighbors(found, D.T, exact_ties=X.shape[1] < 8)

    rows = prepare(x, Metric.parse(metric, X.shape[1]))
    radius = float(np.sort(D[0])[10]) * (1 + 1e-11)
    counts, indices, _ = on.get(joined(within_radius(rows[some], Screened(rows), radius, x.dtype)))
    assert_array_equal(counts, (radius >= D).sum(1))
    assert_array_equal(indices, np.nonzero(radius >= D)[1])

    swaps, nearest = Swaps(rows), two_nearest(rows, rows[some[:4]])
    total, everyone = float(D[:4].min(0).sum()), np.arange(len(X))[:: max(1, len(X) // 100)]
    costs = np.hstack([on.get(table) for _, table in swaps.costs(nearest, 4, everyone)]).min(0)
    assert set(everyone[costs < 0]) <= set(swaps.promising(nearest, 4, total, everyone))

    saved = np.maximum(D[:2].min(0) - D[2:7], 0).sum(1)
    tabled = [TabledSavings(rows, None, int(some[0]))] if len(X) <= 200 else []
    for savings in [Savings(Screened(rows), None, int(some[0])), *tabled]:
        savings.adopt(int(some[1]))
        oracle.assert_close(to_host(savings.closest), D[:2].min(0))
        np.testing.assert_allclose(savings.of(some[2:7]), saved, atol=1e-12 * D[:2].min(0).sum())


@pytest.mark.backends(*FAST)
@settings(max_examples=250)
@given(problem=problems(rows=2500))
def test_screened_results_are_exact(screened, problem):
    check_all_reducers(screened, *problem)


@pytest.mark.backends("interpreter")
@pytest.mark.parametrize("kind", HARD)
def test_interpreted_screens_are_exact(screened, rng, kind):
    metric = {"zero rows": "cosine", "heavy tail": "manhattan"}.get(kind, "euclidean")
    check_all_reducers(screened, HARD[kind](rng, 200, 3).astype("f4"), metric, rng, queries=18)


@pytest.mark.backends(*TUNED)
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(
    ("metric", "columns"), [("euclidean", 20), ("manhattan", 3), ("cosine", 3)]
)
def test_no_pair_scores_above_its_ceiling(screened, rng, kind, metric, columns):
    """Each screen's bound, checked directly at the very distance of a pair."""
    X = HARD[kind](rng, 100, columns)
    weights = rng.uniform(0, 3, X.shape[1])
    D = oracle.distances(X[:4], X, metric, w=weights)
    rows = prepare(screened(X), Metric.parse(metric, X.shape[1], w=weights))
    points = Screened(rows)
    for screen in points.screens(1)[:-1]:
        some, everyone = (points.tier.encode(screen, part) for part in (rows[0:4], rows))
        for radius in np.sort(D, axis=None)[[4, 9, 60, 399]]:
            limit = screen.bounds(some, everyone.error).ceiling(radius)
            listed = np.zeros(D.shape, bool)
            listed[screened.get(points.tier.within(screen, some, everyone, limit))] = True
            assert listed[radius >= D].all()


@pytest.mark.backends(*TUNED)
@pytest.mark.parametrize("outlier", [1, 1e9])
def test_the_first_screen_settles_most_of_ordinary_data(screened, rng, monkeypatch, outlier):
    """Without this, a screen that proved nothing would pass every other test."""
    X = blobs(rng, 400, 16, centers=20)
    X[0] *= outlier
    rows = prepare(screened(X), Metric.parse("euclidean", 16))
    tier, seen = Screened(rows).tier, []
    encode = tier.encode
    monkeypatch.setattr(
        tier, "encode", lambda s, r: seen.append((s.precision, len(r))) or encode(s, r)
    )

    Assigner(rows).labels(rows[1:11])
    knn(rows.values[1:41, :], rows.values, 3)
    later = [count for precision, count in seen if precision is not Precision.PRODUCT]
    assert (Precision.PRODUCT, 400) in seen
    assert sum(later) < 100


@pytest.mark.backends(*FAST)
@pytest.mark.parametrize("kind", ["noise", "far clusters", "integers", "sorted"])
def test_large_searches_with_a_probe_and_several_spans(screened, rng, kind):
    backend = screened
    X = HARD[kind](rng, 70_000, 4).astype("f4")
    distances, indices = backend.get(knn(backend(X[:1500]), backend(X), 4))
    oracle.assert_neighbors((distances[::30], indices[::30]), oracle.distances(X[:1500:30], X))


@pytest.mark.backends("interpreter")
def test_a_list_narrows_from_bundles_to_groups_to_points(screened, rng):
    X = rng.integers(0, 60, (5001, 2))
    for k in (1, 2):
        found = screened.get(knn(screened(X[-17:]), screened(X), k))
        oracle.assert_neighbors(found, oracle.distances(X[-17:], X))


@settings(max_examples=150)
@given(problem=problems(80))
def test_a_query_s_own_bounds_hold_for_every_point(problem):
    X, metric, _ = problem
    rows = prepare(X, Metric.parse(metric, X.shape[1]))
    for screen in screens_for(rows, 0.0)[-1:]:
        encoded, scores = _cpu.encode(screen, rows), np.empty((len(X), len(X)), np.float32)
        store_encoded(screen, encoded, encoded, (0, len(X), 0, len(X)), scores)
        floors = screen.own_bounds(encoded, encoded.error).floor(scores.T.astype(float)).T
        assert (floors <= distance_matrix(rows, rows, np.float64)).all()
