"""``covey classify`` and ``covey regress``."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from covey._backend.arrays import HostArray
from covey._backend.scratch import scratch_array
from covey._backend.text import listed, number
from covey._frames import Column, Schema, Table
from covey.cli.job import FEW_ROWS, Job, job
from covey.cli.options import Dialect, ModelOutputs, Prediction, Resources, Selection
from covey.io.numbers import looks_numeric
from covey.io.sheet import Sheet
from covey.metrics import root_mean_squared_error
from covey.report import Picture, Section
from covey.report.summary import records
from covey.workflows import Comparison, compare
from covey.workflows._comparison import PARTS, target_values
from covey.workflows._contenders import CLASSIFIERS, REGRESSORS

_SHOWN_RULES = 12
_PART_NAMES = np.array([*PARTS, None])


def classify(*groups: Any, file: Path, positive: str | None) -> None:
    _run("classify", file, positive, *groups)


def regress(*groups: Any, file: Path) -> None:
    _run("regress", file, None, *groups)


def _run(
    task: str,
    file: Path,
    positive: str | None,
    options: Prediction,
    selection: Selection,
    outputs: ModelOutputs,
    dialect: Dialect,
    resources: Resources,
) -> None:
    names = {c.name.lower(): c.name for c in (CLASSIFIERS if task == "classify" else REGRESSORS)}
    if options.model and options.model.lower() not in names:
        raise ValueError(
            f"--model must be one of {listed(list(names.values()))}, not {options.model!r}."
        )
    few = FEW_ROWS // 2 if task == "classify" else FEW_ROWS  # it compares more models
    with job("Predictions for", file, dialect, outputs, resources.device, few_rows=few) as current:
        target = current.name(options.target)
        if not options.all_rows:
            current.sample_if_large(resources.seed)
        table, rows, _ = current.typed(selection, ["predicted", "split"], target)
        label = None if positive is None else _label(positive.strip(), table, target)
        chosen = table.columns if selection.columns else None
        found = compare(
            table,
            target,
            label,
            task=task,
            columns=chosen,
            random_state=resources.seed,
            device=resources.device,
        )
        if options.model:
            found = dataclasses.replace(found, best=names[options.model.lower()])
        y = target_values(table, target, task)[0]
        _describe(current, found, table, y)
        if current.sample is None:
            predicted = found.predict(table) if outputs.output else np.empty(0)
            current.deliver(
                {"predicted": predicted, "split": _PART_NAMES[found.split]}, rows, found
            )
            return
        parts = scratch_array(current.file.count, np.int8)
        parts[:] = -1
        parts[current.sample[rows]] = found.split
        if found.best == "linear":
            found = _fitted_to_all(current, found, parts)
            (test,) = np.nonzero(found.split == 2)
            error = number(root_mean_squared_error(y[test], found.predict(table.take(test))))
            line = (
                f"linear was then fitted to all {np.count_nonzero(parts == 0):,} rows of the "
                f"file that are not held out. Its test RMSE is now {error}."
            )
            current.add(Section("All rows", [line]))
        current.write(_predicted(current, found, parts, y[:0]), ["predicted", "split"])
        current.finish(found)


def _fitted_to_all(current: Job, found: Comparison, parts: HostArray) -> Comparison:
    """Least squares takes any number of rows. Those that it learns from are marked in `parts`."""
    preparation, count = found.preparation, 0
    expected = current.columns_of(Schema((*found.inputs.columns, Column(found.target)), True))
    X = scratch_array((len(parts), len(preparation.matrix_sources)), np.float32)
    y = scratch_array(len(parts), np.float64)
    for start, _, (table, rows, _) in current.tables(expected, "Preparing the rows"):
        (own,) = np.nonzero((parts[start + rows] <= 0) & ~np.isnan(table.cells(found.target)))
        if len(own):
            filled = slice(count, count := count + len(own))
            X[filled] = preparation.matrix(preparation.read(table.take(own)))
            y[filled], parts[start + rows[own]] = table.cells(found.target)[own], 0
    model = found.best_model
    refitted = dataclasses.replace(
        model, estimator=clone(model.estimator).fit(X[:count], y[:count])
    )
    return dataclasses.replace(found, models=found.models | {found.best: refitted})


def _predicted(
    current: Job, found: Comparison, parts: HostArray, none: HostArray
) -> Iterator[Sheet]:
    for start, sheet, (table, rows, _) in current.tables(
        current.columns_of(found.inputs), "Predicting"
    ):
        predicted = found.predict(table) if len(rows) else none
        yield sheet.with_results(
            {"predicted": predicted, "split": _PART_NAMES[parts[start + rows]]}, rows
        )


def _label(text: str, table: Table, target: str) -> Any:
    """The class that the user typed, as the column holds it."""
    column = table.schema[target]
    if not column.categorical:
        return float(text.replace(",", ".")) if looks_numeric(text) else text
    matches = (v for v in column.levels if isinstance(v, bool) and str(v).lower() == text.lower())
    return next(matches, text)


def _describe(job: Job, found: Comparison, table: Table, y: HostArray) -> None:
    (rows,) = np.nonzero(found.split == 2)
    test, true, best = table.take(rows), y[rows], found.best
    pictures = [
        Picture(
            "Scores on the training and the test rows",
            lambda plot, ax: plot.comparison(found, ax=ax),
        )
    ]
    if found.scoring == "RMSE":
        pictures.append(
            Picture(
                f"Errors of {best} on the test rows",
                lambda plot, ax: plot.residuals(true, found.predict(test), ax=ax),
            )
        )
    else:
        pictures.append(
            Picture(
                f"Test rows as {best} classified them",
                lambda plot, ax: plot.confusion_matrix(true, found.predict(test), ax=ax),
            )
        )

    def curves(plot: Any, ax: Any) -> None:
        for name, model in list(found.models.items())[1:]:
            plot.roc(
                true == found.positive, model.class_score(test, found.positive), name=name, ax=ax
            )

    if found.positive is not None and not np.isnan(found.table["AUC"]).any():
        pictures.append(Picture("ROC curves on the test rows", curves))
    tree = found.models["tree"].estimator
    shares = sorted(
        zip(tree.feature_importances_.tolist(), found.inputs.names, strict=True), reverse=True
    )
    leaning = [f"{name} ({share:.0%})" for share, name in shares[:6] if share >= 0.005]
    size = 10.5, 0.8 + 0.55 * min(tree.get_n_leaves(), 16)
    drawing = Picture(
        "The tree, from its largest nodes down",
        lambda plot, ax: plot.tree(tree, max_depth=4, ax=ax),
        size,
    )
    rules = (
        found.models["rules"].estimator.to_text().splitlines() if "rules" in found.models else []
    )
    cut = [f"and {len(rules) - _SHOWN_RULES} more"] * (len(rules) > _SHOWN_RULES)
    job.add(
        Section("Models", found.headline(), found.lines(), (0, 1), pictures),
        Section(
            "Tree", [f"The tree leans on: {listed(leaning)}."] * bool(leaning), pictures=[drawing]
        ),
        Section("Rules", [*["Rules:"] * bool(rules), *rules[:_SHOWN_RULES], *cut]),
        target=found.target,
        positive=found.positive,
        scoring=found.scoring,
        best=best,
        split=dict(zip(PARTS, np.bincount(found.split + 1)[1:], strict=True)),
        models=records(found.table),
        rules=rules,
    )
    job.add_preparation(found.preparation)
