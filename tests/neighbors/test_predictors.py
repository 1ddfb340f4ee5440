import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from support import oracle
from support.backends import QUICK

import covey
from covey.neighbors import KNeighborsClassifier, KNeighborsRegressor

quick = pytest.mark.backends(*QUICK)
weightings = pytest.mark.parametrize("weights", ["uniform", "distance"])


def weighted_means(D, targets, k, weights):
    means = []
    for distances, indices in zip(*oracle.nearest(D, k), strict=True):
        if weights == "uniform":
            share = np.ones(k)
        else:
            share = 1.0 * (distances == 0) if distances[0] == 0 else 1 / distances
        means.append(np.average(targets[indices], 0, share))
    return np.array(means)


@weightings
def test_votes(backend, rng, weights):
    X, Q = rng.integers(0, 6, (50, 2)), rng.integers(0, 6, (20, 2))
    codes = rng.integers(3, size=50)
    model = KNeighborsClassifier(4, weights=weights).fit(backend(X), backend(10 * codes))
    shares = weighted_means(oracle.distances(Q, X), np.eye(3)[codes], 4, weights)
    assert_allclose(backend.get(model.predict_proba(backend(Q))), shares, atol=1e-15)
    assert_array_equal(backend.get(model.predict(backend(Q))), 10 * shares.argmax(1))
    assert_array_equal(backend.get(model.classes_), [0, 10, 20])
    assert model.score(backend(Q), backend(np.zeros(20))) == np.mean(shares.argmax(1) == 0)


@weightings
@pytest.mark.parametrize("shape", [(50,), (50, 2)])
def test_means(backend, rng, weights, shape):
    X, Q, y = rng.integers(0, 6, (50, 2)), rng.integers(0, 6, (20, 2)), rng.normal(size=shape)
    model = KNeighborsRegressor(3, weights=weights).fit(backend(X), backend(y))
    expected, importance = weighted_means(oracle.distances(Q, X), y, 3, weights), rng.random(20)
    assert_allclose(backend.get(model.predict(backend(Q))), expected, atol=1e-14)
    score = model.score(backend(Q), backend(y[:20]), backend(importance))
    assert score == pytest.approx(r2_score(y[:20], expected, sample_weight=importance))


@quick
@weightings
def test_auto_scores_every_k_as_leaving_each_row_out_would(backend, rng, weights):
    X = rng.normal(size=(90, 2)).round(1)
    y = X[:, 0] + rng.normal(size=90)
    codes, D = np.digitize(y, [-0.5, 0.5]), oracle.distances(X, X) + np.diag([np.inf] * 90)
    ks, options = range(1, 16), {"weights": weights, "max_neighbors": 15}
    accuracies = [
        np.mean(weighted_means(D, np.eye(3)[codes], k, weights).argmax(1) == codes) for k in ks
    ]
    fits = [r2_score(y, weighted_means(D, y, k, weights)) for k in ks]
    with covey.config(memory="300kB"):
        classifier = KNeighborsClassifier("auto", **options).fit(backend(X), codes)
        regressor = KNeighborsRegressor("auto", **options).fit(backend(X), y)
    for model, scores, truth in ((classifier, accuracies, codes), (regressor, fits, y)):
        assert_allclose(model.k_scores_, scores)
        assert model.n_neighbors_ == np.argmax(scores) + 1
        assert model.score(None, truth) == pytest.approx(max(scores))


@quick
@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "NA"],
        [True, False, True],
        [-7, 2**40, 0],
        [2.0, 1.0, 3.0],
        [1, "1", "one"],
        [(0, 1), (0, 2), (1, 0)],
        [b"x", b"y", b"z"],
        pd.Categorical(["low", "high", "mid"]),
        pd.Series(["x", "y", "z"], index=[2, 0, 1], dtype="string"),
        np.array(["2020-01-03", "2020-01-01", "2020-01-02"], "M8[D]"),
    ],
    ids=repr,
)
def test_labels_of_any_type_come_back_as_given(backend, labels):
    X = backend([[0.0], [1], [2]])
    model = KNeighborsClassifier(1).fit(X, labels)
    predicted = model.predict(X)
    on_host = predicted if isinstance(predicted, np.ndarray) else backend.get(predicted)
    assert list(on_host) == list(labels)
    assert model.score(X, labels) == 1


def test_a_weight_function():
    model = KNeighborsRegressor(2, weights=lambda d: d).fit([[0], [4]], [0, 8])
    assert model.predict([[1]]) == [6]


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (KNeighborsClassifier(1), ["a", None, "b"], "missing label.*row 1"),
        (KNeighborsClassifier(1), [1, 2, np.nan], "missing label.*row 2"),
        (KNeighborsClassifier(1), pd.array(["a", "b", None], "string"), "missing label.*row 2"),
        (KNeighborsClassifier(1), [1, 0.5, 2], "continuous.*0.5 at row 1. Use a regressor"),
        (KNeighborsClassifier(1), [1, 2], r"X has 3 rows and y has shape \(2,\)"),
        (KNeighborsClassifier(1), np.eye(3), "one label for each row"),
        (KNeighborsRegressor(1), [1, np.inf, 2], "y contains infinity at position 1"),
        (KNeighborsRegressor(1), ["1", "2", "x"], "'x' at position 2"),
        (KNeighborsRegressor(1, weights="inverse"), [1, 2, 3], "weights must be one of"),
        (KNeighborsRegressor("best"), [1, 2, 3], "'sqrt', 'auto', not 'best'"),
    ],
)
def test_bad_targets_and_parameters(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(3), y)


@quick
@weightings
def test_among_very_many_classes_the_likeliest_wins_and_ties_go_to_the_first(backend, rng, weights):
    X, new = rng.integers(40, size=(2, 900, 2)).astype(float)
    labels = (X[:, 0] // 2 * 20 + X[:, 1] // 2).astype(int)
    model = KNeighborsClassifier(4, weights=weights).fit(backend(X), backend(labels))
    shares = backend.get(model.predict_proba(backend(new)))
    assert_array_equal(
        backend.get(model.predict(backend(new))), np.unique(labels)[shares.argmax(1)]
    )
    assert_allclose(shares.sum(1), 1, rtol=1e-15)
