"""What all estimators share: input checks, columns matched by name, and the choice of device.

scikit-learn's own validation fails on device arrays, so it is not used.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from covey._backend.arrays import HOST, Array, Place, is_dask, is_sparse, place_of, to_host
from covey._backend.devices import DEVICES, compute_place
from covey._backend.memory import explaining_exhaustion
from covey._backend.parameters import as_count, check_choice
from covey._backend.sources import opened, opened_values
from covey._backend.validation import (
    as_floats,
    as_matrix,
    as_source,
    as_weights,
    finite_range,
    refuse_sparse,
)
from covey._blocks import Dataset, dataset_of
from covey._frames import (
    Table,
    check_same_columns,
    check_width,
    column_names,
    learn_table,
    own_columns,
    select_columns,
)
from covey.kernels import Metric, Rows, check_square, linear_map, prepare, read_rows


class Estimator(BaseEstimator):
    device: str | None
    n_features_in_: int

    def _work(self, rows: int, fitting: bool) -> float:
        """The cost of a call on `rows` rows, as a number of distances, for ``device="auto"``."""
        raise NotImplementedError

    def _place_for(self, values: Array, fitting: bool) -> Place:
        check_choice(self.device, "device", (None, *DEVICES))
        if is_dask(values):
            if self.device == "cuda":
                raise ValueError(
                    "A Dask array is worked on where its blocks are: leave device out, and for "
                    "GPUs pass X.map_blocks(cupy.asarray)."
                )
            return HOST
        rows, columns = values.shape
        columns = values.data.shape[0] / rows if is_sparse(values) else columns
        return compute_place(self.device, place_of(values), columns * self._work(rows, fitting))

    def _note_columns(self, count: int, names: list[str] | None) -> None:
        self.n_features_in_ = count
        self.__dict__.pop("feature_names_in_", None)
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")


class TableEstimator(Estimator):
    """An estimator that takes columns of any type, and missing cells."""

    categorical_features: Any

    def _work(self, rows: int, fitting: bool) -> float:
        return (100.0 if fitting else 0.0) * rows

    @contextmanager
    def _training_table(self, X: Any) -> Iterator[Table]:
        """The table on the device that computes. A fit that fails leaves the model as it was."""
        table = learn_table(X, self.categorical_features)
        values, schema = table.values, table.schema
        place = self._place_for(values, fitting=True)
        with working_at(place):
            yield Table(place.put(values), schema)
        self._schema = schema
        self._note_columns(len(schema.columns), column_names(opened(X)))

    @contextmanager
    def _new_table(self, X: Any, unseen: float) -> Iterator[Table]:
        """`unseen` is the code for a category that the training rows did not have."""
        self._check_fitted()
        table = self._schema.encode(X, type(self).__name__, unseen)
        place = self._place_for(table.values, fitting=False)
        with place.active():
            yield Table(place.put(table.values), table.schema)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class DistanceEstimator(Estimator):
    """An estimator that works on rows of numbers, under a metric."""

    _metric: Metric
    _TAKES_SPARSE = False

    def _source(self, X: Any, name: str) -> Any:
        if not self._TAKES_SPARSE:
            refuse_sparse(X, name)
        return as_source(X, name)

    def _read(self, X: Any, matrix: Callable[[Any, str], Array]) -> tuple[Array, Metric]:
        if not hasattr(self, "metric_params"):
            return read_rows(X, getattr(self, "metric", "euclidean"), matrix=matrix)
        parameters = {"p": self.p, **(self.metric_params or {})}
        known = ("p", "w", *["categorical", "ranges"] * (self.metric == "gower"))
        if unknown := set(parameters) - set(known):
            takes = " and ".join(map(repr, known))
            raise ValueError(f"metric_params takes {takes}, not {sorted(unknown)}.")
        return read_rows(X, self.metric, matrix=matrix, **parameters)

    @contextmanager
    def _training_rows(self, X: Any) -> Iterator[Rows]:
        """Checked rows on the device that computes. A fit that fails leaves the model as it was."""
        X = opened(X)
        (values, metric), names = self._read(X, as_matrix), column_names(X)
        place = self._place_for(values, fitting=True)
        with working_at(place):
            rows = prepare(place.put(values), metric, "X", names)
            if metric.precomputed:
                check_square(*values.shape)
            yield rows
        self._metric = metric
        self._note_columns(values.shape[1], names)

    @contextmanager
    def _training_data(
        self, X: Any, sample_weight: Any = None, targets: Any = None
    ) -> Iterator[Dataset]:
        """`_training_rows`, for a method that needs only a block of them at a time."""
        X = opened(X)
        (values, metric), names = self._read(X, self._source), column_names(X)
        if metric.precomputed:
            values = as_matrix(values, "X")
        with self._checked_data(values, metric, names, sample_weight, targets, True) as data:
            if metric.precomputed:
                check_square(*values.shape)
            yield data
        self._metric = metric
        self._note_columns(values.shape[1], names)

    @contextmanager
    def _new_data(self, X: Any, sample_weight: Any = None) -> Iterator[Dataset]:
        values, names = self._in_training_order(X, self._source)
        with self._checked_data(values, self._metric, names, sample_weight, None, False) as data:
            yield data

    @contextmanager
    def _checked_data(
        self,
        values: Any,
        metric: Metric,
        names: list[str] | None,
        sample_weight: Any,
        targets: Any,
        fitting: bool,
    ) -> Iterator[Dataset]:
        place, count = self._place_for(values, fitting), values.shape[0]
        if targets is not None:
            check_target_count(tuple(targets.shape), count)
        weights = row_weights(sample_weight, count, HOST)
        with working_at(place):
            data = dataset_of(
                values, self._working_metric(metric), place, weights, targets, self._least_rows()
            )
            if targets is None:  # least squares sees bad values in its own first pass
                data.check(metric, names)
            yield data

    def _working_metric(self, metric: Metric) -> Metric:
        return metric

    def _least_rows(self) -> int | None:
        """See `LocalDataset`."""
        return None

    def _in_training_order(
        self, X: Any, matrix: Callable[[Any, str], Array]
    ) -> tuple[Array, list[str] | None]:
        self._check_fitted()
        known = list(getattr(self, "feature_names_in_", []))
        X = own_columns(opened(X), known)
        if self._metric.mixture:
            return self._metric.mixture.encode(X, type(self).__name__), None
        names = column_names(X)
        if names is not None and known and names != known:
            check_same_columns(names, known)
            X, names = select_columns(X, known), known
        if self._metric.name in ("haversine", "precomputed"):
            refuse_sparse(X, "X")
        values = matrix(X, "X")
        if values.shape[1] != self.n_features_in_:
            with place_of(values).active():
                finite_range(
                    as_floats(values[:1024] if place_of(values) is HOST else values, "X"),
                    "X",
                    names,
                )
            check_width(values.shape[1], self.n_features_in_, type(self).__name__)
        return values, names

    @contextmanager
    def _new_rows(self, X: Any) -> Iterator[Rows]:
        """Checked rows, with their columns in training order, on the device that computes."""
        with self._unchecked_rows(X) as (values, check):
            yield check(values)

    @contextmanager
    def _unchecked_rows(self, X: Any) -> Iterator[tuple[Array, Callable[[Array], Rows]]]:
        values, names = self._in_training_order(X, self._source)
        place = self._place_for(values := as_floats(values, "X"), fitting=False)
        with place.active():
            yield place.put(values), lambda some: prepare(some, self._metric, "X", names)

    def _linear_scores(self, X: Any) -> Array:
        """``X @ coef_.T + intercept_``."""
        values, names = self._in_training_order(X, functools.partial(as_matrix, by_row=False))
        place = self._place_for(values, fitting=False)
        with place.active(), np.errstate(invalid="ignore"):
            terms = place.put(to_host(self.coef_).T), place.put(self.intercept_)
            scores = linear_map(place.put(values), *terms)
            # A bad cell spoils its row's score, so the cells need no pass of their own.
            if not place.xp.all(place.xp.isfinite(scores)):
                finite_range(values, "X", names)
        return place_of(X).put(scores)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        precomputed = getattr(self, "metric", None) == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
        tags.input_tags.allow_nan = tags.input_tags.string = getattr(self, "metric", 0) == "gower"
        dense_only = getattr(self, "metric", None) in (
            "precomputed",
            "gower",
            "haversine",
            "haversine_km",
        )
        tags.input_tags.sparse = self._TAKES_SPARSE and not dense_only
        return tags


@contextmanager
def working_at(place: Place) -> Iterator[None]:
    with place.active(), explaining_exhaustion(place):
        yield


def check_target_count(shape: tuple[int, ...], count: int) -> None:
    if shape[:1] != (count,):
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {count} rows and y has shape "
            f"{shape}. Pass one target for each row."
        )


def checked_n_clusters(n_clusters: Any, rows: int, name: str = "n_clusters") -> int:
    k = as_count(n_clusters, name)
    if k > rows:
        raise ValueError(
            f"{name}={k} is more than the number of rows (n_samples={rows}). "
            f"Ask for at most {rows} clusters, or provide more rows."
        )
    return k


def row_weights(sample_weight: Any, count: int, place: Place) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight := opened_values(sample_weight)):
        sample_weight = np.full(count, sample_weight)
    return place.put(as_weights(sample_weight, "sample_weight", count, "row"))


def random_generator(random_state: Any) -> np.random.Generator:
    """A host generator, so that every device draws the same numbers."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = check_random_state(random_state).randint(2**31, size=4, dtype=np.int64)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be None, a non-negative integer or a NumPy random generator, "
            f"not {random_state!r}."
        ) from None
