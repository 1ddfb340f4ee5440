"""The rows for networks. The peers' graphs are built beforehand, and covey's is timed."""

from functools import cache

import numpy as np


@cache
def attached(n, m):
    """Barabasi-Albert."""
    import random

    import igraph

    random.seed(0)
    return np.array(igraph.Graph.Barabasi(n, m).get_edgelist())


@cache
def planted(n, m, size=500):
    """About `m` edges, four fifths of them within groups of `size` nodes."""
    rng = np.random.default_rng(0)
    tails = rng.integers(n, size=m)
    heads = np.where(
        rng.random(m) < 0.8,
        tails // size * size + rng.integers(size, size=m),
        rng.integers(n, size=m),
    )
    keys = np.unique((np.minimum(tails, heads) * n + np.maximum(tails, heads))[tails != heads])
    return rng.permutation(n)[np.column_stack(np.divmod(keys, n))]


def lengths(edges):
    return np.random.default_rng(0).uniform(1, 10, len(edges))


@cache
def in_igraph(make, *shape):
    import igraph

    return igraph.Graph(edges=make(*shape))


@cache
def in_rustworkx(make, *shape):
    import rustworkx

    graph, edges = rustworkx.PyGraph(), make(*shape)
    graph.extend_from_weighted_edge_list(
        list(zip(*edges.T.tolist(), lengths(edges).tolist(), strict=True))
    )
    return graph


def centrality(name, weighted=False):
    """covey's call and its peers', on ``(make, *shape)``."""

    def ours(make, *shape):
        from covey import graph

        edges = np.c_[make(*shape), lengths(make(*shape))] if weighted else make(*shape)
        options = {"normalized": False} if name == "betweenness" else {}
        return getattr(graph, f"{name}_centrality")(
            edges, weight_is="length" if weighted else None, **options
        )

    def by_igraph(make, *shape):
        weights = lengths(make(*shape)) if weighted else None
        return np.array(getattr(in_igraph(make, *shape), name)(weights=weights))

    def by_rustworkx(*network):
        import rustworkx

        options = {"normalized": False} if name == "betweenness" else {}
        found = getattr(rustworkx, f"{name}_centrality")(in_rustworkx(*network), **options)
        return np.array(list(found.values()))

    return ours, {"igraph": by_igraph} | ({} if weighted else {"rustworkx": by_rustworkx})


def leiden(make, *shape):
    from covey import graph

    return make(*shape), graph.communities(make(*shape))


def igraph_leiden(*network):
    return in_igraph(*network).community_leiden("modularity").membership


def modularities(ours, theirs):
    from covey import graph

    edges, labels = ours
    return "modularity {:.4f} to {:.4f}".format(
        *(graph.modularity(edges, v) for v in (labels, theirs))
    )


def ten_million_edges():
    from covey import graph

    network = graph.Graph(planted.__wrapped__(1_000_000, 10_000_000))
    graph.degree(network)
    graph.communities(network)
    graph.betweenness_centrality(network, n_sources=64)
