"""Where the values for missing cells come from."""

import warnings
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import HostArray, to_host
from covey._backend.labels import members_by_label
from covey._backend.parameters import as_count
from covey._blocks import LocalDataset
from covey._estimator import DistanceEstimator, checked_n_clusters
from covey._frames import Column, Table
from covey.cluster import KMedoids
from covey.impute._writing import Filling, with_cells
from covey.kernels import Assigner, Metric, Rows, Screened, neighbors, read_rows

_SETTING_UP = 100  # a search among one column's donors takes as long as so many queries do


def typical(values: HostArray, column: Column) -> HostArray:
    """Of each row of present values: the mean, the median level, or the most common category. Of
    equally common ones, the earliest."""
    if not column.categorical:
        return values[:, 0] + np.mean(values - values[:, :1], axis=1, dtype=np.float64)
    if column.kind == "ordinal":
        return np.sort(values, axis=1)[:, (values.shape[1] - 1) // 2]
    rows = np.arange(len(values))
    keys = (values + rows[:, None] * len(column.levels)).astype(np.int64).reshape(-1)
    _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return values[rows, counts[kinds].reshape(values.shape).argmax(axis=1)]


class _Imputer(
    OneToOneFeatureMixin, TransformerMixin, DistanceEstimator, auto_wrap_output_keys=None
):  # type: ignore[call-arg]
    column_weights: Any
    categorical_features: Any

    def _read(self, X: Any, matrix: Any) -> tuple[Any, Metric]:
        return read_rows(X, "gower", w=self.column_weights, categorical=self.categorical_features)

    def _learn(self, rows: Rows, table: Table) -> None:
        raise NotImplementedError

    def _fillings(
        self, rows: Rows, gaps: HostArray, columns: tuple[Column, ...]
    ) -> Iterator[Filling]:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        with self._training_rows(X) as rows:
            assert rows.metric.mixture
            table = Table(to_host(rows.values), rows.metric.mixture.schema)
            if len(empty := np.flatnonzero(np.isnan(table.values).all(axis=0))):
                name = table.schema.names[empty[0]]
                raise ValueError(f"Column {name!r} has no value to fill its cells from: drop it.")
            self._learn(rows, table)
        return self

    def transform(self, X: Any) -> Any:
        """A copy of `X`, of the same type, with its missing cells filled. Other cells stay as they
        are, but a column of whole numbers with a gap becomes one of floats."""
        with self._new_rows(X) as rows:
            assert rows.metric.mixture
            schema = rows.metric.mixture.schema
            gaps = np.isnan(to_host(schema.encode(X, type(self).__name__).values))
            return with_cells(X, schema, list(self._fillings(rows, gaps, schema.columns)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class KNNImputer(_Imputer):
    """Fill each missing cell from the nearest training rows that have that column.

    Numbers and times get the mean, ordered categories the median, and others the most common value.
    The time is that of a search for each row with a gap.

    Parameters
    ----------
    n_neighbors : int
    column_weights : list or dict, optional
        For Gower's metric.
    categorical_features, device
        As for `covey.tree.DecisionTreeClassifier`.

    Examples
    --------
    >>> KNNImputer(1).fit_transform([[1, "a"], [2, None], [9, "b"], [None, "b"]]).tolist()
    [[1, 'a'], [2, 'a'], [9, 'b'], [9.0, 'b']]
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        column_weights: Any = None,
        categorical_features: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.column_weights = column_weights
        self.categorical_features = categorical_features
        self.device = device

    def _work(self, rows: int, fitting: bool) -> float:
        return 0 if fitting else rows * len(self._values) / 4

    def _learn(self, rows: Rows, table: Table) -> None:
        as_count(self.n_neighbors, "n_neighbors")
        self._values = table.values.copy()

    def _fillings(
        self, rows: Rows, gaps: HostArray, columns: tuple[Column, ...]
    ) -> Iterator[Filling]:
        points, present = Rows(rows.place.put(self._values), rows.metric), ~np.isnan(self._values)
        alike: dict[bytes, list[int]] = {}  # columns that the same rows have share their donors
        for index in np.flatnonzero(gaps.any(axis=0)).tolist():
            alike.setdefault(np.packbits(present[:, index]).tobytes(), []).append(index)
        askers = [np.flatnonzero(gaps[:, group].any(axis=1)) for group in alike.values()]
        listed = self._listed(rows, points, askers, present.mean())
        for group, asking in zip(alike.values(), askers, strict=True):
            gives = present[:, group[0]]
            k = min(self.n_neighbors, int(gives.sum()))
            chosen, lists = np.empty((len(asking), k), np.int64), listed[asking]
            counts = (giving := gives[lists]).cumsum(axis=1)
            served = giving.sum(axis=1) >= k
            chosen[served] = lists[giving & (counts <= k) & served[:, None]].reshape(-1, k)
            if not served.all():
                donors = np.flatnonzero(gives)
                chosen[~served] = donors[_nearest(rows[asking[~served]], points[donors], k)]
            for index in group:
                own = gaps[asking, index]
                yield Filling(
                    index, asking[own], typical(self._values[chosen[own], index], columns[index])
                )

    def _listed(
        self, rows: Rows, points: Rows, askers: list[HostArray], filled: float
    ) -> HostArray:
        """For each row with a gap, so many of its nearest points that most columns will have their
        donors among them. The lists are empty unless they spare many searches."""
        asking = np.unique(np.concatenate([np.empty(0, np.int64), *askers]))
        if 2 * (sum(map(len, askers)) + _SETTING_UP * (len(askers) - 1)) <= 3 * len(asking):
            return np.empty((len(rows), 0), np.int64)
        length = min(int((1.5 * self.n_neighbors + 5) / max(filled, 0.2)), len(points))
        lists = np.zeros((len(rows), length), np.int64)
        lists[asking] = _nearest(rows[asking], points, length)
        return lists


def _nearest(rows: Rows, points: Rows, k: int) -> HostArray:
    return to_host(neighbors(rows, Screened(points), k, rows.xp.float64)[1])


class ClusterImputer(_Imputer):
    """Fill each missing cell with the typical value in its row's cluster, in linear time.

    Clusters are found around medoids, among the fuller half of the rows. Values are chosen as by
    `KNNImputer`, whose other parameters it has.

    Parameters
    ----------
    n_clusters : int
    random_state : int or NumPy generator

    Examples
    --------
    >>> X = [[0, 10], [1, 12], [1, np.nan], [8, 90], [9, 94]]
    >>> ClusterImputer(2).fit_transform(np.array(X))[2]
    array([ 1., 11.])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        column_weights: Any = None,
        categorical_features: Any = None,
        random_state: Any = 0,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.column_weights = column_weights
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.device = device

    def _work(self, rows: int, fitting: bool) -> float:
        return float(rows * as_count(self.n_clusters, "n_clusters") * (10 if fitting else 1))

    def _learn(self, rows: Rows, table: Table) -> None:
        k = checked_n_clusters(self.n_clusters, len(rows))
        # A row with many gaps is near everything, and would make a medoid that says nothing.
        gaps = np.isnan(table.values).sum(axis=1)
        fuller = np.flatnonzero(gaps <= np.sort(gaps)[max(k - 1, len(gaps) // 2)])
        search = KMedoids(k, method="clara", random_state=self.random_state)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            medoids = rows[fuller[search.best_medoids(LocalDataset.of(rows[fuller]), k).medoids]]
        labels = to_host(Assigner(rows, once=True).labels(medoids))
        groups = [*members_by_label(labels), *[labels[:0]] * k][:k]
        self._medoids, self._typical = to_host(medoids.values), np.empty((k, rows.columns))
        for index, column in enumerate(table.schema.columns):
            cells = table.values[:, index]
            for label, members in enumerate(groups):
                own = cells if np.isnan(cells[members]).all() else cells[members]
                self._typical[label, index] = typical(own[None, ~np.isnan(own)], column)[0]

    def _fillings(
        self, rows: Rows, gaps: HostArray, columns: tuple[Column, ...]
    ) -> Iterator[Filling]:
        medoids = Rows(rows.place.put(self._medoids), rows.metric)
        labels = to_host(Assigner(rows, once=True).labels(medoids))
        for index in np.flatnonzero(gaps.any(axis=0)).tolist():
            (asking,) = gaps[:, index].nonzero()
            yield Filling(index, asking, self._typical[labels[asking], index])
