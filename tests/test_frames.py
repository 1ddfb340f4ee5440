"""The table encoder, through the estimators that use it."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from support import tables

from covey._backend.validation import as_matrix
from covey._frames import learn_table
from covey.cluster import KMeans
from covey.tree import DecisionTreeClassifier


def as_polars(frame):
    return pl.from_pandas(frame).with_columns(
        pl.col("size; --").cast(pl.String).cast(pl.Enum(tables.SIZES))
    )


@pytest.mark.parametrize(
    "convert",
    [
        as_polars,
        lambda frame: pa.Table.from_pandas(frame),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"select": "category", "age": object, "joined": object}),
        lambda frame: frame.astype({"select": object, "votes": object}).set_axis(frame.index[::-1]),
        lambda frame: frame.assign(
            joined=frame.joined.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
        ),
    ],
    ids=["polars", "arrow", "nullable", "pandas on arrow", "category", "object", "time zone"],
)
def test_every_kind_of_frame_encodes_alike(rng, convert):
    frame, _ = tables.mixed(rng, 100)
    expected, table = learn_table(frame), learn_table(convert(frame))
    kinds = [column.kind for column in expected.schema.columns]
    assert kinds == ["numeric", "numeric", "nominal", "ordinal", "nominal", "time"]
    assert table.schema == expected.schema
    assert_array_equal(table.values, expected.values)
    assert_array_equal(
        expected.schema.encode(convert(frame.iloc[:, ::-1]), "").values, expected.values
    )


def test_rarer_types():
    frame = pl.DataFrame(
        {
            "day": [datetime.date(1970, 1, 2), None],
            "wait": [datetime.timedelta(minutes=1), None],
            "price": [decimal.Decimal("1.50"), None],
            "tag": pl.Series(["b", None], dtype=pl.Categorical),
            "nothing": [None, None],
        }
    )
    assert_array_equal(learn_table(frame).values, [[864e8, 60, 1.5, 0, np.nan], [np.nan] * 5])
    bins = learn_table(pd.DataFrame({"bin": pd.cut([5, 15], [0, 10, 20])})).schema["bin"]
    assert (bins.kind, bins.levels) == ("ordinal", ("(0, 10]", "(10, 20]"))


def test_declared_categories():
    rows = [[3, "low"], [1, "high"], [3, None]]
    table = learn_table(rows, {0: None, "x1": ["low", "mid", "high"]})
    assert_array_equal(table.values, [[1, 0], [0, 2], [1, np.nan]])
    with pytest.raises(ValueError, match="'x1' has 'high' at row 1, which is not among its levels"):
        learn_table(rows, {1: ["low"]})
    with pytest.raises(ValueError, match="names 'zip', but the columns are"):
        learn_table(rows, ["zip"])


def test_text_that_looks_missing_or_numeric_stays_as_typed():
    schema = learn_table(pd.DataFrame({"cc": ["NA", "None"], "zip": ["01234", "1234"]})).schema
    assert [column.levels for column in schema.columns] == [("NA", "None"), ("01234", "1234")]


@pytest.mark.parametrize("number", [str, float])
def test_one_bad_cell_does_not_make_categories(number):
    frame = pd.DataFrame({"age": [*map(number, range(30)), "n/a"]})
    with pytest.raises(ValueError, match="'age' holds numbers, but has 'n/a' at row 30"):
        learn_table(frame)
    assert len(learn_table(frame, ["age"]).schema["age"].levels) == 31


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": [1, "old"]}, "'age' held numeric values .* now holds 'old' at row 1"),
        ({"age": [1, np.inf]}, "infinity at row 1, column 'age'"),
        ({"zip": [1234, 99]}, "'zip' held categories such as '01234' .* such as 99"),
        ({"extra": 1}, r"Not seen during fit: \['extra'\]"),
    ],
)
def test_new_rows_that_do_not_match(change, message):
    frame = pd.DataFrame({"age": [1, 2], "zip": ["01234", "1234"]})
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier().fit(frame, [0, 1]).predict(frame.assign(**change))


def test_repeated_column_names_are_refused():
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        learn_table(pd.DataFrame([[1, 2]], columns=["a", "a"]))


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda X: X.astype(">f8"),
        lambda X: X[::-1].copy()[::-1],
        np.ndarray.tolist,
        pd.DataFrame,
    ],
)
def test_layouts(rng, layout):
    X = rng.normal(size=(50, 3))
    y, kept = X[:, 0] * X[:, 1] > 0, X.copy()
    model = DecisionTreeClassifier().fit(layout(X), y)
    assert_array_equal(model.apply(layout(X)), DecisionTreeClassifier().fit(X, y).apply(X))
    assert_array_equal(X, kept)


@pytest.mark.parametrize("with_text", [False, True])
def test_a_wide_frame_is_encoded_as_its_columns_are_alone(rng, with_text):
    numbers = {kind: rng.integers(9, size=6).astype(kind) for kind in ("u1", "i8", "f4", "f8")}
    flags = {"never": False, "always": True, "both": np.arange(6) < 2, "declared": np.arange(6) % 3}
    frame = pd.DataFrame(numbers | flags | {"text": list("aabbcc"), "gap": [np.nan, *range(5)]})
    later = frame.assign(never=True, always=np.arange(6) < 3).iloc[:, ::-1]
    if not with_text:
        frame, later = frame.drop(columns="text"), later.drop(columns="text")
    table = learn_table(frame, ["declared"] if with_text else None)
    again = table.schema.encode(later, "the test")
    for index, name in enumerate(frame):
        own, own_later = (pa.table({name: source[name].to_numpy()}) for source in (frame, later))
        alone = learn_table(own, [name] * (name == "declared" and with_text))
        assert table.schema[name] == alone.schema[name]
        assert_array_equal(table.values[:, [index]], alone.values)
        assert_array_equal(again.cells(name), alone.schema.encode(own_later, "").cells(name))


@pytest.mark.parametrize("kind", [bool, "boolean", "Int64", "float[pyarrow]"])
def test_numbers_and_flags_of_several_types_are_read_as_floats(kind):
    frame = pd.DataFrame({"a": [0.5, 2.0], "b": pd.Series([True, False]).astype(kind)})
    assert_array_equal(as_matrix(frame, "X"), [[0.5, 1], [2, 0]])
    if kind is not bool:
        frame.loc[1, "b"] = pd.NA
        with pytest.raises(ValueError, match="row 1, column 'b'"):
            KMeans(1).fit(frame)


def test_rows_of_numbers_and_polars_numbers_are_read_whole():
    rows = [[1, 2.5], (3, np.nan)]
    frame = pl.DataFrame({"a": [1, 3], "b": [2.5, None]})
    for X in rows, frame, np.array(rows, object):
        assert_array_equal(learn_table(X).values, rows)
    mixed = pl.DataFrame({"a": [0.5], "b": [2**24 + 1]}, {"a": pl.Float32, "b": pl.Int32})
    assert learn_table(mixed).values.tolist() == [[0.5, 2**24 + 1]]
    assert learn_table([[1, True], [2, False]]).schema.nominal.tolist() == [False, True]
