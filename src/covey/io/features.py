"""For methods that take only numbers: which columns and rows they get, and why not the others."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from covey._backend.arrays import HostArray, blocks
from covey._backend.scratch import scratch_array
from covey.io.batches import Batches
from covey.io.measurements import (
    FEWEST_WITH_TOTALS,
    NumberColumns,
    are_totals,
    find_columns,
    has_leading_zeros,
)
from covey.io.numbers import is_text
from covey.io.sheet import Sheet
from covey.workflows._roles import IDENTIFIER

_CELLS_AT_ONCE = 1 << 20


class Features(NamedTuple):
    values: HostArray  # the usable rows of the usable columns
    names: list[str]
    rows: HostArray  # which of the table's rows those are
    unused_columns: dict[str, list[str]]  # names, by reason
    unused_rows: dict[str, HostArray]  # row numbers, by reason


class _Census(NamedTuple):
    """Counts of a column's cells, which add up over batches."""

    filled: int
    with_point: int
    with_comma: int
    fractional: int
    zero_led: int


def extract_features(
    file: Batches,
    *,
    columns: Sequence[str] = (),
    exclude: Sequence[str] = (),
    results: Sequence[str] = (),
    decimal: str | None = None,
) -> Features:
    """The named `columns`, or else all that hold measurements and are not earlier `results`."""
    names, distinct = [name.strip() for name in file.head.names], file.head.distinct_names
    excluded = set(find_columns(names, exclude))
    wanted = [i for i in find_columns(names, columns) or range(len(names)) if i not in excluded]
    counts = np.zeros((len(wanted), len(_Census._fields)), np.int64)
    for _, sheet in file.each("Looking at the columns") if wanted else ():
        numbers = NumberColumns(sheet, wanted, decimal)
        counts += [_census(numbers, position) for position in wanted]

    used, unused_columns = list[int](), defaultdict[str, list[str]](list)
    for position, census in zip(wanted, map(_Census._make, counts), strict=True):
        reason = _why_unusable(census)
        if columns and reason:
            raise ValueError(f"Column {names[position]!r} cannot be used: it is {reason}.")
        if not columns:
            reason = reason or _why_no_measurement(names[position], census, file.count, results)
        if reason:
            unused_columns[reason].append(distinct[position])
        else:
            used.append(position)
    if not used:
        listed = "; ".join(
            f"{why}: {', '.join(map(repr, n[:5]))}" for why, n in unused_columns.items()
        )
        raise ValueError(
            f"No column of numbers is left to work on ({listed or 'all are excluded'}). Name some "
            "with --columns, or check --separator and --header."
        )

    if file.several and any(is_text(file.head.columns[i]) for i in used):
        file = Batches.of(file.whole())  # any cell might settle how the others are to be read
        numbers = NumberColumns(file.head, wanted, decimal)
    read = (
        (lambda sheet: NumberColumns(sheet, used, decimal)) if file.several else lambda _: numbers
    )
    values, rows, varies, unused_rows = _usable_rows(file, used, read)
    if not columns and varies.any() and not varies.all():
        unused_columns["constant"] = [names[i] for i in np.compress(~varies, used)]
        used, whole = np.compress(varies, used).tolist(), values
        values = scratch_array((len(whole), len(used)), whole.dtype)
        for block in blocks(len(whole), _CELLS_AT_ONCE // whole.shape[1]):
            values[block] = whole[block][:, varies]
    return Features(values, [distinct[i] for i in used], rows, unused_columns, unused_rows)


def _census(numbers: NumberColumns, position: int) -> _Census:
    reading, cells = numbers.readings[position], numbers.sheet.columns[position]
    named_as_key = IDENTIFIER.fullmatch(numbers.sheet.names[position].strip())
    fractional = named_as_key and np.any(np.nan_to_num(reading.by_mark["."]) % 1)
    filled = len(cells) - np.count_nonzero(reading.gaps)
    return _Census(
        int(filled),
        reading.count("."),
        reading.count(","),
        bool(fractional),
        has_leading_zeros(cells),
    )


def _why_unusable(census: _Census) -> str | None:
    if not census.filled:
        return "empty"
    return None if 2 * max(census.with_point, census.with_comma) > census.filled else "not numeric"


def _why_no_measurement(
    name: str, census: _Census, rows: int, results: Sequence[str]
) -> str | None:
    if name in results:
        return "an earlier result"
    if IDENTIFIER.fullmatch(name) and not census.fractional:
        return "an identifier"
    if census.zero_led:
        return "a code with leading zeros"
    return "mostly empty" if 2 * census.filled < rows else None


def _usable_rows(
    file: Batches, used: list[int], read: Callable[[Sheet], NumberColumns]
) -> tuple[HostArray, HostArray, HostArray, dict[str, HostArray]]:
    """The values and numbers of the rows that have every column; whether each column varies among
    them; and the other rows, by reason."""
    narrow = all(file.head.columns[i].type in (pa.float16(), pa.float32()) for i in used)
    # A file that is a matrix serves as it is, until a row has to be left out.
    as_it_is = file.matrix is not None and used == list(range(file.matrix.shape[1]))
    values, rows = file.matrix if as_it_is else None, scratch_array(file.count, np.int64)
    count, sums, unused = 0, np.zeros(len(used)), _UnusedRows()
    above = sums
    for start, sheet in file.each("Reading the numbers"):
        numbers = read(sheet)
        cells = np.array([numbers.values(position) for position in used])
        finite = np.isfinite(cells)
        (own,) = np.nonzero(finite.all(axis=0))
        if len(own) < len(sheet):
            for column in np.flatnonzero(~finite.all(axis=1)):
                unused.note(numbers, used[column], ~finite[column], start)
        if values is None or (values is file.matrix and len(own) < len(sheet)):
            earlier = values
            values = scratch_array((file.count, len(used)), np.float32 if narrow else float)
            values[:count] = 0 if earlier is None else earlier[:count]
        if values is not file.matrix:
            values[count : count + len(own)] = (
                cells if len(own) == len(sheet) else cells[:, own]
            ).T
        rows[count : count + len(own)], count = own + start, count + len(own)
        if len(own):
            above = sums + cells[:, : own[-1]].sum(axis=1, where=finite[:, : own[-1]])
        sums = sums + cells.sum(axis=1, where=finite)
    if not count or values is None:
        raise ValueError("Every row lacks a number in some column. Choose fewer with --columns.")

    reasons, last = unused.by_reason(used), values[count - 1].astype(np.float64)
    low, high = _ranges(values[: max(count - 1, 1)])
    if count >= FEWEST_WITH_TOTALS and are_totals(last, above, np.maximum(-low, high)):
        count, last = count - 1, low
        reasons["the totals of the other rows"] = rows[count : count + 1]
    return values[:count], rows[:count], (low < high) | (last != low), reasons


def _ranges(values: HostArray) -> tuple[HostArray, HostArray]:
    parts = (
        values[block].T.astype(np.float64, "C")
        for block in blocks(len(values), (1 << 16) // values.shape[1])
    )
    edges = functools.reduce(
        np.maximum, (np.array([-part.min(axis=1), part.max(axis=1)]) for part in parts)
    )
    return -edges[0], edges[1]


class _UnusedRows:
    def __init__(self) -> None:
        self._rows = defaultdict[tuple[int, bool], list[HostArray]](list)
        self._reasons: dict[tuple[int, bool], str] = {}

    def note(self, numbers: NumberColumns, position: int, unfit: HostArray, start: int) -> None:
        name, gaps = numbers.sheet.names[position].strip(), numbers.readings[position].gaps
        for spoilt, rows in enumerate(map(np.flatnonzero, (gaps, unfit & ~gaps))):
            if len(rows):
                cell = str(numbers.sheet.columns[position][int(rows[0])].as_py())[:30]
                why = f"{name} is not a finite number ({cell!r})" if spoilt else f"no {name}"
                self._reasons.setdefault((position, bool(spoilt)), why)
                self._rows[position, bool(spoilt)].append(rows + start)

    def by_reason(self, order: list[int]) -> dict[str, HostArray]:
        keys = sorted(self._rows, key=lambda key: (order.index(key[0]), key[1]))
        return {self._reasons[key]: np.concatenate(self._rows[key]) for key in keys}
