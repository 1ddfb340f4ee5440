import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as sklearn
from sklearn.base import clone
from support import oracle
from support.backends import QUICK
from support.data import METRICS, blobs

import covey
from covey.outliers import (
    ClusterOutliers,
    DensityOutliers,
    KNNOutliers,
    LocalOutlierFactor,
    SmallClusterOutliers,
)

quick = pytest.mark.backends(*QUICK)
DETECTORS = [
    KNNOutliers(),
    DensityOutliers(),
    LocalOutlierFactor(),
    *(
        ClusterOutliers(2, method=method, random_state=0)
        for method in ("relative", "distance", "membership")
    ),
    SmallClusterOutliers(3, random_state=0),
]


def test_scores_by_neighbours(backend, rng):
    X, new = blobs(rng, 60, 3), blobs(rng, 9, 3)
    own, others = np.sort(oracle.distances(X, X))[:, 1:5], np.sort(oracle.distances(new, X))[:, :4]
    peer = sklearn.LocalOutlierFactor(4, novelty=True).fit(X)
    for model, training, novel in [
        (KNNOutliers(4), own[:, -1], others[:, -1]),
        (KNNOutliers(4, method="mean"), own.mean(1), others.mean(1)),
        (DensityOutliers(4), own.mean(1), others.mean(1)),
        (LocalOutlierFactor(4), -peer.negative_outlier_factor_, -peer.score_samples(new)),
    ]:
        assert_allclose(backend.get(model.fit(backend(X)).outlier_scores_), training, rtol=1e-8)
        assert_allclose(backend.get(model.outlier_score(backend(new))), novel, rtol=1e-8)


@quick
@pytest.mark.parametrize("model", DETECTORS, ids=repr)
def test_an_extreme_row_ranks_first_and_is_explained(backend, rng, model):
    X = rng.normal(size=(200, 3)) + 9 * rng.integers(2, size=(200, 1))
    X[17, 1] = 1e4
    with covey.config(memory="100kB"):
        model = clone(model).set_params(contamination=0.05).fit(backend(X))
        scores, labels = backend.get((model.outlier_scores_, model.labels_))
        assert_array_equal(backend.get(model.outlier_score(backend(X))), scores)
        shares = backend.get(model.explain(backend(X)))
    assert scores.argmax() == 17
    assert_array_equal(labels == -1, scores > np.sort(scores)[-11])
    assert shares[17, 1] > 0.999
    assert_allclose(shares.sum(1), 1)


def test_scoring_the_training_rows(backend):
    model = KNNOutliers(1, threshold=1).fit(backend([[0.0], [1], [2], [3], [50]]))
    assert backend.get(model.outlier_scores_).tolist() == [1, 1, 1, 1, 47]
    assert backend.get(model.labels_).tolist() == [1, 1, 1, 1, -1]


@quick
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_lof_among_duplicates(backend, scale):
    X = np.r_[np.zeros(25), np.linspace(0.01, 1, 60), 8.0][:, None] * scale
    model = LocalOutlierFactor(20).fit(backend(X))
    scores = backend.get(model.outlier_scores_)
    assert scores.argmax() == 85
    assert scores[:85].max() < 2
    assert_allclose(scores[:25], 1)
    assert np.isfinite(backend.get(model.outlier_score(backend([[1e-9 * scale]]))))
    assert_array_equal(backend.get(model.fit(backend(np.ones((30, 1)))).outlier_scores_), 1)


@quick
@pytest.mark.parametrize("model", DETECTORS[:3], ids=repr)
def test_a_precomputed_matrix_with_noise_on_its_diagonal(backend, rng, model):
    X = blobs(rng, 50)
    D = oracle.distances(X, X) + 1e-9 * np.eye(50)
    scores = clone(model).set_params(metric="precomputed").fit(backend(D)).outlier_scores_
    assert_allclose(backend.get(scores), clone(model).fit(X).outlier_scores_)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("euclidean", [9, 32, 0]),
        ("manhattan", [3, 8, 0]),
        ("minkowski", [27, 128, 0]),
        ("chebyshev", [0, 1, 0]),
        ("hamming", [1, 2, 0]),
    ],
)
def test_explanations_follow_the_metric(metric, expected):
    model = KNNOutliers(1, metric=metric, metric_params={"w": [1, 2, 0], **METRICS[metric]})
    shares = model.fit([[0, 0, 0], [99, 99, 99]]).explain([[3, 4, 50]])
    assert_allclose(shares[0], np.divide(expected, sum(expected)))


def test_explanations_are_in_training_order():
    table = pd.DataFrame({"a": [0, 1, 2], "b": [0, 0, 0]})
    assert KNNOutliers(1).fit(table).explain(pd.DataFrame({"b": [9], "a": [1]})).tolist() == [
        [0, 1]
    ]


@quick
def test_relative_distance_allows_for_unlike_spreads(backend):
    X = backend(
        np.r_[-1, -1, -1, 0, 1, 1, 1, 100 + 10 * np.r_[-1, -1, -1, 0, 1, 1, 1]][:, None], float
    )
    for method, expected in (("distance", [5, 20]), ("relative", [5, 2])):
        model = ClusterOutliers(2, method=method, random_state=0).fit(X)
        assert backend.get(model.outlier_score(backend([[5.0], [120]]))).tolist() == expected


def test_weak_membership_flags_rows_between_clusters(rng):
    X = np.r_[rng.normal(size=(100, 2)), rng.normal(size=(100, 2)) + 20, [[10, 10]]]
    scores = ClusterOutliers(2, method="membership", random_state=0).fit(X).outlier_scores_
    assert (scores.argmax(), scores.max()) == (200, pytest.approx(0.5, abs=0.02))


def test_a_cluster_of_copies_gives_finite_scores():
    X = np.r_[np.zeros(30), 0.5, 20 + np.linspace(-1, 1, 30)][:, None]
    assert np.isfinite(ClusterOutliers(2, random_state=0).fit(X).outlier_scores_).all()
    assert_array_equal(ClusterOutliers(2, random_state=0).fit(np.ones((9, 1))).outlier_scores_, 0)


@quick
def test_small_clusters_count_only_if_far(backend, rng):
    sizes, middles = [100, 100, 4, 4], [[0, 0], [0, 60], [30, 0], [200, 0]]
    X = np.repeat(middles, sizes, axis=0) + rng.normal(size=(208, 2))
    for min_size, min_distance, flagged in ((5, 10, 8), (0.03, 50, 4), (4, 0, 0)):
        model = SmallClusterOutliers(
            4, min_size=min_size, min_distance=min_distance, random_state=0
        )
        assert_array_equal(
            backend.get(model.fit_predict(backend(X))), [1] * (208 - flagged) + [-1] * flagged
        )
    assert backend.get(model.predict(backend([[0.0, 0], [-500, 0]]))).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KNNOutliers(6), "n_neighbors=6 is more than the 5 points"),
        (KNNOutliers(method="max"), "method must be one of"),
        (DensityOutliers(contamination=5), "share from 0 to 0.5"),
        (DensityOutliers(threshold=np.nan), "threshold must be a number"),
        (ClusterOutliers(1, method="membership"), "needs 2 clusters"),
        (SmallClusterOutliers(2, min_size=0), "min_size"),
    ],
    ids=str,
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(6))
