"""Support vector machines, held to their own objectives."""

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels
from support.backends import NAMES, QUICK

import covey
from covey.svm import SVC, LinearSVC, _decomposition, _design, _linear, _pairs
from covey.svm._similarity import Similarity


def overlapping(rng, n, d=4, classes=2):
    y = np.arange(n) % classes
    return rng.normal(size=(n, d)) + rng.normal(size=(classes, d))[y] * 2 / d**0.5, y


def primal(model, X, y, weights=1):
    losses = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))
    size = np.sum(model.coef_**2) + np.sum((model.intercept_ / model.intercept_scaling) ** 2)
    return size / 2 + model.C * np.sum(weights * losses ** (1 if model.loss == "hinge" else 2))


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize(("n", "d"), [(300, 4), (40, 300), (500, 250)])
@pytest.mark.parametrize(
    "options", [{"C": 0.01, "fit_intercept": False}, {"intercept_scaling": 2}], ids=str
)
def test_linear_objective(rng, loss, n, d, options):
    (X, y), weights = overlapping(rng, n, d), rng.integers(0, 3, n)
    ours = LinearSVC(loss=loss, **options).fit(X, y, weights)
    theirs = sklearn.svm.LinearSVC(
        loss=loss, tol=1e-7, max_iter=10**6, random_state=0, **options
    ).fit(X, y, weights)
    assert ours.objective_[0] == pytest.approx(primal(ours, X, y, weights))
    assert ours.objective_[0] == pytest.approx(primal(theirs, X, y, weights), rel=1e-5)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_linear_on_unscaled_columns(rng, loss):
    X, y = overlapping(rng, 500)
    scaled = LinearSVC(loss=loss).fit(X, y)
    # Larger columns need smaller weights, so the minimum can only fall.
    assert LinearSVC(loss=loss).fit(X * [1e7, 1, 1e3, 1], y).objective_ <= scaled.objective_


def dual(model, gamma):
    options = {"gamma": gamma, "degree": model.degree, "coef0": model.coef0}
    gram = pairwise_kernels(
        model.support_vectors_, metric=model.kernel, filter_params=True, **options
    )
    (duals,) = model.dual_coef_
    return np.abs(duals).sum() - duals @ gram @ duals / 2


@pytest.mark.parametrize("n", [200, 2500])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 50, "gamma": 0.5},
        {"kernel": "poly", "coef0": 1, "C": 0.1},
        {"kernel": "linear"},
        {"class_weight": {0: 5}},
    ],
    ids=str,
)
def test_kernel_objective(rng, n, options):
    X, y = overlapping(rng, n)
    ours, theirs = SVC(**options).fit(X, y), sklearn.svm.SVC(tol=1e-5, **options).fit(X, y)
    assert ours.objective_[0] == pytest.approx(dual(ours, theirs._gamma))
    assert ours.objective_[0] == pytest.approx(dual(theirs, theirs._gamma), rel=1e-5)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=0.03)


@pytest.mark.parametrize("shape", ["ovo", "ovr"])
def test_several_classes_are_laid_out_as_in_scikit_learn(rng, shape):
    X, y = overlapping(rng, 200, classes=4)
    y = np.array(list("dcba"))[y]
    options = {"kernel": "linear", "tol": 1e-8, "decision_function_shape": shape}
    ours, theirs = SVC(**options).fit(X, y), sklearn.svm.SVC(**options).fit(X, y)
    for name in ("support_", "n_support_", "intercept_", "coef_", "dual_coef_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-3)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    assert_allclose(
        LinearSVC(tol=1e-12).fit(X, y).coef_,
        sklearn.svm.LinearSVC(tol=1e-9).fit(X, y).coef_,
        atol=1e-6,
    )


def test_a_large_offset_changes_nothing_under_rbf(rng):
    X, y = overlapping(rng, 200)
    X = np.round(X * 64) / 64
    near, far = (SVC().fit(rows, y).decision_function(rows) for rows in (X, X + 1.7e9))
    assert_allclose(far, near, atol=5e-3)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_working_sets_on_every_tier(backend, rng, monkeypatch, kernel):
    X, y = overlapping(rng, 40)
    expected = SVC(kernel=kernel, tol=1e-6).fit(X, y)
    for name in ("_HOST_SET", "_DEVICE_SET", "_WHOLE"):
        monkeypatch.setattr(_decomposition, name, 24)
    model = SVC(kernel=kernel).fit(backend(X), backend(y))
    assert_allclose(model.objective_, expected.objective_, rtol=1e-5)
    assert_array_equal(backend.get(model.predict(backend(X))), expected.predict(X))


@pytest.mark.parametrize(("n", "d"), [(220, 200), (600, 280)])
def test_a_nearly_square_table_with_a_high_cost_takes_few_steps(rng, n, d):
    X, y = rng.normal(size=(n, d)), rng.integers(2, size=n)
    model = LinearSVC(C=1000).fit(X, y)
    assert model.n_iter_ < 60
    assert_allclose(primal(model, X, y), LinearSVC(C=1000, tol=1e-12).fit(X, y).objective_, 1e-5)


def test_the_hinge_on_many_unit_rows_needs_no_newton_step(rng, monkeypatch):
    X, y = overlapping(rng, 900, d=100)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    expected = sklearn.svm.LinearSVC(loss="hinge", tol=1e-8, max_iter=10**6).fit(X, y)
    monkeypatch.setattr(_linear, "solve", None)
    assert_allclose(primal(LinearSVC(loss="hinge").fit(X, y), X, y), primal(expected, X, y), 1e-6)


def test_a_hard_problem_gets_a_larger_working_set(rng, monkeypatch):
    X, y = overlapping(rng, 300)
    whole = SVC(C=1000).fit(X, y)
    monkeypatch.setattr(_decomposition, "_HOST_SET", 32)
    monkeypatch.setattr(_decomposition, "_WHOLE", 32)
    rounds, solve = [], _decomposition.optimise_pairs
    monkeypatch.setattr(_decomposition, "optimise_pairs", lambda *a: rounds.append(a) or solve(*a))
    assert_allclose(SVC(C=1000).fit(X, y).objective_, whole.objective_, rtol=1e-6)
    widened = len(rounds)
    monkeypatch.setattr(_decomposition, "_LARGEST_SET", 32)
    SVC(C=1000).fit(X, y)
    assert 4 * widened < len(rounds) - widened


@pytest.mark.backends(*QUICK)
@pytest.mark.parametrize("model", [LinearSVC(loss="hinge"), SVC()], ids=repr)
def test_three_classes_on_a_device(backend, rng, model):
    X, y = overlapping(rng, 90, classes=3)
    expected = model.fit(X, y).decision_function(X)
    assert_allclose(
        backend.get(model.fit(backend(X), y).decision_function(backend(X))), expected, atol=1e-2
    )


@pytest.mark.parametrize("model", [LinearSVC(), SVC()], ids=repr)
def test_threads_and_budget_change_no_bit(rng, model):
    (X, y), found = overlapping(rng, 2000, d=140), []
    for options in ({"threads": 1}, {"threads": 3}, {"memory": "2MB"}):
        with covey.config(**options):
            found.append(model.fit(X, y).decision_function(X))
    assert_array_equal(found[1:], [found[0]] * 2)


@pytest.mark.parametrize("kind", [LinearSVC, SVC])
def test_stopping_early_and_bad_input_are_reported(rng, kind):
    X, y = overlapping(rng, 100)
    with pytest.warns(ConvergenceWarning):
        kind(max_iter=1, C=100).fit(X, y)
    with pytest.raises(ValueError, match="only 1 class, 'a'"):
        kind().fit(X, ["a"] * 100)
    with pytest.raises(ValueError, match="C must be a positive number"):
        kind(C=0).fit(X, y)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("dtype", "filled"), [("f4", 0.04), ("f8", 0.04), ("f4", 1), ("f8", 1)])
def test_both_solvers_reach_one_objective_on_more_columns_than_rows(
    rng, monkeypatch, loss, intercept, dtype, filled
):
    X = (rng.normal(size=(260, 2003)) * (rng.random((260, 2003)) < filled)).astype(dtype)
    y = rng.integers(3, size=260)
    X[7], weights = 0, rng.uniform(0.5, 2, 260) * (rng.random(260) < 0.9)
    model = LinearSVC(loss=loss, fit_intercept=intercept)
    with monkeypatch.context() as patch:
        patch.setattr("covey.svm._linear.solve", None)
        found, coef, shift = model.fit(X, y, weights).objective_, model.coef_, model.intercept_
    losses = np.maximum(1 - np.where(y[:, None] == range(3), 1, -1) * (X @ coef.T + shift), 0)
    penalties = weights @ losses ** (1 if loss == "hinge" else 2)
    assert_allclose(found, ((coef**2).sum(axis=1) + shift**2) / 2 + penalties, rtol=1e-12)
    monkeypatch.setattr("covey.svm._linear.try_coordinates", lambda *_: None)
    assert_allclose(found, model.set_params(tol=1e-9).fit(X, y, weights).objective_, rtol=1e-6)


def test_rows_that_are_all_but_parallel_are_left_to_newton_s_method(rng):
    X, y = rng.normal(size=(150, 400)) + 1e3, rng.integers(2, size=150)
    model = LinearSVC().fit(X, y)
    assert model.n_iter_ < 20
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("orders", [0, 4])
def test_leaving_the_zeros_out_reaches_the_same_objective(rng, monkeypatch, loss, orders):
    X = (rng.random((2000, 40)) < 0.04) * 10 ** rng.uniform(0, orders, 40).astype("f4")
    y, weights = (X[:, :9].any(axis=1) ^ (rng.random(2000) < 0.1)) * 1, rng.uniform(0, 2, 2000)
    assert _design.design_for(X, 1.0).sparse
    model = LinearSVC(loss=loss).fit(X, y, weights)
    assert_allclose(found := model.objective_, primal(model, X, y, weights), rtol=1e-9)
    monkeypatch.setattr(_design, "_MOST_FILLED", 0)
    assert_allclose(found, model.set_params(tol=1e-9).fit(X, y, weights).objective_, rtol=1e-6)


@pytest.mark.backends(*NAMES)
@pytest.mark.parametrize("gamma", [0.0, 1e-300, 0.37, 1e300])
def test_the_radial_basis_function_has_all_its_digits(backend, rng, gamma):
    X, similarity = np.r_[0, 1e-9, rng.uniform(0, 50, 99)][:, None], Similarity("rbf", gamma, 0, 0)
    rows = similarity.rows(backend(X))
    expected = np.exp(-gamma * (X - X.T) ** 2)
    assert_allclose(backend.get(similarity.matrix(rows, rows)), expected, rtol=1e-15, atol=1e-307)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
@pytest.mark.parametrize("shape", [(40, 230), (300, 210), (200, 12)])
@pytest.mark.parametrize("huge", ["offset", "column", "clusters"])
def test_huge_values_do_not_derail_a_linear_machine(rng, loss, shape, huge):
    """Past some size, what is huge is as good as free of the penalty, so the optimum stays put."""
    noise, groups = rng.normal(size=shape), rng.integers(4, size=(shape[0], 1))
    y = noise[:, 1] + rng.normal(size=shape[0]) > 0
    direction = {"offset": 1, "column": groups * np.eye(shape[1])[0], "clusters": groups}[huge]
    moderate, *others = (
        LinearSVC(loss=loss).fit(noise + size * direction, y) for size in (1e4, 1e6, 1e9)
    )
    for model in others:
        assert_allclose(model.objective_, moderate.objective_, rtol=1e-3)
        assert model.n_iter_ < 200


@pytest.mark.parametrize("seed", range(24))
def test_the_compiled_descent_ends_where_the_general_one_does(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    n, d = int(rng.integers(6, 127)), int(10 ** rng.uniform(0, 2.4))
    (X, y), weights = overlapping(rng, n, d, 3), np.r_[1, 1, rng.integers(0, 3, n - 2)]
    X = np.asarray(X * 10 ** rng.uniform(-1, 1, d), *[("f4", "C"), ("f8", "F")][seed % 3 > 0])
    options = {"loss": ["hinge", "squared_hinge"][seed % 2], "fit_intercept": seed % 5 > 0}
    model = LinearSVC(C=10 ** rng.uniform(-2, 1), **options)
    with monkeypatch.context() as patch:
        patch.setattr("covey.svm._linear.solve", None)
        found = model.fit(X, y, weights).objective_
    scores = model.decision_function(X) * np.where(y[:, None] == range(3), 1, -1)
    penalties = model.C * weights @ np.maximum(1 - scores, 0) ** (1 + seed % 2)
    sizes = (model.coef_**2).sum(axis=1) + model.intercept_**2
    assert_allclose(found, sizes / 2 + penalties, rtol=1e-9)
    with covey.config(tier="portable"):
        assert_allclose(found, model.fit(X, y, weights).objective_, rtol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_pairs_of_classes_solved_together_are_as_if_solved_alone(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(150, 3)), rng.integers(rng.integers(3, 12), size=150)
    weights = rng.integers(0, 3, 150) * (y != seed % 4)
    model = SVC(kernel=["rbf", "poly"][seed % 2], max_iter=[-1, -1, 10**6][seed % 3])
    monkeypatch.setattr(_pairs, "_ROWS_AT_ONCE", 500)
    names = "dual_coef_", "intercept_", "objective_", "n_iter_", "support_"
    together = [getattr(model.fit(X, y, weights), name) for name in names]
    assert seed % 4 not in model.predict(X)
    monkeypatch.setattr(_pairs, "_FEW_ROWS", 0)
    model.fit(X, y, weights)
    for name, found in zip(names, together, strict=True):
        assert_array_equal(found, getattr(model, name))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_long_solution_sets_rows_aside_and_ends_at_the_optimum(rng, classes):
    X, y = overlapping(rng, 300, classes=classes)
    options = {"kernel": "linear", "C": 300}
    ours, theirs = SVC(**options).fit(X, y), sklearn.svm.SVC(tol=1e-4, **options).fit(X, y)
    assert ours.n_iter_.max() > _decomposition._STEPS_AT_ONCE
    assert_allclose(ours.coef_, theirs.coef_, atol=0.01)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=0.01)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_wide_copies_give_the_optimum_of_all_their_rows(rng, loss):
    X, y = rng.normal(size=(20, 60))[rng.integers(20, size=400)], rng.integers(3, size=400)
    weights, options = rng.integers(3, size=400), {"loss": loss, "tol": 1e-9}
    model = LinearSVC(**options).fit(X, y, sample_weight=weights)
    margins = np.where(y[:, None] == np.arange(3), 1, -1) * model.decision_function(X)
    losses = np.maximum(1 - margins, 0) ** (1 if loss == "hinge" else 2)
    size = (model.coef_**2).sum(1) + model.intercept_**2
    np.testing.assert_allclose(model.objective_, size / 2 + weights @ losses, rtol=1e-9)
    apart = LinearSVC(**options).fit(X + 1e-11 * rng.normal(size=X.shape), y, sample_weight=weights)
    np.testing.assert_allclose(model.objective_, apart.objective_, rtol=1e-7)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_many_small_classes_are_decided_at_once(rng, kernel):
    X, y = overlapping(rng, 300, classes=12)
    model = SVC(kernel=kernel, tol=1e-9).fit(X, y)
    peer = sklearn.svm.SVC(kernel=kernel, tol=1e-9, break_ties=True).fit(X, y)
    assert_array_equal(model.predict(X), peer.predict(X))
    for shape in ("ovr", "ovo"):
        found, expected = (
            each.set_params(decision_function_shape=shape).decision_function(X)
            for each in (model, peer)
        )
        assert_allclose(found, expected, atol=1e-4)
        assert_array_equal(model.decision_function(X[7:8]), found[7:8])
