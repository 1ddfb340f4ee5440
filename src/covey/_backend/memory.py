"""The working-memory budget."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from covey._backend.arrays import HOST, Place
from covey._backend.settings import limited, settings

_DEFAULT_SHARE = 4
_LEAST_BUDGET = 1 << 20
# For each version of Linux's control groups: the limit, and its name for memory that no file backs.
_GROUP_FILES = (
    ("/sys/fs/cgroup{}", "memory.max", "anon"),
    ("/sys/fs/cgroup/memory{}", "memory.limit_in_bytes", "total_rss"),
)


class TooLargeError(MemoryError):
    """A refusal that names its cause. Smaller blocks would not help."""


def budget(place: Place) -> int:
    """Bytes that temporary arrays may take at `place`."""
    return settings().memory or _free_bytes(place) // _DEFAULT_SHARE


def rows_within_budget(place: Place, bytes_per_row: float, at_most: int) -> int:
    """How many rows to work on at once. Half of the budget is left for kept encodings."""
    return max(1, min(at_most, int(budget(place) / 2 / max(bytes_per_row, 1))))


def check_result_fits(place: Place, size: int, what: str, remedy: str) -> None:
    """Refuse a result that the device cannot hold, before the system kills the process for it."""
    if size > 1 << 26 and size > (free := _free_bytes(place)):
        raise TooLargeError(
            f"{what} needs {size / 1e9:,.1f} GB, but only {free / 1e9:,.1f} GB is free. {remedy}"
        )


def check_working_matrix_fits(place: Place, size: int, what: str, remedy: str) -> None:
    """For a method that needs a whole matrix: it may take the budget if set, or what is free."""
    if (limit := settings().memory) and size > limit:
        raise TooLargeError(
            f"{what} needs {size / 1e9:,.3g} GB, but the budget is {limit / 1e9:,.3g} GB. {remedy}"
        )
    check_result_fits(place, size, what, remedy)


class Allowance:
    """Bytes that several caches share. Threads may overdraw it by one item each."""

    def __init__(self, size: int) -> None:
        self.left = size

    def take(self, size: int) -> bool:
        granted = size <= self.left
        self.left -= size * granted
        return granted


@contextlib.contextmanager
def explaining_exhaustion(place: Place) -> Iterator[None]:
    """Says what ran out and what to do, where an allocator would give only a number."""
    try:
        yield
    except TooLargeError:
        raise
    except MemoryError as error:
        elsewhere = "use device='cpu', " * (place is not HOST)
        raise TooLargeError(
            f"Memory ran out ({place}: {error}). The input is unchanged. Free some memory, "
            f"{elsewhere}set a lower covey.config(memory=), or pass fewer rows."
        ) from None


def shrinking[Result](
    place: Place, attempt: Callable[[], Result], release: Callable[[int], None] | None = None
) -> Result:
    """The result of `attempt`, which is repeated with a quarter of the budget whenever memory runs
    out. `release` hears of each new budget first."""
    memory = settings().memory
    while True:
        try:
            with limited(memory=memory):
                return attempt()
        except MemoryError as error:
            memory = (memory or budget(place)) // 4
            if isinstance(error, TooLargeError) or memory < _LEAST_BUDGET:
                with explaining_exhaustion(place):
                    raise
        if release:
            release(memory)


def _free_bytes(place: Place) -> int:
    # Asking takes longer than a small job does, so an answer serves for a tenth of a second.
    return _ask_free_bytes(place.device.id if place.is_cuda else None, int(time.monotonic() * 10))


@functools.lru_cache(maxsize=8)
def _ask_free_bytes(cuda_device: int | None, _when: int) -> int:
    if cuda_device is None:
        return max(min([psutil.virtual_memory().available, *_room_under_limits()]), _LEAST_BUDGET)
    import cupy

    with cupy.cuda.Device(cuda_device) as device:
        return device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()


def _room_under_limits() -> Iterator[int]:
    """A container or a ``ulimit`` can leave a process far less than the machine has free."""
    if sys.platform != "linux":
        return
    import resource

    for kind, used in ((resource.RLIMIT_DATA, "data"), (resource.RLIMIT_AS, "vms")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - getattr(psutil.Process().memory_info(), used)
    for folder, limit, used in _limiting_groups():
        with contextlib.suppress(OSError, KeyError):
            lines = (folder / "memory.stat").read_text().splitlines()
            yield limit - int(dict(map(str.split, lines))[used])


@functools.cache
def _limiting_groups() -> list[tuple[Path, int, str]]:
    own, found = [""], []
    with contextlib.suppress(OSError):
        entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().split())
        own += [path for _, controls, path in entries if controls in ("", "memory")]
    for pattern, name, used in _GROUP_FILES:
        folders = {Path(pattern.format(path)) for path in own}
        for folder in folders.union(*(folder.parents for folder in folders)):
            with contextlib.suppress(OSError, ValueError):  # no such group, or "max"
                if (limit := int((folder / name).read_text())) < 1 << 60:
                    found.append((folder, limit, used))
    return found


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
