"""Many steps of mini-batch k-means in one call give what single ones do."""

import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracle
from support.data import HARD, blobs

import covey
from covey._backend.arrays import HOST
from covey._blocks import LocalDataset
from covey.cluster import MiniBatchKMeans, _running
from covey.kernels import Metric, stepper_for, watch_for

WIDTHS = [1, 7, 21, 64, 131, 530]


@settings(max_examples=100)
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(list(HARD)),
    dtype=st.sampled_from(["f4", "f8"]),
    columns=st.sampled_from(WIDTHS),
    size=st.sampled_from([1, 64, 150]),
)
def test_a_step_follows_the_definition(seed, kind, dtype, columns, size):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, 200, columns).astype(dtype)
    k = int(rng.integers(1, 15))
    before, weights = X[:k].astype(float), rng.integers(3, size=k).astype(float)
    centers, masses, batch = before.copy(), weights.copy(), rng.integers(len(X), size=size)
    stepper = stepper_for(HOST, Metric("sqeuclidean", X.shape[1]), k, size)
    stride = stepper.run(X, batch[None], (centers, masses), (0, 0), watch_for(1, 9, -1), 0)

    rows = X[batch].astype(float)
    labels = covey.kernels.assign(rows, before, metric="sqeuclidean")[1]
    oracle.assert_close(stride.distances, ((rows - before[labels]) ** 2).sum(1))
    np.testing.assert_array_equal(masses, weights + np.bincount(labels, minlength=k))
    sums = np.zeros_like(before)
    np.add.at(sums, labels, rows - before[labels])
    np.testing.assert_array_equal(centers, before + sums / np.maximum(masses, 1)[:, None])


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    columns=st.sampled_from(WIDTHS),
    spread=st.sampled_from([3, 1e6]),
    ratio=st.sampled_from([0, 0.01, 0.6]),
    tol=st.sampled_from([0, 1e-3]),
)
def test_a_fit_takes_the_same_course(seed, columns, spread, ratio, tol):
    X = blobs(np.random.default_rng(seed), 900, columns, centers=3, spread=spread)
    options = {"batch_size": 100, "reassignment_ratio": ratio, "tol": tol, "random_state": seed}
    quick = MiniBatchKMeans(12, **options).fit(X)
    with mock.patch.object(_running, "stepper_for", return_value=None):
        single = MiniBatchKMeans(12, **options).fit(X)
    assert quick.n_steps_ == single.n_steps_
    np.testing.assert_array_equal(quick.labels_, single.labels_)
    np.testing.assert_allclose(quick.cluster_centers_, single.cluster_centers_, atol=1e-13 * spread)


@pytest.mark.parametrize("columns", [5, 300])
@pytest.mark.parametrize("kind", HARD)
def test_neither_threads_nor_fetching_change_a_bit(rng, kind, columns):
    X = HARD[kind](rng, 700, columns)

    def fit(threads):
        with (
            warnings.catch_warnings(action="ignore"),
            mock.patch("covey.kernels._cpu.stepper.threads_for", return_value=threads),
        ):
            model = MiniBatchKMeans(9, batch_size=300, max_iter=20, random_state=0).fit(X)
        return model.cluster_centers_, model.n_steps_

    with mock.patch.object(LocalDataset, "at_hand", return_value=None):
        fetched = fit(1)
    np.testing.assert_equal(fit(5), fetched)
