"""What can go wrong only on a real device. The tests that mean something on the host run there
too."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.data import ROOT, blobs

import covey
from covey._backend.arrays import to_host
from covey.cluster import DBSCAN, KMeans, KMedoids, linkage
from covey.kernels import assign, knn, pairwise_distances, swap_costs
from covey.linear import LinearRegression
from covey.metrics import silhouette_samples
from covey.neighbors import KNeighborsClassifier, KNeighborsRegressor
from covey.outliers import DensityOutliers, KNNOutliers, LocalOutlierFactor
from covey.svm import SVC

on_a_gpu = pytest.mark.backends("cupy")
on_any = pytest.mark.backends("numpy", "cupy", "cupy-portable")


def sample():
    """Large enough for the screens and the tensor cores."""
    return blobs(np.random.default_rng(0), 24_000, 48, centers=20).astype("f4")


def everything(X):
    """What every device must agree on exactly, and what on up to the order of sums."""
    means, few = KMeans(70, max_iter=4, random_state=0).fit(X), X[:3000, :]
    exact = [*knn(few, X, 5), *assign(X, X[:1100, :]), means.labels_, DBSCAN(8.5).fit(few).labels_]
    exact += [KMedoids(6, random_state=0).fit(few).medoid_indices_, linkage(few[:, :3], "single")]
    close = [means.cluster_centers_, swap_costs(few, [0, 1]), pairwise_distances(few)[-9:, :]]
    close += [
        silhouette_samples(few, np.arange(3000) % 4),
        LinearRegression().fit(X[:, 1:], X[:, 0]).coef_,
    ]
    return [list(map(to_host, results)) for results in (exact, close)]


def assert_agrees(found):
    expected = on_the_cpu()
    for ours, theirs in zip(found[0], expected[0], strict=True):
        assert_array_equal(ours, theirs)
    for ours, theirs in zip(found[1], expected[1], strict=True):
        assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6 * abs(theirs).max())


@functools.cache
def on_the_cpu():
    return everything(sample())


@on_any
def test_the_cpu_s_results_and_the_same_bits_run_after_run_on_any_budget(backend):
    assert_agrees(first := everything(backend(sample())))
    np.testing.assert_equal(everything(backend(sample())), first)
    with covey.config(memory="16MB"):
        np.testing.assert_equal(everything(backend(sample())), first)


@on_any
def test_a_row_s_score_is_the_same_in_any_block_of_rows(backend):
    X = backend(sample()[:2000, :6])
    amount, labels = X[:, 0] * X[:, 1], np.arange(2000) % 11
    calls = [
        KNNOutliers(30, method="mean").fit(X).outlier_score,
        DensityOutliers(30).fit(X).explain,
        LocalOutlierFactor(30).fit(X).outlier_score,
        KNeighborsRegressor(30, weights="distance").fit(X, amount).predict,
        KNeighborsClassifier(30, weights="distance").fit(X, labels).predict_proba,
        SVC().fit(X[:300, :], labels[:300] % 2).decision_function,
    ]
    for call in calls:
        whole = backend.get(call(X + 0.5))
        for count in (1, 7, 100):
            assert_array_equal(backend.get(call(X[:count, :] + 0.5)), whole[:count])


LARGE = {
    "cells": lambda X: KMeans(600, init=X[:600, :], max_iter=9).fit(X).labels_,
    "cells-cosine": lambda X: (
        KMeans(600, init=X[:600, :], max_iter=4, metric="cosine").fit(X).labels_
    ),
    "seeding": lambda X: KMeans(50, random_state=0).fit(X).labels_,
    "knn": lambda X: knn(X[:2000, :], X, 100)[1],
    "knn-long": lambda X: knn(X[:50, :], X, 700)[1],
    "knn-manhattan": lambda X: knn(X[:2000, :], X, 9, metric="manhattan")[1],
    "knn-narrow": lambda X: knn(X[:, :3], None, 10)[1],
    "dbscan": lambda X: DBSCAN(0.95 * X.shape[1] ** 0.5).fit(X).labels_,
    "dbscan-manhattan": lambda X: DBSCAN(0.75 * X.shape[1], metric="manhattan").fit(X).labels_,
    "dbscan-narrow": lambda X: DBSCAN(0.05).fit(X[:, :2]).labels_,
    "single": lambda X: linkage(X[:20_000, :], "single"),
    "single-narrow": lambda X: linkage(X[:, :3], "single"),
    "ward": lambda X: linkage(X[:12_000, :], "ward")[:, [0, 1, 3]],
    "average": lambda X: linkage(X[:5000, :], "average")[:, [0, 1, 3]],
    "complete": lambda X: linkage(X[:5000, :], "complete"),
    "pam": lambda X: KMedoids(9, random_state=0).fit(X[:40_000, :]).medoid_indices_,
}


@on_a_gpu
@pytest.mark.parametrize(("columns", "dtype"), [(24, "f4"), (131, "f8")])
@pytest.mark.parametrize("name", LARGE)
def test_at_sizes_that_take_the_quick_ways(backend, name, columns, dtype):
    X = blobs(np.random.default_rng(1), 60_001, columns, centers=90).astype(dtype)
    X[7] *= 1e4  # outside every screen's range
    assert_array_equal(to_host(LARGE[name](backend(X))), LARGE[name](X))


@on_any
def test_strided_and_misaligned_views(backend):
    X, xp = sample(), backend.place.xp
    shifted = xp.reshape(backend(np.append(np.float32(0), X))[1:], X.shape)
    for view in (shifted, backend(X[::-1].repeat(2, 1))[::-1, ::2], backend(X.T.copy()).T):
        assert_agrees(everything(view))


@on_a_gpu
def test_on_a_stream_of_the_caller_s(backend):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        X = backend(sample())
        for _ in range(200):  # work that a kernel on another stream would overtake
            X = -X
        assert_agrees(everything(X))


@on_a_gpu
def test_host_rows_beyond_the_budget_stream_through_pinned_memory(backend):
    X = np.tile(sample(), (20, 1))
    here = KMeans(40, max_iter=5, random_state=0).fit(X)
    with covey.config(memory="32MB"):
        there = KMeans(40, max_iter=5, random_state=0, device="cuda").fit(X)
        assert_array_equal([there.labels_, there.predict(X)], [here.labels_] * 2)


@on_a_gpu
def test_a_full_device_shrinks_the_blocks(backend):
    import cupy

    X, pool = np.tile(sample(), (40, 1)), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + X.nbytes // 3)
    try:
        there = KMeans(40, init=X[:40], max_iter=3, device="cuda").fit(X)
    finally:
        pool.set_limit(0)
    assert_array_equal(there.labels_, KMeans(40, init=X[:40], max_iter=3).fit(X).labels_)


@on_a_gpu
@pytest.mark.parametrize(("rows", "columns"), [(4_194_240 + 999, 2), (2**24 + 999, 128)])
def test_the_last_of_very_many_rows_and_of_over_two_to_the_31_values(backend, rows, columns):
    import cupy

    if cupy.cuda.Device().mem_info[0] < 16 * rows * columns:
        pytest.skip("the GPU is too small")
    X = cupy.random.default_rng(0).standard_normal((rows, columns), "f4")
    tail, centers = to_host(X[-500:]), X[:300]
    assert_array_equal(to_host(assign(X, centers)[1][-500:]), assign(tail, to_host(centers))[1])
    assert_array_equal(to_host(knn(X[-500:], X, 1)[0]), 0)
    assert_allclose(
        to_host(pairwise_distances(X, centers[:2])[-500:]),
        pairwise_distances(tail, to_host(centers[:2])),
        rtol=2e-5,
    )
    mean = KMeans(1, init=centers[:1], max_iter=1).fit(X).cluster_centers_[0]
    assert_allclose(to_host(mean), to_host(X.mean(axis=0, dtype="f8")), atol=1e-9)


@on_a_gpu
def test_tf32_products_change_nothing(backend):
    test = f"{__file__}::test_strided_and_misaligned_views"
    command = [sys.executable, "-m", "pytest", "-q", "--require-gpu", test, "-k", "cupy"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"CUPY_TF32": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:]
