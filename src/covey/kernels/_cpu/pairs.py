"""The distances of listed pairs, by the definition."""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import frozen, kernel
from covey.kernels._cpu.tiles import PAIRS, compiled, pair_distances, stored
from covey.kernels._cpu.work import workers
from covey.kernels._rows import Rows

_LISTED_AT_ONCE = 256
_NO_LABELS, _NO_ROOM = frozen(np.empty(0, np.int32)), np.empty((2, 0), np.int64)


def paired(queries: Rows, points: Rows, first: HostArray, second: HostArray) -> HostArray:
    first, second, unused = frozen(first), frozen(second), (_NO_ROOM, 0, _NO_LABELS)
    return _measured(queries, points, first.size, lambda some: (first[some], second[some], *unused))


def to_labelled(rows: Rows, points: Rows, labels: HostArray | None) -> HostArray:
    """`distances_to`, with no list of all the pairs."""
    labels = _NO_LABELS if labels is None else frozen(labels.astype(np.int32, copy=False))

    def listing(some: slice) -> tuple[Any, ...]:
        room = np.zeros((2, _LISTED_AT_ONCE), np.int64)
        return *frozen(room), room, some.start, labels[some]

    return _measured(rows, points, len(rows), listing)


def _measured(
    queries: Rows, points: Rows, count: int, listing: Callable[[slice], tuple[Any, ...]]
) -> HostArray:
    out, operands = np.empty(count), (compiled(queries.metric), stored(queries), stored(points))
    threads = workers(count * (points.columns + 4) * 6)
    parts = blocks(count, min(-(-count // threads), (1 << 26) // points.columns))
    parallel_map(lambda some: _measure(*operands, *listing(some), out[some]), parts, threads)
    return out


@kernel
def _measure(
    metric: Any,
    queries: Any,
    points: Any,
    first: HostArray,
    second: HostArray,
    room: HostArray,
    row: int,
    labels: HostArray,
    out: HostArray,
) -> None:
    """If there is `room`, the lists lie in it: for the rows from `row` on, and their `labels`."""
    for done in range(0, out.size, first.size):
        count = min(first.size, out.size - done)
        for slot in range(count if room.size else 0):
            room[0, slot] = row + done + slot
        for slot in range(count if labels.size else 0):
            room[1, slot] = labels[np.uint64(done + slot)]
        for start in range(0, count, PAIRS):
            distances = pair_distances(metric, queries, first, points, second, start, count)
            for i in range(PAIRS):
                out[np.uint64(done + min(start + i, count - 1))] = distances[i]
