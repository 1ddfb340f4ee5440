"""Choosing the splits and the surrogates of all the nodes at one depth."""

from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.operations import spans
from covey._frames import Schema, thresholds_between
from covey.kernels import (
    PARTS,
    ROWS,
    WEIGHT,
    Criterion,
    Grown,
    Least,
    SortedColumns,
    Target,
    Tests,
    Thresholds,
    Totals,
    class_sums,
    total_impurity,
)
from covey.tree._categories import Cells, agreeing_subsets, best_subsets, one_branch_each


class Splitting(NamedTuple):
    criterion: Criterion
    least: Least
    multiway: bool = False
    by_ratio: bool = False
    surrogates: int = 0
    charge_thresholds: bool = False  # as C4.5 does, so that many thresholds are no advantage


class Candidates:
    """The best test on each column (down) at each node (across)."""

    def __init__(self, schema: Schema, nodes: int, cuts: Thresholds | None) -> None:
        self.schema, self.cuts = schema, cuts
        self.cells: Cells | None = None
        self.scores = np.full((len(schema.columns), nodes), -np.inf)
        if cuts:
            self.scores[cuts.columns] = cuts.scores

    def add(self, cells: Cells, scores: HostArray, branches: HostArray) -> None:
        self.cells, self.branches = cells, branches
        self.scores[cells.columns, cells.nodes] = scores

    def tests(self, columns: HostArray, nodes: HostArray) -> Tests:
        """The tests on these `columns` at these `nodes`, which ascend."""
        count, nominal = self.scores.shape[1], self.schema.nominal[columns]
        thresholds, reverse = np.full(len(nodes), np.nan), np.zeros(len(nodes), bool)
        sizes, (levels, branches) = np.zeros(len(nodes), np.int64), np.empty((2, 0), np.int64)
        if self.cuts:
            at = self.cuts.columns.searchsorted(columns[~nominal]), nodes[~nominal]
            gaps = self.cuts.lows[at], self.cuts.highs[at], self.schema.times[columns[~nominal]]
            thresholds[~nominal] = thresholds_between(*gaps)
            reverse[~nominal] = self.cuts.reverse[at]
        if self.cells:
            keys = self.cells.columns * count + self.cells.nodes
            chosen = keys.searchsorted((columns * count + nodes)[nominal])
            listed, _ = spans(self.cells.starts, chosen)
            sizes[nominal] = self.cells.sizes[chosen]
            levels, branches = self.cells.levels[listed], self.branches[listed]
        starts = nodes.searchsorted(np.arange(count + 1))
        level_starts = np.append(0, sizes.cumsum())
        return Tests(starts, columns, thresholds, reverse, level_starts, levels, branches)


def tests_of_cuts(schema: Schema, cuts: Grown) -> Tests:
    """A cut on a nominal column lies between its two categories."""
    nominal = schema.nominal[cuts.columns]
    thresholds = thresholds_between(cuts.lows, cuts.highs, schema.times[cuts.columns])
    thresholds[nominal], reverse = np.nan, cuts.reverse[nominal]
    level_starts, levels = np.append(0, 2 * nominal.cumsum()), np.arange(2 * len(reverse)) % 2
    own = cuts.columns, thresholds, cuts.reverse & ~nominal
    return Tests(cuts.starts, *own, level_starts, levels, levels ^ reverse.repeat(2))


def choose_splits(
    columns: SortedColumns,
    schema: Schema,
    target: Target,
    totals: Totals,
    wanted: HostArray,
    how: Splitting,
) -> tuple[Tests, HostArray, HostArray]:
    """Each node's split if it has one, its number of branches, and its gain."""
    cuts = columns.thresholds(target, totals, how.criterion, how.least, wanted, how.by_ratio)
    found, cells = Candidates(schema, len(columns), cuts), None
    if levels := columns.levels(target, totals):
        # A category too small for a branch of its own goes with the missing cells.
        large = (how.least if how.multiway else Least()).met_by(levels.sums)
        cells = Cells.of(levels, wanted[levels.groups] & large)
    if cells and how.multiway:
        found.add(cells, *one_branch_each(cells, how.criterion))
    elif cells:
        in_order = schema.two_valued[cells.columns]
        found.add(cells, *best_subsets(cells, how.criterion, how.least, totals.slack, in_order))
    if how.charge_thresholds:
        if cuts:
            found.scores[cuts.columns] -= np.log2(
                np.maximum(columns.distinct()[cuts.columns] - 1, 1)
            )
        found.scores[found.scores <= totals.slack] = -np.inf
    merits, slack = found.scores, totals.slack
    if how.by_ratio:
        merits, slack = _gain_ratios(found, totals), totals.slack / totals.sums[:, WEIGHT]
    best = np.argmax(merits >= merits.max(axis=0) - slack, axis=0)
    gains = found.scores[best, np.arange(len(best))]
    (nodes,) = np.nonzero(gains > -np.inf)
    tests, branches = found.tests(best[nodes], nodes), np.zeros(len(best), np.int64)
    branches[nodes] = np.maximum(np.diff(tests.level_starts), 2) if how.multiway else 2
    return tests, branches, np.maximum(gains, 0)


def _gain_ratios(found: Candidates, totals: Totals) -> HostArray:
    """As in C4.5, only splits with at least the average gain compete: a lopsided one has a high
    ratio for no merit. Rows with a missing cell count as one more branch."""
    weights, gains = totals.sums[:, WEIGHT], found.scores
    spread = np.ones_like(gains)
    if cuts := found.cuts:
        sides = cuts.sides[..., WEIGHT]
        rest = np.maximum(weights[:, None] - sides.sum(axis=2, keepdims=True), 0)
        sizes = class_sums(np.concatenate([sides, rest], axis=2))
        spread[cuts.columns] = total_impurity(Criterion.ENTROPY, sizes)
    if cells := found.cells:
        branch, own = cells.starts[cells.cell] + found.branches, weights[cells.nodes]
        sizes = np.bincount(branch, cells.sums[:, WEIGHT], len(branch) + 1)[:-1]
        spread[cells.columns, cells.nodes] = _bits(own - cells.total(sizes), own) + cells.total(
            _bits(sizes, own[cells.cell])
        )
    possible = gains > -np.inf
    average = np.where(possible, gains, 0).sum(axis=0) / np.maximum(possible.sum(axis=0), 1)
    competing = possible & (gains >= average - totals.slack)
    return np.where(competing, gains / np.where(spread > 0, spread, 1), -np.inf)


def _bits(part: HostArray, whole: HostArray) -> HostArray:
    return part * np.log2(whole / np.where(part > 0, part, whole))


def choose_surrogates(
    columns: SortedColumns,
    schema: Schema,
    sides: Target,
    splits: Tests,
    wanted: HostArray,
    most: int,
) -> tuple[Tests, HostArray]:
    """Up to `most` tests that mimic each split, best first, and their adjusted agreement.

    As in rpart (Therneau and Atkinson), a surrogate must beat sending every row the same way, a
    row that it cannot read counts against it, and a threshold must leave two rows on each side.
    `sides` gives each row's branch as its class, or -1 if the split could not read it.
    """
    totals = columns.totals(sides)
    cuts = columns.thresholds(sides, totals, Criterion.AGREEMENT, Least(2), wanted)
    found, (first, second) = Candidates(schema, len(columns), cuts), totals.sums[:, PARTS].T
    if (levels := columns.levels(sides, totals)) and (
        cells := Cells.of(levels, wanted[levels.groups] & (levels.sums[:, ROWS] > 0))
    ):
        found.add(cells, *agreeing_subsets(cells, second > first))
    found.scores[splits.columns, np.flatnonzero(np.diff(splits.starts))] = -np.inf
    (hopeful,) = np.nonzero(found.scores.max(axis=0) > np.maximum(first, second))
    first, second = first[hopeful], second[hopeful]
    gained = found.scores.take(hopeful, axis=1) - np.maximum(first, second)
    adjusted = np.round(gained / np.minimum(first, second), 10).T
    ranked = np.argsort(-adjusted, axis=1, stable=True)[:, :most]
    nodes, ranks = np.nonzero(np.take_along_axis(adjusted, ranked, axis=1) > 0)
    chosen = ranked[nodes, ranks]
    return found.tests(chosen, hopeful[nodes]), adjusted[nodes, chosen]
