"""What clusterers with one centre per cluster share."""

import operator
import warnings
from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import Array, Place, place_of
from covey._backend.parameters import as_count
from covey._blocks import Block, rowwise
from covey._estimator import DistanceEstimator
from covey.kernels import (
    Metric,
    Rows,
    bind,
    checked_labels,
    distance_matrix,
    distances_to,
    result_dtype,
)


class CenterClusterer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, DistanceEstimator
):
    n_clusters: int
    cluster_centers_: Array
    labels_: Array
    inertia_: float
    _n_features_out: int

    def _centers_for(self, place: Place, metric: Metric) -> Rows:
        return bind(place.put(self.cluster_centers_), metric)

    def _least_rows(self) -> int | None:
        return 16 * as_count(self.n_clusters, "n_clusters")

    @rowwise
    def predict(self, X: Any) -> Array:
        """The nearest centre to each row, ties to the lowest label."""
        with self._unchecked_rows(X) as (values, check):
            centers = self._centers_for(place_of(values), self._metric)
            return place_of(X).put(checked_labels(values, centers, check))

    @rowwise
    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre."""
        with self._new_rows(X) as rows:
            centers = self._centers_for(rows.place, rows.metric)
            return place_of(X).put(distance_matrix(rows, centers, result_dtype(rows), rough=True))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the `inertia_` that these rows would have: higher is better."""
        with self._new_data(X, sample_weight) as data:
            centers = self._centers_for(data.place, data.metric).values
            return -data.fold(inertia_of, operator.add, centers)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def inertia_of(block: Block, centers: Array) -> float:
    distances = distances_to(block.rows, block.points(centers), block.labels(centers))
    return float(
        block.place.xp.sum(distances if block.weights is None else distances * block.weights)
    )


def warn_of_empty_clusters(filled: int, n_clusters: int) -> None:
    if filled < n_clusters:
        warnings.warn(
            f"Only {max(filled, 1)} distinct clusters were found, fewer than "
            f"n_clusters={n_clusters}: "
            "X has too few distinct rows. The other clusters are empty.",
            ConvergenceWarning,
            stacklevel=3,
        )
