"""BLAS and LAPACK routines that let other threads run.

SciPy's wrappers hold Python's lock, and so do NumPy's up to 500 columns. These call the same
routines by the addresses that SciPy publishes for Cython.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from covey._backend.arrays import HostArray

_PANEL = 32
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _routine(name: str) -> Any:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    return ctypes.CFUNCTYPE(None)(_address_in(capsule, _name_of(capsule)))


def _pointer(value: bytes | int | HostArray) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    # Most builds take 32-bit integers, and read the low half, which comes first.
    return value if isinstance(value, bytes) else ctypes.byref(ctypes.c_int64(value))


def _call(name: str, *arguments: bytes | int | HostArray) -> None:
    failure = np.zeros(1, np.int64)
    _routine(name)(*map(_pointer, (*arguments, failure)))
    if failure[0]:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with code {failure[0]}.")


def eigenvalues(symmetric: HostArray) -> HostArray:
    """Ascending."""
    size, own = len(symmetric), np.array(symmetric, np.float64)
    values, work = np.empty(size), np.empty((_PANEL + 3) * size)
    _call("dsyev", b"N", b"L", size, own, size, values, work, len(work))
    return values


def singular_values(square: HostArray) -> HostArray:
    """Descending."""
    size, own = len(square), np.array(square, np.float64, order="F")
    values, work = np.empty(size), np.empty((2 * _PANEL + 5) * size)
    _call("dgesvd", b"N", b"N", size, size, own, size, values, own, 1, own, 1, work, len(work))
    return values


def triangle_of(rows: HostArray) -> HostArray:
    """R of the QR factorisation."""
    (count, width), own = rows.shape, np.array(rows, np.float64, order="F")
    scales, work = np.empty(width), np.empty(_PANEL * width)
    _call("dgeqrf", count, width, own, count, scales, work, len(work))
    return np.triu(own[:width])


def divide_by_lower(lower: HostArray, table: HostArray, columns: slice) -> None:
    """Multiply some columns of a table by a triangle's inverse, in place."""
    if not all(m.flags.c_contiguous and m.dtype == np.float64 for m in (lower, table)):
        raise ValueError("BLAS is given addresses, and needs float64 in C order.")
    (count, step), part, one = table.shape, table[:, columns], np.ones(1)
    arguments = b"R", b"U", b"N", b"N", part.shape[1], count, one, lower, count, part, step
    _routine("dtrsm")(*map(_pointer, arguments))
