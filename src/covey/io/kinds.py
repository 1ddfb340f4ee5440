"""A file's columns as numbers, times or categories, whichever their cells are."""

import contextlib
from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covey._backend.arrays import HostArray
from covey._backend.text import canonical, counted, listed
from covey._frames import Cells, Column, Table
from covey._frames.cells import from_arrow
from covey.io.dates import Dates, read_dates
from covey.io.measurements import NumberColumns, ends_in_totals, has_leading_zeros, is_numeric
from covey.io.numbers import distinct_cells
from covey.io.sheet import Sheet, as_text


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
) -> Typed:
    """The columns at `positions`, without empty rows and a row of totals. Columns that a model has
    `expected` are read as its kinds, under its names."""
    expected, names, notes = expected or {}, sheet.distinct_names, list[str]()
    labels = {*categorical, *(i for i, column in expected.items() if column.categorical)}
    numbers = NumberColumns(sheet, [i for i in positions if i not in labels], decimal)
    found, written = dict[int, Cells](), dict[int, _Written]()
    for position in positions:
        raw, kind = (
            sheet.columns[position],
            expected[position].kind if position in expected else None,
        )
        reading = numbers.readings.get(position)
        if reading and (
            kind == "numeric" if kind else is_numeric(reading) and not has_leading_zeros(raw)
        ):
            values = numbers.values(position)
            if kind and pa.types.is_duration(raw.type):
                values = from_arrow(raw, names[position]).values
            if kind and np.isnan(values).all() and not reading.gaps.all():
                raise ValueError(
                    f"Column {names[position]!r} has no numbers, and the model needs them."
                )
            notes += _bad_cells(
                names[position], raw, ~np.isfinite(values) & ~reading.gaps, "a finite number"
            )
            found[position] = Cells("numbers", np.where(np.isinf(values), np.nan, values))
        elif reading and (
            pa.types.is_temporal(raw.type) or pa.types.is_boolean(raw.type) or _is_ordered(raw)
        ):
            found[position] = from_arrow(raw, names[position])
        else:
            cells, codes = distinct_cells(pc.utf8_trim_whitespace(as_text(raw)))
            worth_trying = kind == "time" or (reading and read_dates(cells[:200]).alike.any())
            written[position] = _Written(cells, codes, read_dates(cells) if worth_trying else None)
        numbers.readings.pop(position, None)

    orders = {own.dates.evident_order for own in written.values() if own.dates} - {None}
    for position, own in written.items():
        dates, name = own.dates, names[position]
        if dates and (
            position in expected
            or 2 * dates.alike[own.codes].sum() > (~dates.gaps[own.codes]).sum()
        ):
            order = date_order or dates.evident_order or _likely_order(name, own, dates, orders)
            found[position] = Cells("times", _checked_times(name, own, dates, order))
            bad = ~(dates.alike | dates.gaps)
            notes += _bad_cells(name, sheet.columns[position], bad[own.codes], "a date")
        else:
            found[position] = _categories(own, expected.get(position))

    filled = np.logical_or.reduce([~np.isnan(cells.values) for cells in found.values()])
    if not filled.any():
        raise ValueError("No row has a value in the columns to be used.")
    if empty := len(filled) - int(filled.sum()):
        notes.append(f"Passed over {counted(empty, 'empty row')}.")
    if _ends_in_totals(list(found.values()), filled):
        filled[last := np.flatnonzero(filled)[-1]] = False
        notes.append(f"Passed over row {last + 1}: it holds the totals of the other rows.")
    (rows,) = filled.nonzero()
    columns = {
        expected[i].name if i in expected else names[i]: found[i]._replace(
            values=found[i].values[rows] if len(rows) < len(filled) else found[i].values
        )
        for i in positions
    }
    table = Table.of(columns)
    return Typed(table, rows, notes + [n for c in table.schema.columns for n in _lookalikes(c)])


def _is_ordered(raw: Any) -> bool:
    return pa.types.is_dictionary(raw.type) and raw.type.ordered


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
    example, where = str(raw[int(rows[0])].as_py())[:30], listed((rows + 1).tolist())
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


def _lookalikes(column: Column) -> list[str]:
    seen: dict[str, Any] = {}
    for level in column.levels if len(column.levels) <= 1000 else ():
        if (first := seen.setdefault(str(level).casefold().rstrip("."), level)) != level:
            return [f"Column {column.name!r} has both {first!r} and {level!r}, taken as different."]
    return []


def _as_number(text: str) -> Hashable:
    with contextlib.suppress(ValueError):
        return float(text)
    return text
