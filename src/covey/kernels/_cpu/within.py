"""The reducer that marks the pairs within a limit, and lists them."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.encode import panels_of, rows_of
from covey.kernels._cpu.jit import kernel
from covey.kernels._cpu.lanes import (
    ROWS,
    bits,
    lowest_bit,
)
from covey.kernels._cpu.tiles import (
    compiled,
    score_tile,
    worst_score,
)
from covey.kernels._screens import Encoded, Screen


def within(
    screen: Screen, queries: Encoded, points: Encoded, limit: float
) -> tuple[HostArray, HostArray]:
    marks = marks_for(len(queries.rows), len(points.rows))
    mark_within(screen, queries, points, limit, 0, marks)
    pairs = np.empty((2, np.bitwise_count(marks).sum(dtype=np.int64)), np.int64)
    _list_pairs(marks, pairs)
    return pairs[0], pairs[1]


def marks_for(queries: int, points: int) -> HostArray:
    """For each query, 64-bit words with a bit for each point."""
    return np.zeros((queries, -(-points // 64)), np.uint64)


def mark_within(
    screen: Screen, queries: Encoded, points: Encoded, limit: float, first: int, marks: HostArray
) -> None:
    """Mark the points that score at most `limit`. They are numbered from `first`, which is the
    start of a span."""
    panels = panels_of(screen, points)
    dtype, lanes = panels[0].dtype, panels[0].shape[2]
    with np.errstate(over="ignore"):
        limit = dtype.type(min(limit, worst_score(dtype)))
    masks, count = marks.view(f"u{lanes // 8}"), len(points.rows)
    _mark(compiled(screen.metric), rows_of(queries), panels, count, limit, first // lanes, masks)


@kernel
def _mark(
    metric: Any, queries: Any, points: Any, count: int, limit: float, first: int, masks: HostArray
) -> None:
    panels, _, lanes = points[0].shape
    for panel in range(panels):
        real = (1 << min(lanes, count - panel * lanes)) - 1
        for row in range(0, masks.shape[0], ROWS):
            tile = score_tile(metric, queries, row, points, panel)
            for r in range(ROWS):
                if row + r < masks.shape[0]:
                    masks[np.uint64(row + r), np.uint64(first + panel)] = real & bits(
                        tile[r] <= limit
                    )


@kernel
def _list_pairs(marks: HostArray, pairs: HostArray) -> None:
    cursor = np.uint64(0)
    for row in range(marks.shape[0]):
        for word in range(marks.shape[1]):
            mask = np.int64(marks[row, word])
            while mask:
                pairs[0, cursor], pairs[1, cursor] = row, 64 * word + lowest_bit(mask)
                cursor, mask = cursor + np.uint64(1), mask & (mask - 1)
