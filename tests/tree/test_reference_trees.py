"""Trees against R's rpart."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import reference

from covey.tree import DecisionTreeClassifier, DecisionTreeRegressor


def fitted(case):
    X, y = reference.typed_table(case)
    given, expected = case["params"], case["expected"]
    options = {
        "min_samples_split": given["minsplit"],
        "min_samples_leaf": given["minbucket"],
        "max_surrogates": given["maxsurrogate"],
        "ccp_alpha": max(given["cp"], 1e-12) * expected["nodes"][0]["risk"] / expected["n_used"],
    }
    if given["method"] == "anova":
        model = DecisionTreeRegressor(**options)
    else:
        criterion = {"gini": "gini", "information": "entropy"}[given["criterion"]]
        model = DecisionTreeClassifier(criterion=criterion, ccp_risk="error", **options)
    return model.fit(X[y.notna()], y[y.notna()]), X


def stable(case):
    return case["checks"]["predictions_stable"]


@reference.cases("trees", stable)
def test_predictions(case):
    model, X = fitted(case)
    expected = case["expected"]
    assert model.get_n_leaves() == expected["n_leaves"]
    if case["params"]["method"] == "anova":
        assert_allclose(model.predict(X), expected["predictions"], rtol=1e-12)
    else:
        assert model.predict(X).tolist() == expected["predictions"]
    assert model.to_rules().predict(X).tolist() == model.predict(X).tolist()


@reference.cases("trees")
def test_splits_and_surrogates(case):
    model, X = fitted(case)
    tree, theirs = model.tree_, {node["node"]: node for node in case["expected"]["nodes"]}
    tests, waiting = tree.tests, [(0, 1)]
    while waiting:
        node, number = waiting.pop()
        assert tree.n_node_samples[node] == theirs[number]["n"]
        if not (split := theirs[number]["split"]):
            assert tree.is_leaf[node]
            continue
        own = range(tests.starts[node], tests.starts[node + 1])
        listed = [split, *theirs[number]["surrogates"]]
        assert [X.columns[tests.columns[t]] for t in own] == [s["column"] for s in listed]
        for test, their_test in zip(own, listed, strict=True):
            if "threshold" in their_test:
                assert tests.thresholds[test] == pytest.approx(their_test["threshold"])
        first, second = tree.children(node)
        left, value = theirs[2 * number], tree.value[first]
        same = np.allclose(value, left["class_counts"] or left["value"])
        if left["class_counts"]:
            same = sorted(value) == sorted(left["class_counts"])
        waiting += [(first, 2 * number + 1 - same), (second, 2 * number + same)]


@reference.cases("trees", lambda case: case["params"]["method"] == "anova")
def test_pruning_table_and_importance(case):
    model, X = fitted(case)
    ours, expected = model.pruning_table_, case["expected"]
    for row in expected["cp_table"][:-1]:
        (at,) = np.flatnonzero(ours["n_leaves"] == row["n_splits"] + 1)
        assert (ours["cp"][at], ours["relative_risk"][at]) == pytest.approx(
            (row["cp"], row["rel_error"])
        )
    importance = np.array([expected["variable_importance"].get(name, 0) for name in X.columns])
    assert_allclose(model.surrogate_importances_, importance / importance.sum(), atol=1e-9)
