"""Union-find. A set's root is its lowest node."""

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import frozen, helper, kernel
from covey.kernels._cpu.lanes import prefetch


@helper
def find(parents: HostArray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@helper
def unite(parents: HostArray, first: int, second: int) -> int:
    first, second = find(parents, first), find(parents, second)
    parents[max(first, second)] = min(first, second)
    return min(first, second)


@kernel
def unite_all(parents: HostArray, first: HostArray, second: HostArray) -> None:
    for edge in range(first.size):
        if first[edge] != second[edge]:
            unite(parents, first[edge], second[edge])


@kernel
def flatten(parents: HostArray) -> None:
    """Point every node at its root. Parents are lower than their children, so one pass does it."""
    for node in range(parents.size):
        parents[node] = parents[parents[node]]


def components(count: int, first: HostArray, second: HostArray) -> HostArray:
    parents = np.arange(count)
    unite_all(parents, np.ascontiguousarray(first), np.ascontiguousarray(second))
    flatten(parents)
    return parents


def merge_table(first: HostArray, second: HostArray) -> HostArray:
    count = len(first) + 1
    table = np.empty((count - 1, 4))
    # A node's parent, and for a root its cluster and size, share a cache line.
    nodes = np.ones((count, 3), np.int32 if count < 1 << 30 else np.int64)
    nodes[:, 0] = nodes[:, 1] = np.arange(count, dtype=nodes.dtype)
    _merge(frozen(np.asarray(first, np.int64)), frozen(np.asarray(second, np.int64)), nodes, table)
    return table


@kernel
def _merge(first: HostArray, second: HostArray, nodes: HostArray, table: HostArray) -> None:
    parents, clusters, sizes = nodes[:, 0], nodes[:, 1], nodes[:, 2]
    for step in range(first.size):
        far, near = min(step + 24, first.size - 1), min(step + 12, first.size - 1)
        for ends in (first, second):  # later steps' ends, and then their parents
            prefetch(nodes, 3 * ends[far])
            prefetch(nodes, 3 * parents[ends[near]])
        one, two = find(parents, first[step]), find(parents, second[step])
        table[step, 0] = min(clusters[one], clusters[two])
        table[step, 1] = max(clusters[one], clusters[two])
        table[step, 3] = size = sizes[one] + sizes[two]
        root, other = (one, two) if sizes[one] >= sizes[two] else (two, one)
        parents[other] = root
        clusters[root], sizes[root] = parents.size + step, size
