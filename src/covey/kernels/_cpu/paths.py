"""Shortest paths on the CPU.

A search from one source settles nodes in order of distance, breadth first or by Dijkstra's method,
and lists the *tight* arcs: those on shortest paths. Flows are then two passes over that list. For
hop counts alone, 64 sources share each step as the bits of a word (Then et al. 2014).
"""

import math
from typing import Any

import numpy as np
from numba.extending import intrinsic

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import frozen, helper, kernel
from covey.kernels._cpu.lanes import prefetch
from covey.kernels._paths import Arcs, Wanted

_DISTANCES, _NEARNESS, _NODE_FLOW, _ARC_FLOW = map(int, Wanted)
_WORD, _ARCS_PER_CALL, _TOO_MANY_PATHS = 64, 1 << 23, 1e290
_HOPS = np.empty(0)


def sources_at_once(arcs: Arcs, wanted: Wanted) -> int:
    """The budget has no say: batches fix the order of sums."""
    if arcs.lengths is None and wanted == Wanted.NEARNESS:
        return _WORD
    return int(np.clip(_ARCS_PER_CALL // (arcs.nodes + len(arcs.heads)), 2, _WORD))


def traverse(arcs: Arcs, sources: HostArray, wanted: Wanted) -> HostArray:
    n, m = arcs.nodes, len(arcs.heads)
    starts, heads = frozen(arcs.starts), frozen(arcs.heads).view(np.uint32)
    if arcs.lengths is None and wanted == Wanted.NEARNESS:
        out = np.zeros((3, n))
        words = np.zeros((3, n), np.uint64)
        lists = np.empty((2, n + 1), np.uint32)
        _by_bits(starts, heads, sources, words, lists, out)
        return out
    shapes = (len(sources), n), (3, n), (1, n), (1, m)
    out = (
        np.full(shapes[wanted], np.inf) if wanted == Wanted.DISTANCES else np.zeros(shapes[wanted])
    )
    graph = starts, heads, frozen(_HOPS if arcs.lengths is None else arcs.lengths)
    nodes = (
        np.full(n, np.inf),
        np.full(n, -1, np.int32),
        np.empty(n + 1, np.uint32),
        np.zeros((n, 2)),
    )
    heap = np.empty(n + 2), np.empty(n + 2, np.uint32)
    tight = np.empty((3, m + 1), np.uint32)
    _by_source(graph, arcs.tie, sources, int(wanted), nodes, heap, tight, out)
    return out


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, values: builder.ctpop(values[0])


@kernel
def _by_bits(
    starts: HostArray,
    heads: HostArray,
    sources: HostArray,
    words: HostArray,
    lists: HostArray,
    out: HostArray,
) -> None:
    seen, fresh, offered, frontier, touched = words[0], words[1], words[2], lists[0], lists[1]
    for bit in range(sources.size):
        seen[sources[bit]] = fresh[sources[bit]] = np.uint64(1) << np.uint64(bit)
        frontier[bit] = sources[bit]
    size, depth = sources.size, 0
    while size:
        count, depth = np.uint64(0), depth + 1
        for node in frontier[:size]:
            word = fresh[node]
            for head in heads[starts[node] : starts[node + 1]]:
                touched[count] = head
                count += np.uint64(offered[head] == 0)
                offered[head] |= word
        size = 0
        for node in touched[:count]:
            word, offered[node] = offered[node] & ~seen[node], 0
            if word:
                seen[node], fresh[node], frontier[size] = seen[node] | word, word, node
                size, arrivals = size + 1, float(_count_bits(word))
                out[0, node] += arrivals
                out[1, node] += arrivals * depth
                out[2, node] += arrivals / depth


@kernel
def _by_source(
    graph: Any,
    tie: float,
    sources: HostArray,
    wanted: int,
    nodes: Any,
    heap: Any,
    tight: HostArray,
    out: HostArray,
) -> None:
    distances, marks, order, paths = nodes
    for index, source in enumerate(sources):
        if graph[2].size:
            reached = _dijkstra(graph, source, wanted >= _NODE_FLOW, distances, marks, order, heap)
            count = (
                _list_tight(graph, tie, distances, order[:reached], tight)
                if wanted >= _NODE_FLOW
                else 0
            )
        else:
            reached, count = _breadth_first(graph, source, marks, order, tight)
        if wanted >= _NODE_FLOW:
            _send_flow(order[:reached], tight, count, paths, wanted == _ARC_FLOW, out[0])
        for node in order[:reached]:
            distance = distances[node] if graph[2].size else float(marks[node])
            if wanted == _DISTANCES:
                out[index, node] = distance
            elif wanted == _NEARNESS and node != source:
                out[0, node] += 1
                out[1, node] += distance
                out[2, node] += 1 / distance
            distances[node], marks[node] = np.inf, -1


@helper
def _breadth_first(
    graph: Any, source: int, depths: HostArray, queue: HostArray, tight: HostArray
) -> Any:
    """No branch depends on the graph: each entry is written, and then kept or not."""
    starts, heads, _ = graph
    tails, ends, numbers = tight[0], tight[1], tight[2]
    depths[source], queue[0] = 0, source
    done, size, count = 0, np.uint64(1), np.uint64(0)
    while done < size:
        node, done = queue[done], done + 1
        deeper, last = np.uint32(depths[node] + 1), int(np.int64(size)) - 1
        # In a large graph, each node's arcs would otherwise be a wait for main memory.
        prefetch(starts, queue[min(done + 8, last)])
        prefetch(heads, starts[queue[min(done + 4, last)]])
        for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            head = heads[arc]
            known = np.uint32(depths[head])  # -1, for unseen, becomes the greatest
            queue[size], depths[head] = head, min(known, deeper)
            size += np.uint64(known > deeper)
            tails[count], ends[count], numbers[count] = node, head, arc
            count += np.uint64(known >= deeper)
    return np.int64(size), np.int64(count)


@helper
def _dijkstra(
    graph: Any,
    source: int,
    strictly: bool,
    distances: HostArray,
    slots: HostArray,
    order: HostArray,
    heap: Any,
) -> int:
    """With `strictly`, an arc too short to show in a sum still leads farther."""
    (starts, heads, lengths), (keys, members) = graph, heap
    one, size, reached = np.uint64(1), np.uint64(1), 0
    distances[source], keys[1], members[1] = 0.0, 0.0, source
    while size:
        node, distance, key, last = members[1], keys[1], keys[size], members[size]
        order[reached], reached = node, reached + 1
        keys[size], size, hole, child = np.inf, size - one, one, np.uint64(2)
        while child <= size:  # the hole sinks to the bottom, and the last entry rises from there
            child += np.uint64(keys[child + one] < keys[child])
            keys[hole], members[hole], slots[members[child]] = keys[child], members[child], hole
            hole, child = child, child + child
        if size:
            _rise(keys, members, slots, hole, key, last)
        least = distance * (1 + 2.0**-52) if strictly else distance
        for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            head, offer = heads[arc], max(distance + lengths[arc], least)
            if offer < distances[head]:
                size += np.uint64(slots[head] < 0)
                distances[head] = offer
                _rise(
                    keys,
                    members,
                    slots,
                    size if slots[head] < 0 else np.uint64(slots[head]),
                    offer,
                    head,
                )
    return reached


@helper
def _rise(
    keys: HostArray, members: HostArray, slots: HostArray, hole: Any, key: float, node: Any
) -> None:
    while hole > 1 and key < keys[hole >> np.uint64(1)]:
        parent = hole >> np.uint64(1)
        keys[hole], members[hole], slots[members[parent]] = keys[parent], members[parent], hole
        hole = parent
    keys[hole], members[hole], slots[node] = key, node, hole


@helper
def _list_tight(
    graph: Any, tie: float, distances: HostArray, order: HostArray, tight: HostArray
) -> int:
    (starts, heads, lengths), count = graph, np.uint64(0)
    for node in order:
        near = distances[node]
        for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            far = distances[heads[arc]]
            tight[0, count], tight[1, count], tight[2, count] = node, heads[arc], arc
            count += np.uint64((near < far) & (near + lengths[arc] <= far * (1 + tie)))
    return int(count)


@helper
def _send_flow(
    order: HostArray, tight: HostArray, count: int, paths: HostArray, by_arc: bool, out: HostArray
) -> None:
    """`paths` holds each node's count of shortest paths and its flow, and is left at 0."""
    tails, heads, numbers, source = tight[0], tight[1], tight[2], order[0]
    paths[source, 0], most = 1.0, 0.0
    for arc in range(count):
        paths[heads[arc], 0] += paths[tails[arc], 0]
        most = max(most, paths[heads[arc], 0])
    in_logs = most > _TOO_MANY_PATHS  # as on a large grid
    if in_logs:
        for node in order:
            paths[node, 0] = 0.0 if node == source else -np.inf
        for arc in range(count):
            one, two = paths[heads[arc], 0], paths[tails[arc], 0]
            paths[heads[arc], 0] = max(one, two) + math.log1p(math.exp(-abs(one - two)))
    for arc in range(count - 1, -1, -1):
        tail, head = tails[np.uint64(arc)], heads[np.uint64(arc)]
        share = (
            math.exp(paths[tail, 0] - paths[head, 0])
            if in_logs
            else paths[tail, 0] / paths[head, 0]
        )
        flow = share * (1 + paths[head, 1])
        paths[tail, 1] += flow
        if by_arc:
            out[numbers[arc]] += flow
    for node in order:
        if not by_arc and node != source:
            out[node] += paths[node, 1]
        paths[node, 0] = paths[node, 1] = 0.0
