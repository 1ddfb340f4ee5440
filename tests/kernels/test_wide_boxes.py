"""Wide rows with a few columns that outweigh the rest get boxes in those."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from support import oracle

from covey.cluster import DBSCAN, linkage
from covey.kernels import Metric, knn, prepare
from covey.kernels._trial import telling_columns


def wide_rows(rng, apart, n=900):
    X = rng.normal(size=(n, 40))
    X[:, [17, 30]] += apart * rng.integers(3, size=(n, 2))
    return X


def test_the_columns_go_by_their_weighted_spread(rng):
    X, weights = wide_rows(rng, 1e6), np.where(np.arange(40) == 17, 0, 1.0)
    assert {17, 30} <= set(telling_columns(prepare(X, Metric.parse("euclidean", 40))))
    assert 17 not in telling_columns(prepare(X, Metric.parse("euclidean", 40, w=weights)))
    assert telling_columns(prepare(wide_rows(rng, 1), Metric.parse("euclidean", 40))) is None


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("apart", [0, 100, 1e7])
@pytest.mark.parametrize("core_share", [0.05, 0.5])
def test_dbscan_follows_the_definition(rng, metric, apart, core_share):
    X = wide_rows(rng, apart)
    D = oracle.distances(X, X, metric)
    eps = np.quantile(np.sort(D)[:, 4], core_share) * (1 + 1e-9)
    model, core = DBSCAN(eps, min_samples=5, metric=metric).fit(X), (eps >= D).sum(1) >= 5
    assert_array_equal(model.core_sample_indices_, np.flatnonzero(core))
    parts, labels = connected_components((eps >= D)[core][:, core])[1], model.labels_[core]
    assert_array_equal(parts[:, None] == parts, labels[:, None] == labels)
    expected = np.where(D[:, core].min(1) <= eps, labels[D[:, core].argmin(1)], -1)
    assert_array_equal(model.labels_, expected)


def test_single_linkage_has_the_spanning_trees_heights(rng):
    X, weights = wide_rows(rng, 1e6), rng.uniform(0.1, 3, 40)
    tree = minimum_spanning_tree(oracle.distances(X, X, w=weights))
    assert_allclose(linkage(X, w=weights)[:, 2], np.sort(tree.data), rtol=1e-12)


def test_many_queries_among_few_points_that_a_screen_cannot_see_into(rng):
    X = wide_rows(rng, 1e7, 2600)
    oracle.assert_neighbors(knn(X[600:], X[:600], 5), oracle.distances(X[600:], X[:600]))
