"""Least squares, against exact arithmetic and NIST's certified values."""

from fractions import Fraction
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components
from sklearn.base import clone
from support import reference
from support.backends import QUICK
from support.data import blobs

import covey
from covey.linear import LinearRegression, _centred, _dependence, _design, _factors, _least_squares


def exact(X, y, weights):
    """The normal equations, in fractions."""
    Z, w = (np.vectorize(Fraction)(v) for v in (np.c_[np.ones(len(X)), X, y], weights))
    system = (Z.T[:-1] * w) @ Z
    for i in range(len(system)):
        system[i] /= system[i, i]
        system -= np.outer(np.where(np.arange(len(system)) == i, 0, system[:, i]), system[i])
    return system[:, -1].astype(float)


@pytest.mark.backends(*QUICK)
@settings(max_examples=25)
@given(
    st.integers(0, 99),
    st.integers(1, 4),
    st.sampled_from([0, 1e3, 1.7e9]),
    st.sampled_from([0, 1e4]),
)
def test_coefficients_are_those_of_exact_arithmetic(backend, seed, d, offset, shared):
    rng = np.random.default_rng(seed)
    X = (
        rng.normal(size=(30, d)) + shared * rng.normal(size=(30, 1)) + offset
    ) * 10.0 ** rng.integers(-8, 8, d)
    y, weights = rng.normal(size=30), rng.integers(1, 4, 30).astype(float)
    model = LinearRegression().fit(backend(X), backend(y), weights)
    assert model.rank_ == d
    assert_allclose([model.intercept_, *backend.get(model.coef_)], exact(X, y, weights), rtol=1e-9)


@pytest.mark.backends(*QUICK)
@pytest.mark.parametrize("n", [1000, 80_000])
def test_columns_of_unlike_scale(backend, rng, n):
    X = rng.normal(size=(n, 2)) * [1e7, 1]
    model = LinearRegression().fit(backend(X), X @ [1e-7, 3])
    assert_allclose(backend.get(model.coef_), [1e-7, 3], rtol=1e-14)
    assert_allclose(backend.get(model.predict(backend(X))), X @ [1e-7, 3], atol=1e-13)


@pytest.mark.parametrize("n", [50, 50_000])
@pytest.mark.parametrize("intercept", [True, False])
def test_statistics_with_weights_and_two_targets(rng, n, intercept):
    X, weights = rng.normal(2, 1, (n, 3)), rng.integers(0, 4, n)
    y = X @ rng.normal(size=(3, 2)) + rng.normal(size=(n, 2))
    model = LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    Z, roots = np.c_[np.ones((n, int(intercept))), X], np.sqrt(weights)[:, None]
    solution, squares = np.linalg.lstsq(Z * roots, y * roots)[:2]
    variance = squares / (np.count_nonzero(weights) - Z.shape[1])
    summary = model.summary(target=1)
    assert_allclose(summary["coefficient"], solution[:, 1], rtol=1e-9)
    assert_allclose(
        summary["standard_error"] ** 2, variance[1] * np.diag(np.linalg.inv(Z.T * weights @ Z))
    )
    assert_allclose(
        model.r_squared_, 1 - squares / (weights @ (y - intercept * np.average(y, 0, weights)) ** 2)
    )


@pytest.mark.parametrize("n", [60, 30_000])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_dependent_columns(rng, n, dtype):
    celsius, other, group = rng.normal(15, 5, n), rng.normal(size=n), rng.integers(3, size=n)
    X = np.c_[other, celsius, celsius + 273.15, np.eye(3)[group], np.full(n, 0.1)].astype(dtype)
    model = LinearRegression().fit(X, 3 * other + 2 * celsius + group + rng.normal(0, 1e-3, n))
    assert model.rank_ == 4
    assert_allclose(model.coef_, [3, 1, 1, -1, 0, 1, 0], atol=1e-3)
    assert np.isnan(model.standard_errors_).tolist() == [False] + [True] * 6


def test_more_columns_than_rows(rng):
    X, y = rng.normal(size=(20, 50)) * rng.uniform(1, 100, 50), rng.normal(size=20)
    model = LinearRegression().fit(X, y)
    assert_allclose(
        model.coef_, np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), 1e-10)[0], atol=1e-12
    )
    assert (model.rank_, model.df_residual_, model.r_squared_) == (19, 0, 1)


WIDE = {
    "noise": lambda rng, noise: noise,
    "copies": lambda rng, noise: noise[rng.integers(9, size=len(noise))],
    "one copy": lambda rng, noise: noise[np.maximum(np.arange(len(noise)), 1)],
    "nearly copies": lambda rng, noise: noise[rng.integers(9, size=len(noise))] + 1e-7 * noise,
    "far apart": lambda rng, noise: blobs(rng, *noise.shape, centers=9, spread=1e3),
    "unlike scales": lambda rng, noise: noise * np.geomspace(1, 1e3, noise.shape[1]),
}


@pytest.mark.parametrize("shape", [(70, 200), (250, 620)])
@pytest.mark.parametrize("kind", WIDE)
def test_each_way_to_factor_a_wide_table_gives_the_shortest_solution(rng, kind, shape):
    X, y = WIDE[kind](rng, rng.normal(size=shape)), rng.normal(size=shape[0])
    centred, model = X - X.mean(axis=0), LinearRegression().fit(X, y)
    expected, _, rank, _ = np.linalg.lstsq(centred, y - y.mean(), 1e-12)
    assert model.rank_ == rank
    error = 1e-5 if kind == "nearly copies" else 1e-9  # its condition number is near 1e8
    assert_allclose(model.coef_, expected, atol=error * abs(expected).max())
    singular = np.linalg.svd(centred / np.linalg.norm(centred, axis=0), compute_uv=False)
    assert_allclose(model.singular_, singular[:-1], atol=1e-12)
    assert np.isnan(model.standard_errors_).all()
    with covey.config(threads=1):
        assert (LinearRegression().fit(X, y).coef_ == model.coef_).all()


def test_one_row_and_a_constant_target():
    assert LinearRegression().fit([[1.0, 2]], [5]).predict([[7, 7]]) == 5
    model = LinearRegression().fit([[1], [2], [4]], [0.1] * 3)
    assert (model.coef_, model.intercept_, model.r_squared_) == (0, 0.1, 1)


def test_threads_and_budget_change_no_bit(rng):
    X, y, found = rng.normal(size=(60_000, 12)).astype("f4"), rng.normal(size=60_000), []
    for options in ({"threads": 1}, {"threads": 3}, {"memory": "1MB"}):
        with covey.config(**options):
            found.append(LinearRegression().fit(X, y).predict(X))
    assert_array_equal(found[1:], [found[0]] * 2)


def test_a_bad_cell_is_named_even_where_its_coefficient_is_zero():
    X = pd.DataFrame({"a": [1.0, 2, 3], "b": 0.0})
    with pytest.raises(ValueError, match="infinity at row 2, column 'b'"):
        LinearRegression().fit(X, [1, 2, 3]).predict(X.assign(b=[0, 0, np.inf]))


@reference.cases("linear_regression")
@pytest.mark.parametrize("copies", [1, 1000])
def test_nist(case, copies):
    X, expected, given = reference.rows(case), case["expected"], case["params"]
    X = X ** np.arange(1, given["degree"] + 1) if X.shape[1] == 1 else X
    y = np.tile(reference.table(case)[case["target"]], copies)
    model = LinearRegression(fit_intercept=given["intercept"]).fit(np.tile(X, (copies, 1)), y)
    assert_allclose(model.summary()["coefficient"], expected["coefficients"], rtol=1e-12)
    if copies == 1:
        assert_allclose(model.summary()["standard_error"], expected["standard_errors"], rtol=1e-12)
        for name in (
            "residual_sd",
            "r_squared",
            "ss_regression",
            "ss_residual",
            "df_residual",
            "f",
        ):
            assert_allclose(getattr(model, f"{name}_"), float(expected[name]), rtol=1e-12)


@pytest.mark.parametrize(
    ("rows", "columns", "scales"), [(4000, 30, 1), (40, 400, 1), (40, 400, 50)]
)
def test_the_quick_ways_keep_their_digits(rng, rows, columns, scales):
    X = rng.normal(size=(rows, columns)) * np.geomspace(1, scales, columns) + 3
    y = X[:, 0] + rng.normal(size=rows)
    model = LinearRegression().fit(X, y)
    slopes = np.linalg.lstsq(X - X.mean(0), y - y.mean(), 1e-10)[0]
    assert_allclose(model.coef_, slopes, rtol=0, atol=1e-13)
    assert model.intercept_ == pytest.approx(y.mean() - X.mean(0) @ slopes, abs=1e-12)
    assert model.ss_residual_ == pytest.approx(
        np.sum((y - model.predict(X)) ** 2), rel=1e-12, abs=1e-20
    )
    assert model.rank_ == min(rows - 1, columns)


@pytest.mark.parametrize("scale", [1e2, 1e6, 1e10])
def test_a_small_part_of_a_large_total_is_not_determined(rng, scale):
    big, fee, other = np.round(rng.normal(size=999) * scale), *rng.integers(3, size=(2, 999))
    y = 3 * fee + other + rng.normal(size=999)
    model = LinearRegression().fit(np.c_[big, fee, big + fee, other], y)
    a, b, c = (alone := LinearRegression().fit(np.c_[big, fee, other], y)).coef_
    shared = (a + b) / 3
    assert_allclose(model.coef_, [a - shared, b - shared, shared, c], rtol=1e-14 * scale)
    assert np.isnan(model.standard_errors_[:3]).all()
    assert_allclose(model.standard_errors_[3], alone.standard_errors_[2], rtol=1e-4)


@settings(max_examples=40)
@given(seed=st.integers(0, 999), orders=st.integers(0, 12), rows=st.sampled_from([30, 2000]))
def test_dependencies_at_unlike_scales_stay_apart(seed, orders, rows):
    rng = np.random.default_rng(seed)
    Z, copies = rng.normal(size=(rows, 4)), rng.integers(1, 4, 4)
    y, Z = Z.sum(axis=1) + rng.normal(size=rows), Z * 10.0 ** rng.uniform(-orders, orders, 4)
    alone, model = (LinearRegression().fit(X, y) for X in (Z, Z.repeat(copies, axis=1)))
    assert_allclose(model.coef_, (alone.coef_ / copies).repeat(copies), rtol=1e-9)
    assert_array_equal(np.isnan(model.standard_errors_), (copies > 1).repeat(copies))
    assert_allclose(model.intercept_standard_error_, alone.intercept_standard_error_)


def test_a_remote_column_does_not_hide_that_the_intercept_is_confounded(rng):
    X = np.c_[np.eye(3)[rng.integers(3, size=90)], 1e9 + rng.normal(size=90)]
    assert np.isnan(LinearRegression().fit(X, rng.normal(size=90)).intercept_standard_error_)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("blur", "rank"), [(0, 8), (1e-9, 9)])
def test_the_gram_matrix_tells_dependent_from_nearly_so(rng, monkeypatch, intercept, blur, rank):
    n, factored = 4000, mock.Mock(wraps=_least_squares.from_triangle)
    monkeypatch.setattr(_least_squares, "from_triangle", factored)
    free, dummies = rng.normal(size=(n, 4)) * [1, 1, 50, 1e-3], np.eye(5)[rng.integers(5, size=n)]
    X = np.c_[free, dummies, free[:, 0] - 2 * free[:, 1] + blur * rng.normal(size=n)]
    y, weights = X @ rng.normal(size=10) + rng.normal(size=n), rng.uniform(0.5, 2, n)
    quick = LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    assert (quick.rank_, factored.called) == (rank + (not intercept), blur > 0)
    monkeypatch.setattr(_least_squares, "from_gram", lambda *_: None)
    slow = LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    assert_allclose(quick.coef_, slow.coef_, rtol=1e-10)
    assert_allclose(quick.intercept_, slow.intercept_, rtol=1e-10)
    assert_allclose(quick.standard_errors_, slow.standard_errors_, rtol=1e-10)


@settings(max_examples=30)
@given(st.integers(0, 999), st.sampled_from([2e-3, 3e-4]), st.booleans())
def test_dummies_beside_a_near_dependency_need_no_triangle(seed, blur, intercept):
    rng, n = np.random.default_rng(seed), 3000
    free, dummies = rng.normal(size=(n, 3)) * [1, 50, 1e-3], np.eye(6)[rng.integers(5, size=n)]
    X = np.c_[free, dummies, dummies @ rng.normal(size=6) + blur * rng.normal(size=n), free[:, 0]]
    y, weights = X @ rng.normal(size=11) + rng.normal(size=n), rng.uniform(0.5, 2, n)
    with mock.patch.object(_least_squares, "from_triangle", side_effect=AssertionError):
        quick = LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    with mock.patch.object(_least_squares, "from_gram", return_value=None):
        slow = LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    assert quick.rank_ == slow.rank_ == 9 - intercept
    assert_allclose(quick.singular_, slow.singular_, rtol=1e-6, atol=1e-13)
    assert_allclose(quick.coef_, slow.coef_, rtol=1e-9)
    assert_allclose(quick.standard_errors_, slow.standard_errors_, rtol=1e-11)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    shared=st.sampled_from([1, 30, 1e3, 3e4, 1e6]),
    shape=st.sampled_from([(2000, 12), (125, 110), (111, 110), (110, 110), (100, 130)]),
    spare=st.sampled_from(["none", "constant", "copy"]),
)
def test_every_factor_agrees_with_singular_vectors(seed, shared, shape, spare):
    rng = np.random.default_rng(seed)
    X, y = (
        rng.normal(size=shape) + shared * rng.normal(size=(shape[0], 1)),
        rng.normal(size=shape[0]),
    )
    X[:, 1] = {"none": X[:, 1], "constant": 3, "copy": X[:, 2]}[spare]
    quick = LinearRegression().fit(X, y)
    with (
        mock.patch.object(_least_squares, "SMALL", np.inf),
        mock.patch.object(_factors, "SMALL", np.inf),
        mock.patch.object(_centred, "SMALL", np.inf),
    ):
        slow = LinearRegression().fit(X, y)
    assert quick.rank_ == slow.rank_
    error = 1e-14 * slow.singular_[0] / slow.singular_[slow.rank_ - 1]
    assert_allclose(quick.coef_, slow.coef_, atol=error * abs(slow.coef_).max())
    assert_allclose(quick.singular_[: slow.rank_], slow.singular_[: slow.rank_], rtol=1e-6)
    assert_allclose(quick.standard_errors_, slow.standard_errors_, rtol=max(error, 1e-10))
    assert_allclose(quick.ss_regression_, slow.ss_regression_, rtol=max(error, 1e-10))


@pytest.mark.parametrize("wide", [False, True])
def test_a_dependency_that_no_pivot_shows(rng, wide):
    """Kahan's matrix is singular to working precision, with no small entry on its diagonal."""
    size, sine = 150, 0.96
    triangle = np.eye(size) - np.sqrt(1 - sine**2) * np.triu(np.ones((size, size)), 1)
    X = np.linalg.qr(rng.normal(size=(400, size)))[0] @ (
        sine ** np.arange(size)[:, None] * triangle
    )
    X = X.T if wide else X
    y = X @ rng.normal(size=X.shape[1])
    model = LinearRegression(fit_intercept=False).fit(X, y)
    assert model.rank_ == size - 1
    assert_allclose(model.predict(X), y, atol=1e-11)


@pytest.mark.parametrize("levels", [(4, 3), (150, 40, 2)])
def test_full_sets_of_dummies_leave_the_other_columns_determined(rng, levels):
    n, sets = 3000, [np.eye(count)[rng.integers(count, size=3000)] for count in levels]
    free = rng.normal(size=(n, 6)) * np.geomspace(1e-3, 1e5, 6)
    X, y = np.hstack([free, *sets]), rng.normal(size=n)
    model = LinearRegression().fit(X, y)
    fewer = np.hstack([free, *(own[:, 1:] for own in sets)])
    reduced = LinearRegression().fit(fewer, y)
    assert_allclose(model.predict(X), reduced.predict(fewer), atol=1e-12)
    assert_allclose(model.standard_errors_[:6], reduced.standard_errors_[:6], rtol=1e-10)
    assert np.isnan(model.standard_errors_[6:]).all()
    assert_allclose(np.add.reduceat(model.coef_[6:], np.cumsum([0, *levels[:-1]])), 0, atol=1e-11)


@pytest.mark.parametrize("seed", range(96))
def test_a_wide_table_s_shortcut_agrees_with_singular_vectors(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(70, 110), rng.integers(150, 240)
    X, y, weights = rng.normal(size=(n, d)), rng.normal(size=(n, 2)), np.ones(n)
    X += rng.choice([0, 0, 30, 1e5]) * rng.normal(size=(n, 1))
    X *= [1, 10 ** rng.uniform(-3, 5, d), np.where(np.arange(d) < 2, 1e9, 1)][seed % 3]
    if rng.random() < 0.3:
        X[:, 1] = 2 * X[:, 0]
    if rng.random() < 0.3:
        X[:, 5], X[:, 6] = np.arange(n) == 20, 0
    if seed % 4 == 1:
        X[:4], weights = X[[9, 9, 10, 11]], rng.uniform(1, 2, n)
    elif seed % 4 == 2:
        X[:3], y[:3], weights[30] = X[10:13], y[10:13], 0
    if rng.random() < 0.3:
        X -= np.average(X, axis=0, weights=weights)
    model = LinearRegression(fit_intercept=seed % 5 > 0)
    quick = clone(model).fit(X, y, weights)
    with mock.patch.object(_factors, "SMALL", np.inf), mock.patch.object(_centred, "SMALL", np.inf):
        slow = model.fit(X, y, weights)
    assert (quick.rank_, quick.df_residual_) == (slow.rank_, slow.df_residual_)
    error = 1e-13 * slow.singular_[0] / slow.singular_[slow.rank_ - 1]
    # Across eight orders of scale, the long way itself is up to 1e-9 from the shortest solution.
    allowed = error * (1e4 if seed % 3 == 1 else 100)
    assert_allclose(quick.coef_, slow.coef_, atol=allowed * abs(slow.coef_).max())
    assert_allclose(quick.predict(X), slow.predict(X), atol=100 * error)
    assert_allclose(quick.singular_, slow.singular_, rtol=1e-6, atol=1e-12)
    for name in ("standard_errors_", "intercept_standard_error_", "ss_residual_", "r_squared_"):
        assert_allclose(getattr(quick, name), getattr(slow, name), rtol=error, atol=1e-9)


@pytest.mark.parametrize("factor", [2.0, -0.25])
def test_huge_dependent_columns_of_a_wide_table_share_their_effect(rng, factor):
    X, y = rng.normal(size=(90, 200)), rng.normal(size=90)
    X[:, 0] *= 1e9
    X[:, 1] = factor * X[:, 0]
    size = np.hypot(1, factor)
    merged = LinearRegression().fit(np.column_stack([size * X[:, 0], X[:, 2:]]), y).coef_
    found = LinearRegression().fit(X, y).coef_
    assert_allclose(found[:2], merged[0] / size * np.array([1, factor]), rtol=1e-4)
    assert_allclose(found[2:], merged[1:], atol=1e-12)


@pytest.mark.parametrize("shape", [(40, 47), (90, 100), (90, 106)])
def test_so_do_those_of_a_table_that_is_barely_wide(shape):
    """Whether both are taken for spare ones depends on the other columns, so many are tried."""
    for rng in map(np.random.default_rng, range(30)):
        X, y = rng.normal(size=shape), rng.normal(size=shape[0])
        X[:, 0] *= 1e9
        X[:, 1] = 2 * X[:, 0]
        merged = LinearRegression().fit(np.column_stack([5**0.5 * X[:, 0], X[:, 2:]]), y).coef_
        expected = np.append(merged[0] / 5**0.5 * np.array([1, 2]), merged[1:])
        assert_allclose(LinearRegression().fit(X, y).coef_, expected, rtol=0, atol=1e-12)


def test_float32_rows_of_very_different_sizes_keep_their_digits(rng):
    X = (rng.normal(size=(900, 120)) * np.where(np.arange(900) % 33, 1, 3e3)[:, None]).astype("f4")
    y = X @ rng.normal(size=120) + rng.normal(size=900)
    narrow, wide = LinearRegression().fit(X, y), LinearRegression().fit(X.astype("f8"), y)
    assert_allclose(narrow.coef_, wide.coef_, rtol=1e-12)
    assert_allclose(narrow.ss_residual_, wide.ss_residual_, rtol=1e-11)
    assert_allclose(narrow.standard_errors_, wide.standard_errors_, rtol=np.finfo("f4").eps)


@pytest.mark.backends(*QUICK)
@pytest.mark.parametrize("shape", [(4, 6), (8, 6), (30, 3), (9000, 3)])
@pytest.mark.parametrize("spread", [1, 1e-7, 0])
def test_each_of_many_targets_is_fitted_as_it_would_be_alone(backend, rng, shape, spread):
    X, weights = rng.normal(5, 1, shape), rng.integers(1, 4, shape[0])
    X[:, 0] = X[:, 1] + spread * X[:, 0]
    y = X @ rng.normal(size=(shape[1], 25)) + rng.normal(size=(len(X), 25)) * np.arange(1, 26) ** 3
    together = LinearRegression().fit(backend(X), backend(y), weights)
    for target in (0, 24):
        alone = LinearRegression().fit(X, y[:, target], weights)
        for name in ("coef_", "intercept_", "standard_errors_", "ss_residual_", "ss_regression_"):
            found = backend.get(getattr(together, name))[target]
            assert_allclose(found, getattr(alone, name), rtol=1e-6 if spread == 1e-7 else 1e-10)


LAYOUTS = {
    "by row": np.ascontiguousarray,
    "by column": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1].copy()[::-1],
}


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    shape=st.sampled_from([(9, 1), (248, 3), (505, 9)]),
    dtype=st.sampled_from(["f4", "f8"]),
    layout=st.sampled_from(list(LAYOUTS)),
    shared=st.sampled_from([0, 30, 1e3]),
    weighted=st.booleans(),
)
def test_fused_passes_give_the_coefficients_of_exact_arithmetic(
    seed, shape, dtype, layout, shared, weighted
):
    rng, (n, d) = np.random.default_rng(seed), shape
    X = (rng.normal(size=shape) + shared * rng.normal(size=(n, 1)) + 50).astype(dtype)
    y = 7 + X @ rng.normal(size=(d, 2)) + rng.normal(size=(n, 2)) * [1, 1e-6]
    weights = rng.integers(4, size=n) + np.eye(n)[:4].sum(axis=0) if weighted else None
    with (
        mock.patch.object(_design, "_LEAST_CELLS", 0),
        mock.patch.object(_least_squares, "SMALL", 0),
        mock.patch.object(_design._Columns, "__getitem__", side_effect=AssertionError),
    ):
        model = LinearRegression().fit(LAYOUTS[layout](X), y, weights)
    target = seed % 2
    expected = exact(X.astype(float), y[:, target], np.ones(n) if weights is None else weights)
    assert_allclose([model.intercept_[target], *model.coef_[target]], expected, rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_fused_passes_agree_with_the_portable_ones(rng, intercept):
    X = np.c_[
        rng.normal(size=(70_000, 5)) @ rng.normal(size=(5, 5)),
        np.eye(4)[rng.integers(4, size=70_000)],
    ]
    y, found = X @ rng.normal(size=9) + rng.normal(0, 1e-3, len(X)), []
    for options in ({"threads": 1}, {"threads": 3, "memory": "1MB"}, {"tier": "portable"}):
        with covey.config(**options):
            model = LinearRegression(fit_intercept=intercept).fit(X, y)
        found.append([model.rank_, model.ss_residual_, *model.coef_, *model.standard_errors_])
    assert_array_equal(found[0], found[1])
    assert_allclose(found[0], found[2], rtol=1e-10)


@given(seed=st.integers(0, 9999), rank=st.integers(1, 30), spare=st.integers(1, 30))
def test_groups_of_dependent_columns_are_the_connected_ones(seed, rank, spare):
    rng = np.random.default_rng(seed)
    uses, order = rng.random((spare, rank)) < 1.5 / rank, rng.permutation(rank + spare)
    links = np.zeros((rank + spare, rank + spare))
    links[np.ix_(order[rank:], order[:rank])] = uses
    _, expected = connected_components(links, directed=False)
    found = _dependence._groups(order[:rank], order[rank:], uses)
    assert_array_equal(found[:, None] == found, expected[:, None] == expected)
