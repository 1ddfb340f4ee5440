"""The command puts off imports, and compiles nothing for a small table. That must change nothing
else."""

import subprocess
import sys

import pytest
from support.data import ROOT

from covey.cli import job

PENGUINS = ROOT / "examples" / "penguins.csv"
WATCHED = """
import atexit, sys
atexit.register(lambda: print(*{"numba", "scipy.stats"} & set(sys.modules), file=sys.stderr))
from covey.cli import main
main()
"""


def test_no_module_imports_the_slow_parts_of_other_libraries_at_once():
    script = "import sys, covey; [getattr(covey, n) for n in covey.__all__]; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    imported = set(done.stdout.split())
    assert {"covey.cluster", "covey.tree", "covey.workflows"} <= imported
    assert not {"numba", "scipy.optimize", "scipy.stats", "sklearn.metrics"} & imported


@pytest.mark.parametrize(
    "arguments",
    [("cluster", PENGUINS, "-k", "3"), ("regress", PENGUINS, "--target", "body_mass_g")],
    ids=lambda arguments: arguments[0],
)
def test_the_same_rows_with_fewer_imports(covey, tmp_path, arguments):
    assert covey(*arguments, "-o", "out.csv").error is None
    command = [sys.executable, "-c", WATCHED, *arguments, "-o", "alone.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (tmp_path / "alone.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()
    imported = done.stderr.splitlines()[-1].split()
    assert imported == ([] if sys.version_info >= (3, 15) else ["scipy.stats"])


@pytest.mark.parametrize(
    "arguments",
    [
        ("cluster", "-k", "3"),
        ("cluster", "--method", "dbscan"),
        ("classify", "--target", "species"),
        ("regress", "--target", "body_mass_g"),
        ("outliers",),
        ("neighbors",),
    ],
    ids=" ".join,
)
def test_compiled_kernels_give_the_same_summary(covey, monkeypatch, arguments):
    command = arguments[0], PENGUINS, *arguments[1:]
    plain = covey(*command)
    monkeypatch.setattr(job, "_FEW_CELLS", 0)
    assert plain.error is None
    assert covey(*command) == plain
