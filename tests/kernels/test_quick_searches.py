"""Neighbours by the CPU tier's quicker ways are those of the general ways."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import oracle
from support.data import HARD, METRICS, blobs, rows_for
from support.strategies import DTYPES, KINDS, SEEDS

import covey
from covey.kernels import (
    Metric,
    Neighborhoods,
    Screened,
    _cpu,
    _encoding,
    _knn,
    _ladder,
    _lines,
    _regions,
    bind,
    distance_matrix,
    joined,
    knn,
    pairwise_distances,
    within_radius,
)
from covey.kernels._cpu.select import smallest
from covey.neighbors import NearestNeighbors

WITHOUT_LINES = mock.patch.object(_lines, "screened_lines_suit", mock.Mock(return_value=False))


@settings(max_examples=300)
@given(
    seed=SEEDS,
    width=st.integers(1, 700),
    count=st.integers(1, 90),
    values=st.sampled_from([2, 30, 10**9]),
)
def test_selection_is_a_stable_sort_s_beginning(seed, width, count, values):
    table = np.random.default_rng(seed).integers(values, size=(9, width)).astype(float)
    table[table == 1], count = np.inf, min(count, width)
    table[:, ::3] *= 1 + 2.0**-52 * (np.arange(width)[::3] % 5)  # these part only in the last bits
    table[:, 1::2] *= np.where(table[:, 1::2] == 0, -1, 1)
    assert_array_equal(smallest(table, count), table.argsort(stable=True)[:, :count])


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("memory", [None, "3MB"])
@WITHOUT_LINES
def test_many_ties_for_the_last_place_go_to_the_lowest_index(rng, monkeypatch, metric, memory):
    monkeypatch.setattr(_cpu, "sift", spy := mock.Mock(wraps=_cpu.sift))
    distinct = rng.integers(4, size=(60, 53)).astype("f4")
    # Most rows have some 30 copies, and one has too many to list.
    X = distinct[np.maximum(rng.integers(-12, 60, size=2200), 0)]
    X[5], Q = 0, np.concatenate([distinct, distinct + rng.normal(size=distinct.shape).astype("f4")])
    with covey.config(**{"memory": memory} if memory else {}):
        distances, indices = knn(Q, X, 7, metric=metric)
    assert spy.called
    expected = oracle.distances(Q, X, metric)
    assert_array_equal(indices, expected.round(9).argsort(stable=True)[:, :7])
    assert_allclose(distances, np.sort(expected)[:, :7], rtol=1e-6, atol=1e-15)


@settings(max_examples=30)
@given(seed=SEEDS, kind=KINDS, dtype=DTYPES, k=st.integers(1, 9), own=st.booleans())
def test_long_rows_have_the_neighbours_that_the_definition_gives(seed, kind, dtype, k, own):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, 300, 50).astype(dtype)[rng.integers(rng.integers(20, 300), size=700)]
    with (
        mock.patch.object(_lines, "screened_lines_suit", return_value=False),
        mock.patch.object(_lines, "all_distances_suit", return_value=False),
    ):
        found = knn(X, None, k, exclude_self=own)
    with mock.patch.object(_encoding.Screened, "screens", lambda self, _: [self.exact]):
        expected = knn(X, None, k, exclude_self=own)
    assert_array_equal(found, expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_a_tree_is_planted_only_where_a_trial_favours_it(rng, metric):
    flat = rng.normal(size=(9000, 2)) @ rng.normal(size=(2, 12)) * 100 + rng.normal(size=(9000, 12))
    for X, planted in ((np.tile(flat, (3, 1)), True), (rng.normal(size=(9000, 12)), False)):
        search = NearestNeighbors(4, metric=metric).fit(X)
        with mock.patch.object(_knn, "_walk", wraps=_knn._walk) as walk:
            found = search.kneighbors()
        assert walk.called == planted
        with mock.patch.object(_encoding.Screened, "may_try_tree", return_value=False):
            assert_array_equal(found, knn(X, None, 4, metric=metric, exclude_self=True))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
@pytest.mark.parametrize("spread", ["clusters", "one column"])
@WITHOUT_LINES
def test_neighbours_found_region_by_region(rng, monkeypatch, metric, spread):
    X = rng.integers(3, size=(2400, 40)).astype(float)  # with many ties
    gap = 1e9 if metric == "manhattan" else 1e5  # beyond what the first screen sees into
    if spread == "clusters":
        X += gap * rng.choice(40, (2400, 1), p=np.r_[[0.3] * 3, [0.1 / 37] * 37])
    else:
        X[:, 0] += gap * rng.integers(100, size=2400)
    regions, found = _regions.regions, []
    monkeypatch.setattr(
        _regions, "regions", lambda *a: found.extend(own := list(regions(*a))) or own
    )
    distances, ids = knn(X, None, 5, metric=metric, exclude_self=True)
    D = oracle.distances(X[::4], X, metric)
    D[np.arange(600), np.arange(0, 2400, 4)] = np.inf
    assert_array_equal(ids[::4], D.argsort(axis=1, stable=True)[:, :5])
    assert_allclose(distances[::4], np.sort(D, axis=1)[:, :5], rtol=1e-12)
    assert len(found) > 1


def test_lists_within_a_radius_from_a_tree_with_screened_leaves(monkeypatch, rng):
    monkeypatch.setattr(_cpu, "scan_within", None)
    X = blobs(rng, 3000, 9).astype("f4")
    rows = bind(X, Metric("euclidean", 9))
    points = Screened(rows)
    points.plant_tree(points.screens(np.inf)[0], thin=False)
    D = oracle.distances(X[:700], X)
    radius = float(np.quantile(D, 0.2, method="lower"))
    found = Neighborhoods(*joined(within_radius(rows[:700], points, radius, np.float64)))
    assert_array_equal(found.indices, np.nonzero(radius >= D)[1])
    assert_array_equal(found.counts, (radius >= D).sum(axis=1))


@pytest.mark.parametrize("seed", range(24))
@WITHOUT_LINES
def test_sifting_gives_the_definition_s_neighbours(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(_cpu, "sift", spy := mock.Mock(wraps=_cpu.sift))
    monkeypatch.setitem(_cpu.span_rows.__globals__, "_SPAN_ROWS", 1024)
    d, k = int(rng.integers(33, 90)), int(rng.integers(1, 5))
    metric = ["euclidean", "sqeuclidean", "cosine"][seed % 3]
    X = rng.normal(size=(5, d))[rng.integers(5, size=6000)]
    X += [0, 1e-7, 1e-13, 1e-7][seed % 4] * rng.normal(size=X.shape)
    X[::97] = 0
    Q = np.concatenate([X[:20], X[20:40] + rng.normal(size=(20, d))])
    X = X[np.argsort(-X[:, 0])] if seed % 4 == 3 else X
    with covey.config(threads=1 + seed // 12 * 2):
        distances, indices = knn(Q, X, k, metric=metric)
    assert spy.called
    monkeypatch.setattr(_cpu, "PRODUCT_ERROR", None)
    assert_array_equal((distances, indices), knn(Q, X, k, metric=metric))


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("shares", [(0, 0.05), (0.3, 1)], ids=["screened", "tabled"])
def test_a_scan_lists_what_lies_within_a_radius(monkeypatch, seed, shares):
    monkeypatch.setattr(_cpu, "SMALL_WORK", 0)
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(_cpu, "scan_within", spy := mock.Mock(wraps=_cpu.scan_within))
    monkeypatch.setitem(_cpu.span_rows.__globals__, "_SPAN_ROWS", 160)
    metric = ["euclidean", "manhattan", "sqeuclidean", "chebyshev"][seed % 4]
    n, d = rng.integers(450, 700), rng.integers(1, 17)
    X = rng.integers(6, size=(n, d)).astype(["f8", "f4"][seed % 3 == 0])
    table, itself, ranked = oracle.distances(X, X, metric), seed % 5 < 2, seed // 4 % 2
    radius = np.quantile(table, rng.uniform(*shares), method="lower")
    search = NearestNeighbors(radius=radius, metric=metric).fit(X)
    found = search.radius_neighbors(None if itself else X, sort_results=ranked)
    assert spy.called
    for row, (distances, indices) in enumerate(zip(*found, strict=True)):
        near = np.flatnonzero((table[row] <= radius) & ~(itself & (np.arange(n) == row)))
        near = near[table[row, near].argsort(stable=True)] if ranked else near
        assert_array_equal(indices, near)
        assert all(distances >= table[row, near])
        assert_allclose(distances, table[row, near], rtol=1e-6)


@pytest.mark.parametrize("share", [0.03, 0.2])
def test_many_far_outliers_leave_neighbours_exact(rng, share):
    X = rng.normal(size=(2500, 24)) * np.where(rng.random((2500, 1)) < share, 1e4, 1)
    D = oracle.distances(X[:300], X, "euclidean")
    oracle.assert_neighbors(knn(X[:300], X, 4), D)
    for radius in (1e-3, 4.5, 5e4):
        found = NearestNeighbors(radius=radius).fit(X).radius_neighbors_graph(X[:300])
        assert_array_equal(found.toarray(), radius >= D)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_rows_that_vary_in_few_directions_get_small_leaves(rng, metric):
    X = (rng.normal(size=(20_000, 2)) @ rng.normal(size=(2, 12)) + 5).round(2)
    rows = bind(X, Metric.parse(metric, 12))
    points = Screened(rows)
    distances, indices = _knn.neighbors(rows, points, 7, np.float64)
    assert points.tree_for(0).fine
    D = distance_matrix(rows[::97], rows, np.float64)
    assert_array_equal(indices[::97], D.argsort(axis=1, stable=True)[:, :7])
    assert_array_equal(distances[::97], np.sort(D, axis=1)[:, :7])


@settings(max_examples=25)
@given(
    SEEDS, st.sampled_from(["euclidean", "cosine", "hamming"]), st.integers(1, 90), st.booleans()
)
def test_leaving_out_spare_copies_changes_no_answer(seed, metric, k, own):
    rng = np.random.default_rng(seed)
    kinds = rng.integers(2, size=(rng.integers(1, 300), 40)).astype("f4")  # many distances tie
    X = kinds[(len(kinds) * rng.random(1100) ** 3).astype(int)]
    queries = X if own else rng.integers(2, size=(1030, 40)).astype("f4")
    with (
        mock.patch.object(_encoding, "earlier_copies", wraps=_encoding.earlier_copies) as spy,
        mock.patch.object(_lines, "beat_any_tree", return_value=False),
    ):
        distances, indices = knn(queries, X, k, metric=metric, exclude_self=own)
    assert spy.called
    with mock.patch.object(_encoding, "earlier_copies", return_value=None):
        assert_array_equal(
            (distances, indices), knn(queries, X, k, metric=metric, exclude_self=own)
        )


@pytest.mark.parametrize("metric", METRICS)
def test_a_trial_suits_every_metric(rng, metric):
    """Too few queries for a tree to be taken on trust, and enough for a trial."""
    X, options = rows_for(metric, rng, 4200), {"metric": metric, **METRICS[metric]}
    D = pairwise_distances(X[:20], X, **options)
    assert_array_equal(knn(X[:600], X, 3, **options)[1][:20], D.argsort(axis=1, stable=True)[:, :3])


@pytest.mark.parametrize("memory", ["1GB", "1MB"])
def test_a_radius_that_holds_much_of_a_wide_table(rng, memory):
    X = rng.integers(3, size=(500, 60)).astype("f4")
    D = oracle.distances(X, X)
    with covey.config(memory=memory):
        distances, indices = NearestNeighbors(radius=9.0).fit(X).radius_neighbors()
    near = (D <= 9) & ~np.eye(len(X), dtype=bool)
    assert near.mean() > 0.5
    assert_array_equal(np.concatenate(indices), near.nonzero()[1])
    assert_allclose(np.concatenate(distances), D[near], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"metric": "minkowski", "p": 3}])
@pytest.mark.parametrize("search", ["kneighbors", "radius_neighbors"])
def test_either_search_tries_a_tree_for_rows_that_vary_in_few_directions(rng, options, search):
    X = rng.normal(size=(9000, 2)) @ rng.normal(size=(2, 16))  # too wide for a tree in `fit`
    model = NearestNeighbors(3, radius=0.1, **options).fit(X)
    with mock.patch.object(
        Screened, "plant_tree", side_effect=Screened.plant_tree, autospec=True
    ) as ask:
        distances, ids = getattr(model, search)(X[:3000] + 0.01)
    assert ask.called
    D = oracle.distances(X[:50] + 0.01, X, **{"metric": "euclidean"} | options)
    for line, found, own in zip(D, distances, ids, strict=False):
        assert_array_equal(
            own, line.argsort()[:3] if search == "kneighbors" else np.flatnonzero(line <= 0.1)
        )
        assert_allclose(found, line[own], rtol=1e-12)


@pytest.mark.parametrize(
    ("kind", "columns", "ready"),
    [("noise", 2, True), ("flat", 12, True), ("noise", 15, False), ("copies", 12, False)],
)
def test_the_first_query_among_many_narrow_rows_finds_a_tree_ready(rng, kind, columns, ready):
    X = rng.normal(size=(20_000, columns))
    X = {"noise": X, "flat": X[:, :2] @ X[:2], "copies": X[np.arange(len(X)) % 50]}[kind]
    model, query = NearestNeighbors(2).fit(X), np.zeros((1, columns))
    with mock.patch.object(_knn, "_walk", wraps=_knn._walk) as walk:
        _, ids = model.kneighbors(query)
    assert walk.called == ready
    assert_array_equal(ids, oracle.distances(query, X, "euclidean").argsort(stable=True)[:, :2])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize(("n", "m"), [(3000, 300), (30_000, 300), (30_000, 40)])
def test_small_rows_among_huge_ones_are_told_apart_in_float32(rng, monkeypatch, metric, n, m):
    X = np.exp(rng.normal(0, 0.5, (n + m, 40)) + rng.normal(0, 3, (n + m, 1)))
    by_definition, search = [], _ladder._by_shortlist

    def noted(queries, points, *rest):
        by_definition.append(len(queries) * points.screen.exact)
        return search(queries, points, *rest)

    monkeypatch.setattr(_ladder, "_by_shortlist", noted)
    distances, ids = knn(X[n:], X[:n], 5, metric=metric)
    D = oracle.distances(X[n : n + 40], X[:n], metric)
    assert_array_equal(ids[:40], D.argsort(axis=1, stable=True)[:, :5])
    assert_allclose(distances[:40], np.sort(D, axis=1)[:, :5], rtol=1e-12)
    assert sum(by_definition) <= m // 10
