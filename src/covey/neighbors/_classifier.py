"""Classification by the vote of the nearest neighbours."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, namespace, place_of, to_host
from covey._backend.operations import add_per_row
from covey._blocks import rowwise
from covey._supervised import Classifier
from covey.neighbors._predictor import KNeighborsPredictor

_CLASSES_PER_NEIGHBOR = 32


class KNeighborsClassifier(Classifier, KNeighborsPredictor):
    """Classification by majority or distance-weighted vote. A tied vote goes to the first class.

    The model refers to the training array and does not copy it: fit again after changing it.

    Parameters
    ----------
    n_neighbors : int, "sqrt" or "auto"
        "sqrt" is the rounded square root of the number of training rows. "auto" scores every k up
        to `max_neighbors` by leave-one-out accuracy, from one query, and takes the first best.
    weights : {"uniform", "distance"} or callable
        "distance" weighs each vote by 1 / distance; neighbours at distance 0 then decide alone.
    max_neighbors : int or None
        By default the square root of the number of rows, but from 30 to 100.
    metric, p, metric_params, device
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_ : array
        The labels, sorted if they can be.
    n_neighbors_ : int
    k_scores_ : NumPy array or None
        With "auto", the accuracy for k = 1, 2, ...

    Examples
    --------
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["low", "low", "high", "high"])
    >>> model.predict([[0.5]]).tolist(), model.predict_proba([[0.5]]).round(2).tolist()
    (['low'], [[0.33, 0.67]])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Remember the rows of `X` and their labels `y`."""
        classes, codes = self._encode_target(y)
        self._fit(X, codes)
        self.classes_ = classes
        return self

    def _classes_in(self, targets: HostArray) -> int:
        return int(targets.max()) + 1

    def _votes(self, codes: Array, weights: Array, classes: int = 0) -> Array:
        place, shape = place_of(codes), (codes.shape[0], classes or self.classes_.shape[0])
        if place is HOST:  # where a count adds in order
            cells = codes + shape[1] * np.arange(shape[0])[:, None]
            return np.bincount(cells.ravel(), weights.ravel(), math.prod(shape)).reshape(shape)
        votes = place.full(shape, 0.0, place.xp.float64)
        for rank in range(codes.shape[1]):
            add_per_row(votes, codes[:, rank], weights[:, rank])
        return votes

    def _score_every_k(
        self, targets: HostArray, found: Iterator[tuple[slice, Array, Array]]
    ) -> HostArray:
        right, classes = [], self._classes_in(targets)
        for block, codes, weights in found:
            place, xp, counts = place_of(codes), namespace(codes), []
            truth, leader = place.put(targets[block]), codes[:, 0]
            votes, most = place.full((truth.shape[0], classes), 0.0, xp.float64), 0 * weights[:, 0]
            # One more neighbour raises one class's vote, so only that class can take the lead.
            for rank in range(codes.shape[1]):
                code = codes[:, rank]
                vote = add_per_row(votes, code, weights[:, rank])
                leader = xp.where((vote > most) | ((vote == most) & (code < leader)), code, leader)
                most = xp.maximum(most, vote)
                counts.append(xp.count_nonzero(leader == truth))
            right.append(to_host(xp.stack(counts)))
        return np.sum(right, axis=0) / len(targets)

    @rowwise
    def predict(self, X: Any) -> Array:
        """The winning label for each row; for each training row, left out in turn, if `X` is None.

        Labels that a device cannot hold, such as text, come back in a NumPy array.
        """
        return self._labels(self._predict_with(X, self._winners))

    def _winners(self, codes: Array, weights: Array) -> Array:
        xp, k = namespace(codes), codes.shape[1]
        if self.classes_.shape[0] <= k * (k + _CLASSES_PER_NEIGHBOR):
            return xp.argmax(self._votes(codes, weights), axis=1)
        # Only the neighbours' classes are counted, each in the place of its first among them.
        firsts = xp.argmax(xp.astype(codes[:, :, None] == codes[:, None, :], xp.int8), axis=2)
        votes = self._votes(firsts, weights, k)
        leads = votes == xp.max(votes, axis=1, keepdims=True)
        return xp.min(xp.where(leads, codes, self.classes_.shape[0]), axis=1)

    @rowwise
    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the vote, in the order of `classes_`."""

        def shares(codes: Array, weights: Array) -> Array:
            votes = self._votes(codes, weights)
            votes /= self._votes(0 * codes, weights, 1)
            return votes

        return self._predict_with(X, shares)
