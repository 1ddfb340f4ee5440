"""What clusterers with one centre per cluster share."""

import warnings
from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import Array, place_of
from covey._estimator import DistanceEstimator, row_weights
from covey.kernels import Assigner, Rows, bind, distance_matrix, distances_to, result_dtype


class CenterClusterer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, DistanceEstimator
):
    n_clusters: int
    cluster_centers_: Array
    labels_: Array
    inertia_: float
    _n_features_out: int

    def _centers_for(self, rows: Rows) -> Rows:
        return bind(rows.place.put(self.cluster_centers_), rows.metric)

    def _cost(self, distances: Array) -> Array:
        """What a row at this distance from its centre adds to `inertia_`."""
        return distances

    def predict(self, X: Any) -> Array:
        """The nearest centre to each row, ties to the lowest label."""
        with self._new_rows(X) as rows:
            return place_of(X).put(Assigner(rows, once=True).labels(self._centers_for(rows)))

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre."""
        with self._new_rows(X) as rows:
            distances = distance_matrix(rows, self._centers_for(rows), result_dtype(rows))
            return place_of(X).put(distances)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the `inertia_` that these rows would have: higher is better."""
        with self._new_rows(X) as rows:
            centers, weights = (
                self._centers_for(rows),
                row_weights(sample_weight, len(rows), rows.place),
            )
            labels = Assigner(rows, once=True).labels(centers)
            return -weighted_sum(self._cost(distances_to(rows, centers, labels)), weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def weighted_sum(values: Array, weights: Array | None) -> float:
    return float(place_of(values).xp.sum(values if weights is None else values * weights))


def warn_of_empty_clusters(filled: int, n_clusters: int) -> None:
    if filled < n_clusters:
        warnings.warn(
            f"Only {filled} distinct clusters were found, fewer than n_clusters={n_clusters}: "
            "X has too few distinct rows. The other clusters are empty.",
            ConvergenceWarning,
            stacklevel=3,
        )
