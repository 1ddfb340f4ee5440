"""The interface to rows in blocks, and its form for rows on this machine."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, Place, blocks, is_dask, lookup, place_of
from covey._backend.memory import Allowance, budget, rows_within_budget, shrinking
from covey._backend.scratch import in_a_file, scratch_array
from covey._backend.settings import limited, settings
from covey._backend.sparse import SparseMatrix
from covey._backend.threads import parallel_map, thread_count
from covey._backend.transfer import conveyed
from covey._backend.validation import as_floats, float_type
from covey._blocks.block import Block, Labelling
from covey._blocks.results import Results
from covey.kernels import Metric, Rows, bind, check_scale

Part = TypeVar("Part")

_HOST_CELLS, _HOST_ROWS, _DEVICE_CELLS = 1 << 21, 1 << 18, 1 << 26
_BYTES_PER_ROW = 48  # of a pass's labels, distances and the like


class Dataset:
    """Rows under a metric, with perhaps a weight and some targets for each.

    `work` is called with a `Block` and then `args`, which are arrays or `Rows` at `place`, or plain
    values. It may run in another process and more than once, so it has no other effect.
    """

    place: Place  # where the results of `fold` and `take` are

    def __init__(
        self, values: Any, metric: Metric, weights: HostArray | None, targets: Any
    ) -> None:
        self.values, self.metric, self.weights, self.targets = values, metric, weights, targets
        self.columns: int = values.shape[1]
        self.sparse, self.home = isinstance(values, SparseMatrix), place_of(values)
        self.narrow = float_type(self.home.xp, values.dtype) == self.home.xp.float32

    def __len__(self) -> int:
        return int(self.values.shape[0])

    @property
    def dtype(self) -> Any:
        return self.place.xp.float32 if self.narrow else self.place.xp.float64

    def fold(
        self, work: Callable[..., Part], combine: Callable[[Part, Part], Part], *args: Any
    ) -> Part:
        """`work` on each block, with earlier results combined with later ones."""
        raise NotImplementedError

    def collect(self, work: Callable[..., Any], *args: Any) -> Any:
        """`work` gives an array with a line for each row, or a tuple of those. They are joined, and
        come back where the rows came from."""
        raise NotImplementedError

    def take(self, numbers: HostArray) -> Rows:
        raise NotImplementedError

    def only_block(self) -> Block | None:
        """If all the rows are in one, and here."""
        return None

    def whole(self) -> Rows:
        if (only := self.only_block()) is not None:
            return only.rows
        return bind(self.place.put(as_floats(self.values, "X")), self.metric)

    def check(self, metric: Metric, names: list[str] | None) -> None:
        """Raises if a value is unfit for `metric`. It takes a pass."""
        check_scale(self.fold(Block.check, max, metric, names), self.narrow, metric, "X")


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
    """Rows in memory or in a mapped file, worked on at `place`.

    Blocks fix the order of sums, so on the host they depend on the shape alone, and on the
    `least_rows` that make a block's result worth its size. If that is None, no result depends on
    the blocks, and they are as large as the budget allows.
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
        super().__init__(
            values, metric, weights, np.asarray(targets) if is_dask(targets) else targets
        )
        self.place, self._least_rows = place, least_rows
        self._reset(settings().memory)

    @classmethod
    def of(cls, rows: Rows) -> "LocalDataset":
        return cls(rows.values, rows.metric, rows.place)

    def _reset(self, memory: int | None) -> None:
        """Let go of all that is kept, and plan for this budget."""
        self._memory, self._kept = memory, dict[int, Block]()
        with limited(memory=memory):
            self.spans = list(blocks(len(self), self._block_rows()))
            # A search gives its all to one block after another, so it can keep none of several.
            keeps = self._least_rows is not None or len(self.spans) == 1
            self._allowance = Allowance(budget(self.place) // 2 * keeps)
        self._labellings = [Labelling() for _ in self.spans]
        if self._least_rows and len(self.spans) > 1 and not self._allowance.take(32 * len(self)):
            shelf = scratch_array(len(self), np.int32)
            self._labellings = [Labelling(shelf[span]) for span in self.spans]

    @functools.cached_property
    def _copied_bytes(self) -> int:
        """Of each row, beyond what the caller holds already."""
        values, size = self.values, 4 if self.narrow else 8
        as_it_is = self.home == self.place and (
            self.sparse
            or self.home is not HOST
            or (
                isinstance(values, np.ndarray)
                and values.flags.c_contiguous
                and values.dtype == self.dtype
            )
        )
        return (0 if as_it_is else size * self.columns) + 8 * (self.metric.name == "cosine")

    def _block_rows(self) -> int:
        count, columns = len(self), self.columns
        if self.sparse or self.home is not HOST or self.metric.precomputed:
            return count
        if self._least_rows is None:
            tree = 32 * columns + 40 if columns <= 6 else 0
            row_bytes = 3 * self._copied_bytes + 2 * columns + 16 + tree
            most = max(rows_within_budget(self.place, row_bytes, count), 256)
        elif self.place is HOST:
            most = max(min(_HOST_CELLS // columns, _HOST_ROWS), self._least_rows)
        else:
            row_bytes = 3 * self._copied_bytes + _BYTES_PER_ROW
            most = rows_within_budget(self.place, row_bytes, _DEVICE_CELLS // columns)
        return -(-count // -(-count // max(most, 1)))

    def _block(self, number: int, values: Array | None = None) -> Block:
        if (block := self._kept.get(number)) is not None:
            return block
        span, only = self.spans[number], len(self.spans) == 1
        if values is None:
            values = self._slice(span)
            values = values if self.home == self.place else self.place.put(as_floats(values, "X"))
        weights, targets = (
            None if v is None else v[span, ...] for v in (self.weights, self.targets)
        )
        allowance = self._allowance if self._least_rows or only else None
        keep = self._allowance.take(self._copied_bytes * (span.stop - span.start) + 1) or only
        block = Block(
            span.start,
            values,
            self.metric,
            weights,
            targets,
            allowance if keep or not self._least_rows else Allowance(0),
            self._labellings[number],
        )
        if keep:
            self._kept[number] = block
        return block

    def _slice(self, span: slice) -> Array:
        return self.values[span] if self.home is HOST else self.values

    def _each(self, work: Callable[[Block], Part]) -> Iterator[Part]:
        count = len(self.spans)
        if count == 1:
            yield work(self._block(0))
        elif self.place is not HOST:
            absent = [number for number in range(count) if number not in self._kept]
            arriving = conveyed((self._slice(self.spans[number]) for number in absent), self.place)
            for number in range(count):
                yield work(self._block(number, None if number in self._kept else next(arriving)))
            next(arriving, None)
        else:
            threads, height = thread_count(), self.spans[0].stop
            size = height * (self._copied_bytes + _BYTES_PER_ROW) + (1 << 21)
            workers = rows_within_budget(HOST, size, threads) if self._least_rows else 1
            # Blocks too few to give each thread its own share the threads among them.
            even = count - count % workers
            wave = workers * rows_within_budget(
                HOST, 8 * workers * self.columns * (self._least_rows or 1), 4
            )
            for some in (*blocks(even, wave), slice(even, count)):
                numbers = range(some.start, some.stop)
                at_once = max(1, min(workers, len(numbers)))
                with limited(memory=budget(HOST) // at_once):
                    found = parallel_map(
                        lambda i: work(self._block(i)), numbers, at_once, threads // at_once
                    )
                yield from found

    def _attempt(self, run: Callable[[], Part]) -> Part:
        with limited(memory=self._memory):
            return shrinking(self.place, run, self._reset)

    def fold(
        self, work: Callable[..., Part], combine: Callable[[Part, Part], Part], *args: Any
    ) -> Part:
        return self._attempt(
            lambda: functools.reduce(combine, self._each(lambda b: work(b, *args)))
        )

    def collect(self, work: Callable[..., Any], *args: Any) -> Any:
        def run() -> Any:
            results = Results(len(self), self.home, in_a_file(self.values))
            # Each is written as it is made, so that few are held at once.
            list(self._each(lambda block: results.write(block.start, work(block, *args))))
            return results.whole()

        return self._attempt(run)

    def take(self, numbers: HostArray) -> Rows:
        with self.home.active():
            if self.home is HOST or self.sparse:
                picked = as_floats(self.values[numbers], "X")
            else:
                picked = lookup(self.values, self.home.put(numbers))
        return bind(self.place.put(picked), self.metric)

    def only_block(self) -> Block | None:
        return self._attempt(lambda: self._block(0) if len(self.spans) == 1 else None)
