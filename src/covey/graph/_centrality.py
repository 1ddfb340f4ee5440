"""How central each node is. Definitions and scales are NetworkX's."""

from typing import Any

import numpy as np

from covey._backend.arrays import Array, HostArray, to_host
from covey._backend.labels import as_labels
from covey._backend.memory import check_result_fits
from covey._backend.parameters import as_count, check_choice
from covey._estimator import random_generator
from covey.graph._graph import Graph, as_graph
from covey.graph._sources import positions_of
from covey.kernels import Wanted, traverse


def degree(G: Any, mode: str = "all", **options: Any) -> Array:
    """Each node's number of edges, or in a weighted graph their total strength.

    In a directed graph, `mode` is "in", "out" or "all".

    Examples
    --------
    >>> degree([("a", "b"), ("a", "c")])
    array([2, 1, 1])
    """
    graph = as_graph(G, options)
    return graph.home.put(_degrees(graph, mode))


def _degrees(graph: Graph, mode: str) -> HostArray:
    check_choice(mode, "mode", ("all", "in", "out"))
    axes = {"all": (0, 1), "in": (0,), "out": (1,)}[mode if graph.directed else "out"]
    totals = np.sum([graph.strengths.sum(axis=axis) for axis in axes], axis=0)
    return totals if graph.weight_is else totals.astype(np.int64)


def degree_centrality(
    G: Any, normalized: bool = True, *, mode: str = "all", **options: Any
) -> Array:
    """`degree`, and if `normalized` over the number of other nodes."""
    graph = as_graph(G, options)
    return graph.home.put(_degrees(graph, mode) / max((len(graph) - 1) * bool(normalized), 1))


def shortest_path_lengths(G: Any, sources: Any = None, **options: Any) -> Array:
    """The distance from each of the nodes named in `sources`, or from all, to every node.

    Without weights it counts edges. It is infinity where there is no path.

    Examples
    --------
    >>> shortest_path_lengths([("a", "b"), ("b", "c")], ["b"], directed=True)
    array([[inf,  0.,  1.]])
    """
    graph = as_graph(G, options)
    starts = np.arange(len(graph))
    if sources is not None:
        starts = positions_of(
            as_labels([sources] if np.isscalar(sources) else sources), graph.nodes
        )
    place = graph.place_for(len(starts))
    what = f"A matrix of {len(starts):,} x {len(graph):,} distances"
    check_result_fits(place, 8 * len(starts) * len(graph), what, "Name fewer sources at a time.")
    with place.active():
        return graph.home.put(traverse(graph.arcs(), starts, Wanted.DISTANCES, place))


def _sources(graph: Graph, n_sources: int | None, random_state: Any) -> HostArray:
    if n_sources is None or as_count(n_sources, "n_sources") >= len(graph):
        return np.arange(len(graph))
    return np.sort(random_generator(random_state).choice(len(graph), n_sources, replace=False))


def _summed(graph: Graph, sources: HostArray, wanted: Wanted, reverse: bool = False) -> HostArray:
    with (place := graph.place_for(len(sources))).active():
        return to_host(traverse(graph.arcs(reverse), sources, wanted, place))


def nearness(
    graph: Graph, mode: str, n_sources: int | None, random_state: Any
) -> tuple[HostArray, HostArray]:
    """Closeness and normalised harmonic closeness, from one traversal."""
    check_choice(mode, "mode", ("in", "out"))
    sources = _sources(graph, n_sources, random_state)
    reached, distances, inverses = _summed(graph, sources, Wanted.NEARNESS, mode == "out")
    others = np.full(len(graph), len(sources))
    others[sources] = max(len(sources) - 1, 1)
    return reached / others * reached / np.where(
        distances > 0, distances, np.inf
    ), inverses / others


def closeness_centrality(
    G: Any, *, mode: str = "in", n_sources: int | None = None, random_state: Any = 0, **options: Any
) -> Array:
    """One over the mean distance from the nodes that can reach each node, times their share of all
    the others (Wasserman and Faust 1994). So a node in a small component scores low.

    Parameters
    ----------
    mode : {"in", "out"}
        In a directed graph: by the paths to a node, or from it.
    n_sources : int, optional
        Estimate from this many nodes, drawn by `random_state`.

    Examples
    --------
    >>> closeness_centrality([(0, 1), (1, 2), (8, 9)]).round(2)
    array([0.33, 0.5 , 0.33, 0.25, 0.25])
    """
    graph = as_graph(G, options)
    return graph.home.put(nearness(graph, mode, n_sources, random_state)[0])


def harmonic_centrality(
    G: Any,
    normalized: bool = False,
    *,
    mode: str = "in",
    n_sources: int | None = None,
    random_state: Any = 0,
    **options: Any,
) -> Array:
    """The sum, or if `normalized` the mean, of one over the distance from each other node.

    The other parameters are those of `closeness_centrality`.
    """
    graph = as_graph(G, options)
    means = nearness(graph, mode, n_sources, random_state)[1]
    return graph.home.put(means if normalized else means * (len(graph) - 1))


def _flow(graph: Graph, wanted: Wanted, n_sources: int | None, random_state: Any) -> HostArray:
    """Over all ordered pairs of nodes."""
    graph.refuse_zero_lengths("shortest paths could circle on it")
    sources = _sources(graph, n_sources, random_state)
    return _summed(graph, sources, wanted)[0] * (len(graph) / len(sources))


def betweenness_centrality(
    G: Any,
    normalized: bool = True,
    *,
    n_sources: int | None = None,
    random_state: Any = 0,
    **options: Any,
) -> Array:
    """The share of the shortest paths between two other nodes that pass through each node, summed
    over the pairs (Brandes 2001). Lengths that differ only by rounding are tied.

    Parameters
    ----------
    normalized : bool
        Divide by the number of pairs.
    n_sources : int, optional
        Estimate, without bias, from this many nodes, drawn by `random_state`. The exact time is
        nodes times edges.

    Examples
    --------
    >>> edges = [("a", "b", 0.1), ("b", "c", 0.2), ("a", "c", 0.3)]
    >>> betweenness_centrality(edges, weight_is="length")
    array([0. , 0.5, 0. ])
    """
    graph = as_graph(G, options)
    pairs = max((len(graph) - 1) * (len(graph) - 2), 1) if normalized else 2 - graph.directed
    return graph.home.put(_flow(graph, Wanted.NODE_FLOW, n_sources, random_state) / pairs)


def edge_betweenness_centrality(
    G: Any,
    normalized: bool = True,
    *,
    n_sources: int | None = None,
    random_state: Any = 0,
    **options: Any,
) -> Array:
    """`betweenness_centrality` for each row of `Graph.edges`: the edges as they were given.

    A repeated edge has the same score each time, and a loop has 0.
    """
    graph = as_graph(G, options)
    flows = np.append(_flow(graph, Wanted.ARC_FLOW, n_sources, random_state), 0)
    scores = flows[graph.arc_of_edges()] + (
        0 if graph.directed else flows[graph.arc_of_edges(True)]
    )
    return graph.home.put(
        scores / (max(len(graph) * (len(graph) - 1), 1) if normalized else 2 - graph.directed)
    )
