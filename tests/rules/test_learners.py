"""What each rule learner finds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from support import reference
from support.backends import QUICK

from covey.rules import CN2, RIPPER, C45Rules, OneR, ZeroR

LEARNERS = [RIPPER(), CN2(), CN2(ordered=False), C45Rules()]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_one_exact_rule_whichever_rows_it_grew_on(seed, offset):
    v = np.arange(400.0)
    (rule,) = RIPPER(random_state=seed).fit(offset + v[:, None], v >= 250).rules_
    assert [(c.op, c.value) for c in rule.conditions] == [(">=", offset + 249.5)]


@pytest.mark.parametrize("model", [OneR(), *LEARNERS], ids=repr)
def test_exact_thresholds(model):
    v = np.arange(400.0)[:, None]
    assert model.fit(v, v[:, 0] >= 250).score(v, v[:, 0] >= 250) == 1
    assert len(model.rules_) <= 2


def concept(rng, n):
    X = pd.DataFrame(
        {
            "u": rng.random(n),
            "v": rng.random(n),
            "noise": rng.random(n),
            "k": rng.choice(list("abcd"), n),
        }
    )
    return X, np.select(
        [(X.u > 0.6) & (X.k == "a"), (X.v < 0.3) & (X.u < 0.5)], ["rare", "some"], "most"
    )


@pytest.mark.parametrize("model", LEARNERS, ids=repr)
def test_a_concept_is_found_through_noise(rng, model):
    X, y = concept(rng, 2000)
    model.fit(X, np.where(rng.random(2000) < 0.05, rng.permutation(y), y))
    assert model.score(*concept(rng, 2000)) > 0.95
    if isinstance(model, RIPPER | C45Rules):
        assert len(model.rules_) <= 6


def test_ripper_goes_from_the_rarest_class_and_finds_nothing_in_noise(rng):
    X, y = concept(rng, 1000)
    rules = RIPPER().fit(X, y).rules_
    assert [rule.outcome for rule in (*rules, rules.default)] == ["rare", "some", "most"]
    assert len(RIPPER().fit(X, rng.permutation(y)).rules_) == 0


@pytest.mark.backends(*QUICK[1:])
@pytest.mark.parametrize(
    "model", [OneR(), RIPPER(n_init=1), CN2(beam_width=2), C45Rules()], ids=repr
)
def test_every_device_learns_the_same_rules(backend, rng, model):
    X = np.c_[rng.normal(size=(120, 2)), rng.integers(3, size=120)]
    y = (X[:, 0] > 0) & (X[:, 2] != 1) | (X[:, 1] > 1)
    X[rng.random(X.shape) < 0.05] = np.nan
    here, there = (
        clone(model).set_params(categorical_features=[2]).fit(v, y) for v in (X, backend(X))
    )
    assert there.to_text() == here.to_text()
    assert_array_equal(backend.get(there.predict(backend(X))), here.predict(X))


def test_one_r_treats_missing_as_a_value_and_passes_over_identifiers():
    X = pd.DataFrame({"id": [f"r{i}" for i in range(30)], "t": [*range(20), *[np.nan] * 10]})
    y = list("a" * 4 + "b" + "a" * 5 + "b" * 10 + "c" * 10)
    model = OneR().fit(X, y)
    assert [rule.premise() for rule in model.rules_] == ["t < 9.5", "t >= 9.5", "t is missing"]
    assert (model.feature_, model.errors_) == ("t", {"id": 0, "t": 1})


@pytest.mark.parametrize("model", [ZeroR(), OneR(), *LEARNERS], ids=repr)
@pytest.mark.parametrize("X", [[[1.0]], [[np.nan], [np.nan], [np.nan]], [["a", 1]] * 3], ids=str)
def test_nothing_to_learn_from(model, X):
    assert set(model.fit(X, list("xxy")[: len(X)]).predict(X)) == {"x"}


def cross_validated(model, case):
    (X, y), folds = reference.typed_table(case), np.array(case["params"]["fold_of_row"])
    right = (
        model.fit(X[folds != f], y[folds != f]).predict(X[folds == f]) == y[folds == f]
        for f in set(folds)
    )
    return sum(part.sum() for part in right) / len(y), len(model.fit(X, y).rules_)


@reference.cases("rules", lambda case: case["checks"]["n_rows"] >= 200)
@pytest.mark.parametrize(
    ("model", "peer", "points"),
    [
        (ZeroR(), "ZeroR", 1e-9),
        (OneR(), "OneR", 2.5),
        (RIPPER(), "JRip", 2.5),
        (C45Rules(), "J48", 3.5),
    ],
    ids=["ZeroR", "OneR", "RIPPER", "C45Rules"],
)
def test_on_wekas_folds(case, model, peer, points):
    (accuracy, rules), expected = cross_validated(model, case), case["expected"][peer]
    assert accuracy == pytest.approx(expected["cv_accuracy"], abs=points / 100)
    assert 1 / 5 < (rules + 1) / expected["n_rules"] < 5


@reference.cases("holte_1r")
def test_one_r_is_near_holtes_figures(case, rng):
    X, y = reference.typed_table(case)
    masks = (rng.permutation(len(y)) < len(y) * 2 / 3 for _ in range(25))
    scores = [OneR().fit(X[train], y[train]).score(X[~train], y[~train]) for train in masks]
    assert 100 * np.mean(scores) == pytest.approx(case["expected"]["accuracy_percent"], abs=2.5)
