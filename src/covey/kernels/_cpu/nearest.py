"""The nearest-centre reducer. Each lane follows one row's two best scores, without a branch."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.bounds import greatest_length, least_length
from covey.kernels._cpu.encode import rows_of
from covey.kernels._cpu.jit import inline, kernel
from covey.kernels._cpu.lanes import ROWS, store, to_int32, zeros_for
from covey.kernels._cpu.store import paired
from covey.kernels._cpu.tiles import (
    compiled,
    score_tile,
    worst_score,
)
from covey.kernels._cpu.vectors import maximum, minimum, where
from covey.kernels._screens import Bounds, Encoded, Screen

_FEW_CELLS = 100_000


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
    if not screen.exact and out.min() < 0:
        (undecided,), k = np.nonzero(out < 0), len(centers.rows)
        if (
            len(undecided) * centers.rows.values.size <= _FEW_CELLS
        ):  # too few to repay another screen
            pairs = undecided.repeat(k), np.arange(len(undecided) * k) % k
            out[undecided] = paired(rows.rows, centers.rows, *pairs).reshape(-1, k).argmin(axis=1)


@inline
def two_best(metric: Any, centers: Any, count: int, rows: Any, panel: int, worst: float) -> Any:
    """For each row of a panel: the first centre with the best score, that score, and the next."""
    best = second = zeros_for(rows[0]) + worst
    label = to_int32(zeros_for(rows[0]))
    for center in range(0, count, ROWS):
        tile = score_tile(metric, centers, center, rows, panel)
        for r in range(ROWS):
            if center + r < count:
                label = where(tile[r] < best, center + r, label)
                second = minimum(second, maximum(best, tile[r]))
                best = minimum(best, tile[r])
    return label, best, second


@inline
def if_certain(label: Any, best: Any, second: Any, bounds: Any) -> Any:
    return where(greatest_length(best, bounds) < least_length(second, bounds), label, -1)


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
        label, best, second = two_best(metric, centers, count, rows, panel, worst)
        doubtful = 0
        if not exact:
            label, doubtful = if_certain(label, best, second, bounds), loose_rows[panel]
        first = panel * lanes
        if first + lanes <= out.size and not doubtful and not any_loose_center:
            store(out, first, label)
            continue
        store(tail, 0, label)
        for lane in range(min(lanes, out.size - first)):
            winner = max(tail[lane], 0)
            unbounded = doubtful >> lane | loose_centers[winner // lanes] >> winner % lanes
            out[first + lane] = -1 if unbounded & 1 else tail[lane]
