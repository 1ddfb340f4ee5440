"""The working-memory budget."""

import functools
import sys
import time
from pathlib import Path

import psutil

from covey._backend.arrays import Place
from covey._backend.settings import settings

_DEFAULT_SHARE = 4


def budget(place: Place) -> int:
    """Bytes that temporary arrays may take at `place`."""
    return settings().memory or _free_bytes(place) // _DEFAULT_SHARE


def rows_within_budget(place: Place, bytes_per_row: float, at_most: int) -> int:
    """How many rows to work on at once. Half of the budget is left for kept encodings."""
    return max(1, min(at_most, int(budget(place) / 2 / max(bytes_per_row, 1))))


def check_result_fits(place: Place, size: int, what: str, remedy: str) -> None:
    """Refuse a result that the device cannot hold, before the system kills the process for it."""
    if size > 1 << 26 and size > (free := _free_bytes(place)):
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, but only {free / 1e9:,.1f} GB is free. {remedy}"
        )


def check_working_matrix_fits(place: Place, size: int, what: str, remedy: str) -> None:
    """For a method that needs a whole matrix: it may take the budget if set, or what is free."""
    if (limit := settings().memory) and size > limit:
        raise MemoryError(
            f"{what} needs {size / 1e9:,.3g} GB, but the budget is {limit / 1e9:,.3g} GB. {remedy}"
        )
    check_result_fits(place, size, what, remedy)


def _free_bytes(place: Place) -> int:
    # Asking takes longer than a small job does, so an answer serves for a tenth of a second.
    return _ask_free_bytes(place.device.id if place.is_cuda else None, int(time.monotonic() * 10))


@functools.lru_cache(maxsize=8)
def _ask_free_bytes(cuda_device: int | None, _when: int) -> int:
    if cuda_device is None:
        return psutil.virtual_memory().available
    import cupy

    with cupy.cuda.Device(cuda_device) as device:
        return device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()


def peak_bytes(place: Place) -> int:
    """The most that this process has held on the host, or that CuPy's pool holds on a GPU."""
    if place.is_cuda:
        import cupy

        return cupy.get_default_memory_pool().total_bytes()
    if sys.platform == "linux":  # getrusage would include the parent's peak
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    elif sys.platform == "win32":  # noqa: RET505
        return psutil.Process().memory_info().peak_wset
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
