"""What every estimator owes to scikit-learn, and to ``device=``."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support.backends import FAST
from support.data import blobs

from covey._backend import devices
from covey._backend.arrays import HOST
from covey.cluster import (
    DBSCAN,
    AgglomerativeClustering,
    DivisiveClustering,
    FuzzyCMeans,
    GraphClustering,
    KMeans,
    KMedoids,
    MergedKMeans,
    MiniBatchKMeans,
)
from covey.impute import ClusterImputer, KNNImputer
from covey.linear import LinearRegression
from covey.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from covey.outliers import (
    ClusterOutliers,
    DensityOutliers,
    KNNOutliers,
    LocalOutlierFactor,
    SmallClusterOutliers,
)
from covey.rules import CN2, RIPPER, C45Rules, OneR, ZeroR
from covey.svm import SVC, LinearSVC
from covey.tree import ConceptualClustering, DecisionTreeClassifier, DecisionTreeRegressor

PREDICTORS = [
    KMeans(3, random_state=0),
    KMedoids(3, random_state=0),
    KNeighborsClassifier(),
    KNeighborsRegressor(),
]
OTHERS = [
    DecisionTreeClassifier(),
    DecisionTreeRegressor(prune="1se"),
    ConceptualClustering(3),
    ZeroR(),
    OneR(),
    RIPPER(),
    CN2(),
    CN2(ordered=False),
    C45Rules(),
    LinearRegression(),
    LinearSVC(),
    SVC(),
    DBSCAN(1.0),
    GraphClustering(),
    AgglomerativeClustering(3),
    DivisiveClustering(3),
    DivisiveClustering(3, method="bisecting", random_state=0),
    MergedKMeans(3, random_state=0),
    FuzzyCMeans(3, random_state=0),
    MiniBatchKMeans(3, random_state=0),
    KNNOutliers(),
    DensityOutliers(),
    LocalOutlierFactor(),
    ClusterOutliers(3, method="membership", random_state=0),
    SmallClusterOutliers(random_state=0),
]
RANDOM_BATCHES = {
    f"check_sample_weight_equivalence_on_{form}_data": "batches are drawn by position"
    for form in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:n_neighbors=20 is more than")
@parametrize_with_checks(
    [
        *(KMeans(init=init) for init in ("k-means++", "k-means||", "random", "uniform")),
        *(KMedoids(method=method) for method in ("fasterpam", "pam", "alternate", "clara")),
        DBSCAN(),
        GraphClustering(),
        *(
            AgglomerativeClustering(linkage=name)
            for name in ("ward", "single", "average", "median")
        ),
        *(DivisiveClustering(method=method) for method in ("diana", "bisecting")),
        MergedKMeans(),
        KMeans(metric="cosine"),
        MiniBatchKMeans(),
        FuzzyCMeans(),
        KNNOutliers(),
        DensityOutliers(),
        LocalOutlierFactor(),
        ClusterOutliers(),
        SmallClusterOutliers(),
        NearestNeighbors(),
        NearestNeighbors(metric="precomputed"),
        KNeighborsClassifier(),
        KNeighborsClassifier("auto", weights="distance"),
        KNeighborsClassifier(metric="precomputed"),
        KNeighborsRegressor(),
        KNeighborsRegressor("auto", weights="distance"),
        DecisionTreeClassifier(),
        KNNImputer(),
        ClusterImputer(),
        KNeighborsClassifier(metric="gower"),
        KMedoids(metric="gower"),
        DecisionTreeClassifier(criterion="gain_ratio", multiway=True),
        DecisionTreeRegressor(),
        ConceptualClustering(),
        ZeroR(),
        OneR(),
        RIPPER(),
        CN2(),
        CN2(ordered=False),
        C45Rules(),
        LinearRegression(),
        LinearSVC(),
        SVC(),
    ],
    expected_failed_checks=lambda model: (
        RANDOM_BATCHES if isinstance(model, MiniBatchKMeans) else {}
    ),
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline(rng):
    X = blobs(rng, 200, centers=5, spread=30) * [1, 1e6]
    y = KMeans(5, random_state=0).fit_predict(StandardScaler().fit_transform(X))
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0), KNeighborsClassifier())
    grid = {"kmeans__n_clusters": [1, 5], "kneighborsclassifier__n_neighbors": [3, 150]}
    search = GridSearchCV(pipeline, grid, cv=4, error_score="raise").fit(X, y)
    assert list(search.best_params_.values()) == [5, 3]
    assert search.best_score_ > 0.95


@pytest.mark.backends(*FAST)
@pytest.mark.parametrize("model", PREDICTORS, ids=repr)
def test_grid_search_scores_device_arrays(backend, rng, model):
    X, y = blobs(rng, 60), rng.integers(2, size=60)
    grid = {"n_clusters" if hasattr(model, "n_clusters") else "n_neighbors": [2, 3]}
    search = GridSearchCV(model, grid, cv=KFold(2), error_score="raise")
    expected = search.fit(X, y).best_score_
    assert search.fit(backend(X), y).best_score_ == pytest.approx(expected)


@pytest.mark.parametrize("model", PREDICTORS + OTHERS, ids=repr)
def test_host_input_computed_on_a_gpu_returns_to_the_host(second_device, rng, model):
    X, y = blobs(rng, 60), rng.integers(2, size=60)
    away = clone(model).set_params(device="cuda").fit(X, y)
    predicted = away.predict(X)
    assert isinstance(predicted, np.ndarray)
    np.testing.assert_allclose(predicted, clone(model).fit(X, y).predict(X))
    assert not any(hasattr(v, "device") and v.device != "cpu" for v in vars(away).values())


def test_auto_takes_the_gpu_only_for_large_work(second_device):
    assert devices.compute_place("auto", HOST, 1e6) == HOST
    assert devices.compute_place("auto", HOST, 1e13) == second_device
    assert devices.compute_place("auto", second_device, 1e6) == second_device
    assert devices.compute_place("cpu", second_device, 1e13) == HOST


@pytest.mark.parametrize("model", [*PREDICTORS, *OTHERS, NearestNeighbors()], ids=repr)
def test_asking_for_an_absent_gpu(monkeypatch, model):
    monkeypatch.setattr(devices, "why_no_gpu", lambda: "CuPy is not installed; install it")
    with pytest.raises(
        RuntimeError, match=r"CuPy is not installed; install it, or use device 'cpu'"
    ):
        clone(model).set_params(device="cuda").fit(np.eye(6), range(6))
    assert devices.compute_place("auto", HOST, 1e13) == HOST


@pytest.mark.parametrize("model", PREDICTORS, ids=repr)
def test_a_failed_fit_leaves_the_model_as_it_was(rng, model):
    X, y = blobs(rng, 60), rng.integers(2, size=60)
    model = clone(model).fit(X, y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match=r"n_samples=2|2 rows"):
        model.fit(np.zeros((2, 5)), y)
    assert_array_equal(model.predict(X), expected)
