"""Files as people save them give the clean file's result, or a message that names the doubt."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey.io.batches import Batches
from covey.io.delimited import read_table, write_table
from covey.io.features import extract_features
from covey.io.numbers import read_numbers
from covey.io.sheet import Sheet

CLEAN = "name,size,cost\na,1.5,900\nb,2.25,1200\nc,-3,15000\n"
VALUES = [[1.5, 900], [2.25, 1200], [-3, 15000]]


@pytest.fixture
def read(tmp_path):
    def read(text, decimal=None, columns=(), **options):
        (tmp_path / "in.csv").write_bytes(text.encode(options.get("encoding", "utf-8")))
        table = read_table(tmp_path / "in.csv", **options)
        return extract_features(Batches.of(table), decimal=decimal, columns=columns)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ", "\u00a0,")),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        "\n" + CLEAN.replace("\n", "\n\n  \n"),
        "Sales report\n\n" + CLEAN,
        "Sales report,,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'name,size,cost\n"a, ""b""\nc",1.5,900\nb,2.25,"1,200"\nc,\u22123,"15,000"\n',
        'name,size,cost\na,150e-2,$900\nb,+2.25,"$1,200.00"\nc,(3),$15000\n',
        "name;size;cost\na;1,5;900\nb;2,25;1.200\nc;-3;15.000\n",
        "name;size;cost\na;1,5;900 €\nb;2,25;1\u202f200 €\nc;-3;15 000,00 €\n",
    ],
)
def test_variants_read_as_the_clean_file(read, text):
    features = read(text)
    assert (features.names, features.values.tolist()) == (["size", "cost"], VALUES)


def test_options_settle_what_is_in_doubt(read):
    assert read(CLEAN.replace("a,", "é,"), encoding="cp1252").values.tolist() == VALUES
    assert read(CLEAN, encoding="utf-16").values.tolist() == VALUES
    assert read(CLEAN.partition("\n")[2], header=0).values.tolist() == VALUES
    assert read("2020,2021\n1,2\n3,4\n", header=1).names == ["2020", "2021"]
    assert read("by,me,today\n" + CLEAN, header=2).values.tolist() == VALUES
    for decimal, first in ((".", 1.234), (",", 1234)):
        assert read("a;b\n1.234;1\n5.678;2\n", decimal).values[0, 0] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("1,2\n3,4\n5,6\n", "Line 1 of in.csv holds numbers"),
        ("x,1,NA\ny,3,4\nz,5,6\n", "Line 1 of in.csv holds numbers"),
        ("Sales, by size\n" + CLEAN, "Line 2 of in.csv has 3 cells, but the table has 2"),
        ('a,b\n"x,1\ny,2\n', "opens a quote that is never closed"),
        ("a;b\n1.234;1\n5.678;2\n", "'1.234' in row 1, which could have a decimal mark"),
        ('a,b\n"1,234",1\n"5,678",2\n', "'1,234' in row 1, which could have a decimal mark"),
        ('a,b\n1.5,1\n2.5,2\n"3,5",3\n', "'3,5' in row 3"),
        ("a,b\n1,1\n2,2\n1O,3\n", "'1O' in row 3"),
        ("a,b\n$1,1\n€2,2\n", "mixes the units $ and €"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "Line 4 of in.csv has 3 cells"),
        ("a,b\n10,2\n3,4\n5,6\n1\n", "Line 5 of in.csv has 1 cell,"),
        ("a,b\n1,2,\n3,4,\n5,6,\n", "has 3 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "Row 2 of in.csv opens a quote"),
        ("a,b\nx,y\nz,w\n", "No column of numbers is left to work on (not numeric: 'a', 'b')"),
        ("a,b\n1,\n,2\n", "Every row lacks a number"),
        ("café,b\n1,2\n".encode("cp1252"), "--encoding cp1252"),
        ("a,b\n1,2\n".encode("utf-16-le"), "give its --encoding"),
    ],
)
def test_doubt_is_named(cluster, content, message):
    done = cluster(content)
    assert message in done.error
    assert done.rows is None


def test_text_that_looks_missing_stays_as_typed(cluster):
    done = cluster("cc,pain,zip,x\nNA,None,01234,1.50\nDE,Mild,1234,9e0\n")
    assert done.rows[1:] == [
        ["NA", "None", "01234", "1.50", "0"],
        ["DE", "Mild", "1234", "9e0", "1"],
    ]
    assert "a code with leading zeros: zip" in done.summary


def test_bad_cells_are_reported_and_their_rows_kept(cluster):
    done = cluster("x,y\n0,1\n1,oops\n2,1\nN/A,2\n90,7\ninf,3\n,\n")
    assert done.labels == ["0", "", "0", "", "1", "", ""]
    assert "row 2: y is not a finite number ('oops')" in done.summary
    assert "rows 4, 7: no x" in done.summary
    assert "row 6: x is not a finite number ('inf')" in done.summary


def test_columns_that_measure_nothing_are_left_out_unless_named(read):
    text = ",CustomerID,order_id,paid,same,rare,none,day\n" + "".join(
        f"{i},{i + 7},{i * i},{i % 2},5,{i or 1 if i < 1 else ''},,2020-01-0{i + 1}\n"
        for i in range(4)
    )
    features = read(text)
    assert features.names == ["paid"]
    assert features.unused_columns == {
        "an identifier": ["column 1", "CustomerID", "order_id"],
        "constant": ["same"],
        "mostly empty": ["rare"],
        "empty": ["none"],
        "not numeric": ["day"],
    }
    assert read(text, columns=["order_id, same"]).names == ["order_id", "same"]


def test_a_totals_row_is_not_clustered(read):
    features = read("name,x,y\n" + "".join(f"r,{i},{i % 3}\n" for i in range(12)) + "Total,66,12\n")
    assert features.rows.tolist() == list(range(12))
    assert features.unused_rows["the totals of the other rows"].tolist() == [12]


def test_the_output_keeps_the_spreadsheets_dialect(cluster, tmp_path):
    cluster("\ufeffx;x\n1,5;2\n2,5;3\n")
    assert (tmp_path / "out.csv").read_text("utf-8") == "\ufeffx;x;cluster\n1,5;2;0\n2,5;3;1\n"


@given(st.lists(st.lists(st.text('ab ,;"\n\r\té=1'), min_size=2, max_size=2), min_size=1))
def test_every_cell_survives_reading_and_writing(tmp_path, rows):
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["a", "b"], *rows])
    written = io.BytesIO()
    write_table(read_table(tmp_path / "in.csv", separator=",", header=1), written)
    text = io.StringIO(written.getvalue().decode(), newline="")
    assert list(csv.reader(text)) == [["a", "b"], *rows]


def test_a_table_of_several_chunks_is_written_in_order_and_quoted_only_where_needed(monkeypatch):
    monkeypatch.setattr("covey.io.delimited._ROWS_AT_ONCE", 2)
    words = pa.chunked_array([["left out", "a"], ["", "b;c", "é"], ['"']], pa.large_string())[1:]
    written = io.BytesIO()
    write_table(Sheet(["x", "y"], [words, pa.array([1, None, 3, 4, 5])], ";"), written)
    assert written.getvalue().decode() == 'x;y\na;1\n;\n"b;c";3\né;4\n"""";5\n'


def test_a_word_far_down_a_column_of_plain_numbers_is_still_found():
    reading = read_numbers(pa.array([*map(str, range(3000)), "NA", "$7"]))
    assert reading.by_mark["."][-3:].tolist() == pytest.approx([2999, np.nan, 7], nan_ok=True)
    assert np.flatnonzero(reading.gaps).tolist() == [3000]
