"""Files that stand in for an array: .npy and Parquet."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, HostArray, is_dask_frame
from covey._backend.memory import check_result_fits
from covey._backend.scratch import scratch_array
from covey._backend.text import listed

PARQUET = (".parquet", ".pq")
_BATCH_CELLS = 1 << 19
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")  # as pandas saves one


def scan(path: str | os.PathLike[str], columns: Sequence[str] | str | None = None) -> Any:
    """The rows of a .npy or Parquet file, to be read a block at a time.

    Estimators take a path wherever they take `X`, so this is needed only to choose columns.

    Parameters
    ----------
    path : str or path
    columns : name or list of names, optional
        Of a Parquet file; by default all but a pandas index. One column of equally long lists, such
        as embeddings, gives a matrix.

    Examples
    --------
    >>> import tempfile
    >>> import pyarrow as pa, pyarrow.parquet
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     table = pa.table({"id": ["a", "b"], "vector": [[0.0, 1.0], [2.0, 3.0]]})
    ...     pa.parquet.write_table(table, f"{folder}/rows.parquet")
    ...     scan(f"{folder}/rows.parquet", "vector").shape
    (2, 2)
    """
    path = Path(path)
    if os.path.isdir(path):
        raise ValueError(
            f"{path} is a folder. Name one file, or pass dask.dataframe.read_parquet(folder)."
        )
    if path.suffix.lower() in PARQUET:
        return ParquetRows(path, [columns] if isinstance(columns, str) else columns)
    if path.suffix.lower() != ".npy":
        raise ValueError(
            f"{str(path)[:200]!r} is not the name of a .npy or Parquet file. Pass one of those, "
            "or read the rows into an array or data frame."
        )
    if columns is not None:
        raise ValueError(f"{path} has no column names to choose from: leave columns out.")
    with reading(path):
        return np.lib.format.open_memmap(path, "r")


def opened(X: Any) -> Any:
    return scan(X) if isinstance(X, str | os.PathLike) else X


def opened_values(values: Any) -> Any:
    """Targets or weights: a Parquet file's only column is a flat array."""
    if not isinstance(values := opened(values), ParquetRows):
        return values
    return np.asarray(values)[:, 0] if len(values.columns) == 1 else np.asarray(values)


def loaded(X: Any) -> Any:
    """For methods that need a table all at once."""
    X = X.compute() if is_dask_frame(X) else opened(X)
    return X.load() if isinstance(X, ParquetRows) else X


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in whatever its reader has to say of it."""
    try:
        yield
    except (ValueError, OSError, EOFError, NotImplementedError) as error:
        if getattr(error, "filename", None):
            raise
        raise ValueError(f"{path} cannot be read as a {path.suffix} table ({error}).") from None


@contextmanager
def parquet_file(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    # Unbuffered, Arrow would hold a whole group of rows, which may be the whole file.
    with path.open("rb") as stream, reading(path):
        yield ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)


def parquet_tables(path: Path, rows: int, names: Sequence[str] | None = None) -> Iterator[Any]:
    """Arrow tables of at most so many rows."""
    import pyarrow as pa

    with parquet_file(path) as file:
        for batch in file.iter_batches(rows, columns=names, use_threads=False):
            table = pa.Table.from_batches([batch])
            yield table if names is None else table.select(names)


class ParquetRows:
    """Some columns of a Parquet file. ``np.asarray`` decodes them once, into a `scratch_array`."""

    ndim = 2

    def __init__(self, path: Path, names: Sequence[str] | None = None) -> None:
        with parquet_file(path) as file:
            schema, count = file.schema_arrow, file.metadata.num_rows
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        known = [n for n in schema.names if n not in index and not _UNNAMED_INDEX.fullmatch(n)]
        self.path, self.names = path, known if names is None else list(names)
        for name in self.names:
            if schema.names.count(name) != 1:
                found = "more than one" if name in schema.names else "no"
                raise ValueError(f"{path} has {found} column {name!r}. It has {listed(known, 30)}.")
        self._types = [schema.field(name).type for name in self.names]
        self._is_list = len(self._types) == 1 and _is_list(self._types[0])
        width = len(self.names)
        if self._is_list and count:
            width = len(next(parquet_tables(path, 1, self.names))[0][0].as_py() or ())
        self.shape = count, width
        self._matrix: HostArray | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"scan({str(self.path)!r}, {self.names})"

    @property
    def columns(self) -> list[str]:
        return [] if self._is_list else self.names

    @property
    def lists(self) -> list[str]:
        return [name for name, kind in zip(self.names, self._types, strict=True) if _is_list(kind)]

    def select(self, names: Sequence[str]) -> "ParquetRows":
        return ParquetRows(self.path, names)

    def batches(self, rows: int) -> Iterator[Any]:
        """Arrow tables; or for a column of lists, matrices."""
        done = 0
        for table in parquet_tables(self.path, rows, self.names):
            yield self._unlisted(table[0].combine_chunks(), done) if self._is_list else table
            done += len(table)

    def _unlisted(self, lists: Any, first: int) -> HostArray:
        lengths = lists.value_lengths().fill_null(0).to_numpy()
        if len(odd := np.flatnonzero(lengths != self.shape[1])):
            raise ValueError(
                f"Column {self.names[0]!r} of {self.path} has {lengths[odd[0]]} values at row "
                f"{first + odd[0]}, and {self.shape[1]} at row 0. All rows need as many."
            )
        return lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), self.shape[1])

    def load(self) -> Any:
        if self._is_list:
            return np.asarray(self)
        size = 16 * self.shape[0] * self.shape[1]
        check_result_fits(HOST, size, f"All of {self.path}", "This method does not stream.")
        with parquet_file(self.path) as file:
            return file.read(self.names).select(self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if self._matrix is None:
            self._matrix = self._decode()
        return np.array(self._matrix, dtype, copy=copy)

    def _decode(self) -> HostArray:
        import pyarrow as pa

        kinds = [self._types[0].value_type] if self._is_list else self._types
        tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
        for name, kind in zip(self.names, kinds, strict=True):
            if not any(test(kind) for test in tests):
                raise ValueError(
                    f"Column {name!r} of {self.path} holds {kind}, and numbers are needed. Choose "
                    "columns of numbers, or one of lists, with covey.scan(path, columns)."
                )
        narrow = all(kind in (pa.float16(), pa.float32()) for kind in kinds)
        matrix, start = scratch_array(self.shape, np.float32 if narrow else np.float64), 0
        arrow_type = pa.from_numpy_dtype(matrix.dtype)
        for batch in self.batches(max(1024, _BATCH_CELLS // max(1, self.shape[1]))):
            if not self._is_list:
                batch = np.array([c.cast(arrow_type, safe=False).to_numpy() for c in batch]).T
            matrix[start : start + len(batch)] = batch
            start += len(batch)
        return matrix


def _is_list(kind: Any) -> bool:
    import pyarrow as pa

    types = pa.types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))
