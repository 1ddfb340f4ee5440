"""``covey bench``. Each contender gets a fresh process, for a true cold time and peak."""

import json as json_format
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from covey._backend.arrays import HostArray
from covey._backend.devices import gpu_place, why_no_gpu
from covey._backend.progress import report
from covey._backend.text import listed
from covey._backend.threads import thread_count
from covey.cli.bench_tasks import PEER, TASKS
from covey.cli.job import Job
from covey.cli.numeric import numeric_features
from covey.cli.options import Dialect, Outputs, Resources, Selection
from covey.cli.progress import progress_bar
from covey.report import Section, Summary

_HEADS = {
    "task": "task",
    "contender": "on",
    "cold_seconds": "cold s",
    "warm_seconds": "warm s",
    "transfer_seconds": "transfer s",
    "speedup": "speed-up",
    "peak_mb": "peak MB",
    "gpu_mb": "GPU MB",
    "agreement": "agreement",
}


def run(
    selection: Selection,
    dialect: Dialect,
    resources: Resources,
    file: Path | None,
    task: list[str] | None,
    k: int,
    json: bool,
) -> None:
    tasks = [name for asked in task or TASKS for name in asked.split(",")]
    if unknown := [name for name in tasks if name not in TASKS]:
        raise ValueError(f"--task must be among {listed(list(TASKS))}, not {unknown[0]!r}.")
    if resources.device == "cuda":
        gpu_place()
    reason = "--device cpu was given" if resources.device == "cpu" else why_no_gpu()
    with progress_bar(), tempfile.TemporaryDirectory() as folder:
        X = _rows(file, selection, dialect, resources.seed)
        if len(X) <= k:
            raise ValueError(f"-k {k} needs more than the {len(X)} rows that can be used.")
        np.save(Path(folder) / "rows.npy", X)
        lines = []
        for done, name in enumerate(tasks):
            report("Timing", done, len(tasks))
            contenders = ["cpu", *["cuda"] * (not reason), *[PEER] * TASKS[name].has_peer]
            lines += _compared(
                name, [_measured(folder, name, own, k, resources) for own in contenders]
            )
    notes = [
        f"{len(X):,} rows of {X.shape[1]} standardised columns, k={k}, {thread_count()} threads."
    ]
    notes += [f"No GPU was timed: {reason}."] if reason else []
    notes += [f"{name}: {TASKS[name].about}." for name in tasks]
    table = [list(_HEADS.values()), *([_text(line.get(key)) for key in _HEADS] for line in lines)]
    key = (
        f"Cold is a process's first call. Speed-up is over {PEER}, warm. Agreement is with "
        "covey on the CPU."
    )
    facts = {
        "rows": len(X),
        "columns": X.shape[1],
        "k": k,
        "threads": thread_count(),
        "no_gpu": reason,
        "results": lines,
    }
    summary = Summary(
        "", [Section("", notes), Section("", (), table, (0, 1)), Section("", [key])], facts
    )
    print(summary.json() if json else summary.text())


def _rows(file: Path | None, selection: Selection, dialect: Dialect, seed: int) -> HostArray:
    rng = np.random.default_rng(seed)
    if file is None:
        return (
            rng.normal(size=(100_000, 16))
            + rng.uniform(-4, 4, (100, 16))[rng.integers(100, size=100_000)]
        )
    values = numeric_features(Job("", file, dialect, Outputs()), selection).values
    return rng.permutation(StandardScaler().fit_transform(values.astype(np.float64)))


def _measured(
    folder: str, task: str, contender: str, k: int, resources: Resources
) -> tuple[dict[str, Any], HostArray]:
    request = json_format.dumps([folder, task, contender, k, thread_count(), resources.memory])
    command = [sys.executable, "-P", "-m", "covey.cli.bench_tasks", request]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise RuntimeError(f"{task} failed on {contender}: {cause}")
    figures = json_format.loads(done.stdout.splitlines()[-1])
    return {"task": task, "contender": contender, **figures}, np.load(Path(folder) / "answer.npy")


def _compared(task: str, runs: list[tuple[dict[str, Any], HostArray]]) -> list[dict[str, Any]]:
    peer = runs[-1][0]["warm_seconds"] if TASKS[task].has_peer else None
    for figures, answer in runs:
        figures["agreement"] = float(np.isclose(answer, runs[0][1], rtol=0, atol=1e-6).mean())
        figures["speedup"] = peer and peer / figures["warm_seconds"]
    return [figures for figures, _ in runs]


def _text(value: Any) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
