"""The greatest distance between two rows.

Two rows are no farther apart than their distances from the mean add up to. So the outermost are
measured first, and most of the others need never be.
"""

import math

import numpy as np

from covey._backend.arrays import HOST, HostArray, blocks, to_host
from covey._backend.memory import rows_within_budget
from covey._backend.threads import parallel_map
from covey.kernels._means import group_means
from covey.kernels._pairwise import distance_matrix
from covey.kernels._prepare import bind, distances_to
from covey.kernels._rows import Rows
from covey.kernels._tiers import tier_for

_CALLS_TO_SORT = 8  # fewer pairs than take so long are simply measured
_FIRST_BAND = 32  # rows. Their distances give a first answer, which is mostly the last


def diameter(rows: Rows) -> float:
    points, tier, n, norm = rows.as_points(), tier_for(rows), len(rows), rows.metric.norm
    work = n * n * (points.columns + 8) / 2
    workers, tile = tier.workers(work), 512 * tier.BLOCK_QUERIES
    side = math.isqrt(rows_within_budget(rows.place, 8 * workers, tile))
    side = rows_within_budget(rows.place, 16 * workers * points.columns, side)
    order, reach, bands = None, np.full(n, math.inf), list(blocks(n, side))
    if norm and work > _CALLS_TO_SORT * tier.SMALL_WORK:
        order = np.argsort(-(reach := _reaches(rows)))
        reach, first = reach[order], min(_FIRST_BAND if rows.place is HOST else side, side, n)
        bands = [slice(0, first), *_blocks_between(first, n, side)]

    def greatest(tile: tuple[slice, slice]) -> float:
        down, across = tile if order is None else (order[span] for span in tile)
        return float(rows.xp.max(distance_matrix(rows[down], points[across], rows.xp.float64)))

    best = 0.0
    for band in bands:
        needed = best ** (1 / norm.power if norm else 1) - reach[band.start]
        stop = n - int(reach[::-1].searchsorted(needed))
        if stop <= band.start:
            break
        tiles = [(band, span) for span in _blocks_between(band.start, stop, side)]
        best = max(best, *parallel_map(greatest, tiles, workers))
    return best


def _blocks_between(start: int, stop: int, size: int) -> list[slice]:
    return [slice(start + part.start, start + part.stop) for part in blocks(stop - start, size)]


def _reaches(rows: Rows) -> HostArray:
    """At least each row's distance from the mean, in a form that obeys the triangle inequality."""
    metric, norm = rows.metric, rows.metric.norm
    assert norm is not None
    mean = group_means(rows, rows.place.full(len(rows), 0, rows.xp.int32), 1)
    with np.errstate(all="ignore"):
        lengths = to_host(distances_to(rows, bind(mean, metric))) ** (1 / norm.power)
    # On a sphere, rounding moves a row by a share of the radius, however near its neighbours are.
    slack = 1e-12 * metric.sphere_radius if metric.name in ("cosine", "haversine") else 1e-150
    return np.nan_to_num(lengths * (1 + 1e-9) + slack, nan=math.inf, posinf=math.inf)
