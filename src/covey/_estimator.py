"""What all estimators share: input checks, columns matched by name, and the choice of device.

scikit-learn's own validation fails on device arrays, so it is not used.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from covey._backend.arrays import Array, Place, place_of, to_host
from covey._backend.devices import DEVICES, compute_place
from covey._backend.validation import as_count, as_matrix, as_weights, check_choice, finite_range
from covey._frames import (
    Table,
    check_same_columns,
    check_width,
    column_names,
    learn_table,
    select_columns,
)
from covey.kernels import (
    Metric,
    Rows,
    Screened,
    bind,
    check_square,
    linear_map,
    prepare,
    read_rows,
    tier_at,
)


class Estimator(BaseEstimator):
    device: str | None
    n_features_in_: int

    def _work(self, rows: int, fitting: bool) -> float:
        """The cost of a call on `rows` rows, as a number of distances, for ``device="auto"``."""
        raise NotImplementedError

    def _place_for(self, values: Array, fitting: bool) -> Place:
        check_choice(self.device, "device", (None, *DEVICES))
        rows, columns = values.shape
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
        with place.active():
            yield Table(place.put(values), schema)
        self._schema = schema
        self._note_columns(len(schema.columns), column_names(X))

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

    def _read(self, X: Any) -> tuple[Array, Metric]:
        if not hasattr(self, "metric"):
            return read_rows(X, "euclidean")
        parameters = {"p": self.p, **(self.metric_params or {})}
        known = ("p", "w", *["categorical", "ranges"] * (self.metric == "gower"))
        if unknown := set(parameters) - set(known):
            takes = " and ".join(map(repr, known))
            raise ValueError(f"metric_params takes {takes}, not {sorted(unknown)}.")
        return read_rows(X, self.metric, **parameters)

    @contextmanager
    def _training_rows(self, X: Any) -> Iterator[Rows]:
        """Checked rows on the device that computes. A fit that fails leaves the model as it was."""
        (values, metric), names = self._read(X), column_names(X)
        place = self._place_for(values, fitting=True)
        with place.active():
            rows = prepare(place.put(values), metric, "X", names)
            if metric.precomputed:
                check_square(*values.shape)
            yield rows
        self._metric = metric
        self._note_columns(values.shape[1], names)

    def _in_training_order(self, X: Any, by_row: bool = True) -> tuple[Array, list[str] | None]:
        self._check_fitted()
        if self._metric.mixture:
            return self._metric.mixture.encode(X, type(self).__name__), None
        names, known = column_names(X), list(getattr(self, "feature_names_in_", []))
        if names is not None and known and names != known:
            check_same_columns(names, known)
            X, names = select_columns(X, known), known
        values = as_matrix(X, "X", by_row=by_row)
        if values.shape[1] != self.n_features_in_:
            with place_of(values).active():
                finite_range(values, "X", names)
            check_width(values.shape[1], self.n_features_in_, type(self).__name__)
        return values, names

    @contextmanager
    def _new_rows(self, X: Any) -> Iterator[Rows]:
        """Checked rows, with their columns in training order, on the device that computes."""
        values, names = self._in_training_order(X)
        place = self._place_for(values, fitting=False)
        with place.active():
            yield prepare(place.put(values), self._metric, "X", names)

    def _linear_scores(self, X: Any) -> Array:
        """``X @ coef_.T + intercept_``."""
        values, names = self._in_training_order(X, by_row=False)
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
        return tags


class StoredRows:
    """Rows that a model searches later, and their encodings on the device that last did.

    `numbers` picks some of the rows. The values are not copied unless they must move `home`.
    """

    def __init__(self, rows: Rows, home: Place, numbers: Array | None = None) -> None:
        self._are_points = numbers is not None
        rows = rows if numbers is None else rows.as_points()[numbers]
        self.values, self.metric = home.put(rows.values), rows.metric
        self._latest: tuple[Rows, Screened] | None = self._searchable(rows)

    def _searchable(self, rows: Rows) -> tuple[Rows, Screened]:
        return rows, Screened(rows if self._are_points else rows.as_points())

    def at(self, place: Place) -> tuple[Rows, Screened]:
        latest = self._latest
        if latest is None or latest[0].place != place or latest[1].tier is not tier_at(place):
            self._latest = latest = self._searchable(bind(place.put(self.values), self.metric))
        return latest

    def __getstate__(self) -> dict[str, Any]:
        # Encodings are laid out for one machine's registers.
        return {**vars(self), "_latest": None}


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
    if np.isscalar(sample_weight):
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
