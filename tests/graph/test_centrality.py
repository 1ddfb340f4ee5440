"""Centralities, against NetworkX and igraph's published values."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import reference
from support.backends import QUICK

import covey
from covey import graph

pytestmark = pytest.mark.backends(*QUICK)


@settings(max_examples=30)
@given(
    st.integers(0, 999),
    st.sampled_from([3, 12, 70]),
    st.sampled_from([1, 3]),
    st.booleans(),
    st.booleans(),
)
def test_random_graphs_against_networkx(backend, seed, n, density, directed, weighted):
    theirs, rng = nx.gnm_random_graph(n, n * density, seed, directed), np.random.default_rng(seed)
    for _, _, data in theirs.edges(data=True):
        data["w"] = int(rng.integers(1, 4)) if weighted else 1
    # Tenths tie only up to rounding, so NetworkX is given whole numbers.
    unit, edges = 10 if weighted else 1, np.array(list(theirs.edges(data="w")), float)
    options = {"weight_is": "length" if weighted else None, "directed": directed}
    ours = graph.Graph(backend(edges / [1, 1, unit]), nodes=range(n), **options)

    def same(found, expected, scale=1):
        assert_allclose(
            backend.get(found), [scale * expected[v] for v in theirs], rtol=1e-10, atol=1e-12
        )

    same(graph.closeness_centrality(ours), nx.closeness_centrality(theirs, distance="w"), unit)
    same(graph.harmonic_centrality(ours), nx.harmonic_centrality(theirs, distance="w"), unit)
    back = theirs.reverse() if directed else theirs
    same(
        graph.closeness_centrality(ours, mode="out"),
        nx.closeness_centrality(back, distance="w"),
        unit,
    )
    distances = backend.get(graph.shortest_path_lengths(ours))
    assert_allclose(distances * unit, nx.floyd_warshall_numpy(theirs, weight="w"))
    for normalized in (True, False):
        options = {"normalized": normalized, "weight": "w"}
        same(
            graph.betweenness_centrality(ours, normalized),
            nx.betweenness_centrality(theirs, **options),
        )
        by_edge = nx.edge_betweenness_centrality(theirs, **options)
        found = backend.get(graph.edge_betweenness_centrality(ours, normalized))
        assert_allclose(found, [by_edge[edge] for edge in theirs.edges], atol=1e-12)
    if not weighted:
        same(graph.degree_centrality(ours), nx.degree_centrality(theirs))
        same(graph.degree(ours, "in"), theirs.in_degree if directed else theirs.degree)
    labels = backend.get(graph.connected_components(ours))
    assert_array_equal(
        labels[:, None] == labels, nx.floyd_warshall_numpy(theirs.to_undirected()) < np.inf
    )


@reference.cases("networks")
def test_published_networks(backend, case):
    edges = backend(reference.rows(case))
    expected = case["expected"]
    weighted = case["params"]["weighted"]
    far, close = (
        graph.Graph(edges, weight_is=kind if weighted else None) for kind in ("length", "strength")
    )
    assert_allclose(backend.get(graph.degree(close)), expected["degree"])
    assert_allclose(backend.get(graph.closeness_centrality(far)), expected["closeness"])
    assert_allclose(
        backend.get(graph.betweenness_centrality(far, False)), expected["betweenness"], atol=1e-10
    )
    assert_allclose(
        backend.get(graph.edge_betweenness_centrality(far, False)), expected["edge_betweenness"]
    )
    assert graph.modularity(close, expected["best_partition"]) == pytest.approx(
        expected["best_modularity"]
    )
    for seed in range(10):
        assert (
            graph.modularity(close, graph.communities(close, random_state=seed))
            > expected["best_modularity"] - 0.003
        )


def test_an_isolated_pair_does_not_rank_first():
    edges = [*((i, i + 1) for i in range(30)), (98, 99)]
    for centrality in (graph.closeness_centrality, graph.harmonic_centrality):
        assert centrality(edges).argsort()[:2].tolist() == [31, 32]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_tenths_tie(backend, dtype):
    edges = backend([[0, 1, 0.1], [1, 2, 0.2], [0, 2, 0.3]], dtype)
    assert_allclose(
        backend.get(graph.betweenness_centrality(edges, weight_is="length")), [0, 0.5, 0]
    )


def test_an_edge_too_short_to_show_in_a_sum(backend):
    edges = backend([[0, 1, 1e20], [1, 2, 1], [2, 3, 1]])
    assert_allclose(
        backend.get(graph.betweenness_centrality(edges, False, weight_is="length")), [0, 2, 2, 0]
    )


@pytest.mark.parametrize("weight_is", [None, "length"])
@pytest.mark.parametrize("tier", ["tuned", "portable"])
def test_counts_of_paths_do_not_overflow(weight_is, tier):
    """A chain of 330 bundles of 10 routes has 1e330 shortest paths."""
    hubs, routes = np.repeat(np.arange(330), 10), 331 + np.arange(3300)
    edges = np.c_[np.r_[hubs, routes], np.r_[routes, hubs + 1], np.ones(6600)]
    arcs = graph.Graph(edges, weight_is=weight_is).arcs()
    with covey.config(tier=tier):
        flow = covey.kernels.traverse(
            arcs, np.array([0]), covey.kernels.Wanted.NODE_FLOW, covey._backend.arrays.HOST
        )[0]
    assert_allclose(flow[1:331], 11 * np.arange(329, -1, -1), rtol=1e-9)
    assert_allclose(flow[331:], (1 + 11 * (329 - hubs)) / 10, rtol=1e-9)


def test_sampled_sources_estimate_the_whole():
    network = graph.Graph(nx.barabasi_albert_graph(300, 2, 0))
    for centrality in (
        graph.betweenness_centrality,
        graph.closeness_centrality,
        graph.harmonic_centrality,
    ):
        estimates = [centrality(network, n_sources=100, random_state=seed) for seed in range(60)]
        assert_allclose(np.mean(estimates, axis=0), centrality(network), rtol=0.05, atol=1e-3)


def test_threads_and_budget_change_no_bit():
    network, found = graph.Graph(nx.barabasi_albert_graph(700, 3, 0)), []
    for options in ({"threads": 1}, {"threads": 3}, {"memory": "1MB"}):
        with covey.config(**options):
            found.append(
                [graph.betweenness_centrality(network), graph.harmonic_centrality(network)]
            )
    assert_array_equal(found[1:], [found[0]] * 2)
