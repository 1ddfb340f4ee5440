"""The tile producer: the formulas, evaluated on whole arrays one column at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from covey._backend.arrays import Array, blocks
from covey._backend.memory import rows_within_budget
from covey.kernels import _formulas
from covey.kernels._metric import WEIGHTS
from covey.kernels._rows import Rows

_BYTES_PER_PAIR = 96  # the most temporaries that a formula and a reducer hold together


class _Pair:
    """`_formulas.Pair` for every query with every point, or for the listed pairs."""

    def __init__(self, queries: Rows, points: Rows, listed: tuple[Array, Array] | None) -> None:
        self.queries, self.points, self.listed = queries, points, listed
        self.xp, self.formula = queries.xp, queries.metric.formula

    def _align(self, x: Array, y: Array) -> tuple[Array, Array]:
        xp = self.xp
        if self.listed:
            x, y = xp.take(x, self.listed[0]), xp.take(y, self.listed[1])
        else:
            x, y = x[:, None], y[None, :]
        return xp.astype(x, xp.float64), xp.astype(y, xp.float64)

    def column(self, index: int) -> tuple[Array, Array]:
        return self._align(self.queries.values[:, index], self.points.values[:, index])

    def extras(self) -> tuple[Array, Array]:
        return self._align(self.queries.extra, self.points.extra)

    def parameter(self, position: int) -> float:
        return float(self.queries.metric.parameters[position])

    def entry(self) -> Array:
        xp, matrix = self.xp, self.queries.values
        columns = xp.astype(self.points.values[:, 0], xp.int64)
        if self.listed:
            entries = matrix[self.listed[0], xp.take(columns, self.listed[1])]
        else:
            entries = xp.take(matrix, columns, axis=1)
        return xp.astype(entries, xp.float64)

    def _terms(self, term: _formulas.Term, columns: slice) -> Iterator[tuple[Array, float]]:
        for index in range(columns.start, columns.stop):
            if weight := self.parameter(WEIGHTS + index) if self.formula.weighted else 1.0:
                value = term(*self.column(index), *self._mixture_terms(index))
                yield self.xp.astype(value, self.xp.float64, copy=False), weight

    def _mixture_terms(self, index: int) -> list[Array]:
        metric, place = self.queries.metric, self.queries.place
        own = metric.parameters[WEIGHTS + index :: metric.columns] if metric.mixture else ()
        return [place.full((), float(number), self.xp.float64) for number in own]

    def sum(self, term: _formulas.Term) -> Array:
        return sum(
            sum(
                value if weight == 1 else weight * value for value, weight in self._terms(term, run)
            )
            for run in blocks(self.points.columns, _formulas.RUN)
        )

    def max(self, term: _formulas.Term) -> Array:
        terms = self._terms(term, slice(0, self.points.columns))
        largest, _ = next(terms)
        for value, _ in terms:
            largest = self.xp.maximum(largest, value)
        return largest

    def power(self, base: Array, exponent: float) -> Array:
        return base**exponent

    def decay(self, value: Array) -> Array:
        return self.xp.exp(-value)

    def replace(self, value: Array, where: Array, by: Callable[[], Array]) -> Array:
        return self.xp.where(where, by(), value) if self.xp.any(where) else value


def tile(queries: Rows, points: Rows, listed: tuple[Array, Array] | None = None) -> Array:
    """The float64 distances between all queries and points, or between the listed pairs."""
    with np.errstate(over="ignore"):  # Minkowski recovers from overflow by itself
        return _formulas.distance(_Pair(queries, points, listed))


def tile_rows(rows: Rows, width: int) -> int:
    """The height of a tile that is `width` wide: in a CPU's cache, or enough to fill a GPU."""
    pairs = 1 << 24 if rows.place.is_cuda else 1 << 16
    return rows_within_budget(rows.place, _BYTES_PER_PAIR * width, max(1, pairs // width))
