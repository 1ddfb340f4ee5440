import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score
from support import tables

import covey


@pytest.fixture
def frame(rng):
    frame, amount = tables.mixed(rng, 300, gaps=0.05)
    return frame.assign(row_id=range(300), amount=amount)


@pytest.fixture
def labelled(frame):
    churn = np.where(frame.amount > 2, "gone", "stays")
    return frame.drop(columns="amount").assign(churn=pd.Series(churn).mask(frame.index < 10))


def test_classifiers(labelled):
    result = covey.compare(labelled, "churn", positive="gone")
    table, test = result.table, labelled[result.split == 2]
    assert table["model"].tolist() == ["baseline", "1R", "kNN", "tree", "rules", "SVM"]
    assert np.bincount(result.split + 1).tolist() == [10, 174, 58, 58]
    assert result.best == table["model"][table["validation"].argmax()]
    assert table["test"][2:].min() > 0.5 > table["test"][0]
    assert table["AUC"][2:].min() > 0.7
    assert_allclose(table["gap"], table["train"] - table["test"])
    again = [
        f1_score(test.churn, model.predict(test), pos_label="gone")
        for model in result.models.values()
    ]
    assert_allclose(table["test"], again)
    assert result.preparation.left_out == {"churn": "the target", "row_id": "an identifier"}


def test_regressors(frame):
    result = covey.compare(frame, "amount")
    assert result.table["model"].tolist() == ["baseline", "linear", "kNN", "tree"]
    assert result.table["test"][1:].max() < result.table["test"][0]
    assert result.best == result.table["model"][result.table["validation"].argmin()]
    assert "with test RMSE" in str(result)


@pytest.mark.parametrize("target", ["churn", "amount"])
def test_nothing_is_learned_from_held_out_rows(frame, labelled, target):
    table = frame if target == "amount" else labelled
    first = covey.compare(table, target)

    def spoilt(rows):
        changed = table.copy()
        changed.loc[rows, ["age", 'in"come', "select"]] = [1e6, np.nan, "only here"]
        return covey.compare(changed, target)

    second = spoilt(first.split == 2)
    assert_array_equal(first.table["validation"], second.table["validation"])
    for name, model in first.models.items():
        assert_array_equal(model.predict(table), second.models[name].predict(table))
    assert spoilt(first.split > 0).preparation == first.preparation


def test_a_class_with_one_row_and_whole_numbers_as_classes(rng):
    x = rng.normal(size=60)
    result = covey.compare(pd.DataFrame({"x": x, "y": np.r_[7, (x > 0)[1:]]}), "y")
    assert result.scoring == "accuracy"
    assert result.predict(pd.DataFrame({"x": [-2, 2]})).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["Churn"], {}, "no column 'Churn'"),
        (["churn", "Gone"], {}, "positive='Gone' is not a class"),
        (["churn"], {"task": "regress"}, "regression needs numbers"),
        (["row_id"], {"task": "classify"}, "do not look like classes"),
    ],
)
def test_bad_requests(labelled, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        covey.compare(labelled, *arguments, **options)
