"""Reading and writing a table in whichever format its file's name says."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from covey._backend.files import replacing
from covey._backend.sources import PARQUET
from covey.io import excel
from covey.io.batches import Batches, array_batches, joined, parquet_batches
from covey.io.delimited import read_table, write_table
from covey.io.sheet import Sheet, as_text

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_UNKNOWN = (".json", ".jsonl", ".gz", ".zip", ".npz", ".feather", ".pkl", ".covey", ".html")


def open_file(
    path: Path,
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
) -> Batches:
    suffix = path.suffix.lower()
    if suffix in _UNKNOWN:
        raise ValueError(f"{path}: covey reads CSV, TSV, Parquet, xlsx and .npy, not {suffix}.")
    if suffix in _WORKBOOKS:
        return Batches.of(excel.read_workbook(path, sheet, header))
    if suffix not in (*PARQUET, ".npy"):
        separator = "\t" if separator in (r"\t", "tab") else separator
        return Batches.of(read_table(path, encoding=encoding, separator=separator, header=header))
    batches = array_batches(path) if suffix == ".npy" else parquet_batches(path)
    if not batches.count:
        raise ValueError(f"{path} has no rows.")
    return batches


def check_writable(path: Path, file: Batches | None = None) -> None:
    suffix = path.suffix.lower()
    if suffix in (*_UNKNOWN, *_WORKBOOKS[1:], ".npy"):
        raise ValueError(f"{path}: covey writes CSV, TSV, Parquet and xlsx, not {suffix}.")
    if suffix == ".xlsx" and file:
        excel.check_fits(file.count, len(file.head.names))


def write_file(sheets: Iterator[Sheet], path: Path) -> None:
    """`sheets` are consecutive rows of one table."""
    suffix = path.suffix.lower()
    with replacing(path) as stream:
        if suffix == ".xlsx":
            whole = joined(list(sheets))
            excel.check_fits(len(whole), len(whole.names), results=0)
            excel.write_workbook(whole, stream)
        elif suffix in PARQUET:
            _write_parquet(sheets, stream)
        else:
            write_text(sheets, stream, suffix)


def write_text(sheets: Iterator[Sheet], stream: BinaryIO, suffix: str = "") -> None:
    for position, sheet in enumerate(sheets):
        # Semicolons stay: they go with decimal commas, and the spreadsheet that wrote them wants
        # them.
        for_csv = ";" if sheet.separator == ";" else ","
        separator = {".tsv": "\t", ".csv": for_csv}.get(suffix, sheet.separator)
        sheet = dataclasses.replace(sheet, has_header=False, has_bom=False) if position else sheet
        write_table(dataclasses.replace(sheet, separator=separator), stream)


def _write_parquet(sheets: Iterator[Sheet], stream: BinaryIO) -> None:
    from pyarrow.parquet import ParquetWriter

    def as_table(sheet: Sheet) -> Any:
        columns = [_typed(c) if i in sheet.untyped else c for i, c in enumerate(sheet.columns)]
        distinct = len(set(sheet.names)) == len(columns)
        metadata = {b"pandas": sheet.pandas_metadata} if sheet.pandas_metadata else None
        return pa.table(
            columns, sheet.names if distinct else sheet.distinct_names, metadata=metadata
        )

    first = as_table(next(sheets))
    # To find that measurements do not repeat would take most of the time.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with ParquetWriter(stream, first.schema, use_dictionary=repeating) as writer:
        writer.write_table(first)
        for sheet in sheets:
            writer.write_table(as_table(sheet).cast(first.schema))


def _typed(text: Any) -> Any:
    """A column of text as numbers, if they print the same but for zeros at the end."""
    for kind in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            numbers = pc.if_else(pc.equal(text, ""), None, text).cast(kind)
            short = pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
            if pc.all(pc.equal(as_text(numbers), short)).as_py():
                return numbers
    return text
