"""Settling a row by the definition, among the few centres that a screen could not tell apart.

A kernel does so at once, while it has the scores. It keeps a *credit*, counted in pairs, and leaves
rows open while that is spent: a finer screen is then the quicker way.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import frozen, helper
from covey.kernels._cpu.tiles import PAIRS, compiled, pair_distances, stored
from covey.kernels._rows import Rows

_CELLS_TO_SET_UP = 400_000  # measuring so many takes as long as turning to another screen


def widened(centers: Rows) -> tuple[HostArray, HostArray]:
    """`stored`, in float64. Centres are few, and one type for them is one kernel to compile."""
    values, extra = stored(centers)
    return frozen(values.astype(np.float64, copy=False)), extra


def definition(rows: Rows, centers: Rows) -> tuple[Any, ...]:
    """What one thread needs to measure: the metric, both sides, and room for a list of pairs (row
    numbers above centre numbers) and for their distances."""
    room = max(len(centers), PAIRS)
    sides = stored(rows), widened(centers)
    return compiled(rows.metric), *sides, np.zeros((2, room), np.int64), np.empty(room)


def first_credit(rows: Rows) -> float:
    return _CELLS_TO_SET_UP / (rows.columns + 8)


def pairs_per_row(k: int) -> float:
    """What each row adds to the credit: about the time that a finer screen would take for it."""
    return 1 + k / 16


@helper
def measure_listed(exact: Any, count: int, out: HostArray) -> None:
    metric, rows, centers, pairs, _ = exact
    for start in range(0, count, PAIRS):
        distances = pair_distances(metric, rows, pairs[0], centers, pairs[1], start, count)
        for i in range(PAIRS):
            if start + i < count:
                out[start + i] = distances[i]


@helper
def nearest_listed(exact: Any, row: int, count: int) -> int:
    """Which of so many listed centres is nearest to `row`, ties to the lowest."""
    (_, _, _, pairs, distances), least = exact, 0
    for slot in range(count):
        pairs[0, slot] = row
    measure_listed(exact, count, distances)
    for slot in range(1, count):
        tied = (distances[slot] == distances[least]) & (pairs[1, slot] < pairs[1, least])
        least = slot if tied | (distances[slot] < distances[least]) else least
    return pairs[1, least]
