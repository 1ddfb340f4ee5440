"""``covey outliers``."""

import dataclasses
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from covey._backend.scratch import scratch_array
from covey._backend.text import number
from covey.cli.job import FEW_ROWS, job
from covey.cli.options import Dialect, ModelOutputs, Resources, Screening, Selection
from covey.io.kinds import Typed
from covey.io.sheet import Sheet, as_text
from covey.report import Picture, Section
from covey.workflows import Screening as Found
from covey.workflows import find_outliers
from covey.workflows._screening import threshold_for

_SHOWN = 10
_RESULTS = ["outlier_score", "outlier", "outlier_column"]


class _Outlier(NamedTuple):
    row: int
    score: float
    column: str
    value: str


def run(
    options: Screening,
    selection: Selection,
    outputs: ModelOutputs,
    dialect: Dialect,
    resources: Resources,
    file: Path,
) -> None:
    with job("Outliers in", file, dialect, outputs, resources.device, few_rows=FEW_ROWS) as current:
        if not options.all_rows:
            current.sample_if_large(resources.seed)
        typed = current.typed(selection, _RESULTS)
        table = typed.table
        found = find_outliers(
            table,
            options.method,
            contamination=options.contamination,
            threshold=options.threshold,
            k=options.k,
            columns=table.columns if selection.columns else None,
            random_state=resources.seed,
            device=resources.device,
        )
        own_scores = found.outlier_scores_

        def batches(stage: str) -> Iterator[tuple[int, Sheet, Typed]]:
            if current.sample is None:
                return iter([(0, current.sheet, typed)])
            return current.tables(current.columns_of(found.inputs), stage)

        if current.sample is not None:
            found = _scored(found, batches("Scoring rows"), current.file.count, options)
        worst: list[_Outlier] = []
        current.write(sheets := _assessed(found, batches("Explaining"), worst), _RESULTS)
        deque(sheets, maxlen=0)  # the summary needs them even if nothing is written
        lines = [
            [str(row), number(score), column, value[:40]] for row, score, column, value in worst
        ]
        verdicts = np.where(own_scores > found.threshold, "outlier", "ordinary")
        pictures = [
            Picture(
                "Scores from the highest down", lambda plot, ax: plot.outlier_scores(found, ax=ax)
            ),
            Picture(
                "The rows, as they were prepared",
                lambda plot, ax: plot.clusters(
                    table, verdicts, preparation=found.preparation, ax=ax
                ),
            ),
        ]
        heads = [["row", "score", "most unusual in", "value"]] * bool(lines)
        current.add(
            Section("Outliers", [found.headline()], heads + lines, (2, 3), pictures),
            method=found.method,
            threshold=found.threshold,
            flagged=np.count_nonzero(found.outlier_scores_ > found.threshold),
            worst=[outlier._asdict() for outlier in worst],
        )
        current.add_preparation(found.preparation)
        current.finish(found)


def _scored(
    found: Found, batches: Iterator[tuple[int, Sheet, Typed]], most: int, options: Screening
) -> Found:
    """With the scores of all rows in place of a sample's, and the threshold that those give."""
    scores, count = scratch_array(most, np.float64), 0
    for _, _, (table, rows, _) in batches:
        if len(rows):
            scores[count : (count := count + len(rows))] = found.outlier_score(table)
    scores, given = scores[:count], options.threshold
    threshold = threshold_for(scores, options.contamination) if given is None else given
    method = f"{found.method}, for all rows"
    return dataclasses.replace(found, method=method, outlier_scores_=scores, threshold=threshold)


def _assessed(
    found: Found, batches: Iterator[tuple[int, Sheet, Typed]], worst: list[_Outlier]
) -> Iterator[Sheet]:
    """Keeps the `worst` so far up to date."""
    done = 0
    for start, sheet, (table, rows, _) in batches:
        scores = found.outlier_scores_[done : (done := done + len(rows))]
        results = found.assess(table, scores)
        (flagged,) = results["outlier"].nonzero()
        for index in flagged[np.argsort(-scores[flagged], stable=True)[:_SHOWN]]:
            name, row = results["outlier_column"][index], int(rows[index])
            cell = as_text(sheet.columns[sheet.distinct_names.index(name)][row : row + 1])[
                0
            ].as_py()
            worst.append(_Outlier(start + row + 1, float(scores[index]), name, cell))
        worst[:] = sorted(worst, key=lambda outlier: -outlier.score)[:_SHOWN]
        yield sheet.with_results(results, rows)
