import csv
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support.data import PENGUINS

from covey._backend import devices
from covey.cli import info, progress
from covey.cluster import KMedoids
from covey.io import formats

SMALL = "x,y\n0,0\n0,1\n1,0\n9,9\n9,8\n"


@pytest.mark.parametrize("method", ["kmeans", "pam", "classic-pam", "alternate", "clara"])
def test_penguins(covey, method):
    done = covey(
        "cluster", PENGUINS, "-k", 3, "-o", "out.csv", "--exclude=year", "--method", method
    )
    with PENGUINS.open(newline="") as file:
        assert [row[:-1] for row in done.rows] == list(csv.reader(file))
    result = pd.read_csv("out.csv")
    assert result.index[result.cluster.isna()].tolist() == [3, 271]
    result = result.dropna(subset="cluster")
    assert adjusted_rand_score(result.species, result.cluster) > 0.7
    assert result.cluster.value_counts().index.tolist() == [0, 1, 2]
    for fact in ("342 of 344", "standardised", "not numeric: species, island, sex", "rows 4, 272"):
        assert fact in done.summary


def test_columns_are_standardised_unless_told_not_to_be(cluster):
    text = "a,b,big\n" + "".join(f"{i % 2},{i % 2},{1000 * i}\n" for i in range(8))
    assert cluster(text).labels == list("01010101")
    done = cluster(text, "--no-standardize")
    assert done.labels == list("00001111")
    assert "not standardised" in done.summary


def test_the_summary_is_in_the_files_own_units(cluster):
    assert "1     2       9     8.5" in cluster(SMALL).summary
    assert "0     3           1  0  0" in cluster(SMALL, "--method=pam").summary


def test_coordinates_across_the_date_line(cluster):
    text = "lat,lon\n0,179\n1,-179\n2,178\n0,10\n1,12\n"
    assert cluster(text, "--method=pam", "--metric=haversine_km").labels == list("00011")


def test_too_few_distinct_rows(cluster):
    for method in ("kmeans", "pam"):
        done = cluster("x\n1\n1\n1\n5\n", "--method", method, k=3)
        assert done.labels == list("0001")
        assert "Found 2 clusters, not 3" in done.summary


def test_an_earlier_result_is_neither_used_nor_overwritten(cluster):
    done = cluster("x,cluster\n0,7\n1,900\n2,7\n10,900\n")
    assert done.rows[:2] == [["x", "cluster", "cluster_2"], ["0", "7", "0"]]
    assert done.labels == list("0001")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-k", 6], "-k 6 asks for more clusters than the 5 rows"),
        (["--columns", "x,z"], "no column 'z'. The columns are 'x', 'y'"),
        (["--exclude", "x,y"], "No column of numbers is left"),
        (["--metric", "manhattan"], "add --method pam"),
        (["--memory", "much"], "such as '500MB'"),
        (["--device", "cuda"], "no GPU here, or use device 'cpu'"),
        (["-o", "in.csv"], "is the input file"),
        (["-o", "absent/out.csv"], "does not exist"),
        (["-o", "."], "is a folder"),
        (["-o", "out.npy"], "writes CSV, TSV, Parquet and xlsx"),
    ],
)
def test_a_bad_request_gets_one_line_and_writes_nothing(cluster, monkeypatch, arguments, message):
    monkeypatch.setattr(devices, "why_no_gpu", lambda: "no GPU here")
    error = cluster(SMALL, *arguments).error
    assert message in error
    assert "\n" not in error
    assert os.listdir() == ["in.csv"]
    assert Path("in.csv").read_text() == SMALL


def test_an_absent_file(covey):
    assert covey("cluster", "absent.csv", "-k", 2).error.startswith("covey: absent.csv: No such")


def test_a_link_to_the_input_is_not_overwritten(cluster):
    Path("link.csv").symlink_to("in.csv")
    assert "is the input file" in cluster(SMALL, "-o", "link.csv").error


def test_a_failed_write_keeps_the_earlier_output(cluster, monkeypatch):
    def fail(table, stream):
        stream.write(b"half")
        raise OSError("No space left on device")

    Path("out.csv").write_text("precious")
    monkeypatch.setattr(formats, "write_table", fail)
    assert cluster(SMALL).rows == [["precious"]]
    assert sorted(os.listdir()) == ["in.csv", "out.csv"]


def test_a_private_output_stays_private(cluster):
    Path("out.csv").touch(0o600)
    assert cluster(SMALL).labels == list("00011")
    assert Path("out.csv").stat().st_mode & 0o777 == 0o600


def test_column_names_cannot_drive_the_terminal(cluster):
    summary = cluster(SMALL.replace("x", "\x1b[2J[bold]")).summary
    assert "\x1b" not in summary
    assert r"\x1b[2J[bold]" in summary


def test_the_progress_bar_shows_on_a_terminal_only(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    for terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        with progress.progress_bar():
            KMedoids(2, random_state=0).fit([[0], [1], [5]])
        assert ("Swapping medoids" in capsys.readouterr().err) == terminal


def test_info_says_why_there_is_no_gpu(covey, monkeypatch):
    monkeypatch.setattr(info, "why_no_gpu", lambda: "CuPy is not installed")
    summary = covey("info").summary
    assert "tuned, by Numba" in summary
    assert "cuda  not in use: CuPy is not installed" in summary


def test_as_a_process_with_the_table_on_standard_output(tmp_path):
    (tmp_path / "in.csv").write_text(SMALL)
    arguments = [sys.executable, "-m", "covey", "cluster", "in.csv", "-k2", "-o-"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "x,y,cluster\n0,0,0\n0,1,0\n1,0,0\n9,9,1\n9,8,1\n"
    assert "Used 5 of 5 rows" in done.stderr
