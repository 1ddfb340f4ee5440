"""A test on one cell of a row."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey._backend.arrays import Array, place_of
from covey._backend.operations import lookup
from covey._backend.parameters import check_choice
from covey._frames import Column, Table
from covey._logic.text import shown

_COMPARISONS = ("<", "<=", ">", ">=", "between")
_OPERATORS = (*_COMPARISONS, "==", "!=", "in", "not in", "missing")


@dataclass(frozen=True)
class Condition:
    """A test on one column. On a missing cell it fails, unless `if_missing` says otherwise.

    Parameters
    ----------
    column : str
        A frame's column name; for an array, "x0", "x1" and so on.
    op : {"<", "<=", ">", ">=", "between", "==", "!=", "in", "not in", "missing"}
    value
        For "in" and "not in", a collection. For "between", ``(low, high)``: low <= cell < high.
    if_missing : tuple of Condition, optional
        Conditions that decide, all together, for a missing cell. With none, such a cell passes.
    others : tuple, optional
        For "in": the categories that are known to fail. Any further one counts as missing.

    Examples
    --------
    >>> print(Condition("age", "between", (18, 65)), "|", Condition("city", "in", ["Oslo", "a,b"]))
    18 <= age < 65 | city in {Oslo, 'a,b'}
    """

    column: str
    op: str
    value: Any = None
    if_missing: "tuple[Condition, ...] | None" = None
    others: tuple[Any, ...] | None = None

    def __post_init__(self) -> None:
        check_choice(self.op, "op", _OPERATORS)
        if self.op in ("in", "not in", "between"):
            if isinstance(self.value, str) or not isinstance(self.value, Iterable):
                raise ValueError(f"{self.op!r} needs a collection of values, not {self.value!r}.")
            listed = sorted(self.value, key=repr) if isinstance(self.value, set) else self.value
            object.__setattr__(self, "value", tuple(listed))
        if any(value is None or value != value for value in self.values):
            raise ValueError(f"{self.op!r} needs a value. To test for none, use op='missing'.")
        if self.compares and any(isinstance(value, str) for value in self.values):
            raise ValueError(f"{self.op!r} takes numbers or dates. List categories with op='in'.")

    @property
    def compares(self) -> bool:
        return self.op in _COMPARISONS

    @property
    def negated(self) -> bool:
        return self.op in ("!=", "not in")

    @property
    def values(self) -> tuple[Any, ...]:
        if self.op == "missing":
            return ()
        return self.value if self.op in ("in", "not in", "between") else (self.value,)

    @property
    def fallback(self) -> "tuple[Condition, ...] | None":
        return () if self.op == "missing" else self.if_missing

    def parts(self) -> Iterator["Condition"]:
        """This condition, and all that it falls back on."""
        yield self
        for condition in self.if_missing or ():
            yield from condition.parts()

    def holds(self, table: Table, rows: Array | None = None) -> Array:
        """Whether it is true of each of `rows`, or of every row."""
        place, cells = table.place, table.cells(self.column)
        cells = cells if rows is None else cells[rows]
        passes, unread = self.judge(cells, table.schema[self.column])
        if self.fallback is None or not place.xp.any(unread):
            return passes
        (positions,) = place.xp.nonzero(unread)
        passes[unread] = all_hold(
            self.fallback, table, positions if rows is None else rows[positions]
        )
        return passes

    def judge(self, cells: Array, column: Column) -> tuple[Array, Array]:
        """Which encoded cells pass, and which are left to the fallback."""
        xp = place_of(cells).xp
        cells = xp.astype(cells, xp.float64, copy=False)
        numbers = [column.encoded(value) for value in self.values]
        if self.compares:
            if column.categorical:
                raise ValueError(f"Column {column.name!r} holds categories: test it with op='in'.")
            passes = cells < numbers[-1] if self.op in ("<", "between") else ~xp.isnan(cells)
            if self.op in (">=", "between"):
                passes &= cells >= numbers[0]
            elif self.op != "<":
                passes &= cells > numbers[0] if self.op == ">" else cells <= numbers[0]
            return passes, xp.isnan(cells)
        listed, missing = _among(cells, numbers), xp.isnan(cells)
        if self.others is not None:
            missing = ~(listed | _among(cells, [column.encoded(value) for value in self.others]))
        return ~(listed | missing) if self.negated else listed, missing

    def text(self, surrogates: bool = False) -> str:
        """Fallbacks that test other columns are shown only with `surrogates`."""
        name, values = shown(self.column), [shown(value) for value in self.values]
        if self.op == "missing":
            return f"{name} is missing"
        if self.negated and not values:
            main = f"{name} is present"
        elif self.op == "between":
            main = f"{values[0]} <= {name} < {values[1]}"
        elif self.compares:
            main = f"{name} {self.op} {values[0]}"
        elif len(values) == 1:
            main = f"{name} {'!=' if self.negated else '='} {values[0]}"
        else:
            main = f"{name} {self.op} {{{', '.join(values)}}}"
        if self.if_missing is None or not surrogates:
            return main
        if not self.if_missing:
            return f"{main} (or missing)"
        return f"{main} (if missing: {' and '.join(c.text(True) for c in self.if_missing)})"

    def __str__(self) -> str:
        return self.text()


def _among(cells: Array, numbers: list[float]) -> Array:
    place = place_of(cells)
    xp, known = place.xp, sorted(number for number in numbers if not math.isnan(number))
    if len(known) <= 8:
        none = xp.zeros_like(cells, dtype=xp.bool)
        return functools.reduce(lambda found, number: found | (cells == number), known, none)
    table = place.put(np.array(known, np.float64))
    return lookup(table, xp.minimum(xp.searchsorted(table, cells), len(known) - 1)) == cells


def all_hold(conditions: Iterable[Condition], table: Table, rows: Array) -> Array:
    """For each of `rows`. A condition is tested only on the rows that passed those before it."""
    xp = table.place.xp
    passed = xp.ones_like(rows, dtype=xp.bool)
    masks = []
    for condition in conditions:
        masks.append(condition.holds(table, rows))
        rows = rows[masks[-1]]
    if masks:
        passed = masks.pop()
    for mask in reversed(masks):
        mask[xp.asarray(mask, copy=True)] = passed
        passed = mask
    return passed


def merged(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    """The same conjunction, with each column's conditions joined wherever one can say the same."""
    kept: list[Condition] = []
    for condition in conditions:
        for position, earlier in enumerate(kept):
            if earlier.column == condition.column and (both := _joined(earlier, condition)):
                kept[position] = both
                break
        else:
            kept.append(condition)
    return tuple(kept)


def _joined(first: Condition, second: Condition) -> Condition | None:
    fallback = None
    if first.if_missing is not None and second.if_missing is not None:
        fallback = first.if_missing + second.if_missing
    pair, ops = (first, second), {first.op, second.op}
    if ops <= {"<", ">=", "between"}:
        lows = [c.values[0] for c in pair if c.op != "<"]
        highs = [c.values[-1] for c in pair if c.op != ">="]
        if lows and highs:
            return Condition(first.column, "between", (max(lows), min(highs)), fallback)
        op, value = (">=", max(lows)) if lows else ("<", min(highs))
        return Condition(first.column, op, value, fallback)
    if not ops <= {"in", "=="}:
        return None
    common = tuple(value for value in second.values if value in set(first.values))
    if first.if_missing is None and second.if_missing is None:
        return Condition(first.column, "in", common)
    if first.others is not None and second.others is not None:
        # Only if every category that the second cannot read either fails the first or is unread.
        read = {*second.values, *second.others}
        if set(first.values) <= read <= {*first.values, *first.others}:
            failing = tuple(v for v in (*first.values, *first.others) if v not in set(common))
            return dataclasses.replace(second, value=common, if_missing=fallback, others=failing)
    return None
