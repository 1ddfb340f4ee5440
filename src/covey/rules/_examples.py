"""The training rows as rule learners see them.

A *cover* is a set of rows, held as the bits of a Python integer, so that sets are intersected and
counted 30 rows at a step. Covers and the learners' loops are on the host; searches for conditions
run on the table's device.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HOST, HostArray, to_host
from covey._backend.memory import rows_within_budget
from covey._backend.operations import as_bits
from covey._frames import Column, Table, thresholds_between
from covey._logic import Condition, Rule, merged
from covey.kernels import PARTS, Criterion, Least, SortedColumns, Target

type Cover = int


class Test(NamedTuple):
    """A condition, in the table's encoding."""

    column: int
    op: str  # "==" for a category, or else "<" or ">="
    low: float  # the category; or the values seen on either side of the threshold
    high: float = 0.0


type Premise = tuple[Test, ...]


class Candidates(NamedTuple):
    """The tests worth trying on some rows."""

    columns: HostArray
    ops: HostArray
    lows: HostArray
    highs: HostArray
    sums: HostArray  # of the rows that pass

    def test(self, position: int) -> Test:
        return Test(*(values[position].item() for values in self[:4]))


class Examples:
    def __init__(self, table: Table, classes: HostArray, codes: HostArray) -> None:
        self.table, self.classes, self.codes, self.count = table, classes, codes, table.rows
        self.everyone: Cover = (1 << self.count) - 1
        self.of_class = [as_bits(codes == code) for code in range(len(classes))]
        self._remembered: dict[Test | Condition, Cover] = {}
        self._most_remembered = rows_within_budget(HOST, self.count / 7, 1 << 14)

    @functools.cached_property
    def on_host(self) -> Table:
        return Table(np.asfortranarray(to_host(self.table.values)), self.table.schema)

    @functools.cached_property
    def columns(self) -> SortedColumns:
        return SortedColumns.of(self.table.values, self.table.schema.nominal, len(self.classes))

    def possible_conditions(self) -> int:
        """One for each category, and two for each distinct number."""
        return int(self.columns.distinct()[:, 0] @ (2 - self.table.schema.nominal))

    def mask_of(self, cover: Cover) -> HostArray:
        packed = np.frombuffer(cover.to_bytes(-(-self.count // 8), "little"), np.uint8)
        return np.unpackbits(packed, count=self.count, bitorder="little").view(bool)

    def passing(self, test: Test | Condition) -> Cover:
        if test not in self._remembered:
            if len(self._remembered) >= self._most_remembered:
                self._remembered.clear()
            condition = self.condition(test) if isinstance(test, Test) else test
            self._remembered[test] = as_bits(condition.holds(self.on_host))
        return self._remembered[test]

    def cover(self, premise: Iterable[Test | Condition], within: Cover | None = None) -> Cover:
        start = self.everyone if within is None else within
        return functools.reduce(operator.and_, map(self.passing, premise), start)

    def class_counts(self, cover: Cover) -> HostArray:
        return np.array([(cover & own).bit_count() for own in self.of_class])

    def condition(self, test: Test) -> Condition:
        column = self.table.schema.columns[test.column]
        if test.op == "==":
            return Condition(column.name, "==", column.decoded(test.low))
        gap = np.array([test.low]), np.array([test.high]), np.array([column.kind == "time"])
        threshold = thresholds_between(*gap).item()
        return interval(column, *((-np.inf, threshold) if test.op == "<" else (threshold, np.inf)))

    def rule(self, premise: Sequence[Test | Condition], code: int, cover: Cover) -> Rule:
        conditions = (self.condition(t) if isinstance(t, Test) else t for t in premise)
        return Rule.counting(merged(conditions), self.classes, self.class_counts(cover), code)

    def default(self, uncovered: Cover) -> Rule:
        """For the most common class among these rows; on a tie, or if none, among all."""
        counts, overall = self.class_counts(uncovered), self.class_counts(self.everyone)
        code = int(np.argmax(np.where(counts == counts.max(), overall, -1)))
        return self.rule((), code, uncovered)

    def target(self, code: int | None = None) -> Target:
        """All the classes; or class 1 for `code` and class 0 for the rest."""
        codes = self.codes if code is None else self.codes == code
        return Target(
            len(self.classes) if code is None else 2, self.table.place.put(codes.astype(np.int32))
        )

    def narrowed(self, columns: SortedColumns, cover: Cover) -> SortedColumns:
        return columns.where(self.mask_of(cover))


def candidates(
    columns: SortedColumns, target: Target, criterion: Criterion, least: int
) -> Candidates:
    """Both sides of each ordered column's best threshold, and each category, in column order."""
    totals, none = columns.totals(target), np.empty(0)
    parts = [
        (none.astype(int), none.astype("U2"), none, none, np.empty((0, PARTS.start + target.width)))
    ]
    if cuts := columns.thresholds(target, totals, criterion, Least(least), np.ones(1, bool), True):
        found = cuts.scores[:, 0] > -np.inf
        for side, op in enumerate(("<", ">=")):
            gap, ops = (cuts.lows[found, 0], cuts.highs[found, 0]), np.full(found.sum(), op)
            parts.append((cuts.columns[found], ops, *gap, cuts.sides[found, 0, side]))
    if levels := columns.levels(target, totals):
        found = levels.values < np.inf
        values, ops = levels.values[found], np.full(found.sum(), "==")
        parts.append((levels.columns[found], ops, values, 0 * values, levels.sums[found]))
    joined = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    order = np.argsort(joined[0], stable=True)
    return Candidates(*(values[order] for values in joined))


def interval(column: Column, low: float, high: float) -> Condition:
    """``low <= cell < high``, in the column's own terms."""
    if column.categorical:
        levels = [level for code, level in enumerate(column.levels) if low <= code < high]
        return Condition(column.name, "in", levels)
    if low == -np.inf and high == np.inf:
        return Condition(column.name, "not in", ())
    if low == -np.inf or high == np.inf:
        op, bound = ("<", high) if low == -np.inf else (">=", low)
        return Condition(column.name, op, column.decoded(bound))
    return Condition(column.name, "between", (column.decoded(low), column.decoded(high)))
