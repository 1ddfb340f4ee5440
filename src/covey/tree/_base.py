"""What can be asked of any fitted tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, Place, place_of, to_host
from covey._backend.operations import lookup, sparse_rows
from covey._backend.parameters import as_count
from covey._blocks import rowwise
from covey._estimator import TableEstimator
from covey._logic import Condition, Rule, RuleSet, merged
from covey.kernels import descend
from covey.tree._nodes import Tree
from covey.tree._reading import as_graphviz, as_text, branch_condition, leaf_paths


class TreeModel(TableEstimator):
    tree_: Tree

    def _facts(self, node: int) -> list[str]:
        """What a node predicts, and then what else to say of it."""
        raise NotImplementedError

    def _rule(self, node: int, conditions: tuple[Condition, ...]) -> Rule:
        raise NotImplementedError

    def _fitted_tree(self) -> Tree:
        self._check_fitted()
        return self.tree_

    @contextmanager
    def _leaves(self, X: Any) -> Iterator[tuple[Array, Place]]:
        with self._new_table(X, unseen=np.nan) as table:
            yield descend(table.values, self.tree_.router), place_of(X)

    def _of_leaves(self, X: Any, of_nodes: HostArray) -> Array:
        with self._leaves(X) as (leaves, home):
            return home.put(lookup(place_of(leaves).put(of_nodes), leaves))

    @rowwise
    def apply(self, X: Any) -> Array:
        """The number of the leaf that each row ends in."""
        with self._leaves(X) as (leaves, home):
            return home.put(leaves)

    def decision_path(self, X: Any) -> Any:
        """A sparse matrix with a 1 for each node (across) that each row (down) passes through."""
        leaves, tree = to_host(self.apply(X)), self.tree_
        if 16 * len(leaves) < tree.node_count:
            nodes, lines = np.unique(leaves, return_inverse=True)
        else:  # which needs no sort
            reached = np.bincount(leaves) > 0
            nodes, lines = np.flatnonzero(reached), reached.cumsum()[leaves] - 1
        lengths = tree.depths[nodes] + 1
        ends = np.cumsum(lengths) - 1
        path = np.empty(ends[-1] + 1, np.int64)
        while len(nodes):
            path[ends] = nodes
            ends, nodes = ends[nodes > 0] - 1, tree.parent[nodes[nodes > 0]]
        paths = sparse_rows(HOST, np.ones(len(path)), path, lengths, tree.node_count)[lines]
        if not place_of(X).is_cuda:
            return paths
        return sparse_rows(place_of(X), paths.data, paths.indices, lengths[lines], tree.node_count)

    def explain(self, X: Any) -> list[Rule]:
        """For each row, the rule of the leaf that it ends in."""
        leaves, tree, rules = to_host(self.apply(X)).tolist(), self.tree_, {}
        for leaf in set(leaves):
            path = [leaf]
            while path[-1]:
                path.append(tree.parent[path[-1]])
            steps = (branch_condition(tree, self._schema, node) for node in path[-2::-1])
            rules[leaf] = self._rule(leaf, merged(steps))
        return [rules[leaf] for leaf in leaves]

    def get_depth(self) -> int:
        return int(self._fitted_tree().depths[-1])

    def get_n_leaves(self) -> int:
        return int(np.count_nonzero(self._fitted_tree().is_leaf))

    @property
    def feature_importances_(self) -> HostArray:
        """Each column's share of the fall in impurity over all the splits."""
        tree = self._fitted_tree()
        totals = np.bincount(tree.feature + 1, tree.decrease, self.n_features_in_ + 1)[1:]
        return totals / (totals.sum() or 1)

    @property
    def surrogate_importances_(self) -> HostArray:
        """The same shares as rpart gives them: a column also earns by standing in for a split."""
        tree = self._fitted_tree()
        credit = np.repeat(tree.gain, np.diff(tree.tests.starts)) * tree.agreement
        totals = np.bincount(tree.tests.columns, credit, self.n_features_in_)
        return totals / (totals.sum() or 1)

    def to_text(self, max_depth: int | None = None, surrogates: bool = False) -> str:
        """One node to a line, with * on the leaves. `surrogates` shows where missing cells go."""
        tree, depth = self._fitted_tree(), depth_limit(max_depth, 0)
        return as_text(tree, self._schema, self._facts, depth, surrogates)

    def to_graphviz(self, max_depth: int | None = None) -> str:
        """Source in Graphviz's DOT language."""
        tree, depth = self._fitted_tree(), depth_limit(max_depth, 0)
        return as_graphviz(tree, self._schema, self._facts, depth)

    def to_rules(self) -> RuleSet:
        """One rule for each leaf. They predict what the tree does, with missing cells too."""
        paths = leaf_paths(self._fitted_tree(), self._schema)
        rules = [self._rule(leaf, merged(path)) for leaf, path in paths]
        classes = to_host(self.classes_) if hasattr(self, "classes_") else None
        return RuleSet(rules, classes=classes, schema=self._schema, from_tree=True)

    def to_sql(self) -> str:
        """A ``CASE`` expression that gives `predict`. See `covey.rules.RuleSet.to_sql`."""
        return self.to_rules().to_sql()

    def _size(self, node: int) -> str:
        count = self.tree_.n_node_samples[node]
        return f"{count:,} row{'s' * int(count != 1)}"


def depth_limit(max_depth: Any, at_least: int) -> float:
    return np.inf if max_depth is None else as_count(max_depth, "max_depth", at_least)
