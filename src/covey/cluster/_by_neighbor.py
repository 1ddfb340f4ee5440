"""What clusterers without centres share: a new row takes the label of the nearest stored row."""

import math
from typing import Any

from sklearn.base import ClusterMixin

from covey._backend.arrays import Array, Place, place_of
from covey._blocks import StoredRows, rowwise
from covey._estimator import DistanceEstimator
from covey.kernels import Rows


class NeighborClusterer(ClusterMixin, DistanceEstimator):
    labels_: Array

    def _remember(
        self,
        rows: Rows,
        home: Place,
        labels: Array,
        numbers: Array | None = None,
        reach: float = math.inf,
    ) -> None:
        """New rows may join the rows with these `numbers`, or all, if they are within `reach`."""
        self.labels_, self._reach = home.put(labels), reach
        self.n_clusters_ = int(place_of(labels).xp.max(labels)) + 1
        self._stored_labels = (
            self.labels_ if numbers is None else home.put(rows.xp.take(labels, numbers))
        )
        kept = rows if numbers is None else rows.as_points()[numbers]
        stored = StoredRows(home.put(kept.values), rows.metric, numbers is not None)
        self._stored = stored if len(kept) else None

    @rowwise
    def predict(self, X: Any) -> Array:
        """A label for each new row; see the class for the rule. The clusters do not change."""
        with self._new_rows(X) as rows:
            place, xp = rows.place, rows.xp
            if self._stored is None:
                return place_of(X).put(place.full(len(rows), -1, xp.int64))
            distances, nearest = self._stored.nearest(rows, 1, xp.float64)
            labels = xp.take(place.put(self._stored_labels), nearest[:, 0])
            return place_of(X).put(xp.where(distances[:, 0] <= self._reach, labels, -1))

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * (rows if fitting else self._stored_labels.shape[0])
