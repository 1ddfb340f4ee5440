"""Threads that share one kernel through many short rounds, without a return to Python.

Each takes the round's next task while there is one. Whoever ends a round opens the next. So none
has to be there: a thread that starts late joins in, and one that has waited long simply leaves.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map, thread_count
from covey.kernels._cpu.jit import helper
from covey.kernels._cpu.lanes import address

_TAKEN, _OPEN = 0, 16  # positions on the board, each in a cache line of its own
_PATIENCE = 500_000  # looks at the board: a millisecond or two
_WORK_OF_TURNS = 1.5e5


def threads_for(work: float, most: int | None = None) -> int:
    """For rounds of so much `work`. Threads cost little to wake only once, but each one's turns at
    the board hold up all."""
    return max(1, min(most or thread_count(), math.isqrt(int(work / _WORK_OF_TURNS))))


def meet(kernel: Any, arguments: Callable[[], tuple[Any, ...]], threads: int) -> None:
    """Run `kernel` on each thread, with its own counter of looks and then its own `arguments`."""
    parallel_map(lambda _: kernel(np.zeros(16, np.int64), *arguments()), range(threads), threads)


def board_for(tasks: int) -> HostArray:
    """With the first round open."""
    board = np.zeros(2 * _OPEN, np.int64)
    board[_OPEN] = tasks
    return board


@intrinsic
def count_up(_: Any, counters: Any, position: Any, step: Any) -> Any:
    """Add to a counter that threads share, and return its new value. Whoever reads that value also
    sees all that this thread wrote before."""

    def emit(context: Any, b: Any, _signature: Any, values: Any) -> Any:
        pointer = address(context, b, counters, *values[:2])
        return b.add(b.atomic_rmw("add", pointer, values[2], "seq_cst"), values[2])

    return types.int64(counters, types.intp, types.int64), emit


@intrinsic
def _read(_: Any, counters: Any, position: Any) -> Any:
    def emit(context: Any, b: Any, signature: Any, values: Any) -> Any:
        pointer, kind = address(context, b, counters, *values), signature.return_type
        return b.load_atomic(pointer, "seq_cst", 8, typ=context.get_value_type(kind))

    return types.int64(counters, types.intp), emit


@intrinsic
def _advance(_: Any, counters: Any, position: Any, value: Any) -> Any:
    """Add one to a counter if it still has this value. Returns whether it did."""

    def emit(context: Any, b: Any, _signature: Any, values: Any) -> Any:
        pointer, old = address(context, b, counters, *values[:2]), values[2]
        return b.extract_value(b.cmpxchg(pointer, old, b.add(old, old.type(1)), "seq_cst"), 1)

    return types.boolean(counters, types.intp, types.int64), emit


@helper
def next_task(board: HostArray, looks: HostArray) -> int:
    """Its number, counted over all rounds; or -1 if it is time to leave. `looks` is the thread's
    own counter. Counting atomically slows the loop, which spares the core's other thread."""
    looks[0] = 0
    while count_up(looks, 0, 1) < _PATIENCE:
        task, limit = _read(board, _TAKEN), _read(board, _OPEN)
        if limit < 0:
            break
        if task < limit and _advance(board, _TAKEN, task):
            return task
    return -1


@helper
def open_round(board: HostArray, tasks: int) -> None:
    count_up(board, _OPEN, tasks)


@helper
def end_rounds(board: HostArray) -> None:
    count_up(board, _OPEN, -(1 << 62))
