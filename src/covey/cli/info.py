"""``covey info``."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import covey
from covey._backend.arrays import HOST, Place
from covey._backend.devices import describe_gpu, gpu_place, why_no_gpu
from covey._backend.memory import budget
from covey._backend.threads import thread_count
from covey.kernels import tier_at, why_no_triton
from covey.report import Section, Summary


def run(model: Path | None, json: bool) -> None:
    lines, facts = _of_model(model) if model else _of_machine()
    summary = Summary("", [Section("", lines)], facts)
    print(summary.json() if json else summary.text())


def _of_model(path: Path) -> tuple[list[str], dict[str, Any]]:
    from covey.cli.predict import inputs_of
    from covey.saving import load

    model = load(path)
    columns = {column.name: column.kind for column in inputs_of(model)[0].columns}
    lines = repr(getattr(model, "estimator", model)).splitlines()
    needs = ", ".join(f"{name} ({kind})" for name, kind in columns.items())
    return [*lines, "", f"Needs the columns: {needs}"], {
        "model": type(model).__name__,
        "columns": columns,
    }


def _of_machine() -> tuple[list[str], dict[str, Any]]:
    facts: dict[str, Any] = {"covey": covey.__version__, "python": platform.python_version()}
    facts["cpu"] = _of_place(HOST, f"NumPy {version('numpy')}, {thread_count()} threads")
    if reason := why_no_gpu():
        facts["cuda"] = {"device": f"not in use: {reason}"}
    else:
        facts["cuda"] = _of_place(place := gpu_place(), describe_gpu())
        if reason := why_no_triton(int(place.device.compute_capability)):
            facts["cuda"]["the tuned tier is not in use"] = reason
    lines = [f"covey {facts['covey']} on Python {facts['python']}"]
    for name in ("cpu", "cuda"):
        (_, device), *rest = facts[name].items()
        lines += [f"{name:6}{device}", *(f"      {key}: {value}" for key, value in rest)]
    return lines, facts


def _of_place(place: Place, device: str) -> dict[str, str]:
    return {
        "device": device,
        "kernels": tier_at(place).NAME,
        "memory budget": f"{budget(place) / 1e9:.1f} GB",
    }
