"""Each query's best points so far, in a heap that one vector comparison per tile guards.

The *heaps* are their scores, their points, and each one's worst score, which is its limit.
"""

from typing import Any

from covey._backend.arrays import HostArray
from covey.kernels._cpu.bounds import any_within
from covey.kernels._cpu.jit import helper, inline
from covey.kernels._cpu.lanes import ROWS, bits, load, lowest_bit, prefetch, store
from covey.kernels._cpu.tiles import tall_rows, tall_tile


@inline
def panel_after(panel: int, walk: Any, points: Any) -> int:
    """A `walk` is the range of the points' numbers, and the step from one panel to the next."""
    return panel + walk[2] - len(points[0]) * (panel + walk[2] >= len(points[0]))


@inline
def fetch_some(panels: HostArray, panel: int, row: int) -> None:
    """The processor cannot guess the next panel, so each tile asks for a line of it."""
    cells = panels.shape[1] * panels.shape[2]
    prefetch(panels, panel * cells + min(row // ROWS * 16, cells - 1))


@helper
def offer_panel(tiles: Any, walk: Any, panel: int, heaps: Any) -> None:
    (metric, queries, points, spill), (scores, ids, limits) = tiles, heaps
    lanes, following = points[0].shape[2], panel_after(panel, walk, points)
    first = walk[0] + panel * lanes
    real = (1 << min(lanes, walk[1] - first)) - 1
    for row in range(0, ids.shape[0], tall_rows(metric, points)):
        fetch_some(points[0], following, row)
        fetch_some(points[0], following, row + ROWS)
        tile = tall_tile(metric, queries, row, points, panel)
        if not any_within(tile, limits, row):
            continue
        for r in range(len(tile)):
            store(spill, r * lanes, tile[r])
        for query in range(row, min(row + len(tile), ids.shape[0])):
            found = load(spill, (query - row) * lanes, tile[0])
            # A tie with the worst entry wins only with a lower index.
            worst = limits[query]
            mask = real & bits(found <= worst if first < ids[query, 0] else found < worst)
            while mask:
                lane = lowest_bit(mask)
                mask &= mask - 1
                replace_worst(scores, ids, query, spill[query - row, lane], first + lane)
                limits[query] = scores[query, 0]


@helper
def replace_worst(scores: HostArray, ids: HostArray, heap: int, score: float, point: int) -> None:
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
