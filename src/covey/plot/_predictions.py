"""Pictures of how well a model predicts."""

from typing import Any

import numpy as np

from covey import metrics
from covey._backend.arrays import HostArray, to_host
from covey._backend.labels import as_labels, encode_labels
from covey._backend.text import number
from covey._backend.validation import as_floats
from covey._frames import column_names
from covey.linear import LinearRegression
from covey.metrics._inputs import paired_labels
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
from covey.workflows import Comparison

_MOST_CLASSES = 30


def confusion_matrix(y_true: Any, y_pred: Any, *, ax: Axes = None) -> Axes:
    """Counts, shaded by their share of the true class. Past 30 classes, the rarest are pooled."""
    classes, true, predicted = paired_labels(y_true, y_pred)
    true, predicted = to_host(true), to_host(predicted)
    if len(classes) > _MOST_CLASSES:
        common = np.sort(np.argsort(-np.bincount(true), stable=True)[: _MOST_CLASSES - 1])
        position = np.full(len(classes), len(common))
        position[common] = range(len(common))
        classes = [*(classes[i] for i in common), "(others)"]
        true = position[true]
        predicted = position[predicted]
    counts = metrics.confusion_matrix(true, predicted, labels=list(range(len(classes))))
    ax = prepared(ax, "predicted", "true")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    texts = [[f"{count:,}" for count in line] for line in counts.tolist()]
    image = heatmap(ax, shares, texts, classes, classes, cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="share of the true class", aspect=30)
    return ax


def roc(
    y_true: Any, y_score: Any, *, pos_label: Any = None, name: str = "", ax: Axes = None
) -> Axes:
    """The ROC curve of `pos_label`; or, from a column of scores for each class, each one's curve.

    Call it again on the same `ax`, with a `name`, to compare models.
    """
    ax = prepared(ax, "false positive rate", "true positive rate", (5.2, 4.6))
    scores = to_host(y_score)
    curves = [(name, y_true, scores, pos_label)]
    if scores.ndim == 2:
        classes, codes = encode_labels(as_labels(y_true), "y_true")
        if len(classes) != scores.shape[1] or pos_label not in (None, *classes.tolist()):
            raise ValueError(
                f"Pass a column of scores for each of {classes.tolist()}, and one of them "
                "as pos_label."
            )
        curves = [
            (f"{name} {label}".strip(), codes == code, scores[:, code], True)
            for code, label in enumerate(classes.tolist())
            if pos_label in (None, label)
        ]
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color=GREY, ls=":", lw=1)
    for words, truth, own, positive in curves:
        false, true, _ = map(to_host, metrics.roc_curve(truth, own, pos_label=positive))
        # Steps of a thousandth of the way along, and the corners before them.
        at = (false + true).searchsorted(np.linspace(0, 2, 2000)).clip(1, len(false) - 1)
        at = np.union1d(at, at - 1)
        label = f"{words[:30]} AUC {metrics.auc(false, true):.3f}".strip()
        ax.plot(false[at], true[at], color=colours(len(ax.lines) - 1), label=label)
    legend(ax, ax.lines[1:19], [line.get_label() for line in ax.lines[1:19]], loc="lower right")
    ax.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    return ax


def _column(values: Any, name: str) -> HostArray:
    array = to_host(as_floats(values, name)).astype(np.float64)
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"{name} must be one column, but has shape {array.shape}. For more, see residuals."
        )
    return array.reshape(-1)


def fitted_line(x: Any, y: Any, model: Any = None, *, ax: Axes = None) -> Axes:
    """`y` against one column `x`, with the least-squares line or any fitted regressor's curve."""
    names = [
        (column_names(v) or [getattr(v, "name", None) or usual])[0]
        for v, usual in ((x, "x"), (y, "y"))
    ]
    x, y, ax = _column(x, "x"), _column(y, "y"), prepared(ax, names[0], names[1])
    model = LinearRegression().fit(x[:, None], y) if model is None else model
    rows, grid = some_rows(len(x)), np.linspace(x.min(), x.max(), 400)
    scatter(ax, x[rows], y[rows], color=BLUE)
    words = type(model).__name__
    if isinstance(model, LinearRegression):
        slope, intercept = to_host(model.coef_).item(), to_host(model.intercept_).item()
        words = (
            f"y = {number(slope)} x {'-' if intercept < 0 else '+'} {number(abs(intercept))}, "
            f"R² {model.score(x[:, None], y):.3f}"
        )
    legend(
        ax,
        ax.plot(grid, to_host(model.predict(grid[:, None])), color=RED),
        [words],
        loc="upper left",
    )
    note_sample(ax, len(rows), len(x))
    return ax


def residuals(y_true: Any, y_pred: Any, *, ax: Axes = None) -> Axes:
    """True minus predicted against predicted, with its mean along the way and the worst rows."""
    error = metrics.root_mean_squared_error(y_true, y_pred)
    ax = prepared(ax, "predicted", "true - predicted")
    predicted = _column(y_pred, "y_pred")
    misses = _column(y_true, "y_true") - predicted
    worst = np.argpartition(-np.abs(misses), min(100, len(misses) - 1))[:100]
    rows = np.union1d(some_rows(len(misses)), worst)
    scatter(ax, predicted[rows], misses[rows], color=BLUE)
    ax.axhline(0, color="black", lw=0.8)
    bins = np.quantile(
        predicted[rows], np.linspace(0, 1, np.clip(len(rows) // 20, 2, 20))[1:-1]
    ).searchsorted(predicted)
    sizes = np.bincount(bins)
    trend = (
        np.bincount(bins, values)[sizes > 0] / sizes[sizes > 0] for values in (predicted, misses)
    )
    legend(ax, ax.plot(*trend, ".-", color=RED), [f"mean; RMSE {number(error)}"], loc="upper left")
    note_sample(ax, len(rows), len(misses))
    return ax


def comparison(result: Comparison, *, ax: Axes = None) -> Axes:
    """Each model's training and test score. A long line between them is overfitting."""
    table, ax = result.table, prepared(ax, result.scoring, size=(6.4, 3.2))
    at = np.arange(len(table["model"]))
    ax.hlines(at, table["train"], table["test"], color=GREY)
    train = ax.scatter(table["train"], at, facecolors="white", edgecolors=BLUE, zorder=3)
    test = ax.scatter(table["test"], at, color=BLUE, zorder=4)
    ax.set_yticks(
        at, [f"{name} (chosen)" if name == result.best else name for name in table["model"]]
    )
    ax.set_ylim(len(at) - 0.5, -0.5)
    legend(
        ax,
        [train, test],
        ["training rows", "test rows"],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2,
        frameon=False,
    )
    return ax
