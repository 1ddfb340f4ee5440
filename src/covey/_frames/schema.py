"""What a table's columns are, learned once, and the encoding of any table to match."""

import contextlib
import functools
import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np

from covey._backend.arrays import Array, HostArray, Place, place_of, to_host
from covey._backend.sources import loaded
from covey._backend.text import number
from covey._backend.validation import as_matrix, refuse_infinity, row_number
from covey._frames.cells import (
    Cells,
    as_categories,
    check_same_columns,
    column_labels,
    column_reader,
    is_number,
    is_plain,
    level_counts,
    microseconds,
    plain_blocks,
    recode,
    translate,
    unlisted,
)

type Kind = Literal["numeric", "time", "ordinal", "nominal"]

UNSEEN = -1.0  # the code of a category that was not among the training rows
_FLAGS = False, True


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind = "numeric"
    levels: tuple[Hashable, ...] = ()

    @property
    def categorical(self) -> bool:
        return self.kind in ("ordinal", "nominal")

    @functools.cached_property
    def _code_of(self) -> dict[Hashable, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def encoded(self, value: Any) -> float:
        """A value as this column's cells hold it. NaN, which equals no cell, if they cannot."""
        if self.categorical:
            return self._code_of.get(value, math.nan)
        if self.kind == "time":
            return microseconds(value)
        if not (is_number(value) or isinstance(value, bool)):
            raise ValueError(f"Column {self.name!r} holds numbers, and {value!r} is not one.")
        return float(value)

    def decoded(self, encoded: float) -> Any:
        if self.categorical:
            return self.levels[int(encoded)]
        return np.datetime64(math.ceil(encoded), "us") if self.kind == "time" else float(encoded)

    def text(self, encoded: float) -> str:
        """Briefly, for a table."""
        if math.isnan(encoded):
            return ""
        return number(encoded) if self.kind == "numeric" else str(self.decoded(encoded))[:19]

    def encode(self, cells: Cells, unseen: float) -> HostArray:
        if np.isnan(cells.values[:64]).all() and np.isnan(cells.values).all():
            return cells.values
        if self.categorical:
            cells = as_categories(cells)
            sorts = [{isinstance(x, str) for x in side} for side in (self.levels, cells.levels)]
            if not self.levels or sorts[0] & sorts[1]:
                return recode(cells, self.levels, unseen)
        elif cells.holds == ("times" if self.kind == "time" else "numbers"):
            return cells.values
        elif self.kind == "numeric" and cells.holds == "categories" and not _words(cells, False):
            return translate(cells.values, np.array(cells.levels, object).astype(np.float64))
        was = f"categories such as {self.levels[0]!r}" if self.levels else f"{self.kind} values"
        words = _words(cells, False) if self.kind == "numeric" else []
        now = _first_cell(cells, words[0]) if words else cells.holds
        if cells.levels and not words:
            now = f"values such as {cells.levels[0]!r}"
        raise ValueError(
            f"Column {self.name!r} held {was} when the model was fitted, but now holds {now}. "
            "Correct it, or convert the column."
        )


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    named: bool  # whether the names came from a frame, and so are matched

    @functools.cached_property
    def positions(self) -> dict[str, int]:
        return {column.name: index for index, column in enumerate(self.columns)}

    @property
    def names(self) -> list[str]:
        return list(self.positions)

    @functools.cached_property
    def nominal(self) -> HostArray:
        return np.array([column.kind == "nominal" for column in self.columns])

    @functools.cached_property
    def two_valued(self) -> HostArray:
        """The nominal columns with at most two levels."""
        return self.nominal & np.array([len(column.levels) <= 2 for column in self.columns])

    @functools.cached_property
    def times(self) -> HostArray:
        return np.array([column.kind == "time" for column in self.columns])

    def __getitem__(self, name: str) -> Column:
        if name not in self.positions:
            raise ValueError(f"There is no column {name!r}. The columns are {self.names}.")
        return self.columns[self.positions[name]]

    def encode(
        self, X: Any, owner: str, unseen: float = UNSEEN, only: Collection[str] | None = None
    ) -> "Table":
        """`X` with its columns in this order. With `only`, a frame need have just those columns,
        and may have any others."""
        X = unlisted(loaded(X))
        labels = column_labels(X) if self.named else None
        names = self.names if labels is None else [str(label) for label in labels]
        schema = self
        if labels is not None and only is None:
            check_same_columns(names, self.names)
        elif labels is not None and only is not None:
            if absent := [name for name in only if name not in names]:
                raise ValueError(f"The table has no column {absent[0]!r}, which {owner} needs.")
            schema = Schema(tuple(self[name] for name in self.names if name in only), True)
        numeric = all(column.kind == "numeric" for column in schema.columns)
        if numeric and names == schema.names and is_plain(X):
            whole = type(X) is np.ndarray and X.dtype.kind in "biu"
            short = whole and X.itemsize <= 2  # as pixels are: float32 holds them, at half the cost
            values = as_matrix(X.astype(np.float32) if short else X, "X", by_row=False)
            check_width(values.shape[1], len(names), owner)
            if whole:
                return Table(values, schema)
        else:
            shape, read = column_reader(X)
            check_width(shape[1], len(names), owner)
            position = {name: index for index, name in enumerate(names)}
            values = np.empty((shape[0], len(schema.columns)), order="F")
            unread = {position[name]: index for index, name in enumerate(schema.names)}
            for places, cells in plain_blocks(X, list(unread)):
                as_is = ("nominal", _FLAGS) if cells.dtype == bool else ("numeric", ())
                own = [schema.columns[unread[place]] for place in places]
                fits = np.array([(column.kind, column.levels) == as_is for column in own])
                values[:, [unread.pop(place) for place in places[fits]]] = cells[:, fits]
            for place, index in unread.items():
                values[:, index] = schema.columns[index].encode(read(place), unseen)
        return _checked(values, schema, place_of(X))


@dataclass(frozen=True, eq=False)
class Table:
    """Numbers, microseconds and category codes, with NaN for missing cells.

    On the host it can be passed wherever a data frame can.
    """

    values: Array
    schema: Schema

    @classmethod
    def of(cls, columns: Mapping[str, Cells]) -> "Table":
        """With the kinds that the cells say."""
        described = [_describe(c._replace(declared=True), name) for name, c in columns.items()]
        values = np.empty((len(next(iter(columns.values())).values), len(columns)), order="F")
        for index, column in enumerate(described):
            values[:, index] = column.encode(columns[column.name], UNSEEN)
        return cls(values, Schema(tuple(described), True))

    @property
    def place(self) -> Place:
        return place_of(self.values)

    @property
    def rows(self) -> int:
        return int(self.values.shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, len(self.schema.columns)

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    def cells(self, name: str) -> Array:
        return self.values[:, self.schema.positions[self.schema[name].name]]

    def read_column(self, index: int) -> Cells:
        column, values = self.schema.columns[index], self.values[:, index].astype(float, copy=False)
        if not column.categorical:
            return Cells("times" if column.kind == "time" else "numbers", values)
        # An unseen category must stay one, so it gets a name that no level has.
        codes = np.where(values == UNSEEN, len(column.levels), values)
        levels = (*column.levels, *["\0unseen"] * bool((values == UNSEEN).any()))
        return Cells("categories", codes, levels, column.kind == "ordinal", True)

    def select(self, names: Sequence[str]) -> "Table":
        schema = Schema(tuple(self.schema[name] for name in names), self.schema.named)
        positions = [self.schema.positions[name] for name in names]
        return self if schema == self.schema else Table(self.values.T[positions].T, schema)

    def take(self, rows: HostArray) -> "Table":
        return Table(self.values.T.take(rows, axis=1).T, self.schema)

    def on_host(self) -> "Table":
        return Table(to_host(self.values), self.schema)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        for column in self.schema.columns:
            if column.kind != "numeric":
                raise ValueError(
                    f"Column {column.name!r} is {column.kind}, and numbers are needed."
                )
        return np.array(self.values, dtype, copy=copy)


def check_width(found: int, expected: int, owner: str) -> None:
    if found != expected:
        raise ValueError(
            f"X has {found} features, but {owner} is expecting {expected} features as input. "
            "Pass the columns it was fitted on."
        )


def _checked(values: Array, schema: Schema, place: Place) -> Table:
    with place.active():
        refuse_infinity(values, "X", schema.names)
    return Table(place.put(values), schema)


@functools.lru_cache(maxsize=2)
def _numbered(count: int) -> tuple[Column, ...]:
    """For a few very wide rows, making these takes as long as growing a tree does."""
    return tuple(Column(f"x{i}") for i in range(count))


def learn_table(X: Any, categorical: Any = None) -> Table:
    """Encode `X`, taking each column's kind from its type.

    `categorical` lists more columns, by name or position, whose values are categories. As a
    mapping, it gives each such column's levels in order, or None if they have no order.
    """
    X = unlisted(loaded(X))
    labels = column_labels(X)
    plain = categorical is None and is_plain(X) and len(set(labels or ())) == len(labels or ())
    if plain:
        values = as_matrix(X, "X", by_row=False)
    else:
        shape, read = column_reader(X)
        values = np.empty(shape, order="F")
    count = values.shape[1]
    columns = list(_numbered(count)) if labels is None else [Column(str(name)) for name in labels]
    names = [column.name for column in columns]
    declared = _declared(categorical, names)
    unread = {} if plain else dict(enumerate(names))
    undeclared = [index for index, name in unread.items() if name not in declared]
    for places, block in plain_blocks(X, undeclared) if undeclared else ():
        if block.dtype == bool:
            always, ever = block.min(axis=0), block.max(axis=0)
            for index, low, high in zip(places, always.tolist(), ever.tolist(), strict=True):
                columns[index] = Column(names[index], "nominal", _FLAGS[low : high + 1])
            block = block ^ always
        values[:, places] = block
        for index in places:
            del unread[index]
    for index, name in unread.items():
        cells = read(index)
        if name in declared:
            cells = _as_declared(as_categories(cells), declared[name], name)
        columns[index] = _describe(cells, name)
        values[:, index] = columns[index].encode(cells, UNSEEN)
    return _checked(values, Schema(tuple(columns), labels is not None), place_of(X))


def _declared(categorical: Any, names: list[str]) -> dict[str, Sequence[Hashable] | None]:
    if categorical is None:
        return {}
    if not isinstance(categorical, Mapping):
        listed = np.atleast_1d(np.array(categorical, object)).tolist()
        if listed and all(isinstance(entry, bool | np.bool_) for entry in listed):
            listed = np.flatnonzero(listed).tolist()
        categorical = dict.fromkeys(listed)
    declared = {}
    for key, levels in categorical.items():
        by_position = isinstance(key, Integral) and 0 <= int(key) < len(names)
        if not by_position and key not in names:
            raise ValueError(f"categorical_features names {key!r}, but the columns are {names}.")
        declared[names[key] if by_position else key] = levels
    return declared


def _as_declared(cells: Cells, levels: Sequence[Hashable] | None, name: str) -> Cells:
    if levels is None:
        return cells._replace(declared=True)
    levels = np.array(levels, object).tolist()
    codes = recode(cells, levels, UNSEEN)
    if (codes == UNSEEN).any():
        cell = _first_cell(cells, int(cells.values[np.argmax(codes == UNSEEN)]))
        raise ValueError(f"Column {name!r} has {cell}, which is not among its levels {levels}.")
    return Cells("categories", codes, levels, True, True)


def _describe(cells: Cells, name: str) -> Column:
    if cells.holds != "categories":
        return Column(name, "time" if cells.holds == "times" else "numeric")
    if cells.ordered:
        return Column(name, "ordinal", tuple(cells.levels))
    counts = level_counts(cells)
    if not cells.declared:
        _refuse_spoilt_numbers(cells, counts, name)
    present = [level for level, count in zip(cells.levels, counts, strict=True) if count]
    levels = sorted(set(present), key=lambda level: (isinstance(level, str), level))
    return Column(name, "nominal", tuple(levels))


def _words(cells: Cells, just_a_few: bool) -> list[int]:
    """The levels that do not read as numbers."""
    words = []
    for code, level in enumerate(cells.levels):
        with contextlib.suppress(ValueError):
            if math.isfinite(float(level)):  # type: ignore[arg-type]
                continue
        words.append(code)
        if just_a_few and len(words) > _STRAY_WORDS:
            break
    return words


_STRAY_WORDS, _MANY_NUMBERS = 3, 10


def _refuse_spoilt_numbers(cells: Cells, counts: HostArray, name: str) -> None:
    """One "n/a" makes a reader give a column of numbers as text, which must not pass as classes."""
    words = _words(cells, True)
    numbers = len(cells.levels) - len(words)
    few = 0 < len(words) <= _STRAY_WORDS and counts[words].sum() < counts.sum() / 2
    if few and numbers >= _MANY_NUMBERS:
        raise ValueError(
            f"Column {name!r} holds numbers, but has {_first_cell(cells, words[0])}. Correct or "
            "empty that cell and convert the column; or give the column a categorical type if its "
            "values do name categories."
        )


def _first_cell(cells: Cells, code: int) -> str:
    return f"{cells.levels[code]!r} at row {row_number(np.argmax(cells.values == code))}"
