"""What all pictures share: axes, colours, samples, and text that stays text."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.labels import members_by_label
from covey._backend.text import printable

type Axes = Any

MOST_POINTS = 20_000
BLUE, RED, GREY = "#1f77b4", "#d62728", "#a0a0a0"


def prepared(ax: Axes, x: Any = "", y: Any = "", size: tuple[float, float] = (6.4, 4.4)) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
    ax.set(xlabel=plain(x, 70), ylabel=plain(y, 50))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(value: Any, most: int = 28) -> str:
    """Short, and with no dollar sign that could begin a formula."""
    text = printable(f"{value:g}" if isinstance(value, float) else str(value))
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")


def colours(codes: Any) -> Any:
    """Grey is kept for noise."""
    palette = np.delete(matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2]), [7, 17], axis=0)
    return palette[np.asarray(codes) % len(palette)]


def some_rows(count: int, most: int = MOST_POINTS, codes: HostArray | None = None) -> HostArray:
    """Rows in random order, so that no group is drawn over the others. Each code keeps a few."""
    rng = np.random.default_rng(0)
    rows = rng.choice(count, min(count, most), replace=False)
    if codes is None or count <= most:
        return rows
    few = max(1, min(50, most // (4 * (int(codes.max()) + 1))))
    sizes = np.bincount(codes)
    (rare,) = np.nonzero(sizes[codes] * most < few * count)
    extra = [rare[own[:few]] for own in members_by_label(codes[rare])]
    return rng.permutation(np.union1d(rows, np.concatenate(extra)))


def scatter(ax: Axes, x: HostArray, y: HostArray, among: int | None = None, **style: Any) -> Any:
    """Points that are smaller and fainter the more there are."""
    count = among or len(x)
    usual = {"s": np.clip(12_000 / count, 3, 24), "alpha": 0.8 if count < 3000 else 0.5}
    return ax.scatter(x, y, linewidths=0, rasterized=count > 500, **(usual | style))


def note_sample(ax: Axes, shown: int, count: int) -> None:
    if shown < count:
        ax.set_title(f"{shown:,} of {count:,} rows", loc="right", fontsize="small", color="#606060")


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    # A leading underscore would hide the entry.
    ax.legend(
        handles,
        [f" {plain(name, 44)}" for name in names],
        fontsize="small",
        handletextpad=0.2,
        **options,
    )


def thinned(count: int, most: int = 2000) -> HostArray:
    """Positions along a sorted curve: evenly spaced, and all of those at its steep end."""
    return np.union1d(
        np.linspace(0, count - 1, most).astype(int), np.arange(max(0, count - 200), count)
    )


def heatmap(
    ax: Axes,
    shades: HostArray,
    texts: Any,
    down: Sequence[Any],
    across: Sequence[Any],
    **style: Any,
) -> Any:
    image = ax.imshow(shades, aspect="auto", interpolation="nearest", **style)
    names = [[plain(name, 22) for name in side] for side in (across, down)]
    slanted = {"rotation": 40, "ha": "right"} if sum(map(len, names[0])) > 50 else {}
    ax.set_xticks(range(len(across)), names[0], fontsize="small", **slanted)
    ax.set_yticks(range(len(down)), names[1], fontsize="small")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for (row, column), shade in np.ndenumerate(
        shades if len(across) <= 12 and len(down) <= 25 else []
    ):
        dark = np.mean(image.cmap(image.norm(shade))[:3]) < 0.5
        text = plain(texts[row][column], 14)
        ax.text(
            column,
            row,
            text,
            ha="center",
            va="center",
            fontsize="x-small" if len(across) > 5 else "small",
            color="white" if dark else "black",
        )
    return image
