"""The split search, against trying every split."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support.backends import QUICK

import covey
from covey.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    entropy,
    gain_ratio,
    gini,
    information_gain,
    misclassification_error,
)

RISKS = {
    "gini": lambda shares: 1 - np.sum(shares**2),
    "entropy": lambda shares: -np.sum(shares[shares > 0] * np.log2(shares[shares > 0])),
    "misclassification": lambda shares: 1 - shares.max(),
}


def risk(criterion, y, weights):
    if criterion == "squared_error":
        return np.sum(weights * (y - np.average(y, weights=weights)) ** 2)
    return weights.sum() * RISKS[criterion](np.bincount(y, weights) / weights.sum())


def every_gain(column, nominal, criterion, y, weights, least):
    present = ~np.isnan(column)
    column, y, weights, values = (
        column[present],
        y[present],
        weights[present],
        np.unique(column[present]),
    )
    for size in range(1, len(values)):
        for subset in itertools.combinations(values, size) if nominal else [values[:size]]:
            left = np.isin(column, subset)
            if min(left.sum(), (~left).sum()) >= least:
                sides = (risk(criterion, y[side], weights[side]) for side in (left, ~left))
                yield risk(criterion, y, weights) - sum(sides)


def model_for(criterion, **options):
    kind = DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier
    return kind(criterion=criterion, **options)


@pytest.mark.backends(*QUICK)
@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    criterion=st.sampled_from([*RISKS, "squared_error"]),
    classes=st.integers(2, 4),
    weighted=st.booleans(),
    least=st.integers(1, 4),
)
def test_every_node_takes_the_best_split(backend, seed, criterion, classes, weighted, least):
    rng, n = np.random.default_rng(seed), 40
    X = np.c_[rng.normal(size=n), rng.integers(5, size=(n, 2))]
    X[rng.random(X.shape) < 0.1] = np.nan
    y = rng.normal(size=n) if criterion == "squared_error" else rng.integers(classes, size=n)
    weights = rng.uniform(0.1, 3, n) if weighted else np.ones(n)
    # Ordering categories is exact only without a least size.
    nominal = [2] if least == 1 or (classes > 2 and criterion != "squared_error") else []
    model = model_for(criterion, max_depth=2, min_samples_leaf=least, categorical_features=nominal)
    model.fit(backend(X), y, weights if weighted else None)
    passes = model.decision_path(backend(X))
    passes = (passes.get() if backend.place.is_cuda else passes).toarray() > 0
    assert_array_equal(passes.sum(axis=0), model.tree_.n_node_samples)
    for node in np.flatnonzero(~model.tree_.is_leaf):
        rows = passes[:, node]
        gains = (
            every_gain(X[rows, j], j in nominal, criterion, y[rows], weights[rows], least)
            for j in range(3)
        )
        slack = 2e-4 if criterion == "misclassification" else 1e-9  # its ties go by Gini
        assert model.tree_.gain[node] == pytest.approx(max(itertools.chain(*gains)), abs=slack)


@pytest.mark.backends(*QUICK[1:])
@pytest.mark.parametrize("criterion", [*RISKS, "gain_ratio", "squared_error"])
@pytest.mark.parametrize("multiway", [False, True])
def test_all_tiers_grow_the_same_tree(backend, rng, criterion, multiway):
    X = np.c_[rng.normal(size=(150, 2)), rng.integers(4, size=150), rng.integers(15, size=150)]
    y = (X[:, 0] > 0) + (X[:, 2] % 2).astype(int) + (rng.random(150) < 0.2)
    X[rng.random(X.shape) < 0.15] = np.nan
    options = {"multiway": multiway, "categorical_features": [2, 3], "max_depth": 5}
    here, there = (model_for(criterion, **options).fit(rows, y) for rows in (X, backend(X)))
    assert there.to_text(surrogates=True) == here.to_text(surrogates=True)
    assert_allclose(backend.get(there.predict(backend(X))), here.predict(X))
    assert_allclose(backend.get(there.to_rules().predict(backend(X))), here.predict(X))


@pytest.mark.backends(*QUICK[1:])
@pytest.mark.parametrize("criterion", [*RISKS, "gain_ratio", "squared_error"])
@pytest.mark.parametrize("weighting", ["none", "mild", "light zeros"])
def test_long_runs_of_one_value_change_no_split(backend, rng, criterion, weighting):
    X = rng.integers(-1, 3, (400, 8)) * (rng.random((400, 8)) < np.linspace(0.05, 0.6, 8)) * 1.0
    X[:, :4], X[:, 3] = np.abs(X[:, :4]), -np.abs(X[:, 3])
    y = (X @ rng.normal(size=8) + rng.normal(size=400) / 2 > 0) + (X[:, 1] > 0).astype(int)
    X[rng.random(X.shape) < 0.03] = np.nan
    weights = None if weighting == "none" else rng.uniform(0.5, 2, 400)
    if weighting == "light zeros":
        weights[X[:, 2] == 0] *= 1e-4
    here, there = (
        model_for(criterion, max_depth=4, min_samples_leaf=3).fit(rows, y, weights)
        for rows in (X, backend(X))
    )
    assert there.to_text(surrogates=True) == here.to_text(surrogates=True)


def test_threads_and_budget_change_nothing(rng):
    X = rng.normal(size=(30_000, 6)).astype("f4")
    y, texts = X[:, 0] * X[:, 1] + rng.normal(size=len(X)), set()
    for options in ({"threads": 1}, {"threads": 3}, {"memory": "1MB"}):
        with covey.config(**options):
            texts.add(DecisionTreeRegressor(max_depth=6).fit(X, y).to_text(surrogates=True))
    assert len(texts) == 1


@pytest.mark.backends(*QUICK)
@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + np.arange(60.0),
        np.arange(60) * 1e-9,
        1 + np.arange(60) * 2.0**-52,
        np.arange(-30, 30) * 5e306,
    ],
    ids=["timestamps", "tiny", "adjacent floats", "huge"],
)
def test_one_split_at_any_scale(backend, values):
    X, y = backend(values[:, None]), np.arange(60) >= 30
    model = DecisionTreeClassifier().fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (2, 1)


@pytest.mark.backends(*QUICK)
def test_small_differences_in_a_target_with_an_offset_and_an_outlier(backend):
    y = 1e9 + np.r_[1e8, np.zeros(19), np.full(20, 2.0**-10)]
    X = backend(np.arange(40.0)[:, None])
    model = DecisionTreeRegressor().fit(X, y)
    assert model.get_n_leaves() == 3
    assert_array_equal(backend.get(model.predict(X)), y)


def test_many_categories_and_classes(rng):
    city = rng.integers(300, size=6000)
    model = DecisionTreeClassifier(categorical_features=[0]).fit(city[:, None], city % 4)
    assert (model.get_n_leaves(), model.score(city[:, None], city % 4)) == (4, 1)


def test_gain_ratio_passes_over_an_identifier(rng):
    y = np.arange(64) % 2
    X = np.c_[np.arange(64), np.where(np.arange(64) < 4, 1 - y, y), rng.integers(2, size=64)]
    options = {"multiway": True, "categorical_features": [0, 1, 2]}
    assert DecisionTreeClassifier(criterion="entropy", **options).fit(X, y).tree_.feature[0] == 0
    assert DecisionTreeClassifier(criterion="gain_ratio", **options).fit(X, y).tree_.feature[0] == 1


@pytest.mark.backends(*QUICK)
def test_impurity_measures(backend):
    counts = backend([[0, 6], [1, 5], [3, 3]])
    assert_allclose(backend.get(gini(counts)), [0, 10 / 36, 0.5])
    assert_allclose(backend.get(entropy(counts)), [0, 0.650022, 1], atol=1e-6)
    assert_allclose(backend.get(misclassification_error(counts)), [0, 1 / 6, 0.5])
    outlook = backend([[2, 3], [4, 0], [3, 2]])
    assert (information_gain(outlook), gain_ratio(outlook)) == pytest.approx(
        (0.24675, 0.156428), abs=1e-5
    )
    with pytest.raises(ValueError, match="non-negative"):
        gini([1, -1])
