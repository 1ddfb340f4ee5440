"""Close pairs are listed in room that is guessed, and then found to be enough or not."""

import importlib
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.data import blobs

from covey.cluster import DBSCAN
from covey.neighbors import NearestNeighbors

pytestmark = pytest.mark.backends("interpreter", "cupy")


@pytest.mark.parametrize(
    ("columns", "eps", "rounds"), [(2, 0.5, False), (2, 1, True), (9, 4, True)]
)
def test_dbscan_with_few_links_or_many(screened, rng, columns, eps, rounds):
    walks = importlib.import_module("covey.kernels._gpu.walks")
    X = blobs(rng, 70, columns, centers=2)
    with mock.patch.object(walks, "_walk", wraps=walks._walk) as walk:
        found = screened.get(DBSCAN(eps, min_samples=3).fit(screened(X)).labels_)
    assert_array_equal(found, DBSCAN(eps, min_samples=3).fit(X).labels_)
    assert found.max() > 0
    assert ("least" in [call.args[0] for call in walk.call_args_list]) == rounds


@pytest.mark.parametrize("radius", [0.0, 1.0, np.inf])
def test_none_few_or_all_points_within_a_radius(screened, rng, radius):
    X, queries = rng.normal(size=(40, 3)), rng.normal(size=(270, 3))
    found, expected = (
        NearestNeighbors(radius=radius).fit(put(X)).radius_neighbors_graph(put(queries)).toarray()
        for put in (screened, np.asarray)
    )
    assert_array_equal(np.array(found.tolist()), expected)
