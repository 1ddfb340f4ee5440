"""Anomalies by how they sit in a k-means clustering."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import (
    Array,
    HostArray,
    Place,
    blocks,
    count_labels,
    group_minima,
    to_host,
)
from covey._backend.labels import members_by_label
from covey._backend.memory import rows_within_budget
from covey._backend.validation import as_amount, as_count, check_choice
from covey._estimator import checked_n_clusters, random_generator
from covey.cluster import FuzzyCMeans, KMeans
from covey.cluster._fuzzy import map_memberships
from covey.kernels import Assigner, Rows, distances_to
from covey.outliers._detector import Detector

_STARTS, _REFITS = 3, 5


class _ClusterDetector(Detector):
    n_clusters: int
    cluster_centers_: Array

    def _cluster(
        self, rows: Rows, k: int, rng: np.random.Generator
    ) -> tuple[Rows, HostArray, HostArray]:
        """The centres, each row's label, and the clusters' sizes."""
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = KMeans(k, n_init=_STARTS, random_state=rng).fit(rows.values)
        sizes = to_host(count_labels(model.labels_, k))
        return Rows(model.cluster_centers_, rows.metric), to_host(model.labels_), sizes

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

    def _fit_scores(self, rows: Rows, home: Place) -> Array:
        check_choice(self.method, "method", ("relative", "distance", "membership"))
        k = checked_n_clusters(self.n_clusters, len(rows))
        least = _least_size(self.min_cluster_size, "min_cluster_size", len(rows), k)
        centers, ordinary = self._sound_centers(rows, k, least)
        if self.method == "membership":
            if len(centers) < 2:
                raise ValueError(
                    f"method='membership' needs 2 clusters of at least {least} rows, and "
                    f"n_clusters={k} gave 1 from n_samples={len(rows)}. Use method='relative'."
                )
            fuzzy = FuzzyCMeans(len(centers), self.m, centers.values).fit(ordinary.values)
            centers = Rows(fuzzy.cluster_centers_, rows.metric)
        self.cluster_centers_ = home.put(centers.values)
        distances, labels = self._nearest(ordinary, centers)
        self._spreads = _median_distances(to_host(distances), to_host(labels), len(centers))
        return self._scores(rows)

    def _sound_centers(self, rows: Rows, k: int, least: int) -> tuple[Rows, Rows]:
        """The centres of clusters that are large enough, and the rows that they were fitted to."""
        rng, floor = random_generator(self.random_state), max(k, math.ceil(0.8 * len(rows)))
        for attempt in range(_REFITS):
            centers, labels, sizes = self._cluster(rows, k, rng)
            large = sizes >= min(least, sizes.max())
            if attempt == _REFITS - 1 or not floor <= sizes[large].sum() < len(rows):
                break
            rows = rows[np.flatnonzero(large[labels])]
        return centers[np.flatnonzero(large)], rows[np.flatnonzero(large[labels])]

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

    def _fit_scores(self, rows: Rows, home: Place) -> Array:
        k = checked_n_clusters(self.n_clusters, len(rows))
        least = _least_size(self.min_size, "min_size", len(rows), k)
        centers, labels, sizes = self._cluster(rows, k, random_generator(self.random_state))
        large = sizes >= min(least, sizes.max())
        distances, nearest = self._nearest(rows, centers)
        radii = -to_host(group_minima(nearest, -distances, k))
        self._all_centers, self._radii = to_host(centers.values), np.where(large, radii, -np.inf)
        self.cluster_centers_ = home.put(centers[np.flatnonzero(large)].values)
        self.cluster_labels_, self.cluster_sizes_ = home.put(labels), home.put(sizes)
        return self._scores(rows)

    def _scores(self, rows: Rows) -> Array:
        place, xp = rows.place, rows.xp
        distances, nearest = self._nearest(rows, Rows(place.put(self._all_centers), rows.metric))
        beyond = distances - xp.take(place.put(self._radii), nearest)
        return xp.where(beyond <= 0, beyond, self._nearest(rows, self._centers(rows))[0])
