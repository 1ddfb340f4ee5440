import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import oracle
from support.backends import QUICK
from support.data import blobs

import covey
from covey.cluster import FuzzyCMeans


def memberships(X, centers, m):
    inverse = oracle.distances(X, centers) ** (-2 / (m - 1))
    return inverse / inverse.sum(1, keepdims=True)


@pytest.mark.parametrize("m", [1.3, 2])
def test_it_follows_bezdeks_updates(backend, rng, m):
    X = blobs(rng, 80)
    new = blobs(rng, 7)
    weights = rng.random(80)
    centers = rng.normal(size=(3, 2))
    model = FuzzyCMeans(3, m, centers, tol=0, max_iter=4).fit(backend(X), sample_weight=weights)
    for _ in range(4):
        shares = memberships(X, centers, m).T ** m * weights
        centers = shares @ X / shares.sum(1, keepdims=True)
    expected = memberships(X, centers, m)
    assert_allclose(backend.get(model.cluster_centers_), centers)
    assert_allclose(backend.get(model.membership_), expected)
    assert_allclose(backend.get(model.predict_proba(backend(new))), memberships(new, centers, m))
    assert_array_equal(backend.get(model.labels_), expected.argmax(1))
    assert_array_equal(backend.get(model.overlapping(0.2)), expected >= 0.2)
    objective = weights @ (expected**m * oracle.distances(X, centers) ** 2).sum(1)
    assert model.objective_ == pytest.approx(objective) == -model.score(backend(X), None, weights)
    assert model.partition_coefficient_ == pytest.approx(
        np.average((expected**2).sum(1), 0, weights)
    )


@pytest.mark.backends(*QUICK)
@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_a_row_on_a_centre(backend, scale):
    X = np.array([[0.0], [0], [8], [8]]) * scale
    model = FuzzyCMeans(2, 1.05, X[1:3]).fit(backend(X))
    assert backend.get(model.membership_).tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert model.objective_ == 0


def test_a_large_offset_changes_nothing(rng):
    X = blobs(rng, 200).round(2)
    plain, far = (FuzzyCMeans(3, init=x[:3], tol=0, max_iter=30).fit(x) for x in (X, X + 1.7e9))
    assert_allclose(far.membership_, plain.membership_, atol=1e-5)


def test_threads_and_memory_change_no_bit(rng):
    X, results = blobs(rng, 40_000, 5), []
    for limits in ({"threads": 1}, {"threads": 3, "memory": "1MB"}):
        with covey.config(**limits):
            results.append(FuzzyCMeans(4, random_state=0).fit(X).membership_)
    assert_array_equal(*results)
    assert_allclose(results[0].sum(1), 1, rtol=1e-15)


def test_bad_parameters_and_stopping_early(rng):
    X = rng.normal(size=(50, 2))
    with pytest.raises(ValueError, match=r"m must be greater than 1.*KMeans"):
        FuzzyCMeans(2, m=1).fit(X)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = FuzzyCMeans(2, max_iter=1, random_state=0).fit(X)
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.overlapping(30)
