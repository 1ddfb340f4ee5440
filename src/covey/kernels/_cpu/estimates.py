"""Scores for wide rows as they are stored, from direct differences along the rows.

There is no frame to choose and nothing to encode, and a score's error is a small share of the score
itself. So these serve where a screen would not be repaid, and where none can see: among heavy tails
or near copies, or from queries far outside the points.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.encode import aligned
from covey.kernels._cpu.jit import frozen, helper, inline, kernel
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    cell_bytes,
    lane_sum,
    lanes_in,
    lesser_half,
    load,
    prefetch,
    zeros_for,
)
from covey.kernels._cpu.tiles import NO_EXTRA
from covey.kernels._cpu.vectors import multiply_add
from covey.kernels._cpu.work import workers
from covey.kernels._rows import Rows
from covey.kernels._screens import Bounds

_POINTS, _QUERIES = 4, 2  # of a tile
_LANES = PANEL_BYTES // 4
_CACHED_BYTES, _LEAD_BYTES = 1 << 18, 2048


def estimates(queries: Rows, points: Rows) -> tuple[HostArray, Bounds]:
    """A line of float32 scores for each query, with a panel's room after it; and how they bound the
    distances from below. The metric is unweighted, and has a norm of order 1 or 2."""
    (n, columns), m, norm = points.values.shape, len(queries), points.metric.norm
    assert norm is not None
    dtype = np.result_type(queries.values, points.values)
    width = -(-columns * dtype.itemsize // 64) * 64 // dtype.itemsize
    own = aligned((m + m % _QUERIES, width), dtype)
    _copy(*_unit_form(queries), own)
    scores = aligned((len(own), -(-n // _LANES) * _LANES + _LANES), np.float32)
    squares = True if norm.order == 2 else None  # a type for each, and so no test in the kernel
    height = _QUERIES * max(4, _CACHED_BYTES // (_QUERIES * own.strides[0]))

    def score(span: slice) -> None:
        rows, room = _unit_form(points[span]), aligned((_POINTS, width), dtype)
        for some in blocks(len(own), height):
            _score(squares, own[some], *rows, room, span.start, scores[some])

    threads = workers(n * own.strides[0] * (m + 8) / 8)
    size = min(-(-n // threads), (1 << 31) // own.size)
    parallel_map(score, blocks(n, _POINTS * (size // _POINTS + 1)), threads)

    eps = float(np.finfo(dtype).eps)
    # Roundings along a lane and across the lanes; then those of float32 scores and their limits.
    relative = (own.strides[0] // 16 + 16) * eps + 2.0**-20
    of_unit_rows = 2 * eps + (columns + 8) * 2.0**-50 if points.extra is not None else 0.0
    return scores[:m], Bounds(
        float(norm.order), 2.0**-100, relative, of_unit_rows, norm.factor, float(norm.power)
    )


def _unit_form(rows: Rows) -> tuple[HostArray, HostArray]:
    values, factors = rows.embedding()
    return frozen(values), NO_EXTRA if factors is None else factors


@kernel
def _copy(values: HostArray, factors: HostArray, out: HostArray) -> None:
    _move(values, factors, np.int64(0), out)


@helper
def _move(values: HostArray, factors: HostArray, first: int, out: HostArray) -> None:
    """Rows from `first` on, padded with zeros. Those past the end repeat the last."""
    columns = values.shape[1]
    for r in range(len(out)):
        row = min(first + r, len(values) - 1)
        line, source = out[r], values[row]
        if factors.size:
            for column in range(columns):
                line[column] = source[column] * factors[row]
        else:
            for column in range(columns):
                line[column] = source[column]
        for column in range(columns, line.size):
            line[column] = 0


@inline
def _added(squares: Any, totals: Any, point: Any, queries: Any) -> Any:
    a, b = point - queries[0], point - queries[1]
    if squares is None:
        return totals[0] + abs(a), totals[1] + abs(b)
    return multiply_add(a, a, totals[0]), multiply_add(b, b, totals[1])


@kernel
def _score(
    squares: Any,
    queries: HostArray,
    values: HostArray,
    factors: HostArray,
    moved: HostArray,
    start: int,
    scores: HostArray,
) -> None:
    width, lanes, zero = moved.shape[1], lanes_in(moved) // 2, lesser_half(zeros_for(moved))
    # Later rows are asked for evenly, all the while that these are scored.
    pace = -(-_POINTS * lanes * _QUERIES // len(queries))
    for first in range(0, len(values), _POINTS):
        _move(values, factors, first, moved)
        ahead = (first + _POINTS) * values.shape[1] + _LEAD_BYTES // cell_bytes(values)
        for query in range(0, len(queries), _QUERIES):
            w = x = y = z = zero, zero
            for cell in range(0, width, lanes):
                prefetch(values, ahead)
                at, ahead = query * width + cell, ahead + pace
                two = load(queries, at, zero), load(queries, at + width, zero)
                w = _added(squares, w, load(moved, cell, zero), two)
                x = _added(squares, x, load(moved, cell + width, zero), two)
                y = _added(squares, y, load(moved, cell + 2 * width, zero), two)
                z = _added(squares, z, load(moved, cell + 3 * width, zero), two)
            for q in range(_QUERIES):
                line = scores[query + q, start + first :]
                line[0], line[1] = lane_sum(w[q]), lane_sum(x[q])
                line[2], line[3] = lane_sum(y[q]), lane_sum(z[q])
