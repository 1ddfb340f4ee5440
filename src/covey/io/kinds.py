"""A file's columns as numbers, times or categories, whichever their cells are."""

import contextlib
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covey._backend.arrays import HostArray
from covey._backend.text import canonical, counted, listed
from covey._backend.validation import row_number
from covey._frames import Cells, Column, Table
from covey._frames.cells import from_arrow
from covey.io.dates import Dates, read_dates
from covey.io.measurements import NumberColumns, ends_in_totals, has_leading_zeros, is_numeric
from covey.io.numbers import Reading, distinct_cells
from covey.io.sheet import Sheet, as_text

_SHARE_OF_CODES, _FEW_CODES = 0.1, 5


class Typed(NamedTuple):
    table: Table
    rows: HostArray  # which of the file's rows it holds
    notes: list[str]


class _Written(NamedTuple):
    """A column of text that may hold dates."""

    cells: Any  # distinct
    codes: HostArray
    dates: Dates | None


def read_typed(
    sheet: Sheet,
    positions: list[int],
    *,
    decimal: str | None = None,
    date_order: str | None = None,
    categorical: Collection[int] = (),
    expected: Mapping[int, Column] | None = None,
    partial: bool = False,
) -> Typed:
    """The columns at `positions`, without empty rows and a row of totals. Columns that a model has
    `expected` are read as its kinds, under its names. A `partial` sheet may well have no row
    left."""
    expected, names, notes = expected or {}, sheet.distinct_names, list[str]()
    labels = {*categorical, *(i for i, column in expected.items() if column.categorical)}
    numbers = NumberColumns(sheet, [i for i in positions if i not in labels], decimal)
    found, written = dict[int, Cells](), dict[int, _Written]()
    for position in positions:
        name, raw = names[position], sheet.columns[position]
        kind = expected[position].kind if position in expected else None
        if position not in labels and _says_its_kind(raw):
            found[position] = from_arrow(raw, name)
        elif kind == "numeric" or (
            not kind and position not in labels and _holds_amounts(raw, numbers.readings[position])
        ):
            found[position] = _amounts(
                name, raw, numbers.values(position), numbers.readings[position], notes
            )
        else:
            cells, codes = distinct_cells(pc.utf8_trim_whitespace(as_text(raw)))
            dated = kind == "time" or (
                position not in labels and read_dates(cells[:200]).alike.any()
            )
            written[position] = _Written(cells, codes, read_dates(cells) if dated else None)
        numbers.readings.pop(position, None)

    orders = {own.dates.evident_order for own in written.values() if own.dates} - {None}
    for position, own in written.items():
        dates, name = own.dates, names[position]
        if dates and (position in expected or _mostly_dates(dates, own.codes)):
            order = date_order or dates.evident_order or _likely_order(name, own, dates, orders)
            found[position] = Cells("times", _checked_times(name, own, dates, order))
            bad = ~(dates.alike | dates.gaps)
            notes += _bad_cells(name, sheet.columns[position], bad[own.codes], "a date")
        else:
            found[position] = _categories(own, expected.get(position))

    rows = _rows_of_data(list(found.values()), notes, partial)
    if len(rows) < len(sheet):
        found = {i: cells._replace(values=cells.values[rows]) for i, cells in found.items()}
    table = Table.of({expected[i].name if i in expected else names[i]: found[i] for i in positions})
    return Typed(table, rows, notes + [n for c in table.schema.columns for n in lookalikes(c)])


def _says_its_kind(raw: Any) -> bool:
    ordered = pa.types.is_dictionary(raw.type) and raw.type.ordered
    return ordered or pa.types.is_temporal(raw.type) or pa.types.is_boolean(raw.type)


def _holds_amounts(raw: Any, reading: Reading) -> bool:
    """Mostly numbers, unless they are codes: with leading zeros, or among many with letters."""
    if not is_numeric(reading) or has_leading_zeros(raw):
        return False
    unread = np.isnan(reading.by_mark["."]) & np.isnan(reading.by_mark[","]) & ~reading.gaps
    if unread.mean() < _SHARE_OF_CODES:
        return True
    others = pc.unique(raw.filter(pa.array(unread)))
    return pc.sum(pc.match_substring_regex(others, r"^ *\pL.*\d")).as_py() < _FEW_CODES


def _amounts(name: str, raw: Any, values: HostArray, reading: Reading, notes: list[str]) -> Cells:
    if np.isnan(values).all() and not reading.gaps.all():
        raise ValueError(f"Column {name!r} has no numbers, and they are needed.")
    notes += _bad_cells(name, raw, ~np.isfinite(values) & ~reading.gaps, "a finite number")
    return Cells("numbers", np.where(np.isinf(values), np.nan, values))


def _mostly_dates(dates: Dates, codes: HostArray) -> bool:
    return bool(2 * dates.alike[codes].sum() > (~dates.gaps[codes]).sum())


def _rows_of_data(columns: list[Cells], notes: list[str], partial: bool) -> HostArray:
    filled = np.logical_or.reduce([~np.isnan(cells.values) for cells in columns])
    if not (partial or filled.any()):
        raise ValueError("No row has a value in the columns to be used.")
    if empty := len(filled) - int(filled.sum()):
        notes.append(f"Passed over {counted(empty, 'empty row')}.")
    if not partial and _ends_in_totals(columns, filled):
        filled[last := np.flatnonzero(filled)[-1]] = False
        notes.append(f"Passed over row {last + 1}: it holds the totals of the other rows.")
    return np.flatnonzero(filled)


def _ends_in_totals(columns: list[Cells], filled: HostArray) -> bool:
    last = np.flatnonzero(filled)[-1]
    given = [
        cells.values
        for cells in columns
        if cells.holds == "numbers" and not np.isnan(cells.values[last])
    ]
    return bool(given) and ends_in_totals([np.nan_to_num(values) for values in given], filled)


def _bad_cells(name: str, raw: Any, bad: HostArray, wanted: str) -> list[str]:
    if not len(rows := np.flatnonzero(bad)):
        return []
    example, where = str(raw[int(rows[0])].as_py())[:30], listed((rows + row_number(1)).tolist())
    return [
        f"Column {name!r} has {example!r}, which is not {wanted}. Taken as missing: "
        f"row{'s' * (len(rows) > 1)} {where}."
    ]


def _cell(own: _Written, code: int) -> str:
    return f"{own.cells[code].as_py()[:40]!r} in row {np.argmax(own.codes == code) + 1}"


def _likely_order(name: str, own: _Written, dates: Dates, orders: set[Any]) -> str:
    if len(orders) == 1 or not len(dates.doubtful):
        return min(orders, default="dmy")
    raise ValueError(
        f"Column {name!r} has {_cell(own, int(dates.doubtful[0]))}, which could have the "
        "day or the month "
        "first. Say which: --dates dmy or --dates mdy."
    )


def _checked_times(name: str, own: _Written, dates: Dates, order: str) -> HostArray:
    times = dates.by_order[order]
    if len(wrong := np.flatnonzero(np.isnan(times) & dates.alike)):
        raise ValueError(
            f"Column {name!r} has {_cell(own, int(wrong[0]))}, which is no date if the "
            f"{'day' if order == 'dmy' else 'month'} comes first. Mend the file, or see "
            "--dates and --categorical."
        )
    return times[own.codes]


def _categories(own: _Written, expected: Column | None) -> Cells:
    """Only an empty cell is missing: NA and None are ordinary words."""
    texts: list[str] = own.cells.to_pylist()
    codes = (
        np.where(own.codes == texts.index(""), np.nan, own.codes)
        if "" in texts
        else own.codes * 1.0
    )
    known = {canonical(v): v for v in expected.levels if isinstance(v, str)} if expected else {}
    if expected and not known:
        known = {str(v).lower(): v for v in expected.levels if isinstance(v, bool)}  # type: ignore[misc]
        return Cells("categories", codes, [known.get(t.lower(), _as_number(t)) for t in texts])
    # Text that differs only in its Unicode spelling takes its most common one.
    for code in np.argsort(-np.bincount(own.codes), stable=True).tolist():
        texts[code] = known.setdefault(canonical(texts[code]), texts[code])
    return Cells("categories", codes, texts)


def lookalikes(column: Column) -> list[str]:
    seen: dict[str, Any] = {}
    for level in column.levels if len(column.levels) <= 100_000 else ():
        if (first := seen.setdefault(str(level).casefold().rstrip("."), level)) != level:
            return [f"Column {column.name!r} has both {first!r} and {level!r}, taken as different."]
    return []


def _as_number(text: str) -> Hashable:
    with contextlib.suppress(ValueError):
        return float(text)
    return text
