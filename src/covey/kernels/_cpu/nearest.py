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
from covey.kernels._rows import Rows
from covey.kernels._screens import Bounds, Encoded, Screen

_FEW_CELLS = 100_000


def nearest(
    screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, out: HostArray
) -> bool:
    _label(screen, rows, centers, bounds, screen.exact, out)
    return screen.exact or settle_few(rows.rows, centers.rows, out)


def best_scoring(screen: Screen, rows: Encoded, centers: Encoded) -> HostArray:
    """A guess at each row's nearest centre."""
    out, bounds = np.empty(len(rows.rows), np.int32), screen.bounds(rows, centers.error)
    _label(screen, rows, centers, bounds, True, out)
    return np.maximum(out, 0)


def _label(
    screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, trusted: bool, out: HostArray
) -> None:
    worst, tail = worst_score(rows.values.dtype), np.empty(rows.values.shape[2], np.int32)
    loose = rows.loose, centers.loose, bool(centers.loose.any())
    operands = rows_of(centers), len(centers.rows), rows_of(rows)
    _nearest(compiled(screen.metric), *operands, worst, trusted, tuple(bounds), loose, tail, out)


def settle_few(rows: Rows, centers: Rows, labels: HostArray) -> bool:
    """Measure the undecided rows, if they are too few to repay another screen. Returns whether all
    rows then have labels."""
    (undecided,), k = (labels < 0).nonzero(), len(centers)
    few = len(undecided) * centers.values.size <= _FEW_CELLS
    if few and len(undecided):
        pairs = undecided.repeat(k), np.arange(len(undecided) * k) % k
        labels[undecided] = paired(rows, centers, *pairs).reshape(-1, k).argmin(axis=1)
    return few


@inline
def improved(so_far: Any, tile: Any, center: int, count: int) -> Any:
    """For each row of a panel: the first centre with the best score, that score, and the next."""
    label, best, second = so_far
    for r in range(ROWS):
        if center + r < count:
            label = where(tile[r] < best, center + r, label)
            second = minimum(second, maximum(best, tile[r]))
            best = minimum(best, tile[r])
    return label, best, second


@inline
def two_best(metric: Any, centers: Any, count: int, rows: Any, panel: int, worst: float) -> Any:
    none = zeros_for(rows[0]) + worst
    found = to_int32(zeros_for(rows[0])), none, none
    for center in range(0, count, ROWS):
        found = improved(found, score_tile(metric, centers, center, rows, panel), center, count)
    return found


@inline
def is_loose(flags: HostArray, row: int, lanes: int) -> Any:
    return (flags[row // lanes] >> row % lanes) & 1 != 0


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
            unbounded = doubtful >> lane & 1 or is_loose(loose_centers, max(tail[lane], 0), lanes)
            out[first + lane] = -1 if unbounded else tail[lane]
