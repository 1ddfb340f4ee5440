"""Arrays that live in a temporary file when memory should not hold them."""

import contextlib
import math
import mmap
import os
import tempfile
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, place_of
from covey._backend.memory import budget
from covey._backend.operations import at_rank

_SHARE_OF_BUDGET, _SMALL_BYTES = 8, 1 << 20


def _mapping(values: Any) -> mmap.mmap | None:
    while values is not None and not isinstance(values, mmap.mmap):
        values = values.obj if isinstance(values, memoryview) else getattr(values, "base", None)
    return values


def in_a_file(values: Any) -> bool:
    """Whether `values` maps a file, or is computed from an array that does."""
    return _mapping(values) is not None


def check_not_cut_short(values: Any) -> None:
    """Reading a mapping past the end of its file would kill the process."""
    with contextlib.suppress(OSError):  # a mapping need not be of a file
        if (mapping := _mapping(values)) is not None and mapping.size() < len(mapping):
            raise ValueError(
                "The file that this model searches has been rewritten since the fit. Fit it again."
            )


def scratch_array(shape: int | tuple[int, ...], dtype: Any) -> HostArray:
    """Like ``np.empty``. Beyond an eighth of the budget, it maps a file that has no name, and that
    goes when the array does."""
    shape, dtype = (shape,) if isinstance(shape, int) else shape, np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if size <= _SMALL_BYTES or dtype.hasobject or size <= budget(HOST) // _SHARE_OF_BUDGET:
        return np.empty(shape, dtype)
    try:
        with tempfile.TemporaryFile(prefix="covey-") as file:
            # Without the space in hand, a full disk would kill the process at a later write.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.truncate(size)
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), size))
    except OSError as error:
        raise OSError(
            f"{size / 1e9:,.2g} GB that exceed the memory budget cannot be kept in "
            f"{tempfile.gettempdir()} ({error.strerror}). Set TMPDIR to a folder with room."
        ) from None


def value_at_rank(values: Array, rank: int) -> float:
    """``sort(values)[rank]``. The working copy of values in a file is in a file too."""
    if place_of(values) is not HOST:
        return float(at_rank(values, rank))
    copy = (scratch_array if in_a_file(values) else np.empty)(values.shape, values.dtype)
    copy[:] = values
    copy.partition(rank)
    return float(copy[rank])
