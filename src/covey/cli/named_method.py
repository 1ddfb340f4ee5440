"""``covey cluster`` with a method that the user names."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from covey._backend.arrays import HostArray
from covey._backend.labels import by_size
from covey._backend.text import counted, listed
from covey._frames import Column, Schema, Table
from covey.cli import methods
from covey.cli.job import Job
from covey.cli.options import Clustering, Resources, Selection
from covey.cluster import choose_k
from covey.io.features import Features, extract_features
from covey.report import Picture, Section
from covey.workflows import Preparation
from covey.workflows._scaled import ScaledClustering

_SHOWN_CLUSTERS, _SHOWN_COLUMNS = 30, 6


class _Input(NamedTuple):
    table: Table  # in the file's own units
    rows: HostArray
    X: Any  # what the method gets
    means: HostArray | None = None
    scales: HostArray | None = None
    preparation: Preparation | None = None


def run(
    job: Job,
    method: str,
    k: int | None,
    options: Clustering,
    selection: Selection,
    resources: Resources,
) -> None:
    mixed = options.metric == "gower" or method == "conceptual"
    given = _mixed_input(job, selection) if mixed else _numeric_input(job, options, selection)
    table, rows, X, means, scales, preparation = given
    if k is None and method not in methods.WITHOUT_K:
        k = choose_k(preparation.matrix(table) if preparation else X, random_state=resources.seed).k
        job.notes.append("No structure found: k=1." if k == 1 else f"Chose k={k}.")
    if k and k > len(rows):
        raise ValueError(
            f"-k {k} asks for more clusters than the {counted(len(rows), 'row')} that can "
            "be used. Choose a smaller -k."
        )
    model = methods.estimator(method, k or 1, options, resources, X)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        order, labels = by_size(model.fit(X).labels_)
    numbers = np.full(max(k or 0, model.labels_.max() + 1), -1)
    numbers[order] = range(len(order))

    centers, (noise, *sizes) = _centers(model, table, labels), np.bincount(labels + 1)
    described = _describe_clusters(method, model, table, rows, labels, centers)
    rules = [f"{numbers[rule.outcome]}: {rule.premise()}" for rule in getattr(model, "rules_", ())]
    too_few = f"Found {len(order)} clusters, not {k}: the file has no more distinct rows."
    clusters = [
        {"name": label, "rows": size, "center": _decoded(table, center)}
        for label, (size, center) in enumerate(zip(sizes, centers, strict=True))
    ]
    job.add(
        described._replace(pictures=list(_pictures(model, given, labels, options))),
        Section("Rules", rules),
        Section("Caution", [too_few] if len(order) < (k or 0) else []),
        method=method,
        k=len(order),
        rows_used=len(rows),
        columns=table.columns,
        noise=noise,
        clusters=clusters,
    )
    fitted = ScaledClustering(model, table.schema, means, scales, numbers)
    job.deliver({"cluster": labels}, rows, fitted)


def _mixed_input(job: Job, selection: Selection) -> _Input:
    table, rows, _ = job.typed(selection, ["cluster"])
    preparation = Preparation.learn(table, bool(selection.columns))
    table = preparation.read(table)
    (filled,) = np.nonzero(~np.isnan(table.values).all(axis=1))
    job.notes.append(f"Columns used: {listed(table.columns, 30)}")
    if unused := [f"  {why}: {name}" for name, why in preparation.left_out.items()]:
        job.notes += ["Columns not used:", *unused[:30]]
    table = table.take(filled)
    return _Input(table, rows[filled], table, preparation=preparation)


def _numeric_input(job: Job, options: Clustering, selection: Selection) -> _Input:
    # Coordinates have their own units, and scaling changes nothing about which cells differ.
    scale = options.standardize and options.metric not in ("haversine_km", "hamming")
    features, means, scales = numeric_features(job, selection), np.zeros(1), np.ones(1)
    job.notes += _describe_input(len(job.sheet), features, scale)
    if scale:
        scaler = StandardScaler().fit(features.values)
        means, scales = scaler.mean_, scaler.scale_
    table = Table(features.values, Schema(tuple(map(Column, features.names)), True))
    return _Input(table, features.rows, (table.values - means) / scales, means, scales)


def _pictures(
    model: Any, given: _Input, labels: HostArray, options: Clustering
) -> Iterator[Picture]:
    X, preparation = given.X, given.preparation
    shown, metric = (X, "gower") if preparation else (Table(X, given.table.schema), options.metric)
    yield Picture(
        "The clusters",
        lambda plot, ax: plot.clusters(shown, labels, preparation=preparation, ax=ax),
    )
    if labels.max() > 0:
        yield Picture(
            "How well each row fits its cluster",
            lambda plot, ax: plot.silhouette(X, labels, metric=metric, ax=ax),
        )
    if len(getattr(model, "linkage_", ())):
        yield Picture("The last merges", lambda plot, ax: plot.dendrogram(model, ax=ax), (9, 4.4))
    if options.method == "dbscan" and 0 < (k := options.min_samples - 1) < len(labels):
        yield Picture(
            "Distances to neighbours, whose knee suggests --eps",
            lambda plot, ax: plot.k_distance(X, k, eps=model.eps, metric=metric, ax=ax),
        )


def numeric_features(job: Job, selection: Selection) -> Features:
    return extract_features(
        job.sheet,
        columns=selection.columns or (),
        exclude=[*(selection.exclude or ()), *(selection.categorical or ())],
        results=job.sheet.result_names("cluster")[:-1],
        decimal=job.dialect.decimal,
    )


def _medoids(model: Any, labels: HostArray) -> HostArray:
    """Of medoids that copy each other, the first has the rows."""
    return model.medoid_indices_[np.unique(labels[model.medoid_indices_], True)[1]]


def _centers(model: Any, table: Table, labels: HostArray) -> HostArray:
    """Medoids; or else means, and most common categories."""
    if hasattr(model, "medoid_indices_"):
        return table.values[_medoids(model, labels)]
    centers = np.full((labels.max() + 1, len(table.columns)), np.nan)
    for index, column in enumerate(table.schema.columns):
        present = (labels >= 0) & ~np.isnan(table.values[:, index])
        own, cells = labels[present].astype(np.int64), table.values[present, index]
        if column.categorical:
            pairs, counts = np.unique(
                own * len(column.levels) + cells.astype(np.int64), return_counts=True
            )
            owners, codes = np.divmod(pairs[np.argsort(counts, stable=True)], len(column.levels))
            centers[owners, index] = codes  # the last to be written is the most common
        else:
            sizes = np.bincount(own, minlength=len(centers))
            centers[:, index] = np.bincount(own, cells, len(centers)) / np.where(
                sizes, sizes, np.nan
            )
    return centers


def _decoded(table: Table, row: HostArray) -> dict[str, Any]:
    cells = zip(table.schema.columns, row, strict=True)
    return {column.name: None if np.isnan(v) else column.decoded(v) for column, v in cells}


def _describe_clusters(
    method: str, model: Any, table: Table, rows: HostArray, labels: HostArray, centers: HostArray
) -> Section:
    noise, *sizes = np.bincount(labels + 1).tolist()
    columns, names = table.schema.columns[:_SHOWN_COLUMNS], table.columns[:_SHOWN_COLUMNS]
    cells = [
        [c.text(v) for c, v in zip(columns, center, strict=False)]
        for center in centers[:_SHOWN_CLUSTERS]
    ]
    tried = f"best of {counted(getattr(model, 'n_init', 1), 'start')}"
    if method == "kmeans":
        line = f"k-means, {tried}: sum of squared distances {model.inertia_:,.6g}. Cluster means:"
    elif method in methods.MEDOIDS:
        line = (
            f"k-medoids by {method}, {tried}: total {model.metric} distance "
            f"{model.inertia_:,.6g}. Medoids:"
        )
        names = ["medoid row", *names]
        cells = [
            [f"{rows[i] + 1}", *own] for i, own in zip(_medoids(model, labels), cells, strict=False)
        ]
    else:
        radius = f" at --eps {model.eps:.4g}" if method == "dbscan" else ""
        noisy = f", and {counted(noise, 'row')} of noise (-1)" if noise else ""
        line = f"{method}{radius}: {counted(len(sizes), 'cluster')}{noisy}. Cluster means:"
    if len(sizes) > _SHOWN_CLUSTERS:
        line += f" (not showing {counted(len(sizes) - _SHOWN_CLUSTERS, 'smaller cluster')})"
    body = ([str(i), f"{sizes[i]:,}", *own] for i, own in enumerate(cells))
    return Section("Clusters", [line], [["cluster", "rows", *names], *body])


def _describe_input(total: int, features: Features, scaled: bool) -> Iterator[str]:
    yield f"Used {len(features.rows):,} of {counted(total, 'row')}."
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
    if "not numeric" in features.unused_columns or features.unused_rows:
        yield "To use text, dates and rows with gaps too, add --method auto."
