"""Rules written by hand, and the SQL of all kinds of rules."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import tables

from covey.rules import CN2, RIPPER, C45Rules, Condition, OneR, Rule, RuleSet, ZeroR
from covey.tree import DecisionTreeClassifier, DecisionTreeRegressor

LOANS = pd.DataFrame(
    {
        "owner": list("ynnynnynnn"),
        "status": list("smsmdmdsms"),
        "income": [125, 100, 70, 120, 95, 60, 220, 85, 75, 90],
    }
)
DEFAULTED = list("nnnnynnyny")
SINGLE = Rule([Condition("status", "==", "s")], "n")
RISKY = Rule([Condition("owner", "!=", "y"), Condition("income", "between", (80, 100))], "y")


def test_coverage_and_accuracy():
    never = Rule([Condition("income", ">", 999)], "y")
    table = RuleSet([SINGLE, RISKY, never]).evaluate(LOANS, DEFAULTED)
    assert_allclose(table["coverage"], [0.4, 0.3, 0])
    assert_allclose(table["accuracy"], [0.5, 1, np.nan])


def test_the_first_rule_decides_and_order_can_be_changed():
    rules = RuleSet([SINGLE, RISKY], "n")
    assert rules.fired(LOANS).tolist() == [0, -1, 0, -1, 1, -1, -1, 0, -1, 0]
    for by in ("rule", "class"):
        assert rules.reordered(by, LOANS, DEFAULTED).predict(LOANS).tolist() == DEFAULTED
    with pytest.raises(ValueError, match="No rule covers row 1"):
        RuleSet([SINGLE]).predict(LOANS)
    with pytest.raises(ValueError, match="no column 'status'"):
        rules.predict(LOANS[["owner", "income"]])


def test_votes():
    rules = RuleSet([SINGLE, RISKY, Rule([Condition("income", "<=", 85)], "y")], "?", ordered=False)
    assert "".join(rules.predict(LOANS)) == "n?n?yy?yyn"  # ties go to the first class
    assert rules.fired(LOANS).tolist() == [0, -1, 0, -1, 1, 2, -1, 1, 2, 0]
    assert_allclose(rules.predict_proba(LOANS)[7], [0, 1 / 3, 2 / 3])
    assert tables.run_sql(rules.to_sql(), LOANS) == rules.predict(LOANS).tolist()


def test_a_named_category_does_not_exhaust_its_column():
    rules = RuleSet([Rule([Condition("owner", "==", level)], level) for level in "yn"])
    assert rules.is_mutually_exclusive()
    assert not rules.is_exhaustive()
    assert rules.is_exhaustive(LOANS)
    assert rules.is_exhaustive(levels={"owner": ["y", "n"]})
    assert not rules.is_exhaustive(levels={"owner": ["y", "n"]}, missing=True)


plain = st.builds(
    Condition,
    st.sampled_from("ab"),
    st.sampled_from(["<", "<=", ">", ">=", "==", "!="]),
    st.integers(0, 1),
)
plain |= st.builds(
    Condition,
    st.just("c"),
    st.sampled_from(["in", "not in"]),
    st.sets(st.sampled_from("xy"), min_size=1),
)
fallbacks = st.none() | st.lists(plain, max_size=1).map(tuple)
conditions = st.builds(lambda c, f: dataclasses.replace(c, if_missing=f), plain, fallbacks)
NUMBERS = [-1, 0, 0.5, 1, 2, np.nan]
GRID = pd.DataFrame(itertools.product(NUMBERS, NUMBERS, ["x", "y", "z", None]), columns=list("abc"))


@settings(max_examples=150)
@given(
    st.lists(st.builds(Rule, st.lists(conditions, max_size=2), st.sampled_from("pq")), max_size=4),
    st.booleans(),
)
def test_logic_and_sql_agree_with_trying_every_row(rules, flag):
    rules, rows = RuleSet(rules, "r", ordered=flag), GRID if flag else GRID.dropna()
    counts = rules.covers(rows).sum(axis=1)
    assert rules.is_exhaustive(missing=flag) == rules.is_exhaustive(rows) == (counts.min() > 0)
    assert (
        rules.is_mutually_exclusive(missing=flag)
        == rules.is_mutually_exclusive(rows)
        == (counts.max() < 2)
    )
    assert tables.run_sql(rules.to_sql(), GRID) == rules.predict(GRID).tolist()


MODELS = [
    DecisionTreeClassifier(),
    DecisionTreeClassifier(multiway=True, criterion="gain_ratio"),
    DecisionTreeClassifier(max_surrogates=0, prune="pessimistic"),
    DecisionTreeRegressor(min_samples_leaf=3),
    *(ZeroR(), OneR(), RIPPER(), CN2(), CN2(ordered=False), C45Rules()),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("columns", [slice(None), [2], [3], [4], [5]], ids=str)
def test_sql_and_rules_give_the_models_own_predictions(rng, model, columns):
    X, y = tables.mixed(rng, 250)
    model.fit(
        X.iloc[:, columns], y if isinstance(model, DecisionTreeRegressor) else tables.labelled(y)
    )
    new, _ = tables.mixed(rng, 400, gaps=0.35, cities=[*tables.CITIES, "unseen"])
    new["size; --"] = new["size; --"].astype(object).mask(new.index < 20, "XXL")
    expected = model.predict(new.iloc[:, columns]).tolist()
    rules = model.rules_ if hasattr(model, "rules_") else model.to_rules()
    assert rules.predict(new).tolist() == expected
    assert tables.run_sql(model.to_sql(), new) == expected
    if rules.from_tree:
        assert_array_equal(rules.covers(new).sum(axis=1), 1)


def test_a_trees_rules_are_one_to_a_leaf_with_intervals_merged(rng):
    v = np.arange(40.0)[:, None]
    assert DecisionTreeClassifier().fit(v, v[:, 0] // 10).to_rules().to_text().splitlines()[1] == (
        "2. if 9.5 <= x0 < 19.5 then 1  (10 of 10)"
    )
    X, y = tables.mixed(rng, 200)
    rules = DecisionTreeClassifier(max_depth=3).fit(X, tables.labelled(y)).to_rules()
    proven = dataclasses.replace(rules, from_tree=False)
    assert proven.is_exhaustive(missing=True)
    assert proven.is_mutually_exclusive(missing=True)


def test_many_votes_stay_within_sqlites_depth():
    rules = RuleSet(
        [Rule([Condition("income", ">", i / 10)], "a") for i in range(1500)], "b", ordered=False
    )
    assert tables.run_sql(rules.to_sql(), LOANS.assign(income=range(10))) == ["b"] + ["a"] * 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a", "=", 1), "op must be"),
        (("a", "in", "xy"), "collection"),
        (("a", "<", "M"), "numbers or dates"),
        (("a", "==", None), "op='missing'"),
    ],
)
def test_bad_conditions(arguments, message):
    with pytest.raises(ValueError, match=message):
        Condition(*arguments)


@pytest.mark.parametrize("ordered", [True, False])
def test_the_default_is_its_outcome_whatever_its_counts(ordered):
    rules = RuleSet([RISKY], Rule((), "z", (("a", 2), ("z", 2))), ordered=ordered)
    assert rules.predict(LOANS[:1]).tolist() == tables.run_sql(rules.to_sql(), LOANS[:1]) == ["z"]
