"""``covey classify`` and ``covey regress``."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.text import listed
from covey._frames import Table
from covey.cli.job import Job, job
from covey.cli.options import Dialect, ModelOutputs, Prediction, Resources, Selection
from covey.io.numbers import looks_numeric
from covey.report import Picture, Section
from covey.report.summary import records
from covey.workflows import Comparison, compare
from covey.workflows._comparison import PARTS, target_values
from covey.workflows._contenders import CLASSIFIERS, REGRESSORS

_SHOWN_RULES = 12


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
    with job("Predictions for", file, dialect, outputs, resources.device) as current:
        target = current.name(options.target)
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
        _describe(current, found, table, target_values(table, target, task)[0])
        results = {"predicted": np.empty(0), "split": np.array([*PARTS, None])[found.split]}
        if outputs.output:
            results["predicted"] = found.predict(table)
        current.deliver(results, rows, found)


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
