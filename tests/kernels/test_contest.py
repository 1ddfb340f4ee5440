"""Many steps of greedy k-means++ in one call choose what single steps do."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import oracle
from support.data import HARD, blobs

import covey
from covey._blocks import local
from covey.cluster import KMeans
from covey.kernels import Lottery, Metric, Screened, _cpu, _seeds, greedy_seeds, prepare


def seeds_and_next_number(X, metric, weights, k, seed=0):
    rng, rows = np.random.default_rng(seed), prepare(X, Metric.parse(metric, X.shape[1]))
    return greedy_seeds(Lottery(Screened(rows), weights, rng), k), rng.random()


def step_by_step(*arguments):
    with mock.patch.object(_seeds, "_in_a_contest", return_value=False):
        return seeds_and_next_number(*arguments)


@pytest.fixture
def screens(monkeypatch):
    """Of each call."""
    found, run = [], _cpu.Contest.run
    monkeypatch.setattr(
        _cpu.Contest, "run", lambda *a: found.append(a[1].precision.name) or run(*a)
    )
    return found


@settings(max_examples=150)
# Three of its gains form a chain of ties, whose ends do not tie.
@example(
    seed=803, kind="far clusters", form=("f4", "sqeuclidean"), shape=(701, 70), threads=1, steps=3
)
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(list(HARD)),
    form=st.sampled_from([("f4", "sqeuclidean"), ("f8", "sqeuclidean"), ("f8", "cosine")]),
    shape=st.sampled_from([(40, 3), (9001, 1), (3003, 11), (701, 70)]),
    threads=st.sampled_from([1, 2, 7]),
    steps=st.sampled_from([3, 256]),
)
def test_the_seeds_and_the_generator_come_out_the_same(seed, kind, form, shape, threads, steps):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, *shape).astype(form[0])
    weights = rng.integers(4, size=len(X)) / 3 if seed % 3 else None
    arguments = X, form[1], weights, int(rng.integers(2, 35)), seed
    with (
        mock.patch("covey.kernels._cpu.contest.threads_for", return_value=threads),
        mock.patch.multiple(_seeds, _MOST_STEPS=steps, _WORK_OF_A_STEP=np.inf),
    ):
        assert seeds_and_next_number(*arguments) == step_by_step(*arguments)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_each_seed_saves_the_most_of_its_candidates(rng, metric):
    X = blobs(rng, 3000, 30)
    (seeds, _), twin = seeds_and_next_number(X, metric, None, 20), np.random.default_rng(0)
    lottery = Lottery(Screened(prepare(X, Metric.parse(metric, 30))), None, twin)
    assert lottery.by_weight(1) == seeds[0]
    for count in range(1, 20):
        closest = oracle.distances(X[seeds[:count]], X, metric).min(0)
        drawn = lottery.by_distance(closest, 4)
        totals = np.minimum(oracle.distances(X[drawn], X, metric), closest).sum(1)
        assert seeds[count] == drawn[totals.argmin()]


def test_it_stops_once_every_row_lies_on_a_seed(rng):
    X = blobs(rng, 7, 20)[rng.integers(7, size=5000)]
    seeds, _ = found = seeds_and_next_number(X, "sqeuclidean", None, 30)
    assert len(np.unique(X[seeds], axis=0)) == len(seeds) == 7
    assert found == step_by_step(X, "sqeuclidean", None, 30)


def test_a_screen_that_cannot_see_into_the_clusters_is_given_up(rng, screens):
    arguments = blobs(rng, 4000, 4, centers=2, spread=1e9), "sqeuclidean", None, 40
    assert seeds_and_next_number(*arguments) == step_by_step(*arguments)
    assert screens == ["PRODUCT", "DOUBLE"]


def test_it_is_left_out_if_the_budget_has_no_room(rng, screens):
    arguments = blobs(rng, 6000, 60), "sqeuclidean", None, 10
    with covey.config(memory="1MB"):
        tight = seeds_and_next_number(*arguments)
    assert not screens
    assert seeds_and_next_number(*arguments) == tight
    assert screens == ["PRODUCT"]


@pytest.mark.parametrize("block_rows", [5000, 1700])
def test_a_fit_encodes_its_rows_only_once(rng, monkeypatch, block_rows):
    X, counts, encode = rng.normal(size=(5000, 100)), [], _cpu.encode
    monkeypatch.setattr(local, "_HOST_ROWS", block_rows)
    monkeypatch.setattr(_cpu, "encode", lambda *a: counts.append(len(a[1])) or encode(*a))
    model = KMeans(12, max_iter=9, random_state=0).fit(X)
    assert [count for count in counts if count > 12] == [5000]
    assert (model.labels_ == oracle.distances(X, model.cluster_centers_).argmin(1)).all()


@pytest.mark.parametrize("weight", [0.0, 1e-60, 1.0])
def test_a_row_whose_distance_overflows_the_screen_does_no_harm(rng, weight):
    X, weights = blobs(rng, 3000, 20), np.ones(3000)
    X[1234], weights[1234] = 1e30, weight
    arguments = X, "sqeuclidean", weights, 12
    assert seeds_and_next_number(*arguments) == step_by_step(*arguments)
