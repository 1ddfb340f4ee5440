"""The bookkeeping between the searches of Boruvka's method. See `Tier.frontier`.

A walk for a few neighbours costs little more than one for the nearest, and answers most questions
of the first rounds. So each point starts with such a list, and later answers take its last place.

In late rounds most points lie deep inside their components. One in a run of them then finds its
nearest foreign point, and the triangle inequality rules out the others, often for good.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.memory import rows_within_budget
from covey._backend.threads import parallel_map
from covey.kernels._cpu.forest import find
from covey.kernels._cpu.jit import inline, kernel
from covey.kernels._cpu.pairs import paired
from covey.kernels._cpu.walks import walk_nearest
from covey.kernels._cpu.work import workers
from covey.kernels._encoding import Screened
from covey.kernels._knn import neighbors
from covey.kernels._tree import FEW_AXES, Tree

_LIST = 9  # a point's own place included
_SURELY_BELOW = 1 - 1e-9
_RUN, _LEAST_RUNS = 64, 8  # points for each that is sounded; and runs for each component


class _Frontier:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.count = count = len(tree)
        length = min(count, max(2, rows_within_budget(tree.rows.place, 16 * count, _LIST)))
        if tree.axes or tree.rows.metric.precomputed:
            distances, others = walk_nearest(tree, tree.own(), length, np.full(1, np.inf), None)
        else:  # with no boxes to guide it, a walk would measure many more pairs
            distances, others = neighbors(tree.rows, Screened(tree.rows), length, np.float64)
        positions = tree.positions  # made once, before the threads need them
        self._parts, self._threads = list(blocks(count, 1 << 16)), workers(16 * count)
        parallel_map(
            lambda part: np.copyto(others[part], positions.take(others[part])),
            self._parts,
            self._threads,
        )
        self.labels = np.arange(count)
        # Per point: how far along its list it is, and that entry; -1 and a lower bound past the
        # end.
        self._lists = distances, others, np.zeros(count, np.uint8)
        self._nearest = self._lists[1][:, 0].copy(), distances[:, 0].copy()

    def questions(self) -> tuple[HostArray, HostArray]:
        state = self.labels, self._lists, self._nearest
        parallel_map(
            lambda part: _advance(*state, part.start, part.stop), self._parts, self._threads
        )
        caps, asking = np.full(self.count, np.inf), np.empty(len(self.labels) + 1, np.int64)
        count, tree = _ask(self.labels, self._nearest, caps, asking), self._tree
        many = count > _RUN * _LEAST_RUNS * self.count
        if many and tree.rows.metric.norm and 0 < tree.axes <= FEW_AXES:
            self._sound(asking[: count - count % _RUN])
            count = _ask(self.labels, self._nearest, caps, asking)
        return asking[:count], caps

    def _sound(self, asking: HostArray) -> None:
        tree, middles = self._tree, asking[_RUN // 2 :: _RUN].copy()
        caps = np.full(self.count, np.inf)
        queries = tree.own(middles)._replace(labels=self.labels[middles])
        depths, ids = (found[:, 0] for found in walk_nearest(tree, queries, 1, caps, self.labels))
        gaps = paired(tree.rows, tree.points, asking, middles.repeat(_RUN))
        rule = tree.geometry.power == 2, tree.geometry.slack
        _deepen(self.labels, self._nearest[1], asking, depths.copy(), gaps, rule)
        self.learn(middles, depths, ids, caps)

    def learn(
        self, asked: HostArray, distances: HostArray, ids: HostArray, caps: HostArray
    ) -> None:
        found = np.ascontiguousarray(distances), np.ascontiguousarray(ids)
        _learn(self.labels, self._tree.positions, self._nearest, asked, *found, caps)

    def join(self, caps: HostArray) -> tuple[HostArray, HostArray, HostArray]:
        ends, lengths = np.empty((2, self.count), np.int64), np.empty(self.count)
        scratch = np.full(self.count, -1), np.arange(self.count)
        taken = _join(self.labels, self._tree.ids, self._nearest, caps, *scratch, ends, lengths)
        self.count -= taken
        return ends[0, :taken], ends[1, :taken], lengths[:taken]


frontier = _Frontier


@kernel
def _advance(labels: HostArray, lists: Any, nearest: Any, start: int, stop: int) -> None:
    (distances, others, cursors), (targets, reach) = lists, nearest
    last = others.shape[1] - 1
    for point in range(start, stop):
        while targets[point] >= 0 and labels[targets[point]] == labels[point]:
            if cursors[point] == last:
                targets[point] = -1
            else:
                cursors[point] += 1
                targets[point], reach[point] = (
                    others[point, cursors[point]],
                    distances[point, cursors[point]],
                )


@kernel
def _ask(labels: HostArray, nearest: Any, caps: HostArray, asking: HostArray) -> int:
    (targets, reach), count = nearest, 0
    for point in range(labels.size):
        if targets[point] >= 0 and reach[point] < caps[np.uint64(labels[point])]:
            caps[np.uint64(labels[point])] = reach[point]
    for point in range(labels.size):
        asking[count] = point
        count += (targets[point] < 0) & (reach[point] <= caps[np.uint64(labels[point])])
    return count


@kernel
def _deepen(
    labels: HostArray,
    reach: HostArray,
    asking: HostArray,
    depths: HostArray,
    gaps: HostArray,
    rule: Any,
) -> None:
    """Raise each point's lower bound to the depth of its run's middle, less its gap from that."""
    squared, slack = rule
    for slot, point in enumerate(asking):
        depth, gap = depths[slot // _RUN], gaps[slot]
        if squared:
            depth, gap = np.sqrt(depth), np.sqrt(gap)
        least = max(depth * _SURELY_BELOW - gap - 4 * slack, 0.0)
        if labels[point] == labels[asking[slot // _RUN * _RUN + _RUN // 2]]:
            reach[point] = max(reach[point], least * least if squared else least)


@kernel
def _learn(
    labels: HostArray,
    positions: HostArray,
    nearest: Any,
    asked: HostArray,
    distances: HostArray,
    ids: HostArray,
    caps: HostArray,
) -> None:
    targets, reach = nearest
    for i, point in enumerate(asked):
        if ids[i] >= 0:
            targets[point], reach[point] = positions[ids[i]], distances[i]
        else:
            reach[point] = max(reach[point], caps[labels[point]])


@inline
def _ends(ids: HostArray, targets: HostArray, point: int) -> tuple[int, int]:
    return min(ids[point], ids[targets[point]]), max(ids[point], ids[targets[point]])


@kernel
def _join(
    labels: HostArray,
    ids: HostArray,
    nearest: Any,
    caps: HostArray,
    chosen: HostArray,
    parents: HostArray,
    ends: HostArray,
    lengths: HostArray,
) -> int:
    (targets, reach), taken, count = nearest, 0, 0
    for point in range(labels.size):
        label = labels[point]
        shortest = reach[point] == caps[label] and targets[point] >= 0
        if shortest and (
            chosen[label] < 0 or _ends(ids, targets, point) < _ends(ids, targets, chosen[label])
        ):
            chosen[label] = point
    for label, point in enumerate(chosen):
        one, two = find(parents, label), find(parents, labels[targets[point]])
        if one != two:  # or both components chose this edge
            parents[max(one, two)] = min(one, two)
            ends[0, taken], ends[1, taken] = _ends(ids, targets, point)
            lengths[taken], taken = reach[point], taken + 1
    for label in range(chosen.size):  # parents are lower than their children
        chosen[label] = count if parents[label] == label else chosen[parents[label]]
        count += parents[label] == label
    for point in range(labels.size):
        labels[point] = chosen[np.uint64(labels[point])]
    return taken
