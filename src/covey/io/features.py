"""For methods that take only numbers: which columns and rows they get, and why not the others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey.io.measurements import (
    NumberColumns,
    ends_in_totals,
    find_columns,
    has_leading_zeros,
    is_numeric,
)
from covey.io.numbers import Reading
from covey.io.sheet import Sheet
from covey.workflows._roles import IDENTIFIER


class Features(NamedTuple):
    values: HostArray  # the usable rows of the usable columns
    names: list[str]
    rows: HostArray  # which of the table's rows those are
    unused_columns: dict[str, list[str]]  # names, by reason
    unused_rows: dict[str, HostArray]  # row numbers, by reason


def extract_features(
    table: Sheet,
    *,
    columns: Sequence[str] = (),
    exclude: Sequence[str] = (),
    results: Sequence[str] = (),
    decimal: str | None = None,
) -> Features:
    """The named `columns`, or else all that hold measurements and are not earlier `results`."""
    names = [name.strip() for name in table.names]
    excluded = set(find_columns(names, exclude))
    wanted = [i for i in find_columns(names, columns) or range(len(names)) if i not in excluded]
    numbers = NumberColumns(table, wanted, decimal)
    readings, distinct = numbers.readings, table.distinct_names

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
            unused_columns.setdefault(reason, []).append(distinct[position])
            continue
        used[position] = numbers.values(position)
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
            example = str(table.columns[position][int(bad[0])].as_py())
            unused_rows[f"{names[position]} is not a finite number ({example[:30]!r})"] = bad
    if ends_in_totals(list(used.values()), usable):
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
    return Features(values, [distinct[i] for i in used], rows, unused_columns, unused_rows)


def _why_unusable(reading: Reading) -> str | None:
    if reading.gaps.all():
        return "empty"
    return None if is_numeric(reading) else "not numeric"


def _why_no_measurement(
    name: str, cells: Any, reading: Reading, results: Sequence[str]
) -> str | None:
    if name in results:
        return "an earlier result"
    if IDENTIFIER.fullmatch(name) and not np.any(np.nan_to_num(reading.by_mark["."]) % 1):
        return "an identifier"
    if has_leading_zeros(cells):
        return "a code with leading zeros"
    return "mostly empty" if 2 * np.count_nonzero(reading.gaps) > len(cells) else None
