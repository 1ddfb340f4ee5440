"""The CPU tier's quicker ways for particular shapes give what the general ways do."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from support import oracle
from support.data import HARD, METRICS, blobs, rows_for

import covey
from covey.cluster import KMeans, KMedoids, _reciprocal, linkage
from covey.kernels import (
    Metric,
    Neighborhoods,
    Proximity,
    Screened,
    _cpu,
    _encoding,
    _knn,
    _ladder,
    _lines,
    _pairwise,
    _regions,
    _savings,
    _splits,
    _wide_sums,
    bind,
    checked_labels,
    distance_matrix,
    joined,
    knn,
    linear_map,
    pairwise_distances,
    within_radius,
)
from covey.kernels._cpu import merging, spanning
from covey.kernels._cpu.broadside import nearest_broadside
from covey.kernels._cpu.margins import Margins
from covey.kernels._cpu.select import smallest
from covey.kernels._screens import screens_for
from covey.linear import LinearRegression
from covey.metrics import silhouette_samples
from covey.neighbors import NearestNeighbors
from covey.tree import DecisionTreeRegressor

SEEDS = st.integers(0, 999)
KINDS = st.sampled_from(list(HARD))
WITHOUT_LINES = mock.patch.object(_lines, "screened_lines_suit", mock.Mock(return_value=False))
DTYPES = st.sampled_from(["f4", "f8"])


@settings(max_examples=60)
@given(
    seed=SEEDS,
    kind=KINDS,
    dtype=DTYPES,
    metric=st.sampled_from(["euclidean", "sqeuclidean", "cosine"]),
    columns=st.sampled_from([24, 67, 195]),
    own=st.booleans(),
)
def test_matrices_from_products_keep_the_contract(seed, kind, dtype, metric, columns, own):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, 401, columns).astype(dtype)
    X[rng.integers(401, size=9)] = X[:9] * (1 + 10.0 ** rng.integers(-9, 0, (9, 1)))
    X[-1], Y = X[0], X if own else X[::-1][:333].copy()
    if metric == "cosine" and kind in ("offset", "far clusters", "huge column", "aligned errors"):
        metric = "euclidean"  # all their cosine distances are below the contract's floor
    found = pairwise_distances(X, None if own else Y, metric=metric)
    expected = oracle.distances(X, Y, metric)
    floor = 1e-15 * np.sqrt(expected) + 1e-27 if metric == "cosine" else 0
    assert (abs(found - expected) <= (1e-5 if dtype == "f4" else 1e-12) * expected + floor).all()
    assert not own or np.array_equal(found, found.T)


@given(seed=SEEDS, columns=st.integers(6, 23), filled=st.sampled_from([0.03, 0.3, 1]))
def test_narrow_cosine_matrices_in_float32(seed, columns, filled):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(600, columns)) * (rng.random((600, columns)) < filled)).astype("f4")
    X[-9:] = X[:9] * 2.0 ** rng.integers(-9, 9, (9, 1))
    found = pairwise_distances(X, metric="cosine")
    oracle.assert_close(found, oracle.distances(X, X, "cosine"))
    assert not found[-9:].diagonal().any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_products_are_used_and_leave_whole_numbers_exact(rng, dtype):
    X, w = rng.integers(-9, 9, (300, 40)).astype(dtype), rng.choice([0, 1, 4], 40)
    with mock.patch.object(_cpu, "store", side_effect=AssertionError):
        found = pairwise_distances(X + 1000, metric="sqeuclidean", w=w)
    assert_array_equal(found, oracle.distances(X, X, "sqeuclidean", w=w))


@pytest.mark.parametrize("groups", [3, 190])
def test_silhouettes_of_wide_rows(rng, monkeypatch, groups):
    monkeypatch.setattr(_wide_sums, "_TILE_SIDE", 170)
    monkeypatch.setattr(_wide_sums, "_ONLY_SIDE", 170)
    monkeypatch.setattr(_wide_sums, "_MOST_SUMS", 5000)
    X, labels = blobs(rng, 500, 80) + 1e6, rng.integers(groups, size=500)
    expected = silhouette_samples(oracle.distances(X, X), labels, metric="precomputed")
    assert_allclose(found := silhouette_samples(X, labels), expected, atol=1e-12)
    with covey.config(memory="1KB", threads=1):
        assert_array_equal(silhouette_samples(X, labels), found)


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


@settings(max_examples=40)
@given(
    seed=SEEDS,
    kind=KINDS,
    dtype=DTYPES,
    columns=st.sampled_from([2, 14, 32, 45]),
    k=st.integers(2, 32),
)
def test_labels_from_rows_as_they_are_stored(seed, kind, dtype, columns, k):
    X = HARD[kind](np.random.default_rng(seed), 1100, columns).astype(dtype)
    model = KMeans(1).fit(X[:1])
    model.cluster_centers_ = X[:k]
    assert_array_equal(model.predict(X), knn(X, X[:k], 1)[1][:, 0])
    model.cluster_centers_ = wider = X[:k] * (
        1 + np.random.default_rng(seed).normal(size=(k, 1)) * 1e-8
    )
    assert_array_equal(model.predict(X), knn(X, wider, 1)[1][:, 0])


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


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_those_rows_are_still_checked(rng, value):
    model, X = KMeans(2, random_state=0).fit(blobs(rng, 50, 9)), blobs(rng, 2000, 9)
    X[700, 8] = value
    with pytest.raises(ValueError, match=r"row 700, column 8|1e\+200"):
        model.predict(X)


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


@pytest.mark.parametrize("method", ["ward", "average", "centroid"])
def test_linkages_by_their_ways_for_many_rows(rng, monkeypatch, method):
    monkeypatch.setattr(_reciprocal, "_WORK_FOR_ROUNDS", 999)
    monkeypatch.setattr(_reciprocal, "_MANY_ROWS", 0)
    X = blobs(rng, 2100, 3)
    assert_allclose(linkage(X, method), hierarchy.linkage(X, method), rtol=1e-9)


@settings(max_examples=60)
@given(
    seed=SEEDS,
    kind=KINDS,
    rows=st.integers(3, 120),
    listed=st.sampled_from([1, 2, 16]),
    stored=st.booleans(),
    method=st.sampled_from(["average", "complete", "weighted"]),
    metric=st.sampled_from(["euclidean", "manhattan"]),
)
def test_lists_of_near_clusters_merge_a_nearest_pair(
    seed, kind, rows, listed, stored, method, metric
):
    X = HARD[kind](np.random.default_rng(seed), rows, 4)
    with (
        mock.patch.multiple(merging, _LISTED=listed, _ROWS_PER_LISTED=1),
        mock.patch.object(_reciprocal, "_MANY_ROWS", np.inf if stored else 0),
    ):
        Z = linkage(X, method, metric)
    # Ties allow several dendrograms, so replay this one on the whole matrix.
    between = np.full((2 * rows - 1,) * 2, np.inf)
    between[:rows, :rows] = oracle.distances(X, X, metric) + np.diag([np.inf] * rows)
    sizes = np.append(np.ones(rows), Z[:, 3])
    for new, (*pair, height, _) in enumerate(Z, rows):
        pair = np.array(pair, int)
        assert_allclose([between[tuple(pair)], between.min()], height, rtol=1e-11)
        weights = sizes[pair] if method == "average" else None
        merged = (
            between[pair].max(0) if method == "complete" else np.average(between[pair], 0, weights)
        )
        between[new] = between[:, new] = merged
        between[pair] = between[:, pair] = np.inf


@pytest.mark.parametrize("method", ["average", "complete", "weighted"])
def test_the_largest_float_can_stand_for_no_link(method):
    D = np.full((6, 6), most := np.finfo(float).max)
    D[0, 1] = D[1, 0] = D[2, 3] = D[3, 2] = 1
    np.fill_diagonal(D, 0)
    assert_allclose(linkage(D, method, "precomputed")[:, 2], [1, 1, most, most, most], rtol=1e-15)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "precomputed"])
def test_seeds_are_the_same_from_a_table_of_all_distances(rng, monkeypatch, metric):
    X, weights = blobs(rng, 301, 9), rng.integers(3, size=301)
    X = rng.random((301, 301)) * (1 - np.eye(301)) if metric == "precomputed" else X
    found = []
    monkeypatch.delattr(_cpu, "Contest")
    for most in (0, 301):
        monkeypatch.setattr(_savings, "_MOST_TABLED", most)
        found.append(KMedoids(25, metric, max_iter=0, random_state=0).fit(X).medoid_indices_)
        if metric in ("euclidean", "cosine"):
            model = KMeans(25, max_iter=1, metric=metric, random_state=0)
            found[-1] = np.c_[found[-1], model.fit(X, sample_weight=weights).cluster_centers_]
    assert_array_equal(*found)


@settings(max_examples=40)
@given(
    st.integers(0, 999),
    st.sampled_from(["sqeuclidean", "euclidean", "cosine"]),
    st.sampled_from([2, 7, 40]),
    st.sampled_from([5, 61, 300]),
    st.booleans(),
)
def test_margins_serve_for_any_later_centres(seed, metric, d, k, product):
    """The centres creep, jump, merge, leave the screen's range and come back."""
    rng = np.random.default_rng(seed)
    X = blobs(rng, 1003, d, centers=12)
    X[3], X[4], X[5] = 1e5 * X[3], 0, X[6]
    rows, centers = bind(X, Metric.parse(metric, d, w=rng.random(d))), X[-k:]
    screen, out = screens_for(rows, 0.0)[not product], np.empty(len(X), np.int32)
    margins = Margins(screen, rows, rows[-k:], rng.integers(-1, k, len(X)))
    for step in range(9):
        centers = centers + rng.normal(size=(k, d)) * rng.choice([0, 1e-3, 0.05], (k, 1))
        some = rng.integers(k, size=2)
        centers[some] = [X[rng.integers(len(X))], centers[some[0]], X[3], X[4]][step % 4]
        points = bind(centers, rows.metric)
        margins.label(points, 1, out)
        expected = distance_matrix(rows, points, np.float64).argmin(axis=1)
        assert_array_equal(out[out >= 0], expected[out >= 0])
        plain, encoded = np.empty_like(out), [_cpu.encode(screen, each) for each in (rows, points)]
        _cpu.nearest(screen, *encoded, screen.bounds(encoded[0], encoded[1].error), plain)
        assert (out >= 0)[plain >= 0].all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_margins_spare_most_pairs_and_change_no_bit_of_a_fit(rng, monkeypatch, metric):
    X, costs, label = blobs(rng, 6000, 24, centers=40), [], Margins.label
    model = KMeans(200, init=X[:200], metric=metric, tol=0)
    monkeypatch.setattr(Margins, "label", lambda *a: costs.append(label(*a)) or costs[-1])
    found = model.fit(X).cluster_centers_, model.labels_, model.n_iter_
    assert costs[0] > 1 > 0.3 > costs[-1]
    monkeypatch.setattr(Margins, "bytes_for", lambda *_: None)
    np.testing.assert_equal((model.fit(X).cluster_centers_, model.labels_, model.n_iter_), found)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
def test_ruling_out_deep_rows_changes_no_merge(rng, monkeypatch, metric, whole):
    X = rng.normal(size=(6000, 3)) + rng.uniform(-12, 12, (9, 3))[rng.integers(9, size=6000)]
    X, sound = np.rint(8 * X) if whole else X, mock.Mock(wraps=spanning._deepen)
    X[5] = 0
    monkeypatch.setattr(spanning, "_deepen", sound)
    monkeypatch.setattr(spanning, "_LEAST_RUNS", 1)
    found = linkage(X, "single", metric)
    assert sound.called
    monkeypatch.setattr(spanning, "_LEAST_RUNS", np.inf)
    assert_array_equal(found, linkage(X, "single", metric))


@pytest.mark.parametrize("outputs", [1, 3, 5])
def test_a_row_s_linear_score_depends_on_that_row_alone(rng, outputs):
    X, terms = rng.normal(size=(2101, 70)), (rng.normal(size=(70, outputs)), np.ones(outputs))
    whole = linear_map(X, *terms)
    assert_allclose(whole, X @ terms[0] + 1, atol=1e-12)
    for part in (X[5:], np.asfortranarray(X)[5:], np.asfortranarray(X[5:])):
        assert_array_equal(linear_map(part, *terms), whole[5:])


def test_rows_go_to_the_first_copy_of_a_centre(rng):
    distinct = blobs(rng, 30, 24)
    X, centers = (distinct[rng.integers(30, size=n)] for n in (20_000, 100))
    expected = oracle.distances(X, centers).argmin(axis=1)
    assert_array_equal(covey.kernels.assign(X, centers)[1], expected)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("view", [np.s_[7:], np.s_[::3, 1::2], np.s_[::-1], np.s_[5:6, ::-1]])
def test_slices_are_read_where_they_lie(rng, order, view):
    X = np.asarray(rng.normal(size=(200, 6)), order=order)[view]
    y = rng.normal(size=len(X))
    line = LinearRegression().fit(X, y)
    assert_array_equal(line.predict(X), line.predict(np.array(X, order="C")))
    tree = DecisionTreeRegressor().fit(X, y)
    assert_allclose(tree.predict(X), y)
    X[-1, 2] = np.inf
    with pytest.raises(ValueError, match=f"infinity at row {len(X) - 1}, column 'x2'"):
        tree.predict(X)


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


@settings(max_examples=150)
@given(SEEDS, KINDS, DTYPES, st.integers(8, 140), st.integers(2, 40), st.integers(-20, 20))
def test_wide_rows_get_the_definition_s_labels_and_distances(seed, kind, dtype, columns, k, scale):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, 203, columns)
    X = (X * 2.0 ** (3 * scale) if dtype == "f8" else X).astype(dtype)
    rows = bind(X, Metric(["euclidean", "sqeuclidean"][seed % 2], X.shape[1]))
    picked = rows[rng.integers(len(X), size=k)].float64()
    centers = bind(picked if seed % 3 else (picked + picked[::-1] * 2) / 3, rows.metric)
    D, distances = distance_matrix(rows, centers, np.float64), np.empty(len(X))
    labels = nearest_broadside(rows.values, centers, distances=distances)
    assert_array_equal(labels[labels >= 0], D.argmin(axis=1)[labels >= 0])
    assert_array_equal(distances[labels >= 0], D.min(axis=1)[labels >= 0])


@pytest.mark.parametrize("offset", [0, 1e4])
def test_wide_rows_are_all_labelled_as_they_are_stored_even_where_they_tie(rng, offset):
    X = (rng.random((2001, 300)) < 0.03).astype("f4") + np.float32(offset)
    labels = nearest_broadside(X, bind(X[:10], Metric("sqeuclidean", 300)))
    assert_array_equal(labels, oracle.distances(X, X[:10]).argmin(axis=1))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_wide_rows_are_still_checked(rng, value):
    X = rng.normal(size=(2001, 203))
    model = KMeans(20, random_state=0, max_iter=1).fit(X)
    X[2000, 202] = value
    with pytest.raises(ValueError, match=r"row 2,?000"):
        model.predict(X)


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


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("columns", [9, 27, 150])
def test_zero_rows_in_a_cosine_matrix_from_products(rng, dtype, columns):
    X = (rng.normal(size=(701, columns)) * (rng.random((701, 1)) < 0.6)).astype(dtype)
    D, zero = pairwise_distances(X[:300], X, metric="cosine"), ~X.any(axis=1)
    oracle.assert_close(D, oracle.distances(X[:300], X, "cosine"))
    either = zero[:300, None] | zero
    assert_array_equal(D[either], (zero[:300, None] != zero)[either])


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


@settings(max_examples=40)
@given(
    seed=SEEDS,
    kind=st.sampled_from(list(HARD)),
    d=st.sampled_from([3, 40, 130]),
    k=st.sampled_from([2, 20, 45, 100, 200]),
)
def test_float64_rows_as_stored_get_the_definition_s_labels(seed, kind, d, k):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, 2000, d).astype(float)
    centers = X[rng.integers(len(X), size=k)]
    expected = oracle.distances(X, centers).argmin(axis=1)
    points = bind(centers, Metric("euclidean", X.shape[1]))
    settled = _cpu.nearest_unencoded(X, points)
    assert_array_equal(settled[settled >= 0], expected[settled >= 0])
    assert_array_equal(checked_labels(X, points, lambda some: bind(some, points.metric)), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("sides", ["own", "queries", "points", "both"])
def test_a_matrix_of_copies_is_made_from_the_distinct_rows(rng, monkeypatch, metric, sides):
    monkeypatch.setattr(_pairwise, "_WORK_FOR_COPIES", 0)
    distinct = rng.normal(size=(300, 130))
    copies = distinct[rng.integers(40, size=(2, 200))]
    X = distinct if sides == "points" else copies[0]
    Y = {"own": None, "queries": distinct}.get(sides, copies[1])
    with mock.patch.object(_pairwise, "distance_matrix", wraps=distance_matrix) as measured:
        found = pairwise_distances(X, Y, metric=metric)
    assert min(map(len, measured.call_args.args[:2])) <= 40
    assert found.flags.c_contiguous
    assert_allclose(found, oracle.distances(X, X if Y is None else Y, metric), rtol=1e-12)


@given(
    seed=st.integers(0, 999),
    rows=st.sampled_from([3, 70, 4099]),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_columns_of_few_values_are_sorted_stably(seed, rows, dtype):
    rng = np.random.default_rng(seed)
    levels = rng.permutation([0.0, -0.0, np.nan, *rng.normal(size=297) * 10.0 ** (seed % 9)])
    X = levels.astype(dtype)[rng.integers([1, 2, 5, 254, 256, 257, 300], size=(rows, 7))]
    X[-1, 1] = levels[seed % 3]  # a third value may come only at the very end
    with mock.patch.object(_splits, "_CELLS_TO_TALLY", 0):
        (part,) = _splits.SortedColumns.of(X, np.zeros(7, bool), 2).parts
    filled = np.where(np.isnan(X), np.inf, X).T
    assert_array_equal(part.rows, filled.argsort(axis=1, stable=True))
    assert_array_equal(part.values, np.sort(filled, axis=1))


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


@pytest.mark.parametrize(("copies", "jitter"), [(3, 0), (3, 1e-7), (100, 0)])
def test_copies_do_not_cost_a_tiny_radius_its_screen(rng, copies, jitter):
    X = rng.normal(size=(900 // copies, 50)).repeat(copies, axis=0)
    near = Proximity(bind(X + jitter * rng.normal(size=X.shape), Metric("euclidean", 50)))
    assert near.crowded(1e-5, copies).all()
    assert_array_equal(near.chains(1e-5, np.ones(900, bool)), np.arange(900) // copies * copies)
    assert near._tree.screen.precision.name == "PRODUCT"
