"""Answers from R and scikit-learn on published data."""

from itertools import chain

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy as scipy
from sklearn.metrics import roc_auc_score
from support import reference
from support.backends import FAST

from covey import metrics
from covey.cluster import (
    DBSCAN,
    DivisiveClustering,
    FuzzyCMeans,
    KMeans,
    cophenetic_correlation,
    cut,
    linkage,
)
from covey.outliers import KNNOutliers, LocalOutlierFactor

pytestmark = pytest.mark.backends(*FAST)


def check_dendrogram(Z, case):
    expected, checks = case["expected"], case["checks"]
    assert len(Z) == len(expected["heights"])
    if checks["heights_stable"]:
        assert_allclose(np.sort(Z[:, 2]), np.sort(expected["heights"]), rtol=1e-9, atol=1e-12)
    stable = checks["cuts_stable"]
    for k, labels in expected["cuts"].items():
        if stable[k] if isinstance(stable, dict) else stable:
            assert_array_equal(cut(Z, int(k)), labels)


@reference.cases("agglomerative")
def test_agglomerative(backend, case):
    X, metric, name = (
        reference.inputs(case, backend),
        *map(case["params"].get, ("metric", "linkage")),
    )
    Z = backend.get(linkage(X, {"ward.D2": "ward", "mcquitty": "weighted"}.get(name, name), metric))
    check_dendrogram(Z, case)
    if case["checks"]["heights_stable"]:
        found = cophenetic_correlation(Z, X, metric=metric)
        assert found == pytest.approx(case["expected"]["cophenetic_correlation"], rel=1e-9)


@reference.cases("diana")
def test_diana(backend, case):
    model = DivisiveClustering(2, case["params"]["metric"]).fit(reference.inputs(case, backend))
    check_dendrogram(backend.get(model.linkage_), case)
    if case["checks"]["heights_stable"]:
        assert model.divisive_coefficient_ == pytest.approx(
            case["expected"]["divisive_coefficient"]
        )


@reference.cases("fuzzy_cmeans")
def test_fuzzy_c_means(backend, case):
    params, expected = case["params"], case["expected"]
    model = FuzzyCMeans(params["k"], params["m"], params["initial_centers"], tol=1e-10)
    model.fit(backend(reference.rows(case)))
    assert_allclose(backend.get(model.cluster_centers_), expected["centers"], rtol=1e-5)
    assert_allclose(
        backend.get(model.membership_)[:200], expected["membership_first_rows"], atol=1e-5
    )
    assert_array_equal(backend.get(model.labels_), expected["labels"])
    assert model.objective_ == pytest.approx(expected["objective"], rel=1e-9)
    assert model.partition_coefficient_ == pytest.approx(
        expected["partition_coefficient"], rel=1e-5
    )


@reference.cases("shapes")
def test_shapes(backend, rng, case):
    X, truth = backend(reference.rows(case)), reference.table(case)[case["target"]]
    params, expected = case["params"], case["expected"]
    assert metrics.silhouette_score(X, truth) == pytest.approx(expected["label_silhouette"])
    kmeans = KMeans(params["k"], n_init=params["kmeans_starts"], tol=0, random_state=0).fit(X)
    assert kmeans.inertia_ <= 1.001 * expected["kmeans_best_sse"]
    for method, stable in case["checks"]["linkage_ari_same_with_rows_reversed"].items():
        if stable:
            found = metrics.adjusted_rand_score(truth, cut(linkage(X, method), params["k"]))
            # Rows on a grid tie in ways that reversing them does not reveal, but shuffling does.
            shuffles = (rng.permutation(len(truth)) for _ in range(8))
            tied = (
                metrics.adjusted_rand_score(
                    truth[order],
                    cut(scipy.linkage(reference.rows(case)[order], method), params["k"]),
                )
                for order in shuffles
            )
            assert any(
                abs(found - ari) < 1e-9 for ari in chain([expected["linkage_ari"][method]], tied)
            )

    model = DBSCAN(params["dbscan_eps"], params["dbscan_min_samples"]).fit(X)
    labels, core = backend.get((model.labels_, model.core_sample_indices_))
    theirs = np.array(expected["dbscan_labels"])
    assert (model.n_clusters_, len(core)) == (
        expected["dbscan_n_clusters"],
        expected["dbscan_n_core"],
    )
    assert_array_equal(labels[core], theirs[core])
    assert_array_equal(labels == -1, theirs == -1)
    assert metrics.adjusted_rand_score(truth, theirs) == pytest.approx(expected["dbscan_ari"])
    assert metrics.normalized_mutual_info_score(truth, theirs) == pytest.approx(
        expected["dbscan_nmi"]
    )


@reference.cases("anomaly")
def test_anomalies(backend, case):
    X = backend(reference.rows(case))
    truth = reference.table(case)[case["target"]]
    params = case["params"]
    models = {
        "knn_kth_distance": KNNOutliers(params["knn_k"]),
        "knn_mean_distance": KNNOutliers(params["knn_k"], method="mean"),
        "lof": LocalOutlierFactor(params["lof_k"]),
    }
    for name, model in models.items():
        scores, expected = backend.get(model.fit(X).outlier_scores_), case["expected"][name]
        tied = name == "lof" and case["checks"]["rows_tied_at_lof_k"] > 0
        assert roc_auc_score(truth, scores) == pytest.approx(
            expected["roc_auc"], abs=2e-3 if tied else 1e-4
        )
        if not tied:
            assert_allclose(scores[:400], expected["scores_first_rows"], rtol=1e-7)
