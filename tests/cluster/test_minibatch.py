import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import oracle
from support.backends import QUICK
from support.data import blobs

import covey
from covey.cluster import KMeans, MiniBatchKMeans


@pytest.mark.backends(*QUICK)
def test_a_centre_is_the_weighted_mean_of_all_that_it_was_given(backend, rng):
    X, weights = blobs(rng, 120, 3) + 1e6, rng.uniform(0, 2, 120)
    model, centers, labels = MiniBatchKMeans(3, init=X[:3], reassignment_ratio=0), X[:3].copy(), []
    for stop in range(20, 121, 20):
        model.partial_fit(backend(X[stop - 20 : stop]), sample_weight=weights[stop - 20 : stop])
        labels += oracle.distances(X[stop - 20 : stop], centers).argmin(1).tolist()
        for label in set(labels):
            centers[label] = np.average(X[:stop], 0, weights[:stop] * np.equal(labels, label))
        assert_allclose(backend.get(model.cluster_centers_), centers, rtol=1e-14)
    assert model.n_steps_ == 6
    assert_array_equal(backend.get(model.labels_), oracle.distances(X[100:], centers).argmin(1))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_it_comes_close_to_k_means_in_a_part_of_a_pass_or_two(rng, metric):
    X = blobs(rng, 50_000, 4, centers=12)
    model = MiniBatchKMeans(12, n_init=3, init_size=600, metric=metric, random_state=0).fit(X)
    assert model.n_iter_ <= 5
    assert model.inertia_ == pytest.approx(-model.score(X))
    assert (
        model.inertia_
        < 1.03 * KMeans(12, init=model.cluster_centers_, metric=metric).fit(X).inertia_
    )


def test_a_centre_that_gets_no_rows_moves_to_some(rng):
    model = MiniBatchKMeans(2, init=[[0.0], [1e6]], random_state=0)
    for _ in range(30):
        model.partial_fit(rng.normal(size=(50, 1)) + rng.choice([0, 40], (50, 1)))
    assert_allclose(np.sort(model.cluster_centers_[:, 0]), [0, 40], atol=2)


def test_a_saved_model_goes_on_where_it_stopped(rng, tmp_path):
    X = blobs(rng, 400).astype("f4")
    model = MiniBatchKMeans(4, random_state=0).partial_fit(X[:200])
    covey.save(model, tmp_path / "model")
    loaded = covey.load(tmp_path / "model")
    for batch in (X[200:201], X[201:]):
        assert_array_equal(
            loaded.partial_fit(batch).cluster_centers_, model.partial_fit(batch).cluster_centers_
        )
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X * np.nan)
    assert_array_equal(loaded.cluster_centers_, model.cluster_centers_)


def test_it_stops_soon_once_every_row_lies_on_a_centre(rng):
    X = (rng.normal(size=(100_000, 6)) > 1).astype(float)
    with pytest.warns(ConvergenceWarning):
        model = MiniBatchKMeans(100, init_size=400, random_state=0).fit(X)
    assert model.n_steps_ < 100
    assert model.inertia_ == 0


def test_batches_from_columns_or_long_rows_are_the_same(rng):
    X = rng.normal(size=(1500, 300))
    with covey.config(threads=1):
        expected = MiniBatchKMeans(3, max_iter=3, random_state=0).fit(X).cluster_centers_
    for table in X, np.asfortranarray(X):
        found = MiniBatchKMeans(3, max_iter=3, random_state=0).fit(table).cluster_centers_
        assert_array_equal(found, expected)
