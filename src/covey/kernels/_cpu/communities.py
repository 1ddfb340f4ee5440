"""The three steps of Leiden's method (Traag, Waltman and van Eck 2019). Each move depends on the
last, so they run on the host whatever the device.

A node's *masses* are its outgoing and incoming strength, scaled so that the weight expected between
two sets is ``out[a] * in[b] + in[a] * out[b]``.
"""

from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import frozen, inline, kernel
from covey.kernels._cpu.lanes import prefetch

_MARGIN = 1e-12  # a move must gain this share of the node's weight, or rounding could cycle


class Level(NamedTuple):
    """An undirected graph in compressed rows, without loops."""

    starts: HostArray
    heads: HostArray
    weights: HostArray
    masses: HostArray  # (nodes, 2)

    @property
    def nodes(self) -> int:
        return len(self.masses)

    def _arrays(self) -> tuple[HostArray, ...]:
        return (
            frozen(self.starts),
            frozen(self.heads).view(np.uint32),
            frozen(self.weights),
            frozen(self.masses),
        )

    def _tally(self, records: HostArray | None = None) -> tuple[HostArray, HostArray]:
        sums = np.zeros(self.nodes) if records is None else records[:, 2]
        return sums, np.empty(self.nodes + 1, np.uint32)

    def _records(self, masses: HostArray) -> HostArray:
        """Each label's masses and two more numbers, side by side in one cache line."""
        records = np.zeros((self.nodes, 4))
        records[:, :2] = masses
        return records

    def _totals(self, labels: HostArray, count: int) -> HostArray:
        return np.column_stack([np.bincount(labels, own, count) for own in self.masses.T])

    def move(self, labels: HostArray, order: HostArray) -> None:
        """Move nodes to their best neighbouring community, in place, until none gains."""
        sizes = np.bincount(labels, minlength=self.nodes)
        free, queue = np.argsort(sizes > 0, stable=True), order.copy()
        totals = self._records(self._totals(labels, self.nodes))
        state = labels, totals, sizes, free, np.ones(self.nodes, bool)
        counters = np.array([0, self.nodes, self.nodes - np.count_nonzero(sizes)])
        arrays, tally = self._arrays(), self._tally(totals)
        while counters[1]:  # a bounded run at a time, so that Ctrl-C is heard
            _move(arrays, state, queue, counters, tally)

    def refine(self, labels: HostArray, order: HostArray) -> HostArray:
        """Well-connected parts of the communities, numbered from 0."""
        parts, totals = np.arange(self.nodes, dtype=np.uint32), self._records(self.masses)
        state = parts, totals, totals[:, 3], np.ones(self.nodes, bool)
        _refine(
            self._arrays(),
            labels,
            self._totals(labels, self.nodes),
            state,
            order,
            self._tally(totals),
        )
        return renumbered(parts)

    def merged(self, parts: HostArray) -> "Level":
        """One node for each part."""
        count = int(parts.max()) + 1
        ends, members = np.cumsum(np.bincount(parts)), np.empty(self.nodes, np.uint32)
        starts = np.zeros(count + 1, np.int64)
        heads = np.empty_like(self.heads)
        weights = np.empty(len(self.heads))
        _merge(self._arrays(), parts, ends, members, self._tally(), (starts, heads, weights))
        return Level(starts, heads[: starts[-1]], weights[: starts[-1]], self._totals(parts, count))


def renumbered(labels: HostArray) -> HostArray:
    return (np.cumsum(np.bincount(labels) > 0) - 1).astype(np.uint32)[labels]


@inline
def _expected(first: HostArray, one: int, second: HostArray, two: int) -> float:
    return first[one, 0] * second[two, 1] + first[one, 1] * second[two, 0]


@inline
def _add(tally: Any, count: Any, label: Any, weight: float) -> Any:
    """Returns how many labels are now listed."""
    sums, listed = tally
    listed[count], fresh = label, (sums[label] == 0) & (weight > 0)
    sums[label] += weight
    return count + np.uint64(fresh)


@inline
def _shift(totals: HostArray, label: int, masses: HostArray, node: int, sign: float) -> None:
    totals[label, 0] += sign * masses[node, 0]
    totals[label, 1] += sign * masses[node, 1]


@inline
def _look_ahead(level: Any, order: HostArray, at: int) -> None:
    """Nodes come in random order, so in a large graph each would be a wait for main memory."""
    (starts, heads, weights, masses), last = level, order.size - 1
    far, near = order[min(at + 8, last)], order[min(at + 4, last)]
    prefetch(starts, far)
    prefetch(masses, 2 * far)
    for arc in (starts[near], (starts[near] + starts[near + 1]) // 2, starts[near + 1]):
        prefetch(heads, arc)
        prefetch(weights, arc)


@kernel
def _move(level: Any, state: Any, queue: HostArray, counters: HostArray, tally: Any) -> None:
    (starts, heads, weights, masses), (labels, totals, sizes, free, waiting) = level, state
    (front, length, unused), (sums, listed), work = counters, tally, 0
    while length and work < 1 << 24:
        _look_ahead(level, queue, front)
        node, count, own = queue[front], np.uint64(0), 0.0
        front, length, waiting[node] = front + 1 if front + 1 < queue.size else 0, length - 1, False
        first, last, home = np.uint64(starts[node]), np.uint64(starts[node + 1]), labels[node]
        for arc in range(first, last):
            count, own = _add(tally, count, labels[heads[arc]], weights[arc]), own + weights[arc]
        _shift(totals, home, masses, node, -1.0)
        best, most = home, sums[home] - _expected(masses, node, totals, home) + _MARGIN * own
        if most < 0 and sizes[home] > 1:
            best, most = np.uint32(free[unused - 1]), 0.0
        for label in listed[:count]:
            gain, sums[label] = sums[label] - _expected(masses, node, totals, label), 0.0
            if gain > most:
                best, most = label, gain
        _shift(totals, best, masses, node, 1.0)
        work += starts[node + 1] - starts[node] + 1
        if best == home:
            continue
        unused -= sizes[best] == 0
        labels[node], sizes[best], sizes[home] = best, sizes[best] + 1, sizes[home] - 1
        if not sizes[home]:
            free[unused], unused = home, unused + 1
        for head in heads[first:last]:
            if not waiting[head] and labels[head] != best:
                back = front + length
                queue[back - queue.size * (back >= queue.size)] = head
                waiting[head], length = True, length + 1
    counters[0], counters[1], counters[2] = front, length, unused


@inline
def _holds(outward: float, masses: HostArray, part: int, wholes: HostArray, whole: int) -> bool:
    """Whether a part is tied to the rest of its community at least as much as by chance."""
    rest = _expected(masses, part, wholes, whole) - _expected(masses, part, masses, part)
    return outward >= rest


@kernel
def _refine(
    level: Any, labels: HostArray, wholes: HostArray, state: Any, order: HostArray, tally: Any
) -> None:
    starts, heads, weights, masses = level
    parts, totals, outward, alone = state
    sums, listed = tally
    for node in range(labels.size):
        inside = 0.0
        for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            inside += weights[arc] * (labels[heads[arc]] == labels[node])
        outward[node] = inside
    for at, node in enumerate(order):
        _look_ahead(level, order, at)
        home, count = labels[node], np.uint64(0)
        if not (alone[node] and _holds(outward[node], masses, node, wholes, home)):
            continue
        for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            head = heads[arc]
            count = _add(tally, count, parts[head], weights[arc] * (labels[head] == home))
        best, most, link = node, 0.0, 0.0
        for part in listed[:count]:
            gain = sums[part] - _expected(masses, node, totals, part)
            if gain >= most and _holds(outward[part], totals, part, wholes, home):
                best, most, link = part, gain, sums[part]
            sums[part] = 0.0
        if best != node:
            parts[node], alone[best] = best, False
            outward[best] += outward[node] - 2 * link
            _shift(totals, best, masses, node, 1.0)


@kernel
def _merge(
    level: Any, parts: HostArray, ends: HostArray, members: HostArray, tally: Any, out: Any
) -> None:
    starts, heads, weights, _ = level
    new_starts, new_heads, new_weights = out
    sums, listed = tally
    for node in range(parts.size - 1, -1, -1):  # a counting sort, which leaves each part's start
        ends[parts[node]] -= 1
        members[ends[parts[node]]] = node
    filled = 0
    for part in range(ends.size):
        count = np.uint64(0)
        for at in range(ends[part], ends[part + 1] if part + 1 < ends.size else members.size):
            node = members[at]
            _look_ahead(level, members, at)
            for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                count = _add(tally, count, parts[heads[arc]], weights[arc])
        for other in listed[:count]:
            if other != part:
                new_heads[filled], new_weights[filled], filled = other, sums[other], filled + 1
            sums[other] = 0.0
        new_starts[part + 1] = filled
