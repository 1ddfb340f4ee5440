"""The interface to rows in blocks."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from covey._backend.arrays import Array, HostArray, Place, place_of
from covey._backend.sparse import SparseMatrix
from covey._backend.validation import as_floats, float_type
from covey._blocks.block import Block
from covey.kernels import Course, Finish, Metric, Rows, Screened, bind, check_scale


class Dataset:
    """Rows under a metric, with perhaps a weight and some targets for each.

    `work` is called with a `Block` and then `args`, which are arrays or `Rows` at `place`, or plain
    values. It may run in another process and more than once, so it has no other effect.
    """

    place: Place  # where the results of `fold` and `take` are
    largest = math.inf  # no value has a greater magnitude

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

    def fold[Part](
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

    def at_hand(self) -> Rows | None:
        """All the rows, if they lie in this process's memory just as `take` gives them."""
        return None

    def only_block(self) -> Block | None:
        """If all the rows are in one, and here."""
        return None

    def sprint(self, assigned: Array, course: Course) -> Finish | None:
        """`Sprinter.run` from the labels for any `assigned` centres, if the rows allow it. The
        blocks then remember the last labels."""
        return None

    def runs[Start, Result](
        self,
        run: Callable[["Dataset", Start], Result],
        starts: Iterator[Start],
        count: int,
        work: float,
    ) -> Iterator[Result]:
        """The `run` on these rows from each of so many `starts`, in their order. The `work` is
        that of one pass."""
        return (run(self, start) for start in starts)

    def whole(self) -> Rows:
        if (only := self.only_block()) is not None:
            return only.rows
        return bind(self.place.put(as_floats(self.values, "X")), self.metric)

    def screened(self) -> Screened:
        """`whole`. Where the blocks can, they go on to use what is encoded for it."""
        return Screened(self.whole())

    def check(self, metric: Metric, names: list[str] | None) -> None:
        """Raises if a value is unfit for `metric`. It takes a pass."""
        self.largest = self.fold(Block.check, max, metric, names)
        check_scale(self.largest, self.narrow, metric, "X")
