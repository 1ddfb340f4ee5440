"""Ordinary and weighted least squares, with its statistics."""

from typing import Any, Self

import numpy as np
from scipy.special import stdtr

from covey._backend.arrays import Array, HostArray, is_dask, place_of, to_host
from covey._backend.parameters import as_count
from covey._backend.scratch import in_a_file
from covey._backend.sources import PARQUET, ParquetRows, opened, opened_values
from covey._blocks import rowwise
from covey._estimator import DistanceEstimator
from covey._frames import column_names
from covey._supervised import Regressor
from covey._table import ResultTable
from covey.linear._least_squares import least_squares
from covey.metrics._anova import f_test


class LinearRegression(Regressor, DistanceEstimator):
    """Least squares, computed in float64 whatever the input's type.

    The rank is found after scaling the columns, so their units do not matter. If it is short, the
    solution is the shortest one, and what the data does not determine has a standard error of NaN.
    With several targets, each attribute gains a first axis.

    Parameters
    ----------
    fit_intercept : bool
        Without an intercept, `r_squared_` and `ss_regression_` are taken about 0, not the mean.
    device : {None, "cpu", "cuda", "auto"}

    Attributes
    ----------
    coef_, intercept_
    standard_errors_, intercept_standard_error_
        With `sample_weight`, these take a row's weight as one over its error's variance.
    rank_ : int
        Of the centred columns.
    singular_ : array
        Of the centred columns, each scaled to length 1.
    r_squared_, adjusted_r_squared_, residual_sd_
    ss_regression_, ss_residual_, df_regression_, df_residual_
    f_, p_value_
        The test that all of `coef_` is 0.

    Examples
    --------
    >>> model = LinearRegression().fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> model.coef_, round(model.r_squared_, 3)
    (array([2.2]), 0.931)
    >>> model.summary()
         term  coefficient  standard_error       t  p_value
    intercept          0.7          0.7937  0.8819   0.4708
           x0          2.2          0.4243   5.185  0.03524
    """

    def __init__(self, *, fit_intercept: bool = True, device: str | None = None) -> None:
        self.fit_intercept = fit_intercept
        self.device = device

    def _work(self, rows: int, fitting: bool) -> float:
        return 10.0 * rows * fitting

    def _least_rows(self) -> int | None:
        return 4096

    def _with_targets(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Targets that may be too many to convert at once are left for the blocks to check."""
        X, y = _apart(X, y)
        if not (is_dask(y) or in_a_file(y)) or y.dtype.kind not in "biuf" or y.ndim > 2:
            return X, self._encode_target(y)
        return X, y.copy().compute_chunk_sizes() if np.isnan(y.shape).any() else y

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`X` may also be a Dask array, or a .npy or Parquet file of any size. So may `y`, or it
        may name a column of the Parquet file, which is then no part of `X`."""
        X, targets = self._with_targets(opened(X), y)
        intercept, names = bool(self.fit_intercept), column_names(X)
        with self._training_data(X, sample_weight, targets) as data:
            found = least_squares(data, intercept, lambda: data.check(data.metric, names))
            count = len(data) if data.weights is None else int(np.count_nonzero(data.weights))

        def shaped(values: HostArray) -> Any:
            values = values[0] if targets.ndim == 1 else values
            return place_of(X).put(np.ascontiguousarray(values)) if values.ndim else float(values)

        explained, left = found.explained_squares, found.residual_squares
        self.rank_ = self.df_regression_ = found.rank
        self.df_residual_ = spare = count - found.rank - intercept
        variance = left / (spare or np.nan)
        errors = np.sqrt(np.outer(variance, found.variances))
        unexplained = left / np.where(left > 0, explained + left, 1)
        self.coef_, self.intercept_ = shaped(found.coefficients.T), shaped(found.intercepts)
        self.standard_errors_ = shaped(errors[:, :-1])
        self.intercept_standard_error_ = shaped(errors[:, -1])
        self.singular_ = place_of(X).put(found.singular_values)
        self.ss_regression_, self.ss_residual_ = shaped(explained), shaped(left)
        self.r_squared_, self.residual_sd_ = shaped(1 - unexplained), shaped(np.sqrt(variance))
        self.adjusted_r_squared_ = shaped(1 - unexplained * (count - intercept) / (spare or np.nan))
        self.f_, self.p_value_ = map(shaped, f_test(explained, found.rank, left, spare))
        return self

    @rowwise
    def predict(self, X: Any) -> Array:
        return self._linear_scores(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared, averaged over the targets. `y` may be anything that `fit` takes."""
        X, y = _apart(opened(X), y)
        return super().score(X, y, sample_weight)

    def summary(self, target: int = 0) -> ResultTable:
        """Each term's coefficient and standard error, with the two-sided test that it is 0."""
        self._check_fitted()
        numbered = [f"x{column}" for column in range(self.n_features_in_)]
        terms = np.array(["intercept", *getattr(self, "feature_names_in_", numbered)], object)
        values, errors = (
            np.column_stack([np.atleast_1d(to_host(first)), np.atleast_2d(to_host(rest))])[
                as_count(target, "target", 0)
            ]
            for first, rest in (
                (self.intercept_, self.coef_),
                (self.intercept_standard_error_, self.standard_errors_),
            )
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            t = values / errors
        p_values = 2 * stdtr(self.df_residual_, -np.abs(t))
        columns = {"term": terms, "coefficient": values, "standard_error": errors, "t": t}
        start = int(not self.fit_intercept)
        return ResultTable({k: v[start:] for k, v in (columns | {"p_value": p_values}).items()})


def _apart(X: Any, y: Any) -> tuple[Any, Any]:
    """With `y` as an array, if it was a file or the name of one of `X`'s columns."""
    if (
        isinstance(y, str)
        and isinstance(X, ParquetRows)
        and not y.lower().endswith((".npy", *PARQUET))
    ):
        X, y = X.select([name for name in X.columns if name != y]), X.select([y])
    return X, opened_values(y)
