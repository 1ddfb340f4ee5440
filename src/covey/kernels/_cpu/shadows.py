"""Shortlists that look at the rows' shadows first. See `_shadows`.

A shadow is cast from the int16 row, onto axes that are in int16 too, and is rounded to the same
units. So two shadows are no farther apart than their rows are, but for that one rounding; and the
list is the very one that whole tiles would give.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map
from covey.kernels._cpu.encode import aligned, encode, rows_of, transpose
from covey.kernels._cpu.heaps import fetch_some, offer_panel, panel_after, replace_worst
from covey.kernels._cpu.jit import helper, inline, kernel
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    ROWS,
    bits,
    count_bits,
    lane_sum,
    load,
    lowest_bit,
    pack_halves,
    store,
    to_float64,
    to_int32,
    zeros_for,
)
from covey.kernels._cpu.tiles import compiled, score_tile, worst_score
from covey.kernels._cpu.vectors import paired_products, rint
from covey.kernels._cpu.work import workers
from covey.kernels._encoding import Encoding
from covey.kernels._rows import Rows
from covey.kernels._screens import BALL, Encoded, Precision, Screen

_LANES, _WORST = PANEL_BYTES // 4, worst_score(np.int32)
_LEAST_QUERIES = 48  # to repay turning each panel into rows
_ENTRY_TIME = 80  # in cycles, as are the next two


def _tile_time(columns: Any) -> Any:
    return 2 * columns + 22


def _pair_time(columns: int) -> float:
    return 20 + 1.6 * columns / _LANES


class Shadows:
    """Of an `encoding` under a product screen, on `axes` that come in fours, and are orthonormal to
    float32's accuracy."""

    def __init__(self, encoding: Encoding, axes: HostArray) -> None:
        (width, columns), metric = axes.shape, encoding.screen.metric
        frame = np.zeros(columns), np.full(columns, length := 0.999 * BALL)
        rounded = encode(Screen(Precision.PRODUCT, metric, *frame), Rows(axes, metric))
        self._axes, self._metric = (rounded.values, np.zeros_like(rounded.extra)), compiled(metric)
        # The rounded axes stretch no direction by more than this undoes.
        self._width, self._shrink = width, 1 / (1.001 * length + math.sqrt(width) * rounded.error)
        self._most_share = _tile_time(columns) / _pair_time(columns) / ROWS
        threads = workers(len(encoding) * columns * width / 4)
        cast = parallel_map(lambda span: self._cast(encoding[span]), encoding.spans, threads)
        self._of_spans = {span.start: own for span, own in zip(encoding.spans, cast, strict=True)}

    @staticmethod
    def relative_time(
        columns: int, widths: HostArray, survivors: HostArray, entering: float
    ) -> HostArray:
        """Beside whole tiles and no list, if shadows of these `widths` leave such shares of the
        pairs open, and a share of them enters a list."""
        pairs = ROWS * _LANES * (survivors * _pair_time(columns) + entering * _ENTRY_TIME)
        return (_tile_time(widths) + 10 + pairs) / _tile_time(columns)

    def _cast(self, rows: Encoded) -> tuple[HostArray, HostArray]:
        panels = aligned((len(rows.values), self._width // 2, _LANES), np.int32)
        shadows = panels, np.empty(len(panels) * _LANES, np.int32)
        _cast(self._metric, self._axes, self._shrink, rows_of(rows), shadows)
        return shadows

    def offerer(self, queries: Encoded) -> Callable[..., None] | None:
        """What takes the place of `shortlist`'s kernel for these queries, if they are enough."""
        if (count := len(queries.rows)) < _LEAST_QUERIES:
            return None
        (panels, steps, _), own = queries.values.shape, self._cast(queries)
        lines = aligned((panels * _LANES, _LANES * -(-steps // _LANES)), np.int32)
        lines[:, :steps] = queries.values.transpose(0, 2, 1).reshape(-1, steps)
        lines[:, steps:] = 0

        def offer(tiles: Any, walk: tuple[int, int, int], heaps: Any) -> None:
            shade = own, self._of_spans[walk[0]], np.full(count + ROWS, -_WORST, np.int32)
            pairs = lines, aligned((_LANES, lines.shape[1]), np.int32)
            waiting = np.empty(count * _LANES + ROWS, np.int64)
            _offer(tiles, walk, heaps, shade, pairs, waiting, int(self._most_share * count))

        return offer


@kernel
def _cast(metric: Any, axes: Any, shrink: float, rows: Any, shadows: Any) -> None:
    (panels, halves), zero = shadows, zeros_for(shadows[0])
    for panel in range(len(panels)):
        own, norm = load(rows[1], panel * _LANES, zero), to_float64(zero)
        for axis in range(0, 2 * panels.shape[1], ROWS):
            tile = score_tile(metric, axes, axis, rows, panel)
            for r in range(0, ROWS, 2):
                low = rint(to_float64(own - tile[r]) * shrink)
                high = rint(to_float64(own - tile[r + 1]) * shrink)
                cell = (panel * panels.shape[1] + (axis + r) // 2) * _LANES
                store(panels, cell, pack_halves(to_int32(low), to_int32(high)))
                norm = norm + (low * low + high * high)
        store(halves, panel * _LANES, norm * 0.5)


@inline
def _set_limit(shade: Any, limits: HostArray, query: int) -> None:
    """Rounding moves each of two shadows by up to a half along each axis."""
    length = math.sqrt(limits[query] + 2.0) + math.sqrt(shade[0][0].shape[1])
    shade[2][query] = min(length * length + 1, _WORST)


@kernel
def _offer(
    tiles: Any, walk: Any, heaps: Any, shade: Any, pairs: Any, waiting: HostArray, most: int
) -> None:
    """A panel that leaves over `most` pairs open is scored by whole tiles."""
    points, count, panel, stale = tiles[2], len(heaps[1]), np.int64(0), True
    for _ in range(len(points[0])):
        for query in range(count * stale):
            _set_limit(shade, heaps[2], query)
        found, open_pairs = _look(tiles, walk, shade, panel, count, waiting), 0
        for slot in range(np.uint64(found)):
            open_pairs += count_bits(waiting[slot] & 0xFFFFFFFF)
        stale = open_pairs > most
        if stale:
            offer_panel(tiles, walk, panel, heaps)
        elif found:
            transpose(points[0][panel], np.int64(0), pairs[1])
            _score(tiles, walk[0], panel, heaps, shade, pairs, waiting, found)
        panel = panel_after(panel, walk, points)


@helper
def _look(tiles: Any, walk: Any, shade: Any, panel: int, count: int, waiting: HostArray) -> Any:
    """Lists each query that has open pairs, above a bit for each of those. It takes no branch."""
    (queries, points, limits), found = shade, np.uint64(0)
    real = (1 << min(_LANES, walk[1] - walk[0] - panel * _LANES)) - 1
    following = panel_after(panel, walk, points)
    for row in range(0, count, ROWS):
        fetch_some(tiles[2][0], panel, row)
        fetch_some(points[0], following, row)
        tile = score_tile(tiles[0], queries, row, points, panel)
        for r in range(ROWS):
            mask = real & bits(tile[r] <= limits[np.uint64(row + r)])
            waiting[found] = (row + r) << 32 | mask
            found += np.uint64(mask != 0)
    return np.int64(found)


@helper
def _score(
    tiles: Any,
    start: int,
    panel: int,
    heaps: Any,
    shade: Any,
    pairs: Any,
    waiting: HostArray,
    found: int,
) -> None:
    """One pair of a query at a time. With more left, it queues again: a loop over those would end
    where the branch predictor does not expect."""
    (scores, ids, limits), (queries, points) = heaps, pairs
    zero, steps, slot = zeros_for(queries), queries.shape[1], 0
    while slot < found:
        entry, slot = waiting[np.uint64(slot)], slot + 1
        query, lane, rest = entry >> 32, lowest_bit(entry), entry & (entry - 1)
        waiting[np.uint64(found)], found, dots = rest, found + (rest & 0xFFFFFFFF != 0), zero
        for step in range(0, steps, _LANES):
            own = load(queries, query * steps + step, zero)
            dots = dots + paired_products(own, load(points, lane * steps + step, zero))
        point = panel * _LANES + lane
        score = tiles[1][1][np.uint64(query)] + tiles[2][1][np.uint64(point)] - lane_sum(dots)
        if score <= limits[np.uint64(query)]:
            replace_worst(scores, ids, query, score, start + point)
            limits[query] = scores[query, 0]
            _set_limit(shade, limits, query)
