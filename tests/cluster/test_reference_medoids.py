import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from support import reference
from support.backends import FAST

from covey.cluster import KMedoids

pytestmark = pytest.mark.backends(*FAST)


@reference.cases("pam", lambda case: case["checks"]["total_stable"])
def test_classic_pam_equals_r(backend, case):
    X, expected, checks = reference.inputs(case, backend), case["expected"], case["checks"]
    model = KMedoids(case["params"]["k"], case["params"]["metric"], "pam").fit(X)
    assert model.inertia_ == pytest.approx(expected["total_deviation"], rel=1e-10)
    if checks["medoids_stable"]:
        medoids, labels = backend.get((model.medoid_indices_, model.labels_))
        assert_array_equal(medoids, sorted(expected["medoids"]))
        differing = medoids[labels] != np.array(expected["medoids"])[expected["labels"]]
        assert differing.sum() <= checks["rows_tied_between_medoids"]


@reference.cases("pmedian")
def test_ten_starts_come_close_to_the_published_optimum(backend, case):
    (u, v, cost), n = reference.rows(case).T, case["params"]["n_nodes"]
    graph = sparse.csr_matrix((cost, (u.astype(int), v.astype(int))), (n, n))
    D = sparse.csgraph.shortest_path(graph, directed=False)
    assert D.sum() == case["checks"]["sum_of_distance_matrix"]
    model = KMedoids(case["params"]["k"], "precomputed", n_init=10, random_state=0).fit(backend(D))
    assert 1 <= model.inertia_ / case["expected"]["optimal_total_deviation"] <= 1.015
