"""Linkages and chains by the CPU tier's quicker ways are those of the general ways."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components
from support import oracle
from support.data import HARD, blobs
from support.strategies import KINDS, SEEDS

from covey.cluster import DBSCAN, _reciprocal, linkage
from covey.kernels import (
    Metric,
    Proximity,
    _cpu,
    _proximity,
    bind,
    distance_matrix,
)
from covey.kernels._cpu import merging, spanning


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


@pytest.mark.parametrize(("copies", "jitter"), [(3, 0), (3, 1e-7), (100, 0)])
def test_copies_do_not_cost_a_tiny_radius_its_screen(rng, copies, jitter):
    X = rng.normal(size=(900 // copies, 50)).repeat(copies, axis=0)
    near = Proximity(bind(X + jitter * rng.normal(size=X.shape), Metric("euclidean", 50)))
    assert near.crowded(1e-5, copies).all()
    assert_array_equal(near.chains(1e-5, np.ones(900, bool)), np.arange(900) // copies * copies)
    assert near._tree.screen.precision.name == "PRODUCT"


@pytest.mark.parametrize(("size", "last_screen"), [(30, "PRODUCT"), (600, "DOUBLE")])
def test_gaps_between_small_groups_of_near_copies_get_a_coarse_screen(rng, size, last_screen):
    X = rng.normal(size=(1800 // size, 40)).repeat(size, axis=0)
    X = rng.permutation(X + 1e-7 * rng.normal(size=X.shape))
    near, used = Proximity(bind(X, Metric("euclidean", 40))), set()
    walk = _cpu.walk_nearest

    def noted(tree, queries, *rest):
        used.add((len(queries.rows), tree.screen.precision.name))
        return walk(tree, queries, *rest)

    with mock.patch.object(_cpu, "walk_nearest", noted):
        *_, lengths = near.spanning_tree()
    assert_allclose(np.sort(lengths), hierarchy.linkage(X, "single")[:, 2], rtol=1e-12)
    assert max(used)[1] == last_screen


@settings(max_examples=60)
@given(
    seed=SEEDS,
    kind=KINDS,
    columns=st.sampled_from([2, 12, 40]),
    enough=st.sampled_from([1, 2, 3, 8]),
    share=st.floats(0.1, 0.7),
)
def test_dbscan_passes_over_lone_rows_and_links_core_rows_apart(seed, kind, columns, enough, share):
    X = HARD[kind](np.random.default_rng(seed), 400, columns)
    rows = bind(X, Metric("euclidean", X.shape[1]))
    D = distance_matrix(rows, rows, np.float64)
    eps = np.quantile(np.sort(D, axis=1)[:, max(enough - 1, 1)], share)
    core = np.count_nonzero(eps >= D, axis=1) >= enough
    _, groups = connected_components(eps >= D[np.ix_(core, core)])
    expected = np.where(D[:, core].min(axis=1) <= eps, groups[D[:, core].argmin(axis=1)], -1)
    with (
        mock.patch.object(_proximity, "_FEWEST_MEMBERS", 1),
        mock.patch.object(_proximity, "edges_if_few", return_value=None),
    ):
        assert_array_equal(DBSCAN(eps, enough).fit_predict(X), expected)
