"""DIANA (Kaufman and Rousseeuw 1990, chapter 6): split every cluster, down to single rows.

The row farthest from the rest starts a splinter group. Then, one at a time, the row that most
prefers the splinter group, by mean distance, joins it. A split's height is the cluster's diameter.
Time is quadratic if splits are even, and up to cubic if each sheds one row.
"""

from collections.abc import Callable

import numpy as np

from covey._backend.arrays import HostArray, to_host
from covey._backend.memory import budget, rows_within_budget
from covey._backend.progress import report
from covey.cluster._dendrogram import Merges, merges_within
from covey.kernels import TIE, Rows, Swaps, diameter, distance_matrix, first_best

# Moves are sequential, so up to this size a cluster's matrix is brought to the host once.
_HOST_ROWS = 1024
_LINES_KEPT = 64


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
            room = max(budget(rows.place), 1 << 17)
            if len(members) <= _HOST_ROWS and 32 * len(members) ** 2 <= room:
                matrix = to_host(distance_matrix(cluster, cluster.as_points(), rows.xp.float64))
        last_height[members] = height = diameter(cluster) if matrix is None else float(matrix.max())
        if height == 0:
            copies[members] = members[0]
            continue
        if matrix is None:
            leaves = _splinter(Swaps(cluster).distance_sums(), _Lines(cluster))
        else:
            leaves = _splinter(matrix.sum(axis=0), lambda row, _, matrix=matrix: matrix[row])
        splits.append((members[leaves][0], members[~leaves][0], height))
        for side in (leaves, ~leaves):
            waiting.append((members[side], None if matrix is None else matrix[side][:, side]))
    first, second, heights = np.array(splits[::-1]).reshape(-1, 3).T
    merges = Merges(first.astype(np.int64), second.astype(np.int64), heights).by_height()
    coefficient = float(1 - last_height.mean() / heights.max()) if len(splits) else 0.0
    return Merges.join(merges_within(copies), merges), coefficient


class _Lines:
    """Rows' distances to all of a cluster. Many lines take little longer than one, so those of the
    rows that seem likely to move next are measured along with one that is needed."""

    def __init__(self, cluster: Rows) -> None:
        self._cluster, self._points = cluster, cluster.as_points()
        self._room = rows_within_budget(cluster.place, 32 * len(cluster), _LINES_KEPT)
        self._kept = dict[int, HostArray]()

    def __call__(self, row: int, preference: HostArray) -> HostArray:
        if row not in self._kept:
            likely = [row, *np.argsort(-preference)[: self._room - 1].tolist()]
            kept = {other: self._kept[other] for other in likely if other in self._kept}
            new = [other for other in dict.fromkeys(likely) if other not in kept]
            some = self._cluster[np.array(new)]
            lines = to_host(distance_matrix(some, self._points, some.xp.float64))
            self._kept = kept | {other: line.copy() for other, line in zip(new, lines, strict=True)}
        return self._kept.pop(row)


def _splinter(sums: HostArray, line_of: Callable[..., HostArray]) -> HostArray:
    """Which rows leave, given each row's total distance to all."""
    count, scale = len(sums), sums.max()
    leaves, to_splinter, sums = np.zeros(count, bool), np.zeros(count), sums.copy()
    mover = first_best(preference := sums, scale)
    for moved in range(1, count):
        leaves[mover], sums[mover] = True, -np.inf
        if moved == count - 1:
            break
        to_splinter += line_of(mover, preference)
        preference = sums - to_splinter * ((count - 1) / moved)  # times the others that stay
        margin = scale / count * (count - moved - 1)
        mover = first_best(preference, margin)
        if preference[mover] <= TIE * margin:
            break
    return leaves
