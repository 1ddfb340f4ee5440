"""Sending rows down a tree. A batch of rows goes a level at a time, so that their loads overlap."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import flat, frozen, helper, kernel
from covey.kernels._cpu.work import workers
from covey.kernels._routing import Router

_BATCH = 128
_ALL_ROWS = np.empty(0, np.int32)


def descend(
    values: HostArray, router: Router, rows: HostArray | None, nodes: HostArray
) -> HostArray:
    cells, steps = flat(values)
    arrays = tuple(map(frozen, (*router[:2], *router.tests)))
    nodes, threads = nodes.copy(), workers(100 * len(nodes))

    def walk(block: slice) -> None:
        own, moving = _ALL_ROWS if rows is None else rows[block], np.empty(_BATCH, np.uint32)
        _descend(cells, steps, arrays, own, block.start, moving, nodes[block])

    parallel_map(walk, blocks(len(nodes), min(-(-len(nodes) // threads), 1 << 20)), threads)
    return nodes


@kernel
def _descend(
    cells: HostArray,
    steps: Any,
    router: Any,
    rows: HostArray,
    first_row: int,
    moving: HostArray,
    nodes: HostArray,
) -> None:
    first_child, _, starts, columns, thresholds = router[:5]
    for batch in range(0, nodes.size, _BATCH):
        count = min(_BATCH, nodes.size - batch)
        for slot in range(count):
            moving[slot] = batch + slot
        while count:
            waiting, count = count, 0
            for slot in range(waiting):
                index = moving[slot]
                node = np.uint64(nodes[index])
                if node >= first_child.size or starts[node] == starts[node + np.uint64(1)]:
                    continue
                row = (rows[index] if rows.size else first_row + index) * steps[0]
                test = np.uint64(starts[node])
                cell, threshold = cells[np.uint64(row + columns[test] * steps[1])], thresholds[test]
                if np.isnan(cell - threshold):
                    nodes[index] = _by_any_test(cells[row:], steps[1], router, np.int64(node))
                else:
                    nodes[index] = first_child[node] + (cell >= threshold)
                moving[np.uint64(count)] = index
                count += 1


@helper
def _by_any_test(cells: HostArray, step: int, router: Any, node: int) -> int:
    first_child, fallback, starts, columns, thresholds, reverse = router[:6]
    level_starts, levels, branches = router[6:]
    for test in range(starts[node], starts[node + 1]):
        cell = cells[columns[test] * step]
        if np.isnan(cell):
            continue
        if not np.isnan(thresholds[test]):
            return first_child[node] + ((cell >= thresholds[test]) != reverse[test])
        low, size = level_starts[test], level_starts[test + 1] - level_starts[test]
        while size > 1:
            half = size // 2
            low, size = low + half * (levels[low + half] <= cell), size - half
        if levels[low] == cell:
            return first_child[node] + branches[low]
    return fallback[node]
