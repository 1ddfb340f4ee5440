"""Anomalies by how they sit in a k-means clustering."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import Array, HostArray, blocks, to_host
from covey._backend.labels import members_by_label
from covey._backend.memory import rows_within_budget
from covey._backend.operations import group_minima
from covey._backend.parameters import as_amount, as_count, check_choice
from covey._blocks import Block, Dataset, dataset_of
from covey._estimator import checked_n_clusters, random_generator
from covey.cluster import FuzzyCMeans, KMeans
from covey.cluster._fuzzy import map_memberships
from covey.kernels import Assigner, Metric, Rows, distances_to
from covey.outliers._detector import Detector

_STARTS, _REFITS = 3, 5


class _Clustering(NamedTuple):
    centers: HostArray
    labels: HostArray
    distances: HostArray
    sizes: HostArray  # among the rows that have weight


def _to_nearest(block: Block, centers: Array) -> tuple[Array, Array]:
    labels = block.labels(centers)
    return labels, block.place.xp.sqrt(distances_to(block.rows, block.points(centers), labels))


def _around(data: Dataset, centers: Array) -> _Clustering:
    labels, distances = map(to_host, data.collect(_to_nearest, data.place.put(centers)))
    sizes = np.bincount(labels, data.weights, centers.shape[0]).astype(np.int64)
    return _Clustering(to_host(centers), labels, distances, sizes)


def _cluster(data: Dataset, k: int, rng: np.random.Generator) -> _Clustering:
    return _around(data, KMeans(k, n_init=_STARTS, random_state=rng)._best_means(data).centers)


class _ClusterDetector(Detector):
    n_clusters: int
    cluster_centers_: Array

    def _working_metric(self, metric: Metric) -> Metric:
        return Metric("sqeuclidean", metric.columns)

    def _least_rows(self) -> int | None:
        return 16 * as_count(self.n_clusters, "n_clusters")

    def _block_scores(self, block: Block) -> Array:
        return self._scores(Rows(block.values, Metric("euclidean", block.metric.columns)))

    def _training_scores(self, data: Dataset) -> Array:
        return data.home.put(data.collect(self._block_scores))

    def _centers(self, rows: Rows) -> Rows:
        return Rows(rows.place.put(self.cluster_centers_), rows.metric)

    def _nearest(self, rows: Rows, centers: Rows) -> tuple[Array, Array]:
        labels = Assigner(rows, once=True).labels(centers)
        return distances_to(rows, centers, labels), labels

    def _references(self, rows: Rows) -> Iterator[tuple[slice, Rows, Array]]:
        centers = self._centers(rows)
        for block in blocks(
            len(rows), rows_within_budget(rows.place, 48 * rows.columns, len(rows))
        ):
            yield block, centers, Assigner(rows[block], once=True).labels(centers)[:, None]

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * as_count(self.n_clusters, "n_clusters") * (100 if fitting else 1)


def _least_size(size: Any, name: str, rows: int, k: int) -> int:
    """By default a tenth of the mean cluster size, and at least 3."""
    if size is None:
        return max(3, math.ceil(rows / (10 * k)))
    if isinstance(size, float) and 0 < size < 1:
        return math.ceil(size * rows)
    return as_count(size, f"{name}, unless a share under 1,")


class ClusterOutliers(_ClusterDetector):
    """Rows that fit no cluster well.

    k-means gladly gives an extreme row a centre of its own, at distance 0. So clusters under
    `min_cluster_size` are set aside and the rest is clustered again, before all rows are scored.

    Parameters
    ----------
    n_clusters : int
    method : {"relative", "distance", "membership"}
        The distance to the nearest centre over that cluster's median distance, which allows for
        clusters of unlike spread; the plain distance; or one minus the greatest fuzzy membership,
        which also flags rows between clusters.
    min_cluster_size : int, float or None
        A count, or a share of the rows. By default a tenth of the mean size, and at least 3.
    m : float
        The fuzzifier, for "membership".
    contamination, threshold
        As for `KNNOutliers`.
    random_state, device
        As for `covey.cluster.KMeans`.

    Attributes
    ----------
    outlier_scores_, threshold_, labels_
        As for `KNNOutliers`.
    cluster_centers_ : array

    Examples
    --------
    >>> X = [[0], [1], [2], [10], [11], [12], [500]]
    >>> ClusterOutliers(2, method="distance", random_state=0).fit(X).outlier_scores_
    array([  1.,   0.,   1.,   1.,   0.,   1., 489.])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        method: str = "relative",
        min_cluster_size: int | float | None = None,
        m: float = 2.0,
        contamination: float = 0.1,
        threshold: float | None = None,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.min_cluster_size = min_cluster_size
        self.m = m
        self.contamination = contamination
        self.threshold = threshold
        self.random_state = random_state
        self.device = device

    def _fit_scores(self, data: Dataset) -> Array:
        check_choice(self.method, "method", ("relative", "distance", "membership"))
        k = checked_n_clusters(self.n_clusters, len(data))
        least = _least_size(self.min_cluster_size, "min_cluster_size", len(data), k)
        centers, ordinary = self._sound_centers(data, k, least)
        if self.method == "membership":
            if len(centers) < 2:
                raise ValueError(
                    f"method='membership' needs 2 clusters of at least {least} rows, and "
                    f"n_clusters={k} gave 1 from n_samples={len(data)}. Use method='relative'."
                )
            centers, _, _ = FuzzyCMeans(len(centers), self.m, centers)._best_centers(ordinary)
        self.cluster_centers_, found = data.home.put(centers), _around(ordinary, centers)
        counted = slice(None) if ordinary.weights is None else ordinary.weights > 0
        self._spreads = _median_distances(
            found.distances[counted], found.labels[counted], centers.shape[0]
        )
        return self._training_scores(data)

    def _sound_centers(self, data: Dataset, k: int, least: int) -> tuple[HostArray, Dataset]:
        """The centres of clusters that are large enough, and the rows with a weight of 1 for those
        that they were fitted to and 0 for the others."""
        rng, floor = random_generator(self.random_state), max(k, math.ceil(0.8 * len(data)))
        for _ in range(_REFITS):
            centers, labels, _, sizes = _cluster(data, k, rng)
            large = sizes >= min(least, sizes.max())
            if sizes[large].sum() == sizes.sum():
                break
            weights = large[labels] * (1.0 if data.weights is None else data.weights)
            data = dataset_of(
                data.values, data.metric, data.place, weights, None, self._least_rows()
            )
            if sizes[large].sum() < floor:
                break
        return centers[large], data

    def _scores(self, rows: Rows) -> Array:
        if self.method == "membership":
            centers = self._centers(rows).values
            weakness = map_memberships(
                rows.squared(), centers, self.m, lambda _, u, __: 1 - rows.xp.max(u, axis=0)
            )
            return rows.xp.concat(weakness)
        distances, labels = self._nearest(rows, self._centers(rows))
        if self.method == "distance":
            return distances
        return distances / rows.xp.take(rows.place.put(self._spreads), labels)


def _median_distances(distances: HostArray, labels: HostArray, k: int) -> HostArray:
    """Where most of a cluster lies on its centre, that of all rows that are off theirs."""
    medians = np.zeros(k)
    for label, members in enumerate(members_by_label(labels)):
        medians[label] = np.median(distances[members]) if len(members) else 0
    fallback = np.median(distances[distances > 0]) if distances.any() else 1.0
    return np.where(medians > 0, medians, fallback)


class SmallClusterOutliers(_ClusterDetector):
    """Small clusters that lie far from all large ones: anomalies that come in groups.

    A row outside the large clusters scores its distance to the nearest large cluster's centre. A
    member scores at most 0: minus how far it lies inside its cluster's radius. A new row is a
    member if its nearest centre is a large cluster's, and it is within that cluster's radius.

    Parameters
    ----------
    n_clusters : int
        Ask for more than the data has, so that stray groups get clusters of their own.
    min_size : int, float or None
        Clusters of fewer rows, or of a smaller share, are small. By default a tenth of the mean
        size, and at least 3.
    min_distance : float or None
        Flag the scores above this: the rows of small clusters this far from all large ones.
    contamination : float
        Without `min_distance`, flag this share of the training rows: those of small clusters first.
    random_state, device
        As for `covey.cluster.KMeans`.

    Attributes
    ----------
    outlier_scores_, threshold_, labels_
        As for `KNNOutliers`.
    cluster_centers_ : array
        Those of the large clusters.
    cluster_labels_, cluster_sizes_ : arrays
        The whole clustering.

    Examples
    --------
    >>> X = [[0], [1], [2], [3], [4], [50], [51]]
    >>> SmallClusterOutliers(2, min_size=3, min_distance=10, random_state=0).fit_predict(X)
    array([ 1,  1,  1,  1,  1, -1, -1])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        min_size: int | float | None = None,
        min_distance: float | None = None,
        contamination: float = 0.1,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.min_size = min_size
        self.min_distance = min_distance
        self.contamination = contamination
        self.random_state = random_state
        self.device = device

    def _given_threshold(self) -> float | None:
        return None if self.min_distance is None else as_amount(self.min_distance, "min_distance")

    def _fit_scores(self, data: Dataset) -> Array:
        k, home = checked_n_clusters(self.n_clusters, len(data)), data.home
        least = _least_size(self.min_size, "min_size", len(data), k)
        centers, labels, distances, sizes = _cluster(data, k, random_generator(self.random_state))
        large, radii = sizes >= min(least, sizes.max()), -group_minima(labels, -distances, k)
        self._all_centers, self._radii = centers, np.where(large, radii, -np.inf)
        self.cluster_centers_ = home.put(centers[large])
        self.cluster_labels_, self.cluster_sizes_ = home.put(labels), home.put(sizes)
        return self._training_scores(data)

    def _scores(self, rows: Rows) -> Array:
        place, xp = rows.place, rows.xp
        distances, nearest = self._nearest(rows, Rows(place.put(self._all_centers), rows.metric))
        beyond = distances - xp.take(place.put(self._radii), nearest)
        return xp.where(beyond <= 0, beyond, self._nearest(rows, self._centers(rows))[0])
