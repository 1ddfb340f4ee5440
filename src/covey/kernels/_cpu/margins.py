"""Labelling the same rows again and again, for centres that move a little each time.

These are Elkan's (2003) bounds, kept for whole tiles so that the work stays in vectors. Rows and
centres are sorted so that neighbours lie together. A panel of rows and a *group* of centres have a
*margin*: the least by which any of those centres is farther from any of those rows than that row's
nearest centre is. By the triangle inequality it shrinks by no more than the two centres' moves.
While it is positive, the group is passed over.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.bounds import greatest_length, greatest_score, least_length
from covey.kernels._cpu.contenders import definition, first_credit, nearest_listed, pairs_per_row
from covey.kernels._cpu.encode import encode, rows_of, span_rows
from covey.kernels._cpu.jit import helper, inline, kernel
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    TALL,
    load,
    lowest_lane,
    store,
    to_int32,
    zeros_for,
)
from covey.kernels._cpu.nearest import best_scoring, if_certain, improved, is_loose
from covey.kernels._cpu.pairs import paired
from covey.kernels._cpu.tiles import PAIRS, compiled, tall_rows, tall_tile, worst_score
from covey.kernels._cpu.vectors import minimum
from covey.kernels._cpu.work import workers
from covey.kernels._rows import Rows
from covey.kernels._screens import Screen
from covey.kernels._sprinting import SPRINT_CENTERS

_LANES = PANEL_BYTES // 4
_LEAST_CENTERS, _LEAST_ROWS_EACH = SPRINT_CENTERS + 1, 4
_OVERHEAD = 600  # for each row, in column differences
_FAN = 8  # centres to a leader, and leaders to one of theirs
_SHRINK = 1 - 2.0**-22  # for the rounding of margins to float32


class Margins:
    """A call that fails leaves them unfit for another."""

    @staticmethod
    def bytes_for(screen: Screen, rows: Rows, centers: int) -> int | None:
        """The memory that they would take; None if they would not pay."""
        straight = rows.metric.name in ("euclidean", "sqeuclidean", "cosine")
        enough = _LEAST_CENTERS <= centers <= len(rows) // _LEAST_ROWS_EACH
        enough &= centers * (rows.columns + 8) >= 4 * _OVERHEAD
        row_bytes = rows.columns * screen.precision.value + 4 * _most_groups(rows) // _LANES + 16
        return len(rows) * row_bytes if straight and enough and not screen.exact else None

    def __init__(self, screen: Screen, rows: Rows, centers: Rows, labels: HostArray) -> None:
        """The `labels`, for these `centers`, serve only to sort the rows. Some may be -1."""
        self.screen, self._rows, count = screen, rows, len(centers)
        self._center_order = _neighbors_together(screen, centers)
        ranks = np.argsort(self._center_order).astype(np.min_scalar_type(count))
        order = np.argsort(ranks[labels], stable=True)
        self._group = TALL * -(-count // (TALL * _most_groups(rows)))
        self._earlier: Rows | None = None

        def part(span: slice) -> tuple[Any, ...]:
            encoded = encode(screen, rows[order[span]])._replace(rows=rows)  # not the copy
            margins = np.zeros((len(encoded.values), -(-count // self._group)), np.float32)
            return order[span], encoded, margins

        threads = workers(len(rows) * count * rows.columns / 8)
        spans = blocks(len(rows), span_rows(screen, rows, 4 * threads - 3))
        self._parts = parallel_map(part, spans, threads)

    def serve(self, screen: Screen, centers: Rows) -> bool:
        return screen is self.screen and len(centers) == len(self._center_order)

    def label(self, centers: Rows, threads: int, out: HostArray) -> float:
        """As `Tier.nearest`. Returns what it cost, as a share of scoring all pairs."""
        screen, in_order = self.screen, centers[self._center_order]
        encoded, drifts = encode(screen, in_order), self._drifts(in_order)
        metric, worst = compiled(screen.metric), worst_score(encoded.values.dtype)

        def follow(part: tuple[Any, ...]) -> int:
            numbers, rows, margins = part
            bounds = tuple(screen.bounds(rows, encoded.error))
            lows = np.empty((len(drifts), _LANES), rows.values.dtype)
            scratch = np.empty(len(drifts) + 1, np.int64), lows, np.empty((2, _LANES), np.int32)
            sides = (rows_of(rows), numbers), (rows_of(encoded), self._center_order)
            state, loose = (self._group, drifts, margins), (rows.loose, encoded.loose)
            credits = first_credit(centers), _LANES * pairs_per_row(len(centers))
            doubts = definition(self._rows, centers), np.empty(_LANES), *credits
            return _follow(metric, *sides, worst, bounds, loose, state, scratch, doubts, out)

        scored = sum(parallel_map(follow, self._parts, threads))
        share = scored / sum(margins.size for _, _, margins in self._parts)
        return share + _OVERHEAD / (len(centers) * (centers.columns + 8))

    def _drifts(self, centers: Rows) -> HostArray:
        """The most that a centre of each group has moved, in the screen's units."""
        earlier, self._earlier = self._earlier or centers, centers
        screen, own = self.screen, np.arange(len(centers))
        lengths = paired(earlier, centers, own, own) ** (1 / screen.power) * screen.unit
        return np.maximum.reduceat(lengths, own[:: self._group]) / _SHRINK + screen.noise


def _most_groups(rows: Rows) -> int:
    """Margins then take about half the memory that wide rows' encoding does."""
    return max(4 * rows.columns, 64)


def _neighbors_together(screen: Screen, centers: Rows) -> HostArray:
    """An order, by each centre's nearest among a few leaders, and so on upward."""
    if len(centers) <= _FAN:
        return np.arange(len(centers))
    leaders = centers[::_FAN]
    ranks = np.argsort(_neighbors_together(screen, leaders))
    nearest = best_scoring(screen, encode(screen, centers), encode(screen, leaders))
    return np.argsort(ranks[nearest], stable=True)


@inline
def _contending(margins: HostArray, drifts: HostArray, groups: HostArray) -> int:
    """Shrink a panel's margins, and list the groups that have none left. Its rows' nearest centres
    were among those that had none before."""
    own_drift, found = 0.0, 0
    for group in range(margins.size):
        own_drift = max(own_drift, drifts[group] if margins[group] <= 0 else 0.0)
    for group in range(margins.size):
        margins[group] = margins[group] * _SHRINK - (drifts[group] + own_drift)
        groups[np.uint64(found)] = group
        found += not margins[group] > 0
    return found


@kernel
def _follow(
    metric: Any,
    rows: Any,
    centers: Any,
    worst: float,
    bounds: Any,
    loose: Any,
    state: Any,
    scratch: Any,
    doubts: Any,
    out: HostArray,
) -> int:
    exact, reaches, credit, each = doubts
    (size, drifts, margins), (groups, lows, tail) = state, scratch
    (panels, numbers), (points, names), scored = rows, centers, 0
    none = zeros_for(lows) + worst
    for panel in range(margins.shape[0]):
        found = _contending(margins[panel], drifts, groups)
        best, scored = (to_int32(zeros_for(lows)), none, none), scored + found
        for slot in range(found):
            low, start = none, groups[slot] * size
            for center in range(start, min(start + size, names.size), tall_rows(metric, panels)):
                tile = tall_tile(metric, points, center, panels, panel)
                best = improved(best, tile, center, names.size)
                for r in range(len(tile)):
                    low = minimum(low, tile[r])
            store(lows, slot * _LANES, low)

        store(tail, 0, best[0])
        store(tail, _LANES, if_certain(best[0], best[1], best[2], bounds))
        reach, bounded = greatest_length(best[1], bounds), True
        store(reaches, 0, reach)
        credit += each
        for lane in range(min(_LANES, numbers.size - panel * _LANES)):
            winner, row = tail[0, lane], panel * _LANES + lane
            bounded &= not is_loose(loose[1], winner, _LANES)
            unbounded = is_loose(loose[0], row, _LANES) | is_loose(loose[1], winner, _LANES)
            label = names[winner]
            if unbounded | (tail[1, lane] < 0):
                label = -1
                if credit > 0:
                    limit = np.inf if unbounded else greatest_score(reaches[lane], bounds)
                    scored_groups = groups[:found], lows[:, lane], size
                    listed = _list_contenders(scored_groups, limit, names, exact[3][1])
                    label = nearest_listed(exact, numbers[row], listed)
                    credit -= listed + PAIRS
            out[numbers[row]] = label
        # A loose row's margins mean nothing, but nor is it ever labelled by them.
        for slot in range(found):
            gaps = least_length(load(lows, slot * _LANES, none), bounds) - reach
            margins[panel, groups[slot]] = lowest_lane(gaps) if bounded else 0.0
    return scored


@helper
def _list_contenders(scored: Any, limit: float, names: HostArray, out: HostArray) -> int:
    """The centres of each group whose best score is within the `limit`. With no limit, those of the
    groups that were passed over as well."""
    (groups, lows, size), listed = scored, 0
    if limit == np.inf:
        for center in range(names.size):
            out[center] = center
        return names.size
    for slot in range(groups.size):
        start = groups[slot] * size
        for center in range(start, min(start + size, names.size) if lows[slot] <= limit else 0):
            out[listed], listed = names[center], listed + 1
    return listed
