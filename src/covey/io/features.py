"""Which of a table's columns and rows can be measured, and why the others cannot."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map, thread_count
from covey.io.delimited import Table
from covey.io.numbers import Reading, read_numbers

_IDENTIFIER = re.compile(
    r"(?i:|#|row ?(id|names?|number)?|index|unnamed: \d+|(.*[\W_])?id|id[\W_].*)|.*[a-z]I[dD]"
)


class Features(NamedTuple):
    values: HostArray  # the usable rows of the usable columns
    names: list[str]
    rows: HostArray  # which of the table's rows those are
    unused_columns: dict[str, list[str]]  # names, by reason
    unused_rows: dict[str, HostArray]  # row numbers, by reason


def extract_features(
    table: Table,
    *,
    columns: Sequence[str] = (),
    exclude: Sequence[str] = (),
    results: Sequence[str] = (),
    decimal: str | None = None,
) -> Features:
    """The named `columns`, or else all that hold measurements and are not earlier `results`."""
    names = [name.strip() for name in table.names]
    excluded = set(_positions(names, exclude))
    wanted = [i for i in _positions(names, columns) or range(len(names)) if i not in excluded]
    found = parallel_map(lambda i: read_numbers(table.columns[i]), wanted, thread_count())
    readings = dict(zip(wanted, found, strict=True))
    file_marks = {_evident_mark(reading) for reading in found if _is_numeric(reading)} - {None}

    used: dict[int, HostArray] = {}
    unused_columns: dict[str, list[str]] = {}
    for position, reading in readings.items():
        name, cells = names[position], table.columns[position]
        reason = _why_unusable(reading)
        if columns and reason:
            raise ValueError(f"Column {name!r} cannot be used: it is {reason}.")
        if not columns:
            reason = reason or _why_no_measurement(name, cells, reading, results)
        if reason:
            unused_columns.setdefault(reason, []).append(name or f"column {position + 1}")
            continue
        mark = (
            decimal
            or _evident_mark(reading)
            or _likely_mark(name, cells, reading, file_marks, table)
        )
        _check_cells(name, cells, reading, mark)
        used[position] = reading.by_mark[mark]
    if not used:
        listed = "; ".join(
            f"{why}: {', '.join(map(repr, n[:5]))}" for why, n in unused_columns.items()
        )
        raise ValueError(
            f"No column of numbers is left to work on ({listed or 'all are excluded'}). Name some "
            "with --columns, or check --separator and --header."
        )

    usable = np.logical_and.reduce([np.isfinite(values) for values in used.values()])
    unused_rows = {}
    for position, values in used.items():
        gaps = readings[position].gaps
        if gaps.any():
            unused_rows[f"no {names[position]}"] = np.flatnonzero(gaps)
        if len(bad := np.flatnonzero(~np.isfinite(values) & ~gaps)):
            example = table.columns[position][int(bad[0])].as_py()
            unused_rows[f"{names[position]} is not a finite number ({example[:30]!r})"] = bad
    if _ends_in_totals(list(used.values()), usable):
        unused_rows["the totals of the other rows"] = last = np.flatnonzero(usable)[-1:]
        usable[last] = False
    if not usable.any():
        raise ValueError("Every row lacks a number in some column. Choose fewer with --columns.")
    if not columns and len(
        constant := [i for i, v in used.items() if np.ptp(v[usable]) == 0]
    ) < len(used):
        for position in constant:
            unused_columns.setdefault("constant", []).append(names[position])
            del used[position]
    values = np.stack([values[usable] for values in used.values()], axis=1)
    rows = np.flatnonzero(usable)
    return Features(values, [names[i] for i in used], rows, unused_columns, unused_rows)


def _ends_in_totals(columns: list[HostArray], usable: HostArray) -> bool:
    """Whether the last usable row is the sum of those above, as a spreadsheet would add it."""
    rows = np.flatnonzero(usable)
    if len(rows) < 10:  # among fewer, that happens by chance
        return False
    totals = np.array([values[rows[-1]] for values in columns])
    sums = np.array([np.nansum(values[: rows[-1]]) for values in columns])
    largest = np.array([np.abs(values[rows[:-1]]).max() for values in columns])
    return bool(np.allclose(totals, sums, rtol=1e-6, atol=0) and (np.abs(totals) > largest).any())


def _positions(names: list[str], asked: Sequence[str]) -> list[int]:
    """Each request is one name, or several joined by commas."""
    positions: list[int] = []
    for request in asked:
        for name in map(str.strip, [request] if request.strip() in names else request.split(",")):
            if name not in names:
                known = ", ".join(map(repr, names[:30]))
                raise ValueError(f"There is no column {name!r}. The columns are {known}.")
            positions += (i for i, candidate in enumerate(names) if candidate == name)
    return list(dict.fromkeys(positions))


def _is_numeric(reading: Reading) -> bool:
    return 2 * max(map(reading.count, ".,")) > int(np.count_nonzero(~reading.gaps))


def _why_unusable(reading: Reading) -> str | None:
    if reading.gaps.all():
        return "empty"
    return None if _is_numeric(reading) else "not numeric"


def _why_no_measurement(
    name: str, cells: Any, reading: Reading, results: Sequence[str]
) -> str | None:
    if name in results:
        return "an earlier result"
    if _IDENTIFIER.fullmatch(name) and not np.any(np.nan_to_num(reading.by_mark["."]) % 1):
        return "an identifier"
    if pc.any(pc.match_substring_regex(cells, r"^ *0\d\d+ *$")).as_py():
        return "a code with leading zeros"
    return "mostly empty" if 2 * np.count_nonzero(reading.gaps) > len(cells) else None


def _evident_mark(reading: Reading) -> str | None:
    point, comma = map(reading.count, ".,")
    return None if point == comma else "." if point > comma else ","


def _likely_mark(name: str, cells: Any, reading: Reading, marks: set[Any], table: Table) -> str:
    """For a column such as 1,234 or 1.234 throughout, which the rest of the file must settle."""
    point, comma = reading.by_mark.values()
    differing = np.flatnonzero((point != comma) & ~(np.isnan(point) & np.isnan(comma)))
    if len(differing) == 0:
        return "."
    if len(marks) == 1:
        return next(iter(marks))
    cell = cells[int(differing[0])].as_py()
    if "," not in cell and table.separator != ";":
        return "."
    raise ValueError(
        f"Column {name!r} has {cell!r} in row {differing[0] + 1}, which could have a decimal mark "
        "or a thousands separator. Give the decimal mark: --decimal . or --decimal ,"
    )


def _check_cells(name: str, cells: Any, reading: Reading, mark: str) -> None:
    """Refuse cells that seem to be numbers but cannot be read: to leave them out would bias."""
    remedy = "Mend the file, or leave the column out with --exclude."
    if len(reading.units) > 1:
        raise ValueError(f"Column {name!r} mixes the units {' and '.join(reading.units)}. {remedy}")
    unread = np.flatnonzero(np.isnan(reading.by_mark[mark]) & ~reading.gaps)
    if len(unread) == 0:
        return
    first = pc.index(pc.match_substring_regex(cells.take(unread), r"^[^#]*\d"), True).as_py()
    if first >= 0:
        raise ValueError(
            f"Column {name!r} has {cells[int(unread[first])].as_py()[:40]!r} in row "
            f"{unread[first] + 1}, which is not a number with {mark!r} as decimal mark. {remedy}"
        )
