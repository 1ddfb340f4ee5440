"""Many of Lloyd's iterations in one call give what single ones do, to the bit."""

import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracle
from support.data import HARD, blobs

import covey
from covey._blocks import local
from covey.cluster import KMeans
from covey.kernels import _cpu


def outcome(model):
    return model.cluster_centers_, model.labels_, model.n_iter_, model.inertia_


@pytest.fixture
def finishes(monkeypatch):
    """Each call's screen, and what it found."""
    found, run = [], _cpu.Sprint.run
    monkeypatch.setattr(
        _cpu.Sprint, "run", lambda *a: found.append((a[0].screen, run(*a))) or found[-1][1]
    )
    return found


@settings(max_examples=120)
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(list(HARD)),
    dtype=st.sampled_from(["f4", "f8"]),
    shape=st.sampled_from([(150, 3), (9001, 1), (5003, 11), (1201, 70)]),
    threads=st.sampled_from([1, 2, 7]),
    blocks=st.sampled_from([1, 3]),
    most=st.sampled_from([3, 8, 99]),
)
def test_no_bit_changes(seed, kind, dtype, shape, threads, blocks, most):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, *shape).astype(dtype, order=rng.choice(["C", "F"]))
    weights = rng.integers(4, size=len(X)) / 3 if seed % 3 else None
    options = {"init": rng.choice(["uniform", "random"]).item(), "n_init": 2, "random_state": seed}
    options |= {"n_clusters": int(rng.integers(1, 40)), "max_iter": most, "tol": seed % 2 / 1000}
    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(local, "_HOST_ROWS", -(-len(X) // blocks)),
        mock.patch("covey.kernels._cpu.sprint.threads_for", return_value=threads),
    ):
        quick, single = (
            outcome(KMeans(keep_history=keep, **options).fit(X, sample_weight=weights))
            for keep in (False, True)
        )
    np.testing.assert_equal(quick, single)


@pytest.mark.parametrize(("rows", "exact"), [(700, True), (20_000, False)])
def test_it_takes_most_iterations_of_an_ordinary_run(rng, finishes, rows, exact):
    X = rng.normal(size=(rows, 5))
    model = KMeans(8, init=X[:8], tol=0, max_iter=40).fit(X)
    ((screen, finish),) = finishes
    assert (screen.exact, finish.kept_up) == (exact, True)
    assert finish.iterations >= model.n_iter_ - 5 > 8
    expected = oracle.lloyd(X, X[:8], model.n_iter_)
    np.testing.assert_allclose(model.cluster_centers_, expected, atol=1e-13)


def test_a_screen_that_cannot_see_into_the_clusters_is_given_up(rng, finishes):
    X = blobs(rng, 6000, 8, centers=3, spread=1e7)
    model = KMeans(12, tol=0, random_state=0).fit(X)
    assert [(screen.exact, finish.kept_up) for screen, finish in finishes[:2]] == [
        (False, False),
        (True, True),
    ]
    np.testing.assert_equal(outcome(model), outcome(model.set_params(keep_history=True).fit(X)))


def test_it_is_left_out_if_the_budget_has_no_room(rng, finishes):
    X = rng.normal(size=(20_000, 5))
    model = KMeans(8, init=X[:8], max_iter=20)
    with covey.config(memory="1MB"):
        tight = outcome(model.fit(X))
    assert not finishes
    np.testing.assert_equal(outcome(model.fit(X)), tight)
    assert finishes


@settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(list(HARD)),
    init=st.sampled_from(["k-means++", "k-means||", "random", "uniform"]),
    metric=st.sampled_from(["euclidean", "cosine"]),
    starts=st.sampled_from([4, 19]),
)
def test_starts_taken_side_by_side_change_no_bit(seed, kind, init, metric, starts):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, 1201, 70).astype("f4", order=rng.choice(["C", "F"]))
    weights = rng.integers(4, size=len(X)) / 3 if seed % 2 else None
    model = KMeans(14, init=init, n_init=starts, max_iter=9, metric=metric, random_state=seed)
    found, twin = [], local.LocalDataset._twin
    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(local.LocalDataset, "_twin", autospec=True, side_effect=twin) as twins,
    ):
        for threads in (1, 5):
            with covey.config(threads=threads):
                found.append(outcome(model.fit(X, sample_weight=weights)))
    assert twins.called
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("good", range(6))
def test_an_error_in_one_of_many_starts_is_the_one_that_is_raised(rng, good):
    seeds = [np.arange(14)] * good + [ZeroDivisionError]
    with (
        covey.config(threads=4),
        mock.patch("covey.cluster._kmeans.greedy_plus_plus", side_effect=seeds),
        pytest.raises(ZeroDivisionError),
    ):
        KMeans(14, n_init=12).fit(blobs(rng, 1201, 70))
