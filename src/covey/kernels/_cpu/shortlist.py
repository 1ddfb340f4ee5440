"""The top-k reducer."""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map
from covey.kernels._cpu.encode import panels_of, rows_of
from covey.kernels._cpu.heaps import offer_panel, panel_after
from covey.kernels._cpu.jit import kernel
from covey.kernels._cpu.lanes import ROWS, TALL
from covey.kernels._cpu.tiles import compiled, worst_score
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
    by_shadows = points.shadows and points.shadows.offerer(queries)

    def search(spans: list[slice]) -> tuple[HostArray, HostArray]:
        scores, limits = np.full((count, size), worst, dtype), np.full(count + TALL, worst, dtype)
        limits[count:] = -worst  # for the padding of the last tile
        ids = np.full((count, size), len(points), np.int64)
        for span in spans:
            panels = panels_of(screen, points[span])
            step = _scattering_step(len(panels[0])) if count > 2 * ROWS else 1
            tiles = metric, rows_of(queries), panels, np.empty((TALL, panels[0].shape[2]), dtype)
            (by_shadows or _offer)(tiles, (span.start, span.stop, step), (scores, ids, limits))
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
def _offer(tiles: Any, walk: tuple[int, int, int], heaps: Any) -> None:
    panel = np.int64(0)
    for _ in range(len(tiles[2][0])):
        offer_panel(tiles, walk, panel, heaps)
        panel = panel_after(panel, walk, tiles[2])
