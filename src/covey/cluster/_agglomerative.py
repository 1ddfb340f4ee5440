"""The estimator for agglomerative clustering."""

import math
from typing import Any, Self

from covey._backend.arrays import place_of
from covey._backend.parameters import as_amount
from covey._estimator import checked_n_clusters
from covey.cluster._by_neighbor import NeighborClusterer
from covey.cluster._dendrogram import cut
from covey.cluster._linkage import agglomerate


class AgglomerativeClustering(NeighborClusterer):
    """`linkage`, and then `cut`.

    A new row takes the label of the nearest training row. The model refers to the training array
    and does not copy it.

    Parameters
    ----------
    n_clusters : int or None
    metric : str
    linkage : {"ward", "single", "complete", "average", "weighted", "centroid", "median"}
    distance_threshold : float or None
        With ``n_clusters=None``, merge only below this height.
    p, metric_params, device
        As for `KMedoids`.

    Attributes
    ----------
    labels_ : array of shape (n,)
    n_clusters_ : int
    linkage_ : array of shape (n - 1, 4)
        The whole dendrogram in SciPy's format: `cut` it again without fitting again.
    children_, distances_ : arrays
        Its merged clusters and its heights, as scikit-learn names them.

    Examples
    --------
    >>> AgglomerativeClustering(2).fit([[0], [1], [8], [10]]).predict([[2], [7]])
    array([0, 1])
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        metric: str = "euclidean",
        linkage: str = "ward",
        *,
        distance_threshold: float | None = None,
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.p = p
        self.metric_params = metric_params
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                "Give either n_clusters or distance_threshold, and None for the other."
            )
        with self._training_rows(X) as rows:
            k = height = None
            if self.distance_threshold is None:
                k = checked_n_clusters(self.n_clusters, len(rows))
            else:
                height = math.nextafter(as_amount(self.distance_threshold, "distance_threshold"), 0)
            Z, home = agglomerate(rows, self.linkage), place_of(X)
            self._remember(rows, home, cut(Z, k, height=height))
            self.linkage_, self.distances_ = home.put(Z), home.put(Z[:, 2])
            self.children_ = home.put(Z[:, :2].astype("int64"))
        return self
