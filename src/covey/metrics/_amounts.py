"""Scores of predicted amounts, summed in float64 on the device that the values are on.

With several targets, ``multioutput`` is "uniform_average" for their mean score, or "raw_values" for
each one's.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, blocks, namespace, place_of, to_host
from covey._backend.parameters import check_choice
from covey._estimator import row_weights
from covey.metrics._inputs import check_lengths, finite_values, row_values, working_place

_CACHED_CELLS = 1 << 15


class _Amounts(NamedTuple):
    """With a column for each target."""

    true: Array
    predicted: Array
    weights: Array | None
    given: dict[str, Any]

    def mean_of(self, term: Callable[[Array], Array]) -> HostArray:
        """For each target, of a `term` of the errors."""
        xp = namespace(self.true)

        def terms(rows: slice) -> Array:
            return term(xp.astype(self.predicted[rows, :], xp.float64) - self.true[rows, :])

        with np.errstate(invalid="ignore"):
            means = to_host(_mean(terms, self.true, self.weights))
        if not np.isfinite(means).all():  # checking first would take longer than the score
            for name, values in self.given.items():
                finite_values(values, name, place_of(self.true))
        return means


def _mean(terms: Callable[[slice], Array], table: Array, weights: Array | None) -> Array:
    """Over a table's rows. On the host they are taken in blocks that stay in the cache."""
    xp, (count, columns) = namespace(table), table.shape
    size, sums = _CACHED_CELLS // columns if place_of(table) is HOST else count, []
    for rows in blocks(count, size):
        values = terms(rows)
        sums.append(xp.sum(values if weights is None else values * weights[rows, None], axis=0))
    return xp.sum(xp.stack(sums), axis=0) / (count if weights is None else xp.sum(weights))


def _square(values: Array) -> Array:
    return values * values


def _score(
    per_target: Callable[[_Amounts], HostArray],
    y_true: Any,
    y_pred: Any,
    sample_weight: Any,
    multioutput: str,
) -> Any:
    check_choice(multioutput, "multioutput", ("uniform_average", "raw_values"))
    place = working_place(y_true, y_pred)
    with place.active():
        given = {"y_true": y_true, "y_pred": y_pred}
        true, predicted = (
            place.xp.reshape(values, (values.shape[0], -1))
            for values in (place.put(row_values(v, name)) for name, v in given.items())
        )
        check_lengths(y_true=true, y_pred=predicted)
        if true.shape != predicted.shape:
            raise ValueError(f"y_true has {true.shape[1]} targets and y_pred {predicted.shape[1]}.")
        weights = row_weights(sample_weight, true.shape[0], place)
        scores = per_target(_Amounts(true, predicted, weights, given))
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
    origin = xp.astype(true[0 if weights is None else int(xp.argmax(weights)), ...], xp.float64)
    shift = _mean(lambda rows: true[rows, :] - origin, true, weights)
    spread = to_host(_mean(lambda rows: _square(true[rows, :] - origin - shift), true, weights))
    return 1 - np.where(spread > 0, mean_square / np.where(spread > 0, spread, 1), mean_square > 0)


mean_error = _amount_score(
    "mean_error",
    lambda amounts: amounts.mean_of(operator.pos),
    "The mean of predicted minus true: positive if predictions run high.",
)
mean_absolute_error = _amount_score(
    "mean_absolute_error",
    lambda amounts: amounts.mean_of(abs),
    "The mean size of the errors.",
)
mean_squared_error = _amount_score(
    "mean_squared_error",
    lambda amounts: amounts.mean_of(_square),
    "The mean of the squared errors.",
)
root_mean_squared_error = _amount_score(
    "root_mean_squared_error",
    lambda amounts: amounts.mean_of(_square) ** 0.5,
    "The root of the mean squared error, in the target's units.",
)
r2_score = _amount_score(
    "r2_score",
    lambda amounts: explained_share(amounts.true, amounts.mean_of(_square), amounts.weights),
    "The share of the target's variance that is explained. A constant target scores 1 if it is "
    "predicted exactly, and otherwise 0.",
)
