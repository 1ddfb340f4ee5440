"""The commands on mixed tables, in every format."""

import base64
import csv
import datetime
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import tables

import covey as library
from covey.cli.options import Method
from covey.io.formats import open_file
from covey.io.kinds import read_typed
from covey.metrics import adjusted_rand_score


@pytest.fixture
def shop(covey, rng):
    frame, group = tables.customers(rng, 150)
    frame["joined"] = np.datetime64("2021-01-01") + (
        400 * group + rng.integers(99, size=150)
    ).astype("m8[D]")
    frame.to_csv("in.csv", index=False)
    return frame, group


def column(done, name):
    assert done.error is None
    return [row[done.rows[0].index(name)] for row in done.rows[1:]]


def test_one_command_segments_a_table_and_its_model_labels_new_rows(covey, shop):
    done = covey("cluster", "in.csv", "-o", "out.csv", "--save", "model", "--json")
    with open("in.csv", newline="") as file:
        assert [row[:-1] for row in done.rows] == list(csv.reader(file))
    assert adjusted_rand_score(shop[1], done.labels) == 1
    facts = json.loads(done.summary)
    assert (facts["k"], facts["has_structure"], facts["clusters"][0]["center"]["plan"]) == (
        3,
        True,
        "free",
    )
    Path("new.csv").write_text(
        "Joined;region;plan;spend;age\n31.01.2021;NA;free;2000,5;25\n;;gold;1;\n"
    )
    new = covey("predict", "model", "new.csv", "-o", "out.csv", separator=";")
    assert (column(new, "cluster")[0], column(new, "flagged")) == ("0", ["false", "true"])
    assert "1 row with a category not seen before: 2" in new.summary
    assert "age (numeric)" in covey("info", "model").summary


@pytest.mark.parametrize("method", get_args(Method)[1:])
def test_every_method_and_its_saved_model(covey, shop, method):
    k = [] if method in ("dbscan", "graph") else ["-k3"]
    options = ["--method", method, *k, "--columns=age,spend"]
    done = covey("cluster", "in.csv", "-o", "out.csv", "--save", "model", *options)
    whole = shop[0][["age", "spend"]].notna().all(axis=1)
    assert adjusted_rand_score(shop[1][whole], np.array(done.labels)[whole]) > 0.85
    again = np.array(column(covey("predict", "model", "in.csv", "-o", "out.csv"), "cluster"))
    assert again[whole].tolist() == np.array(done.labels)[whole].tolist()


@pytest.mark.parametrize(
    "options", [["--method=pam"], ["--method=average", "-k3"], ["--method=dbscan"]], ids=str
)
def test_gower_takes_every_row(covey, shop, options):
    done = covey(
        "cluster",
        "in.csv",
        "-o",
        "out.csv",
        "--metric=gower",
        "--exclude=region",
        "--report=r.html",
        *options,
    )
    assert "" not in done.labels
    assert adjusted_rand_score(shop[1], done.labels) > 0.6


def test_classify_regress_and_outliers(covey, shop):
    for command, options, result in (
        ("classify", ["-t", "plan", "--positive", "pro", "--model=tree"], "predicted"),
        ("regress", ["-t", "spend"], "predicted"),
        ("outliers", [], "outlier"),
    ):
        done = covey(command, "in.csv", *options, "-o", "out.csv", "--save", "model", "--json")
        facts = json.loads(done.summary)
        assert column(covey("predict", "model", "in.csv", "-o", "out.csv"), result) == column(
            done, result
        )
        if command == "outliers":
            assert column(done, "outlier").count("true") == facts["flagged"] == 2
        else:
            assert column(done, "split").count("test") == facts["split"]["test"]
    expected = library.compare(shop[0], "spend").table["test"].tolist()
    found = json.loads(covey("regress", "in.csv", "-t", "spend", "--json").summary)["models"]
    assert [line["test"] for line in found] == pytest.approx(expected)


def test_predict_takes_a_model_saved_from_python(covey):
    X = pd.DataFrame({"ok": [True, False], "size": pd.Categorical([10, 20])})
    library.save(library.tree.DecisionTreeClassifier().fit(X, ["a", "b"]), "tree")
    library.save(library.linear.LinearRegression().fit([[0], [1]], [1, 3]), "line")
    Path("new.csv").write_text("size,ok\n,FALSE\n10.0,\n")
    assert covey("predict", "tree", "new.csv", "-o", "out.csv").labels == ["b", "a"]
    assert "must have just the model's 1" in covey("predict", "line", "new.csv").error
    np.save("new.npy", [[2.0], [np.nan]])
    assert covey("predict", "line", "new.npy", "-o", "out.csv").labels == ["5", ""]
    assert "is the input file" in covey("predict", "line", "new.npy", "--report", "line").error


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "tsv"])
def test_every_format_gives_the_same_result_and_keeps_its_cells(covey, shop, suffix):
    frame, options = shop[0], {"keep_default_na": False, "na_values": [""]}
    write, read = {
        "parquet": (frame.to_parquet, pd.read_parquet),
        "xlsx": (frame.to_excel, lambda path: pd.read_excel(path, engine="openpyxl", **options)),
        "tsv": (
            lambda path, **more: frame.to_csv(path, sep="\t", **more),
            lambda path: pd.read_table(path, **options),
        ),
    }[suffix]
    write(f"in.{suffix}", index=False)
    expected = covey("outliers", "in.csv", "-o", "out.csv")
    assert covey("outliers", f"in.{suffix}", "-o", f"out.{suffix}").error is None
    result = read(f"out.{suffix}")
    pd.testing.assert_frame_equal(result[frame.columns], read(f"in.{suffix}"))
    assert result.outlier_score.tolist() == pytest.approx(
        list(map(float, column(expected, "outlier_score")))
    )


def test_text_stays_text_in_a_workbook(cluster):
    texts = ["=1+1", "{=A1}", "http://x.invalid", "007", "12345678901234567890", "<r>x</r>"]
    cluster(
        "=name,x\n" + "".join(f"{text},{i}.50\n" for i, text in enumerate(texts)), "-o", "out.xlsx"
    )
    names, numbers, _ = openpyxl.load_workbook("out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in names] == [
        (text, "s") for text in ["=name", *texts]
    ]
    assert numbers[1].value == 0.5


def test_a_workbook_with_a_title_a_margin_and_a_bad_cell(covey):
    book = openpyxl.Workbook()
    for row in (
        ["Report"],
        [],
        ["x", "y"],
        [1.234, 1],
        [2.345, "oops"],
        [],
        [3.456, 2],
        [9.876, 9],
    ):
        book.create_sheet("more") if len(book.sheetnames) < 2 else None
        book.active.append([None, *row])
    book.save("in.xlsx")
    done = covey("cluster", "in.xlsx", "-k2", "-o", "out.csv")
    assert done.rows[:3] == [["x", "y", "cluster"], ["1.234", "1", "0"], ["2.345", "oops", ""]]
    assert "For another (more), give --sheet" in done.summary
    assert "has no sheet 'x'" in covey("cluster", "in.xlsx", "--sheet=x").error


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "npy"])
def test_a_damaged_file_is_named(covey, suffix):
    Path(f"in.{suffix}").write_text("a,b\n1,2\n")
    assert f"in.{suffix} cannot be read as" in covey("outliers", f"in.{suffix}").error


def typed(tmp_path, cells, **options):
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["when", "x"], *([cell, 1] for cell in cells)])
    return read_typed(
        open_file(tmp_path / "in.csv", header=1, separator=",").head, [0, 1], **options
    )


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        " %d.%m.%Y %H:%M:%S ",
        "%d-%b-%y %H:%M",
        "%A, %B %d, %Y %I:%M%p",
    ],
)
def test_spellings_of_dates(tmp_path, pattern):
    times = [datetime.datetime(2024, 1, 2, 0, 5), datetime.datetime(1999, 12, 31, 12, 30)]
    table = typed(tmp_path, [*(time.strftime(pattern) for time in times), "NA"]).table
    assert table.cells("when")[:2].astype("M8[us]").tolist() == times


def test_dates_in_doubt(tmp_path):
    with pytest.raises(
        ValueError, match=r"'01/02/2024' in row 1, which could have the day or the month"
    ):
        typed(tmp_path, ["01/02/2024"])
    with pytest.raises(ValueError, match="'2023-02-29' in row 2, which is no date"):
        typed(tmp_path, ["2024-02-29", "2023-02-29"])
    assert typed(tmp_path, ["01/02/1970"], date_order="mdy").table.values[0, 0] == 864e8
    assert typed(tmp_path, ["1970-01-01T01:30:00.5+01:30"]).table.values[0, 0] == 5e5
    assert typed(tmp_path, ["1.2.10", "1.3.11"]).table.schema["when"].kind == "nominal"


def test_one_bad_cell_is_reported_and_words_stay_words(tmp_path):
    table, _, notes = typed(tmp_path, ["1", "2", "oops", "4"])
    assert table.schema["when"].kind == "numeric"
    assert notes == [
        "Column 'when' has 'oops', which is not a finite number. Taken as missing: row 3."
    ]
    assert typed(tmp_path, ["NA", " None ", "", "DE"]).table.schema["when"].levels == (
        "DE",
        "NA",
        "None",
    )
    assert typed(tmp_path, ["01234", "1234"]).table.schema["when"].levels == ("01234", "1234")


def test_empty_rows_and_totals_change_nothing_and_are_kept(covey, shop):
    expected = column(covey("outliers", "in.csv", "-o", "out.csv"), "outlier_score")
    header, *lines = Path("in.csv").read_text().splitlines()
    totals = f"{shop[0].age.sum()},{shop[0].spend.sum()},Total,,,,,,"
    Path("in.csv").write_text("\n".join(["Our shop", header, ",,,,,,,,", *lines, totals]))
    assert column(covey("outliers", "in.csv", "-o", "out.csv"), "outlier_score") == [
        "",
        *expected,
        "",
    ]


@pytest.mark.parametrize(
    "command",
    [["cluster"], ["classify", "-t", "plan"], ["regress", "-t", "spend"], ["outliers"]],
    ids=str,
)
def test_the_report_stands_alone_and_escapes_text(covey, shop, command):
    hostile = "<script>$\\x{$\x1b日本"
    shop[0].rename(columns={"age": hostile}).replace("pro", hostile).to_csv("in.csv", index=False)
    assert covey(command[0], "in.csv", *command[1:], "--report", "page.html").error is None
    page = Path("page.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) >= 2
    for source in sources:
        drawing = ElementTree.fromstring(
            base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"))
        )
        assert not drawing.findall(".//{*}script")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cluster", "-k", "few"], "-k must be a whole number"),
        (["cluster", "-k3", "--method=dbscan"], "leave out -k"),
        (["cluster", "--save=in.csv"], "is the input file"),
        (["cluster", "--save=a", "--report=a"], "Two outputs have the same name"),
        (["classify", "-t", "plans"], "no column 'plans'"),
        (["classify", "-t", "plan", "--positive=gold"], "not a class of 'plan'"),
        (["regress", "-t", "plan"], "regression needs numbers"),
        (["predict", "in.csv"], "is not a covey model"),
        (["bench", "--task=all"], "--task must be among"),
    ],
)
def test_bad_requests(covey, shop, arguments, message):
    assert message in covey(arguments[0], "in.csv", *arguments[1:]).error
    assert os.listdir() == ["in.csv"]


def test_bench(covey, shop):
    ours, theirs = json.loads(
        covey("bench", "in.csv", "--task=knn", "--device=cpu", "--json").summary
    )["results"]
    assert (ours["contender"], theirs["contender"], theirs["agreement"]) == (
        "cpu",
        "scikit-learn",
        1,
    )
    assert ours["peak_mb"] > 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_while_writing_leaves_no_traceback_and_no_file(shop):
    code = """
import signal, covey.cli, covey.io.formats
signal.signal(signal.SIGINT, signal.default_int_handler)
covey.io.formats.write_table = lambda *_: signal.raise_signal(signal.SIGINT)
covey.cli.main()
"""
    command = [sys.executable, "-c", code, "outliers", "in.csv", "-o", "out.csv"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.strip(), os.listdir()) == (130, "", ["in.csv"])


def test_unicode_spellings_are_one_and_lookalikes_are_named(tmp_path):
    table, _, notes = typed(
        tmp_path, ["caf\u00e9", "cafe\u0301", "caf\u00e9", "\uff42ar", "bar", "bar", "Bar"]
    )
    assert table.schema["when"].levels == ("Bar", "bar", "caf\u00e9")
    assert notes == ["Column 'when' has both 'Bar' and 'bar', taken as different."]
    assert typed(tmp_path, ["\uff14\uff14.5", "1"]).table.cells("when").tolist() == [44.5, 1]


def test_codes_that_are_often_numbers_are_text(tmp_path):
    tickets = [*map(str, range(1000, 1020)), *(f"PC {number}" for number in range(7))]
    assert typed(tmp_path, tickets).table.schema["when"].kind == "nominal"
    with pytest.raises(ValueError, match="'PC 0' in row 21"):
        typed(tmp_path, tickets[:21])
