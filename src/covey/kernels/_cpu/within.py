"""The reducers that act only on pairs within a limit: list them, or add up what they save."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.bounds import ceiling
from covey.kernels._cpu.encode import panels_of, rows_of
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.lanes import (
    ROWS,
    bits,
    convert_like,
    lane_sum,
    load,
    lowest_bit,
    store,
    zeros_for,
)
from covey.kernels._cpu.tiles import (
    NO_EXTRA,
    PAIRS,
    compiled,
    pair_distances,
    score_tile,
    stored,
    worst_score,
)
from covey.kernels._cpu.vectors import maximum, minimum
from covey.kernels._screens import Bounds, Encoded, Screen

_PENDING = 256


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


def savings(
    screen: Screen,
    rows: Encoded,
    candidates: Encoded,
    bounds: Bounds,
    closest: HostArray,
    weights: HostArray | None,
    adopt: bool,
) -> HostArray:
    """See `_savings.Savings`. `closest` is padded to whole panels."""
    totals = np.zeros(len(candidates.rows))
    if screen.exact:
        weights = NO_EXTRA if weights is None else np.resize(weights, -(-len(weights) // 32) * 32)
        operands = rows_of(candidates), rows_of(rows)
        _all_savings(compiled(screen.metric), *operands, closest, weights, adopt, totals)
        return totals
    pending = np.empty((2, _PENDING + 32 * totals.size), np.int64)
    screened = compiled(screen.metric), rows_of(candidates), rows_of(rows), tuple(bounds)
    exact = compiled(rows.rows.metric), stored(candidates.rows), stored(rows.rows)
    state = closest, NO_EXTRA if weights is None else weights, totals
    worst = worst_score(rows.values.dtype)
    _savings(screened, exact, state, float(worst), adopt, pending[0], pending[1])
    return totals


@kernel
def _all_savings(
    metric: Any,
    candidates: Any,
    rows: Any,
    closest: HostArray,
    weights: HostArray,
    adopt: bool,
    totals: HostArray,
) -> None:
    """Lanes past the last row must be 0 in `closest`, so that they save nothing."""
    (panels, _, lanes), zero = rows[0].shape, zeros_for(rows[0])
    for candidate in range(0, totals.size, ROWS):
        w = x = y = z = zero
        for panel in range(panels):
            tile = score_tile(metric, candidates, candidate, rows, panel)
            before = load(closest, panel * lanes, zero)
            weight = load(weights, panel * lanes, zero) if weights.size else zero + 1.0
            w = w + weight * maximum(before - tile[0], 0.0)
            x = x + weight * maximum(before - tile[1], 0.0)
            y = y + weight * maximum(before - tile[2], 0.0)
            z = z + weight * maximum(before - tile[3], 0.0)
            if adopt:
                store(closest, panel * lanes, minimum(before, tile[0]))
        sums = lane_sum(w), lane_sum(x), lane_sum(y), lane_sum(z)
        for r in range(min(ROWS, totals.size - candidate)):
            totals[candidate + r] = sums[r]


@kernel
def _savings(
    screened: Any,
    exact: Any,
    state: Any,
    worst: float,
    adopt: bool,
    first: HostArray,
    second: HostArray,
) -> None:
    metric, candidates, rows, bounds = screened
    closest, _, totals = state
    panels, _, lanes = rows[0].shape
    zero, count, found = zeros_for(rows[0]), exact[2][0].shape[0], 0
    for panel in range(panels):
        real = (1 << min(lanes, count - panel * lanes)) - 1
        limit = ceiling(load(closest, panel * lanes, zero), bounds)
        limit = convert_like(minimum(limit, worst), zero)
        for candidate in range(0, totals.size, ROWS):
            tile = score_tile(metric, candidates, candidate, rows, panel)
            for r in range(ROWS):
                mask = real & bits(tile[r] <= limit) if candidate + r < totals.size else 0
                while mask:
                    first[found], second[found] = candidate + r, panel * lanes + lowest_bit(mask)
                    found, mask = found + 1, mask & (mask - 1)
        if found >= _PENDING or panel == panels - 1:
            _decide_savings(exact, state, adopt, first, second, found)
            found = 0


@helper
def _decide_savings(
    exact: Any, state: Any, adopt: bool, first: HostArray, second: HostArray, found: int
) -> None:
    metric, candidates, rows = exact
    closest, weights, totals = state
    for start in range(0, found, PAIRS):
        distances = pair_distances(metric, candidates, first, rows, second, start, found)
        for i in range(PAIRS):
            if start + i < found:
                row = second[start + i]
                saved = max(closest[row] - distances[i], 0.0)
                totals[first[start + i]] += saved * weights[row] if weights.size else saved
                if adopt:
                    closest[row] = min(closest[row], distances[i])
