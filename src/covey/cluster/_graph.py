"""Clusters as the connected components of a neighbour graph."""

import math
from typing import Any, Self

from covey._backend.arrays import Array, blocks, place_of
from covey._backend.memory import rows_within_budget
from covey._backend.operations import count_labels, lookup, number_by_appearance
from covey._backend.parameters import as_amount, as_count, check_choice
from covey.cluster._by_neighbor import NeighborClusterer
from covey.kernels import Proximity, Rows, Screened, connected_components, neighbors


class GraphClustering(NeighborClusterer):
    """Rows belong together if a chain of neighbours joins them, whatever shape that makes.

    A new row takes the label of the nearest training row; under "radius", only if that is within
    `radius`, and otherwise -1. The model refers to the training array and does not copy it.

    Parameters
    ----------
    graph : {"mutual", "knn", "radius"}
        Two rows are neighbours if each is among the other's `n_neighbors` nearest; if either is; or
        if they are at most `radius` apart. One stray row can bridge two clusters, least easily
        under "mutual".
    n_neighbors : int
        With fewer other rows than this, all of them.
    radius : float
    min_cluster_size : int
        Smaller components are noise, labelled -1.
    metric, p, metric_params, device
        As for `KMedoids`.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Clusters are numbered by their first row.
    n_clusters_ : int

    Examples
    --------
    >>> GraphClustering("mutual", n_neighbors=1).fit_predict([[0], [1], [3], [9], [10]])
    array([0, 0, 1, 2, 2])
    """

    def __init__(
        self,
        graph: str = "mutual",
        *,
        n_neighbors: int = 10,
        radius: float = 1.0,
        min_cluster_size: int = 1,
        metric: str = "euclidean",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        self.graph = graph
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.min_cluster_size = min_cluster_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        check_choice(self.graph, "graph", ("mutual", "knn", "radius"))
        least = as_count(self.min_cluster_size, "min_cluster_size")
        with self._training_rows(X) as rows:
            n, reach = len(rows), math.inf
            if self.graph == "radius":
                reach = as_amount(self.radius, "radius")
                firsts = Proximity(rows).chains(reach, rows.place.full(n, True, rows.xp.bool))
            else:
                k = min(as_count(self.n_neighbors, "n_neighbors"), n - 1)
                firsts = _neighbor_components(rows, k, self.graph == "mutual")
            labels = number_by_appearance(firsts, count_labels(firsts, n) >= least)
            self._remember(rows, place_of(X), labels, reach=reach)
        return self


def _neighbor_components(rows: Rows, k: int, mutual: bool) -> Array:
    place, xp, n = rows.place, rows.xp, len(rows)
    firsts = place.arange(n)
    if k == 0:
        return firsts
    distances, others = neighbors(rows, Screened(rows.as_points()), k, xp.float64, True)
    last_distance, last_row = (xp.asarray(table[:, -1], copy=True) for table in (distances, others))
    for block in blocks(n, rows_within_budget(place, 80 * k, n)):
        own = xp.broadcast_to(
            place.arange(block.start, block.stop)[:, None], (block.stop - block.start, k)
        )
        own, other, distance = (
            xp.reshape(a, (-1,)) for a in (own, others[block, :], distances[block, :])
        )
        if mutual and not rows.metric.precomputed:  # a matrix may be symmetric only up to rounding
            (half,) = xp.nonzero(own < other)  # each such pair is listed twice
            own, other, distance = (lookup(a, half) for a in (own, other, distance))
        if mutual:
            # A row is on another's list if it comes no later than the last one there.
            limit = lookup(last_distance, other)
            listed = (distance < limit) | ((distance == limit) & (own <= lookup(last_row, other)))
            own, other = own[listed], other[listed]
        firsts = lookup(connected_components(n, lookup(firsts, own), lookup(firsts, other)), firsts)
    return firsts
