"""Run the tests and benchmarks on a GPU, and write the tables for docs/performance.md.

It runs from a plain source tree: ``python benchmarks/gpu.py``. Each step adds to the report as it
goes.
"""

import argparse
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(ROOT / "src"), os.getenv("PYTHONPATH")])
)

import gpu_rows  # noqa: E402
import numpy as np  # noqa: E402
from features import FEATURES  # noqa: E402
from workloads import blobs  # noqa: E402

import covey  # noqa: E402
from covey._backend import devices  # noqa: E402
from covey._backend.arrays import HOST  # noqa: E402

PYTEST = [sys.executable, "-m", "pytest", "-q", "--require-gpu", "--continue-on-collection-errors"]


class Run:
    def __init__(self, options):
        self.options, self.place = options, HOST if options.rehearse else devices.gpu_place()
        self.device = "cpu" if options.rehearse else "cuda"

    def say(self, *lines):
        print(*lines, sep="\n", flush=True)
        with self.options.output.open("a") as report:
            print(*lines, sep="\n", file=report)

    def table(self, title, *heads):
        self.say("", f"### {title}", "", f"| {' | '.join(heads)} |", "|" + " --- |" * len(heads))

    def line(self, name, measure, *arguments):
        """One failure must not cost the rest of a run on a borrowed machine."""
        if self.options.only and not any(word in name for word in self.options.only):
            return
        try:
            cells = measure(*arguments)
        except Exception as error:
            cells = [f"failed: {error!r}"[:300]]
        self.say(f"| {' | '.join(map(str, [name, *cells]))} |")
        if self.place.is_cuda:
            sys.modules["cupy"].get_default_memory_pool().free_all_blocks()

    def scaled(self, rows):
        return max(300, rows // 400) if self.options.rehearse else rows

    def timed(self, function, *arguments):
        """The first call's milliseconds, the median of later ones, and the result."""
        times = []
        while len(times) < 2 or (len(times) < 8 and sum(times[1:]) < 1000):
            result, start = None, time.perf_counter()
            result = function(*arguments)
            if self.place.is_cuda:
                self.place.device.synchronize()
            times.append(1e3 * (time.perf_counter() - start))
        return times[0], statistics.median(times[1:]), result

    def command(self, title, *arguments):
        try:
            done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, timeout=3600)
        except subprocess.TimeoutExpired:
            self.say("", f"{title}: stopped after an hour.")
            return 1
        lines = done.stdout.splitlines()
        self.say("", f"{title}: {lines[-1] if lines else done.stderr[-300:]}")
        self.say(*(f"- {line}" for line in lines if line.startswith(("FAILED", "ERROR"))))
        return done.returncode

    def tests(self):
        workers = ["-n", "4"] * bool(importlib.util.find_spec("xdist"))
        return self.command("Tests", *PYTEST, *workers)

    def sanitizer(self):
        if not shutil.which("compute-sanitizer"):
            return self.say("", "compute-sanitizer is not installed.")
        test = "tests/kernels/test_gpu_build.py::test_a_new_size_needs_no_new_compilation"
        os.environ["COVEY_TEST_WITHOUT_POOL"] = "1"
        failures = [
            self.command(
                tool, "compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *PYTEST, test
            )
            for tool in ("memcheck", "racecheck")
        ]
        del os.environ["COVEY_TEST_WITHOUT_POOL"]
        return any(failures)

    def rows(self):
        def measure(row):
            data = [self.place.put(v) if hasattr(v, "shape") else v for v in row.data(self.scaled)]
            first, ours, answer = self.timed(row.covey, *data)
            wrong, peers = row.wrong(answer, *data) if row.wrong else "", []
            del answer
            for name in filter(importlib.util.find_spec, row.peers):
                tensor = __import__("torch").from_dlpack
                try:
                    _, theirs, answer = self.timed(
                        row.peers[name], *(tensor(v) if hasattr(v, "shape") else v for v in data)
                    )
                except Exception as error:
                    peers.append(f"{name} failed ({type(error).__name__})")
                    continue
                errors = f", {row.wrong(answer, *data)} wrong" if row.wrong else ""
                peers.append(f"{name} {theirs:.1f} ({theirs / ours:.1f}x{errors})")
                del answer
            return f"{ours:.1f}", row.target_ms, wrong, "; ".join(peers), f"{first / 1e3:.1f}"

        heads = "covey, ms", "Target, ms", "Wrong", "Peers, ms", "First call, s"
        self.table("Beside other libraries, with the data on the device", "Row", *heads)
        for name, row in gpu_rows.ROWS.items():
            self.line(name, measure, row)

    def features(self):
        def measure(run, rows, columns):
            cells = []
            for count, dtype in ((500, "f4"), (self.scaled(rows), "f4"), (self.scaled(rows), "f8")):
                X, y = blobs(count, columns, dtype), np.arange(count) % 10
                there, here = (self.timed(run, place.put(X), y)[1] for place in (self.place, HOST))
                cells.append(f"{there:.0f} ({here:.0f})")
            return cells

        self.table(
            "Other features: ms, and the CPU's", "Feature", "500 rows", "Large", "Large, float64"
        )
        for name, (run, shape) in FEATURES.items():
            self.line(name, measure, run, *shape)

    def crossovers(self):
        calls = {
            "k-means": lambda X, device: covey.cluster.KMeans(
                64, random_state=0, device=device
            ).fit(X),
            "kNN": lambda X, device: covey.outliers.KNNOutliers(device=device).fit(X),
        }

        def measure(call, columns):
            for rows in (1000 * 3**power for power in range(3 if self.options.rehearse else 8)):
                X = blobs(min(rows, 2**28 // columns), columns)
                _, there, model = self.timed(call, X, self.device)
                if there < self.timed(call, X, "cpu")[1]:
                    return f"{len(X):,}", f"{columns * model._work(len(X), True):.0e}"
            return "never", ""

        title = f"Where the GPU overtakes, from host input (auto assumes {devices._GPU_WORK:.0e})"
        self.table(title, "Fit", "Rows", "Work")
        for name, call in calls.items():
            for columns in (2, 32, 1500):
                self.line(f"{name}, {columns} columns", measure, call, columns)


STEPS = ("tests", "sanitizer", "rows", "features", "crossovers")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"Of {', '.join(STEPS)}. By default all.")
    parser.add_argument("--only", nargs="+", help="Only the lines whose names hold one of these.")
    parser.add_argument("--output", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--commit", help="For a tree without its git folder.")
    parser.add_argument(
        "--rehearse", action="store_true", help="Try the benchmarks on the CPU, small."
    )
    options = parser.parse_args()
    if unknown := set(options.steps) - set(STEPS):
        parser.error(f"there is no step {unknown.pop()!r}")
    if not options.rehearse and (reason := devices.why_no_gpu()):
        sys.exit(reason)
    git = ["git", "describe", "--always", "--dirty"]
    found = (
        shutil.which("git") and subprocess.run(git, cwd=ROOT, capture_output=True, text=True).stdout
    )
    run, commit = Run(options), options.commit or (found or "unknown").strip()
    card = (
        "A rehearsal on the CPU, not for publication"
        if options.rehearse
        else devices.describe_gpu()
    )
    run.say(f"## {card}, at commit {commit}")
    warnings.simplefilter("ignore")
    failures = [getattr(run, step)() for step in options.steps or STEPS[2 * options.rehearse :]]
    sys.exit(int(any(failures)))


if __name__ == "__main__":
    main()
