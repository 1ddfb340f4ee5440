"""Splits on nominal columns, from each category's sums. All nodes and columns go at once.

A *cell* is one column at one node, and its categories are consecutive.
"""

import functools
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.operations import group_minima, running_sums
from covey.kernels import (
    PARTS,
    WEIGHT,
    Criterion,
    Least,
    Levels,
    branch_gain,
    cut_scores,
)

MOST_FOR_ALL_SUBSETS = 12


class Cells(NamedTuple):
    columns: HostArray
    nodes: HostArray
    starts: HostArray
    cell: HostArray  # of each category
    levels: HostArray
    sums: HostArray

    @classmethod
    def of(cls, found: Levels, kept: HostArray) -> "Cells | None":
        columns, nodes, levels, sums = (array[kept & (found.values < np.inf)] for array in found)
        if not len(levels):
            return None
        opens = np.append(True, (columns[1:] != columns[:-1]) | (nodes[1:] != nodes[:-1]))
        starts = np.append(np.flatnonzero(opens), len(opens))
        cell = np.cumsum(opens) - 1
        return cls(columns[opens], nodes[opens], starts, cell, levels.astype(np.int64), sums)

    @property
    def sizes(self) -> HostArray:
        return self.starts[1:] - self.starts[:-1]

    def total(self, values: HostArray) -> HostArray:
        return np.add.reduceat(values, self.starts[:-1])


def one_branch_each(cells: Cells, criterion: Criterion) -> tuple[HostArray, HostArray]:
    """Each cell's score, and each category's branch."""
    whole = cells.total(cells.sums)[cells.cell]
    scores = np.where(
        cells.sizes > 1, cells.total(branch_gain(criterion, cells.sums, whole)), -np.inf
    )
    return scores, np.arange(len(cells.cell)) - cells.starts[cells.cell]


def best_subsets(
    cells: Cells, criterion: Criterion, least: Least, slack: HostArray, in_order: HostArray
) -> tuple[HostArray, HostArray]:
    """Likewise for two branches. Cells that are `in_order` keep their categories so.

    With two classes or one amount, the best subset is a run of the categories in order of their
    means (Breiman et al. 1984). With more, all subsets are tried if they are few; otherwise the
    order is along the first principal component (Coppersmith, Hong and Hosking 1999).
    """
    whole, slack = cells.total(cells.sums), slack[cells.nodes]
    means = cells.sums[:, PARTS] / cells.sums[:, WEIGHT, None]
    simple = means.shape[1] <= (1 if criterion == Criterion.VARIANCE else 2)
    keys = means[:, -1] if simple else _first_component(cells, means, whole)
    order, positions = np.lexsort((keys * ~in_order[cells.cell], cells.cell)), np.arange(len(keys))
    below = running_sums(cells.sums[order])(cells.starts[cells.cell], positions)
    each = _scores(criterion, below, whole[cells.cell], least)
    scores = np.maximum.reduceat(each, cells.starts[:-1])
    tied = each >= (scores - slack)[cells.cell]
    cuts = group_minima(cells.cell, np.where(tied, positions, np.inf), len(scores))
    branches = np.empty_like(positions)
    branches[order] = positions >= cuts[cells.cell]
    for size in () if simple else np.unique(cells.sizes):
        if 2 < size <= MOST_FOR_ALL_SUBSETS:
            subsets, chosen = _subsets(size), np.flatnonzero(cells.sizes == size)
            for block in blocks(len(chosen), (1 << 17) // len(subsets) // whole.shape[1]):
                own = chosen[block]
                members = cells.starts[own, None] + np.arange(size)
                each = _scores(criterion, subsets @ cells.sums[members], whole[own, None], least)
                scores[own] = each.max(axis=1)
                first = np.argmax(each >= (scores - slack)[own, None], axis=1)
                branches[members] = subsets[first]
    return scores, branches


def _scores(criterion: Criterion, side: HostArray, whole: HostArray, least: Least) -> HostArray:
    sized = least.met_by(side) & least.met_by(whole - side)
    return np.where(sized, cut_scores(criterion, side, whole, None)[0], -np.inf)


@functools.cache
def _subsets(size: int) -> HostArray:
    """Each way to send some categories, never the first, down branch 1."""
    return (2 * np.arange(1, 2 ** (size - 1))[:, None] >> np.arange(size) & 1).astype(float)


def _first_component(cells: Cells, means: HostArray, whole: HostArray) -> HostArray:
    """By power iteration, from the axis with the widest spread."""
    offsets = means - (whole[:, PARTS] / whole[:, WEIGHT, None])[cells.cell]
    weighted = offsets * cells.sums[:, WEIGHT, None]
    widest = cells.total(weighted * offsets).argmax(axis=1)
    keys = offsets[np.arange(len(offsets)), widest[cells.cell]]
    for _ in range(8 if cells.sizes.max() > MOST_FOR_ALL_SUBSETS else 0):
        axes = cells.total(weighted * keys[:, None])
        axes /= np.maximum(np.abs(axes).max(axis=1, keepdims=True), np.finfo(float).tiny)
        keys = np.sum(offsets * axes[cells.cell], axis=1)
    return keys


def agreeing_subsets(cells: Cells, default: HostArray) -> tuple[HostArray, HostArray]:
    """For surrogates: each category follows most of its rows, or on a tie the node's `default`."""
    first, second = cells.sums[:, PARTS].T
    branches = np.where(first == second, default[cells.nodes[cells.cell]], second > first)
    return cells.total(np.maximum(first, second)), branches.astype(np.int64)
