"""Decision trees on tables of numbers, categories and missing cells."""

from covey.tree._classifier import DecisionTreeClassifier
from covey.tree._conceptual import ConceptualClustering
from covey.tree._impurity import (
    entropy,
    gain_ratio,
    gini,
    information_gain,
    misclassification_error,
)
from covey.tree._nodes import Tree
from covey.tree._regressor import DecisionTreeRegressor

__all__ = [
    "ConceptualClustering",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "Tree",
    "entropy",
    "gain_ratio",
    "gini",
    "information_gain",
    "misclassification_error",
]
