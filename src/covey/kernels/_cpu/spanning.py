"""The bookkeeping between the searches of Boruvka's method. See `Tier.frontier`.

A walk for a few neighbours costs little more than one for the nearest, and answers most questions
of the first rounds. So each point starts with such a list, and later answers take its last place.
A point moves along its list only while it could still have its component's shortest edge.

In late rounds most points lie deep inside their components. One in a run of them then finds its
nearest foreign point, and the triangle inequality rules out the others, often for good.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks, even_blocks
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

_LIST, _SHORT_LIST = 9, 7  # a point's own place included. The second is for up to three axes
_SURELY_BELOW = 1 - 1e-9
_RUN, _LEAST_RUNS = 64, 8  # points for each that is sounded; and runs for each component


class _Frontier:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.count = count = len(tree)
        length = _SHORT_LIST if 0 < tree.axes <= 3 else _LIST
        length = min(count, max(2, rows_within_budget(tree.rows.place, 16 * count, length)))
        if tree.axes or tree.rows.metric.precomputed:
            distances, others = walk_nearest(tree, tree.own(), length, np.full(1, np.inf), None)
        else:  # with no boxes to guide it, a walk would measure many more pairs
            distances, others = neighbors(tree.rows, Screened(tree.rows), length, np.float64)
        positions = tree.positions  # made once, before the threads need them
        parallel_map(
            lambda part: np.copyto(others[part], positions.take(others[part])),
            blocks(count, 1 << 13),
            workers(200 * count),
        )
        self.labels, self._listed = np.arange(count), np.empty(count, np.int64)
        # Per point: how far along its list it is, and that entry; -1 and a lower bound past the
        # end. It starts before the list, at itself.
        self._lists = distances, others, np.zeros(count, np.int8)
        self._nearest = np.arange(count), np.zeros(count)

    def questions(self) -> tuple[HostArray, HostArray]:
        tree, threads = self._tree, workers(150 * len(self.labels))
        # Per component: the point with the shortest edge out that is known, and its length.
        self._best = np.full(self.count, -1), np.full(self.count, np.inf)

        def survey(part: slice) -> HostArray:
            listed = self._listed[part]
            return listed[: _survey(self._state, self._lists, part.start, listed)]

        parts = parallel_map(survey, even_blocks(len(tree), 1 << 17, threads), threads)
        asking = np.concatenate(parts)
        count = _still_asking(self._state, asking)
        many = count > _RUN * _LEAST_RUNS * self.count
        if many and tree.rows.metric.norm and 0 < tree.axes <= FEW_AXES:
            self._sound(asking[: count - count % _RUN])
            count = _still_asking(self._state, asking[:count])
        return asking[:count], self._best[1]

    @property
    def _state(self) -> tuple[HostArray, ...]:
        return self.labels, self._tree.ids, *self._nearest, *self._best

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
        _learn(self._state, self._tree.positions, asked, *found, caps)

    def join(self, caps: HostArray) -> tuple[HostArray, HostArray, HostArray]:
        ends, lengths = np.empty((2, self.count), np.int64), np.empty(self.count)
        labels = np.empty_like(self.labels)  # anew, as `Tree.label_ranges` needs
        taken = _join(self._state, labels, ends, lengths)
        self.labels, self.count = labels, self.count - taken
        return ends[0, :taken], ends[1, :taken], lengths[:taken]


frontier = _Frontier


@inline
def _ends(state: Any, point: Any) -> tuple[int, int]:
    _, ids, targets, _, _, _ = state
    one, two = ids[point], ids[np.uint64(targets[point])]
    return min(one, two), max(one, two)


@inline
def _offer(state: Any, point: Any) -> None:
    """The point's edge, to its component."""
    labels, _, _, reach, chosen, caps = state
    label = np.uint64(labels[point])
    rival = np.uint64(chosen[label])
    if (
        chosen[label] < 0
        or reach[point] < reach[rival]
        or (reach[point] == reach[rival] and _ends(state, point) < _ends(state, rival))
    ):
        chosen[label], caps[label] = point, min(caps[label], reach[point])


@kernel
def _survey(state: Any, lists: Any, start: int, listed: HostArray) -> Any:
    """Lists those of some points that are within their cap so far. Threads lower the caps without
    a lock: whichever write wins is a true distance, so no point that matters is left out."""
    (labels, _, targets, reach, _, caps), (distances, others, cursors) = state, lists
    count = np.uint64(0)
    for point in range(np.uint64(start), np.uint64(start + listed.size)):
        label = labels[point]
        cap, target, length = caps[np.uint64(label)], targets[point], reach[point]
        if (target >= 0) & (length <= cap):
            cursor = cursors[point]
            while target >= 0 and length <= cap and labels[np.uint64(target)] == label:
                if cursor == others.shape[1]:
                    target = -1
                else:
                    target = others[point, np.uint64(cursor)]
                    length, cursor = distances[point, np.uint64(cursor)], cursor + 1
            targets[point], reach[point], cursors[point] = target, length, cursor
            caps[np.uint64(label)] = length if (target >= 0) & (length < cap) else cap
        listed[count] = point
        count += np.uint64(length <= cap)
    return np.int64(count)


@kernel
def _still_asking(state: Any, listed: HostArray) -> Any:
    """Offers the edges of the `listed` points, and keeps the others that may have a shorter one."""
    (labels, _, targets, reach, _, caps), count = state, np.uint64(0)
    for slot in range(np.uint64(listed.size)):
        listed[count] = point = np.uint64(listed[slot])
        if reach[point] <= caps[np.uint64(labels[point])]:
            if targets[point] < 0:
                count += np.uint64(1)
            else:
                _offer(state, point)
    return np.int64(count)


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
    state: Any,
    positions: HostArray,
    asked: HostArray,
    distances: HostArray,
    ids: HostArray,
    caps: HostArray,
) -> None:
    labels, _, targets, reach, _, _ = state
    for i, point in enumerate(asked):
        if ids[i] >= 0:
            targets[point], reach[point] = positions[ids[i]], distances[i]
            _offer(state, np.uint64(point))
        else:
            reach[point] = max(reach[point], caps[labels[point]])


@kernel
def _join(state: Any, new_labels: HostArray, ends: HostArray, lengths: HostArray) -> Any:
    """Each component hangs from the one that it chose. Of two that chose each other, and so the
    same edge, the lower is a root."""
    (labels, _, targets, reach, chosen, _), taken, roots = state, np.uint64(0), 0
    parents = new_labels[: chosen.size]  # until the last step
    for label in range(chosen.size):
        parents[label] = labels[np.uint64(targets[np.uint64(chosen[label])])]
    for label in range(chosen.size):
        point, parent = np.uint64(chosen[label]), parents[label]
        root = (parents[np.uint64(parent)] == label) & (label < parent)
        ends[0, taken], ends[1, taken] = _ends(state, point)
        lengths[taken], taken = reach[point], taken + np.uint64(not root)
        parents[label], chosen[label], roots = label if root else parent, roots, roots + root
    for label in range(chosen.size):
        chosen[label] = chosen[np.uint64(find(parents, label))]
    for member in range(labels.size):
        new_labels[member] = chosen[np.uint64(labels[member])]
    return np.int64(taken)
