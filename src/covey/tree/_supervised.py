"""Growing and pruning a tree that predicts a target."""

import copy
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from covey._backend.arrays import HostArray, to_host
from covey._backend.parameters import as_amount, as_count
from covey._backend.progress import STARTS, report
from covey._estimator import random_generator
from covey._frames import Table
from covey._table import ResultTable
from covey.kernels import Least, SortedColumns, Target, descend
from covey.tree._base import TreeModel, depth_limit
from covey.tree._choice import Splitting
from covey.tree._growth import Limits, grow
from covey.tree._nodes import Tree
from covey.tree._pruning import collapse_prices, held_out_losses, pruning_table, sum_over_leaves


class SupervisedTree(TreeModel):
    def _pruning_risk(self, tree: Tree) -> HostArray:
        return tree.risk

    def _loss(self, tree: Tree, nodes: HostArray, truth: HostArray) -> HostArray:
        """Of predicting `truth` by each of `nodes`."""
        raise NotImplementedError

    def _settings(
        self, rows: int, weights: HostArray | None, **splitting: Any
    ) -> tuple[Splitting, Limits]:
        share = as_amount(self.min_weight_fraction_leaf, "min_weight_fraction_leaf")
        weight = share * (rows if weights is None else float(weights.sum())) * (1 - 1e-12)
        leaves = self.max_leaf_nodes
        how = Splitting(
            least=Least(_row_count(self.min_samples_leaf, "min_samples_leaf", rows, 1), weight),
            multiway=bool(self.multiway),
            surrogates=as_count(self.max_surrogates, "max_surrogates", 0),
            **splitting,
        )
        return how, Limits(
            depth_limit(self.max_depth, 0),
            _row_count(self.min_samples_split, "min_samples_split", rows, 2),
            None if leaves is None else as_count(leaves, "max_leaf_nodes"),
            as_amount(self.min_impurity_decrease, "min_impurity_decrease"),
        )

    def _learn(self, table: Table, target: Target, how: Splitting, limits: Limits) -> None:
        """`target` is on the host, and some of its weights may be 0."""
        alpha, place = as_amount(self.ccp_alpha, "ccp_alpha"), table.place
        there = Target(target.width, *(None if a is None else place.put(a) for a in target[1:]))
        counted = np.ones(table.rows, bool) if target.weights is None else target.weights > 0
        # Where every row has the same target nothing is split, and any one column will do.
        truth = target.amounts if target.codes is None else target.codes
        searched = slice(1 if _all_alike(truth) else table.shape[1])
        values, nominal = table.values[:, searched], table.schema.nominal[searched]
        columns = SortedColumns.of(values, nominal, target.width, counted)

        def grown(rows: HostArray | None) -> Tree:
            return grow(table, columns if rows is None else columns.where(rows), there, how, limits)

        tree, scores = grown(counted if self.prune == "1se" else None), None
        if alpha or self.prune == "1se":
            risk = self._pruning_risk(tree)
            prices = collapse_prices(tree, risk)
            scores = pruning_table(tree, risk, prices)
            if self.prune == "1se" and tree.node_count > 1:
                folds = ((grown(train), test) for train, test in self._folds(target, counted))
                self._cross_validate(scores, table, target, folds)
                least = scores["cv_error"].argmin()
                near = scores["cv_error"] <= scores["cv_error"][least] + scores["cv_se"][least]
                alpha = max(alpha, float(scores["ccp_alpha"][near].max()))
            tree = tree.pruned(prices > alpha * tree.weighted_n_node_samples[0])
        self.tree_, self.ccp_alpha_, self._scores = tree, alpha, scores

    def _folds(self, target: Target, counted: HostArray) -> Iterator[tuple[HostArray, HostArray]]:
        """A mask of the training rows, and the numbers of the held-out ones."""
        from sklearn.model_selection import KFold, StratifiedKFold

        (rows,) = np.nonzero(counted)
        count, labels = min(as_count(self.cv, "cv", 2), len(rows)), np.zeros(len(rows))
        if target.codes is not None:
            # Classes too small to be in every fold are dealt out with the largest.
            sizes = np.bincount(labels := target.codes[rows])
            labels = np.where(sizes[labels] < count, sizes.argmax(), labels)
        seed = int(random_generator(self.random_state).integers(2**31))
        splitter = (KFold if target.codes is None else StratifiedKFold)(
            count, shuffle=True, random_state=seed
        )
        for done, (_, test) in enumerate(splitter.split(rows, labels)):
            report(STARTS, done, count)
            train = counted.copy()
            train[rows[test]] = False
            yield train, rows[test]

    def _cross_validate(
        self,
        scores: ResultTable,
        table: Table,
        target: Target,
        folds: Iterator[tuple[Tree, HostArray]],
    ) -> None:
        """Add each subtree's held-out error, at the geometric middle of its range of prices."""
        alphas = scores["ccp_alpha"]
        middles = np.append(np.sqrt(alphas[:-1]) * np.sqrt(alphas[1:]), np.inf)
        weights = np.ones(table.rows) if target.weights is None else target.weights
        truth = target.amounts if target.codes is None else target.codes
        sums = np.zeros((2, len(alphas)))
        assert truth is not None
        for tree, test in folds:
            rows = table.place.put(test.astype(np.int32))
            leaves = to_host(
                descend(table.values, tree.router, rows, np.zeros(len(test), np.int64))
            )
            losses = held_out_losses(tree, leaves, truth[test], weights[test], self._loss)
            prices = (
                collapse_prices(tree, self._pruning_risk(tree)) / tree.weighted_n_node_samples[0]
            )
            sums += [sum_over_leaves(tree, prices, middles, loss) for loss in losses]
        mean, mean_square = sums / weights.sum()
        scores["cv_error"] = mean
        scores["cv_se"] = np.sqrt(np.maximum(mean_square - mean**2, 0) / np.count_nonzero(weights))

    @property
    def pruning_table_(self) -> ResultTable:
        """The nested subtrees of the grown tree, from the largest to the root alone.

        Each is best from its `ccp_alpha` up to the next. `cp` is that in rpart's units. With
        ``prune="1se"`` there are also `cv_error` and its standard error, `cv_se`.
        """
        tree = self._fitted_tree()
        if self._scores is not None:
            return self._scores
        risk = self._pruning_risk(tree)
        return pruning_table(tree, risk, collapse_prices(tree, risk))

    def pruned(self, ccp_alpha: float) -> Self:
        """A copy that is pruned at this price, without growing again."""
        tree, model = self._fitted_tree(), copy.copy(self)
        alpha = max(as_amount(ccp_alpha, "ccp_alpha"), self.ccp_alpha_)
        prices = collapse_prices(tree, self._pruning_risk(tree))
        model.tree_ = tree.pruned(prices > alpha * tree.weighted_n_node_samples[0])
        model.ccp_alpha = model.ccp_alpha_ = alpha
        return model

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """scikit-learn's form of `pruning_table_`: `ccp_alphas` and `impurities` of a new fit."""
        from sklearn.base import clone
        from sklearn.utils import Bunch

        scores = clone(self).set_params(prune=None).fit(X, y, sample_weight).pruning_table_
        return Bunch(ccp_alphas=scores["ccp_alpha"], impurities=scores["risk"])


def _all_alike(truth: Any) -> bool:
    return all((part == truth[0]).all() for part in (truth[:64], truth))


def _row_count(value: Any, name: str, rows: int, at_least: int) -> int:
    if isinstance(value, float) and 0 < value <= 1:
        return max(at_least, math.ceil(value * rows))
    return as_count(value, name, at_least)
