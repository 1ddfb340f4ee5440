"""Anomalies by their nearest neighbours.

A row that is at distance 0 from a training row is taken to be that row, and that one neighbour is
left out. So training rows get the same score from `fit` and from `outlier_score`.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from covey._backend.arrays import (
    HOST,
    Array,
    HostArray,
    Place,
    blocks,
    namespace,
    place_of,
    to_host,
)
from covey._backend.memory import budget, rows_within_budget
from covey._backend.operations import lookup, row_means, set_rows
from covey._backend.parameters import as_count, check_choice
from covey._blocks import Dataset, StoredRows
from covey.kernels import Rows, check_k, without_self
from covey.outliers._detector import Detector


class _NeighborDetector(Detector):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        contamination: float = 0.1,
        threshold: float | None = None,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.contamination = contamination
        self.threshold = threshold
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.device = device

    def _checked_k(self, rows: int) -> int:
        return check_k(self.n_neighbors, "n_neighbors", rows, exclude_self=True)

    def _score(self, distances: Array, indices: Array) -> Array:
        """From some rows' nearest other rows."""
        raise NotImplementedError

    def _fit_scores(self, data: Dataset) -> Array:
        self.n_neighbors_, self._stored = self._checked_k(len(data)), StoredRows.of(data)
        return self._training_scores(data)

    def _training_scores(self, data: Dataset) -> Array:
        return self._of_training_rows(data.place, data.home, self._score)

    def _of_training_rows(
        self, place: Place, home: Place, use: Callable[[Array, Array], Any]
    ) -> Any:
        """A row is left out by its number: a diagonal may hold rounding, and rows with gaps can be
        at 0 from others."""
        stored, k, float64 = self._stored, self.n_neighbors_, place.xp.float64
        return stored.for_each(
            place, home, 64 * k, lambda rows, first: use(*stored.nearest(rows, k, float64, first))
        )

    def _neighborhoods(self, rows: Rows, columns: int = 1) -> Iterator[tuple[slice, Array, Array]]:
        """Each block's distances and neighbours. `columns` numbers per neighbour must fit."""
        place, xp, k = rows.place, rows.xp, self.n_neighbors_
        for block in blocks(
            len(rows), rows_within_budget(place, (48 + 40 * columns) * k, len(rows))
        ):
            distances, indices = self._stored.nearest(rows[block], k + 1, xp.float64)
            if rows.values is self._stored.values:
                own = place.arange(block.start, block.stop)
            else:
                own = xp.where(distances[:, 0] == 0, indices[:, 0], -1)
            yield block, *without_self(own, distances, indices)

    def _scores(self, rows: Rows) -> Array:
        return rows.xp.concat([self._score(*found) for _, *found in self._neighborhoods(rows)])

    def _references(self, rows: Rows) -> Iterator[tuple[slice, Rows, Array]]:
        place, xp, stored = rows.place, rows.xp, self._stored.at(rows.place)
        for block, _, ids in self._neighborhoods(rows, 2 * rows.columns):
            points = stored.take(to_host(ids).reshape(-1))
            yield block, points, xp.reshape(place.arange(len(points)), ids.shape)

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * (rows if fitting else self._stored.values.shape[0])


class KNNOutliers(_NeighborDetector):
    """Rows that are far from their k nearest neighbours (Ramaswamy, Rastogi and Shim 2000).

    The model refers to the training array and does not copy it.

    Parameters
    ----------
    n_neighbors : int
        A group of more anomalies than this hides itself.
    method : {"kth", "mean"}
        Score by the distance to the k-th neighbour, or by the mean distance to the k nearest.
    contamination : float
        The share of training rows to flag; fewer if scores tie at the threshold.
    threshold : float or None
        Or flag the scores above this.
    metric, p, metric_params, device
        As for `covey.neighbors.NearestNeighbors`.

    Attributes
    ----------
    outlier_scores_ : float64 array of shape (n,)
        Higher is more anomalous. A row is not its own neighbour.
    threshold_ : float
    labels_ : array of shape (n,)
        -1 for outliers, and 1 for the others.

    Examples
    --------
    >>> model = KNNOutliers(1, threshold=5).fit([[0, 0], [1, 0], [2, 0], [2, 48]])
    >>> model.outlier_scores_, model.predict([[1, 3], [9, 0]]), model.explain([[2, 48]])
    (array([ 1.,  1.,  1., 48.]), array([ 1, -1]), array([[0., 1.]]))
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        method: str = "kth",
        contamination: float = 0.1,
        threshold: float | None = None,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(
            n_neighbors,
            contamination=contamination,
            threshold=threshold,
            metric=metric,
            p=p,
            metric_params=metric_params,
            device=device,
        )
        self.method = method

    def _fit_scores(self, data: Dataset) -> Array:
        check_choice(self.method, "method", ("kth", "mean"))
        return super()._fit_scores(data)

    def _score(self, distances: Array, indices: Array) -> Array:
        xp = namespace(distances)
        return xp.max(distances, axis=1) if self.method == "kth" else row_means(distances)


class DensityOutliers(_NeighborDetector):
    """Rows in sparse regions. Density is one over the mean distance to the k nearest neighbours,
    and the score is its reciprocal: that mean distance.

    Parameters and attributes are as for `KNNOutliers`, and `density_` holds the training rows'
    densities. A row with k copies has an infinite one.

    Examples
    --------
    >>> DensityOutliers(2).fit([[0], [1], [3]]).density_.round(2)
    array([0.5 , 0.67, 0.4 ])
    """

    def _training_scores(self, data: Dataset) -> Array:
        def with_density(distances: Array, indices: Array) -> tuple[Array, Array]:
            xp, scores = namespace(distances), self._score(distances, indices)
            return scores, xp.where(scores > 0, 1 / xp.where(scores > 0, scores, 1.0), xp.inf)

        scores, self.density_ = self._of_training_rows(data.place, data.home, with_density)
        return scores

    def _score(self, distances: Array, indices: Array) -> Array:
        return row_means(distances)


class LocalOutlierFactor(_NeighborDetector):
    """Rows that are in a sparser place than their neighbours are (Breunig et al. 2000).

    About 1 is ordinary. Unlike the other scores, it allows for clusters of unlike density.
    Parameters and attributes are as for `KNNOutliers`.

    A row with k copies would have an infinite density, and give its neighbours infinite scores. As
    the paper suggests, its k-distance is then taken among distinct rows.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit([[0], [1], [2], [3], [10]]).outlier_scores_.round(2)
    array([1., 1., 1., 1., 5.])
    """

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        contamination: float = 0.1,
        threshold: float | None = None,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(
            n_neighbors,
            contamination=contamination,
            threshold=threshold,
            metric=metric,
            p=p,
            metric_params=metric_params,
            device=device,
        )

    def _checked_k(self, rows: int) -> int:
        """The default is more than a small data set has, so all other rows may stand in for it."""
        if 1 < rows <= as_count(self.n_neighbors, "n_neighbors"):
            message = f"n_neighbors={self.n_neighbors} is more than the {rows - 1} other rows."
            warnings.warn(f"{message} All of those are used.", stacklevel=4)
            return rows - 1
        return super()._checked_k(rows)

    def _training_scores(self, data: Dataset) -> Array:
        count, k, home = len(data), self.n_neighbors_, data.home
        # Every row's neighbours are needed twice more, so they wait where there is room.
        place = data.place if 32 * k * count <= budget(data.place) else HOST
        distances, indices = self._of_training_rows(data.place, place, lambda *found: found)

        def for_each_row(work: Callable[[Array, Array], Array]) -> Array:
            results = self._stored.results(place)
            for block in blocks(count, (1 << (16 if place is HOST else 24)) // k):
                results.write(block.start, work(distances[block, :], indices[block, :]))
            return results.whole()

        radii = for_each_row(lambda own, _: place.xp.max(own, axis=1))
        if place.xp.any(radii == 0):
            nearest = to_host(distances[:, 0]), to_host(indices[:, 0])
            self._widen_among_copies(data.place, radii, *nearest)
        spacing = for_each_row(lambda own, ids: _mean_reach(own, ids, radii))
        self._radii, self._spacing = home.put(radii), home.put(spacing)
        return home.put(for_each_row(lambda own, ids: _factors(own, ids, radii, spacing)))

    def _widen_among_copies(
        self, place: Place, radii: Array, gaps: HostArray, nearest: HostArray
    ) -> None:
        """Give each row whose radius is 0 the distance to its k-th nearest distinct row."""
        numbers, (crowded,) = np.arange(len(gaps)), np.nonzero(to_host(radii == 0))
        firsts = np.where(gaps == 0, np.minimum(nearest, numbers), numbers)
        leaders, leader_of = np.unique(firsts[crowded], return_inverse=True)
        distinct = self._stored.among(np.flatnonzero(firsts == numbers), place)
        queries, k = self._stored.at(place).take(leaders), min(self.n_neighbors_ + 1, len(distinct))
        widest = to_host(distinct.nearest(queries, k, place.xp.float64)[0][:, -1])
        # If all rows are one, any radius gives them all a factor of 1.
        put = place_of(radii).put
        set_rows(radii, put(crowded), put(np.where(widest > 0, widest, 1.0)[leader_of]))

    @property
    def negative_outlier_factor_(self) -> Array:
        return -self.outlier_scores_

    def _score(self, distances: Array, indices: Array) -> Array:
        # These have a number for every training row, and so stay put. PyTorch must not work on
        # them: it rounds a division otherwise, which can tip a row that is at the threshold.
        place = place_of(self._radii).for_kernels
        with place.active():
            factors = _factors(*map(place.put, (distances, indices, self._radii, self._spacing)))
        return place_of(distances).put(factors)


def _mean_reach(distances: Array, indices: Array, radii: Array) -> Array:
    """One over the local reachability density."""
    return row_means(namespace(distances).maximum(distances, lookup(radii, indices)))


def _factors(distances: Array, indices: Array, radii: Array, spacing: Array) -> Array:
    own = _mean_reach(distances, indices, radii)
    return row_means(own[:, None] / lookup(spacing, indices))
