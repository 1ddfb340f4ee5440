"""DIANA (Kaufman and Rousseeuw 1990, chapter 6): split every cluster, down to single rows.

The row farthest from the rest starts a splinter group. Then, one at a time, the row that most
prefers the splinter group, by mean distance, joins it. A split's height is the cluster's diameter.
Time is quadratic if splits are even, and up to cubic if each sheds one row.
"""

from collections.abc import Callable

import numpy as np

from covey._backend.arrays import HostArray, to_host
from covey._backend.memory import budget
from covey._backend.progress import report
from covey.cluster._dendrogram import Merges, merges_within
from covey.kernels import TIE, Rows, Swaps, diameter, distance_matrix, distances_to, first_best

# Moves are sequential, so up to this size a cluster's matrix is brought to the host once.
_HOST_ROWS = 1024


def diana(rows: Rows) -> tuple[Merges, float]:
    """The splits, as merges from the last to the first; and the divisive coefficient."""
    splits: list[tuple[int, int, float]] = []
    copies, last_height = np.arange(len(rows)), np.zeros(len(rows))
    waiting: list[tuple[HostArray, HostArray | None]] = [(np.arange(len(rows)), None)]
    while waiting:
        members, matrix = waiting.pop()
        if len(members) == 1:
            continue
        report("Splitting clusters", len(splits), len(rows) - 1)
        if matrix is None:
            cluster = rows.subset(members)
            points = cluster.as_points()
            if len(members) <= _HOST_ROWS and 32 * len(members) ** 2 <= max(
                budget(rows.place), 1 << 17
            ):
                matrix = to_host(distance_matrix(cluster, points, rows.xp.float64))
        last_height[members] = height = diameter(cluster) if matrix is None else float(matrix.max())
        if height == 0:
            copies[members] = members[0]
            continue
        if matrix is None:
            leaves = _splinter(
                Swaps(cluster).distance_sums(),
                lambda row, cluster=cluster, points=points: to_host(
                    distances_to(cluster, points[row : row + 1])
                ),
            )
        else:
            leaves = _splinter(matrix.sum(axis=0), matrix.__getitem__)
        splits.append((members[leaves][0], members[~leaves][0], height))
        for side in (leaves, ~leaves):
            waiting.append((members[side], None if matrix is None else matrix[side][:, side]))
    first, second, heights = np.array(splits[::-1]).reshape(-1, 3).T
    merges = Merges(first.astype(np.int64), second.astype(np.int64), heights).by_height()
    coefficient = float(1 - last_height.mean() / heights.max()) if len(splits) else 0.0
    return Merges.join(merges_within(copies), merges), coefficient


def _splinter(sums: HostArray, distances_from: Callable[..., HostArray]) -> HostArray:
    """Which rows leave, given each row's total distance to all."""
    count, scale = len(sums), sums.max()
    leaves, to_splinter, sums = np.zeros(count, bool), np.zeros(count), sums.copy()
    mover = first_best(sums, scale)
    for moved in range(1, count):
        leaves[mover], sums[mover] = True, -np.inf
        if moved == count - 1:
            break
        to_splinter += distances_from(mover)
        preference = (sums - to_splinter) / (count - moved - 1) - to_splinter / moved
        mover = first_best(preference, scale / count)
        if preference[mover] <= TIE * scale / count:
            break
    return leaves
