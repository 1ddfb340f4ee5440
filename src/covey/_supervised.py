"""What classifiers and regressors share: their targets, labels as given, and `score`."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning

from covey._backend.arrays import HOST, Array, HostArray, place_of, to_host
from covey._backend.labels import as_labels, encode_labels, labels_at
from covey._backend.sources import opened_values
from covey._backend.validation import as_weights
from covey._estimator import row_weights
from covey.metrics import accuracy_score, r2_score
from covey.metrics._inputs import check_discrete, finite_values


class Classifier(ClassifierMixin):
    classes_: Array

    def _encode_target(self, y: Any) -> tuple[Array, HostArray]:
        """What `classes_` should be, and each row's position in it."""
        labels = as_labels(_required(y, self))
        if labels.ndim == 2 and labels.shape[1] == 1:
            message = "A column-vector y was passed when a 1d array was expected: use y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
            labels = labels[:, 0]
        classes, codes = encode_labels(labels, "y")
        check_discrete(classes, codes, "y", "Use a regressor")
        return place_of(y).put(classes), codes

    def _labels(self, codes: Array) -> Array:
        return labels_at(self.classes_, codes)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are labelled correctly."""
        return accuracy_score(_required(y, self), self.predict(X), sample_weight=sample_weight)


class Regressor(MultiOutputMixin, RegressorMixin):
    def _encode_target(self, y: Any) -> Array:
        """float64, of shape (rows,) or (rows, targets), where `y` is."""
        place = place_of(y)
        with place.active():
            values = finite_values(_required(y, self), "y", place)
            return place.xp.astype(values, place.xp.float64, copy=False)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared, averaged over the targets."""
        return r2_score(_required(y, self), self.predict(X), sample_weight=sample_weight)


def _required(y: Any, model: Any) -> Any:
    if y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    return opened_values(y)


def class_row_weights(
    class_weight: Any, sample_weight: Any, classes: Array, codes: HostArray
) -> HostArray | None:
    """Each row's weight times its class's. "balanced" gives all classes the same total."""
    weights, labels = row_weights(sample_weight, len(codes), HOST), to_host(classes).tolist()
    if class_weight is None:
        return weights
    if isinstance(class_weight, Mapping):
        unknown = [label for label in class_weight if label not in labels]
        # A fold of a cross-validation may lack a class; a misspelt one also leaves a class out.
        if unknown and any(label not in class_weight for label in labels):
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
        listed = [class_weight.get(label, 1.0) for label in labels]
        factors = as_weights(listed, "class_weight", len(labels), "class")
    elif class_weight == "balanced":
        totals = np.bincount(codes, weights)
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    combined = factors[codes] if weights is None else factors[codes] * weights
    return as_weights(combined, "sample_weight times class_weight", len(codes), "row")
