"""Matrices of wide rows by products have the accuracy of differences."""

import importlib
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.data import HARD, blobs

import covey
from covey.kernels import Metric, distance_matrix, pairwise_distances, prepare
from covey.metrics import silhouette_samples

pytestmark = pytest.mark.backends("interpreter", "cupy")


@pytest.fixture
def launches(screened):
    module = importlib.import_module("covey.kernels._gpu.expanded")
    with mock.patch.object(module, "launch", wraps=module.launch) as launch:
        yield launch


def assert_accurate(on, X, Y, metric, w=None):
    sides = [prepare(side, Metric.parse(metric, X.shape[1], 2, w)) for side in (X, Y)]
    found = on.get(pairwise_distances(on(X), None if Y is X else on(Y), metric=metric, w=w))
    expected = distance_matrix(*sides, np.float64)
    assert_allclose(found, expected, rtol=1e-5 if X.dtype == "f4" else 1e-12)
    if Y is X:
        assert_array_equal(found, found.T)
    return found


@pytest.mark.parametrize(("metric", "dtype"), [("cosine", "f4"), ("euclidean", "f8")])
def test_copies_near_copies_and_zeros(screened, rng, launches, metric, dtype):
    X = (rng.normal(size=(70, 25)) + 3).astype(dtype)
    X[63], X[64], X[5], X[6] = X[0], X[1] + 1e-6, 0, 0
    whole = assert_accurate(screened, X, X, metric)
    assert launches.call_count == 1
    with covey.config(memory=48 * 25 * 40):
        assert_array_equal(screened.get(pairwise_distances(screened(X), metric=metric)), whole)
    assert launches.call_count > 2


def test_two_sets_with_weights(screened, rng, launches):
    X = rng.normal(size=(100, 24))
    assert_accurate(screened, X[:67], X[66:], "sqeuclidean", rng.integers(3, size=24) / 7)
    assert launches.called


def test_far_clusters_are_left_to_differences(screened, rng, launches):
    X = blobs(rng, 40, 24, centers=2, spread=1e6)
    assert_accurate(screened, X, X, "euclidean")
    assert not launches.called


def test_silhouettes_whatever_the_budget(screened, rng, launches):
    X, labels = rng.normal(size=(40, 24)), np.arange(40) % 13  # too many to go by their means
    found = screened.get(silhouette_samples(screened(X), labels, metric="cosine"))
    assert launches.called
    assert_allclose(found, silhouette_samples(X, labels, metric="cosine"), atol=1e-11)
    with covey.config(memory=24 * 53 * 30):
        again = silhouette_samples(screened(X), labels, metric="cosine")
    assert_array_equal(screened.get(again), found)


@pytest.mark.backends("cupy")
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("form", [("euclidean", "f4"), ("euclidean", "f8"), ("cosine", "f4")])
def test_hard_rows(screened, rng, kind, form):
    X = HARD[kind](rng, 1100, 203).astype(form[1])
    assert_accurate(screened, X, X, form[0])
    assert_accurate(screened, X[:130], X, form[0])
