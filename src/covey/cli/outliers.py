"""``covey outliers``."""

from pathlib import Path

import numpy as np

from covey._backend.text import number
from covey.cli.job import job
from covey.cli.options import Dialect, ModelOutputs, Resources, Screening, Selection
from covey.io.sheet import as_text
from covey.report import Picture, Section
from covey.report.summary import records
from covey.workflows import find_outliers

_SHOWN = 10


def run(
    options: Screening,
    selection: Selection,
    outputs: ModelOutputs,
    dialect: Dialect,
    resources: Resources,
    file: Path,
) -> None:
    with job("Outliers in", file, dialect, outputs, resources.device) as current:
        table, rows, _ = current.typed(selection, ["outlier_score", "outlier", "outlier_column"])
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
        scores, sheet = found.outlier_scores_, current.sheet
        results = found.assess(table, scores)
        (flagged,) = results["outlier"].nonzero()
        worst = flagged[np.argsort(-scores[flagged], stable=True)[:_SHOWN]]
        names, numbers = results["outlier_column"][worst], rows[worst].tolist()
        cells = [
            as_text(sheet.columns[sheet.distinct_names.index(name)][row : row + 1])[0].as_py()
            for name, row in zip(names, numbers, strict=True)
        ]
        lines = [
            [str(r + 1), number(s), n, c[:40]]
            for r, s, n, c in zip(numbers, scores[worst], names, cells, strict=True)
        ]
        verdicts = np.where(results["outlier"], "outlier", "ordinary")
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
            flagged=len(flagged),
            worst=records(
                {"row": rows[worst] + 1, "score": scores[worst], "column": names, "value": cells}
            ),
        )
        current.add_preparation(found.preparation)
        current.deliver(results, rows, found)
