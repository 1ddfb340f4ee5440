"""Many of Lloyd's iterations between looks from the host give what single ones do, to the bit."""

import importlib
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.data import HARD, blobs

from covey.cluster import KMeans

pytestmark = pytest.mark.backends("interpreter", "cupy")


@pytest.fixture
def finishes(backend, monkeypatch):
    kind, found = importlib.import_module("covey.kernels._gpu.sprint").Sprint, []
    run = kind.run
    monkeypatch.setattr(kind, "run", lambda *given: found.append(run(*given)) or found[-1])
    return found


def assert_as_single_iterations(on, X, weights=None, **options):
    def outcome(keep_history):
        model = KMeans(keep_history=keep_history, random_state=0, **options)
        with warnings.catch_warnings(action="ignore"):
            model.fit(on(X), sample_weight=weights)
        return *on.get((model.cluster_centers_, model.labels_)), model.n_iter_, model.inertia_

    np.testing.assert_equal(outcome(False), outcome(True))


def test_it_takes_all_iterations_of_an_ordinary_run(backend, rng, finishes):
    X = rng.normal(size=(200, 2)).astype("f4")
    assert_as_single_iterations(backend, X, n_clusters=3, init=np.asfortranarray(X[:3]), tol=0)
    assert finishes[-1].moved == 0
    assert max(finish.iterations for finish in finishes) > 4


def test_weights_and_an_empty_cluster(backend, rng, finishes):
    X, weights = rng.normal(size=(100, 2)) + 1e6, rng.integers(4, size=100) / 3
    start = np.r_[X[:2], X[:1] + 7]
    assert_as_single_iterations(backend, X, weights, n_clusters=3, init=start, max_iter=4)
    assert finishes[0].iterations == 1 < len(finishes)


def test_a_screen_that_cannot_see_into_the_clusters_is_left_out(screened, rng, finishes):
    X = blobs(rng, 100, 2, centers=2, spread=1e7)
    assert_as_single_iterations(screened, X, n_clusters=40, init=X[:40], max_iter=2, tol=0)
    assert not any(finish.kept_up for finish in finishes)


def test_centres_that_round_worse_than_the_rows_are_noticed(backend, finishes):
    X, start = np.repeat([[0.0], [1.0], [1.0], [1.0]], 9, axis=0), np.array([[0.29985], [0.8]])
    assert_as_single_iterations(backend, X, n_clusters=2, init=start, tol=0)
    assert [finish.labels is None for finish in finishes] == [True, False]


@pytest.mark.backends("cupy")
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(("shape", "k"), [((150, 3), 5), ((70_001, 16), 600), ((9001, 131), 40)])
def test_no_bit_changes(backend, rng, kind, shape, k):
    X = HARD[kind](rng, *shape).astype("f4" if k > 5 else "f8")
    assert_as_single_iterations(backend, X, n_clusters=k, init="random", n_init=2, max_iter=25)


@pytest.mark.parametrize(("rows", "groups", "share"), [(1, 1, 1), (1100, 3, 0.1), (2500, 70, 1)])
def test_rows_are_listed_by_group_and_then_by_number(backend, rng, rows, groups, share):
    grouped = importlib.import_module("covey.kernels._gpu.grouping").grouped
    if backend.name == "cupy":
        rows, groups = 401 * rows, groups**2
    earlier, others = (groups * rng.random((2, rows)) ** 3).astype("i4")
    labels = np.where(rng.random(rows) < share, others, earlier)
    (moved,) = np.nonzero(labels != earlier)
    for whole, members, own in [
        (1, 2 * np.arange(rows), labels),
        (0, np.r_[2 * moved, 2 * moved + 1], np.r_[labels[moved], earlier[moved]]),
    ]:
        found = grouped(backend(labels), groups, backend(earlier), backend([whole]))
        listed, starts = backend.get(tuple(found))
        assert_array_equal(listed[: len(members)], members[np.lexsort((members, own))])
        assert_array_equal(starts, [0, *np.bincount(own, minlength=groups).cumsum(), len(moved)])
