"""Searching the training rows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from covey._backend.arrays import Array, HostArray, Place, place_of, sparse_rows, to_host
from covey._backend.validation import as_amount, as_count, check_choice
from covey._estimator import DistanceEstimator, StoredRows
from covey.kernels import (
    Neighborhoods,
    Rows,
    Screened,
    check_k,
    neighbors,
    result_dtype,
    within_radius,
)


class KNeighborsSearch(DistanceEstimator):
    """The queries that all neighbour estimators answer."""

    n_neighbors: int | str
    n_neighbors_: int
    _RULES: tuple[str, ...] = ("sqrt",)

    def _fixed_k(self, n: int) -> int | None:
        """`n_neighbors` for `n` training rows, unless it is to be learned."""
        if not isinstance(self.n_neighbors, str):
            return as_count(self.n_neighbors, "n_neighbors")
        check_choice(self.n_neighbors, "n_neighbors, if not a number,", self._RULES)
        return round(math.sqrt(n)) if self.n_neighbors == "sqrt" else None

    def _remember(self, X: Any, rows: Rows, k: int) -> None:
        self._index = StoredRows(rows, place_of(X))
        self.n_samples_fit_, self.n_neighbors_ = len(rows), k

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * rows * (self.n_neighbors == "auto") if fitting else rows * self.n_samples_fit_

    def _place_for(self, values: Array, fitting: bool) -> Place:
        # The queries are the smaller side, so they go to the training rows.
        if not fitting and self.device is None:
            return place_of(self._index.values)
        return super()._place_for(values, fitting)

    @contextmanager
    def _searching(self, X: Any) -> Iterator[tuple[Rows, Screened, Place]]:
        """The queries, the points, and where results belong. None asks for the training rows."""
        if X is not None:
            with self._new_rows(X) as queries:
                yield queries, self._index.at(queries.place)[1], place_of(X)
            return
        self._check_fitted()
        place = self._place_for(self._index.values, fitting=False)
        with place.active():
            yield *self._index.at(place), place_of(self._index.values)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances to, and row numbers of, each row's nearest training rows.

        Nearest first, ties to the lowest row number. Without `X`, the training rows are the queries
        and none is its own neighbour.
        """
        with self._searching(X) as (queries, points, home):
            k = self.n_neighbors_ if n_neighbors is None else n_neighbors
            k = check_k(k, "n_neighbors", len(points.rows), X is None)
            found = neighbors(queries, points, k, result_dtype(queries, points.rows), X is None)
            return tuple(map(home.put, found)) if return_distance else home.put(found[1])

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix of ones, or with ``mode="distance"`` of distances."""
        check_choice(mode, "mode", ("connectivity", "distance"))
        distances, indices = self.kneighbors(X, n_neighbors)
        home = place_of(indices)
        with home.active():
            counts = home.full(indices.shape[0], indices.shape[1], home.xp.int64)
            flat = (home.xp.reshape(array, (-1,)) for array in (indices, distances))
            return self._graph(home, Neighborhoods(counts, *flat), mode)

    def _graph(self, home: Place, found: Neighborhoods, mode: str) -> Any:
        ones = place_of(found.distances).xp.ones_like
        values = found.distances if mode == "distance" else ones(found.distances)
        return sparse_rows(home, values, found.indices, found.counts, self.n_samples_fit_)


class NearestNeighbors(KNeighborsSearch):
    """Exact search for the k nearest rows, or for all within a radius.

    The model refers to the training array and does not copy it: fit again after changing it.

    Parameters
    ----------
    n_neighbors : int or "sqrt"
        "sqrt" is the square root of the number of training rows, rounded.
    radius : float
    metric : str
        One of `covey.kernels.METRICS`. The default, with ``p=2``, is Euclidean.
    p : float
        The power of the Minkowski metric.
    metric_params : dict or None
        ``{"w": column_weights}``.
    device : {None, "auto", "cpu", "cuda"}
        Where to compute; by default, where the training rows are. Results return to where the
        queries are.

    Examples
    --------
    >>> search = NearestNeighbors(n_neighbors=1).fit([[0.0], [1.0], [5.0]])
    >>> search.kneighbors([[4.0]])
    (array([[1.]]), array([[2]]))
    >>> search.radius_neighbors([[0.0]], radius=1, return_distance=False)[0]
    array([0, 1])
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        radius: float = 1.0,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Remember the rows of `X`. `y` is ignored."""
        as_amount(self.radius, "radius")
        with self._training_rows(X) as rows:
            self._remember(X, rows, self._fixed_k(len(rows)) or 1)
        return self

    def _within(self, X: Any, radius: float | None, ordered: bool) -> tuple[Neighborhoods, Place]:
        radius = as_amount(self.radius if radius is None else radius, "radius")
        with self._searching(X) as (queries, points, home):
            dtype = result_dtype(queries, points.rows)
            options = {"exclude_self": X is None, "by_distance": ordered}
            return Neighborhoods(
                *map(home.put, within_radius(queries, points, radius, dtype, **options))
            ), home

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The distances to, and row numbers of, the training rows at most `radius` from each row.

        Each is an object array that holds one array per query, in order of row number or, with
        `sort_results`, of distance. Without `X`, as for `kneighbors`.
        """
        found, _ = self._within(X, radius, sort_results)
        ends = to_host(found.counts).cumsum().tolist()
        indices = _split(found.indices, ends)
        return (_split(found.distances, ends), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix of ones, or with ``mode="distance"`` of distances."""
        check_choice(mode, "mode", ("connectivity", "distance"))
        found, home = self._within(X, radius, sort_results)
        with home.active():
            return self._graph(home, found, mode)


def _split(flat: Array, ends: list[int]) -> HostArray:
    pieces = np.empty(len(ends), dtype=object)
    for row, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        pieces[row] = flat[start:end] if start < end else flat[:0]
    return pieces
