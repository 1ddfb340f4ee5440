"""Groups of nodes: components, and communities by Leiden's method."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from covey._backend.arrays import Array, HostArray, to_host
from covey._backend.labels import as_labels, by_size, encode_labels
from covey._backend.operations import owners
from covey._backend.parameters import as_amount, as_count
from covey._backend.progress import STARTS, report
from covey._estimator import random_generator
from covey.graph._graph import Graph, as_graph
from covey.kernels import community_level
from covey.kernels import connected_components as lowest_connected

_RUN = 512
_SMALL = 2000  # edges, up to which more starts and iterations cost little


def connected_components(G: Any, **options: Any) -> Array:
    """Each node's component, numbered from the largest down. Direction is ignored.

    Examples
    --------
    >>> connected_components([(0, 1), (2, 3), (3, 4)])
    array([1, 1, 0, 0, 0])
    """
    graph = as_graph(G, options)
    arcs = graph.arcs()
    tails = owners(arcs.starts)
    with (place := graph.place_for(1)).active():
        firsts = lowest_connected(
            len(graph), place.put(tails), place.put(arcs.heads.astype(np.int64))
        )
    return graph.home.put(by_size(to_host(firsts))[1])


def _level(graph: Graph, resolution: Any) -> Any:
    """The graph without direction, its weights adding up to 2, and each node's masses."""
    matrix = graph.strengths
    total = float(matrix.data.sum()) / (2 - graph.directed) or 1.0
    masses = np.column_stack([matrix.sum(axis=1), matrix.sum(axis=int(not graph.directed))])
    masses *= as_amount(resolution, "resolution") ** 0.5 / total / (2 - graph.directed)
    matrix = (matrix + matrix.T).tocsr() if graph.directed else matrix
    heads = matrix.indices.astype(np.int32, copy=False)
    return community_level(matrix.indptr.astype(np.int64), heads, matrix.data / total, masses)


def _quality(level: Any, labels: HostArray) -> float:
    inside = np.repeat(labels, np.diff(level.starts)) == labels[level.heads]
    outward, inward = (np.bincount(labels, own) for own in level.masses.T)
    return float(np.sum(level.weights, where=inside) / 2 - np.sum(outward * inward))


def modularity(G: Any, labels: Any, resolution: float = 1.0, **options: Any) -> float:
    """The share of the edges' strength that lies within communities, less what chance would give.

    `labels` has an entry for each node: in order, or as a dict by name. It may also be a list of
    sets of names. A directed graph is scored as by Leicht and Newman (2008).

    Examples
    --------
    >>> modularity([("a", "b"), ("c", "d")], [0, 0, 1, 1])
    0.5
    """
    graph = as_graph(G, options)
    if (
        isinstance(labels, list | tuple)
        and labels
        and all(isinstance(group, Set) for group in labels)
    ):
        if sum(map(len, labels)) != len(graph):
            raise ValueError("The sets must hold every node exactly once.")
        labels = {node: number for number, group in enumerate(labels) for node in group}
    if isinstance(labels, Mapping):
        labels = [labels.get(node) for node in graph.nodes.tolist()]
    _, codes = encode_labels(as_labels(labels), "labels")
    if len(codes) != len(graph):
        raise ValueError(
            f"The network has {len(graph)} nodes and labels has {len(codes)}: pass one for each."
        )
    return _quality(_level(graph, resolution), codes.astype(np.int32))


def communities(
    G: Any,
    resolution: float = 1.0,
    *,
    n_init: int | str = "auto",
    n_iterations: int | str = "auto",
    random_state: Any = 0,
    **options: Any,
) -> Array:
    """Each node's community, from the largest down, by Leiden's search for high `modularity`.

    Every community is connected. The search is sequential, and runs on the host.

    Parameters
    ----------
    resolution : float
        Higher gives more and smaller communities.
    n_init : int or "auto"
        Starts to try. "auto" is 1, but up to 12 on networks of under 1,000 edges.
    n_iterations : int or "auto"
        The most times to go on from the last result. "auto" is 2, and 10 up to 2,000 edges.
    random_state : int or NumPy generator

    Examples
    --------
    >>> communities([(0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (4, 5), (3, 5)])
    array([0, 0, 0, 1, 1, 1])
    """
    graph, rng = as_graph(G, options), random_generator(random_state)
    room = _SMALL // max(graph.n_edges, 1)
    starts = min(max(room, 1), 12) if n_init == "auto" else as_count(n_init, "n_init")
    rounds = (
        (10 if room else 2) if n_iterations == "auto" else as_count(n_iterations, "n_iterations")
    )
    level, found = _level(graph, resolution), []
    for start in range(starts):
        report(STARTS, start, starts)
        labels = np.arange(len(graph), dtype=np.uint32)
        for done in range(rounds):
            report("Finding communities", done, rounds)
            earlier, labels = labels, _leiden(level, labels.copy(), rng)
            if np.array_equal(labels, earlier):
                break
        found.append(labels)
    best = max(found, key=lambda labels: _quality(level, labels)) if starts > 1 else found[0]
    return graph.home.put(by_size(best.astype(np.int64))[1])


def _visiting_order(count: int, rng: np.random.Generator) -> HostArray:
    """Random, but a run of nodes at a time, whose edges then stay in the cache."""
    width = min(count, _RUN)
    runs = np.arange(-(-count // width) * width, dtype=np.uint32).reshape(-1, width)
    order = rng.permuted(rng.permutation(runs), axis=1)
    return order[order < count]


def _leiden(level: Any, labels: HostArray, rng: np.random.Generator) -> HostArray:
    """One iteration: move nodes, refine the communities into parts, merge each part, and repeat."""
    merged_into = np.arange(level.nodes, dtype=np.uint32)
    while True:
        order = _visiting_order(level.nodes, rng)
        level.move(labels, order)
        parts = level.refine(labels, order)
        if parts.max() + 1 == level.nodes:
            break
        homes = np.empty(parts.max() + 1, np.uint32)
        homes[parts] = np.cumsum(np.bincount(labels) > 0)[labels] - 1
        level, labels, merged_into = level.merged(parts), homes, parts[merged_into]
    # Parts are connected, and nearly always each is by now a community. If not, keep what hangs
    # together.
    tails = owners(level.starts)
    inside = labels[tails] == labels[level.heads]
    firsts = lowest_connected(level.nodes, tails[inside], level.heads[inside].astype(np.int64))
    return by_size(firsts[merged_into])[1].astype(np.uint32)
