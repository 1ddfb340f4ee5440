"""``covey cluster`` with a method that the user names."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import HostArray, blocks
from covey._backend.labels import by_size, label_sizes
from covey._backend.text import counted, listed
from covey._backend.validation import Derived
from covey._frames import Table
from covey.cli import methods
from covey.cli.job import Job
from covey.cli.numeric import Input, numeric_input
from covey.cli.options import Clustering, Resources, Selection
from covey.cluster import choose_k
from covey.report import Picture, Section
from covey.workflows import Preparation
from covey.workflows._scaled import ScaledClustering

_SHOWN_CLUSTERS, _SHOWN_COLUMNS = 30, 6
_PICTURED_CELLS = 1 << 21


def run(
    job: Job,
    method: str,
    k: int | None,
    options: Clustering,
    selection: Selection,
    resources: Resources,
) -> None:
    mixed = options.metric == "gower" or method == "conceptual"
    if mixed:
        given = _mixed_input(job, selection)
    else:
        given = numeric_input(job, selection, options.metric, options.standardize, ["cluster"])
    table, rows, X, means, scales, preparation = given
    if not mixed and (k is None or method not in methods.STREAMING):
        X = np.asarray(X)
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

    centers, (noise, *sizes) = _centers(model, table, labels, not mixed), label_sizes(labels)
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


def _mixed_input(job: Job, selection: Selection) -> Input:
    table, rows, _ = job.typed(selection, ["cluster"])
    preparation = Preparation.learn(table, bool(selection.columns))
    table = preparation.read(table)
    (filled,) = np.nonzero(~np.isnan(table.values).all(axis=1))
    job.notes.append(f"Columns used: {listed(table.columns, 30)}")
    if unused := [f"  {why}: {name}" for name, why in preparation.left_out.items()]:
        job.notes += ["Columns not used:", *unused[:30]]
    table = table.take(filled)
    return Input(table, rows[filled], table, preparation=preparation)


def _pictures(
    model: Any, given: Input, labels: HostArray, options: Clustering
) -> Iterator[Picture]:
    X, preparation = given.X, given.preparation
    if isinstance(X, Derived):
        rows = np.arange(0, len(labels), -(-len(labels) * X.shape[1] // _PICTURED_CELLS))
        X, labels = X[rows], labels[rows]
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
    if options.method == "dbscan" and 0 < (k := options.min_samples - 1) < len(given.rows):
        yield Picture(
            "Distances to neighbours, whose knee suggests --eps",
            lambda plot, ax: plot.k_distance(given.X, k, eps=model.eps, metric=metric, ax=ax),
        )


def _medoids(model: Any, labels: HostArray) -> HostArray:
    """Of medoids that copy each other, the first has the rows."""
    return model.medoid_indices_[np.unique(labels[model.medoid_indices_], True)[1]]


def _centers(model: Any, table: Table, labels: HostArray, numeric: bool) -> HostArray:
    """Medoids; or else means, and most common categories."""
    if hasattr(model, "medoid_indices_"):
        return table.values[_medoids(model, labels)]
    if numeric:
        return _means(table.values, labels)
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


def _means(values: HostArray, labels: HostArray) -> HostArray:
    sizes = label_sizes(labels)
    sums = np.zeros((len(sizes), values.shape[1]))
    for block in blocks(len(labels), _PICTURED_CELLS // values.shape[1]):
        own = labels[block] + 1
        sums += np.transpose([np.bincount(own, cells, len(sizes)) for cells in values[block].T])
    return sums[1:] / sizes[1:, None]


def _decoded(table: Table, row: HostArray) -> dict[str, Any]:
    cells = zip(table.schema.columns, row, strict=True)
    return {column.name: None if np.isnan(v) else column.decoded(v) for column, v in cells}


def _describe_clusters(
    method: str, model: Any, table: Table, rows: HostArray, labels: HostArray, centers: HostArray
) -> Section:
    noise, *sizes = label_sizes(labels).tolist()
    columns, names = table.schema.columns[:_SHOWN_COLUMNS], table.columns[:_SHOWN_COLUMNS]
    cells = [
        [c.text(v) for c, v in zip(columns, center, strict=False)]
        for center in centers[:_SHOWN_CLUSTERS]
    ]
    tried = f"best of {counted(getattr(model, 'n_init', 1), 'start')}"
    if method in methods.MEANS:
        measure = "cosine" if model.metric == "cosine" else "squared"
        line = f"k-means, {tried}: sum of {measure} distances {model.inertia_:,.6g}. Cluster means:"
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
