import csv
import sys
from typing import NamedTuple

import pytest

from covey import cli


class Outcome(NamedTuple):
    error: str | None
    summary: str
    rows: list[list[str]] | None

    @property
    def labels(self):
        assert self.error is None
        return [row[-1] for row in self.rows[1:]]


@pytest.fixture
def covey(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.startup, "hasten", lambda: None)

    def run(*arguments, separator=","):
        monkeypatch.setattr(sys, "argv", ["covey", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        rows = None
        if (tmp_path / "out.csv").exists():
            with open("out.csv", newline="", encoding="utf-8-sig") as file:
                rows = list(csv.reader(file, delimiter=separator))
        return Outcome(ending.value.code or None, capsys.readouterr().out, rows)

    return run


@pytest.fixture
def cluster(covey, tmp_path):
    """Clusters a file with this content."""

    def run(content, *arguments, k=2, separator=","):
        (tmp_path / "in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return covey("cluster", "in.csv", "-k", k, "-o", "out.csv", *arguments, separator=separator)

    return run
