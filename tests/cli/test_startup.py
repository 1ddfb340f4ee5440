"""In a process of its own, the command puts off imports. That must change nothing else."""

import subprocess
import sys

import pytest
from support.data import ROOT

PENGUINS = ROOT / "examples" / "penguins.csv"
WATCHED = """
import atexit, sys
atexit.register(lambda: print("scipy.stats" in sys.modules, file=sys.stderr))
from covey.cli import main
main()
"""


@pytest.mark.parametrize(
    "arguments",
    [("cluster", PENGUINS, "-k", "3"), ("regress", PENGUINS, "--target", "body_mass_g")],
    ids=lambda arguments: arguments[0],
)
def test_the_same_rows_without_scipy_s_statistics(covey, tmp_path, arguments):
    assert covey(*arguments, "-o", "out.csv").error is None
    command = [sys.executable, "-c", WATCHED, *arguments, "-o", "alone.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (tmp_path / "alone.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()
    if sys.version_info >= (3, 15):
        assert done.stderr.splitlines()[-1] == "False"
