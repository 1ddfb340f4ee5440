"""Distance matrices and silhouettes by the CPU tier's quicker ways."""

import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import oracle
from support.data import HARD, blobs
from support.strategies import DTYPES, KINDS, SEEDS

import covey
from covey.kernels import (
    Metric,
    _cpu,
    _pairwise,
    _wide_sums,
    bind,
    distance_matrix,
    pairwise_distances,
)
from covey.kernels._cpu.integers import lossless_screen
from covey.kernels._screens import BALL
from covey.metrics import silhouette_samples


@settings(max_examples=60)
@given(
    seed=SEEDS,
    kind=KINDS,
    dtype=DTYPES,
    metric=st.sampled_from(["euclidean", "sqeuclidean", "cosine"]),
    columns=st.sampled_from([24, 67, 195]),
    own=st.booleans(),
)
def test_matrices_from_products_keep_the_contract(seed, kind, dtype, metric, columns, own):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, 401, columns).astype(dtype)
    X[rng.integers(401, size=9)] = X[:9] * (1 + 10.0 ** rng.integers(-9, 0, (9, 1)))
    X[-1], Y = X[0], X if own else X[::-1][:333].copy()
    if metric == "cosine" and kind in ("offset", "far clusters", "huge column", "aligned errors"):
        metric = "euclidean"  # all their cosine distances are below the contract's floor
    found = pairwise_distances(X, None if own else Y, metric=metric)
    expected = oracle.distances(X, Y, metric)
    floor = 1e-15 * np.sqrt(expected) + 1e-27 if metric == "cosine" else 0
    assert (abs(found - expected) <= (1e-5 if dtype == "f4" else 1e-12) * expected + floor).all()
    assert not own or np.array_equal(found, found.T)


@given(seed=SEEDS, columns=st.integers(6, 23), filled=st.sampled_from([0.03, 0.3, 1]))
def test_narrow_cosine_matrices_in_float32(seed, columns, filled):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(600, columns)) * (rng.random((600, columns)) < filled)).astype("f4")
    X[-9:] = X[:9] * 2.0 ** rng.integers(-9, 9, (9, 1))
    found = pairwise_distances(X, metric="cosine")
    some = np.r_[seed % 11 : 591 : 11, 591:600]  # the oracle is slow
    oracle.assert_close(found[some], oracle.distances(X[some], X, "cosine"))
    assert not found[-9:].diagonal().any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_products_are_used_and_leave_whole_numbers_exact(rng, dtype):
    X, w = rng.integers(-9, 9, (300, 40)).astype(dtype), rng.choice([0, 1, 4], 40)
    with mock.patch.object(_cpu, "store", side_effect=AssertionError):
        found = pairwise_distances(X + 1000, metric="sqeuclidean", w=w)
    assert_array_equal(found, oracle.distances(X, X, "sqeuclidean", w=w))


@pytest.mark.parametrize("groups", [3, 190])
def test_silhouettes_of_wide_rows(rng, monkeypatch, groups):
    monkeypatch.setattr(_wide_sums, "_TILE_SIDE", 170)
    monkeypatch.setattr(_wide_sums, "_ONLY_SIDE", 170)
    monkeypatch.setattr(_wide_sums, "_MOST_SUMS", 5000)
    X, labels = blobs(rng, 500, 80) + 1e6, rng.integers(groups, size=500)
    expected = silhouette_samples(oracle.distances(X, X), labels, metric="precomputed")
    assert_allclose(found := silhouette_samples(X, labels), expected, atol=1e-12)
    with covey.config(memory="1KB", threads=1):
        assert_array_equal(silhouette_samples(X, labels), found)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("columns", [9, 27, 150])
def test_zero_rows_in_a_cosine_matrix_from_products(rng, dtype, columns):
    X = (rng.normal(size=(701, columns)) * (rng.random((701, 1)) < 0.6)).astype(dtype)
    D, zero = pairwise_distances(X[:300], X, metric="cosine"), ~X.any(axis=1)
    oracle.assert_close(D, oracle.distances(X[:300], X, "cosine"))
    either = zero[:300, None] | zero
    assert_array_equal(D[either], (zero[:300, None] != zero)[either])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("sides", ["own", "queries", "points", "both"])
def test_a_matrix_of_copies_is_made_from_the_distinct_rows(rng, monkeypatch, metric, sides):
    monkeypatch.setattr(_pairwise, "_WORK_FOR_COPIES", 0)
    distinct = rng.normal(size=(300, 130))
    copies = distinct[rng.integers(40, size=(2, 200))]
    X = distinct if sides == "points" else copies[0]
    Y = {"own": None, "queries": distinct}.get(sides, copies[1])
    with mock.patch.object(_pairwise, "distance_matrix", wraps=distance_matrix) as measured:
        found = pairwise_distances(X, Y, metric=metric)
    assert min(map(len, measured.call_args.args[:2])) <= 40
    assert found.flags.c_contiguous
    assert_allclose(found, oracle.distances(X, X if Y is None else Y, metric), rtol=1e-12)


@settings(max_examples=40)
@given(
    seed=SEEDS,
    dtype=DTYPES,
    metric=st.sampled_from(["euclidean", "sqeuclidean"]),
    columns=st.sampled_from([64, 131]),
    reach=st.sampled_from([1, 255, 1350, 1936, 1938, 10**6]),
    offset=st.sampled_from([0, -7, 2**22]),
    own=st.booleans(),
)
def test_whole_numbers_get_the_definition_s_very_bits(
    seed, dtype, metric, columns, reach, offset, own
):
    rng = np.random.default_rng(seed)
    X = rng.integers(-reach, reach, (301, columns), endpoint=True)
    X[7], X[8], X[9] = -reach, reach, X[10]
    X, square = X + offset, np.square(X[:, None] - X).sum(axis=2)
    rows = bind(X.astype(dtype), Metric(metric, columns))
    found = distance_matrix(rows if own else rows[:135], rows, np.float64)
    assert_array_equal(found, (np.sqrt(square) if metric == "euclidean" else square)[: len(found)])
    assert (lossless_screen(rows, rows) is None) == (2 * reach * np.sqrt(columns) >= BALL)


@pytest.mark.parametrize("fraction", [0.5, 1e-20])
@pytest.mark.parametrize("side", [0, 1])
def test_one_fraction_among_whole_numbers_is_not_rounded_away(rng, fraction, side):
    sets = np.stack([rng.integers(9, size=(200, 64))] * 2).astype(float)
    sets[:, 70, 5] = 0
    sets[side, 70, 5] = fraction
    rows = (bind(values, Metric("euclidean", 64)) for values in sets)
    assert distance_matrix(*rows, np.float64)[70, 70] == fraction


@settings(max_examples=30)
@given(seed=SEEDS, kind=KINDS, columns=st.sampled_from([1, 5, 64, 131]))
def test_cosines_of_float32_rows_get_the_definition_s_very_bits(seed, kind, columns):
    X = HARD[kind](np.random.default_rng(seed), 77, columns).astype("f4")
    narrow, wide = (bind(values, Metric("cosine", columns)) for values in (X, X.astype("f8")))
    found, expected = (distance_matrix(rows[:43], rows, np.float64) for rows in (narrow, wide))
    assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_of_very_different_sizes_still_get_products(rng, dtype):
    X = np.exp(rng.normal(size=(500, 90)) + rng.normal(0, 4, (500, 1))).astype(dtype)
    with mock.patch.object(_cpu, "store", side_effect=AssertionError):
        found = pairwise_distances(X[:150], X)
    oracle.assert_close(found, oracle.distances(X[:150], X))


@pytest.mark.parametrize("memory", [0, 1e9])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(200, 700), (700, 200), (40, 700), (700, 700)])
def test_either_side_may_be_the_one_that_is_kept(rng, monkeypatch, shape, threads, memory):
    monkeypatch.setattr(sys.modules["covey.kernels._cpu.encode"], "_SPAN_BYTES", 1)
    monkeypatch.setattr(sys.modules["covey.kernels._cpu.store"], "budget", lambda _: memory)
    X, Y = (rng.normal(size=(rows, 30)) for rows in shape)
    with covey.config(threads=threads):
        found = pairwise_distances(X, Y, metric="manhattan")
    assert_allclose(found, abs(X[:, None] - Y).sum(axis=2), rtol=1e-12)
