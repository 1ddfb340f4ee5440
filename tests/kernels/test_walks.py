"""Boxes may only exclude what brute force would."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph
from support import oracle
from support.backends import FAST, TUNED, activate, screening
from support.data import HARD, METRICS, blobs, rows_for

import covey
from covey.kernels import (
    Metric,
    Proximity,
    Rows,
    _cpu,
    connected_components,
    distance_matrix,
    knn,
    prepare,
    scans,
)
from covey.kernels._cpu import walks
from covey.kernels._tiers import portable_tier, tier_at
from covey.kernels._tree import Tree


def firsts(graph):
    _, labels = csgraph.connected_components(graph, directed=False)
    return np.unique(labels, return_index=True)[1][labels]


def check_all_walks(on, X, rng, metric="euclidean", **options):
    # The definition is checked against the oracle elsewhere. It judges here, for exact ties.
    rows = prepare(on(X, float), Metric.parse(metric, X.shape[1], **options))
    D = on.get(distance_matrix(rows, rows, rows.xp.float64))
    half = len(X) // 2
    oracle.assert_neighbors(
        on.get(knn(on(X[:half:3]), on(X[half:]), 4, metric=metric, **options)), D[:half:3, half:]
    )
    own = on.get(knn(on(X), None, 2, metric=metric, exclude_self=True, **options))
    oracle.assert_neighbors(own, D + np.diag([np.inf] * len(X)))

    near = Proximity(prepare(on(X), Metric.parse(metric, X.shape[1], **options)))
    radius = float(np.sort(D[rng.integers(len(X))])[rng.choice([2, 6, half])])
    within, weights = radius >= D, rng.integers(0, 4, len(X)).astype(float)
    assert_array_equal(on.get(near.crowded(radius, 5)), within.sum(1) >= 5)
    assert_array_equal(on.get(near.crowded(radius, 7, on(weights))), within @ weights >= 7)

    members = rng.random(len(X)) < rng.choice([0.3, 0.9])
    assert_array_equal(
        on.get(near.chains(radius, on(members))), firsts(within & np.outer(members, members))
    )
    to_members = np.where(within & members, D, np.inf)
    expected = np.where(
        members, np.arange(len(X)), np.where(to_members.min(1) < np.inf, to_members.argmin(1), -1)
    )
    assert_array_equal(on.get(near.nearest_member(radius, on(members))), expected)

    for finder in [near, *[Proximity(rows, by_radius=False)] * scans(rows)]:
        first, second, lengths = on.get(finder.spanning_tree())
        assert_array_equal(lengths, D[first, second])
        assert_array_equal(np.sort(lengths), prim(D))
        assert_array_equal(connected_components(len(X), first, second), 0)


def prim(D):
    closest, outside, lengths = D[0].copy(), np.arange(len(D)) > 0, []
    while outside.any():
        joining = np.where(outside, closest, np.inf).argmin()
        lengths.append(closest[joining])
        closest, outside[joining] = np.minimum(closest, D[joining]), False
    return np.sort(lengths)


@pytest.mark.backends(*FAST)
@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32),
    kind=st.sampled_from(list(HARD)),
    rows=st.integers(20, 1300),
    columns=st.sampled_from([1, 2, 3, 5, 9, 40]),
    metric=st.sampled_from(["euclidean", "euclidean", "manhattan", "cosine"]),
    threads=st.sampled_from([1, 3]),
)
def test_walks_are_exact(pruned, seed, kind, rows, columns, metric, threads):
    rng = np.random.default_rng(seed)
    with covey.config(threads=threads):
        check_all_walks(pruned, HARD[kind](rng, rows, columns), rng, metric)


@pytest.mark.backends("numpy", "strict", "cupy")
@pytest.mark.parametrize(
    "metric", ["sqeuclidean", "chebyshev", "minkowski", "hamming", "haversine_km"]
)
def test_other_metrics_and_weights(pruned, rng, metric):
    weights = {} if metric == "haversine_km" else {"w": [0.01, 0, 50]}
    check_all_walks(
        pruned, rows_for(metric, rng, 300, 3), rng, metric, **METRICS[metric], **weights
    )


@pytest.mark.backends("interpreter", "strict")
@pytest.mark.parametrize(("kind", "columns"), [("noise", 2), ("integers", 2), ("far clusters", 33)])
def test_small_cases_on_the_slow_back_ends(pruned, rng, kind, columns):
    check_all_walks(pruned, HARD[kind](rng, 40 if columns > 2 else 101, columns).astype("f4"), rng)


@pytest.mark.backends("interpreter")
@pytest.mark.parametrize(
    ("kind", "metric"),
    [
        ("outliers", "euclidean"),
        ("lattice", "sqeuclidean"),
        ("zero rows", "cosine"),
        ("integers", "manhattan"),
    ],
)
def test_screened_walks_in_the_interpreter(screened, rng, kind, metric):
    check_all_walks(screened, HARD[kind](rng, 70, 9), rng, metric)


@pytest.mark.backends(*TUNED)
def test_boxes_of_more_leaves_than_one_launch_takes(backend, rng):
    X, leaves = rng.normal(size=(1500, 2)), 1024
    found = backend.get(tier_at(backend.place).boxes(backend(X), 2, leaves))
    assert_array_equal(np.array(found)[:, 1:], np.array(portable_tier().boxes(X, 2, leaves))[:, 1:])


@pytest.mark.backends(*TUNED)
def test_the_order_makes_small_boxes(backend, rng):
    """Without this, an order that pruned nothing would pass every other test."""
    tree = Tree(prepare(backend(rng.random((4096, 2)) * [1, 100]), Metric.parse("euclidean", 2)))
    sides = backend.get(tree.high - tree.low)[tree.leaves :]
    assert sides.prod(1).sum() < 100
    assert sides.max() < 2
    assert_array_equal(np.sort(backend.get(tree.ids)), np.arange(4096))


@pytest.mark.backends(*FAST)
@pytest.mark.parametrize("thinned", [True, False])
def test_a_search_among_many_copies(backend, monkeypatch, thinned):
    monkeypatch.setattr("covey.kernels._knn._ROWS_PER_QUERY_TO_THIN", 16 * thinned)
    X = np.zeros((300_000 if thinned else 30_000, 2))
    assert_array_equal(backend.get(knn(backend(X), None, 3))[1], np.tile([0, 1, 2], (len(X), 1)))


@pytest.mark.backends(*FAST)
def test_a_large_spanning_tree_is_the_same_on_any_threads(backend, rng):
    rows = prepare(backend(blobs(rng, 60_000, 2, 30, 60).round(2)), Metric.parse("euclidean", 2))
    trees = []
    for threads in (1, 6):
        with covey.config(threads=threads):
            trees.append(np.unique(backend.get(Proximity(rows).spanning_tree()), axis=1))
    assert_allclose(*trees, rtol=0)


def test_connected_components(backend, rng):
    first, second = rng.integers(200, size=(2, 150))
    graph = np.zeros((200, 200))
    graph[first, second] = 1
    assert_array_equal(
        backend.get(connected_components(200, backend(first), backend(second))), firsts(graph)
    )


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    kind=st.sampled_from(list(HARD)),
    columns=st.integers(1, 3),
    metric=st.sampled_from(["euclidean", "manhattan", "cosine"]),
    k=st.sampled_from([24, 57, 200, 260]),
)
def test_many_neighbours_are_pooled(seed, kind, columns, metric, k):
    X = HARD[kind](np.random.default_rng(seed), 30 * k + 41, columns).astype(float)
    rows = prepare(X, Metric.parse(metric, columns))
    with (
        activate("numpy") as on,
        screening(on, rows_for_a_tree=0),
        mock.patch.object(walks, "nearest_pooled", wraps=walks.nearest_pooled) as pooled,
    ):
        distances, ids = knn(X[:41], X[41:], k, metric=metric)
    D = distance_matrix(rows[:41], rows[41:], np.float64)
    assert pooled.called
    assert_array_equal(ids, D.argsort(axis=1, stable=True)[:, :k])
    assert_array_equal(distances, np.sort(D)[:, :k])


@pytest.mark.backends(*TUNED)
def test_separations_of_groups_of_near_copies(backend, rng, monkeypatch):
    monkeypatch.setattr("covey.kernels._proximity._SCOUT_STRIDE", 4)
    monkeypatch.setattr("covey.kernels._proximity._POINTS_PER_DOUBT", 8)
    labels = rng.permutation(np.arange(128) // 4)
    X = rng.normal(size=(32, 8))[labels] + 1e-7 * rng.normal(size=(128, 8))
    with screening(backend):
        near = Proximity(prepare(backend(X), Metric("euclidean", 8)), by_radius=False)
        found = near.separations(backend.place.put(labels), 32)
    D = np.where(labels[:, None] == labels, np.inf, oracle.distances(X, X, "euclidean"))
    assert_allclose(backend.get(found), [D[labels == g].min() for g in range(32)], rtol=1e-12)
    assert near._tree.screen.precision.name == "PRODUCT"


@given(
    st.integers(1, 3000),
    st.sampled_from([1, 3, 40, 10**9]),
    st.sampled_from([(0, 1), (1.7e9, 1e-6), (0, 1e-140), (0, 1e140)]),
    st.sampled_from([0.0, -1e30, 1e30]),
    st.integers(0, 99),
)
def test_the_host_splits_at_the_very_median_and_copies_by_their_number(
    count, levels, frame, outlier, seed
):
    rng, (offset, step) = np.random.default_rng(seed), frame
    values = rng.integers(levels, size=count) + outlier * (rng.random(count) < 0.1)
    values = offset + step * values
    order = _cpu.spatial_order(values[:, None], np.ones(1), 32)
    ranks = values.argsort(stable=True).argsort()
    assert_array_equal(ranks[order] // 8, np.arange(count) // 8)


def test_a_split_that_stays_unclear_still_keeps_every_row(rng):
    values = 10.0 ** rng.uniform(-150, 150, (2000, 2))
    assert_array_equal(np.sort(_cpu.spatial_order(values, np.ones(2), 32)), np.arange(2000))


@settings(max_examples=60)
@given(
    st.sampled_from(["euclidean", "sqeuclidean", "manhattan", "chebyshev"]),
    st.sampled_from([None, [0.5, 0.0], [3.0, 1.0]]),
    st.sampled_from([5, 32, 33, 70, 300]),
    st.integers(0, 999),
)
def test_crowds_are_counted_and_joined_a_node_at_a_time(metric, w, enough, seed):
    """On a grid, many a box's diagonal is the radius itself, or the next distance above it."""
    rng = np.random.default_rng(seed)
    X = 0.1 * rng.binomial(12, 0.5, (900 + seed % 64, 2))
    X[::3] += 0.9
    rows = prepare(X, Metric.parse(metric, 2, w=w))
    D, near = distance_matrix(rows, rows, np.float64), Proximity(rows)
    radius = float(rng.choice(np.unique(D)[1:30]))
    for reach in (radius, float(np.nextafter(radius, 0))):
        within, members = reach >= D, rng.random(len(X)) < rng.choice([0.02, 0.9])
        assert_array_equal(near.crowded(reach, enough), within.sum(1) >= enough)
        expected = firsts(within & np.outer(members, members))
        assert_array_equal(near.chains(reach, members), expected)


def test_a_query_starts_in_its_own_leaf_despite_ties_and_constant_columns(rng):
    X = np.c_[np.full(4000, 2013.0), rng.integers(60, size=(4000, 2))]
    rows = Rows(X, Metric("euclidean", 3))
    tree = Tree(rows)
    _, queries = tree.locate(rows)
    low, high = (box[tree.leaves + queries.homes] for box in (tree.low, tree.high))
    gaps = np.maximum(low - queries.coordinates, queries.coordinates - high).max(axis=1)
    assert np.mean(gaps <= 1) > 0.9
