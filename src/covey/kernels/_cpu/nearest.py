"""The nearest-centre reducer. Each lane follows one row's two best scores, without a branch."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.bounds import greatest_length, greatest_score, least_length
from covey.kernels._cpu.contenders import definition, first_credit, nearest_listed, pairs_per_row
from covey.kernels._cpu.encode import aligned, rows_of
from covey.kernels._cpu.jit import helper, inline, kernel
from covey.kernels._cpu.lanes import ROWS, bits, lanes_in, lowest_bit, store, to_int32, zeros_for
from covey.kernels._cpu.tiles import PAIRS, compiled, score_tile, worst_score
from covey.kernels._cpu.vectors import maximum, minimum, where
from covey.kernels._screens import Bounds, Encoded, Screen

_MOST_KEPT = 4096  # centres whose scores are noted, for a panel that has close calls
_WIDE = 24  # columns, from which noting them costs less than scoring such panels again


def nearest(
    screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, out: HostArray
) -> bool:
    return _label(*labelling(screen, rows, centers, bounds), out)


def best_scoring(screen: Screen, rows: Encoded, centers: Encoded) -> HostArray:
    """A guess at each row's nearest centre."""
    out, trusting = np.empty(len(rows.rows), np.int32), Bounds(1.0, 0.0, 0.0, 0.0, 1.0, 1.0)
    nearest(screen, rows, centers, trusting, out)
    return np.maximum(out, 0)


def labelling(
    screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, leave_open: bool = True
) -> tuple[Any, Any]:
    """One thread's first two arguments of `label_panels`."""
    k, lanes, dtype = len(centers.rows), rows.values.shape[2], rows.values.dtype
    scores = aligned((k + ROWS if k <= _MOST_KEPT and not screen.exact else 0, lanes), dtype)
    operands = compiled(screen.metric), rows_of(centers), k, rows_of(rows)
    scoring = *operands, worst_score(dtype), np.empty(lanes, np.int32), scores
    if screen.exact:
        return scoring, None
    loose, exact = (rows.loose, centers.loose), definition(rows.rows, centers.rows)
    credit = first_credit(rows.rows) if leave_open else np.inf
    return scoring, (tuple(bounds), loose, exact, np.empty(lanes), credit, pairs_per_row(k))


@inline
def improved(so_far: Any, tile: Any, center: int, count: int) -> Any:
    """For each row of a panel: the first centre with the best score, that score, and the next."""
    label, best, second = so_far
    for r in range(len(tile)):
        if center + r < count:
            label = where(tile[r] < best, center + r, label)
            second = minimum(second, maximum(best, tile[r]))
            best = minimum(best, tile[r])
    return label, best, second


@inline
def two_best(
    metric: Any, centers: Any, count: int, rows: Any, panel: int, worst: float, noting: Any = None
) -> Any:
    """`noting` is whether to write each centre's scores, and where."""
    none = zeros_for(rows[0]) + worst
    found = to_int32(zeros_for(rows[0])), none, none
    for center in range(0, count, ROWS):
        tile = score_tile(metric, centers, center, rows, panel)
        if noting is not None:  # noqa: SIM102 - Numba prunes only a plain test
            if noting[0]:
                for r in range(ROWS):
                    store(noting[1], (center + r) * noting[1].shape[1], tile[r])
        found = improved(found, tile, center, count)
    return found


@inline
def is_loose(flags: HostArray, row: int, lanes: int) -> Any:
    return (flags[row // lanes] >> row % lanes) & 1 != 0


@inline
def if_certain(label: Any, best: Any, second: Any, bounds: Any) -> Any:
    return where(greatest_length(best, bounds) < least_length(second, bounds), label, -1)


@kernel
def _label(scoring: Any, doubts: Any, out: HostArray) -> bool:
    return label_panels(scoring, doubts, np.int64(0), out)[0]


@helper
def label_panels(scoring: Any, doubts: Any, start: int, out: HostArray) -> tuple[bool, int]:
    """The rows from `start` on, which is the first of a panel. Under a screen there are
    `doubts`. Returns whether all got labels, and for how many rows a finer screen would have taken
    as long as the close calls did."""
    metric, centers, count, rows, worst, tail, scores = scoring
    lanes, first, spent, settled = lanes_in(rows[0]), 0, 0.0, True
    can_note = len(scores) > 0
    always = noting = can_note & (rows[0].shape[1] * 2 >= _WIDE)
    panel, each = start // lanes, 1.0
    if doubts is not None:
        bounds, (loose_rows, loose_centers), exact, reaches, credit, each = doubts
        any_loose_center = False
        for flags in loose_centers:
            any_loose_center |= flags != 0
    while first < out.size:
        label, best, second = two_best(metric, centers, count, rows, panel, worst, (noting, scores))
        size = min(lanes, out.size - first)
        if size == lanes:
            store(out, first, label)
        else:
            store(tail, 0, label)
            for lane in range(size):
                out[first + lane] = tail[lane]
        if doubts is not None:
            reach, unbounded = greatest_length(best, bounds), loose_rows[panel]
            for lane in range(size if any_loose_center else 0):
                unbounded |= is_loose(loose_centers, out[first + lane], lanes) << lane
            close = (~bits(reach < least_length(second, bounds)) | unbounded) & ((1 << size) - 1)
            if close:
                affordable = spent <= credit + each * first * can_note
                if affordable & can_note & (not noting) & (close != unbounded):
                    noting = True
                    continue
                store(reaches, 0, reach)
                while close:
                    lane, close, winner = lowest_bit(close), close & (close - 1), -1
                    if affordable:
                        known = noting & (unbounded >> lane & 1 == 0)
                        limit = greatest_score(reaches[lane], bounds) if known else np.inf
                        found = _list_contenders(scores[:, lane], limit, count, exact[3][1])
                        winner = nearest_listed(exact, start + first + lane, found)
                        spent += found + PAIRS
                    out[first + lane] = winner
                settled &= affordable
            else:
                noting = always
        first, panel = first + lanes, panel + 1
    return settled, int(spent / each)


@helper
def _list_contenders(scores: HostArray, limit: float, count: int, out: HostArray) -> int:
    """With no `limit`, the scores are not read."""
    found = 0
    for center in range(count):
        out[np.uint64(found)] = center
        found += limit == np.inf or scores[center] <= limit
    return found
