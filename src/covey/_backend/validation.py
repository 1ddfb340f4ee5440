"""Turning what users pass into finite floating-point arrays, or a message that says why not."""

import math
import sys
from numbers import Integral, Real
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, blocks, place_of, to_host
from covey._backend.threads import parallel_map, thread_count

_CACHED_VALUES = 1 << 18  # few enough that a second pass finds them in the cache


def as_floats(values: Any, name: str, by_row: bool = True) -> Array:
    """An array in the input's own place: float32 if it was no wider, else float64. It is C-ordered,
    though without `by_row` a Fortran-ordered one stays so."""
    place = place_of(values)
    xp = place.xp
    array = _host_numbers(values, name) if place is HOST else values
    if xp.isdtype(array.dtype, "complex floating"):
        raise ValueError(
            f"Complex data not supported: pass the real and imaginary parts of {name}."
        )
    narrow = xp.isdtype(array.dtype, "real floating") and xp.finfo(array.dtype).bits <= 32
    dtype = xp.float32 if narrow else xp.float64
    if place is HOST:
        order = "F" if array.flags.f_contiguous and not by_row else "C"
        return np.require(array, dtype, [order, "A"])  # type: ignore[list-item]
    with place.active():
        if place.is_cuda:
            return xp.asarray(array, dtype=dtype, order="C")
        return xp.astype(array, dtype, copy=False)


def refuse_sparse(values: Any, name: str) -> None:
    sparse = sys.modules.get("scipy.sparse")
    if (sparse and sparse.issparse(values)) or type(values).__module__.startswith("cupyx."):
        raise TypeError(f"{name} is sparse, and dense data is required: pass {name}.toarray().")


def _host_numbers(values: Any, name: str) -> HostArray:
    refuse_sparse(values, name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length. {error}") from None
    if array.dtype.kind in "mMV":
        raise ValueError(f"{name} holds {array.dtype} values: convert them to numbers first.")
    if array.dtype.kind not in "biufc":
        array = _parse_cells(array, name, getattr(values, "columns", None))
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        return np.where(values.mask, np.nan, array)
    return array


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
        return f"position {index[0] if index else 0}"
    *problem, row, column = index
    label = column if columns is None else repr(list(columns)[column])
    return "".join(f"problem {p}, " for p in problem) + f"row {row}, column {label}"


def as_matrix(values: Any, name: str, *, batched: bool = False, by_row: bool = True) -> Array:
    """`values` as a matrix with rows and columns, or if `batched` perhaps a stack of them."""
    array = as_floats(values, name, by_row)
    check_matrix_shape(tuple(array.shape), name, batched)
    return array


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
    xp = place_of(array).xp
    if xp is np and array.size > 8 * _CACHED_VALUES:
        flat = array.reshape(-1)
        parts = (flat[block] for block in blocks(flat.size, _CACHED_VALUES))
        edges = np.array(parallel_map(lambda part: (part.min(), part.max()), parts, thread_count()))
        low, high = float(edges.min()), float(edges.max())
    else:
        low, high = float(xp.min(array)), float(xp.max(array))
    if math.isfinite(low) and math.isfinite(high):
        return low, high
    first = int(xp.argmax(xp.astype(~xp.isfinite(array), xp.int8)))
    index = tuple(map(int, np.unravel_index(first, array.shape)))
    found = "NaN" if math.isnan(float(array[index])) else "infinity"
    raise ValueError(
        f"{name} contains {found} at {_position(index, columns)}. Drop such rows or fill them in, "
        "for example with sklearn.impute.SimpleImputer."
    )


def refuse_infinity(array: Array, name: str, columns: Any = None) -> None:
    """For a matrix in which NaN marks a missing cell."""
    xp, (count, width) = place_of(array).xp, array.shape
    for block in blocks(count, (_CACHED_VALUES if xp is np else 1 << 28) // max(width, 1)):
        if xp.any(infinite := xp.isinf(array[block, :])):
            row, column = np.argwhere(to_host(infinite))[0]
            raise ValueError(
                f"{name} contains infinity at {_position((block.start + row, column), columns)}. "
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


def as_count(value: Any, name: str, at_least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < at_least:
        raise ValueError(f"{name} must be a whole number of at least {at_least}, not {value!r}.")
    return int(value)


def as_amount(value: Any, name: str) -> float:
    if getattr(value, "shape", None) == ():  # such as one entry of an array of distances
        value = float(value)
    if not (isinstance(value, Real) and float(value) >= 0):
        raise ValueError(f"{name} must be a non-negative number, not {value!r}.")
    return float(value)


def as_positive(value: Any, name: str) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def as_share(value: Any, name: str) -> float:
    if not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise ValueError(f"{name} must be above 0 and at most 1, not {value!r}.")
    return float(value)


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


def check_choice(value: Any, name: str, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
