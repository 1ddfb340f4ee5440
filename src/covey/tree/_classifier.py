"""Classification trees."""

from typing import Any, Self

import numpy as np

from covey._backend.arrays import Array, HostArray, to_host
from covey._backend.parameters import as_share, check_choice
from covey._blocks import rowwise
from covey._estimator import check_target_count
from covey._logic import Condition, Rule, shown
from covey._supervised import Classifier, class_row_weights
from covey.kernels import Criterion, Target
from covey.tree._nodes import Tree
from covey.tree._pruning import pessimistic_splits
from covey.tree._supervised import SupervisedTree

_CRITERIA = {
    "gini": Criterion.GINI,
    "entropy": Criterion.ENTROPY,
    "log_loss": Criterion.ENTROPY,
    "gain_ratio": Criterion.ENTROPY,
    "misclassification": Criterion.ERROR,
    "error": Criterion.ERROR,
}


class DecisionTreeClassifier(Classifier, SupervisedTree):
    """A classification tree, grown greedily with exact thresholds.

    `X` may hold numbers, dates, ordered and unordered categories, and missing cells. Among equally
    good splits the first column wins, and then the lowest threshold.

    Parameters
    ----------
    criterion : {"gini", "entropy", "gain_ratio", "misclassification"}
    multiway : bool
        Give each category of a nominal column its own branch, instead of finding two subsets.
    max_depth, max_leaf_nodes : int, optional
        With `max_leaf_nodes`, the splits that lower the impurity most are made first.
    min_samples_split, min_samples_leaf : int, or a share of the rows
    min_weight_fraction_leaf : float
    min_impurity_decrease : float
        The least fall in impurity, weighted by the node's share of the rows.
    max_surrogates : int
        How many stand-in splits to keep for rows whose cell is missing or has a category that the
        node did not see. Rows that none can read take the largest branch. With 0, as in rpart,
        such training rows stay at the node.
    ccp_alpha : float
        Cost-complexity pruning: the price of a leaf. See `pruning_table_`.
    ccp_risk : {"auto", "impurity", "error"}
        What that price is set against: impurity, as in scikit-learn, or the error rate, as in
        rpart. "auto" is the error rate under ``prune="1se"``.
    prune : {None, "1se", "pessimistic"}
        "1se" takes the smallest subtree whose error over `cv` folds is within one standard error of
        the least. "pessimistic" is C4.5's pruning, which is harder for a lower `confidence`.
    cv : int
    confidence : float
    class_weight : "balanced" or dict, optional
    categorical_features : list or dict, optional
        Columns of numbers that name categories, by name or position. A dict may give a column's
        levels in order, which makes it ordinal.
    random_state : int or NumPy generator
        Deals the folds. Growth uses no random numbers.
    device : {None, "cpu", "cuda", "auto"}

    Attributes
    ----------
    classes_ : array
    tree_ : Tree
    ccp_alpha_ : float
        The price that it was pruned at.

    Examples
    --------
    >>> X = [["sun", 30], ["sun", 18], ["rain", 21], ["rain", 16], ["sun", 20]]
    >>> print(DecisionTreeClassifier().fit(X, ["in", "out", "in", "in", "out"]).to_text(1))
    all: 'in' (60%, 5 rows)
    |   x0 = rain: 'in' (100%, 2 rows) *
    |   x0 = sun: out (67%, 3 rows) ...
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        multiway: bool = False,
        max_depth: int | None = None,
        max_leaf_nodes: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        min_impurity_decrease: float = 0.0,
        max_surrogates: int = 5,
        ccp_alpha: float = 0.0,
        ccp_risk: str = "auto",
        prune: str | None = None,
        cv: int = 10,
        confidence: float = 0.25,
        class_weight: Any = None,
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
        self.max_surrogates = max_surrogates
        self.ccp_alpha = ccp_alpha
        self.ccp_risk = ccp_risk
        self.prune = prune
        self.cv = cv
        self.confidence = confidence
        self.class_weight = class_weight
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow and prune the tree. Rows of weight 0 are left out."""
        check_choice(self.criterion, "criterion", tuple(_CRITERIA))
        check_choice(self.ccp_risk, "ccp_risk", ("auto", "impurity", "error"))
        check_choice(self.prune, "prune", (None, "1se", "pessimistic"))
        confidence = as_share(self.confidence, "confidence")
        classes, codes = self._encode_target(y)
        with self._training_table(X) as table:
            check_target_count(codes.shape, table.rows)
            weights = class_row_weights(self.class_weight, sample_weight, classes, codes)
            target = Target(classes.shape[0], codes.astype(np.int32), weights=weights)
            criterion, by_ratio = _CRITERIA[self.criterion], self.criterion == "gain_ratio"
            settings = self._settings(table.rows, weights, criterion=criterion, by_ratio=by_ratio)
            self._learn(table, target, *settings)
            if self.prune == "pessimistic":
                self.tree_ = self.tree_.pruned(pessimistic_splits(self.tree_, confidence))
        self.classes_ = classes
        return self

    def _pruning_risk(self, tree: Tree) -> HostArray:
        if self.ccp_risk == "error" or (self.ccp_risk == "auto" and self.prune == "1se"):
            return tree.value.sum(axis=1) - tree.value.max(axis=1)
        return tree.risk

    def _loss(self, tree: Tree, nodes: HostArray, truth: HostArray) -> HostArray:
        return (tree.majority[nodes] != truth).astype(float)

    @rowwise
    def predict(self, X: Any) -> Array:
        """The heaviest class in each row's leaf; on a tie, the first."""
        return self._labels(self._of_leaves(X, self._fitted_tree().majority))

    @rowwise
    def predict_proba(self, X: Any) -> Array:
        """Each class's share of each row's leaf, in the order of `classes_`."""
        return self._of_leaves(X, self._fitted_tree().shares)

    def _facts(self, node: int) -> list[str]:
        label = to_host(self.classes_).tolist()[self.tree_.majority[node]]
        return [shown(label), f"{self.tree_.shares[node].max():.0%}", self._size(node)]

    def _rule(self, node: int, conditions: tuple[Condition, ...]) -> Rule:
        return Rule.counting(conditions, to_host(self.classes_), self.tree_.value[node])
