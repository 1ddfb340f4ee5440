"""Reading and writing a table in whichever format its file's name says."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covey._backend.files import replacing
from covey.io import excel
from covey.io.delimited import read_table, write_table
from covey.io.sheet import Sheet, as_text, numbered_names

_WORKBOOKS, _PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")
_UNKNOWN = (".json", ".jsonl", ".gz", ".zip", ".npz", ".feather", ".pkl", ".covey", ".html")


def read_file(
    path: Path,
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in _UNKNOWN:
        raise ValueError(f"{path}: covey reads CSV, TSV, Parquet, xlsx and .npy, not {suffix}.")
    if suffix in _WORKBOOKS:
        return excel.read_workbook(path, sheet, header)
    if suffix not in (*_PARQUET, ".npy"):
        separator = "\t" if separator in (r"\t", "tab") else separator
        return read_table(path, encoding=encoding, separator=separator, header=header)
    with path.open("rb") as stream:
        try:
            names, columns = _read_array(stream) if suffix == ".npy" else _read_parquet(stream)
        except (ValueError, OSError, EOFError, pa.ArrowNotImplementedError) as error:
            raise ValueError(f"{path} cannot be read as a {suffix} table ({error}).") from None
    if not columns or not len(columns[0]):
        raise ValueError(f"{path} has no rows.")
    return Sheet(names, columns)


def _read_parquet(stream: Any) -> tuple[list[str], list[Any]]:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(stream).read()
    return table.column_names, table.columns


def _read_array(stream: Any) -> tuple[list[str], list[Any]]:
    array = np.lib.format.read_array(stream, allow_pickle=False)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.names and array.ndim == 1:
        return list(array.dtype.names), [pa.array(array[name]) for name in array.dtype.names]
    if array.ndim not in (1, 2):
        raise ValueError(f"it has shape {array.shape}, and a table has rows and columns")
    columns = [pa.array(column) for column in (array.T if array.ndim == 2 else [array])]
    return numbered_names(len(columns)), columns


def check_writable(path: Path, sheet: Sheet | None = None) -> None:
    suffix = path.suffix.lower()
    if suffix in (*_UNKNOWN, *_WORKBOOKS[1:], ".npy"):
        raise ValueError(f"{path}: covey writes CSV, TSV, Parquet and xlsx, not {suffix}.")
    if suffix == ".xlsx" and sheet:
        excel.check_fits(sheet)


def write_file(sheet: Sheet, path: Path) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as stream:
        if suffix == ".xlsx":
            excel.write_workbook(sheet, stream)
        elif suffix in _PARQUET:
            from pyarrow.parquet import write_table as write_parquet

            columns = [_typed(c) if i in sheet.untyped else c for i, c in enumerate(sheet.columns)]
            names = sheet.names if len(set(sheet.names)) == len(columns) else sheet.distinct_names
            write_parquet(pa.table(columns, names), stream)
        else:
            # Semicolons stay: they go with decimal commas, and the spreadsheet that wrote them
            # wants them.
            for_csv = ";" if sheet.separator == ";" else ","
            separator = {".tsv": "\t", ".csv": for_csv}.get(suffix, sheet.separator)
            write_table(dataclasses.replace(sheet, separator=separator), stream)


def _typed(text: Any) -> Any:
    """A column of text as numbers, if they print the same but for zeros at the end."""
    for kind in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            numbers = pc.if_else(pc.equal(text, ""), None, text).cast(kind)
            short = pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
            if pc.all(pc.equal(as_text(numbers), short)).as_py():
                return numbers
    return text
