"""What the neighbour classifier and regressor share: weights, and choosing k."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from covey._backend.arrays import Array, HostArray, blocks, lookup, namespace, place_of
from covey._backend.memory import rows_within_budget
from covey._backend.validation import as_count, check_choice
from covey._supervised import check_target_count
from covey.kernels import Rows, Screened, check_k, neighbors, without_self
from covey.neighbors._search import KNeighborsSearch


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
        with self._training_rows(X) as rows:
            check_target_count(targets.shape, len(rows))
            k, scores = self._fixed_k(len(rows)), None
            if k is None:
                scores = self._leave_one_out(rows, targets)
                k = int(scores.argmax()) + 1
            self._targets, self.k_scores_ = targets, scores
            self._remember(X, rows, k)

    def _leave_one_out(self, rows: Rows, targets: HostArray) -> HostArray:
        if len(rows) < 2:
            raise ValueError("n_neighbors='auto' needs at least 2 rows, but n_samples=1.")
        default = min(max(30, math.isqrt(len(rows))), 100)
        most = default if self.max_neighbors is None else self.max_neighbors
        most = min(as_count(most, "max_neighbors"), len(rows) - 1)
        found = self._neighborhoods(rows, Screened(rows.as_points()), most, targets, True)
        return self._score_every_k(targets, found)

    def _neighborhoods(
        self, queries: Rows, points: Screened, k: int, targets: HostArray, exclude_self: bool
    ) -> Iterator[tuple[slice, Array, Array]]:
        """For each block of queries: its neighbours' targets, and their float64 weights."""
        place, xp = queries.place, queries.xp
        k = check_k(k, "n_neighbors", len(points.rows), exclude_self)
        table = place.put(targets)
        row_bytes = 2 * (64 + 40 * targets[0].size) * k + 16 * self._outputs(targets)
        for block in blocks(len(queries), rows_within_budget(place, row_bytes, 1 << 16)):
            distances, indices = neighbors(queries[block], points, k + exclude_self, xp.float64)
            if exclude_self:
                own = place.arange(block.start, block.stop)
                distances, indices = without_self(own, distances, indices)
            yield block, lookup(table, indices), self._weights_for(distances)

    def _outputs(self, targets: HostArray) -> int:
        """How many numbers are worked out for each query."""
        return int(targets[0].size)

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
        with self._searching(X) as (queries, points, home):
            k, targets = self.n_neighbors_, self._targets
            found = self._neighborhoods(queries, points, k, targets, X is None)
            parts = [combine(values, weights) for _, values, weights in found]
            return home.put(place_of(parts[0]).xp.concat(parts))
