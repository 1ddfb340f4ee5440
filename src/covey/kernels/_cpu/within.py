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
    marks = mark_within(screen, queries, points, limit)
    counts = np.bitwise_count(marks).sum(axis=1, dtype=np.int64)
    second = np.empty(counts.sum(), np.int64)
    list_marked(marks, 0, counts.cumsum() - counts, second)
    return np.arange(len(counts)).repeat(counts), second


def mark_within(screen: Screen, queries: Encoded, points: Encoded, limit: float) -> HostArray:
    """For each query, 64-bit words with a bit for each point that scores at most `limit`."""
    panels = panels_of(screen, points)
    dtype, lanes = panels[0].dtype, panels[0].shape[2]
    with np.errstate(over="ignore"):
        limit = dtype.type(min(limit, worst_score(dtype)))
    marks = np.zeros((len(queries.rows), -(-len(points.rows) // 64)), np.uint64)
    masks = marks.view(f"u{lanes // 8}")
    _mark(compiled(screen.metric), rows_of(queries), panels, len(points.rows), limit, masks)
    return marks


@kernel
def _mark(
    metric: Any, queries: Any, points: Any, count: int, limit: float, masks: HostArray
) -> None:
    panels, _, lanes = points[0].shape
    for panel in range(panels):
        real = (1 << min(lanes, count - panel * lanes)) - 1
        for row in range(0, masks.shape[0], ROWS):
            tile = score_tile(metric, queries, row, points, panel)
            for r in range(ROWS):
                if row + r < masks.shape[0]:
                    masks[row + r, panel] = real & bits(tile[r] <= limit)


@kernel
def list_marked(marks: HostArray, first: int, cursors: HostArray, out: HostArray) -> None:
    """Write each row's points, numbered from `first`, where its cursor is, and move that on."""
    for row in range(marks.shape[0]):
        cursor = np.uint64(cursors[row])
        for word in range(marks.shape[1]):
            mask = np.int64(marks[row, word])
            while mask:
                out[cursor] = first + 64 * word + lowest_bit(mask)
                cursor, mask = cursor + np.uint64(1), mask & (mask - 1)
        cursors[row] = cursor
