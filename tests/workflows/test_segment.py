import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import tables

import covey
from covey.metrics import adjusted_rand_score
from covey.workflows import _prototypes


@pytest.fixture(scope="module")
def found():
    frame, group = tables.customers(np.random.default_rng(0), 500)
    return frame, group, covey.segment(frame)


def test_segments_of_a_mixed_table(found):
    frame, group, result = found
    assert (result.k, result.has_structure, result.method) == (3, True, "PAM with Gower distances")
    assert adjusted_rand_score(group, result.labels_) > 0.95
    assert_allclose(result.centers["spend"], frame.groupby(result.labels_).spend.mean())
    assert result.centers["plan"].tolist() == ["free", "pro", "basic"]
    assert any(trait.startswith("higher age: mean 7") for trait in result.descriptions[2])
    assert_array_equal(covey.segment(pl.from_pandas(frame)).labels_, result.labels_)


def test_the_record_says_what_was_done(found):
    preparation = found[2].preparation
    assert preparation.left_out == {
        "customer_id": "an identifier",
        "email": "an identifier",
        "note": "free text",
        "shop": "constant",
    }
    assert "unrelated to the other columns" in str(preparation)
    assert f"{found[0].age.isna().sum()} gaps left out of distances" in str(found[2])


def test_doubtful_new_rows_are_flagged(found):
    frame, _, result = found
    new = pd.DataFrame(
        {
            "spend": [9000, 9000, None, 9000, None, 1e300],
            "age": [45, 400, None, 45, None, 45],
            "plan": ["pro", "pro", "pro", "gold", None, "pro"],
            "region": "EU",
        }
    )
    assigned = result.assign(new)
    assert assigned["segment"][[0, 2, 3, 4]].tolist() == [1, 1, 1, -1]
    assert np.flatnonzero(assigned["far"])[[0, -1]].tolist() == [1, 5]
    assert np.flatnonzero(assigned["mostly_missing"]).tolist() == [2, 4]
    assert np.flatnonzero(assigned["unseen_category"]).tolist() == [3]
    with pytest.warns(UserWarning, match="5 rows may fit no segment, first row 1"):
        result.predict(new)
    assert_array_equal(result.assign(frame)["segment"], result.labels_)
    assert result.assign(frame)["flagged"].mean() < 0.03
    with pytest.raises(ValueError, match="no column 'age'"):
        result.assign(new.drop(columns="age"))


def test_numbers_go_to_k_means_and_neither_gaps_nor_a_typo_move_them(found):
    frame, group, _ = found
    numbers = frame[["age", "spend"]].copy()
    numbers.loc[0, "age"] = 99999
    result = covey.segment(numbers)
    assert (result.k, result.method) == (3, "k-means")
    assert adjusted_rand_score(group, result.labels_) > 0.95
    assert result.assign(numbers[:1])["far"]


def test_large_tables_go_to_clara(found, monkeypatch):
    monkeypatch.setattr(_prototypes, "_ROWS_FOR_PAM", 100)
    monkeypatch.setattr(_prototypes, "_CLARA_SAMPLE", 100)
    result = covey.segment(found[0], 3)
    assert result.method.startswith("CLARA")
    assert adjusted_rand_score(found[1], result.labels_) > 0.95


def test_categories_alone(rng):
    group = rng.integers(3, size=400)
    answers = np.where(rng.random((400, 5)) < 0.85, group[:, None], rng.integers(3, size=(400, 5)))
    result = covey.segment(answers.astype(str))
    assert result.k == 3
    assert adjusted_rand_score(group, result.labels_) > 0.9


@pytest.mark.parametrize("kind", ["uniform", "lognormal", "counts", "mixed", "categories"])
def test_noise_has_no_structure(rng, kind):
    words = pd.DataFrame(rng.choice(list("abc"), (600, 3)), columns=list("pqr"))
    table = {
        "uniform": rng.random((600, 3)),
        "lognormal": rng.lognormal(size=(600, 2)),
        "counts": np.round(rng.lognormal(1, 1.3, (600, 2))),
        "mixed": words.assign(x=rng.exponential(size=600)),
        "categories": words,
    }[kind]
    result = covey.segment(table)
    assert (result.k, result.has_structure, result.labels_.max()) == (1, False, 0)
    assert str(result).startswith("No structure found")


def test_segments_forced_on_noise_say_so(rng):
    result = covey.segment(rng.random((300, 2)), 4)
    assert (result.k, result.has_structure) == (4, False)
    assert "only slice up one group" in result.verdict


def test_given_segments(found):
    frame = found[0]
    result = covey.segment(frame, by="plan")
    assert result.segments.tolist() == ["basic", "free", "pro"]
    assert_array_equal(result.labels_ < 0, frame.plan.isna())
    assert_allclose(result.centers["age"], frame.groupby("plan").age.mean())
    assert result.predict(pd.DataFrame({"age": [70], "spend": [4000], "region": ["EU"]})) == "basic"


@pytest.mark.parametrize("rows", [2, 3, 7])
def test_tiny_tables(rows):
    table = pd.DataFrame({"x": np.arange(rows) ** 2, "c": list("abababa")[:rows]})
    assert covey.segment(table, 2).sizes.sum() == covey.segment(table).sizes.sum() == rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k, if not 'auto',"),
        ({"k": 900}, "k=900 is more than"),
        ({"k": 2, "by": "plan"}, "either k"),
        ({"exclude": ["Age"]}, "no column 'Age'"),
        ({"columns": ["shop"]}, "'shop' is constant"),
    ],
)
def test_bad_requests(found, options, message):
    with pytest.raises(ValueError, match=message):
        covey.segment(found[0], **options)


@pytest.mark.parametrize("method", ["knn", "lof", "density", "cluster", "small-cluster"])
@pytest.mark.parametrize("mixed", [False, True])
def test_find_outliers(found, method, mixed):
    frame = found[0].copy() if mixed else found[0][["age", "spend"]].dropna().reset_index(drop=True)
    frame.loc[3, ["age", "spend"]] = 250, 4000
    result = covey.find_outliers(frame, method)
    assert result.outlier_scores_.argmax() == 3
    assert result.labels_[3] == -1
    assert np.sum(result.labels_ < 0) in (range(6) if method == "small-cluster" else [5])
    assert result.assess(frame[3:4])["outlier_column"] == "age"


def test_columns_that_are_numbered(rng):
    result = covey.find_outliers(pd.DataFrame(rng.normal(size=(30, 3))), exclude=[1])
    assert result.inputs.names == ["0", "2"]
