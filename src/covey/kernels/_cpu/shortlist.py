"""The top-k reducer: a heap per query, guarded by one vector comparison per tile."""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map
from covey.kernels._cpu.bounds import any_within
from covey.kernels._cpu.encode import panels_of, rows_of
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.lanes import ROWS, bits, load, lowest_bit, prefetch, store
from covey.kernels._cpu.tiles import compiled, score_tile, worst_score
from covey.kernels._cpu.work import workers
from covey.kernels._encoding import Encoding
from covey.kernels._screens import Encoded, Screen


def _scattering_step(count: int) -> int:
    """A step that visits each of `count` items once, far from the items just before.

    In sorted data, each point taken in order would beat all earlier ones and enter the heap.
    """
    step = max(1, round(count * 0.618))
    while math.gcd(step, count) > 1:
        step += 1
    return step


def shortlist(
    screen: Screen, queries: Encoded, points: Encoding, size: int
) -> tuple[HostArray, HostArray]:
    count, metric = len(queries.rows), compiled(screen.metric)
    dtype = np.float64 if screen.exact else queries.values.dtype
    worst = worst_score(dtype)

    def search(spans: list[slice]) -> tuple[HostArray, HostArray]:
        scores, limits = np.full((count, size), worst, dtype), np.full(count + ROWS, worst, dtype)
        limits[count:] = -worst  # for the padding of the last tile
        ids = np.full((count, size), len(points), np.int64)
        for span in spans:
            panels = panels_of(screen, points[span])
            step = _scattering_step(len(panels[0])) if count > 2 * ROWS else 1
            tile = np.empty((ROWS, panels[0].shape[2]), dtype)
            walk = span.start, span.stop, step
            _offer(metric, rows_of(queries), panels, walk, tile, limits, scores, ids)
        return ids, limits[:count]

    shares = shares_of(points, count)
    found = parallel_map(search, shares, len(shares))
    ids = np.sort(np.concatenate([ids for ids, _ in found], axis=1), axis=1)
    return ids, np.minimum.reduce([floor for _, floor in found]).astype(np.float64)


def shares_of(points: Encoding, queries: int) -> list[list[slice]]:
    """Threads that have no queries of their own each take some spans of the points."""
    work = (queries + 16) * len(points) * points.rows.columns / 8
    threads = min(len(points.spans), workers(work))
    return [points.spans[i::threads] for i in range(threads)]


def shortlist_bytes(points: Encoding, size: int) -> int:
    return 72 * size + 8 * points.rows.columns


@kernel
def _offer(
    metric: Any,
    queries: Any,
    points: Any,
    walk: tuple[int, int, int],
    spill: HostArray,
    limits: HostArray,
    scores: HostArray,
    ids: HostArray,
) -> None:
    (start, stop, step), (panels, columns, lanes) = walk, points[0].shape
    panel, cells = 0, columns * lanes
    for _ in range(panels):
        first = start + panel * lanes
        real = (1 << min(lanes, stop - first)) - 1
        following = panel + step - panels * (panel + step >= panels)
        for row in range(0, ids.shape[0], ROWS):
            # The processor cannot guess the next panel, so each tile asks for a line of it.
            prefetch(points[0], following * cells + min(row // ROWS * 16, cells - 1))
            tile = score_tile(metric, queries, row, points, panel)
            if not any_within(tile, limits, row):
                continue
            for r in range(ROWS):
                store(spill, r * lanes, tile[r])
            for query in range(row, min(row + ROWS, ids.shape[0])):
                found = load(spill, (query - row) * lanes, tile[0])
                # A tie with the worst entry wins only with a lower index.
                worst = limits[query]
                mask = real & bits(found <= worst if first < ids[query, 0] else found < worst)
                while mask:
                    lane = lowest_bit(mask)
                    mask &= mask - 1
                    _replace_worst(scores, ids, query, spill[query - row, lane], first + lane)
                    limits[query] = scores[query, 0]
        panel = following


@helper
def _replace_worst(scores: HostArray, ids: HostArray, heap: int, score: float, point: int) -> None:
    """Put a point into a max-heap on (score, index), unless it is worse than all that are there."""
    if score > scores[heap, 0] or (score == scores[heap, 0] and point > ids[heap, 0]):
        return
    size, slot, child = ids.shape[1], 0, 1
    while child < size:
        other = min(child + 1, size - 1)
        left, right = scores[heap, child], scores[heap, other]
        child += (right > left) | ((right == left) & (ids[heap, other] > ids[heap, child]))
        above = scores[heap, child]
        if above < score or (above == score and ids[heap, child] < point):
            break
        scores[heap, slot], ids[heap, slot] = above, ids[heap, child]
        slot, child = child, 2 * child + 1
    scores[heap, slot], ids[heap, slot] = score, point
