"""The nearest-centre reducer. Each lane follows one row's two best scores, without a branch."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.bounds import greatest_length, least_length
from covey.kernels._cpu.encode import rows_of
from covey.kernels._cpu.jit import kernel
from covey.kernels._cpu.lanes import ROWS, store, to_int32, zeros_for
from covey.kernels._cpu.tiles import (
    PAIRS,
    compiled,
    pair_distances,
    score_tile,
    stored,
    worst_score,
)
from covey.kernels._cpu.vectors import maximum, minimum, where
from covey.kernels._screens import Bounds, Encoded, Screen

_FEW_CELLS = 200_000


def nearest(
    screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, out: HostArray
) -> None:
    worst = worst_score(rows.values.dtype)
    tail = np.empty(rows.values.shape[2], np.int32)
    loose = rows.loose, centers.loose, bool(centers.loose.any())
    operands = rows_of(centers), len(centers.rows), rows_of(rows)
    _nearest(
        compiled(screen.metric), *operands, worst, screen.exact, tuple(bounds), loose, tail, out
    )
    if not screen.exact:
        exact = compiled(rows.rows.metric), stored(rows.rows), stored(centers.rows)
        _settle_a_few(
            exact, _FEW_CELLS // centers.rows.values.size, np.empty((2, PAIRS), np.int64), out
        )


@kernel
def _settle_a_few(exact: Any, most: int, pairs: HostArray, labels: HostArray) -> None:
    """A few undecided rows take less time to measure here than to send to another screen."""
    (metric, rows, centers), undecided = exact, 0
    for row in range(labels.size):
        undecided += labels[row] < 0
    for row in range(labels.size if 0 < undecided <= most else 0):
        if labels[row] >= 0:
            continue
        best, count = np.inf, centers[0].shape[0]
        for start in range(0, count, PAIRS):
            for i in range(PAIRS):
                pairs[0, i], pairs[1, i] = row, min(start + i, count - 1)
            distances = pair_distances(metric, rows, pairs[0], centers, pairs[1], 0, PAIRS)
            for i in range(PAIRS):
                if distances[i] < best:
                    best, labels[row] = distances[i], start + i


@kernel
def _nearest(
    metric: Any,
    centers: Any,
    count: int,
    rows: Any,
    worst: float,
    exact: bool,
    bounds: Any,
    loose: Any,
    tail: HostArray,
    out: HostArray,
) -> None:
    panels, _, lanes = rows[0].shape
    loose_rows, loose_centers, any_loose_center = loose
    for panel in range(panels):
        best = second = zeros_for(rows[0]) + worst
        label = to_int32(zeros_for(rows[0]))
        for center in range(0, count, ROWS):
            tile = score_tile(metric, centers, center, rows, panel)
            for r in range(ROWS):
                if center + r < count:
                    label = where(tile[r] < best, center + r, label)
                    second = minimum(second, maximum(best, tile[r]))
                    best = minimum(best, tile[r])

        doubtful = 0
        if not exact:
            certain = greatest_length(best, bounds) < least_length(second, bounds)
            label = where(certain, label, -1)
            doubtful = loose_rows[panel]
        first = panel * lanes
        if first + lanes <= out.size and not doubtful and not any_loose_center:
            store(out, first, label)
            continue
        store(tail, 0, label)
        for lane in range(min(lanes, out.size - first)):
            winner = max(tail[lane], 0)
            unbounded = doubtful >> lane | loose_centers[winner // lanes] >> winner % lanes
            out[first + lane] = -1 if unbounded & 1 else tail[lane]
