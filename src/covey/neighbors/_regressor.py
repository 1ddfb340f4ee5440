"""Regression by the mean of the nearest neighbours."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from covey._backend.arrays import Array, HostArray, namespace, place_of, to_host
from covey._backend.operations import row_sums
from covey._blocks import rowwise
from covey._supervised import Regressor
from covey.metrics._amounts import explained_share
from covey.neighbors._predictor import KNeighborsPredictor


class KNeighborsRegressor(Regressor, KNeighborsPredictor):
    """Regression by the plain or distance-weighted mean of the neighbours' targets.

    The parameters are those of `KNeighborsClassifier`; "auto" scores by leave-one-out R squared.
    `y` may have several columns. Predictions are float64.

    Attributes
    ----------
    n_neighbors_ : int
    k_scores_ : NumPy array or None
        With "auto", R squared for k = 1, 2, ...

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.2]])
    array([15.])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Remember the rows of `X` and their targets `y`."""
        self._fit(X, to_host(self._encode_target(y)).copy())
        return self

    def _score_every_k(
        self, targets: HostArray, found: Iterator[tuple[slice, Array, Array]]
    ) -> HostArray:
        errors = []
        for block, values, weights in found:
            xp, weights = namespace(values), _aligned(weights, values)
            misses = values - place_of(values).put(targets[block])[:, None, ...]
            misses = xp.cumulative_sum(misses * weights, axis=1) / xp.cumulative_sum(
                weights, axis=1
            )
            errors.append(to_host(xp.sum(misses * misses, axis=0)))
        mean_squares = np.sum(errors, axis=0).reshape(len(errors[0]), -1) / len(targets)
        return explained_share(targets.reshape(len(targets), -1), mean_squares, None).mean(axis=1)

    @rowwise
    def predict(self, X: Any) -> Array:
        """The estimate for each row; for each training row, left out in turn, if `X` is None."""

        def mean(values: Array, weights: Array) -> Array:
            weights = _aligned(weights, values)
            return row_sums(values * weights) / row_sums(weights)

        return self._predict_with(X, mean)


def _aligned(weights: Array, values: Array) -> Array:
    return weights[:, :, None] if values.ndim == 3 else weights
