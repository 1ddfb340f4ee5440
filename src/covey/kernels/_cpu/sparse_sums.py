"""Sums over sparse rows' cells: of each group of rows, and each row's norm and distance."""

import itertools
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, even_blocks
from covey._backend.sparse import SparseMatrix
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import frozen, helper, kernel
from covey.kernels._cpu.lanes import lane_sum, load, prefetch, square_zeros, to_float64
from covey.kernels._cpu.sparse import parts_of, product_with
from covey.kernels._cpu.work import workers
from covey.kernels._formulas import CANCELLED
from covey.kernels._rows import Rows


def sparse_group_sums(
    values: SparseMatrix,
    labels: HostArray,
    weights: HostArray | None,
    origins: HostArray,
    earlier: HostArray | None,
) -> HostArray:
    """See `Tier.group_sums`. A thread takes whole groups, and adds their rows in order."""
    (groups, columns), rows = origins.shape, np.arange(len(labels))
    shares = np.ones(len(rows)) if weights is None else weights
    if earlier is not None:
        rows = np.flatnonzero(labels != earlier)
        labels, shares = np.append(labels[rows], earlier[rows]), shares[rows]
        rows, shares = np.append(rows, rows), np.append(shares, -shares)
    order = labels.astype(np.min_scalar_type(groups)).argsort(stable=True)
    starts = np.append(0, np.bincount(labels, minlength=groups).cumsum())
    members, parts = (rows[order], shares[order]), parts_of(values)
    origins, sums = frozen(origins.astype(np.float64, copy=False)), np.empty((groups, columns + 1))

    def add_up(span: tuple[int, int]) -> None:
        _add_up(parts, *members, starts, *span, origins, np.empty(columns), sums)

    threads = workers(24 * len(rows) * values.cells_per_row + 8 * sums.size)
    cuts = starts.searchsorted(np.linspace(0, len(rows), 4 * threads)) if threads > 1 else ()
    edges = sorted({0, groups, *map(int, cuts)})
    parallel_map(add_up, itertools.pairwise(edges), threads)
    return sums


@kernel
def _add_up(
    values: Any,
    rows: HostArray,
    shares: HostArray,
    starts: HostArray,
    first: int,
    stop: int,
    origins: HostArray,
    present: HostArray,
    sums: HostArray,
) -> None:
    """Stored cells are taken apart from the zeros, so that rows equal to their origin give just 0.
    `present` is room for the weight of the rows that have a cell in each column."""
    data, indices, begins = values
    for group in range(first, stop):
        line, origin, total, offset = sums[group], origins[group], 0.0, False
        for column in range(np.uint64(present.size)):
            line[column], offset = 0.0, offset | (origin[column] != 0)
        for column in range(np.uint64(present.size * offset)):
            present[column] = 0.0
        for slot in range(starts[group], starts[group + 1]):
            row, share, coming = (
                rows[slot],
                shares[slot],
                begins[rows[min(slot + 2, rows.size - 1)]],
            )
            for ahead in range(coming, coming + 64, 8):
                prefetch(data, ahead)
                prefetch(indices, ahead)
            total += share
            for cell in range(np.uint64(begins[row]), np.uint64(begins[row + 1])):
                at = np.uint32(indices[cell])
                if offset:
                    line[at] += share * (data[cell] - origin[at])
                    present[at] += share
                else:
                    line[at] += share * data[cell]
        for column in range(np.uint64(present.size * offset)):
            line[column] -= (total - present[column]) * origin[column]
        line[present.size] = total


def sparse_squares(values: SparseMatrix) -> HostArray:
    """Of each row's norm."""
    squares = np.empty(values.shape[0])
    _add_squares(parts_of(values), squares)
    return squares


@kernel
def _add_squares(values: Any, squares: HostArray) -> None:
    data, _, starts = values
    for row in range(squares.size):
        squares[row] = sum_of_squares(data[starts[row] : starts[row + 1]])


def sparse_to_labelled(rows: Rows, points: Rows, labels: HostArray) -> HostArray:
    """Squared Euclidean distances to dense points. NaN where cancellation has robbed one of its
    digits."""
    out, (data, indices, starts) = np.empty(len(rows)), parts_of(rows.values)
    lines = frozen(points.values.astype(np.float64, copy=False))
    table, labels = (lines, np.einsum("ij,ij->i", lines, lines)), frozen(labels)

    def measure(some: slice) -> None:
        _to_labelled((data, indices, starts[some.start :]), table, labels[some], out[some])

    threads = workers(16 * (data.size + 8 * len(rows)))
    parallel_map(measure, even_blocks(len(rows), 1 << 18, threads), threads)
    return out


@kernel
def _to_labelled(rows: Any, points: Any, labels: HostArray, out: HostArray) -> None:
    (data, _, starts), (lines, squares) = rows, points
    for row in range(out.size):
        both = sum_of_squares(data[starts[row] : starts[row + 1]]) + squares[labels[row]]
        estimate = both - 2 * product_with(rows, row, lines[labels[row]])
        out[row] = np.nan if estimate < both * CANCELLED else estimate


@helper
def sum_of_squares(cells: HostArray) -> float:
    totals, rest, whole = square_zeros(), 0.0, cells.size & -8
    for cell in range(0, whole, 8):
        some = to_float64(load(cells, cell, totals))
        totals = totals + some * some
    for cell in range(np.uint64(whole), np.uint64(cells.size)):
        rest += np.float64(cells[cell]) * cells[cell]
    return lane_sum(totals) + rest
