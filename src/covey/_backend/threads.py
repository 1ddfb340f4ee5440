"""One thread pool for serial kernels that release the GIL.

Numba's own parallel loops either kill forked children or abort under concurrent callers,
depending on the threading layer, so covey schedules the work itself.
"""

import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any

from covey._backend.settings import limited, settings

_pool: ThreadPoolExecutor
_blas_lock: threading.Lock
_blas_users = 0
_blas_limit = ExitStack()


def _renew_pool() -> None:
    global _pool, _blas_lock, _blas_users
    _blas_lock, _blas_users = threading.Lock(), 0  # the parent's other threads are gone
    _pool = ThreadPoolExecutor(1024, "covey")  # threads start only when they are needed


_renew_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_pool)


def thread_count() -> int:
    if threads := settings().threads:
        return threads
    # joblib and Dask set this in their workers, so that nested parallelism stays within the cores.
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(limit):
        return int(limit)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_map[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], workers: int, threads_each: int = 1
) -> list[Result]:
    """`function` of each task, in order. An error or Ctrl-C drops the tasks not yet started."""
    if workers <= 1 or len(tasks := list(tasks)) <= 1:
        return [function(task) for task in tasks]
    queue = deque(enumerate(tasks))
    workers = min(workers, len(queue))
    results: dict[int, Result] = {}

    def drain() -> None:
        try:
            with limited(threads=threads_each):
                while True:
                    try:
                        position, task = queue.popleft()
                    except IndexError:
                        return
                    results[position] = function(task)
        finally:
            queue.clear()

    helpers = [_pool.submit(contextvars.copy_context().run, drain) for _ in range(workers - 1)]
    try:
        drain()
    finally:
        # Each `exception` waits for its helper, in far less time than `wait` takes to set up.
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in errors:
        if error is not None:
            raise error
    return [results[position] for position in range(len(results))]


def one_ahead[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[Result]:
    """`function` of each task, worked out on another thread while the caller uses the last."""
    started: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            started.append(_pool.submit(contextvars.copy_context().run, function, task))
            if len(started) > 1:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        wait(started)


@functools.cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401 - it has a BLAS of its own, and only those loaded are found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, because its order of addition depends on how many it has.

    The limit is the whole process's, so the first caller in sets it and the last one out lifts it.
    """
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_libraries().limit(limits=1))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()
