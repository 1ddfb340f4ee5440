"""Workbooks. calamine reads them, and XlsxWriter writes them."""

import datetime
import math
import re
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from covey._backend.text import listed
from covey.io.sheet import Sheet, as_text, from_header, numbered_names

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 1_048_575, 16_384, 32_767
# Numbers that a spreadsheet holds without loss. Codes such as 007 and long identifiers are not.
_PLAIN_NUMBER = re.compile(r"-?(?=[\d.]{1,15}$)(0|[1-9]\d*)(\.\d+)?", re.ASCII)


def read_workbook(path: Path, sheet: str | None, header: int | None) -> Sheet:
    from python_calamine import CalamineError, CalamineWorkbook

    with path.open("rb") as stream:
        try:
            book = CalamineWorkbook.from_filelike(stream)
            names = book.sheet_names
            if sheet is not None and sheet not in names:
                raise ValueError(f"{path} has no sheet {sheet!r}. Its sheets are {listed(names)}.")
            filled = (name for name in names if book.get_sheet_by_name(name).height)
            chosen = sheet or next(filled, names[0])
            rows: list[list[Any]] = book.get_sheet_by_name(chosen).to_python(skip_empty_area=False)
        except CalamineError as error:
            raise ValueError(f"{path} cannot be read as a workbook ({error}).") from None
    numbered = [
        (line, row)
        for line, row in enumerate(rows)
        if line >= (header or 0) - 1 and any(c != "" for c in row)
    ]
    if not numbered:
        raise ValueError(f"Sheet {chosen!r} of {path} is empty.")
    margin = min(next(i for i, cell in enumerate(row) if cell != "") for _, row in numbered)
    start = numbered[0][0]
    if header is None:
        start = from_header(
            [(line, list(map(_text, row[margin:]))) for line, row in numbered[:100]], path
        )[0][0]
    body = [row[margin:] for row in rows[start:]]
    titles = numbered_names(len(body[0])) if header == 0 else list(map(_text, body.pop(0)))
    if not body:
        raise ValueError(f"{path} has column names but no rows.")
    columns, mixed = zip(*map(_column, zip(*body, strict=True)), strict=True)
    others = [name for name in names if name != chosen and sheet is None]
    return Sheet(
        titles,
        list(columns),
        has_header=header != 0,
        skipped_lines=start,
        untyped=frozenset(i for i, flag in enumerate(mixed) if flag),
        note=f"Read sheet {chosen!r}. For another ({listed(others)}), give --sheet."
        if others
        else "",
    )


def _text(cell: Any) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _column(cells: tuple[Any, ...]) -> tuple[Any, bool]:
    """An Arrow array, and whether cells of several types had to become text."""
    values = [None if cell == "" else cell for cell in cells]
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {datetime.date, datetime.datetime}:
        values = [
            datetime.datetime.combine(v, datetime.time()) if type(v) is datetime.date else v
            for v in values
        ]
    elif len(kinds) > 1 and kinds != {int, float}:
        return pa.array(map(_text, cells), pa.large_string()), True
    elif float in kinds and all(
        v is None or (float(v).is_integer() and abs(v) < 2**53) for v in values
    ):
        return pa.array(values, pa.float64()).cast(pa.int64()), False
    return pa.array(values), False


def check_fits(rows: int, columns: int, results: int = 8) -> None:
    if rows > _MOST_ROWS or columns > _MOST_COLUMNS - results:
        raise ValueError(
            f"A workbook holds {_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns, too few for "
            f"{rows:,} of {columns:,}{' and the results' * bool(results)}. Write .csv or .parquet."
        )


def write_workbook(sheet: Sheet, stream: BinaryIO) -> None:
    """Text is written as text, whatever it looks like, so no cell becomes a formula or a link."""
    from xlsxwriter import Workbook

    with Workbook(stream, {"constant_memory": True, "use_zip64": True}) as book:
        page = book.add_worksheet()
        formats = {
            kind: book.add_format({"num_format": pattern})
            for kind, pattern in (
                (datetime.date, "yyyy-mm-dd"),
                (datetime.datetime, "yyyy-mm-dd hh:mm:ss"),
                (datetime.time, "hh:mm:ss"),
                (datetime.timedelta, "[h]:mm:ss"),
            )
        }

        def write(row: int, column: int, cell: Any) -> None:
            if isinstance(cell, bool):
                page.write_boolean(row, column, cell)
            elif (isinstance(cell, float) and math.isfinite(cell)) or (
                isinstance(cell, int) and abs(cell) < 1e15
            ):
                page.write_number(row, column, cell)
            elif (
                type(cell) in formats
                and not getattr(cell, "tzinfo", None)
                and getattr(cell, "year", 1901) > 1900
            ):
                page.write_datetime(row, column, cell, formats[type(cell)])
            elif cell is None or not (text := str(cell)):
                return
            elif (
                row >= sheet.has_header
                and column in sheet.untyped
                and _PLAIN_NUMBER.fullmatch(text)
            ):
                page.write_number(row, column, float(text))
            elif len(text) > _LONGEST_TEXT:
                raise ValueError(
                    f"Row {row} has a cell too long for a workbook. Write .csv or .parquet."
                )
            elif text.startswith("<r>") and text.endswith(
                "</r>"
            ):  # XlsxWriter would take it for markup
                page.write_rich_string(row, column, text[:1], text[1:2], text[2:])
            else:
                page.write_string(row, column, text)

        for column, name in enumerate(sheet.names if sheet.has_header else ()):
            write(0, column, name)
        for start in range(0, len(sheet), 1 << 14):
            parts = (_python_cells(column[start : start + (1 << 14)]) for column in sheet.columns)
            for row, cells in enumerate(zip(*parts, strict=True), start + sheet.has_header):
                for column, cell in enumerate(cells):
                    write(row, column, cell)


def _python_cells(column: Any) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        try:
            column = column.cast(pa.timestamp("us", column.type.tz))
        except pa.ArrowInvalid:  # nanoseconds would be lost
            column = as_text(column)
    return column.to_pylist()
