"""Regression trees."""

from typing import Any, Self

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, to_host
from covey._backend.parameters import as_share, check_choice
from covey._blocks import rowwise
from covey._estimator import check_target_count, row_weights
from covey._logic import Condition, Rule
from covey._supervised import Regressor
from covey.kernels import Criterion, Target
from covey.tree._nodes import Tree
from covey.tree._supervised import SupervisedTree


class DecisionTreeRegressor(Regressor, SupervisedTree):
    """A regression tree: each split makes the sum of squares between its branches greatest.

    It takes the parameters of `DecisionTreeClassifier`, and one more. `y` may have several columns.

    Parameters
    ----------
    max_p_value : float, optional
        Make a split only if the p-value of its F statistic is at most this. The p-value takes no
        account of the search that found the split, so pure noise often passes 0.05.

    Attributes
    ----------
    tree_ : Tree
    f_statistics_, p_values_ : arrays
        For each node, the one-way analysis of variance of its branches. NaN for a leaf.

    Examples
    --------
    >>> model = DecisionTreeRegressor(max_depth=1).fit([[x] for x in range(6)], [1, 2, 3, 5, 6, 7])
    >>> print(model.to_text())
    all: 4 (6 rows, F = 24, p = 0.008)
    |   x0 < 2.5: 2 (3 rows) *
    |   x0 >= 2.5: 6 (3 rows) *
    """

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        multiway: bool = False,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_p_value: float | None = None,
        max_surrogates: int = 5,
        ccp_alpha: float = 0.0,
        prune: str | None = None,
        cv: int = 10,
        categorical_features: Any = None,
        random_state: Any = 0,
        device: str | None = None,
    ) -> None:
        self.criterion = criterion
        self.multiway = multiway
        self.max_depth = max_depth
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.min_impurity_decrease = min_impurity_decrease
        self.max_p_value = max_p_value
        self.max_surrogates = max_surrogates
        self.ccp_alpha = ccp_alpha
        self.prune = prune
        self.cv = cv
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow and prune the tree. Rows of weight 0 are left out."""
        check_choice(self.criterion, "criterion", ("squared_error", "anova"))
        check_choice(self.prune, "prune", (None, "1se"))
        p_value = None if self.max_p_value is None else as_share(self.max_p_value, "max_p_value")
        amounts = to_host(self._encode_target(y))
        with self._training_table(X) as table:
            check_target_count(amounts.shape, table.rows)
            amounts = amounts.reshape(table.rows, -1)
            weights = row_weights(sample_weight, table.rows, HOST)
            spread = np.max(amounts.max(axis=0) / 2 - amounts.min(axis=0) / 2)
            if spread and not 1e-140 < spread < 1e140:
                raise ValueError(f"y spans {2 * spread:.3g}, and its squares cannot: rescale it.")
            how, limits = self._settings(table.rows, weights, criterion=Criterion.VARIANCE)
            target = Target(amounts.shape[1], amounts=amounts, weights=weights)
            self._learn(table, target, how, limits._replace(p_value=p_value))
        return self

    @property
    def f_statistics_(self) -> HostArray:
        return self._fitted_tree().anova[0]

    @property
    def p_values_(self) -> HostArray:
        return self._fitted_tree().anova[1]

    def _loss(self, tree: Tree, nodes: HostArray, truth: HostArray) -> HostArray:
        return np.sum((tree.value[nodes] - truth) ** 2, axis=1)

    @rowwise
    def predict(self, X: Any) -> Array:
        """The mean of each row's leaf."""
        means = self._fitted_tree().value
        return self._of_leaves(X, means[:, 0] if means.shape[1] == 1 else means)

    def _facts(self, node: int) -> list[str]:
        tree = self.tree_
        # Enough digits to show the target's spread, however far it is from 0.
        sizes = np.abs(tree.value[0]).max(), np.sqrt(tree.impurity[0])
        digits = 6 + int(np.clip(np.log10(sizes[0] / sizes[1]) - 1, 0, 11)) if all(sizes) else 6
        facts = [", ".join(f"{mean:.{digits}g}" for mean in tree.value[node]), self._size(node)]
        if tree.n_children[node] and not np.isnan(self.p_values_[node]):
            facts += [f"F = {self.f_statistics_[node]:.4g}", f"p = {self.p_values_[node]:.2g}"]
        return facts

    def _rule(self, node: int, conditions: tuple[Condition, ...]) -> Rule:
        if self.tree_.value.shape[1] > 1:
            raise ValueError("A rule has one outcome, and this tree has several targets.")
        return Rule(conditions, self.tree_.value[node].item())
