"""A guess at the rows of every node of a small tree. See `SortedColumns.foreseen`."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.splits import add_up, scan_settings, search, target_arrays
from covey.kernels._criteria import PARTS, ROWS, SQUARES, WEIGHT, Criterion, Least, Target
from covey.kernels._splits import TIE, Block

_FIRST_PART, _DEEPEST_MEAN = PARTS.start, 32


def foresee(
    block: Block,
    target: Target,
    criterion: Criterion,
    least: Least,
    rows_to_split: int,
    depth: float,
) -> tuple[Block, HostArray, HostArray, HostArray] | None:
    columns, count = block.rows.shape
    room = count * int(min(depth + 1, _DEEPEST_MEAN))
    values = np.empty((columns, room), block.values.dtype)
    rows = np.empty((columns, room), np.int32)
    values[:, :count], rows[:, :count] = block.values, block.rows
    starts, depths = np.zeros((2, 2 * count), np.int64)
    starts[1], width = count, _FIRST_PART + target.width
    origin = np.zeros((1, target.width * (target.amounts is not None)))
    node = np.ones(1, bool), origin, np.zeros(1), np.zeros(1), np.zeros((1, width))
    found = (
        np.empty((columns, 1)),
        *np.empty((2, columns, 1), np.int64),
        np.empty((columns, 1), bool),
    )
    scratch, marks = np.empty((2, width + 16)), np.empty(int(block.rows[0].max()) + 1, np.int32)
    searching = (
        target_arrays(target),
        scan_settings(target, criterion, least, count),
        node,
        scratch,
        found,
    )
    nodes = _grow(values, rows, starts, depths, searching, rows_to_split, float(depth), marks)
    if nodes < 0:
        return None
    total = int(starts[nodes])
    sources, places = rows[0, :total].copy(), np.empty((columns, total), np.int32)
    _renumber(rows, starts[: nodes + 1], marks, places)
    return (
        block._replace(values=values[:, :total].copy(), rows=places),
        starts[: nodes + 1],
        depths[:nodes],
        sources,
    )


@kernel
def _grow(
    values: HostArray,
    rows: HostArray,
    starts: HostArray,
    depths: HostArray,
    searching: Any,
    rows_to_split: int,
    deepest: float,
    marks: HostArray,
) -> int:
    """Each node's rows are added after its predecessors'. Returns the nodes, or -1 if room ran
    out."""
    target, settings, own, scratch, found = searching
    (_, origin, slack, _, sums), (scores, cuts, _, _), node, nodes = own, found, -1, 1
    while node + 1 < nodes:
        node += 1
        start, stop = starts[node], starts[node + 1]
        for part in range(origin.size):
            origin[0, part] = target[1][rows[0, start], part]
        add_up(rows[0, start:stop], target, origin[0], sums[0])
        classes = 0
        for part in range(_FIRST_PART, sums.shape[1]):
            classes += sums[0, part] != 0
        mixed = sums[0, SQUARES] > 0 if origin.size else classes > 1
        if not mixed or depths[node] >= deepest or sums[0, ROWS] < rows_to_split:
            continue
        slack[0] = TIE * sums[0, SQUARES if origin.size else WEIGHT]
        search(values, rows, starts[node : node + 2], target, settings, own, scratch, found)
        best, column = -np.inf, 0
        for other in range(scores.shape[0]):
            best = max(best, scores[other, 0])
        if best == -np.inf:
            continue
        while scores[column, 0] < best - slack[0]:
            column += 1
        if starts[nodes] + stop - start > rows.shape[1]:
            return -1
        for position in range(start, stop):
            marks[rows[column, position]] = position >= cuts[column, 0]
        starts[nodes + 1], starts[nodes + 2] = (
            starts[nodes] + cuts[column, 0] - start,
            starts[nodes] + stop - start,
        )
        _deal(values, rows, start, stop, starts[nodes], starts[nodes + 1], marks)
        depths[nodes] = depths[nodes + 1] = depths[node] + 1
        nodes += 2
    return nodes


@helper
def _deal(
    values: HostArray,
    rows: HostArray,
    start: int,
    stop: int,
    left: int,
    right: int,
    sides: HostArray,
) -> None:
    for column in range(rows.shape[0]):
        low, high = left, right
        for position in range(np.uint64(start), np.uint64(stop)):
            side = sides[np.uint32(rows[column, position])]
            slot = np.uint64(high if side else low)
            values[column, slot], rows[column, slot] = (
                values[column, position],
                rows[column, position],
            )
            low, high = low + 1 - side, high + side


@kernel
def _renumber(rows: HostArray, starts: HostArray, marks: HostArray, places: HostArray) -> None:
    """A row gets another number in each node: its position in the first column."""
    for node in range(starts.size - 1):
        for position in range(starts[node], starts[node + 1]):
            marks[rows[0, position]] = position
        for column in range(rows.shape[0]):
            for position in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
                places[column, position] = marks[np.uint32(rows[column, position])]
