"""Scores of predictions, and holding rows out."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.stats
import sklearn.metrics
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, cross_val_score
from support import reference
from support.backends import FAST, QUICK

from covey import metrics
from covey.model_selection import train_validation_test_split
from covey.svm import LinearSVC
from covey.tree import DecisionTreeClassifier

pytestmark = pytest.mark.backends(*QUICK)


def agree(backend, name, *arrays, **options):
    ours = getattr(metrics, name)(*map(backend, arrays), **options)
    theirs = getattr(sklearn.metrics, name)(*arrays, **options)
    for one, other in zip(
        *(r if isinstance(r, tuple) else [r] for r in (ours, theirs)), strict=True
    ):
        assert_allclose(one if isinstance(one, float) else backend.get(one), other, atol=1e-12)


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(2, 4), st.booleans())
def test_scores_agree_with_scikit_learn(backend, seed, k, weighted):
    rng = np.random.default_rng(seed)
    true, predicted = np.arange(40) % k, rng.integers(k, size=40)
    true[k : k + 9] = 0
    shares = rng.integers(1, 4, (40, k)) * 1.0
    shares /= shares.sum(axis=1, keepdims=True)
    weights = {"sample_weight": np.r_[np.ones(k), rng.integers(0, 4, 40 - k)] if weighted else None}
    for name in ("accuracy_score", "balanced_accuracy_score", "confusion_matrix"):
        agree(backend, name, true, predicted, **weights)
    agree(
        backend, "confusion_matrix", true, predicted, labels=[1, 7, 0], normalize="true", **weights
    )
    for average in ("macro", "micro", "weighted", None, *["binary"] * (k == 2)):
        options = {"average": average, "zero_division": 0, **weights}
        for name in ("precision_score", "recall_score", "f1_score"):
            agree(backend, name, true, predicted, **options)
        agree(backend, "fbeta_score", true, predicted, beta=2, labels=[1, 7], **options)
        if k > 2:
            agree(
                backend,
                "roc_auc_score",
                true,
                shares,
                multi_class="ovr",
                average=average,
                **weights,
            )
    for average in ("macro", "weighted") if k > 2 else ():
        agree(backend, "roc_auc_score", true, shares, multi_class="ovo", average=average)
    for name in ("roc_auc_score", "roc_curve", "precision_recall_curve", "average_precision_score"):
        agree(backend, name, true == 1, shares[:, 1], **weights)
    for name in (
        "r2_score",
        "mean_absolute_error",
        "mean_squared_error",
        "root_mean_squared_error",
    ):
        agree(backend, name, shares, shares[::-1].copy(), multioutput="raw_values", **weights)
        agree(backend, name, shares[:, 0], shares[:, 1], **weights)


def test_the_four_outcomes():
    true, predicted = list("ssssshhhhh"), list("sssahshhhh")
    counts = metrics.confusion_counts(true, predicted, pos_label="s")
    assert (*counts, counts.type_1_errors, counts.type_2_errors) == (3, 4, 1, 2, 1, 2)
    assert metrics.specificity_score(true, predicted, pos_label="s") == 0.8
    assert metrics.sensitivity_score(true, predicted, pos_label="s") == 0.6
    assert metrics.error_rate(true, predicted) == 0.3
    assert_array_equal(metrics.classification_report(true, predicted)["recall"], [np.nan, 0.8, 0.6])


@pytest.mark.parametrize("labels", [("bad", "good"), (1, 2)])
def test_the_positive_class_is_never_guessed(labels):
    true, for_first = np.repeat(labels, 2), [0.9, 0.8, 0.2, 0.1]
    assert metrics.roc_auc_score(true, for_first, pos_label=labels[0]) == 1
    assert metrics.auc(*metrics.roc_curve(true, for_first, pos_label=labels[0])[:2]) == 1
    assert metrics.roc_auc_score(true, np.c_[for_first, for_first[::-1]]) == 1
    for score, second in (
        (metrics.roc_auc_score, for_first),
        (metrics.roc_curve, for_first),
        (metrics.f1_score, true),
    ):
        with pytest.raises(ValueError, match="say which is the positive class"):
            score(true, second)
        with pytest.raises(ValueError, match="pos_label='Bad' is not one of the labels"):
            score(true, second, pos_label="Bad")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("accuracy_score", ([0, 1], [0.2, 0.9]), "y_pred is continuous"),
        ("accuracy_score", ([0, 1], ["0", "1"]), "one is text"),
        ("accuracy_score", ([0, 1], [0]), "y_true has 2 rows and y_pred has 1"),
        ("accuracy_score", ([], []), "no rows"),
        ("f1_score", ([0, np.nan], [0, 1]), "missing label .* row 1"),
        ("f1_score", ([0, 1, 2], [0, 1, 2]), "There are 3 classes"),
        ("roc_auc_score", ([1, 1], [0, 1]), "needs two classes"),
        ("roc_auc_score", ([0, 1], [0, np.nan]), "NaN at position 1"),
        ("r2_score", ([[0, 1]], [0]), "2 targets"),
        ("anova", ([1, 2], ["a", "a"]), "at least 2 groups"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(metrics, name)(*arguments)


def test_errors_keep_their_sign_and_digits(backend):
    small = backend([10, 250], "u1")
    assert metrics.mean_error(small, backend([8, 250], "u1")) == -1
    assert (
        metrics.r2_score(backend(1.7e9 + np.arange(4.0)), backend(1.7e9 + np.r_[0.0, 1, 2, 4]))
        == 0.8
    )
    assert metrics.r2_score(backend([0.1] * 3), backend([0.1, 0.1, 0.2])) == 0
    assert metrics.mean_absolute_error(backend([1.0, 2]), backend([[1.0], [2]])) == 0


def test_anova(backend, rng):
    values, groups = rng.integers(64, size=50) / 8, rng.integers(4, size=50)
    result = metrics.anova(backend(values + 1e12), backend(groups))
    assert result[:2] == pytest.approx(
        scipy.stats.f_oneway(*(values[groups == g] for g in range(4))), rel=1e-12
    )
    assert metrics.anova(backend([0.1] * 3 + [0.7] * 3), list("aaabbb"))[:2] == (np.inf, 0)


@reference.cases("anova")
def test_nist_anova(case):
    table = reference.table(case)
    result = metrics.anova(table["y"], table["group"])._asdict()
    tolerance = {"lower": 1e-12, "average": 1e-9, "higher": 2e-4}[case["params"]["difficulty"]]
    assert {name: result[name] for name in case["expected"]} == pytest.approx(
        case["expected"], rel=tolerance
    )


@pytest.mark.backends(*FAST)
@pytest.mark.parametrize("model", [LinearSVC(), DecisionTreeClassifier(max_depth=2)], ids=repr)
@pytest.mark.parametrize(
    "name", ["roc_auc", "f1_macro", "average_precision", "neg_mean_absolute_error"]
)
def test_scorers_in_a_search(backend, rng, model, name):
    X = rng.normal(size=(90, 2))
    y, options = (X[:, 0] + rng.normal(size=90) > 0) * 1, {"cv": KFold(3), "error_score": "raise"}
    ours = cross_val_score(model, backend(X), y, scoring=metrics.get_scorer(name), **options)
    assert_allclose(ours, cross_val_score(model, X, y, scoring=name, **options))


@pytest.mark.parametrize("model", [LinearSVC(), DecisionTreeClassifier()], ids=repr)
def test_a_scorer_follows_the_named_class(backend, model):
    X, y = backend([[-2.0], [-1], [1], [2]]), ["bad", "bad", "good", "good"]
    for name in ("roc_auc", "average_precision"):
        for label in ("bad", "good"):
            assert metrics.get_scorer(name, pos_label=label)(model.fit(X, y), X, y) == 1


def test_three_way_split_is_a_stratified_partition(backend):
    y = np.repeat([0, 1, 2], [79, 20, 1])
    parts = train_validation_test_split(backend(np.arange(100)), backend(y), random_state=0)
    rows, labels = backend.get(tuple(parts[:3])), backend.get(tuple(parts[3:]))
    assert sorted(np.concatenate(rows)) == list(range(100))
    assert_array_equal(y[np.concatenate(rows)], np.concatenate(labels))
    assert [np.bincount(part).tolist() for part in labels] == [[47, 12, 1], [16, 4], [16, 4]]


@pytest.mark.parametrize("library", [pd, pl])
def test_three_way_split_keeps_frames(library):
    frame = library.DataFrame({"a": np.arange(20) / 3})
    *_, X_test, _, _, y_test = train_validation_test_split(frame, frame["a"], test_size=3)
    assert (type(X_test), type(y_test)) == (library.DataFrame, library.Series)
    assert X_test["a"].to_list() == y_test.to_list()
    with pytest.raises(ValueError, match="leave none of 20"):
        train_validation_test_split(frame, test_size=0.9)


@pytest.mark.parametrize("name", ["mean_absolute_error", "mean_squared_error", "r2_score"])
@pytest.mark.parametrize("shape", [(70_001,), (900, 101)])
def test_long_float32_amounts_are_scored_in_float64(rng, name, shape):
    true, predicted = rng.normal(1e3, 1, (2, *shape)).astype("f4")
    options = {"sample_weight": rng.random(shape[0]), "multioutput": "raw_values"}
    expected = getattr(sklearn.metrics, name)(true.astype("f8"), predicted.astype("f8"), **options)
    assert_allclose(getattr(metrics, name)(true, predicted, **options), expected, rtol=1e-11)
    true[-1] = np.nan
    with pytest.raises(ValueError, match="y_true contains NaN"):
        getattr(metrics, name)(true, predicted, **options)
