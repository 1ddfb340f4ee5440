"""Linkages between centroids, and others on few rows, one merge at a time.

Under centroid and median linkage, a merged centroid can be nearer to a third than either part was,
so merges cannot run in rounds: each takes the closest pair there is. Every cluster notes its
nearest when it is made. Of any two, the later has then seen the earlier, so the closest pair is
always noted. A note about a cluster that has since merged is a lower bound, and is renewed when it
comes up (Müllner 2011). Each step depends on the last, so they run on the host.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HOST, HostArray, blocks, to_host
from covey._backend.progress import report
from covey.cluster._dendrogram import Merges
from covey.kernels import Rows, Screened, distance_matrix, merging_centroids, neighbors

ON_CENTROIDS = ("ward", "centroid", "median")
SIDES_ALIKE = ("weighted", "median")  # the others weigh the two sides of a merge by their sizes
_FEW_ROWS, _MOST_TABLED, _LONG_ROW = 2000, 3000, 16
_WORK_AT_ONCE = 1 << 28


def worth_a_matrix(centroids: Rows) -> bool:
    """Whether rows are so long that their distances are better kept than measured again and again,
    and so few that this takes no more than a fixed multiple of their own memory."""
    columns = centroids.columns
    most = min(32 * columns, _FEW_ROWS)
    if centroids.place is HOST:  # where rounds on very long rows are slow
        most = max(most, min(8 * columns, _MOST_TABLED))
    return columns >= _LONG_ROW and len(centroids) <= most


def merge_closest(centroids: Rows, sizes: HostArray, method: str, chained: bool = False) -> Merges:
    """Heights are squared. Ward's merges may be `chained`, and are then not in order of height."""
    n = len(centroids)
    bounds, others = np.zeros(n), np.full(n, -1)  # notes that are all to be renewed
    if n > _FEW_ROWS and method != "ward":
        found = neighbors(
            centroids, Screened(centroids), 1, centroids.xp.float64, exclude_self=True
        )
        bounds, others = (to_host(table)[:, 0] for table in found)
    tabled = worth_a_matrix(centroids)
    values = (
        distance_matrix(centroids, centroids, centroids.xp.float64) if tabled else centroids.values
    )
    clusters = merging_centroids(to_host(values), tabled, sizes, bounds, others, chained)
    return _merged(clusters, centroids, method, rising=method == "ward" and not chained)


def merge_by_matrix(rows: Rows, sizes: HostArray, method: str) -> Merges:
    """Complete, average or weighted linkage."""
    n, table = len(rows), to_host(distance_matrix(rows, rows.as_points(), rows.xp.float64))
    clusters = merging_centroids(table, True, sizes, np.zeros(n), np.full(n, -1))
    return _merged(clusters, rows, method, rising=True)


def _merged(clusters: Any, rows: Rows, method: str, rising: bool) -> Merges:
    """`rising` heights would fall only by rounding."""
    n = len(rows)
    for steps in blocks(n - 1, _WORK_AT_ONCE // (n * rows.columns)):
        report("Merging clusters", steps.start, n - 1)
        clusters.merge(
            steps,
            by_size=method not in SIDES_ALIKE,
            ward=method == "ward",
            on_centroids=method in ON_CENTROIDS,
            farthest=method == "complete",
        )
    first, second, heights = clusters.merges.T
    heights = np.maximum.accumulate(heights) if rising else heights
    return Merges(first.astype(np.int64), second.astype(np.int64), heights)
