"""The estimator for top-down clustering."""

from typing import Any, Self

import numpy as np

from covey._backend.arrays import Array, place_of
from covey._backend.parameters import check_choice
from covey._blocks import rowwise
from covey._estimator import checked_n_clusters, random_generator
from covey.cluster._bisecting import bisect, descend
from covey.cluster._by_neighbor import NeighborClusterer
from covey.cluster._centers import warn_of_empty_clusters
from covey.cluster._dendrogram import cut
from covey.cluster._diana import diana
from covey.kernels import symmetric


class DivisiveClustering(NeighborClusterer):
    """Hierarchical clustering from the top down.

    Parameters
    ----------
    n_clusters : int
    metric : str
    method : {"diana", "bisecting"}
        "diana" splits down to single rows, under any metric and with no n x n matrix, in at least
        quadratic time. A new row takes the label of the nearest training row, and the model refers
        to the training array. "bisecting" is bisecting k-means, for large Euclidean data. It stops
        at `n_clusters`, and a new row follows the splits down.
    random_state : int, numpy.random.Generator or None
        For "bisecting".
    p, metric_params, device
        As for `KMedoids`.

    Attributes
    ----------
    labels_ : array of shape (n,)
    n_clusters_ : int
    linkage_ : array of shape (n - 1, 4)
        The dendrogram in SciPy's format. Under "diana", a height is the diameter of the cluster
        that was split. Under "bisecting", it is the root of twice that cluster's SSE, and the rows
        of each final cluster are joined at height 0.
    divisive_coefficient_ : float or None
        Under "diana": one minus the mean, over the rows, of the diameter of the last cluster that
        held the row, as a share of the whole diameter. Near 1 means distinct clusters.

    Examples
    --------
    >>> model = DivisiveClustering(2).fit([[0], [1], [8], [10]])
    >>> model.labels_.tolist(), model.divisive_coefficient_
    ([0, 0, 1, 1], 0.85)
    """

    def __init__(
        self,
        n_clusters: int = 2,
        metric: str = "euclidean",
        method: str = "diana",
        *,
        random_state: Any = None,
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.method = method
        self.random_state = random_state
        self.p = p
        self.metric_params = metric_params
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        check_choice(self.method, "method", ("diana", "bisecting"))
        with self._training_rows(X) as rows:
            k, home = checked_n_clusters(self.n_clusters, len(rows)), place_of(X)
            coefficient, splits = None, None
            if self.method == "diana":
                merges, coefficient = diana(symmetric(rows))
                Z = merges.matrix()
                self._remember(rows, home, cut(Z, k))
            else:
                if rows.metric.name != "euclidean" or rows.metric.weights is not None:
                    raise ValueError(
                        "Bisecting k-means is Euclidean, without column weights. Scale the "
                        "columns, or use method='diana'."
                    )
                merges, splits, groups = bisect(
                    rows.squared(), k, random_generator(self.random_state)
                )
                Z, self.n_clusters_ = merges.matrix(), len(splits) + 1
                self._label_of = np.argsort(np.argsort(np.unique(groups, return_index=True)[1]))
                self.labels_, self._stored = home.put(self._label_of[groups]), None
            self.linkage_ = home.put(Z)
            self.divisive_coefficient_ = coefficient
            self._splits = splits
        warn_of_empty_clusters(self.n_clusters_, k)
        return self

    @rowwise
    def predict(self, X: Any) -> Array:
        """A label for each new row; see `method`. The clusters do not change."""
        self._check_fitted()
        if self._splits is None:
            return super().predict(X)
        with self._new_rows(X) as rows:
            return place_of(X).put(self._label_of[descend(rows.squared(), self._splits)])

    def _work(self, rows: int, fitting: bool) -> float:
        if self.method == "diana":
            return super()._work(rows, fitting)
        return rows * (1000 if fitting else 10)
