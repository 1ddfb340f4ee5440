"""Regression by the mean of the nearest neighbours."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from covey._backend.arrays import HOST, Array, HostArray, namespace, place_of, to_host
from covey._backend.validation import as_floats, finite_range
from covey._estimator import row_weights
from covey.neighbors._predictor import KNeighborsPredictor, check_target_count


class KNeighborsRegressor(MultiOutputMixin, RegressorMixin, KNeighborsPredictor):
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
        self._fit(X, _as_targets(self._require(y)))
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
        return np.array([_r_squared(error, targets, None) for error in np.sum(errors, axis=0)])

    def predict(self, X: Any) -> Array:
        """The estimate for each row; for each training row, left out in turn, if `X` is None."""

        def mean(values: Array, weights: Array) -> Array:
            xp, weights = namespace(values), _aligned(weights, values)
            return xp.sum(values * weights, axis=1) / xp.sum(weights, axis=1)

        return self._predict_with(X, mean)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared, averaged over the targets."""
        predicted = to_host(self.predict(X))
        truth = _as_targets(y)
        check_target_count(truth.shape, len(predicted))
        if truth.size != predicted.size:
            raise ValueError(f"y has shape {truth.shape}, but predictions have {predicted.shape}.")
        weights = row_weights(sample_weight, len(truth), HOST)
        squares = (truth - predicted.reshape(truth.shape)) ** 2
        return _r_squared(np.average(squares, 0, weights) * len(truth), truth, weights)


def _aligned(weights: Array, values: Array) -> Array:
    return weights[:, :, None] if values.ndim == 3 else weights


def _as_targets(y: Any) -> HostArray:
    targets = to_host(as_floats(y, "y")).astype(np.float64)
    if targets.ndim not in (1, 2) or targets.size == 0:
        raise ValueError(f"y must have shape (rows,) or (rows, targets), not {targets.shape}.")
    finite_range(targets, "y")
    return targets


def _r_squared(squared_error: Any, truth: HostArray, weights: HostArray | None) -> float:
    """A constant target scores 1 if it is predicted exactly, and otherwise 0."""
    spread = np.average((truth - np.average(truth, 0, weights)) ** 2, 0, weights) * len(truth)
    unexplained = np.where(
        spread > 0, squared_error / np.where(spread > 0, spread, 1), squared_error > 0
    )
    return float(1 - np.mean(unexplained))
