"""Scores of predicted amounts, summed in float64 on the device that the values are on.

With several targets, ``multioutput`` is "uniform_average" for their mean score, or "raw_values" for
each one's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import Array, HostArray, namespace, to_host
from covey._backend.parameters import check_choice
from covey._estimator import row_weights
from covey.metrics._inputs import check_lengths, finite_values, row_values, working_place


def _mean(values: Array, weights: Array | None) -> Array:
    xp = namespace(values)
    if weights is None:
        return xp.mean(values, axis=0)
    return xp.sum(values * weights[:, None], axis=0) / xp.sum(weights)


def _mean_square(spare: Array, weights: Array | None) -> Array:
    """The values are used up."""
    spare *= spare
    return _mean(spare, weights)


def _score(
    per_target: Callable[[Array, Array, Array | None], Any],
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    multioutput: str,
) -> Any:
    """`per_target` takes the true values, the errors and the weights."""
    check_choice(multioutput, "multioutput", ("uniform_average", "raw_values"))
    place = working_place(y_true, y_pred)
    with place.active():
        xp = place.xp
        given = {"y_true": y_true, "y_pred": y_pred}
        true, predicted = (
            xp.reshape(xp.astype(values, xp.float64, copy=False), (values.shape[0], -1))
            for values in (place.put(row_values(v, name)) for name, v in given.items())
        )
        check_lengths(y_true=true, y_pred=predicted)
        if true.shape != predicted.shape:
            raise ValueError(f"y_true has {true.shape[1]} targets and y_pred {predicted.shape[1]}.")
        weights = row_weights(sample_weight, true.shape[0], place)
        with np.errstate(invalid="ignore"):
            errors = predicted - true
            if not xp.isfinite(xp.sum(errors)):  # one pass, where checking both would take four
                for name, values in given.items():
                    finite_values(values, name, place)
        scores = to_host(per_target(true, errors, weights))
    return place.put(scores) if multioutput == "raw_values" else float(scores.mean())


def _amount_score(name: str, per_target: Callable[..., Any], doc: str) -> Callable[..., Any]:
    def score(
        y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: str = "uniform_average"
    ) -> Any:
        return _score(per_target, y_true, y_pred, sample_weight, multioutput)

    score.__name__ = score.__qualname__ = name
    score.__doc__ = doc
    return score


def explained_share(true: Array, mean_square: HostArray, weights: Array | None) -> HostArray:
    """R squared for each column of `true`, from the mean squared errors."""
    xp = namespace(true)
    # Measured from a value that counts, a constant target has a spread of exactly 0.
    offsets = true - true[0 if weights is None else int(xp.argmax(weights)), ...]
    offsets -= _mean(offsets, weights)
    spread = to_host(_mean_square(offsets, weights))
    return 1 - np.where(spread > 0, mean_square / np.where(spread > 0, spread, 1), mean_square > 0)


mean_error = _amount_score(
    "mean_error",
    lambda _, errors, weights: _mean(errors, weights),
    "The mean of predicted minus true: positive if predictions run high.",
)
mean_absolute_error = _amount_score(
    "mean_absolute_error",
    lambda _, errors, weights: _mean(abs(errors), weights),
    "The mean size of the errors.",
)
mean_squared_error = _amount_score(
    "mean_squared_error",
    lambda _, errors, weights: _mean_square(errors, weights),
    "The mean of the squared errors.",
)
root_mean_squared_error = _amount_score(
    "root_mean_squared_error",
    lambda _, errors, weights: _mean_square(errors, weights) ** 0.5,
    "The root of the mean squared error, in the target's units.",
)
r2_score = _amount_score(
    "r2_score",
    lambda true, errors, weights: explained_share(
        true, to_host(_mean_square(errors, weights)), weights
    ),
    "The share of the target's variance that is explained. A constant target scores 1 if it is "
    "predicted exactly, and otherwise 0.",
)
