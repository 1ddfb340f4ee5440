"""Central nodes and communities of a network.

Every function takes a `Graph`, or anything that `Graph` takes followed by its options. Results are
arrays in the order of `Graph.nodes`.
"""

from covey.graph._centrality import (
    betweenness_centrality,
    closeness_centrality,
    degree,
    degree_centrality,
    edge_betweenness_centrality,
    harmonic_centrality,
    shortest_path_lengths,
)
from covey.graph._communities import communities, connected_components, modularity
from covey.graph._graph import Graph

__all__ = [
    "Graph",
    "betweenness_centrality",
    "closeness_centrality",
    "communities",
    "connected_components",
    "degree",
    "degree_centrality",
    "edge_betweenness_centrality",
    "harmonic_centrality",
    "modularity",
    "shortest_path_lengths",
]
