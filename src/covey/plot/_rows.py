"""Pictures of the rows themselves."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from covey._backend.arrays import to_host
from covey._backend.labels import as_labels, encode_labels
from covey._backend.text import number
from covey._frames import take_rows
from covey.plot._canvas import (
    BLUE,
    GREY,
    RED,
    Axes,
    colours,
    heatmap,
    legend,
    note_sample,
    prepared,
    scatter,
    some_rows,
)
from covey.plot._plane import Plane
from covey.workflows import Preparation, Segmentation

_MOST_NAMED, _MOST_MARKED = 18, 40
_CENTRE = {"marker": "X", "s": 110, "edgecolors": "black", "linewidths": 1, "zorder": 3}


def _on(plane: Plane, ax: Axes) -> Axes:
    ax = prepared(ax, plane.names[0], plane.names[1])
    if len(plane.axes) == 1:
        ax.set_yticks([])
    return ax


def clusters(
    X: Any,
    labels: Any,
    centers: Any = None,
    *,
    preparation: Preparation | None = None,
    ax: Axes = None,
) -> Axes:
    """Rows coloured by cluster, with noise (-1) in grey and a cross on each centre.

    Rows of over two columns are projected on their first two principal components. Without
    `centers`, the crosses are the clusters' means. A workflow's `preparation` shows the rows as it
    saw them.
    """
    names, codes = encode_labels(as_labels(labels), "labels")
    rows = some_rows(len(codes), codes=codes)
    if len(codes) != (count := X.shape[0] if hasattr(X, "shape") else len(X)):
        raise ValueError(
            f"X has {count} rows and labels has {len(codes)}: pass one label for each."
        )
    plane = Plane.of(take_rows(X, rows), preparation=preparation)
    points, ax, codes = plane.points(), _on(plane, ax), codes[rows]
    is_noise = np.array([name == -1 for name in names.tolist()])
    shade, noise = np.cumsum(~is_noise) - 1, is_noise[codes]
    if noise.any():
        scatter(ax, points[noise, 0], points[noise, 1], len(rows), color=GREY)
    if not noise.all():
        scatter(
            ax, points[~noise, 0], points[~noise, 1], len(rows), color=colours(shade[codes[~noise]])
        )
    sizes = np.maximum(np.bincount(codes, minlength=len(names)), 1)
    means = np.array([np.bincount(codes, axis, len(names)) / sizes for axis in points.T]).T
    middles = means[~is_noise] if centers is None else plane.place(centers)
    marked = np.arange(len(middles))
    if len(middles) == np.sum(~is_noise) > _MOST_MARKED:  # more would hide the rows
        largest = np.argsort(-sizes[~is_noise], stable=True)[:_MOST_MARKED]
        marked = largest[sizes[~is_noise][largest] >= len(rows) / 200]
    ax.scatter(*middles[marked].T, color=colours(marked), **_CENTRE)
    if len(names) <= _MOST_NAMED:
        dots = [
            Line2D([], [], marker="o", ls="", color=GREY if n else colours(s))
            for n, s in zip(is_noise, shade, strict=True)
        ]
        legend(
            ax,
            dots,
            np.where(is_noise, "noise", names.astype(str)).tolist(),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
    note_sample(ax, len(rows), count)
    return ax


def kmeans_iterations(X: Any, model: Any, *, ax: Axes = None) -> Axes:
    """The path of each centre of a `KMeans` that was fitted with ``keep_history=True``."""
    if not getattr(model, "history_", None):
        raise ValueError("The model has no history: fit KMeans with keep_history=True.")
    rows = some_rows(count := model.labels_.shape[0])
    plane = Plane.of(take_rows(X, rows))
    ax, stops = _on(plane, ax), [*(step.centers for step in model.history_), model.cluster_centers_]
    scatter(
        ax,
        *plane.points().T,
        color=colours(to_host(model.labels_)[rows]),
        alpha=0.25,
    )
    paths = np.array([plane.place(centers) for centers in stops])
    ax.plot(paths[..., 0], paths[..., 1], ".-", color="black", lw=1, ms=4)
    starts = ax.scatter(*paths[0].T, facecolors="white", edgecolors="black", zorder=3)
    ends = ax.scatter(*paths[-1].T, color=colours(np.arange(paths.shape[1])), **_CENTRE)
    first = f"start: SSE {number(model.history_[0].inertia)}"
    legend(
        ax,
        [starts, ends],
        [first, f"after {model.n_iter_} iterations: SSE {number(model.inertia_)}"],
        loc="upper right",
    )
    note_sample(ax, len(rows), count)
    return ax


def neighbors(model: Any, X: Any, query: Any, labels: Any = None, *, ax: Axes = None) -> Axes:
    """One `query` row joined to its neighbours among the rows `X` that `model` was fitted on.

    `labels` colours the rows by class. The view holds the hundred or so nearest rows.
    """
    query = query if hasattr(query, "columns") or np.ndim(query) == 2 else [query]
    count, near = model.n_samples_fit_, to_host(model.kneighbors(query)[1])[0]
    around = to_host(model.kneighbors(query, min(count, max(100, 10 * len(near))))[1])[0]
    plane, rows = Plane.of(take_rows(X, around)), around
    points, ax, spot = plane.points(), _on(plane, ax), plane.place(query)[0]
    names, codes = encode_labels(as_labels(np.zeros(count) if labels is None else labels), "labels")
    scatter(ax, *points.T, color=colours(codes[rows]), alpha=0.45)
    for end in points[: len(near)]:
        ax.plot(*zip(spot, end, strict=True), color="black", lw=0.7, zorder=2)
    found = ax.scatter(
        *points[: len(near)].T, color=colours(codes[near]), edgecolors="black", zorder=3
    )
    star = ax.scatter(*spot, marker="*", s=220, color="gold", edgecolors="black", zorder=4)
    named = names[: _MOST_NAMED * (labels is not None)].tolist()
    dots = [Line2D([], [], marker="o", ls="", color=colours(code)) for code in range(len(named))]
    legend(
        ax,
        [star, found, *dots],
        ["query", f"{len(near)} neighbours", *named],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
    )
    note_sample(ax, len(rows), count)
    return ax


def outlier_scores(scores: Any, threshold: float | None = None, *, ax: Axes = None) -> Axes:
    """Scores from the highest down, with the `threshold`. `scores` may be a fitted detector."""
    if hasattr(scores, "outlier_scores_"):
        own = getattr(scores, "threshold_", None)
        scores, threshold = (
            scores.outlier_scores_,
            threshold or (scores.threshold if own is None else own),
        )
    scores = to_host(scores).astype(np.float64)
    ordered, ax = np.sort(scores[np.isfinite(scores)])[::-1], prepared(ax, "rank", "outlier score")
    ranks = np.unique(np.geomspace(1, len(ordered), 1500).round().astype(int))
    flagged = ordered[ranks - 1] > (np.inf if threshold is None else threshold)
    ax.scatter(ranks, ordered[ranks - 1], s=12, color=np.where(flagged, RED, BLUE), linewidths=0)
    ax.set_xscale("log")
    if ordered[-1] > 0 and ordered[0] > 100 * np.median(ordered):
        ax.set_yscale("log")
    if threshold is not None:
        line = ax.axhline(threshold, color=RED, ls="--", lw=1)
        legend(
            ax,
            [line],
            [f"{np.count_nonzero(ordered > threshold):,} rows above {number(threshold)}"],
            loc="upper right",
        )
    return ax


def segments(segmentation: Segmentation, *, ax: Axes = None) -> Axes:
    """Each segment's centre in the table's own units, shaded by how it differs from the whole."""
    traits, steps = segmentation.traits[:12], segmentation.preparation.steps
    effects = np.array([[trait.effect for trait in own] for own in traits]).T
    order = np.argsort(-np.abs(effects).max(axis=1), stable=True)[:20].tolist()
    centers = [[own[i].center for own in traits] for i in order]
    texts = [
        ["" if v is None else steps[i].text(steps[i].column.encoded(v)) for v in line]
        for i, line in zip(order, centers, strict=True)
    ]
    ax = prepared(ax, "segment", size=(7.5, 1.4 + 0.33 * len(order)))
    names = [steps[i].column.name for i in order]
    image = heatmap(
        ax,
        effects[order],
        texts,
        names,
        segmentation.segments[:12].tolist(),
        cmap="RdBu_r",
        vmin=-2,
        vmax=2,
    )
    ax.figure.colorbar(image, ax=ax, label="difference from the whole, in sd", aspect=30)
    return ax
