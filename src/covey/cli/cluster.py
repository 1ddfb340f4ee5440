"""``covey cluster``."""

from pathlib import Path

from covey.cli import methods, named_method, segments
from covey.cli.job import FEW_ROWS, job
from covey.cli.options import Clustering, Dialect, ModelOutputs, Resources, Selection


def run(
    options: Clustering,
    selection: Selection,
    outputs: ModelOutputs,
    dialect: Dialect,
    resources: Resources,
    file: Path,
) -> None:
    if options.k != "auto" and not (options.k.isdecimal() and int(options.k) > 0):
        raise ValueError(f"-k must be a whole number of at least 1, or auto, not {options.k!r}.")
    k = None if options.k == "auto" else int(options.k)
    method = options.method or (
        "kmeans" if k and not options.by and options.metric != "gower" else "auto"
    )
    takes = ("euclidean", *["cosine"] * (method in methods.MEANS))
    if method in (*methods.MEANS, *methods.EUCLIDEAN) and options.metric not in takes:
        raise ValueError(
            f"{method} cannot take that metric. For --metric {options.metric}, add --method pam."
        )
    if (k and method in methods.WITHOUT_K) or (options.by and (k or method != "auto")):
        cause = (
            "--by gives the segments"
            if options.by
            else f"{method} finds the number of clusters itself"
        )
        raise ValueError(f"{cause}: leave out -k{' and --method' * bool(options.by)}.")
    if options.eps is not None and method != "dbscan":
        raise ValueError("--eps is DBSCAN's radius: add --method dbscan.")
    repeats_much = method in methods.MEDOIDS or (method == "auto" and not options.by)
    few = 0 if repeats_much else FEW_ROWS
    with job("Clusters of", file, dialect, outputs, resources.device, few_rows=few) as current:
        if method == "auto":
            segments.run(current, k, options, selection, resources)
        else:
            named_method.run(current, method, k, options, selection, resources)
