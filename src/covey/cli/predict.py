"""``covey predict``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.text import counted, find_name, listed, number
from covey._frames import Column, Schema, Table
from covey.cli.job import Job, job
from covey.cli.options import Dialect, Outputs
from covey.report import Section
from covey.rules import RuleSet
from covey.saving import load
from covey.workflows import Screening, Segmentation
from covey.workflows._scaled import ScaledClustering

_DOUBTS = {
    "far": "far from every segment",
    "mostly_missing": "mostly missing",
    "unseen_category": "with a category not seen before",
}


def inputs_of(model: Any) -> tuple[Schema, bool]:
    """The columns that a model needs, and whether they may have gaps."""
    if isinstance(model, ScaledClustering):
        return model.inputs, model.means is None
    if hasattr(model, "inputs"):
        return model.inputs, True
    if isinstance(model, RuleSet) and model.schema:
        return model.schema, True
    if not (hasattr(model, "predict") and hasattr(model, "n_features_in_")):
        raise ValueError(
            f"The file holds a {type(model).__name__}, which is not a fitted model that "
            "can predict."
        )
    if hasattr(model, "_schema") or model._metric.mixture:
        return model._schema if hasattr(model, "_schema") else model._metric.mixture.schema, True
    names = getattr(model, "feature_names_in_", [f"x{i}" for i in range(model.n_features_in_)])
    return Schema(tuple(map(Column, names)), hasattr(model, "feature_names_in_")), False


def run(outputs: Outputs, dialect: Dialect, model: Path, file: Path, **_: Any) -> None:
    fitted = load(model)
    inputs, takes_gaps = inputs_of(fitted)
    with job("Predictions for", file, dialect, outputs, "cpu", model) as current:
        expected = dict(zip(_positions(current, inputs), inputs.columns, strict=True))
        table, rows, _notes = current.read(list(expected), expected=expected)
        if not takes_gaps and not (whole := ~np.isnan(table.values).any(axis=1)).all():
            if not whole.any():
                raise ValueError("Every row has a gap, and this model takes none.")
            lacking = (rows[~whole] + 1).tolist()
            current.notes.append(
                f"This model takes no gaps, so it passed over rows {listed(lacking)}."
            )
            table, rows = table.take(np.flatnonzero(whole)), rows[whole]
        results = _results(fitted, table)
        if isinstance(fitted, Segmentation):
            counts = {key: int(results[key].sum()) for key in _DOUBTS}
            lines = [
                f"{counted(n, 'row')} {_DOUBTS[key]}: {listed((rows[results[key]] + 1).tolist())}"
                for key, n in counts.items()
                if n
            ]
            current.add(Section("Doubtful rows", lines), flagged=counts)
        name = next(key for key in ("cluster", "outlier", "predicted") if key in results)
        _describe(current, name, results[name])
        current.deliver(results, rows)


def _positions(current: Job, inputs: Schema) -> list[int]:
    names, wanted = current.sheet.distinct_names, inputs.names
    found = [find_name(name, names) for name in wanted]
    if not inputs.named or (not current.sheet.has_header and None in found):
        if len(names) != len(wanted):
            raise ValueError(
                "Columns cannot be matched by name, so the file must have just the "
                f"model's {len(wanted)}, in order. It has {len(names)}."
            )
        return list(range(len(names)))
    if absent := [name for name, own in zip(wanted, found, strict=True) if own is None]:
        raise ValueError(
            "The model needs columns that the file lacks: "
            f"{listed([repr(name) for name in absent])}."
        )
    return [names.index(name) for name in found if name]


def _results(model: Any, table: Table) -> Mapping[str, HostArray]:
    if isinstance(model, Segmentation):
        found = model.assign(table)
        return {"cluster": found.pop("segment"), **found}
    if isinstance(model, Screening):
        return model.assess(table)
    if hasattr(model, "outlier_score"):
        scores = model.outlier_score(table)
        return {"outlier_score": scores, "outlier": scores > model.threshold_}
    predicted = model.predict(table)
    if predicted.ndim == 2:
        return {"predicted": predicted[:, 0]} | {
            f"predicted {i + 1}": own for i, own in enumerate(predicted.T) if i
        }
    clusters = isinstance(model, ScaledClustering) or hasattr(model, "labels_")
    return {"cluster" if clusters else "predicted": predicted}


def _describe(current: Job, name: str, values: HostArray) -> None:
    heading = [f"Applied the model to {len(values):,} of {counted(len(current.sheet), 'row')}."]
    if values.dtype.kind == "f":
        figures = {"least": values.min(), "mean": values.mean(), "greatest": values.max()}
        table = [["", name], *([key, number(value)] for key, value in figures.items())]
        current.add(
            Section("Results", heading, table, (0,)), rows_used=len(values), **{name: figures}
        )
        return
    labels, counts = np.unique(
        values.astype(str) if values.dtype == object else values, return_counts=True
    )
    order = np.argsort(-counts, stable=True)[:30]
    table = [[name, "rows"], *([str(labels[i]), f"{counts[i]:,}"] for i in order)]
    current.add(
        Section("Results", heading, table, (0,)),
        rows_used=len(values),
        counts=dict(zip(labels.tolist(), counts, strict=True)),
    )
