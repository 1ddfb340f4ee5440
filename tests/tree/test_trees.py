"""Limits, pruning, and reading a tree."""

import dataclasses
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sklearn.tree
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from support import tables

from covey.tree import ConceptualClustering, DecisionTreeClassifier, DecisionTreeRegressor, _growth


def smooth(rng, n=300):
    X = rng.normal(size=(n, 4)).astype("f4")
    return X, X[:, 0] + np.sin(3 * X[:, 1]) + rng.normal(0, 0.3, n)


@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 3},
        {"max_leaf_nodes": 17},
        {"min_samples_leaf": 0.03},
        {"min_samples_split": 25},
        {"min_weight_fraction_leaf": 0.04},
        {"min_impurity_decrease": 0.004},
        {"ccp_alpha": 0.004},
    ],
    ids=str,
)
def test_limits_mean_what_they_do_in_scikit_learn(rng, limit):
    (X, y), weights = smooth(rng), rng.uniform(0.5, 2, 300)
    ours, theirs = (
        kind(**{"min_samples_leaf": 4} | limit).fit(X, y, weights)
        for kind in (DecisionTreeRegressor, sklearn.tree.DecisionTreeRegressor)
    )
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)


def test_several_targets_and_the_pruning_path(rng):
    X, y = smooth(rng)
    ours, theirs = (
        kind(min_samples_leaf=5).cost_complexity_pruning_path(X, np.c_[y, X[:, 2]])
        for kind in (DecisionTreeRegressor, sklearn.tree.DecisionTreeRegressor)
    )
    assert_allclose(ours.ccp_alphas, 2 * theirs.ccp_alphas, atol=1e-12)  # a sum, not their mean
    assert_allclose(ours.impurities, 2 * theirs.impurities)


@pytest.mark.parametrize("risk", ["impurity", "error"])
def test_each_line_of_the_pruning_table_can_be_had(rng, risk):
    X, y = smooth(rng, 150)
    table = DecisionTreeClassifier(ccp_risk=risk).fit(X, y > 0).pruning_table_
    assert table["n_leaves"][-1] == 1
    assert (np.diff(table["n_leaves"]) < 0).all()
    for alpha, leaves, left in zip(
        table["ccp_alpha"], table["n_leaves"], table["risk"], strict=True
    ):
        model = DecisionTreeClassifier(ccp_risk=risk, ccp_alpha=alpha).fit(X, y > 0)
        assert model.get_n_leaves() == leaves
        if risk == "error":
            assert 1 - model.score(X, y > 0) == pytest.approx(left)


def test_one_standard_error_rule_keeps_the_signal_alone(rng):
    X = rng.uniform(size=(600, 5))
    steps = (X[:, 0] > 0.5) * (1 + (X[:, 1] > 0.5))
    noisy = np.where(rng.random(600) < 0.1, rng.integers(3, size=600), steps)
    assert DecisionTreeClassifier(prune="1se").fit(X, noisy).get_n_leaves() == 3
    assert (
        DecisionTreeRegressor(prune="1se").fit(X, steps + rng.normal(0, 0.3, 600)).get_n_leaves()
        == 3
    )
    assert DecisionTreeRegressor(prune="1se").fit(X, rng.normal(size=600)).get_n_leaves() == 1


@pytest.mark.parametrize(("odd", "leaves"), [(1, 1), (3, 3)])
def test_pessimistic_pruning(odd, leaves):
    """Pure leaves of 6, 9 and 1 rows expect 3.27 errors, and one leaf of all 16 expects 2.55."""
    X, y = [["n"]] * 6 + [["y"]] * 9 + [["u"]] * odd, ["d"] * 15 + ["r"] * odd
    assert (
        DecisionTreeClassifier(multiway=True, prune="pessimistic").fit(X, y).get_n_leaves()
        == leaves
    )


def test_cross_validated_error_is_that_of_refitting(rng):
    X, y = smooth(rng, 24)
    table = DecisionTreeRegressor(prune="1se", cv=24, min_samples_leaf=3).fit(X, y).pruning_table_
    middle = np.sqrt(table["ccp_alpha"][1] * table["ccp_alpha"][2])
    refit = DecisionTreeRegressor(ccp_alpha=middle, min_samples_leaf=3)
    losses = [
        (refit.fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[[i]]) - y[i]) ** 2
        for i in range(24)
    ]
    assert (table["cv_error"][1], table["cv_se"][1]) == pytest.approx(
        (np.mean(losses), np.std(losses) / 24**0.5)
    )


@pytest.mark.parametrize("multiway", [False, True])
def test_f_statistics_and_stopping_by_them(rng, multiway):
    X, y = tables.mixed(rng, 300)
    model = DecisionTreeRegressor(max_p_value=0.001, multiway=multiway).fit(X, y)
    passes, tree = model.decision_path(X).toarray() > 0, model.tree_
    assert 2 < model.get_n_leaves() < 40
    for node in np.flatnonzero(~tree.is_leaf):
        f, p = scipy.stats.f_oneway(*(y[passes[:, child]] for child in tree.children(node)))
        assert (model.f_statistics_[node], model.p_values_[node]) == pytest.approx((f, p))
        assert p <= 0.001
    assert f"F = {model.f_statistics_[0]:.4g}" in model.to_text().splitlines()[0]


def test_a_few_rows_have_the_paths_that_they_have_among_many(rng):
    X = rng.normal(size=(300, 3))
    model = DecisionTreeRegressor().fit(X, rng.normal(size=300))
    few, many = model.decision_path(X[[9, 2, 9]]), model.decision_path(X)
    assert_array_equal(few.toarray(), many.toarray()[[9, 2, 9]])


def test_surrogates_stand_in_for_cells_that_were_never_missing():
    X = pd.DataFrame({"a": np.arange(20.0), "b": -np.arange(20.0), "c": list("x" * 8 + "y" * 12)})
    model = DecisionTreeClassifier().fit(X, np.arange(20) >= 8)
    new = pd.DataFrame({"c": ["y", "x", "unseen"], "b": [0, np.nan, np.nan], "a": np.nan})
    assert model.predict(new).tolist() == [False, False, True]
    assert str(model.explain(new)[0]) == "if a < 7.5 then False  (8 of 8)"


def test_a_very_deep_tree_needs_no_recursion():
    X, y = np.arange(1100.0)[:, None], np.arange(1100) % 2
    model = DecisionTreeClassifier().fit(X, y)
    assert model.get_depth() > 1000
    assert len(model.to_text().splitlines()) == 2199
    assert len(model.pruning_table_["cp"]) > 1
    assert_array_equal(model.to_rules().predict(X), y)


def test_class_weights(rng):
    X, y = np.zeros((10, 1)), ["rare"] + ["common"] * 9
    assert_allclose(
        DecisionTreeClassifier(class_weight="balanced").fit(X, y).predict_proba(X[:1]), 0.5
    )
    assert DecisionTreeClassifier(class_weight={"rare": 10}).fit(X, y).predict(X[:1]) == "rare"
    with pytest.raises(ValueError, match=r"class_weight names \['Rare'\]"):
        DecisionTreeClassifier(class_weight={"Rare": 10}).fit(X, y)


def test_graphviz_keeps_text_as_text():
    X = pd.DataFrame({'a"]; x -> y [b': ["\\", "&lt;\n"]})
    source = DecisionTreeClassifier().fit(X, ["p", "q"]).to_graphviz()
    assert r"""0 -> 2 [label="'a\"]; x -> y [b' = '\\\\'"];""" in source
    assert r"&amp;lt;\\n" in source


def test_conceptual_clusters_are_their_rules(rng):
    group = rng.integers(3, size=300)
    X = pd.DataFrame(
        {
            "spend": 1e6 * ((group == 2) * 10 + rng.normal(size=300)),
            "visits": (group == 2) * 10 + rng.normal(size=300),
            "plan": np.where(group == 0, "free", "paid"),
            "seats": np.where(group == 0, 1, rng.integers(20, 25, 300)),
            "name": [f"row {i}" for i in range(300)],
        }
    )
    model = ConceptualClustering(3).fit(X)
    assert adjusted_rand_score(group, model.labels_) == 1
    assert "name" not in str(model.rules_)
    assert_array_equal(model.rules_.covers(X), np.eye(3, dtype=bool)[model.labels_])
    assert tables.run_sql(model.to_sql(), X) == model.labels_.tolist()


def test_conceptual_clustering_says_when_rows_run_out():
    with pytest.warns(UserWarning, match="Only 2 of 3"):
        assert ConceptualClustering(3).fit_predict([[0], [0], [5], [5]]).tolist() == [0, 0, 1, 1]


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    criterion=st.sampled_from(["gini", "entropy", "squared_error"]),
    limit=st.sampled_from(
        [
            {},
            {"max_depth": 2},
            {"max_leaf_nodes": 6},
            {"min_samples_leaf": 4},
            {"min_impurity_decrease": 0.01},
        ]
    ),
    weighted=st.booleans(),
)
def test_a_tree_grown_at_once_is_the_one_grown_by_levels(seed, criterion, limit, weighted):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 6, (90, 3)) * [1, 0.1, 1e9], rng.integers(3, size=90)
    kind = DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier
    model = kind(criterion=criterion, **limit)
    weights = rng.integers(0, 4, 90) if weighted else None
    with mock.patch.object(_growth, "_by_levels", side_effect=AssertionError):
        at_once = dataclasses.asdict(model.fit(X, y, weights).tree_)
    with mock.patch.object(_growth, "_at_once", return_value=None):
        np.testing.assert_equal(dataclasses.asdict(model.fit(X, y, weights).tree_), at_once)


def awkward_frame(rng, n):
    """Columns that are mostly their lowest, a middle or their highest value; flags; and gaps."""
    rare = (rng.random((5, n)) < 0.15) * rng.integers(1, 4, (5, n))
    shared, gaps = rng.integers(0, 9, n), np.where(rng.random((2, n)) < 0.2, np.nan, 0)
    flags = {"flag": rare[3] > 0, "yes": pd.Categorical(np.where(shared > 3, "y", "n"))}
    flags["yes"][np.isnan(gaps[1])] = np.nan
    mostly = {"low": rare[0], "middle": rare[1] * rng.choice([-1, 1], n), "high": 5 - rare[2]}
    others = {"gaps": shared + gaps[0], "echo": shared + rare[4], "same": np.ones(n)}
    return pd.DataFrame(flags | mostly | others)


@settings(max_examples=200)
@given(
    seed=st.integers(0, 999),
    criterion=st.sampled_from(["gini", "entropy", "error", "squared_error"]),
    options=st.sampled_from(
        [
            {},
            {"max_surrogates": 0},
            {"max_surrogates": 1},
            {"min_samples_leaf": 5},
            {"multiway": True},
        ]
    ),
    limits=st.just({})
    | st.fixed_dictionaries(
        {},
        optional={
            "max_leaf_nodes": st.integers(2, 30),
            "min_impurity_decrease": st.sampled_from([0.003, 0.01]),
        },
    ),
    weighted=st.booleans(),
)
def test_common_values_flags_and_gaps_give_the_tree_grown_by_levels(
    seed, criterion, options, limits, weighted
):
    rng = np.random.default_rng(seed)
    X, y = awkward_frame(rng, 100), rng.integers(3, size=100)
    kind = DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier
    model = kind(criterion=criterion, **options, **limits)
    weights = rng.integers(0, 4, 100) if weighted else None
    with (
        mock.patch.object(_growth, "_by_levels", side_effect=AssertionError),
        mock.patch("covey.kernels._cpu.growth._BATCH_VALUES", 100),
        mock.patch("covey.kernels._cpu.growth.workers", return_value=1 + seed % 5),
    ):
        at_once = dataclasses.asdict(model.fit(X, y, weights).tree_)
    with mock.patch.object(_growth, "_at_once", return_value=None):
        by_levels = dataclasses.asdict(model.fit(X, y, weights).tree_)
    assert_allclose(at_once.pop("gain"), by_levels.pop("gain"), atol=1e-11)
    np.testing.assert_equal(at_once, by_levels)


@pytest.mark.parametrize("limit", [{"max_leaf_nodes": 12}, {"min_impurity_decrease": 0.01}])
def test_little_is_grown_beyond_a_limit(rng, limit):
    X = np.where(rng.random((2000, 4)) < 0.1, np.nan, rng.normal(size=(2000, 4)))
    y = np.nansum(X, axis=1) + rng.normal(size=2000)
    with mock.patch.object(_growth, "tests_of_cuts", wraps=_growth.tests_of_cuts) as spy:
        tree = DecisionTreeRegressor(**limit).fit(X, y).tree_
    assert 20 < tree.node_count < len(spy.call_args.args[1].gains) < 3 * tree.node_count


def test_common_rows_of_tiny_weight_still_get_their_leaf():
    X, y = np.r_[np.zeros(90), np.ones(10)][:, None], np.r_[np.full(90, 7.0), np.arange(10)]
    model = DecisionTreeRegressor().fit(X, y, np.r_[np.full(90, 1e-9), np.full(10, 1e3)])
    assert_allclose(model.predict([[0], [1]]), [7, 4.5])


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u2", "i4", "i8"])
def test_whole_numbers_go_where_their_floats_do(dtype):
    top = 1 if dtype == "?" else min(np.iinfo(dtype).max, 2**40)
    X = np.array([[top - 1], [top]])
    model = DecisionTreeClassifier().fit(X.astype("f8"), [3, 4])
    assert model.predict(X.astype(dtype)).tolist() == [3, 4]


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, DecisionTreeRegressor])
@pytest.mark.parametrize("options", [{}, {"prune": "1se"}, {"max_leaf_nodes": 3}], ids=str)
def test_a_constant_target_gives_the_root_alone(rng, kind, options):
    X = pd.DataFrame({"a": list("xyz") * 30, "b": rng.normal(size=90), "c": np.nan})
    for table in (X, X[["c", "b"]]):
        model = kind(**options).fit(table, np.full(90, 7), sample_weight=np.arange(90) % 3)
        assert model.tree_.n_node_samples.tolist() == [60]
        assert model.predict(table).tolist() == [7] * 90


def test_a_view_of_some_columns_is_read_as_its_copy_is(rng):
    X, y = smooth(rng)
    for view in (X[:, :3], X[::2, 1:], X[::-1], X[:, ::-2]):
        models = [DecisionTreeRegressor().fit(rows, y[: len(rows)]) for rows in (view, view.copy())]
        assert_array_equal(models[0].apply(view), models[1].apply(view.copy()))
