"""The nearest-centre reducer. Each lane follows one row's two best scores, without a branch."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.bounds import greatest_length, least_length
from covey.kernels._cpu.encode import rows_of
from covey.kernels._cpu.jit import frozen, helper, inline, kernel
from covey.kernels._cpu.lanes import ROWS, bits, load, packet_zeros, store, to_int32, zeros_for
from covey.kernels._cpu.tiles import (
    PAIRS,
    compiled,
    pair_distances,
    score_tile,
    stored,
    worst_score,
)
from covey.kernels._cpu.vectors import maximum, minimum, where
from covey.kernels._rows import Rows
from covey.kernels._screens import Bounds, Encoded, Screen
from covey.kernels._tree import PACKET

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
    if labels.min(initial=0) >= 0:
        return True
    k, exact = len(centers), (compiled(rows.metric), stored(rows), widened(centers))
    pairs, most = np.empty((2, k), np.int64), _FEW_CELLS // centers.values.size
    return _settle((*exact, pairs), labels, most, np.empty(k))


def widened(centers: Rows) -> tuple[HostArray, HostArray]:
    """`stored`, in float64. Centres are few, and one type for them is one kernel to compile."""
    values, extra = stored(centers)
    return frozen(values.astype(np.float64, copy=False)), extra


@kernel
def _settle(exact: Any, labels: HostArray, most: int, distances: HostArray) -> bool:
    undecided, pairs = 0, exact[3]
    for row in range(labels.size):
        undecided += labels[row] < 0
    if undecided > most:
        return False
    for start in range(0, labels.size, PACKET):
        whole = start + PACKET <= labels.size
        if whole and not bits(load(labels, start, packet_zeros()) < 0):
            continue
        for row in range(start, min(start + PACKET, labels.size)):
            if labels[row] < 0:
                for center in range(distances.size):
                    pairs[0, center], pairs[1, center] = row, center
                labels[row] = least_of_listed(exact, distances.size, distances)
    return True


@helper
def least_of_listed(exact: Any, count: int, out: HostArray) -> int:
    """Measure so many listed pairs, by the definition. Returns the position of the first least."""
    (metric, rows, centers, pairs), least = exact, 0
    for start in range(0, count, PAIRS):
        distances = pair_distances(metric, rows, pairs[0], centers, pairs[1], start, count)
        for i in range(PAIRS):
            if start + i < count:
                out[start + i] = distances[i]
                least = start + i if distances[i] < out[least] else least
    return least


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
