"""The arguments of a public kernel: one problem, or a batch of independent ones."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from covey._backend.arrays import (
    Array,
    DType,
    blocks,
    common_place,
    is_sparse,
    place_of,
    to_host,
)
from covey._backend.memory import rows_within_budget
from covey._backend.sources import opened
from covey._backend.sparse import SparseMatrix
from covey._backend.validation import as_matrix, as_row_numbers, as_source
from covey._frames import column_names, select_columns
from covey.kernels._metric import Metric
from covey.kernels._prepare import prepare, read_rows, result_dtype
from covey.kernels._rows import Rows
from covey.kernels._tiers import tier_at

# Listed pairs cost about this many times as much as pairs in a tile.
_LISTED_PAIR_COST = 16


def _mixed(queries: Any, points: Any, w: Any) -> tuple[Array, Array, Metric]:
    """Both tables encoded alike, under Gower's metric with ranges over the two together."""
    if points is None or points is queries:
        x, metric = read_rows(queries, "gower", w=w)
        return x, x, metric
    y, metric = read_rows(points, "gower", w=w)
    assert metric.mixture
    x = metric.mixture.encode(queries, "the other table")
    return x, y, dataclasses.replace(metric, mixture=metric.mixture.spanning(x))


class Problems:
    """`count` problems of `m` queries and `n` points. A side without a batch axis is shared."""

    def __init__(
        self, queries: Any, points: Any, names: tuple[str, str], sparse: bool = False, **metric: Any
    ) -> None:
        """With `sparse`, either side may be so, and then both are made so."""
        alone = points is None or points is queries
        queries = opened(queries)
        points = points if points is None else queries if alone else opened(points)
        self._sparse = sparse and (is_sparse(queries) or is_sparse(points))
        if isinstance(metric["metric"], str) and metric["metric"] == "gower":
            queries, points, self.metric = _mixed(queries, points, metric["w"])
            x = queries
        else:
            x, self.metric = read_rows(queries, name=names[0], matrix=self._matrix, **metric)
            ours, theirs = column_names(queries), column_names(points)
            if ours and theirs and ours != theirs and sorted(ours) == sorted(theirs):
                points = select_columns(points, ours)
        self._home, self.place = place_of(x), place_of(x).for_kernels
        with self.place.active():
            self.queries = prepare(
                self.place.put(x), self.metric, names[0], getattr(queries, "columns", None)
            )
            if self.metric.precomputed:
                self.points = self._columns(points, names)
                batches: list[Any] = [x.shape[:-2], ()]
                self.n = len(self.points)
            else:
                y = x if points is None or points is queries else self._like(x, points, names)
                labels = getattr(points, "columns", None)
                self.points = (
                    self.queries
                    if y is x
                    else prepare(self.place.put(y), self.metric, names[1], labels)
                )
                batches = [x.shape[:-2], y.shape[:-2]]
                self.n = y.shape[-2]
        if all(batches) and batches[0] != batches[1]:
            raise ValueError(
                f"{names[0]} holds {batches[0][0]} problems and {names[1]} {batches[1][0]}: give "
                "both the same batch length, or pass a 2D array to share it between all problems."
            )
        self.m: int = x.shape[-2]
        self.batch_shape: tuple[int, ...] = tuple(batches[0] or batches[1])
        self.dtype: DType = result_dtype(self.queries, self.points)
        self._strides = self.m * bool(batches[0]), self.n * bool(batches[1])

    def _matrix(self, values: Any, name: str) -> Array:
        if not self._sparse:
            return as_matrix(values, name, batched=True)
        if is_sparse(values):
            return as_source(values, name)
        with place_of(values).active():
            return SparseMatrix.from_dense(as_matrix(values, name))

    def _like(self, x: Array, points: Any, names: tuple[str, str]) -> Array:
        y = self._matrix(points, names[1])
        common_place(**{names[0]: x, names[1]: y})
        if x.shape[-1] != y.shape[-1]:
            raise ValueError(
                f"{names[0]} has {x.shape[-1]} columns and {names[1]} has {y.shape[-1]}: "
                "both need the same columns, in the same order."
            )
        return y

    def _columns(self, points: Any, names: tuple[str, str]) -> Rows:
        """The matrix's columns, or those that `points` numbers."""
        columns = self.queries.as_points()
        if points is None:
            return columns
        shape = points.shape if hasattr(points, "shape") else to_host(points).shape
        if len(shape) == 1:
            return columns[as_row_numbers(points, names[1], len(columns))]
        if len(shape) < 2 or shape[-2] != len(columns):
            raise ValueError(
                f"With metric='precomputed', {names[0]} holds the distances to {len(columns)} "
                f"points, but {names[1]} has shape {tuple(shape)}. Pass None for {names[1]}."
            )
        return columns

    @property
    def count(self) -> int:
        return self.batch_shape[0] if self.batch_shape else 1

    def __getitem__(self, problem: int) -> tuple[Rows, Rows]:
        first, second = (problem * stride for stride in self._strides)
        return self.queries[first : first + self.m], self.points[second : second + self.n]

    def solve(
        self,
        one: Callable[[int, Rows, Rows], tuple[Array, ...]],
        many: Callable[[slice, Array], tuple[Array, ...]],
    ) -> tuple[Array, ...]:
        """Results from `one` for each problem. Many small problems would spend all their time on
        calls, so those go to `many`, as stacks of float64 distance matrices."""
        with self.place.active():
            if not self.batch_shape:
                return tuple(map(self._home.put, one(0, self.queries, self.points)))
            pair_cost = _LISTED_PAIR_COST * (self.points.columns + 8)
            parts: Iterator[tuple[Any, tuple[Array, ...]]]
            if self.m * self.n * pair_cost <= tier_at(self.place).SMALL_WORK:
                size = rows_within_budget(self.place, 64 * self.m * self.n, 1 << 20)
                parts = ((b, many(b, self._matrices(b))) for b in blocks(self.count, size))
            else:
                parts = ((i, one(i, *self[i])) for i in range(self.count))
            outputs: list[Array] = []
            for where, results in parts:
                shapes = (r.shape[isinstance(where, slice) :] for r in results)
                outputs = outputs or [
                    self.place.empty((self.count, *shape), result.dtype)
                    for shape, result in zip(shapes, results, strict=True)
                ]
                for output, result in zip(outputs, results, strict=True):
                    output[where, ...] = result
            return tuple(map(self._home.put, outputs))

    def _matrices(self, block: slice) -> Array:
        xp, arange = self.place.xp, self.place.arange
        problem = arange(block.start, block.stop)[:, None, None]
        first = problem * self._strides[0] + arange(self.m)[None, :, None]
        second = problem * self._strides[1] + arange(self.n)[None, None, :]
        pairs = (xp.reshape(side, (-1,)) for side in xp.broadcast_arrays(first, second))
        distances = tier_at(self.place).paired(self.queries, self.points, *pairs)
        return xp.reshape(distances, (-1, self.m, self.n))
