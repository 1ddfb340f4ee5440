"""Compiling kernels."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.cache import enable_cache

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels allocate nothing, so they can do without reference counts
}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    enable_cache(dispatcher)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper on lanes, which a call would push out of their registers."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def frozen(array: HostArray) -> HostArray:
    """A read-only, C-ordered view. Tiles address rows by that order, and Numba would compile once
    for writable input and again for read-only."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
