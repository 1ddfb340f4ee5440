"""Anomalies by their nearest neighbours.

A row that is at distance 0 from a training row is taken to be that row, and that one neighbour is
left out. So training rows get the same score from `fit` and from `outlier_score`.
"""

import warnings
from collections.abc import Iterator
from typing import Any

from covey._backend.arrays import Array, Place, blocks, lookup, namespace, set_rows
from covey._backend.memory import rows_within_budget
from covey._backend.validation import as_count, check_choice
from covey._estimator import StoredRows
from covey.kernels import Rows, Screened, check_k, neighbors, without_self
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

    def _fit_scores(self, rows: Rows, home: Place) -> Array:
        self.n_neighbors_, self._stored = self._checked_k(len(rows)), StoredRows(rows, home)
        return self._training_scores(rows, home)

    def _training_scores(self, rows: Rows, home: Place) -> Array:
        return self._scores(rows)

    def _neighborhoods(self, rows: Rows, columns: int = 1) -> Iterator[tuple[slice, Array, Array]]:
        """Each block's distances and neighbours. `columns` numbers per neighbour must fit."""
        xp, k, (_, points) = rows.xp, self.n_neighbors_, self._stored.at(rows.place)
        for block in blocks(
            len(rows), rows_within_budget(rows.place, (48 + 40 * columns) * k, len(rows))
        ):
            whole = block.stop - block.start == len(rows)
            distances, indices = neighbors(
                rows if whole else rows[block], points, k + 1, xp.float64
            )
            if rows.values is self._stored.at(rows.place)[0].values:
                # By number: a diagonal may hold rounding, and rows with gaps can be at 0 from
                # others.
                own = rows.place.arange(block.start, block.stop)
            else:
                own = xp.where(distances[:, 0] == 0, indices[:, 0], -1)
            yield block, *without_self(own, distances, indices)

    def _references(self, rows: Rows) -> Iterator[tuple[slice, Rows, Array]]:
        points, _ = self._stored.at(rows.place)
        return ((block, points, ids) for block, _, ids in self._neighborhoods(rows, rows.columns))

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

    def _fit_scores(self, rows: Rows, home: Place) -> Array:
        check_choice(self.method, "method", ("kth", "mean"))
        return super()._fit_scores(rows, home)

    def _scores(self, rows: Rows) -> Array:
        xp, found = rows.xp, (distances for _, distances, _ in self._neighborhoods(rows))
        return xp.concat(
            [xp.max(d, axis=1) if self.method == "kth" else xp.mean(d, axis=1) for d in found]
        )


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

    def _training_scores(self, rows: Rows, home: Place) -> Array:
        xp, scores = rows.xp, self._scores(rows)
        self.density_ = home.put(
            xp.where(scores > 0, 1 / xp.where(scores > 0, scores, 1.0), xp.inf)
        )
        return scores

    def _scores(self, rows: Rows) -> Array:
        return rows.xp.concat([rows.xp.mean(d, axis=1) for _, d, _ in self._neighborhoods(rows)])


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

    def _training_scores(self, rows: Rows, home: Place) -> Array:
        xp = rows.xp
        _, distances, indices = zip(*self._neighborhoods(rows), strict=True)
        radii = xp.concat([block[:, -1] for block in distances])
        if xp.any(radii == 0):
            _widen_among_copies(rows, radii, self.n_neighbors_)
        spacing = xp.concat(
            [_mean_reach(*pair, radii) for pair in zip(distances, indices, strict=True)]
        )
        self._radii, self._spacing = home.put(radii), home.put(spacing)
        parts = zip(distances, indices, strict=True)
        return xp.concat([_factors(*pair, radii, spacing) for pair in parts])

    @property
    def negative_outlier_factor_(self) -> Array:
        return -self.outlier_scores_

    def _scores(self, rows: Rows) -> Array:
        fitted = rows.place.put(self._radii), rows.place.put(self._spacing)
        return rows.xp.concat(
            [_factors(d, ids, *fitted) for _, d, ids in self._neighborhoods(rows)]
        )


def _mean_reach(distances: Array, indices: Array, radii: Array) -> Array:
    """One over the local reachability density."""
    xp = namespace(distances)
    return xp.mean(xp.maximum(distances, lookup(radii, indices)), axis=1)


def _factors(distances: Array, indices: Array, radii: Array, spacing: Array) -> Array:
    own = _mean_reach(distances, indices, radii)
    return namespace(own).mean(own[:, None] / lookup(spacing, indices), axis=1)


def _widen_among_copies(rows: Rows, radii: Array, k: int) -> None:
    """Give each row whose radius is 0 the distance to its k-th nearest distinct row."""
    xp, points = rows.xp, rows.as_points()
    _, firsts = neighbors(rows, Screened(points), 1, xp.float64)
    (distinct,) = xp.nonzero(firsts[:, 0] == rows.place.arange(len(rows)))
    (crowded,) = xp.nonzero(radii == 0)
    leaders, leader_of = xp.unique_inverse(xp.take(firsts[:, 0], crowded))
    distances, _ = neighbors(
        rows[leaders], Screened(points[distinct]), min(k + 1, distinct.shape[0]), xp.float64
    )
    # If all rows are one, any radius gives them all a factor of 1.
    widest = xp.where(distances[:, -1] > 0, distances[:, -1], 1.0)
    set_rows(radii, crowded, xp.take(widest, leader_of))
