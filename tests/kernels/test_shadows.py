"""Looking at shadows first changes no shortlist, and so no answer."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support.data import HARD

import covey
from covey.kernels import Metric, Screened, _cpu, _shadows, bind, distance_matrix, knn
from covey.kernels._cpu import shadows
from covey.neighbors import NearestNeighbors


def embedding(rng, n, columns):
    turn = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    return (rng.normal(size=(n, columns)) / np.arange(1, columns + 1)) @ turn


@settings(max_examples=150)
@given(
    seed=st.integers(0, 9999),
    kind=st.sampled_from([*HARD, "embedding"]),
    metric=st.sampled_from(["euclidean", "cosine"]),
    columns=st.sampled_from([8, 33, 70]),
    n=st.sampled_from([40, 333, 2000]),
    size=st.sampled_from([1, 7, 30]),
    pair_time=st.sampled_from([0.1, 30]),
)
def test_the_shortlist_is_that_of_whole_tiles(seed, kind, metric, columns, n, size, pair_time):
    rng = np.random.default_rng(seed)
    X = {**HARD, "embedding": embedding}[kind](rng, n + 61, columns)
    X[n : n + 9] = X[rng.integers(n, size=9)]
    X[-1], X[-2], X[0] = X[-1] * 1e6, 0, X[0] * 10.0 ** rng.integers(7)
    rows = bind(X, Metric.parse(metric, X.shape[1]))
    points = Screened(rows[:n])
    if (screen := points.screens(np.inf)[0]).exact or X.shape[1] < 4:
        return
    encoding, queries = points.encoding(screen, 1 + seed % 3), _cpu.encode(screen, rows[n:])
    expected = _cpu.shortlist(screen, queries, encoding, size)
    # With every axis, a shadow is as long as it can be, and only the allowances keep a pair open.
    axes = _shadows._principal_axes(_shadows._moved(rows, screen))
    width = 4 * (len(axes) // 4 if seed % 2 else 1)
    with mock.patch.object(shadows, "_pair_time", return_value=pair_time):
        encoding.shadows = _cpu.Shadows(encoding, axes[:width])
    for ours, theirs in zip(_cpu.shortlist(screen, queries, encoding, size), expected, strict=True):
        assert_array_equal(ours, theirs)


@pytest.fixture
def cast():
    with (
        mock.patch.object(_shadows, "_PATIENCE", 0),
        mock.patch.object(shadows, "_offer", wraps=shadows._offer) as spy,
    ):
        yield spy


@pytest.mark.parametrize("n", [9000, 30_000])  # few enough for whole lines, and too many
@pytest.mark.parametrize(
    "options", [{}, {"metric": "cosine"}, {"metric": "sqeuclidean", "w": np.arange(96) % 3}]
)
def test_an_embedding_is_searched_by_shadows_and_exactly(rng, cast, n, options):
    X = embedding(rng, n + 400, 96) + 50 * (not options)
    X[5], X[n + 1] = X[n], 1e9 * X[n + 1]
    # Whether shadows pay among few points depends on the width of the host's vectors.
    with mock.patch.object(_shadows, "_MOST_TIME", np.inf if n < 10_000 else _shadows._MOST_TIME):
        distances, ids = knn(X[n:], X[:n], 5, **options)
    rows = bind(X, Metric.parse(options.get("metric", "euclidean"), 96, w=options.get("w")))
    table = distance_matrix(rows[n : n + 80], rows[:n], np.float64)
    assert cast.called
    assert_array_equal(ids[:80], table.argsort(axis=1, stable=True)[:, :5])
    assert_array_equal(distances[:80], np.sort(table, axis=1)[:, :5])


def test_noise_gets_no_trial_and_a_small_budget_no_shadows(rng, cast):
    with mock.patch.object(_shadows, "_principal_axes") as trial:
        knn(X := rng.normal(size=(3000, 200)), X, 3)
    X = embedding(rng, 9000, 96)
    with covey.config(memory="4MB"):
        knn(X[:400], X, 3)
    assert not trial.called
    assert not cast.called


def test_a_model_keeps_its_shadows_for_later_queries(rng, cast):
    X = embedding(rng, 30_400, 96)
    model = NearestNeighbors().fit(X[400:])
    first = model.kneighbors(X[:400])
    cast.reset_mock()
    with mock.patch.object(_shadows, "_principal_axes") as trial:
        assert_array_equal(model.kneighbors(X[:400]), first)
    assert cast.called
    assert not trial.called
    assert_array_equal(model.kneighbors(X[:3]), np.array(first)[:, :3])
