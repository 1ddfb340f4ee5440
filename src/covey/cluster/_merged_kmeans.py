"""Many small k-means clusters, merged by a linkage."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from covey._backend.arrays import Array, place_of, to_host
from covey._backend.operations import count_labels
from covey._backend.parameters import as_count, check_choice
from covey._blocks import Block, LocalDataset, rowwise
from covey._estimator import DistanceEstimator, checked_n_clusters
from covey.cluster._centers import warn_of_empty_clusters
from covey.cluster._dendrogram import cut
from covey.cluster._kmeans import KMeans
from covey.cluster._linkage import LINKAGES, agglomerate
from covey.kernels import Assigner, Rows


class MergedKMeans(ClusterMixin, DistanceEstimator):
    """Clusters of any shape among millions of rows: k-means covers the data with small clusters,
    and a linkage merges their centres. A row takes the label of its nearest small cluster.

    Parameters
    ----------
    n_clusters : int
    n_subclusters : int or None
        By default 6 times the root of the number of rows, up to 1,000; but at least 10 for each
        cluster. They must be small beside the gaps between the clusters.
    linkage : str
        Any that `linkage` takes. "single" follows shapes; "ward", "average" and "centroid" count
        each small cluster by its size.
    max_iter : int
        For k-means, which need not converge here.
    random_state, device
        As for `KMeans`.

    Attributes
    ----------
    labels_ : array of shape (n,)
    subcluster_centers_ : array of shape (n_subclusters, d)
    subcluster_labels_ : array of shape (n_subclusters,)
        The cluster that each small cluster went into.
    linkage_ : array of shape (n_subclusters - 1, 4)
        Their dendrogram.
    n_iter_ : int

    Examples
    --------
    >>> line = [[x, 0] for x in range(100)] + [[x, 20] for x in range(100)]
    >>> labels = MergedKMeans(2, random_state=0).fit_predict(line)
    >>> len(set(labels[:100])), len(set(labels))
    (1, 2)
    """

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        n_subclusters: int | None = None,
        linkage: str = "single",
        max_iter: int = 10,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_subclusters = n_subclusters
        self.linkage = linkage
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        check_choice(self.linkage, "linkage", LINKAGES)
        with self._training_rows(X) as rows:
            n, home = len(rows), place_of(X)
            k = checked_n_clusters(self.n_clusters, n)
            pieces = min(n, max(10 * k, min(6 * math.isqrt(n), 1000)))
            if self.n_subclusters is not None:
                pieces = checked_n_clusters(
                    as_count(self.n_subclusters, "n_subclusters", k), n, "n_subclusters"
                )
            cover = KMeans(
                pieces,
                init="k-means||",
                max_iter=self.max_iter,
                tol=0,
                random_state=self.random_state,
            )
            data = LocalDataset.of(rows.squared())
            small = cover._best_means(data)
            labels = data.collect(Block.labels, small.centers)
            sizes = to_host(count_labels(labels, pieces))
            (filled,) = np.nonzero(sizes)
            centers = Rows(small.centers, rows.metric)[filled]
            Z = agglomerate(centers, self.linkage, sizes[filled])
            merged = np.zeros(pieces, np.int64)
            merged[filled] = cut(Z, min(k, len(filled)))
            self.labels_ = home.put(rows.xp.take(rows.place.put(merged), labels))
            self.subcluster_centers_ = home.put(centers.values)
            self.subcluster_labels_ = home.put(merged[filled])
            self.linkage_, self.n_iter_ = home.put(Z), small.iterations
        warn_of_empty_clusters(len(filled), k)
        return self

    @rowwise
    def predict(self, X: Any) -> Array:
        """The label of the nearest small cluster."""
        with self._new_rows(X) as rows:
            centers = Rows(rows.place.put(self.subcluster_centers_), rows.metric)
            nearest = Assigner(rows, once=True).labels(centers)
            return place_of(X).put(rows.xp.take(rows.place.put(self.subcluster_labels_), nearest))

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * 1000 * (15 if fitting else 1)
