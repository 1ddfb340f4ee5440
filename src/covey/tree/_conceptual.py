"""Clusters that are each defined by a rule: a regression tree whose targets are its own columns.

See Chavent (1998), Pattern Recognition Letters 19, and Blockeel, De Raedt and Ramon (1998), ICML.
"""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import Array, place_of, to_host
from covey._backend.memory import check_result_fits
from covey._backend.operations import count_labels, lookup
from covey._backend.parameters import as_count
from covey._blocks import rowwise
from covey._estimator import checked_n_clusters
from covey._frames import Column, Table
from covey._logic import Condition, Rule, RuleSet
from covey.kernels import Criterion, Least, SortedColumns, Target, descend
from covey.tree._base import TreeModel, depth_limit
from covey.tree._choice import Splitting
from covey.tree._growth import Limits, grow
from covey.tree._reading import depth_first

_MOST_CATEGORIES = 16


class ConceptualClustering(ClusterMixin, TreeModel):
    """Divide rows by one column at a time, so that each cluster is a rule that people can read.

    Each split is the one that most lowers the spread within clusters. Every column counts alike:
    numbers and ordered categories by their variance, and other categories by the Gini impurity of
    their 16 most common values. Missing cells add no spread.

    Parameters
    ----------
    n_clusters : int
    max_depth : int, optional
        The most conditions in a rule.
    min_samples_leaf : int
        The smallest cluster.
    scale : bool
        False leaves numbers in their own units, for columns that share one.
    max_surrogates, categorical_features, device
        As for `DecisionTreeClassifier`.

    Attributes
    ----------
    labels_ : array
    rules_ : RuleSet
        Rule i defines cluster i.
    explained_ : float
        The share of the spread that lies between clusters.

    Examples
    --------
    >>> ConceptualClustering(2).fit([[1, "a"], [2, "a"], [8, "b"], [9, "b"]]).rules_
    1. if x0 < 5 then 0
    2. if x0 >= 5 then 1
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        scale: bool = True,
        max_surrogates: int = 5,
        categorical_features: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.scale = scale
        self.max_surrogates = max_surrogates
        self.categorical_features = categorical_features
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        how = Splitting(
            Criterion.VARIANCE,
            Least(as_count(self.min_samples_leaf, "min_samples_leaf")),
            surrogates=as_count(self.max_surrogates, "max_surrogates"),
        )
        with self._training_table(X) as table:
            k = checked_n_clusters(self.n_clusters, table.rows)
            amounts = _coordinates(table, bool(self.scale))
            target = Target(amounts.shape[1], amounts=amounts)
            columns = SortedColumns.of(table.values, table.schema.nominal, target.width)
            tree = grow(
                table, columns, target, how, Limits(depth_limit(self.max_depth, 1), leaves=k)
            )
            leaves = [node for node, _ in depth_first(tree) if not tree.n_children[node]]
            if len(leaves) < k and self.max_depth is None:
                message = (
                    f"Only {len(leaves)} of {k} clusters were found: no more splits are possible."
                )
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
            self.tree_, self._cluster_of = tree, np.full(tree.node_count, -1)
            self._cluster_of[leaves] = np.arange(len(leaves))
            labels = lookup(table.place.put(self._cluster_of), descend(table.values, tree.router))
            self.labels_ = place_of(X).put(labels)
            self.explained_ = (
                float(1 - tree.risk[leaves].sum() / tree.risk[0]) if tree.risk[0] else 0.0
            )
        return self

    @property
    def rules_(self) -> RuleSet:
        return self.to_rules()

    @rowwise
    def predict(self, X: Any) -> Array:
        """The cluster whose rule each row satisfies."""
        self._check_fitted()
        return self._of_leaves(X, self._cluster_of)

    def _facts(self, node: int) -> list[str]:
        cluster = self._cluster_of[node]
        return ["divided" if cluster < 0 else f"cluster {cluster}", self._size(node)]

    def _rule(self, node: int, conditions: tuple[Condition, ...]) -> Rule:
        return Rule(conditions, int(self._cluster_of[node]))


def _coordinates(table: Table, scale: bool) -> Array:
    """Points whose squared distances measure the spread."""
    columns, place = table.schema.columns, table.place
    width = sum(min(len(c.levels), _MOST_CATEGORIES) if c.kind == "nominal" else 1 for c in columns)
    what = f"The spread of {table.rows:,} rows"
    check_result_fits(
        place, 16 * table.rows * width, what, "Fit on a sample, and predict the rest."
    )
    return place.xp.concat([_axes(table.cells(c.name), c, scale) for c in columns], axis=1)


def _axes(cells: Array, column: Column, scale: bool) -> Array:
    place = place_of(cells)
    xp, present = place.xp, ~place.xp.isnan(cells)
    axes = xp.astype(cells, xp.float64)[:, None]
    if not xp.any(present):
        return xp.zeros_like(axes)
    if column.kind == "nominal":
        sizes = to_host(count_labels(xp.astype(cells[present], xp.int64), len(column.levels)))
        common = np.argsort(-sizes, stable=True)[:_MOST_CATEGORIES].astype(float)
        axes = xp.astype(axes == place.put(common), xp.float64)
    axes = axes - axes[int(xp.argmax(xp.astype(present, xp.int8))), :]
    axes = xp.where(present[:, None], axes - xp.mean(axes[present], axis=0), 0.0)
    if not (scale or column.categorical) or not (largest := float(xp.max(xp.abs(axes)))):
        return axes
    axes /= largest
    spread = float(xp.sum(axes * axes)) / int(xp.count_nonzero(present))
    # An identifier's few common values must not be blown up to a whole column's worth.
    covered = sizes[common.astype(int)].sum() / sizes.sum() if column.kind == "nominal" else 1
    return axes * float(covered / spread) ** 0.5
