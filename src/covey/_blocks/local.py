"""Rows on this machine: in memory, on a device, or in a mapped file."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, Place, blocks, is_dask, to_host
from covey._backend.memory import Allowance, budget, rows_within_budget, shrinking
from covey._backend.operations import lookup
from covey._backend.scratch import in_a_file, scratch_array
from covey._backend.settings import limited, settings
from covey._backend.threads import parallel_map, thread_count
from covey._backend.transfer import conveyed
from covey._backend.validation import as_floats
from covey._blocks.block import Block, Labelling
from covey._blocks.dataset import Dataset
from covey._blocks.results import Results
from covey.kernels import (
    FEW_AXES,
    Course,
    DeviceSprinter,
    Finish,
    Metric,
    Rows,
    Screened,
    Sprinter,
    Table,
    bind,
    whole_panels,
)

_HOST_CELLS, _HOST_ROWS, _DEVICE_CELLS = 1 << 21, 1 << 18, 1 << 26
_BYTES_PER_ROW = 48  # of a pass's labels, distances and the like
_LEAST_SEARCHED = 256
_BYTES_TO_SHARE = 1 << 21
_RUNS_AT_ONCE, _WORK_OF_A_RUN = 4, 1.6e6  # more runs, or lighter ones, would wait for Python's lock
_RESULTS_AT_ONCE = 16


def dataset_of(
    values: Any,
    metric: Metric,
    place: Place,
    weights: HostArray | None = None,
    targets: Any = None,
    least_rows: int | None = 1,
) -> Dataset:
    """For what `as_source` gives. See `LocalDataset` for `least_rows`."""
    if is_dask(values):
        from covey._blocks.distributed import DaskDataset

        return DaskDataset(values, metric, weights, targets)
    return LocalDataset(values, metric, place, weights, targets, least_rows)


class LocalDataset(Dataset):
    """Rows that are worked on at `place`.

    Blocks fix the order of sums, so on the host they depend on the shape alone, and on the
    `least_rows` that make a block's result worth its size. If that is None, as for a search, no
    result depends on the blocks, and they are as large as the budget allows.
    """

    def __init__(
        self,
        values: Any,
        metric: Metric,
        place: Place,
        weights: HostArray | None = None,
        targets: Any = None,
        least_rows: int | None = 1,
    ) -> None:
        super().__init__(values, metric, weights, to_host(targets) if is_dask(targets) else targets)
        self.place, self.least_rows = place, least_rows
        self._picks, self._by_row = 0, cast(Array, None)
        self._replan(settings().memory)

    @classmethod
    def of(cls, rows: Rows) -> "LocalDataset":
        return cls(rows.values, rows.metric, rows.place)

    def _replan(self, memory: int | None) -> None:
        """A pass that another thread has begun keeps its own plan."""
        with limited(memory=memory):
            self.plan = _Plan(self)

    def _attempt[Part](self, run: Callable[["_Plan"], Part]) -> Part:
        with limited(memory=self.plan.memory):
            return shrinking(self.place, lambda: run(self.plan), self._replan)

    def fold[Part](
        self, work: Callable[..., Part], combine: Callable[[Part, Part], Part], *args: Any
    ) -> Part:
        return self._attempt(
            lambda plan: functools.reduce(combine, plan.each(lambda b: work(b, *args)))
        )

    def collect(self, work: Callable[..., Any], *args: Any) -> Any:
        def run(plan: _Plan) -> Any:
            results = Results(len(self), self.home, in_a_file(self.values))
            # Each is written as it is made, so that few are held at once.
            list(plan.each(lambda block: results.write(block.start, work(block, *args))))
            return results.whole()

        return self._attempt(run)

    def take(self, numbers: HostArray) -> Rows:
        with self.home.active():
            if self.home is HOST or self.sparse:
                picked = as_floats(_picked(self._to_pick_from(len(numbers)), numbers), "X")
            else:
                picked = lookup(self.values, self.home.put(numbers))
        return bind(self.place.put(picked), self.metric)

    def at_hand(self) -> Rows | None:
        values = self._to_pick_from(0)
        plain = self.place is HOST and type(values) is np.ndarray and values.flags.c_contiguous
        return bind(values, self.metric) if plain and values.dtype == self.dtype else None

    def _to_pick_from(self, count: int) -> Any:
        """Many picks repay a copy as floats in row order: a frame's row is a cache line for each
        cell, and whole numbers would be converted each time."""
        values, self._picks = self.values, self._picks + count
        plain = type(values) is np.ndarray
        slow = plain and (values.strides[1] > values.itemsize or values.dtype.kind != "f")
        repaid = slow and self._by_row is None and 2 * self._picks > len(self)
        if repaid and not in_a_file(values) and 32 * values.size <= budget(HOST):
            self._by_row = as_floats(values, "X")
        return values if self._by_row is None else self._by_row

    def only_block(self) -> Block | None:
        return self._attempt(lambda plan: plan.block(0) if len(plan.spans) == 1 else None)

    def screened(self) -> Screened:
        if not self._dense_on_host():
            return super().screened()
        return self._attempt(lambda plan: plan.screened)

    def _dense_on_host(self) -> bool:
        return self.place is HOST and isinstance(self.values, np.ndarray)

    def runs[Start, Result](
        self,
        run: Callable[[Dataset, Start], Result],
        starts: Iterator[Start],
        count: int,
        work: float,
    ) -> Iterator[Result]:
        """Threads share a pass over a small table badly, so there each takes runs of its own."""
        threads, cells = thread_count(), len(self) * self.columns
        workers = min(threads, count // 2, _RUNS_AT_ONCE)
        small = len(self.plan.spans) == 1 and 16 * _RESULTS_AT_ONCE * cells <= budget(HOST)
        if workers < 2 or work < _WORK_OF_A_RUN or not (small and self._dense_on_host()):
            yield from super().runs(run, starts, count, work)
            return
        spare, numbered = [self._twin() for _ in range(workers)], enumerate(starts)
        turn, found = threading.Lock(), dict[int, Result]()

        def take_one(_: int) -> None:
            with turn:
                if not (taken := next(numbered, None)):  # another thread has an error to raise
                    return
                twin = spare.pop()
            found[taken[0]] = run(twin, taken[1])
            spare.append(twin)

        for wave in blocks(count, _RESULTS_AT_ONCE):
            parallel_map(take_one, range(count)[wave], workers, threads // workers)
            yield from map(found.pop, range(count)[wave])

    def _twin(self) -> "LocalDataset":
        """The same rows and encodings, with labels of their own."""
        beside = self.weights, self.targets, self.least_rows
        twin = LocalDataset(self.whole().values, self.metric, self.place, *beside)
        twin.screened().borrow(self.screened(), slice(0, len(self)))
        return twin

    def sprint(self, assigned: Array, course: Course) -> Finish | None:
        if self.place is not HOST and not self.sparse:
            return self._attempt(lambda plan: plan.sprint_on_device(assigned, course))
        if not self._dense_on_host():
            return None
        return self._attempt(lambda plan: plan.sprint(assigned, course))


class _Plan:
    """Under one budget: how the rows are cut, and which blocks are kept between passes."""

    def __init__(self, data: LocalDataset) -> None:
        # It holds no reference to `data`, so that dropping that frees the blocks at once.
        self._values = data.values
        self._beside = data.weights, data.targets
        self._metric = data.metric
        self._place, self._home, self._least_rows = data.place, data.home, data.least_rows
        self.memory, self._kept = settings().memory, dict[int, Block]()
        self._copied_bytes = _copied_bytes(data)
        self.spans = list(blocks(len(data), _block_rows(data, self._copied_bytes)))
        several = len(self.spans) > 1
        # A search gives its all to one block after another, so it can keep none of several.
        self._allowance = Allowance(
            0 if several and not data.least_rows else budget(data.place) // 2
        )
        self._labellings = [Labelling() for _ in self.spans]
        # Labels stay with their blocks only if they are a small part of the allowance.
        if data.least_rows and several and 64 * len(data) > budget(data.place):
            shelf = scratch_array(len(data), np.int32)
            self._labellings = [Labelling(shelf[span]) for span in self.spans]

    def block(self, number: int, values: Array | None = None) -> Block:
        """`values` are its rows, if they have been brought already."""
        if (block := self._kept.get(number)) is not None:
            return block
        span, only = self.spans[number], len(self.spans) == 1
        if values is None:
            values = self._values[span] if self._home is HOST else self._values
            values = (
                values if self._home == self._place else self._place.put(as_floats(values, "X"))
            )
        weights, targets = (None if v is None else v[span, ...] for v in self._beside)
        keep = self._allowance.take(self._copied_bytes * (span.stop - span.start) + 1) or only
        allowance = self._allowance if keep else Allowance(0) if self._least_rows else None
        block = Block(
            span.start, values, self._metric, weights, targets, allowance, self._labellings[number]
        )
        if keep:
            self._kept[number] = block
        return block

    @functools.cached_property
    def screened(self) -> Screened:
        if len(self.spans) == 1:
            return self.block(0).assigner.screened
        whole = Screened(bind(as_floats(self._values, "X"), self._metric), self._allowance)
        for number, block in self._kept.copy().items():
            block.assigner.screened.borrow(whole, self.spans[number])
        return whole

    @functools.cached_property
    def _sprinter(self) -> Sprinter:
        return Sprinter(self._values.shape, self._metric, self._beside[0], self.spans)

    def sprint(self, assigned: HostArray, course: Course) -> Finish | None:
        def labels() -> HostArray:
            if assigned is None:
                return np.full(self.spans[-1].stop, -1, np.int32)
            return np.concatenate([self.block(i).labels(assigned) for i in range(len(self.spans))])

        ready = len(self.spans) == 1 or "screened" in self.__dict__
        table = Table(lambda: self.screened, ready, 0 if ready else self._copied_bytes, labels)
        if finish := self._sprinter.run(course, table):
            for labelling, span in zip(self._labellings, self.spans, strict=True):
                labelling.note(finish.centers, finish.labels[span])
        return finish

    @functools.cached_property
    def _device_sprinter(self) -> DeviceSprinter:
        return DeviceSprinter(self.block(0).assigner, self.block(0).weights)

    def sprint_on_device(self, assigned: Array, course: Course) -> Finish | None:
        def labels() -> Array:
            if assigned is None:
                return self._place.full(self.spans[0].stop, -1, self._place.xp.int32)
            return self._place.xp.asarray(self.block(0).labels(assigned), copy=True)

        finish = self._device_sprinter.run(course, labels) if len(self.spans) == 1 else None
        if finish:
            self._labellings[0].note(finish.centers, finish.labels)
        return finish

    def each[Part](self, work: Callable[[Block], Part]) -> Iterator[Part]:
        if len(self.spans) == 1:
            return iter([work(self.block(0))])
        return self._on_threads(work) if self._place is HOST else self._on_a_device(work)

    def _on_a_device[Part](self, work: Callable[[Block], Part]) -> Iterator[Part]:
        kept = set(self._kept)
        absent = (
            self._values[span] for number, span in enumerate(self.spans) if number not in kept
        )
        with contextlib.closing(conveyed(absent, self._place)) as arriving:
            for number in range(len(self.spans)):
                yield work(self.block(number, None if number in kept else next(arriving)))

    def _on_threads[Part](self, work: Callable[[Block], Part]) -> Iterator[Part]:
        threads, count, least_rows = thread_count(), len(self.spans), self._least_rows or 0
        block_bytes = self.spans[0].stop * (self._copied_bytes + _BYTES_PER_ROW) + _HOST_CELLS
        workers = rows_within_budget(HOST, block_bytes, threads) if least_rows else 1
        result_bytes = self._values.shape[1] * least_rows or math.inf
        wave = workers * rows_within_budget(HOST, workers * result_bytes, 8)
        # The last blocks are too few to give each thread its own, so they share the threads out.
        even = count - count % workers
        for some in (*blocks(even, wave), slice(even, count)):
            numbers = range(some.start, some.stop)
            at_once = max(1, min(workers, len(numbers)))
            with limited(memory=max(1, budget(HOST) // at_once)):
                found = parallel_map(
                    lambda i: work(self.block(i)), numbers, at_once, threads // at_once
                )
            yield from found


def _picked(values: Any, numbers: HostArray) -> Any:
    plain = type(values) is np.ndarray and values.flags.c_contiguous
    if not plain:
        return values[numbers]
    if len(numbers) * values.strides[0] < _BYTES_TO_SHARE:
        return values.take(numbers, 0)
    # One core cannot fetch scattered rows as fast as memory can give them.
    picked, threads = (
        np.empty((len(numbers), values.shape[1]), values.dtype),
        min(thread_count(), 4),
    )
    parts = blocks(len(numbers), -(-len(numbers) // threads))
    parallel_map(lambda some: values.take(numbers[some], 0, picked[some], "wrap"), parts, threads)
    return picked


def _copied_bytes(data: LocalDataset) -> int:
    """Of each row, beyond what the caller holds already."""
    values = data.values
    ready = (
        data.place is HOST
        and isinstance(values, np.ndarray)
        and values.flags.c_contiguous
        and values.dtype == data.dtype
    )
    as_it_is = data.home == data.place and (data.sparse or data.home is not HOST or ready)
    return (0 if as_it_is else (4 if data.narrow else 8) * data.columns) + 8 * (
        data.metric.name == "cosine"
    )


def _block_rows(data: LocalDataset, copied_bytes: int) -> int:
    count, columns = len(data), data.columns
    if data.sparse or data.home is not HOST or data.metric.precomputed:
        return count
    if data.least_rows is None:  # with room for an encoding or a tree, and for blocks on their way
        row_bytes = (
            3 * copied_bytes + 2 * columns + 16 + (32 * columns + 40) * (columns <= FEW_AXES)
        )
        most = max(rows_within_budget(data.place, row_bytes, count), _LEAST_SEARCHED)
    elif data.place is HOST:
        most = max(min(_HOST_CELLS // columns, _HOST_ROWS), data.least_rows)
        # Whole panels, so that blocks can share one encoding.
        return whole_panels(-(-count // -(-count // most)))
    else:
        most = rows_within_budget(
            data.place, 3 * copied_bytes + _BYTES_PER_ROW, _DEVICE_CELLS // columns
        )
    return -(-count // -(-count // most))
