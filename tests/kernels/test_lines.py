"""Neighbours from whole lines of a screen's scores are those of the definition."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import oracle
from support.data import HARD, blobs, rows_for

import covey
from covey.kernels import Metric, _cpu, _lines, bind, distance_matrix, first_copies, knn, prepare
from covey.kernels._screens import screens_for


def by_definition(queries, points, k):
    table = distance_matrix(queries, points, np.float64)
    order = table.argsort(axis=1, stable=True)[:, :k]
    return np.take_along_axis(table, order, axis=1), order


@settings(max_examples=200)
@given(
    seed=st.integers(0, 9999),
    kind=st.sampled_from(list(HARD)),
    metric=st.sampled_from(["euclidean", "cosine", "manhattan"]),
    columns=st.sampled_from([1, 2, 9, 70]),
    n=st.sampled_from([7, 16, 33, 64, 129, 1000]),
    share=st.floats(0, 1),
)
def test_an_answer_that_is_given_is_exact(seed, kind, metric, columns, n, share):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, n + 37, columns)
    X[n : n + 9] = X[rng.integers(n, size=9)]
    X[-1], X[-2], X[0] = X[-1] * 1e6, 0, X[0] * 10.0 ** rng.integers(7)
    weights = rng.integers(3, size=X.shape[1]) + np.eye(X.shape[1])[0] if seed % 4 == 0 else None
    rows, k = bind(X, Metric.parse(metric, X.shape[1], w=weights)), round(n**share)
    points, queries = rows[:n], rows[n:]
    expected = by_definition(queries, points, k)
    for screen in screens_for(points, 0.0):
        found = _cpu.rank_lines(screen, *(_cpu.encode(screen, s) for s in (queries, points)), k)
        answered = found[1][:, 0] >= 0
        assert_array_equal(np.array(found[:2])[:, answered], np.array(expected)[:, answered])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "chebyshev", "haversine"])
@pytest.mark.parametrize("k", [1, 17, 60])
def test_ordinary_queries_are_all_answered_so(rng, metric, k):
    X = rows_for(metric, rng, 1400, 20)
    with (
        mock.patch.object(_lines, "beat_any_tree", return_value=True),
        mock.patch.object(_lines, "by_all_distances", side_effect=AssertionError),
        mock.patch.object(_cpu, "rank_lines", wraps=_cpu.rank_lines) as spy,
    ):
        found = knn(X[:501], X[501:], k, metric=metric)
    assert spy.called
    rows = bind(X, Metric.parse(metric, X.shape[1]))
    assert_array_equal(found, by_definition(rows[:501], rows[501:], k))


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3, "memory": "1MB"}])
def test_queries_that_the_screen_cannot_serve_are_measured_in_full(rng, options):
    X = blobs(rng, 2400, 30)
    X[1::40] += 1e9  # all else is equally far from these, as far as a screen can tell
    rows = bind(X, Metric("euclidean", 30))
    with (
        covey.config(**options),
        mock.patch.object(_lines, "beat_any_tree", return_value=True),
        mock.patch.object(_lines, "by_all_distances", wraps=_lines.by_all_distances) as spy,
    ):
        assert_array_equal(knn(X, X[::2], 5), by_definition(rows, rows[::2], 5))
    assert sum(len(call.args[4]) for call in spy.call_args_list) == len(X[1::40])


def test_copies_among_the_queries_share_one_search(rng):
    X = (rng.random((4500, 12)) < 0.05) * rng.choice([1.0, -0.0, 2.0], (4500, 12))
    oracle.assert_neighbors(knn(X[500:], X[:500], 9), oracle.distances(X[500:], X[:500]))


def test_copies_are_found_among_other_rows_with_their_key(rng):
    X = np.c_[np.full(400, 1e30), rng.integers(5, size=400)]
    expected = (X[:, None] == X).all(2).argmax(1)
    assert (first_copies(prepare(X, Metric.parse("euclidean", 2))) == expected).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", HARD)
def test_many_of_a_set_s_own_neighbours_come_from_its_whole_matrix(rng, kind, metric):
    X = HARD[kind](rng, 300, 70)
    with mock.patch.object(_lines, "distance_matrix", wraps=distance_matrix) as measured:
        found = knn(X, None, 60, metric=metric)
    assert measured.call_count == 1
    rows = bind(X, Metric(metric, 70))
    assert_array_equal(found, by_definition(rows, rows[:], 60))


def test_copies_of_a_query_are_searched_once_though_no_point_is_spare(rng):
    X = blobs(rng, 30, 40)[rng.integers(30, size=2500)]
    with mock.patch.object(_lines, "distance_matrix", wraps=distance_matrix) as measured:
        found = knn(X[:1500], X[1500:], 250)
    assert sum(len(call.args[0]) for call in measured.call_args_list) == 30
    rows = bind(X, Metric("euclidean", 40))
    assert_array_equal(found, by_definition(rows[:1500], rows[1500:], 250))
