"""Searching the training rows."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from covey._backend.arrays import Array, HostArray, Place, is_dask, place_of, to_host
from covey._backend.operations import sparse_rows
from covey._backend.parameters import as_amount, as_count, check_choice
from covey._backend.sources import opened
from covey._backend.validation import rows_from
from covey._blocks import StoredRows, moved, parts_of, rowwise, sized
from covey._estimator import DistanceEstimator
from covey._frames import own_columns
from covey.kernels import Neighborhoods, Rows, check_k, joined


class KNeighborsSearch(DistanceEstimator):
    """The queries that all neighbour estimators answer."""

    n_neighbors: int | str
    n_neighbors_: int
    _RULES: tuple[str, ...] = ("sqrt",)
    _TAKES_SPARSE = True

    def _fixed_k(self, n: int) -> int | None:
        """`n_neighbors` for `n` training rows, unless it is to be learned."""
        if not isinstance(self.n_neighbors, str):
            return as_count(self.n_neighbors, "n_neighbors")
        check_choice(self.n_neighbors, "n_neighbors, if not a number,", self._RULES)
        return round(math.sqrt(n)) if self.n_neighbors == "sqrt" else None

    def _remember(self, index: StoredRows, k: int, place: Place) -> None:
        index.prepare(place, k)
        self._index, self.n_samples_fit_, self.n_neighbors_ = index, len(index), k

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * rows * (self.n_neighbors == "auto") if fitting else rows * self.n_samples_fit_

    def _place_for(self, values: Array, fitting: bool) -> Place:
        # The queries are the smaller side, so they go to the training rows.
        if not fitting and self.device is None:
            return place_of(self._index.values).for_kernels
        return super()._place_for(values, fitting)

    def _for_each_query(self, X: Any, k: int, answer: Callable[[Rows, int | None], Any]) -> Any:
        """`answer` takes queries and, if `X` is None and so they are training rows, the first's
        number."""
        if X is not None:
            with self._new_rows(X) as queries:
                return moved(answer(queries, None), place_of(X))
        index, place = self._index, self._place_for(self._index.values, fitting=False)
        return index.for_each(place, place_of(index.values), 32 * k, answer)

    def _distance_type(self, queries: Rows) -> Any:
        """float32 if the queries and the training rows both are."""
        xp, narrow = queries.xp, self._index.at(queries.place).narrow or queries.metric.precomputed
        return xp.float32 if narrow and queries.values.dtype == xp.float32 else xp.float64

    @rowwise
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances to, and row numbers of, each row's nearest training rows.

        Nearest first, ties to the lowest row number. Without `X`, the training rows are the queries
        and none is its own neighbour.
        """
        self._check_fitted()
        k = self.n_neighbors_ if n_neighbors is None else n_neighbors
        k = check_k(k, "n_neighbors", self.n_samples_fit_, X is None)

        def answer(queries: Rows, first: int | None) -> Any:
            found = self._index.nearest(queries, k, self._distance_type(queries), first)
            return found if return_distance else found[1]

        return self._for_each_query(X, k, answer)

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix of ones, or with ``mode="distance"`` of distances."""
        check_choice(mode, "mode", ("connectivity", "distance"))
        found = self.kneighbors(X, n_neighbors)
        distances, indices = map(to_host, found) if is_dask(X) else found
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

    The model refers to the training array and does not copy it: fit again after changing it. It may
    be a sparse matrix, a Dask array, or a .npy or Parquet file of any size, and so may the queries.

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
        with self._training_data(X) as data:
            self._remember(StoredRows.of(data), self._fixed_k(len(data)) or 1, data.place)
        return self

    def _within(
        self, X: Any, radius: float | None, ordered: bool
    ) -> tuple[list[Neighborhoods], Place]:
        radius = as_amount(self.radius if radius is None else radius, "radius")
        self._check_fitted()
        home, found = place_of(self._index.values if X is None else X), []
        for first, queries in self._queries(X):
            with queries.place.active():
                dtype = self._distance_type(queries)
                parts = self._index.within(queries, radius, dtype, first, ordered)
                found += [moved(part, home) for part in parts]
        return found, home

    def _queries(self, X: Any) -> Iterator[tuple[int | None, Rows]]:
        if X is None:
            with (place := self._place_for(self._index.values, fitting=False)).active():
                yield from self._index.own(place, 64)
            return
        X, start = own_columns(opened(X), list(getattr(self, "feature_names_in_", []))), 0
        X = sized(self, X)
        for part in parts_of(X, place_of(X)) if len(getattr(X, "shape", ())) == 2 else [X]:
            with rows_from(start), self._new_rows(part) as queries:
                start += len(queries)
            yield None, queries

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
        parts, _ = self._within(X, radius, sort_results)
        indices = _split(parts, "indices")
        return (_split(parts, "distances"), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix of ones, or with ``mode="distance"`` of distances."""
        check_choice(mode, "mode", ("connectivity", "distance"))
        parts, home = self._within(X, radius, sort_results)
        with home.active():
            return self._graph(home, Neighborhoods(*joined(parts)), mode)


def _split(parts: list[Neighborhoods], field: str) -> HostArray:
    def lists(part: Neighborhoods) -> Iterator[Array]:
        counts = to_host(part.counts)
        ends = counts.cumsum() * (counts > 0)  # the standard has no slice that starts at the end
        spans = map(slice, (ends - counts).tolist(), ends.tolist())
        return map(getattr(part, field).__getitem__, spans)

    count = sum(part.counts.shape[0] for part in parts)
    return np.fromiter(itertools.chain.from_iterable(map(lists, parts)), object, count)
