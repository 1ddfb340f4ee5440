"""Pictures for choosing a number of clusters, a radius or a number of neighbours."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from covey._backend.arrays import to_host
from covey._backend.labels import as_labels, encode_labels
from covey._frames import take_rows
from covey.cluster import choose_k
from covey.kernels import knn
from covey.metrics import silhouette_samples
from covey.plot._canvas import (
    BLUE,
    RED,
    Axes,
    colours,
    legend,
    note_sample,
    plain,
    prepared,
    some_rows,
    thinned,
)


def _whole_numbers(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def elbow(choice: Any, *, ax: Axes = None) -> Axes:
    """The SSE and silhouette for each k. `choice` is from `choose_k` or `segment`, or is rows."""
    choice = choice if hasattr(choice, "k") else choose_k(choice)
    table = choice.evidence if hasattr(choice, "evidence") else choice.table
    if "k" not in table:
        raise ValueError("These segments were given, so no k was chosen.")
    first, words = ("sse", "sum of squared distances") if "sse" in table else ("gap", "gap")
    ax = prepared(ax, "k", words)
    twin = prepared(ax.twinx(), y="silhouette")
    twin.spines["right"].set_visible(True)
    lines = [
        *ax.plot(table["k"], table[first], "o-", color=BLUE),
        *twin.plot(table["k"], table["silhouette"], "s--", color=RED),
    ]
    lines.append(ax.axvline(choice.k, color="black", lw=0.8, ls=":"))
    names = [words, "silhouette", f"k={choice.k}" + ": no structure" * (choice.k == 1)]
    legend(twin, lines, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    _whole_numbers(ax)
    return ax


def silhouette(X: Any, labels: Any, *, metric: str = "euclidean", ax: Axes = None) -> Axes:
    """Each row's silhouette, cluster by cluster, among up to 5,000 rows. Noise is left out."""
    labels = as_labels(labels)
    rows = some_rows(len(labels), 5000, encode_labels(labels, "labels")[1])
    sample = to_host(X)[np.ix_(rows, rows)] if metric == "precomputed" else take_rows(X, rows)
    scores = to_host(silhouette_samples(sample, labels[rows], metric=metric))
    kept, ax = ~np.isnan(scores), prepared(ax, "silhouette", "cluster")
    scores, (names, codes) = scores[kept], encode_labels(labels[rows][kept], "labels")
    space, top, middles = len(scores) / (8 * len(names) + 20), 0.0, []
    for code in range(len(names)):
        own = np.sort(scores[codes == code])[::-1]
        ax.fill_betweenx(
            top + np.arange(len(own) + 1),
            0,
            np.append(own, own[-1]),
            step="post",
            color=colours(code),
            lw=0,
            rasterized=True,
        )
        middles.append(top + len(own) / 2)
        top += len(own) + space
    step = -(-len(names) // 25)
    ax.set_yticks(middles[::step], [plain(name) for name in names[::step].tolist()])
    ax.set(ylim=(top, -space), xlim=(min(-0.1, scores.min()), 1))
    legend(
        ax,
        [ax.axvline(scores.mean(), color="black", ls="--", lw=1)],
        [f"mean {scores.mean():.2f}"],
        loc="lower right",
    )
    note_sample(ax, len(rows), len(labels))
    return ax


def k_distance(
    X: Any, k: int = 4, *, eps: float | None = None, metric: str = "euclidean", ax: Axes = None
) -> Axes:
    """The sorted distances to the `k`-th nearest other row, whose knee suggests DBSCAN's `eps`.

    Up to 5,000 rows are measured, each against all the rows.
    """
    rows = some_rows(count := X.shape[0] if hasattr(X, "shape") else len(X), 5000)
    points = None if metric == "precomputed" else X
    curve = np.sort(to_host(knn(take_rows(X, rows), points, k + 1, metric=metric)[0])[:, -1])
    ax, at = prepared(ax, "rows, sorted (%)", f"distance to neighbour {k}"), thinned(len(curve))
    ax.plot(100 * (at + 1) / len(curve), curve[at], color=BLUE)
    ax.set_ylim(0, 1.05 * max(min(curve[-1], 4 * np.quantile(curve, 0.99)), eps or 0) or 1)
    if eps is not None:
        line = ax.axhline(eps, color=RED, ls="--", lw=1)
        legend(
            ax,
            [line],
            [f"eps={eps:.4g}: {np.mean(curve <= eps):.0%} of rows are core"],
            loc="upper left",
        )
    note_sample(ax, len(rows), count)
    return ax


def error_by_k(model: Any, *, ax: Axes = None) -> Axes:
    """The leave-one-out error for each k, of a kNN model fitted with ``n_neighbors="auto"``."""
    if getattr(model, "k_scores_", None) is None:
        raise ValueError("The model has no scores for each k: fit it with n_neighbors='auto'.")
    errors, k = 1 - model.k_scores_, model.n_neighbors_
    ax = prepared(ax, "neighbours", "error rate" if hasattr(model, "classes_") else "1 - R squared")
    ax.plot(np.arange(1, len(errors) + 1), errors, ".-", color=BLUE)
    legend(ax, ax.plot(k, errors[k - 1], "o", color=RED), [f"k={k}: {errors[k - 1]:.3g}"])
    _whole_numbers(ax)
    return ax
