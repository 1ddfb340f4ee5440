"""Turning what users pass into finite floating-point arrays, or a message that says why not."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from covey._backend.arrays import (
    HOST,
    Array,
    DType,
    HostArray,
    Namespace,
    blocks,
    is_dask,
    is_dask_frame,
    is_sparse,
    place_of,
    to_host,
)
from covey._backend.memory import budget, check_result_fits
from covey._backend.scratch import in_a_file, scratch_array
from covey._backend.sources import opened
from covey._backend.sparse import SparseMatrix
from covey._backend.threads import parallel_map, thread_count

_CACHED_VALUES = 1 << 18  # few enough that a second pass finds them in the cache
_LARGER_THAN_A_BLOCK = 1 << 25
_first_row = ContextVar("covey_first_row", default=0)


@contextmanager
def rows_from(start: int) -> Iterator[None]:
    """While a block is checked, messages number its rows as the whole input does."""
    token = _first_row.set(_first_row.get() + start)
    try:
        yield
    finally:
        _first_row.reset(token)


def row_number(row: Any) -> int:
    return _first_row.get() + int(row)


def float_type(xp: Namespace, dtype: DType, name: str = "X") -> DType:
    """float32 for floats that are no wider, and otherwise float64."""
    kind = dtype.kind if xp is np else None  # asking the namespace takes microseconds
    if kind == "c" or (not kind and xp.isdtype(dtype, "complex floating")):
        raise ValueError(
            f"Complex data not supported: pass the real and imaginary parts of {name}."
        )
    if kind:
        return np.float32 if kind == "f" and dtype.itemsize <= 4 else np.float64
    narrow = xp.isdtype(dtype, "real floating") and xp.finfo(dtype).bits <= 32
    return xp.float32 if narrow else xp.float64


def as_floats(values: Any, name: str, by_row: bool = True) -> Array:
    """An array of `float_type` in the input's own place. It is C-ordered, though without `by_row`
    one that lies column by column stays so, and a slice of a wider table stays a view."""
    if isinstance(values, SparseMatrix):
        return values.with_data(as_floats(values.data, name))
    refuse_sparse(values, name)
    place = place_of(values)
    xp = place.xp
    array = _host_numbers(values, name) if place is HOST else values
    dtype = float_type(xp, array.dtype, name)
    if place is HOST:
        steps = array.strides if not by_row and array.ndim == 2 else (0, 0)
        in_order = array.flags.c_contiguous or array.itemsize in steps
        if array.dtype == dtype and in_order and array.flags.aligned:
            return array
        return _converted(array, dtype, "F" if steps[0] == array.itemsize else "C")
    with place.active():
        if place.is_cuda:
            return xp.asarray(array, dtype=dtype, order="C")
        return xp.astype(values.detach() if place.is_torch else values, dtype, copy=False)


def _converted(array: HostArray, dtype: DType, order: Any) -> HostArray:
    if array.size <= _CACHED_VALUES or order == "F":
        return np.array(array, dtype, order=order)
    # Piece by piece, a transposition stays in the cache.
    spill = in_a_file(array) and 4 * array.size > max(budget(HOST), _LARGER_THAN_A_BLOCK)
    out = (scratch_array if spill else np.empty)(array.shape, dtype)
    pieces = blocks(len(array), max(16, _CACHED_VALUES // 4 // array[0].size))
    parallel_map(lambda rows: np.copyto(out[rows], array[rows]), pieces, thread_count())
    return out


def refuse_sparse(values: Any, name: str) -> None:
    if is_sparse(values):
        raise TypeError(
            f"{name} is sparse, and dense data is required: pass {name}.toarray(). Sparse rows "
            "work in k-means, knn and the estimators of covey.neighbors."
        )


def _host_numbers(values: Any, name: str) -> HostArray:
    if type(values) is np.ndarray and values.dtype.kind in "biufc":
        return values
    if is_dask(values):
        what = f"All of the Dask array {name}, which this method needs at once,"
        check_result_fits(HOST, values.nbytes, what, "Pass a sample of its rows.")
    if _mixes_numbers(values):
        gaps = {} if all(isinstance(t, np.dtype) for t in values.dtypes) else {"na_value": np.nan}
        return values.to_numpy(np.float64, **gaps)
    try:
        array = to_host(values)
    except TypeError:
        if names := _arrow_names(values):  # its columns have no type in common
            _parse_cells(np.array([[c[0].as_py() for c in values.columns]], object), name, names)
        raise
    except ValueError as error:
        if hasattr(type(values), "__array__"):
            raise
        raise ValueError(f"The rows of {name} must all have the same length. {error}") from None
    if array.dtype.kind in "mMV":
        raise ValueError(f"{name} holds {array.dtype} values: convert them to numbers first.")
    if array.dtype.kind not in "biufc":
        array = _parse_cells(array, name, labels_for_messages(values))
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        return np.where(values.mask, np.nan, array)
    return array


def _mixes_numbers(values: Any) -> bool:
    """Whether it is a pandas frame of numbers and flags that NumPy would make objects of."""
    if (
        not (hasattr(type(values), "iloc") and hasattr(type(values), "to_numpy"))
        or values.ndim != 2
    ):
        return False
    types = set(values.dtypes.tolist())
    kinds, nullable = {t.kind for t in types}, any(hasattr(t, "numpy_dtype") for t in types)
    return kinds <= set("biuf") and ("b" in kinds or nullable)


def _arrow_names(values: Any) -> list[str] | None:
    return values.column_names if hasattr(type(values), "column_names") else None


def labels_for_messages(values: Any) -> Any:
    return _arrow_names(values) or getattr(values, "columns", None)


def _parse_cells(cells: HostArray, name: str, columns: Any) -> HostArray:
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        for index, cell in np.ndenumerate(cells):
            try:
                float(cell)
            except (TypeError, ValueError) as error:
                raise type(error)(
                    f"{name} has {str(cell)!r} at {_position(index, columns)}, which is not a "
                    f"number ({error}). Encode, fill or drop it, or use metric='gower'."
                ) from None
        raise


def _position(index: tuple[int, ...], columns: Any = None) -> str:
    if len(index) < 2:
        return f"position {row_number(index[0]) if index else 0}"
    *problem, row, column = index
    label = column if columns is None or not len(columns) else repr(list(columns)[column])
    return "".join(f"problem {p}, " for p in problem) + f"row {row_number(row)}, column {label}"


def as_matrix(values: Any, name: str, *, batched: bool = False, by_row: bool = True) -> Array:
    """`values` as a matrix with rows and columns, or if `batched` perhaps a stack of them."""
    array = as_floats(opened(values), name, by_row)
    check_matrix_shape(tuple(array.shape), name, batched)
    return array


class Derived:
    """A host matrix whose rows are computed when they are sliced or picked."""

    base: HostArray  # what from
    shape: tuple[int, int]
    dtype: DType

    def __getitem__(self, rows: slice | HostArray) -> HostArray:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        out = scratch_array(self.shape, dtype or self.dtype)
        for block in blocks(self.shape[0], _CACHED_VALUES // self.shape[1]):
            out[block] = self[block]
        return out


def as_source(values: Any, name: str) -> Any:
    """`as_matrix`, but numbers on the host or in Dask stay as they are, to be converted block by
    block. Sparse input becomes a `SparseMatrix`."""
    values = values.to_dask_array(lengths=True) if is_dask_frame(values) else opened(values)
    if is_sparse(values):
        check_matrix_shape(values.shape, name)
        own = isinstance(values, SparseMatrix)
        return values if own else as_floats(SparseMatrix.of(values), name)
    if is_dask(values):
        if is_sparse(values._meta):
            raise TypeError(
                f"The chunks of {name} are sparse, and a Dask array must have dense ones. Pass "
                f"{name}.compute(), which may be sparse."
            )
        if math.isnan(sum(values.shape)):
            values = values.copy().compute_chunk_sizes()
    elif place_of(values) is not HOST:
        return as_matrix(values, name)
    elif not isinstance(values, Derived):
        values = _host_numbers(values, name)
    float_type(np, np.dtype(values.dtype), name)
    check_matrix_shape(tuple(values.shape), name)
    return values


def check_matrix_shape(shape: tuple[int, ...], name: str, batched: bool = False) -> None:
    if len(shape) != 2 and not (batched and len(shape) == 3):
        stack = ", or a 3D batch of them" if batched else ""
        raise ValueError(
            f"{name} must be a 2D array of rows and columns{stack}, but has shape {shape}. "
            "Reshape your data: reshape(-1, 1) makes one column, reshape(1, -1) one row."
        )
    if 0 in shape:
        missing = "sample" if 0 in shape[:-1] else "feature"
        raise ValueError(
            f"{name} has 0 {missing}(s) (shape={shape}) while a minimum of 1 is required: "
            "pass at least one row and one column."
        )


def finite_range(array: Array, name: str, columns: Any = None) -> tuple[float, float]:
    """The smallest and largest value. Raises if any is NaN or infinite. Makes no copy."""
    sparse = array if isinstance(array, SparseMatrix) else None
    xp, array = place_of(array).xp, sparse.data if sparse else array
    if sparse and array.shape[0] == 0:
        return 0.0, 0.0
    if xp is np and array.size > 2 * _CACHED_VALUES:
        whole = array.flags.c_contiguous or array.flags.f_contiguous
        flat = array.reshape(-1, order="A") if whole else array
        parts = (flat[block] for block in blocks(len(flat), _CACHED_VALUES // flat[:1].size))
        edges = np.array(parallel_map(lambda part: (part.min(), part.max()), parts, thread_count()))
        low, high = float(edges.min()), float(edges.max())
    elif xp is np:
        low, high = float(array.min()), float(array.max())
    else:
        low, high = float(xp.min(array)), float(xp.max(array))
    if math.isfinite(low) and math.isfinite(high):
        return low, high
    for block in blocks(array.shape[0], _CACHED_VALUES // math.prod(array.shape[1:])):
        if xp.any(bad := ~xp.isfinite(array[block, ...])):
            first, *rest = np.argwhere(to_host(bad))[0].tolist()
            index = block.start + first, *rest
            break
    found = "NaN" if math.isnan(float(array[index])) else "infinity"
    index = sparse.cell(index[0]) if sparse else index
    raise ValueError(
        f"{name} contains {found} at {_position(index, columns)}. Drop such rows or fill them in, "
        "for example with sklearn.impute.SimpleImputer."
    )


def refuse_infinity(array: Array, name: str, columns: Any = None) -> None:
    """For a matrix in which NaN marks a missing cell."""
    xp = place_of(array).xp
    by_column = xp is np and array.strides[0] < array.strides[1]
    lines = array.T if by_column else array
    at_once = (_CACHED_VALUES if xp is np else 1 << 28) // max(lines.shape[1], 1)

    def check(block: slice) -> tuple[int, ...] | None:
        if not xp.any(infinite := xp.isinf(lines[block, :])):
            return None
        return tuple(np.add(np.argwhere(to_host(infinite))[0], [block.start, 0]).tolist())

    threads = thread_count() if xp is np and array.size > 4 * _CACHED_VALUES else 1
    found = parallel_map(check, blocks(lines.shape[0], at_once), threads)
    if cell := next(filter(None, found), None):
        position = _position(cell[::-1] if by_column else cell, columns)
        raise ValueError(
            f"{name} contains infinity at {position}. "
            "Replace it with a number, or with NaN for a missing cell."
        )


def as_weights(values: Any, name: str, count: int, per: str) -> HostArray:
    """One finite, non-negative float64 weight `per` row or column, not all zero, on the host."""
    weights = to_host(as_floats(values, name)).astype(np.float64)
    if weights.shape != (count,):
        raise ValueError(
            f"{name} needs one weight per {per}, shape ({count},), but has shape {weights.shape}."
        )
    low, high = finite_range(weights, name)
    if low < 0:
        raise ValueError(f"{name} must not be negative, but is {low} for {per} {weights.argmin()}.")
    if high == 0:
        raise ValueError(f"Every weight in {name} is zero: at least one must be positive.")
    return weights


def as_row_numbers(values: Any, name: str, rows: int) -> HostArray:
    """Row numbers, distinct along the last axis, on the host."""
    numbers = to_host(values)
    if numbers.ndim == 0 or numbers.size == 0 or numbers.dtype.kind not in "iu":
        raise ValueError(f"{name} must list at least one row number, as integers.")
    if (outside := numbers[(numbers < 0) | (numbers >= rows)]).size:
        raise ValueError(f"{name} names row {outside[0]}, but the rows are 0 to {rows - 1}.")
    ordered = np.sort(numbers, axis=-1)
    if (repeated := ordered[..., 1:][ordered[..., 1:] == ordered[..., :-1]]).size:
        raise ValueError(f"{name} names row {repeated[0]} twice: each may appear only once.")
    return numbers.astype(np.int64)
