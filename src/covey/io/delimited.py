"""CSV and its relatives. Arrow does the parsing; this finds the table within the file."""

import contextlib
import csv
import io
import itertools
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from covey._backend.arrays import blocks
from covey._backend.threads import one_ahead
from covey.io.sheet import Records, Sheet, as_text, from_header, numbered_names, usual_width

_SEPARATORS = ",;\t|"
_HEAD_RECORDS, _HEAD_CHARACTERS = 100, 1 << 22
_ROWS_AT_ONCE = 1 << 16
_BOM = "\ufeff"


def read_table(
    path: Path, *, encoding: str = "utf-8", separator: str | None = None, header: int | None = None
) -> Sheet:
    """`header` is the line that holds the column names, from 1; 0 if there is none."""
    try:
        text = path.read_bytes().decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} cannot be read as {encoding} text ({error}). Save it as CSV in UTF-8, or name "
            "its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    has_bom, text = text.startswith(_BOM), text.removeprefix(_BOM)
    head = text[:_HEAD_CHARACTERS]
    if not head.strip():
        raise ValueError(f"{path} is empty.")
    if "\0" in head:
        raise ValueError(f"{path} is not {encoding} text. Save it as CSV, or give its --encoding.")
    if separator is not None and len(separator.encode()) != 1:
        raise ValueError(f"--separator must be one plain character, not {separator!r}.")

    lines = io.StringIO(head, newline="").readlines()
    skipped = max(0, (header or 0) - 1)
    separator = separator or _find_separator(lines[skipped:])
    records = _records(lines[skipped:], separator)
    if not records:
        raise ValueError(f"{path} has nothing from line {header} on: check --header.")
    if header is None:
        records = from_header(records, path)
    start, first = skipped + records[0][0], records[0][1]
    columns = _parse(text[sum(map(len, lines[:start])) :], separator, len(first), start, path)
    names = numbered_names(len(first))
    if header != 0:
        names, columns = [column[0].as_py() for column in columns], [c[1:] for c in columns]
    if len(columns[0]) == 0:
        raise ValueError(f"{path} has column names but no rows.")
    return Sheet(
        names, columns, separator, has_bom, header != 0, start, frozenset(range(len(names)))
    )


def _records(lines: list[str], separator: str) -> Records:
    """The first records that are not blank, each with the number of lines before it."""
    reader, records, before = csv.reader(lines, delimiter=separator), [], 0
    # An overlong cell ends the preview. Arrow reads it, or says what is wrong.
    with contextlib.suppress(csv.Error):
        for cells in itertools.islice(reader, _HEAD_RECORDS):
            if any(cell.strip() for cell in cells):
                records.append((before, cells))
            before = reader.line_num
    return records


def _find_separator(lines: list[str]) -> str:
    """The separator that cuts most records to one width. A comma loses a draw: it also occurs in
    numbers and text."""

    def fit(separator: str) -> tuple[int, bool]:
        width, count = usual_width(_records(lines, separator))
        return (count, separator != ",") if width > 1 else (0, separator == ",")

    return max(_SEPARATORS, key=fit)


def _parse(text: str, separator: str, width: int, skipped: int, path: Path) -> list[Any]:
    ragged = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f" \t{separator}"):
            ragged.append(row)
        return "skip"

    # Arrow takes an unclosed quote for one cell that runs to the end of the file, and says nothing.
    # A last record of its own shows whether the end was reached outside quotes.
    names = [str(position) for position in range(width)]
    data = f"{text}\n{separator.join(names)}\n".encode()
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=names, block_size=min(len(data) + 1, 1 << 26)),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    if ragged:
        row = ragged[0]  # Arrow does not know its line number
        found = re.search(rf"(?<![^\r\n]){re.escape(row.text)}(?![^\r\n])", text)
        if found is None:  # it ran on into the record that was added
            raise ValueError(f"{path} opens a quote that is never closed, in {row.text[:60]!r}.")
        line = skipped + 1 + len(re.findall(r"\r\n?|\n", text[: found.start()]))
        cells = f"{row.actual_columns} cell{'s' * (row.actual_columns > 1)}"
        raise ValueError(
            f"Line {line} of {path} has {cells}, but the table has {width} columns: "
            f"{row.text[:60]!r}. Mend that line, or give --separator or --header."
        )
    if table.num_rows == 0 or table.column(width - 1)[-1].as_py() != names[-1]:
        raise ValueError(f"Row {table.num_rows - 1} of {path} opens a quote that is never closed.")
    return [column[:-1] for column in table.columns]


def write_table(table: Sheet, stream: BinaryIO) -> None:
    """Write as UTF-8, quoting only the cells that need it."""

    def lines(rows: slice) -> Any:
        return _lines([as_text(column[rows]) for column in table.columns], table.separator)

    if table.has_bom:
        stream.write(_BOM.encode())
    if table.has_header:
        names = [pa.array([name], pa.large_string()) for name in table.names]
        stream.write(_lines(names, table.separator))
    stream.writelines(one_ahead(lines, blocks(len(table), _ROWS_AT_ONCE)))


def _lines(columns: list[Any], separator: str) -> Any:
    def join(*parts: Any) -> Any:
        texts = (pa.scalar(p, pa.large_string()) if isinstance(p, str) else p for p in parts)
        return pc.binary_join_element_wise(*texts)

    def quoted(cells: Any) -> Any:
        text = _end_to_end(cells).to_pybytes()
        if not any(mark in text for mark in f'"\r\n{separator}'.encode()):
            return cells
        special = pc.match_substring_regex(cells, f'["\\r\\n\\x{ord(separator):02x}]')
        return pc.if_else(
            special, join('"', pc.replace_substring(cells, '"', '""'), '"', ""), cells
        )

    *others, last = map(quoted, columns)
    return _end_to_end(join(*others, join(last, "\n", ""), separator))


def _end_to_end(cells: Any) -> Any:
    """The bytes of a column of large strings, as Arrow holds them."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    _, offsets, data = cells.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[cells.offset, cells.offset + len(cells)]]
    return data[start:stop]
