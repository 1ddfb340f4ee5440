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
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Any

from covey._backend.settings import limited, settings


class _Pool:
    """Threads that start when they are first needed. An executor's futures would cost three times
    what waking a thread does, and an iteration of k-means may be only a few times that."""

    def __init__(self) -> None:
        self._offers = SimpleQueue[Callable[[], None]]()
        self._lock, self._spare = threading.Lock(), 0

    def share(self, work: Callable[[], None], helpers: int) -> None:
        """Run `work` here, and on each of so many `helpers` that wakes before it is done here."""
        claims, errors = [threading.Lock() for _ in range(helpers)], list[BaseException]()

        def help_out(claim: threading.Lock, context: contextvars.Context) -> None:
            if claim.acquire(blocking=False):
                try:
                    context.run(work)
                except BaseException as error:
                    errors.append(error)
                finally:
                    claim.release()

        self._engage(helpers)
        try:
            for claim in claims:
                self._offers.put(functools.partial(help_out, claim, contextvars.copy_context()))
            work()
        finally:
            for claim in claims:
                claim.acquire()
            self._engage(-helpers)
        if errors:
            raise errors[0]

    def _engage(self, helpers: int) -> None:
        with self._lock:
            while self._spare < helpers:
                threading.Thread(target=self._serve, name="covey", daemon=True).start()
                self._spare += 1
            self._spare -= helpers

    def _serve(self) -> None:
        while True:
            self._offers.get()()


_pool: _Pool
_blas_lock: threading.Lock
_blas_users = 0
_blas_limit = ExitStack()


def _renew_pool() -> None:
    global _pool, _blas_lock, _blas_users
    _pool, _blas_lock, _blas_users = _Pool(), threading.Lock(), 0  # a fork keeps no other thread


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
    results: list[Any] = [None] * len(queue)

    def drain() -> None:
        try:
            while True:
                try:
                    position, task = queue.popleft()
                except IndexError:
                    return
                results[position] = function(task)
        finally:
            queue.clear()

    with limited(threads=threads_each):
        _pool.share(drain, min(workers, len(queue)) - 1)
    return results


def one_ahead[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[Result]:
    """`function` of each task, worked out on another thread while the caller uses the last."""
    started: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(2, "covey") as pool:
        for task in tasks:
            started.append(pool.submit(contextvars.copy_context().run, function, task))
            if len(started) > 1:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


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
