"""A file's columns of numbers, read together: one column can settle another's decimal mark."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from covey._backend.arrays import HostArray
from covey._backend.text import find_name
from covey._backend.threads import parallel_map, thread_count
from covey.io.numbers import Reading, is_text, read_numbers
from covey.io.sheet import Sheet

FEWEST_WITH_TOTALS = 10  # among fewer rows, one is the sum of the others by chance


class NumberColumns:
    def __init__(self, sheet: Sheet, positions: list[int], decimal: str | None) -> None:
        self.sheet, self.decimal, self.names = sheet, decimal, sheet.distinct_names
        workers = thread_count() if any(is_text(sheet.columns[i]) for i in positions) else 1
        found = parallel_map(lambda i: read_numbers(sheet.columns[i]), positions, workers)
        self.readings = dict(zip(positions, found, strict=True))
        written = (r for i, r in self.readings.items() if is_text(sheet.columns[i]))
        self.marks = {_evident_mark(reading) for reading in written if is_numeric(reading)} - {None}

    def values(self, position: int) -> HostArray:
        """NaN for gaps and for words."""
        about = self.names[position], self.sheet.columns[position], self.readings[position]
        if not is_text(about[1]):
            return about[2].by_mark["."]
        mark = (
            self.decimal or _evident_mark(about[2]) or _likely_mark(*about, self.marks, self.sheet)
        )
        _check_cells(*about, mark)
        return about[2].by_mark[mark]


def has_leading_zeros(cells: Any) -> bool:
    return is_text(cells) and bool(pc.any(pc.match_substring_regex(cells, r"^ *0\d\d+ *$")).as_py())


def ends_in_totals(columns: list[HostArray], usable: HostArray) -> bool:
    """Whether the last usable row is the sum of those above, as a spreadsheet would add it."""
    rows = np.flatnonzero(usable)
    totals = np.array([values[rows[-1]] for values in columns]) if len(rows) else None
    return len(rows) >= FEWEST_WITH_TOTALS and are_totals(
        totals,
        np.array([np.nansum(values[: rows[-1]]) for values in columns]),
        np.array([np.abs(values[rows[:-1]]).max() for values in columns]),
    )


def are_totals(last: Any, sums: HostArray, largest: HostArray) -> bool:
    """From the `sums` of the rows above the `last`, and their `largest` magnitudes."""
    return bool(np.allclose(last, sums, rtol=1e-6, atol=0) and (np.abs(last) > largest).any())


def find_columns(names: list[str], asked: Sequence[str]) -> list[int]:
    """Each request is one name, or several joined by commas."""
    positions: list[int] = []
    for request in asked:
        for name in map(str.strip, [request] if request.strip() in names else request.split(",")):
            if (found := find_name(name, names)) is None:
                known = ", ".join(map(repr, names[:30]))
                raise ValueError(f"There is no column {name!r}. The columns are {known}.")
            positions += (i for i, candidate in enumerate(names) if candidate == found)
    return list(dict.fromkeys(positions))


def is_numeric(reading: Reading) -> bool:
    return 2 * max(map(reading.count, ".,")) > int(np.count_nonzero(~reading.gaps))


def _evident_mark(reading: Reading) -> str | None:
    point, comma = map(reading.count, ".,")
    return None if point == comma else "." if point > comma else ","


def _likely_mark(name: str, cells: Any, reading: Reading, marks: set[Any], table: Sheet) -> str:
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
    remedy = "Mend the file, or name the column in --exclude or --categorical."
    if len(reading.units) > 1:
        raise ValueError(f"Column {name!r} mixes the units {' and '.join(reading.units)}. {remedy}")
    unread = np.flatnonzero(np.isnan(reading.by_mark[mark]) & ~reading.gaps)
    if len(unread) == 0 or not is_text(cells):
        return
    first = pc.index(pc.match_substring_regex(cells.take(unread), r"^[^#]*\d"), True).as_py()
    if first >= 0:
        raise ValueError(
            f"Column {name!r} has {cells[int(unread[first])].as_py()[:40]!r} in row "
            f"{unread[first] + 1}, which is not a number with {mark!r} as decimal mark. {remedy}"
        )
