"""A file's rows a batch at a time. Parquet and .npy files are never held whole unless asked."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from covey._backend.arrays import HostArray, blocks
from covey._backend.progress import report
from covey._backend.sources import parquet_file, parquet_tables, reading, scan
from covey.io.sheet import Sheet, numbered_names

_BATCH_CELLS, _LEAST_ROWS = 1 << 20, 2048


@dataclasses.dataclass(frozen=True)
class Batches:
    """Batches depend on the file's shape alone, and so does all that is summed over them."""

    count: int
    read: Callable[[], Iterator[Sheet]]
    matrix: HostArray | None = None  # the file itself, if it is a plain one

    @classmethod
    def of(cls, sheet: Sheet) -> "Batches":
        return cls(len(sheet), lambda: iter([sheet]))

    @functools.cached_property
    def head(self) -> Sheet:
        return next(self.read())

    @property
    def several(self) -> bool:
        return len(self.head) < self.count

    def each(self, stage: str) -> Iterator[tuple[int, Sheet]]:
        """Each batch, after the number of rows before it."""
        start = 0
        for sheet in self.read() if self.several else [self.head]:
            report(stage, start, self.count)
            yield start, sheet
            start += len(sheet)

    def whole(self) -> Sheet:
        return joined([sheet for _, sheet in self.each("Reading the rows")])

    def take(self, rows: HostArray) -> Sheet:
        """The rows with these ascending numbers."""
        parts = []
        for start, sheet in self.each("Reading a sample"):
            own = rows[slice(*rows.searchsorted([start, start + len(sheet)]))] - start
            parts.append(dataclasses.replace(sheet, columns=[c.take(own) for c in sheet.columns]))
        return joined(parts)


def joined(sheets: list[Sheet]) -> Sheet:
    if len(sheets) == 1:
        return sheets[0]
    columns = [
        pa.chunked_array(
            [chunk for part in parts for chunk in getattr(part, "chunks", [part])], parts[0].type
        )
        for parts in zip(*(sheet.columns for sheet in sheets), strict=True)
    ]
    return dataclasses.replace(sheets[0], columns=columns)


def _height(columns: int) -> int:
    return max(_LEAST_ROWS, _BATCH_CELLS // max(columns, 1))


def parquet_batches(path: Path) -> Batches:
    with parquet_file(path) as file:
        count, names = file.metadata.num_rows, file.schema_arrow.names
        of_pandas = (file.schema_arrow.metadata or {}).get(b"pandas")

    def read() -> Iterator[Sheet]:
        for table in parquet_tables(path, _height(len(names))):
            yield Sheet(names, table.columns, pandas_metadata=of_pandas)

    return Batches(count * bool(names), read)


def array_batches(path: Path) -> Batches:
    array = scan(path)
    fields = array.dtype.names if array.ndim == 1 else None
    with reading(path):
        if array.ndim not in (1, 2):
            raise ValueError(f"it has shape {array.shape}, and a table has rows and columns")
    matrix: Any = None if fields else array[:, None] if array.ndim == 1 else array
    names = list(fields) if fields else numbered_names(matrix.shape[1])

    def read() -> Iterator[Sheet]:
        for block in blocks(len(array), _height(len(names))):
            cells = [array[name][block] for name in fields] if fields else matrix[block].T
            with reading(path):
                columns = [
                    pa.array(np.ascontiguousarray(c, c.dtype.newbyteorder("="))) for c in cells
                ]
            yield Sheet(names, columns)

    plain = matrix is not None and matrix.dtype.kind in "iuf"
    return Batches(len(array) * bool(names), read, matrix if plain else None)
