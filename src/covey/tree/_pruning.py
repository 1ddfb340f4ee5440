"""Cost-complexity pruning (Breiman et al. 1984) and pessimistic pruning (Quinlan 1993).

Each step depends on the last, so this runs on the host.
"""

import heapq
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import betaincinv

from covey._backend.arrays import HostArray
from covey._table import ResultTable
from covey.tree._nodes import Tree

_SAME = 1e-10  # prices that differ by this share, or by its square of the root's risk, are equal


def collapse_prices(tree: Tree, risk: HostArray) -> HostArray:
    """For each node, the least price of a leaf at which the best subtree no longer splits it.

    Each subtree keeps a heap of the pieces that it would give up, best value first. A node's own
    piece takes in those that are worth more than it, because they cannot outlast it.
    """
    saved, added = np.maximum(risk - tree.below(risk), 0).tolist(), (tree.n_children - 1).tolist()
    firsts, splits = tree.first_child.tolist(), np.flatnonzero(~tree.is_leaf)[::-1]
    heaps: list[Any] = [()] * tree.node_count
    worths = []
    for node in splits.tolist():
        gain, leaves = saved[node], added[node]
        heap: list[tuple[float, float, int]] = []
        for smaller in heaps[firsts[node] : firsts[node] + leaves + 1]:
            if len(smaller) > len(heap):
                smaller, heap = heap, smaller
            while smaller:
                heapq.heappush(heap, smaller.pop())
        while heap and -heap[0][0] > gain / leaves:
            _, more, extra = heapq.heappop(heap)
            gain, leaves = gain + more, leaves + extra
        heapq.heappush(heap, (-gain / leaves, gain, leaves))
        heaps[node] = heap
        worths.append(gain / leaves)
    prices = np.full(tree.node_count, -np.inf)
    prices[splits] = worths
    for level in tree.levels():
        prices[level] = np.minimum(prices[level], prices[tree.parent[level]])
    return np.where(prices > _SAME**2 * risk[0], prices * (1 - _SAME), np.minimum(prices, 0))


def sum_over_leaves(tree: Tree, prices: HostArray, at: HostArray, values: HostArray) -> HostArray:
    """The sum of `values` over the leaves of the best subtree at each of the ascending prices."""
    change = np.where(tree.is_leaf, 0, values - tree.below(values))
    collapsed = np.bincount(at.searchsorted(prices), change, len(at) + 1)[:-1]
    return values[tree.is_leaf].sum() + np.cumsum(collapsed)


def pruning_table(tree: Tree, risk: HostArray, prices: HostArray) -> ResultTable:
    """The nested best subtrees, from the largest to the root alone."""
    distinct = np.unique(np.append(prices[~tree.is_leaf], 0))
    last_of_ties = np.append(distinct[1:] > distinct[:-1] * (1 + _SAME / 2), True)
    at = distinct[last_of_ties] / (1 - _SAME)
    whole, root = tree.weighted_n_node_samples[0], risk[0] or 1
    left = np.maximum(sum_over_leaves(tree, prices, at, risk), 0)
    return ResultTable(
        ccp_alpha=at / whole,
        cp=at / root,
        n_leaves=sum_over_leaves(tree, prices, at, np.ones(tree.node_count)).astype(np.int64),
        risk=left / whole,
        relative_risk=left / root,
    )


def held_out_losses(
    tree: Tree,
    leaves: HostArray,
    truth: HostArray,
    weights: HostArray,
    loss: Callable[[Tree, HostArray, HostArray], HostArray],
) -> tuple[HostArray, HostArray]:
    """Each node's sums of the loss and of its square, were it a leaf, over held-out rows that
    ended at `leaves`."""
    sums, rows, nodes = np.zeros((2, tree.node_count)), np.arange(len(leaves)), leaves
    while len(rows):
        losses = loss(tree, nodes, truth[rows])
        np.add.at(sums[0], nodes, weights[rows] * losses)
        np.add.at(sums[1], nodes, weights[rows] * losses**2)
        rows, nodes = rows[nodes > 0], tree.parent[nodes[nodes > 0]]
    return sums[0], sums[1]


def pessimistic_rate(errors: Any, rows: Any, confidence: float) -> Any:
    """The error rate so high that as few `errors` have only a `confidence` chance."""
    right = np.maximum(rows - errors, 1e-12)
    return betaincinv(errors + 1, right, 1 - confidence)


def pessimistic_splits(tree: Tree, confidence: float) -> HostArray:
    """The splits that lower the pessimistic estimate of the errors."""
    rows = tree.n_node_samples
    errors = rows * (1 - tree.value.max(axis=1) / tree.value.sum(axis=1))
    as_leaf = rows * pessimistic_rate(errors, rows, confidence)
    as_split = np.where(tree.is_leaf, np.inf, 0.0)
    scale = (rows / np.maximum(tree.below(rows), 1))[tree.parent]  # for rows that stay behind
    for level in reversed(list(tree.levels())):
        least = np.minimum(as_leaf[level], as_split[level])
        np.add.at(as_split, tree.parent[level], least * scale[level])
    return as_split < as_leaf
