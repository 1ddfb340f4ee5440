"""A device chooses the start that the host does."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.data import HARD

from covey._blocks.local import LocalDataset
from covey.cluster._coreset import lottery_for
from covey.kernels import (
    Lottery,
    Metric,
    Screened,
    _seeds,
    greedy_seeds,
    prepare,
    uniforms_at,
)

pytestmark = pytest.mark.backends("interpreter", "cupy")


def assert_the_hosts_seeds(on, X, k, metric="sqeuclidean", weights=None):
    def outcome(put):
        rng, rows = np.random.default_rng(1), prepare(put(X), Metric.parse(metric, X.shape[1]))
        lottery = Lottery(Screened(rows), None if weights is None else put(weights), rng)
        return greedy_seeds(lottery, k), rng.random()

    with mock.patch.object(_seeds, "_in_a_contest", return_value=False):
        expected = outcome(np.asarray)
    with mock.patch.object(_seeds, "savings_for", None):
        assert outcome(on) == expected
    return expected[0]


def test_seeds_over_several_calls(backend, rng, monkeypatch):
    monkeypatch.setattr(_seeds, "_MOST_STEPS", 4)
    X = rng.normal(size=(130, 2)) + 50 * rng.integers(3, size=(130, 1))
    assert_the_hosts_seeds(backend, X, 7, weights=rng.integers(4, size=130) / 3)


def test_it_stops_once_every_row_lies_on_a_seed(backend):
    X = np.tile([[0.0], [1.0], [5.0]], (4, 1))
    assert len(assert_the_hosts_seeds(backend, X, 6)) == 3


def test_a_precomputed_matrix(backend, rng):
    assert_the_hosts_seeds(backend, rng.random((20, 20)) * (1 - np.eye(20)), 4, "precomputed")


@pytest.mark.backends("cupy")
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(
    ("shape", "k", "metric"),
    [((140_001, 3), 20, "sqeuclidean"), ((9001, 16), 300, "manhattan"), ((701, 131), 40, "cosine")],
)
def test_hard_rows(backend, rng, kind, shape, k, metric):
    assert_the_hosts_seeds(backend, HARD[kind](rng, *shape).astype("f4"), k, metric)


@pytest.mark.parametrize(("start", "count"), [(0, 1), (2**40 + 5, 4100)])
def test_random_numbers_are_numpys(backend, start, count):
    count *= 1001 if backend.name == "cupy" else 1
    expected = np.random.Generator(np.random.PCG64(2**62 + 3).advance(start)).random(count)
    assert_array_equal(backend.get(uniforms_at(backend.place, 2**62 + 3, start, count)), expected)


def test_the_sample_for_a_start_is_the_hosts(backend, rng):
    X, metric = rng.normal(size=(300, 2)), Metric("sqeuclidean", 2)
    here, there = (
        lottery_for(LocalDataset.of(prepare(rows, metric)), 2, np.random.default_rng(1), 40)
        for rows in (X, backend(X))
    )
    assert_array_equal(backend.get(there.rows.values), here.rows.values)
    assert_array_equal(backend.get(there.weights), here.weights)
