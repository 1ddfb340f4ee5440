"""What the neighbour classifier and regressor share: weights, and choosing k."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from covey._backend.arrays import HOST, Array, HostArray, Place, blocks, namespace
from covey._backend.memory import rows_within_budget
from covey._backend.operations import lookup
from covey._backend.parameters import as_count, check_choice
from covey._blocks import Results, StoredRows
from covey._estimator import check_target_count
from covey.kernels import Rows, check_k
from covey.neighbors._search import KNeighborsSearch

_CACHED_CELLS = 1 << 17


class KNeighborsPredictor(KNeighborsSearch):
    _RULES = ("sqrt", "auto")

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: str | Callable[[Array], Array] = "uniform",
        max_neighbors: int | None = None,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.max_neighbors = max_neighbors
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.device = device

    def _score_every_k(
        self, targets: HostArray, found: Iterator[tuple[slice, Array, Array]]
    ) -> HostArray:
        """The leave-one-out `score` for each k, from the `_neighborhoods` of the largest."""
        raise NotImplementedError

    def _fit(self, X: Any, targets: HostArray) -> None:
        """`targets` holds a number, or a row of them, for each row of `X`."""
        if not callable(self.weights):
            check_choice(self.weights, "weights", ("uniform", "distance"))
        with self._training_data(X) as data:
            check_target_count(targets.shape, len(data))
            index, k, scores = StoredRows.of(data), self._fixed_k(len(data)), None
            if k is None:
                scores = self._leave_one_out(index, data.place, targets)
                k = int(scores.argmax()) + 1
            self._targets, self.k_scores_ = targets, scores
            self._remember(index, k, data.place)

    def _leave_one_out(self, index: StoredRows, place: Place, targets: HostArray) -> HostArray:
        if len(index) < 2:
            raise ValueError("n_neighbors='auto' needs at least 2 rows, but n_samples=1.")
        default = min(max(30, math.isqrt(len(index))), 100)
        most = default if self.max_neighbors is None else self.max_neighbors
        most = min(as_count(most, "max_neighbors"), len(index) - 1)
        wanted = index, most, targets, self._classes_in(targets)
        found = (
            (slice(first + block.start, first + block.stop), values, weights)
            for first, rows in index.own(place, 0)
            for block, values, weights in self._neighborhoods(rows, first, *wanted)
        )
        return self._score_every_k(targets, found)

    def _neighborhoods(
        self,
        queries: Rows,
        first: int | None,
        index: StoredRows,
        k: int,
        targets: HostArray,
        classes: int,
    ) -> Iterator[tuple[slice, Array, Array]]:
        """For each block of queries: its neighbours' targets, and their float64 weights. There is
        room for a vote for each of so many `classes`."""
        place, table = queries.place, queries.place.put(targets)
        row_bytes = 2 * (64 + 40 * targets[0].size) * k + 16 * classes
        height = _CACHED_CELLS // (targets[0].size * k) if place is HOST else len(queries)
        for block in blocks(len(queries), rows_within_budget(place, row_bytes, 1 << 16)):
            own = None if first is None else first + block.start
            distances, indices = index.nearest(queries[block], k, place.xp.float64, own)
            weights = self._weights_for(distances)
            for part in blocks(block.stop - block.start, height):
                within = slice(block.start + part.start, block.start + part.stop)
                yield within, lookup(table, indices[part, :]), weights[part, :]

    def _classes_in(self, targets: HostArray) -> int:
        return 0

    def _weights_for(self, distances: Array) -> Array:
        xp = namespace(distances)
        if callable(self.weights):
            return xp.astype(self.weights(distances), xp.float64)
        if self.weights == "uniform":
            return xp.ones_like(distances)
        # Neighbours at distance 0 have all the say.
        exact = distances == 0
        return xp.where(
            exact[:, :1], xp.astype(exact, xp.float64), 1 / xp.where(exact, 1.0, distances)
        )

    def _predict_with(self, X: Any, combine: Callable[[Array, Array], Array]) -> Array:
        self._check_fitted()
        k = check_k(self.n_neighbors_, "n_neighbors", self.n_samples_fit_, X is None)
        classes = self.classes_.shape[0] if hasattr(self, "classes_") else 0

        def answer(queries: Rows, first: int | None) -> Array:
            found = self._neighborhoods(queries, first, self._index, k, self._targets, classes)
            results = Results(len(queries), queries.place, may_spill=False)
            for block, values, weights in found:
                results.write(block.start, combine(values, weights))
            return results.whole()

        return self._for_each_query(X, k, answer)
