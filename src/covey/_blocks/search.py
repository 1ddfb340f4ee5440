"""Searching rows that a model has stored, however many blocks they come in.

Each block gives its own nearest points, and two such lists merge into the list for both blocks.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from covey._backend.arrays import HOST, Array, DType, HostArray, Place, blocks, namespace, place_of
from covey._backend.memory import check_result_fits, rows_within_budget, shrinking
from covey._backend.progress import report
from covey._backend.scratch import check_not_cut_short, in_a_file
from covey._backend.settings import settings
from covey._backend.sparse import SparseMatrix
from covey._backend.validation import Derived, as_floats
from covey._blocks.block import Block
from covey._blocks.dataset import Dataset
from covey._blocks.local import dataset_of
from covey._blocks.results import Results
from covey.kernels import (
    Metric,
    Neighborhoods,
    Rows,
    Screened,
    bind,
    in_order,
    joined,
    neighbors,
    owners_of,
    prepare_search,
    round_up,
    tier_at,
    within_radius,
    without_self,
)

_ROWS_TO_PREPARE, _COLUMNS_TO_PREPARE = 8192, 15


class StoredRows:
    """Rows that a model searches later, and their encodings on the device that last did.

    `values` are what `as_source` gives, and are not copied. If they `are_points`, a precomputed
    metric's values are column numbers already.
    """

    def __init__(self, values: Any, metric: Metric, are_points: bool = False) -> None:
        self.values, self.metric, self._are_points = values, metric, are_points
        self._latest: tuple[Any, Dataset] | None = None

    @classmethod
    def of(cls, data: Dataset) -> "StoredRows":
        stored = cls(data.values, data.metric)
        stored._latest = stored._key(data.place), data
        return stored

    def __len__(self) -> int:
        return int(self.values.shape[0])

    def __getstate__(self) -> dict[str, Any]:
        # Encodings are laid out for one machine's registers.
        return {**vars(self), "_latest": None}

    def _key(self, place: Place) -> Any:
        return place, tier_at(place), settings().memory

    def at(self, place: Place) -> Dataset:
        check_not_cut_short(self.values)
        latest, key = self._latest, self._key(place)
        if latest is None or latest[0] != key:
            self._latest = latest = (
                key,
                dataset_of(self.values, self.metric, place, least_rows=None),
            )
        return latest[1]

    def prepare(self, place: Place, k: int) -> None:
        """`prepare_search`, among many narrow rows in memory."""
        name, columns = self.metric.name, self.metric.columns
        narrow = columns <= _COLUMNS_TO_PREPARE and name not in ("cosine", "precomputed")
        if place is HOST and narrow and len(self) >= _ROWS_TO_PREPARE:
            data = self.at(place)
            if not (data.sparse or in_a_file(self.values)) and (only := data.only_block()):
                prepare_search(_searchable(only, self._are_points), k)

    def nearest(
        self, queries: Rows, k: int, dtype: DType, first: int | None = None
    ) -> tuple[Array, Array]:
        """As `neighbors`. If the queries are the stored rows from number `first` on, none is its
        own."""
        place, data = queries.place, self.at(queries.place)
        height = rows_within_budget(place, 16 * queries.columns, len(queries))
        if queries.sparse and not data.sparse and height < len(queries):  # they will be made dense
            parts = (self.nearest(queries[part], k, dtype) for part in blocks(len(queries), height))
            distances, ids = map(place.xp.concat, zip(*parts, strict=True))
            return distances, ids
        merge = functools.partial(_merge_nearest, k + (first is not None))
        search = functools.partial(
            _nearest, k, first is not None, self._are_points, len(self), dtype
        )
        distances, ids = map(place.put, data.fold(search, merge, queries.moved(data.place)))
        if first is not None and ids.shape[1] > k:
            distances, ids = without_self(place.arange(first, first + len(queries)), distances, ids)
        return distances if distances.dtype == dtype else round_up(distances, dtype), ids

    def within(
        self, queries: Rows, radius: float, dtype: DType, first: int | None, by_distance: bool
    ) -> list[Neighborhoods]:
        """As `within_radius`, with `first` as for `nearest`."""
        place, data = queries.place, self.at(queries.place)
        only = data.only_block()
        if only is not None and not first:
            points = _searchable(only, self._are_points)
            options = {"exclude_self": first is not None, "by_distance": by_distance}
            return within_radius(_like(queries, points.rows), points, radius, dtype, **options)
        found = data.fold(_within, _merge_pairs, queries.moved(data.place), radius)
        pairs = tuple(map(place.put, found))
        if first is not None:
            pairs = tuple(field[pairs[0] + first != pairs[1]] for field in pairs)
        return [in_order(pairs, (len(queries), len(self)), dtype, by_distance)]

    def among(self, numbers: HostArray, place: Place) -> "StoredRows":
        """Some of the rows. Those in a file stay there."""
        if self.metric.precomputed:
            return StoredRows(place.put(numbers, place.xp.float64)[:, None], self.metric, True)
        if in_a_file(self.values):
            return StoredRows(_Picked(self.values, numbers), self.metric)
        return StoredRows(self.at(place).take(numbers).values, self.metric)

    def results(self, home: Place) -> Results:
        """Room for a result for each stored row."""
        return Results(len(self), home, in_a_file(self.values))

    def own(self, place: Place, row_bytes: int) -> Iterator[tuple[int, Rows]]:
        """The stored rows as queries that each need so many bytes: each part's start, and the
        part."""
        only = self.at(place).only_block()
        copied = 0 if only is not None else 8 * self.metric.columns
        for span in blocks(len(self), rows_within_budget(place, row_bytes + copied, len(self))):
            if only is None:
                yield span.start, bind(place.put(as_floats(self.values[span], "X")), self.metric)
            else:  # a tree knows its own rows when it sees them
                yield (
                    span.start,
                    only.rows if span.stop - span.start == len(self) else only.rows[span],
                )

    def for_each(
        self, place: Place, home: Place, row_bytes: int, answer: Callable[[Rows, int], Any]
    ) -> Any:
        """`answer` for each of the `own` parts and its start, joined at `home`."""

        def attempt() -> Any:
            results = self.results(home)
            for first, queries in self.own(place, row_bytes):
                report("Searching", first, len(self))
                results.write(first, answer(queries, first))
            return results.whole()

        with place.active():
            return shrinking(place, attempt)


class _Picked(Derived):
    def __init__(self, base: HostArray, numbers: HostArray) -> None:
        self.base, self._numbers = base, numbers
        self.shape, self.dtype = (len(numbers), base.shape[1]), base.dtype

    def __getitem__(self, rows: slice | HostArray) -> HostArray:
        return self.base[self._numbers[rows]]


def _searchable(block: Block, are_points: bool) -> Screened:
    if block.metric.precomputed and not are_points:
        return Screened(block.rows.as_points())
    return block.assigner.screened


def _like(queries: Rows, points: Rows) -> Rows:
    """Sparse if the points are, and dense if they are."""
    if queries.sparse == points.sparse:
        return queries
    if queries.sparse:
        size, what = 8 * len(queries) * queries.columns, "A dense copy of the queries"
        check_result_fits(queries.place, size, what, "Fit on sparse rows too, or pass fewer.")
    values = queries.values.dense() if queries.sparse else SparseMatrix.from_dense(queries.values)
    return Rows(values, queries.metric, queries.extra)


def _nearest(
    k: int, stored: bool, are_points: bool, total: int, dtype: DType, block: Block, queries: Rows
) -> tuple[Array, Array]:
    """One more for `stored` queries, and in float64, unless this block's answer is the whole
    one."""
    points = _searchable(block, are_points)
    queries = _like(queries, points.rows)
    if len(block) == total and (not stored or len(queries) == total):
        return neighbors(queries, points, k, dtype, stored)
    distances, ids = neighbors(
        queries, points, min(k + stored, len(points.rows)), queries.xp.float64
    )
    return distances, ids + block.start


def _merge_nearest(
    k: int, earlier: tuple[Array, Array], later: tuple[Array, Array]
) -> tuple[Array, Array]:
    xp = namespace(earlier[0])
    distances, ids = (xp.concat(pair, axis=1) for pair in zip(earlier, later, strict=True))
    order = tier_at(place_of(ids)).smallest(distances, min(k, ids.shape[1]))
    return xp.take_along_axis(distances, order, axis=1), xp.take_along_axis(ids, order, axis=1)


def _within(block: Block, queries: Rows, radius: float) -> tuple[Array, ...]:
    xp, points = queries.xp, _searchable(block, False)
    parts = within_radius(_like(queries, points.rows), points, radius, xp.float64)
    counts, ids, distances = joined(parts)
    return owners_of(counts), ids + block.start, distances


def _merge_pairs(earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, ...]:
    return joined([earlier, later])
