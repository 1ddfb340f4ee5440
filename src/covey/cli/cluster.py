"""``covey cluster``."""

import dataclasses
import itertools
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from covey._backend.arrays import HostArray
from covey._backend.devices import gpu_place
from covey.cli.options import ClusterOptions, Source
from covey.cli.progress import progress_bar
from covey.cli.text import aligned, counted, listed, number, printable
from covey.cluster import KMeans, KMedoids
from covey.io.delimited import Table, read_table, write_table
from covey.io.features import Features, extract_features
from covey.io.output import check_destination, replacing

_MEDOID_METHODS = {
    "pam": "fasterpam",
    "classic-pam": "pam",
    "alternate": "alternate",
    "clara": "clara",
}
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".npy", ".json", ".gz", ".zip")
# Column differences that the default number of starts may take together: a few seconds.
_WORK_FOR_STARTS = 3e10
_SHOWN_CLUSTERS, _SHOWN_COLUMNS = 30, 6


def run(source: Source, options: ClusterOptions, output: Path | None) -> None:
    to_stdout = output == Path("-")
    _check_request(source.path, options, None if to_stdout else output)
    separator = "\t" if source.separator in (r"\t", "tab") else source.separator
    table = read_table(
        source.path, encoding=source.encoding, separator=separator, header=source.header
    )
    *results, label_name = _label_names(table)
    features = extract_features(
        table,
        columns=source.columns,
        exclude=source.exclude,
        results=results,
        decimal=source.decimal,
    )
    if options.k > len(features.rows):
        raise ValueError(
            f"-k {options.k} asks for more clusters than the {counted(len(features.rows), 'row')} "
            "that can be used. Choose a smaller -k."
        )

    # Coordinates have their own units, and scaling changes nothing about which cells differ.
    scale = options.standardize and options.metric not in ("haversine_km", "hamming")
    values = StandardScaler().fit_transform(features.values) if scale else features.values
    model = _model(options, *values.shape)
    with progress_bar(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the summary says it in other words
        labels = _largest_first(model.fit(values).labels_)

    lines = [
        *_describe_input(table, features, scale),
        "",
        *_describe_clusters(model, options, features, labels),
        "",
    ]
    if output is None:
        lines.append("Add -o FILE to save each row's cluster.")
    else:
        _write(_with_labels(table, label_name, features.rows, labels), output, to_stdout)
        lines.append(
            f"Wrote {counted(len(table), 'row')} with a {label_name!r} column to {output}."
        )
    print(*map(printable, lines), sep="\n", file=sys.stderr if to_stdout else sys.stdout)


def _check_request(path: Path, options: ClusterOptions, output: Path | None) -> None:
    for file in filter(None, (path, output)):
        if file.suffix.lower() in _OTHER_FORMATS:
            raise ValueError(f"{file}: only CSV and TSV files are supported, not {file.suffix}.")
    if output:
        check_destination(output, path)
    if options.method == "kmeans" and options.metric != "euclidean":
        raise ValueError(f"k-means is Euclidean. For --metric {options.metric}, add --method pam.")
    if options.device == "cuda":
        gpu_place()


def _label_names(table: Table) -> list[str]:
    """The names that earlier runs gave to their result, and then a free one."""
    taken = {name.strip() for name in table.names}
    names = ["cluster"]
    while names[-1] in taken:
        names.append(f"cluster_{len(names) + 1}")
    return names


def _model(options: ClusterOptions, rows: int, columns: int) -> Any:
    k, seed, device = options.k, options.seed, options.device
    work = (columns + 16) * rows * (30 * k if options.method == "kmeans" else 3 * rows)
    starts = options.starts or max(1, min(10, int(_WORK_FOR_STARTS / work)))
    if options.method == "kmeans":
        return KMeans(
            k,
            init="k-means++" if k <= 100 else "k-means||",
            n_init=starts,
            random_state=seed,
            device=device,
        )
    starts = {"classic-pam": 1, "clara": options.starts or 5}.get(options.method, starts)
    return KMedoids(k, options.metric, _MEDOID_METHODS[options.method], starts, seed, device=device)


def _largest_first(labels: HostArray) -> HostArray:
    """Number the clusters by size, so that the numbers do not depend on the start."""
    _, firsts, codes, sizes = np.unique(labels, True, True, True)
    return np.argsort(np.lexsort((firsts, -sizes)))[codes]


def _with_labels(table: Table, name: str, rows: HostArray, labels: HostArray) -> Table:
    everyone = np.full(len(table), -1)
    everyone[rows] = labels
    column = pa.array(everyone, mask=everyone < 0).cast(pa.large_string()).fill_null("")
    return dataclasses.replace(table, names=[*table.names, name], columns=[*table.columns, column])


def _write(table: Table, output: Path, to_stdout: bool) -> None:
    if to_stdout:
        write_table(table, sys.stdout.buffer)
        return
    # Semicolons stay: they go with decimal commas, and the spreadsheet that wrote them wants them.
    for_csv = ";" if table.separator == ";" else ","
    separator = {".tsv": "\t", ".csv": for_csv}.get(output.suffix.lower(), table.separator)
    with replacing(output) as stream:
        write_table(dataclasses.replace(table, separator=separator), stream)


def _describe_input(table: Table, features: Features, scaled: bool) -> Iterator[str]:
    if table.skipped_lines:
        yield f"Skipped {counted(table.skipped_lines, 'line')} above the table."
    yield f"Used {len(features.rows):,} of {counted(len(table), 'row')}."
    yield f"Columns used: {listed(features.names, 30)}"
    if scaled:
        yield "  standardised to mean 0 and standard deviation 1 (unless --no-standardize)"
    else:
        yield "  in their own units, not standardised"
    if features.unused_columns:
        yield "Columns not used:"
        yield from (
            f"  {why}: {listed(names, 30)}" for why, names in features.unused_columns.items()
        )
    if features.unused_rows:
        yield "Rows not used, and left without a cluster (the first row of data is row 1):"
        reasons: dict[str, list[str]] = {}
        for why, rows in features.unused_rows.items():
            which = f"{'row' if len(rows) == 1 else 'rows'} {listed((rows + 1).tolist())}"
            reasons.setdefault(which, []).append(why)
        for which, whys in itertools.islice(reasons.items(), 30):
            yield f"  {which}: {listed(whys)}"
        if len(reasons) > 30:
            yield f"  and other rows, for gaps in {len(reasons) - 30} more columns"


def _describe_clusters(
    model: Any, options: ClusterOptions, features: Features, labels: HostArray
) -> Iterator[str]:
    sizes, values = np.bincount(labels), features.values[:, :_SHOWN_COLUMNS]
    names, tried = features.names[:_SHOWN_COLUMNS], f"best of {counted(model.n_init, 'start')}"
    if isinstance(model, KMeans):
        yield f"k-means, {tried}: sum of squared distances {model.inertia_:,.6g}. Cluster means:"
        means = np.stack([np.bincount(labels, column) / sizes for column in values.T], axis=1)
        cells = [list(map(number, row)) for row in means]
    else:
        total = f"total {options.metric} distance {model.inertia_:,.6g}"
        yield f"k-medoids by {options.method}, {tried}: {total}. Medoids:"
        # Of medoids that copy each other, the first has the rows.
        medoids = model.medoid_indices_[np.unique(labels[model.medoid_indices_], True)[1]]
        names = ["medoid row", *names]
        cells = [[f"{features.rows[i] + 1}", *map(number, values[i])] for i in medoids]
    body = ([str(i), f"{size:,}", *cells[i]] for i, size in enumerate(sizes[:_SHOWN_CLUSTERS]))
    yield from aligned([["cluster", "rows", *names], *body])
    if len(sizes) > _SHOWN_CLUSTERS:
        yield f"and {counted(len(sizes) - _SHOWN_CLUSTERS, 'smaller cluster')}"
    if len(sizes) < options.k:
        yield f"Found {len(sizes)} clusters, not {options.k}: the file has no more distinct rows."
