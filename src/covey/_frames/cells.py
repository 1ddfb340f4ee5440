"""Reading the columns of any data frame or array as numbers, times or categories."""

import datetime
import decimal
import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from covey._backend.arrays import (
    HOST,
    HostArray,
    blocks,
    is_dask_frame,
    is_sparse,
    place_of,
    to_host,
)
from covey._backend.labels import is_missing
from covey._backend.sources import ParquetRows
from covey._backend.validation import check_matrix_shape, refuse_sparse

MICROSECOND = np.timedelta64(1, "us")
_MANY_COLUMNS, _SHORT = 3, 1 << 16
_NUMBER_TYPES = {float, int, np.float64, np.int64}
_POLARS_NUMBERS = "Float32", "Float64", "Int32", "Int64"


class Cells(NamedTuple):
    """One column as float64, with NaN for missing cells."""

    holds: Literal["numbers", "times", "categories"]
    values: HostArray  # times are microseconds since 1970 in UTC; categories index `levels`
    levels: Sequence[Hashable] = ()
    ordered: bool = False
    declared: bool = False  # whether the column's own type says that it holds categories


def is_frame(X: Any) -> bool:
    # Of the type, here and below, because pandas shows each column as an attribute.
    return hasattr(type(X), "columns")


def column_labels(X: Any) -> list[Any] | None:
    if not is_frame(X):
        return None
    labels = X.column_names if hasattr(type(X), "column_names") else X.columns
    # pandas takes a microsecond to give each one by itself.
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def column_names(X: Any) -> list[str] | None:
    """A frame's column names, if they are all text."""
    names = column_labels(X)
    return names if names and all(isinstance(name, str) for name in names) else None


def select_columns(X: Any, names: list[str]) -> Any:
    if hasattr(type(X), "read_column") or isinstance(X, ParquetRows):
        return X.select(names)
    if is_dask_frame(X):
        return X[names]
    import narwhals as nw

    frame = nw.from_native(X, eager_only=True)
    position = {label: index for index, label in enumerate(frame.columns)}
    return frame[:, [position[name] for name in names]].to_native()


def own_columns(X: Any, names: Sequence[str]) -> Any:
    """A file may hold more than a model needs, such as an identifier or the target."""
    if not isinstance(X, ParquetRows):
        return X
    if not len(names):
        return X.select(X.lists) if len(X.lists) == 1 else X
    return X.select(names) if set(names) < set(X.columns) else X


def slice_rows(X: Any, rows: slice) -> Any:
    """Consecutive rows of an array or frame, as the same type."""
    if hasattr(type(X), "read_column"):
        return type(X)(X.values[rows, :], X.schema)
    if not is_frame(X):
        return X[rows] if place_of(X) is HOST or is_sparse(X) else X[rows, :]
    import narwhals as nw

    return nw.from_native(X, eager_only=True)[rows].to_native()


def take_rows(X: Any, rows: HostArray) -> Any:
    """Some rows of an array, list, frame or series, as the same type."""
    if isinstance(X, list | tuple | range):
        return [X[row] for row in rows]
    if hasattr(type(X), "read_column"):
        return X.take(rows)
    if (place := place_of(X)) is not HOST:
        with place.active():
            return place.xp.take(X, place.put(rows), axis=0)
    import narwhals as nw

    wrapped = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    return nw.to_native(wrapped[rows], pass_through=True)


def check_same_columns(names: Sequence[str], known: Sequence[str]) -> None:
    missing, unseen = sorted(set(known) - set(names)), sorted(set(names) - set(known))
    if missing or unseen or len(set(names)) < len(names):
        raise ValueError(
            "The feature names should match those that were passed during fit, each once, in any "
            f"order. Missing: {missing}. Not seen during fit: {unseen}."
        )


def unlisted(X: Any) -> Any:
    """A list of rows that hold only numbers as an array; anything else as it is."""
    nested = isinstance(X, list | tuple) and set(map(type, X)) <= {list, tuple}
    if not nested or len(set(map(len, X))) != 1:
        return X
    cells = functools.reduce(operator.iadd, X, list[Any]())
    if not set(map(type, cells)) <= _NUMBER_TYPES:
        return X
    return np.fromiter(cells, np.float64, len(cells)).reshape(len(X), len(X[0]))


def is_plain(X: Any) -> bool:
    """Whether `X` is an array of numbers, or a frame that can be viewed as one."""
    if place_of(X) is not HOST:
        return True
    types = getattr(X, "dtypes", [None]) if is_frame(X) else [getattr(X, "dtype", None)]
    if type(X).__module__.startswith("polars.dataframe"):
        return all(str(dtype) in _POLARS_NUMBERS for dtype in set(types))
    kinds = "iuf" if is_frame(X) else "biufc"
    return all(isinstance(dtype, np.dtype) and dtype.kind in kinds for dtype in set(types))


def plain_blocks(X: Any, wanted: Iterable[int]) -> Iterator[tuple[HostArray, HostArray]]:
    """Some of a pandas frame's `wanted` columns that hold NumPy's numbers or flags: positions
    and cells, many at a time. Fetching a column by itself costs as much as 50,000 cells."""
    if not hasattr(type(X), "iloc") or X.shape[0] > _SHORT:
        return
    types, by_type = X.dtypes.tolist(), defaultdict(list)
    for position in wanted:
        if isinstance(types[position], np.dtype) and types[position].kind in "biuf":
            by_type[types[position]].append(position)
    if sum(map(len, by_type.values())) == X.shape[1] and X.size <= _SHORT:
        whole = X.to_numpy(np.float64)
        for kind, positions in by_type.items():
            yield (
                np.array(positions),
                whole[:, positions].astype(bool if kind.kind == "b" else float),
            )
        return
    for positions in by_type.values():
        for some in blocks(
            len(positions) * (len(positions) >= _MANY_COLUMNS), 64 * _SHORT // X.shape[0]
        ):
            yield np.array(positions[some]), X.iloc[:, positions[some]].to_numpy()


def column_reader(X: Any) -> tuple[tuple[int, int], Callable[[int], Cells]]:
    """The shape of `X`, and a function that reads its column at a position."""
    refuse_sparse(X, "X")
    if hasattr(type(X), "read_column"):  # a table that is already encoded
        return X.values.shape, X.read_column
    if is_frame(X):
        import narwhals as nw

        names = [str(label) for label in column_labels(X) or ()]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"X has more than one column named {repeated[0]!r}: rename them.")
        frame = nw.from_native(X, eager_only=True)
        check_matrix_shape(frame.shape, "X")
        labels = frame.columns
        return frame.shape, lambda index: _from_series(
            frame.get_column(labels[index]), names[index]
        )
    # NumPy would turn a list's numbers into text if any cell were text.
    array = np.array(X, object) if isinstance(X, list | tuple) else to_host(X)
    check_matrix_shape(array.shape, "X")
    return (array.shape[0], array.shape[1]), lambda index: _from_array(array[:, index], f"x{index}")


def _from_series(series: Any, name: str) -> Cells:
    import narwhals as nw

    native = series.to_native()
    dtype = getattr(native, "dtype", None)
    if isinstance(dtype, np.dtype) or series.dtype in (nw.Object, nw.Unknown):
        return _from_array(np.asarray(native), name)
    if hasattr(dtype, "categories") and hasattr(native, "cat") and hasattr(native.cat, "codes"):
        # pandas, whose categories may be any objects: intervals, for one.
        codes = np.asarray(native.cat.codes, np.float64)
        levels = [_plain(level) for level in native.cat.categories]
        ordered = native.cat.ordered
        return Cells("categories", np.where(codes < 0, np.nan, codes), levels, ordered, True)
    if series.dtype == nw.Enum:
        levels = list(series.dtype.categories)
        found = from_arrow(series.cast(nw.String).to_arrow(), name)
        return Cells("categories", recode(found, levels, np.nan), levels, True, True)
    return from_arrow(series.to_arrow(), name)


def from_arrow(array: Any, name: str) -> Cells:
    import pyarrow as pa

    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        codes = array.indices.to_numpy(zero_copy_only=False).astype(np.float64)
        levels = [_plain(level) for level in array.dictionary.to_pylist()]
        return Cells("categories", codes, levels, kind.ordered, True)
    if types.is_boolean(kind) or "string" in str(kind).partition("<")[0]:
        plain = array.cast(pa.large_string()) if types.is_string_view(kind) else array
        return from_arrow(plain.dictionary_encode(), name)._replace(declared=False)
    return _from_array(array.to_numpy(zero_copy_only=False), name)


def _from_array(array: HostArray, name: str) -> Cells:
    if array.dtype.kind in "iuf":
        return Cells("numbers", np.ma.filled(array.astype(np.float64), np.nan))
    if array.dtype.kind == "b":
        return Cells("categories", array.astype(np.float64), [False, True])
    if array.dtype.kind == "M":
        return Cells("times", (array.astype("M8[us]") - np.datetime64(0, "us")) / MICROSECOND)
    if array.dtype.kind == "m":
        return Cells("numbers", array / np.timedelta64(1, "s"))
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r} holds complex numbers.")
    cells = array.tolist()
    if set(map(type, cells)) <= _NUMBER_TYPES:
        return Cells("numbers", array.astype(np.float64))
    try:
        distinct = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
    except TypeError as error:
        raise TypeError(
            f"Column {name!r} holds a value that is not text, a number or a date ({error})."
        ) from None
    code_of = {cell: code for code, cell in enumerate(distinct)}
    codes = np.fromiter((code_of.get(cell, np.nan) for cell in cells), np.float64, len(cells))
    found = Cells("categories", codes, [_plain(cell) for cell in distinct])
    if distinct and all(map(is_number, distinct)):
        return Cells("numbers", translate(codes, np.array(distinct, np.float64)))
    if distinct and all(isinstance(cell, datetime.date | np.datetime64) for cell in distinct):
        return Cells("times", translate(codes, np.array([microseconds(t) for t in distinct])))
    return found


def is_number(cell: Any) -> bool:
    return isinstance(cell, Real | decimal.Decimal) and not isinstance(cell, bool)


def _plain(level: Any) -> Hashable:
    """A category as a value that can be printed, saved and written in SQL."""
    level = level.item() if isinstance(level, np.generic) else level
    return level if isinstance(level, str | int | float) else str(level)


def microseconds(time: Any) -> float:
    if getattr(time, "tzinfo", None):
        time = time.astimezone(datetime.UTC).replace(tzinfo=None)
    return float(np.datetime64(time, "us").astype(np.int64))


def translate(codes: HostArray, table: HostArray) -> HostArray:
    """``table[codes]``, keeping NaN."""
    return np.append(table, np.nan).take(np.fmin(codes, len(table)).astype(np.intp))


def as_categories(cells: Cells) -> Cells:
    if cells.holds == "categories":
        return cells
    distinct = np.unique(cells.values[~np.isnan(cells.values)])
    codes = np.where(np.isnan(cells.values), np.nan, distinct.searchsorted(cells.values))
    if cells.holds == "times":
        return Cells("categories", codes, [str(t) for t in distinct.astype("M8[us]").tolist()])
    return Cells("categories", codes, [int(v) if v.is_integer() else v for v in distinct.tolist()])


def recode(cells: Cells, levels: Sequence[Hashable], unseen: float) -> HostArray:
    """Each cell's position in `levels`."""
    code_of = {level: code for code, level in enumerate(levels)}
    table = np.array([code_of.get(level, unseen) for level in cells.levels], np.float64)
    return translate(cells.values, table)


def level_counts(cells: Cells) -> HostArray:
    codes = cells.values[~np.isnan(cells.values)].astype(np.intp)
    return np.bincount(codes, minlength=len(cells.levels))
