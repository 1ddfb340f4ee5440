"""Consecutive rows of a data set, with what is worth remembering about them between passes."""

import math
from functools import cached_property
from typing import Any

from covey._backend.arrays import HOST, Array, HostArray, place_of
from covey._backend.memory import Allowance
from covey._backend.sparse import SparseMatrix
from covey._backend.validation import as_floats, finite_range, rows_from
from covey.kernels import Assigner, Metric, Rows, bind, largest_size


class Labelling:
    """The labels last worked out, and for which centres. With a `shelf`, they wait there."""

    def __init__(self, shelf: HostArray | None = None) -> None:
        self._shelf, self._latest = shelf, (None, None)

    def recall(self, centers: Array) -> Array | None:
        known, labels = self._latest
        place = place_of(centers)
        if known is not centers and not (
            known is not None and known.shape == centers.shape and place.xp.all(known == centers)
        ):
            return None
        return labels if self._shelf is None else place.put(self._shelf.copy())

    def note(self, centers: Array, labels: Array) -> None:
        if self._shelf is not None:
            self._latest = None, None
            self._shelf[:], labels = place_of(self._shelf).put(labels), None
        self._latest = centers, labels


class Block:
    """All that it remembers can be worked out again, so a block may be dropped or lost at any
    time."""

    def __init__(
        self,
        start: int,
        values: Array,
        metric: Metric,
        weights: Array | None = None,
        targets: Array | None = None,
        allowance: Allowance | None = None,
        labelling: Labelling | None = None,
    ) -> None:
        """`values` may be any numbers: they are converted when they are first needed."""
        self.start, self.metric, self.place = start, metric, place_of(values)
        self._given, self._allowance = (values, weights, targets), allowance
        self._labelling = labelling or Labelling()

    def __len__(self) -> int:
        return int(self._given[0].shape[0])

    def __reduce__(self) -> tuple[Any, ...]:
        values, weights, targets = self._given
        return Block, (self.start, values, self.metric, weights, targets, self._allowance)

    def __sizeof__(self) -> int:
        """Dask sends work to the larger of its inputs."""
        return 8 * math.prod(self._given[0].shape)

    @property
    def unconverted(self) -> Array:
        """For work that makes its own copy."""
        return self._given[0] if self.place is HOST else self.values

    @cached_property
    def values(self) -> Array | SparseMatrix:
        return as_floats(self._given[0], "X")

    @cached_property
    def rows(self) -> Rows:
        return bind(self.values, self.metric)

    @cached_property
    def weights(self) -> Array | None:
        given = self._given[1]
        return None if given is None else self.place.put(given)

    @property
    def targets(self) -> Array:
        """In float64, with a column for each."""
        xp = self.place.xp
        return xp.reshape(self.place.put(self._given[2], xp.float64), (len(self), -1))

    @cached_property
    def assigner(self) -> Assigner:
        return Assigner(self.rows, self._allowance)

    def points(self, centers: Array) -> Rows:
        return bind(centers, self.metric)

    def labels(self, centers: Array) -> Array:
        """Each row's nearest centre. Asking again about the same centres costs nothing."""
        labels = self._labelling.recall(centers)
        return self.new_labels(centers) if labels is None else labels

    def new_labels(self, centers: Array) -> Array:
        """`labels`, for centres that are known to have moved."""
        labels = self.assigner.labels(self.points(centers))
        self._labelling.note(centers, labels)
        return labels

    def check(self, metric: Metric, names: list[str] | None) -> float:
        """Raises if a value is unfit for `metric`. Returns the greatest magnitude."""
        with rows_from(self.start):
            if self._given[2] is not None:
                finite_range(as_floats(self._given[2], "y"), "y")
            return largest_size(self.values, metric, "X", names)
