"""Searches by estimates from stored rows give the definition's answers."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import oracle
from support.data import HARD

import covey
from covey.kernels import Metric, _cpu, bind, distance_matrix, knn
from covey.neighbors import NearestNeighbors

METRICS = ["euclidean", "cosine", "manhattan"]


def table_of(queries, points, metric="euclidean"):
    metric = Metric.parse(metric, points.shape[1])
    return distance_matrix(bind(queries, metric), bind(points, metric), np.float64)


def far_apart(rng, n, d=120):
    return rng.normal(size=(n, d)) + 1e9 * rng.integers(4, size=(n, 1))


def spy_on(name):
    return mock.patch.object(_cpu, name, wraps=getattr(_cpu, name))


@settings(max_examples=300)
@given(
    seed=st.integers(0, 9999),
    kind=st.sampled_from(list(HARD)),
    metric=st.sampled_from([*METRICS, "sqeuclidean"]),
    dtypes=st.sampled_from(["dd", "ff", "df"]),
    scale=st.sampled_from([1, 1, 1e-8, 1e5]),
    columns=st.sampled_from([1, 16, 23, 64, 301]),
    n=st.sampled_from([1, 7, 32, 65, 500]),
    m=st.sampled_from([1, 2, 9]),
)
def test_the_bounds_hold_and_are_tight(seed, kind, metric, dtypes, scale, columns, n, m):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, n + m, columns) * scale
    X[n] = X[rng.integers(n)] * rng.choice([0, 1, 3])
    queries, points = X[n:].astype(dtypes[0]), X[:n].astype(dtypes[1])
    parsed, table = Metric.parse(metric, X.shape[1]), table_of(queries, points, metric)
    scores, bounds = _cpu.estimates(bind(queries, parsed), bind(points, parsed))
    scores = scores[:, :n]
    with np.errstate(over="ignore"):
        assert (scores <= np.vectorize(bounds.ceiling)(table).astype("f4")).all()
    ordinary = (scores > 1e-20) & (scores < np.inf) & (metric != "cosine" or table != 1)
    floors = bounds.floor(scores.astype(float))[ordinary]
    assert (floors >= table[ordinary] * 0.999 - 1e-6 * (metric == "cosine")).all()


@settings(max_examples=120)
@given(
    seed=st.integers(0, 9999),
    kind=st.sampled_from(list(HARD)),
    metric=st.sampled_from(METRICS),
    dtype=st.sampled_from("fd"),
    m=st.sampled_from([1, 5, 70]),
    k=st.sampled_from([1, 6, 40]),
    options=st.sampled_from([{}, {"threads": 3, "memory": "1MB"}]),
)
def test_repeated_searches_are_exact(seed, kind, metric, dtype, m, k, options):
    X = HARD[kind](np.random.default_rng(seed), 2500 + m, 130).astype(dtype)
    queries, points = X[:m], X[m:]
    table = table_of(queries, points, metric)
    radius = np.sort(table[0])[k]
    with covey.config(**options):
        search = NearestNeighbors(k, radius=radius, metric=metric).fit(points)
        for _ in range(4):
            assert_array_equal(search.kneighbors(queries)[1], oracle.nearest(table, k)[1])
        for found, line in zip(search.radius_neighbors(queries)[1], table, strict=True):
            assert_array_equal(found, np.flatnonzero(line <= radius))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("method", ["kneighbors", "radius_neighbors"])
def test_a_first_query_encodes_nothing(rng, metric, method):
    X = rng.normal(size=(8000, 120))
    search = NearestNeighbors(1, radius=1e-3, metric=metric).fit(X)
    with spy_on("encode") as encode:
        distances, ids = getattr(search, method)(X[77:78])
    assert (distances[0].tolist(), ids[0].tolist()) == ([0], [77])
    assert not encode.called


def test_a_screen_takes_over_once_queries_keep_coming(rng):
    X = rng.normal(size=(20_000, 120))
    search = NearestNeighbors().fit(X[3:])
    with spy_on("estimates") as estimates:
        for row in range(3):
            search.kneighbors(X[row : row + 1])
    assert estimates.call_count == 1


def test_a_blind_screen_rests_and_is_tried_again(rng):
    X = far_apart(rng, 8000)
    search, screened = NearestNeighbors().fit(X[4:]), []
    expected = oracle.nearest(table_of(X[:4], X[4:]), 5)
    for _ in range(30):
        with spy_on("shortlist") as shortlist:
            assert_array_equal(search.kneighbors(X[:4]), expected)
        screened.append(shortlist.called)
    assert 0 < sum(screened[5:]) <= 6


def test_ties_that_estimates_cannot_part_go_on_to_a_screen(rng):
    X = np.eye(120)[rng.integers(120, size=8000)]
    with spy_on("estimates") as estimates:
        found = knn(X[:2] * 0, X, 5)
    assert estimates.called
    assert_array_equal(found, (np.ones((2, 5)), [range(5)] * 2))


def test_a_radius_that_holds_most_pairs_is_measured_in_tiles(rng):
    X = rng.normal(size=(1500, 100))
    table = table_of(X[:40], X)
    distances, ids = NearestNeighbors(radius=15).fit(X).radius_neighbors(X[:40])
    assert_array_equal(np.concatenate(distances), table[table <= 15])
    assert_array_equal(np.concatenate(ids), np.nonzero(table <= 15)[1])
