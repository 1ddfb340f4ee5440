"""Compiling kernels."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.lib.stride_tricks import as_strided

from covey._backend.arrays import HostArray
from covey.kernels._cpu.cache import enable_cache
from covey.kernels._cpu.linking import HelperCompiler, KernelCompiler

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels allocate nothing, so they can do without reference counts
}
HELPER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": HelperCompiler}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls."""
    dispatcher = numba.njit(pipeline_class=KernelCompiler, **_OPTIONS)(function)
    enable_cache(dispatcher)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It is compiled once more for an argument that
    starts as a literal, which is why counters start at ``np.int64(0)``."""
    return numba.njit(**HELPER_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper on lanes, which a call would push out of their registers."""
    return numba.njit(forceinline=True, **HELPER_OPTIONS)(function)


def shared(function: Callable[..., Any], *called: Callable[..., Any]) -> Any:
    """A helper from a function that Python runs too, as it does the ones `called` by name."""
    for other in called:
        register_jitable(**HELPER_OPTIONS)(other)
    return helper(function)


def frozen(array: HostArray) -> HostArray:
    """A read-only, C-ordered view. Tiles address rows by that order, and Numba would compile once
    for writable input and again for read-only."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


def flat(values: HostArray) -> tuple[HostArray, tuple[int, ...]]:
    """The memory that a table spans, and the steps to the next row and column. So a slice of a data
    frame, which is in neither C nor Fortran order, is not copied."""
    size = values.itemsize
    if not values.size or any(stride < 0 or stride % size for stride in values.strides):
        values = np.ascontiguousarray(values)
    steps = tuple(stride // size for stride in values.strides)
    span = 1 + int(np.dot(steps, np.subtract(values.shape, 1))) if values.size else 0
    return as_strided(values, (span,), (size,), writeable=False), steps
