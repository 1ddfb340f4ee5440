"""Hunt's greedy growth, a whole level at a time.

Rows are searched and routed on the table's device. What is known of each node is on the host.
"""

import heapq
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import Array, HostArray, to_host
from covey._backend.operations import count_labels, lookup, owners, set_rows
from covey._backend.progress import report
from covey._frames import Table
from covey.kernels import (
    PARTS,
    ROWS,
    WEIGHT,
    Criterion,
    Growth,
    Router,
    SortedColumns,
    Target,
    Tests,
    Totals,
    descend,
    total_impurity,
    whole_tree,
)
from covey.tree._choice import Splitting, choose_splits, choose_surrogates, tests_of_cuts
from covey.tree._nodes import Tree, join_tests, pick_tests


class Limits(NamedTuple):
    depth: float = np.inf
    rows_to_split: int = 2
    leaves: int | None = None
    decrease: float = 0.0  # of the impurity, weighted by the node's share of all rows
    p_value: float | None = None


def grow(
    table: Table, columns: SortedColumns, target: Target, how: Splitting, limits: Limits
) -> Tree:
    """`columns` holds the rows to learn from as one group, and is used up."""
    tree = _at_once(table, columns, target, how, limits) or _by_levels(
        table, columns, target, how, limits
    )
    return tree if limits.leaves is None else _best_first(tree, limits.leaves)


def _by_levels(
    table: Table, columns: SortedColumns, target: Target, how: Splitting, limits: Limits
) -> Tree:
    levels: list[Tree] = []
    accepted: list[HostArray] = []
    budget, count = _LeafBudget(limits.leaves), int(columns.starts[-1])
    while True:
        totals, risk, wanted = _survey(columns, target, how, limits, len(levels))
        rows = totals.sums[:, ROWS]
        if levels:
            above, whole = levels[-1], levels[0].weighted_n_node_samples[0]
            parent = np.repeat(np.arange(above.node_count), above.n_children)
            within, passed = (np.bincount(parent, v, above.node_count) for v in (risk, rows))
            accepted.append(_accepted(above, within, passed, whole, limits))
            wanted &= budget.admits(above.decrease_to(within, passed), accepted[-1], parent)
        level, children = _split(table, columns, target, totals, risk, wanted, how)
        levels.append(level)
        report("Growing the tree", count - int(rows[~level.is_leaf].sum()), count)
        if children is None:
            break
        if len(levels) >= limits.depth:  # the last nodes need only their sums
            columns = columns.first_block()
        columns = columns.regroup(*children, consume=True)
    return Tree.of_levels(levels).pruned(np.concatenate([*accepted, ~level.is_leaf]))


def _at_once(
    table: Table, columns: SortedColumns, target: Target, how: Splitting, limits: Limits
) -> Tree | None:
    """By a tier's shortcut, if every possible split is a plain threshold."""
    schema = table.schema
    if how.by_ratio or how.charge_thresholds or (schema.nominal & ~schema.two_valued).any():
        return None
    rows_to_split = max(limits.rows_to_split, 2 * how.least.rows)
    depth = min(limits.depth, (limits.leaves or np.inf) - 1)
    tested = limits.p_value is not None  # a split that fails the test must not count as one
    whole = columns.totals(target).sums[0, WEIGHT] if limits.decrease else 0.0
    cuts_back = None if tested else limits.leaves, float(limits.decrease * whole), tested
    growth = Growth(how.criterion, how.least, how.surrogates, rows_to_split, depth, *cuts_back)
    if not (grown := whole_tree(table.values, columns, target, growth)):
        return None
    risk = total_impurity(how.criterion, grown.totals.sums)
    tree = Tree(
        2 * np.minimum(grown.starts[1:] - grown.starts[:-1], 1),
        *_described(grown.totals, risk),
        grown.gains,
        grown.defaults,
        tests_of_cuts(schema, grown),
        grown.agreement,
    )
    within, passed = tree.below(risk), tree.below(tree.n_node_samples)
    accepted = _accepted(tree, within, passed, tree.weighted_n_node_samples[0], limits)
    return tree.pruned(accepted & _mixed(grown.totals, how.criterion, risk))


def _described(
    totals: Totals, risk: HostArray
) -> tuple[HostArray, HostArray, HostArray, HostArray]:
    """Each node's rows, weight, value and risk."""
    weights, value = totals.sums[:, WEIGHT], totals.sums[:, PARTS]
    if totals.origins.size:
        value = totals.origins + value / weights[:, None]
    return totals.sums[:, ROWS].astype(np.int64), weights, value, risk


def _survey(
    columns: SortedColumns, target: Target, how: Splitting, limits: Limits, depth: int
) -> tuple[Totals, HostArray, HostArray]:
    """Each node's sums and risk, and whether it may be split."""
    totals = columns.totals(target)
    risk = total_impurity(how.criterion, totals.sums)
    large = totals.sums[:, ROWS] >= max(limits.rows_to_split, 2 * how.least.rows)
    return totals, risk, _mixed(totals, how.criterion, risk) & large & (depth < limits.depth)


def _accepted(
    nodes: Tree, within: HostArray, passed: HostArray, whole: float, limits: Limits
) -> HostArray:
    """A split is judged by the children that it really made, missing cells and all."""
    accepted = ~nodes.is_leaf & (
        nodes.decrease_to(within, passed) >= limits.decrease * whole * (1 - 1e-12)
    )
    return (
        accepted
        if limits.p_value is None
        else accepted & (nodes.anova_of(within, passed)[1] <= limits.p_value)
    )


def _mixed(totals: Totals, criterion: Criterion, risk: HostArray) -> HostArray:
    if criterion == Criterion.VARIANCE:
        return risk > 0
    return np.count_nonzero(totals.sums[:, PARTS], axis=1) > 1


def _split(
    table: Table,
    columns: SortedColumns,
    target: Target,
    totals: Totals,
    risk: HostArray,
    wanted: HostArray,
    how: Splitting,
) -> tuple[Tree, tuple[Array, HostArray] | None]:
    """One level of nodes; and, if any is split, each row's child and the children's sizes."""
    place, xp, count = table.place, table.place.xp, len(columns)
    known = _described(totals, risk)
    branches, gains = np.zeros(count, np.int64), np.zeros(count)
    if wanted.any():
        tests, branches, gains = choose_splits(columns, table.schema, target, totals, wanted, how)
    if not branches.any():
        return Tree(branches, *known, gains, branches, _no_tests(count), np.empty(0)), None

    rows, nodes = columns.rows, owners(columns.starts)
    firsts, born = np.cumsum(branches) - branches, int(branches.sum())

    def route(tests: Tests, fallback: HostArray) -> Array:
        """Each row's child, or -1."""
        router = Router(count + firsts, count + fallback, tests)
        children = descend(table.values, router, rows, nodes) - count
        return xp.where((children < 0) | (children == born), -1, children)

    def of_table_rows(values: Array) -> Array:
        spread = place.empty(table.rows, xp.int32)
        set_rows(spread, rows, xp.astype(values, xp.int32))
        return spread

    children = route(tests, np.full(count, born))
    own = None if target.weights is None else lookup(target.weights, rows)
    sizes = to_host(count_labels(children + 1, born + 1))[1:]
    masses = sizes if own is None else to_host(count_labels(children + 1, born + 1, own))[1:]
    default, agreement = _heaviest(masses, branches), np.ones(len(tests.columns))
    if how.surrogates and len(table.schema.columns) > 1 and (binary := branches == 2).any():
        branch_of = np.append(np.arange(born) - np.repeat(firsts, branches), -1)
        branch_of[:-1][np.repeat(~binary, branches)] = -1
        codes = of_table_rows(lookup(place.put(np.roll(branch_of, 1)), children + 1))
        sides = Target(2, codes, weights=target.weights)
        found = choose_surrogates(columns, table.schema, sides, tests, binary, how.surrogates)
        tests, agreement = _interleave((tests, agreement), found)
    if how.surrogates and sizes.sum() < totals.sums[branches > 0, ROWS].sum():
        children = route(tests, firsts + default)
        sizes = to_host(count_labels(children + 1, born + 1))[1:]
    return Tree(branches, *known, gains, default, tests, agreement), (
        of_table_rows(children),
        sizes,
    )


def _no_tests(nodes: int) -> Tests:
    none, zeros = np.empty(0, np.int64), np.zeros(nodes + 1, np.int64)
    return Tests(zeros, none, np.empty(0), np.empty(0, bool), zeros[:1], none, none)


def _heaviest(masses: HostArray, branches: HostArray) -> HostArray:
    """Each node's first branch of the greatest mass."""
    firsts = np.cumsum(branches) - branches
    most = np.repeat(np.maximum.reduceat(masses, firsts[branches > 0]), branches[branches > 0])
    (tops,), heaviest = np.nonzero(masses == most), np.zeros(len(branches), np.int64)
    heaviest[branches > 0] = tops[tops.searchsorted(firsts[branches > 0])] - firsts[branches > 0]
    return heaviest


def _interleave(*parts: tuple[Tests, HostArray]) -> tuple[Tests, HostArray]:
    """Each node's tests from the first part, then from the second."""
    tests, agreement = zip(*parts, strict=True)
    nodes = [owners(t.starts) for t in tests]
    order = np.argsort(np.concatenate(nodes), stable=True)
    starts = np.sum([t.starts for t in tests], axis=0)
    return pick_tests(join_tests(tests), order, starts), np.concatenate(agreement)[order]


class _LeafBudget:
    """Stops growth where best-first growth could not reach with a limited number of leaves.

    Best-first takes splits in order of their *priority*: the least decrease on their path.
    """

    def __init__(self, leaves: int | None) -> None:
        self.leaves, self.highest, self.caps = leaves, np.empty(0), np.full(1, np.inf)
        self.depth = 0

    def admits(self, decrease: HostArray, accepted: HostArray, parent: HostArray) -> HostArray:
        """Which children of one level's splits may be split in turn."""
        if self.leaves is None:
            return accepted[parent]
        priority, self.depth = np.minimum(self.caps, decrease), self.depth + 1
        self.highest = np.sort(np.append(self.highest, priority[accepted]))[-self.leaves :]
        self.caps = priority[parent]
        bar = self.highest[0] if len(self.highest) == self.leaves else -np.inf
        return accepted[parent] & (self.caps >= bar) & (self.depth + 1 < self.leaves)


def _best_first(tree: Tree, most_leaves: int) -> Tree:
    """Keep splitting the leaf whose split lowers the risk most, among those that fit."""
    decrease, splits = tree.decrease, np.zeros(tree.node_count, bool)
    waiting, leaves = [(0.0, 0)], 1
    while waiting:
        _, node = heapq.heappop(waiting)
        if 0 < tree.n_children[node] <= most_leaves - leaves + 1:
            splits[node], leaves = True, leaves + tree.n_children[node] - 1
            for child in tree.children(node):
                heapq.heappush(waiting, (-decrease[child], child))
    return tree.pruned(splits)
