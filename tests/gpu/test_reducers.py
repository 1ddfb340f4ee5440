"""What only the Triton tier does."""

import importlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from support import oracle
from support.backends import screening
from support.data import blobs

from covey.cluster import _linkage, _reciprocal, linkage
from covey.kernels import Assigner, Metric, assign, pairwise_distances, prepare, tier_at
from covey.metrics import silhouette_samples

pytestmark = pytest.mark.backends("interpreter", "cupy")


def launched():
    launch = importlib.import_module("covey.kernels._gpu.launch")
    return mock.patch.object(launch, "run", wraps=launch.run)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("twins", "settled"), [(3, True), (24, False)])
def test_rows_undecided_among_a_few_centres_meet_only_those(screened, rng, metric, twins, settled):
    middles = rng.normal(size=(72 // twins, 5))
    centers = rng.permutation(middles.repeat(twins, 0) + rng.normal(size=(72, 5)) * 1e-6)
    centers[31] = centers[40]
    X = np.r_[
        middles[rng.integers(len(middles), size=140)] + rng.normal(size=(140, 5)) * 0.01,
        centers[31:32],
    ]
    with launched() as run:
        _, labels = assign(screened(X), screened(centers), metric=metric)
    assert_array_equal(screened.get(labels), oracle.distances(X, centers, metric).argmin(1))
    names = [call.args[0].kernel.fn.__name__ for call in run.call_args_list]
    assert "_duel" in names
    assert (names.count("_screen") + names.count("_decide") == 1) == settled


@pytest.mark.parametrize(("dtype", "width", "error"), [("f4", 4, 1e-5), ("f8", 8, 1e-12)])
def test_silhouettes_are_summed_from_tiles_as_wide_as_the_rows(screened, rng, dtype, width, error):
    X, labels = (rng.normal(size=(70, 3)) + 1e3).astype(dtype), rng.integers(3, size=70)
    with launched() as run:
        found = screened.get(silhouette_samples(screened(X), labels))
    assert_allclose(
        found, silhouette_samples(oracle.distances(X, X), labels, metric="precomputed"), atol=error
    )
    tiles = [dict(call.args[0].constants).get("TILE") for call in run.call_args_list]
    assert {tile.bytes for tile in tiles if tile} == {width}


def gpu(module):
    return importlib.import_module(f"covey.kernels._gpu.{module}")


@settings(max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    width=st.sampled_from([1, 30, 513, 1100]),
    dtype=st.sampled_from(["f4", "f8"]),
    ties=st.booleans(),
)
def test_the_lowest_values_go_by_value_and_then_position(backend, seed, width, dtype, ties):
    rng = np.random.default_rng(seed)
    choices = [-3, -0.0, 0.0, 1e-40, 2, np.inf]
    table = (rng.choice(choices, (3, width)) if ties else rng.normal(size=(3, width))).astype(dtype)
    count, order = int(rng.integers(1, min(width, 40) + 1)), table.argsort(axis=1, stable=True)
    assert_array_equal(
        backend.get(gpu("selection").smallest(backend(table), count)), order[:, :count]
    )

    count, floor = int(rng.integers(1, width + 1)), backend(np.full(3, np.inf))
    positions, _ = backend.get(gpu("selection").lowest(backend(table), count, floor))
    assert_array_equal(positions, np.sort(order[:, :count]))
    assert_array_equal(backend.get(floor), np.sort(table)[:, count:].min(1, initial=np.inf))


@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32), groups=st.sampled_from([1, 3, 40]), share=st.sampled_from([0, 0.3])
)
def test_sums_of_uneven_groups_and_of_the_rows_that_moved(backend, seed, groups, share):
    rng = np.random.default_rng(seed)
    X, weights = rng.integers(-9, 9, (700, 3)).astype("f4"), rng.integers(4, size=700) * 1.0
    earlier = (groups * rng.random(700) ** 6).astype("i4")
    labels = np.where(rng.random(700) < share, rng.integers(groups, size=700), earlier).astype("i4")
    origins = rng.integers(3, size=(groups, 3)) * 1.0

    def sums(own):
        return np.eye(groups)[own].T @ (np.c_[X - origins[own], np.ones(700)] * weights[:, None])

    arrays = list(map(backend, (X, labels, weights, origins)))
    assert_array_equal(backend.get(gpu("sums").group_sums(*arrays, None)), sums(labels))
    moves = backend.get(gpu("sums").group_sums(*arrays, backend(earlier)))
    assert_array_equal(moves, sums(labels) - sums(earlier))


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine"])
def test_cells_serve_for_any_later_centres(screened, rng, monkeypatch, metric):
    monkeypatch.setattr(gpu("cells"), "_LEAST_CENTERS", 0)
    monkeypatch.setattr(gpu("cells"), "_WORTH", 0)
    X = blobs(rng, 500, 6, centers=5, spread=30)
    X[3] *= 1e5
    parsed = Metric.parse(metric, 6)
    assigner = Assigner(prepare(screened(X), parsed))
    crowded = X[:300] + rng.normal(size=(300, 6)) * 1e-3
    for centers in (X[5:15], X[5:15], X[:90], np.r_[crowded, X[9] + crowded / 1e4], X[20:22] * 1e3):
        with launched() as run:
            labels = screened.get(assigner.labels(prepare(screened(centers), parsed)))
        assert_array_equal(labels, oracle.distances(X, centers, metric).argmin(1))
    assert any(dict(call.args[0].constants).get("CELLS") for call in run.call_args_list)


@pytest.mark.parametrize(("spread", "width"), [(3, 2), (1e3, 4), (1e7, 8)])
def test_ward_s_method_by_screened_scans(screened, rng, monkeypatch, spread, width):
    monkeypatch.setattr(_reciprocal, "_WORK_FOR_ROUNDS", 999)
    X = blobs(rng, 80, 9, spread=spread)
    with launched() as run:
        found = screened.get(linkage(screened(X), "ward"))
    assert_allclose(found, hierarchy.linkage(X, "ward"), rtol=1e-9)
    constants = [dict(call.args[0].constants) for call in run.call_args_list]
    assert next(each["TILE"].bytes for each in constants if each.get("TAGS")) == width


@pytest.mark.parametrize("method", ["average", "complete", "weighted"])
def test_merging_in_a_matrix(backend, rng, monkeypatch, method):
    monkeypatch.setattr(_linkage, "_ROWS_FOR_ROUNDS", 0)
    X = rng.normal(size=(25, 3))
    assert_allclose(
        backend.get(linkage(backend(X), method)), hierarchy.linkage(X, method), rtol=1e-12
    )


@pytest.mark.parametrize(("bad", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_one_pass_check_misses_no_value(backend, bad, name):
    X = np.ones((11_000, 3), "f4")
    X[-1, -1] = bad
    with pytest.raises(ValueError, match=f"{name} at row 10999"):
        assign(backend(X), backend(X[:2]))


@pytest.mark.parametrize("leaves", [1, 2, 3, 5, 9, 17])
def test_rows_of_one_column_are_cut_into_leaves_in_their_order(backend, rng, leaves):
    values, leaf = rng.normal(size=(32 * leaves - 1, 1)), 32
    order = tier_at(backend.place).spatial_order(backend(values), backend([1.0]), leaf)
    ranks = values[:, 0].argsort().argsort()[backend.get(order)]
    assert_array_equal(ranks // leaf, np.arange(len(values)) // leaf)


def test_whole_float32_distances_are_whole(backend):
    X = np.arange(46_000, 46_400, dtype="f4")[:, None]
    with screening(backend):
        found = pairwise_distances(backend(X), backend(X - 46_000))
    assert_array_equal(backend.get(found), X - (X - 46_000).T)
