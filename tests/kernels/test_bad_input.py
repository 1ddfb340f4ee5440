"""Bad input gets an error that names the cause and the remedy."""

import array_api_strict as strict
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support.backends import QUICK

import covey
from covey.kernels import assign, knn, pairwise_distances, swap_costs

GOOD = np.arange(12.0).reshape(6, 2)


@pytest.mark.backends(*QUICK)
@pytest.mark.parametrize(
    ("bad", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")]
)
def test_values_that_are_not_finite(backend, bad, word):
    X = GOOD.copy()
    X[4, 1] = bad
    for call, name in [
        (lambda: pairwise_distances(backend(GOOD), backend(X)), "Y"),
        (lambda: knn(backend(X), backend(GOOD), 1), "queries"),
        (lambda: assign(backend(GOOD), backend(X)), "centers"),
        (lambda: swap_costs(backend(X), [0]), "X"),
    ]:
        with pytest.raises(ValueError, match=f"{name} contains {word} at row 4, column 1. Drop"):
            call()
    with pytest.raises(ValueError, match="problem 1, row 4, column 1"):
        pairwise_distances(backend([GOOD, X]))


def test_one_nan_in_a_large_array():
    X = np.zeros((1_100_000, 2), np.float32)
    X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1099999, column 0"):
        assign(X, GOOD)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pairwise_distances(GOOD[0]), r"2D array.*shape \(2,\).*Reshape"),
        (lambda: pairwise_distances(GOOD[:0]), "0 sample.*at least one row"),
        (lambda: pairwise_distances(GOOD[:, :0]), "0 feature"),
        (lambda: pairwise_distances(GOOD, GOOD[:, :1]), "X has 2 columns and Y has 1"),
        (lambda: pairwise_distances([GOOD] * 2, [GOOD] * 3), "2 problems and Y 3"),
        (lambda: pairwise_distances([[1, 2], [3]]), "same length"),
        (lambda: pairwise_distances([["1", "two"]]), "'two' at row 0, column 1.*not a number"),
        (lambda: pairwise_distances(pd.DataFrame({"a": [1, None]})), "NaN at row 1, column 'a'"),
        (lambda: pairwise_distances(np.ma.masked_equal(GOOD, 3)), "NaN at row 1, column 1"),
        (lambda: pairwise_distances(GOOD * 1j), "Complex data"),
        (lambda: pairwise_distances(GOOD.astype("M8[D]")), "convert them to numbers"),
        (lambda: pairwise_distances(GOOD * 1e200), "1.1e\\+201.*Rescale"),
        (lambda: pairwise_distances(GOOD * 1e-200), "1.1e-199.*Rescale"),
        (lambda: pairwise_distances((GOOD * 1e30).astype("f4"), metric="sqeuclidean"), "float64"),
        (lambda: pairwise_distances(GOOD, metric="euclid"), "one of 'euclidean'.*not 'euclid'"),
        (lambda: pairwise_distances(GOOD, metric="minkowski", p=0), "p must be a positive"),
        (lambda: pairwise_distances(GOOD, w=[1]), "one weight per column"),
        (lambda: pairwise_distances(GOOD, w=[1, -1]), "not be negative.*column 1"),
        (lambda: pairwise_distances(GOOD, w=[0, 0]), "at least one must be positive"),
        (lambda: pairwise_distances(GOOD, metric="haversine"), "latitude 10.*haversine_km"),
        (lambda: pairwise_distances([[120, 45]], metric="haversine_km"), "Latitude comes first"),
        (lambda: pairwise_distances([[0, 0, 0]], metric="haversine"), "needs 2 columns"),
        (lambda: pairwise_distances(-GOOD, metric="precomputed"), "not similarities"),
        (lambda: knn(GOOD, GOOD, 7), "k=7 is more than the 6 points.*at most 6"),
        (lambda: knn(GOOD, None, 6, exclude_self=True), "k=6.*5 points.*not its own"),
        (lambda: knn(GOOD[:2], GOOD, 1, exclude_self=True), "2 queries and 6 points"),
        (lambda: knn(GOOD, GOOD, 0), "at least 1, not 0"),
        (lambda: knn(GOOD, GOOD, 2.0), "whole number"),
        (lambda: swap_costs(GOOD, [0, 6]), "row 6, but the rows are 0 to 5"),
        (lambda: swap_costs(GOOD, [-1]), "row -1"),
        (lambda: swap_costs(GOOD, [2, 2]), "row 2 twice"),
        (lambda: swap_costs(GOOD, GOOD[:2]), "as integers"),
        (lambda: swap_costs(GOOD, [0], metric="precomputed"), r"square.*\(6, 2\)"),
        (lambda: covey.config(memory="lots").__enter__(), "such as '500MB'"),
        (lambda: covey.config(threads=0).__enter__(), "at least 1"),
    ],
)
def test_the_message_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_sparse_input():
    with pytest.raises(TypeError, match=r"sparse.*toarray"):
        pairwise_distances(sparse.csr_array(GOOD))


def test_arrays_on_different_devices():
    here, there = (strict.asarray(GOOD, device=strict.Device(d)) for d in ("device1", "device2"))
    for other in (there, GOOD):
        with pytest.raises(ValueError, match=r"different devices.*device1.*Move one"):
            knn(here, other, 1)


def test_a_matrix_too_large_to_hold_is_refused_with_an_alternative():
    with pytest.raises(MemoryError, match=r"3,000,000 x 3,000,000.*36,000.0 GB.*knn"):
        pairwise_distances(np.zeros((3_000_000, 1), np.float32))


@pytest.mark.parametrize("tier", ["tuned", "portable"])
@pytest.mark.parametrize(
    ("value", "cause"),
    [(np.nan, "NaN"), (-np.inf, "inf"), (1e200, "cannot hold"), (0, "cannot hold")],
)
def test_cosine_rows_whose_lengths_show_a_fault(tier, value, cause):
    X = np.full((5, 30), 1.0 if value else 1e-200)
    X[3, 7] = value
    with covey.config(tier=tier), pytest.raises(ValueError, match=cause):
        pairwise_distances(X, metric="cosine")
