"""Lists that are kept abreast end as those that are kept one by one do, to the bit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracle
from support.data import HARD, blobs, rows_for

from covey.kernels import Metric, knn, prepare
from covey.kernels._cpu import walks
from covey.kernels._tree import Tree

NO_CAP = np.full(1, np.inf)


@pytest.fixture
def left_open(monkeypatch):
    """How many queries each walk for one list at a time took."""
    counts, walk = [], walks._one_by_one
    monkeypatch.setattr(walks, "_one_by_one", lambda *a: counts.append(len(a[1].rows)) or walk(*a))
    return counts


def assert_both_agree(points, queries, metric, k):
    tree = Tree(prepare(points, metric), thin=True)
    packets = tree.own() if queries is None else tree.locate(prepare(queries, metric))[1]
    found = walks.walk_nearest(tree, packets, k, NO_CAP, None)
    np.testing.assert_equal(found, walks._one_by_one(tree, packets, k, NO_CAP, None))


@settings(max_examples=200)
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(list(HARD)),
    form=st.sampled_from([("f4", "euclidean"), ("f8", "euclidean"), ("f8", "cosine")]),
    columns=st.sampled_from([1, 2, 3, 6, 11]),
    count=st.sampled_from([33, 700, 4001]),
    k=st.sampled_from([1, 7, 31, 33]),
)
def test_no_bit_changes(seed, kind, form, columns, count, k):
    rng = np.random.default_rng(seed)
    X = HARD[kind](rng, count + 600, columns).astype(form[0])
    queries = (None, X[count:], X[count:] * 100)[seed % 3]
    weights = rng.integers(1, 4, X.shape[1]) / 3 if seed % 5 == 0 and form[0] == "f4" else None
    assert_both_agree(X[:count], queries, Metric.parse(form[1], X.shape[1], w=weights), k)


@pytest.mark.parametrize("metric", ["sqeuclidean", "manhattan", "chebyshev", "haversine_km"])
def test_it_answers_nearly_all_under_other_metrics(rng, left_open, metric):
    X = rows_for(metric, rng, 9000, 3) / 10
    assert_both_agree(X, None, Metric.parse(metric, X.shape[1]), 9)
    assert sum(left_open[:-1]) < 90


def test_ties_on_a_grid_go_to_the_lowest_index(left_open):
    X = np.indices((90, 90)).reshape(2, -1).T.astype(float)
    distances, indices = knn(X, X, 6)
    oracle.assert_neighbors((distances[::40], indices[::40]), oracle.distances(X[::40], X))
    assert sum(left_open) > len(X) / 2


def test_a_far_query_does_not_hold_up_its_packet(rng, left_open):
    X = blobs(rng, 20_000, 2)
    X[::500] *= 1e4
    assert_both_agree(X, None, Metric.parse("euclidean", 2), 50)
    assert sum(left_open[:-1]) < 1000
