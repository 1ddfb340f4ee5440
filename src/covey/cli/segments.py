"""``covey cluster`` when it chooses the method itself."""

from collections.abc import Iterator

import numpy as np

from covey.cli.job import Job
from covey.cli.options import Clustering, Resources, Selection
from covey.io.sheet import Sheet
from covey.report import Picture, Section
from covey.report.summary import records
from covey.workflows import Segmentation, segment


def run(
    job: Job, k: int | None, options: Clustering, selection: Selection, resources: Resources
) -> None:
    if options.metric not in ("euclidean", "gower") or not options.standardize or options.starts:
        raise ValueError(
            "--metric, --no-standardize and --starts need a named --method, such as pam."
        )
    by = options.by and job.name(options.by)
    if not (by or options.all_rows):
        job.sample_if_large(resources.seed)
    table, rows, _ = job.typed(selection, ["cluster"], *filter(None, [by]))
    chosen = table.columns if selection.columns else None
    found = segment(
        table,
        k or "auto",
        by=by,
        columns=chosen,
        random_state=resources.seed,
        device=resources.device,
    )
    labelled, preparation = found.labels_ >= 0, found.preparation
    names = found.segments[found.labels_[labelled]]
    height = 1.4 + 0.33 * min(len(preparation.steps), 20)
    pictures = [
        Picture(
            "What sets each segment apart",
            lambda plot, ax: plot.segments(found, ax=ax),
            (9, max(height, 3)),
        ),
        Picture(
            "The rows, as they were prepared",
            lambda plot, ax: plot.clusters(
                table.take(np.flatnonzero(labelled)), names, preparation=preparation, ax=ax
            ),
        ),
    ]
    if found.evidence:
        pictures.append(
            Picture(
                "The evidence for each number of segments",
                lambda plot, ax: plot.elbow(found, ax=ax),
            )
        )
    segments = {
        "name": found.segments,
        "rows": found.sizes,
        "traits": found.descriptions,
        "center": records(found.centers),
    }
    job.add(
        Section("Verdict", [found.verdict, f"Method: {found.method}."]),
        Section("Segments", found.describe(), pictures=pictures[found.k == 1 :]),
        method=found.method,
        k=found.k,
        has_structure=found.has_structure,
        verdict=found.verdict,
        silhouette=found.silhouette,
        clusters=records(segments),
    )
    job.add_preparation(preparation)
    if job.sample is None:
        job.deliver({"cluster": names}, rows[labelled], found)
    else:
        job.write(_assigned(job, found), ["cluster"])
        job.finish(found)


def _assigned(job: Job, found: Segmentation) -> Iterator[Sheet]:
    for _, sheet, (table, rows, _) in job.tables(
        job.columns_of(found.inputs), "Assigning the rows"
    ):
        labels = found.assign(table)["segment"] if len(rows) else rows
        yield sheet.with_results({"cluster": labels[labels >= 0]}, rows[labels >= 0])
