"""What a network may be given as, and its communities."""

import networkx as nx
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support.backends import FAST

from covey import graph, plot
from covey._backend.operations import sparse_rows
from covey.metrics import adjusted_rand_score

CLUB = nx.karate_club_graph()
EDGES = nx.to_pandas_edgelist(CLUB)
NAMED = EDGES.assign(
    source=EDGES.source.map("n{:02}".format), target=EDGES.target.map("n{:02}".format)
)


@pytest.mark.parametrize(
    "given",
    [
        *(
            CLUB,
            nx.MultiGraph(CLUB),
            EDGES.iloc[:, ::-1],
            EDGES.to_numpy(),
            NAMED,
            pl.from_pandas(NAMED),
        ),
        *(NAMED.astype({"source": "category"}), list(NAMED.itertuples(index=False))),
        *(nx.to_scipy_sparse_array(CLUB, format=name) for name in ("csr", "coo", "dok")),
    ],
    ids=lambda given: type(given).__name__,
)
def test_every_form_is_the_same_network(given):
    assert graph.degree(given, weight_is="strength").tolist() == [
        d for _, d in CLUB.degree(weight="weight")
    ]
    expected = list(nx.betweenness_centrality(CLUB).values())
    assert_allclose(graph.betweenness_centrality(given, weight_is="ignored"), expected)


@pytest.mark.backends(*FAST)
def test_a_matrix_on_its_device_and_a_knn_graph(backend, rng):
    matrix = sparse_rows(
        backend.place, np.array([2.0, 4]), np.array([1, 2]), np.array([1, 1, 0]), 3
    )
    found = graph.shortest_path_lengths(matrix, 2, directed=False, weight_is="strength")
    assert_array_equal(backend.get(found), [[0.75, 0.25, 0]])
    group = np.arange(90) % 3
    X = backend(rng.normal(size=(90, 2)) + 30 * group[:, None])
    for weighted in (False, True):
        labels = graph.communities(graph.Graph.from_neighbors(X, 20, weighted=weighted), 0.5)
        assert adjusted_rand_score(group, labels) == 1


def test_any_names_and_nodes_without_edges():
    network = graph.Graph([((0, 1), "NA"), ("NA", 7)], nodes=["alone", 7, "NA", (0, 1)])
    assert graph.degree(network).tolist() == [0, 1, 2, 1]
    assert graph.shortest_path_lengths(network, [(0, 1)]).tolist() == [[np.inf, 2, 1, 0]]
    for single in (graph.Graph([], nodes=[1]), graph.Graph([(1, 1, 2.0)], weight_is="length")):
        for function in (
            graph.closeness_centrality,
            graph.betweenness_centrality,
            graph.communities,
            graph.degree,
        ):
            assert function(single).tolist() == [0]
        assert graph.modularity(single, [0]) == 0


def test_loops_and_repeats():
    edges = [("a", "b", 1), ("b", "a", 3), ("b", "b", 9), ("b", "c", 2)]
    assert graph.degree(edges).tolist() == [1, 2, 1]
    assert graph.degree(edges, weight_is="strength").tolist() == [4, 6, 2]
    assert graph.degree(edges, "out", weight_is="strength", directed=True).tolist() == [1, 5, 0]
    assert graph.shortest_path_lengths(edges, "a", weight_is="length").tolist() == [[0, 1, 3]]
    assert graph.edge_betweenness_centrality(edges, False).tolist() == [2, 2, 0, 2]


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (EDGES, {"weight": "weight"}, "Say what 'weight' is"),
        (nx.to_scipy_sparse_array(CLUB), {}, "values other than 1"),
        (sparse.csr_array([[0, 1], [0, 0]]), {}, "not symmetric"),
        (
            [("a", "b", -1)],
            {"weight_is": "length"},
            "Edge 0, from 'a' to 'b', has the negative weight -1",
        ),
        ([("a", "b", 1), ("b", "c", None)], {"weight_is": "strength"}, "Edge 1, .* has no weight"),
        (nx.path_graph(2), {"weight_is": "length"}, "has no weight"),
        ([("a", "b", 0)], {"weight_is": "length"}, "from 'a' to 'b' has length 0"),
        (NAMED.mask(NAMED == "n05"), {}, "missing label"),
        ([("a", "b")], {"nodes": ["a"]}, "'b' is not one of the nodes"),
        (np.eye(5), {}, "as a sparse one"),
        ([], {}, "no nodes"),
    ],
)
def test_bad_networks(given, options, message):
    with pytest.raises(ValueError, match=message):
        graph.betweenness_centrality(given, **options)


@settings(max_examples=60)
@given(st.integers(0, 999), st.integers(2, 80), st.booleans(), st.sampled_from([0, 0.5, 1, 4]))
def test_communities_are_connected_and_scored_as_by_networkx(seed, n, directed, resolution):
    theirs, rng = nx.gnm_random_graph(n, 2 * n, seed, directed), np.random.default_rng(seed)
    nx.set_edge_attributes(theirs, {edge: rng.lognormal() for edge in theirs.edges}, "weight")
    ours = graph.Graph(theirs, weight_is="strength")
    labels = graph.communities(ours, resolution, n_init=3, random_state=seed)
    groups = [set(np.flatnonzero(labels == label).tolist()) for label in range(labels.max() + 1)]
    assert all(nx.is_connected(theirs.subgraph(group).to_undirected()) for group in groups)
    quality = graph.modularity(ours, groups, resolution)
    assert quality == pytest.approx(nx.community.modularity(theirs, groups, resolution=resolution))
    greedy = nx.community.greedy_modularity_communities(theirs, "weight", resolution)
    assert quality > graph.modularity(ours, greedy, resolution) - 0.02
    assert_array_equal(graph.communities(ours, resolution, n_init=3, random_state=seed), labels)


def test_planted_communities_and_resolution():
    network = graph.Graph(nx.planted_partition_graph(20, 100, 0.2, 0.003, seed=0))
    assert adjusted_rand_score(np.arange(2000) // 100, graph.communities(network)) == 1
    assert graph.communities(network, 0.01).max() < 19 < graph.communities(network, 40).max()


@pytest.mark.parametrize(
    ("given", "circles"),
    [(CLUB, 34), (nx.connected_caveman_graph(30, 20), 30), (nx.empty_graph(1), 1)],
)
def test_the_picture(given, circles):
    ax = plot.network(given, ax=Figure().add_subplot())
    assert np.isfinite(ax.collections[1].get_offsets()).sum() == 2 * circles


def test_a_column_named_like_a_method_is_only_a_column():
    edges = EDGES.assign(is_directed=False, column_names="")
    assert_array_equal(graph.degree(edges), graph.degree(EDGES))
