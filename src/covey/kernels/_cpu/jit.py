"""Compiling kernels, with a disk cache that notices edits to their helpers."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from covey._backend.arrays import HostArray

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels allocate nothing, so they can do without reference counts
}


def _source_digest() -> str:
    here = Path(__file__).parent
    sources = sorted([*here.glob("*.py"), *here.parent.glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


_DIGEST = _source_digest()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls."""
    # Numba watches only the function's own file, but it names cache files after the function.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable, so compile anew in each process
        return numba.njit(**_OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper on lanes, which a call would push out of their registers."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def frozen(array: HostArray) -> HostArray:
    """A read-only view. Numba would compile once for writable input and again for read-only."""
    view = array.view()
    view.flags.writeable = False
    return view
