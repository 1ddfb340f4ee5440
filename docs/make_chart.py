"""Draws performance.svg from the first table of performance.md."""

import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

HERE = Path(__file__).parent

if __name__ == "__main__":
    lines = re.findall(
        r"^\| ([\w-]+) \| [\d.]+ \| (\S+) [\d.]+ \| ([\d.]+)x",
        (HERE / "performance.md").read_text(),
        re.M,
    )
    lines.sort(key=lambda line: float(line[2]))
    ratios = [float(ratio) for _, _, ratio in lines]
    figure = Figure((7.5, 0.6 + 0.24 * len(lines)), layout="constrained")
    ax = figure.subplots()
    colours = [
        "#2a6f97" if ratio >= 2 else "#e09f3e" if ratio >= 1 else "#9e2a2b" for ratio in ratios
    ]
    bars = ax.barh(
        [name for name, _, _ in lines], [ratio - 1 for ratio in ratios], left=1, color=colours
    )
    ax.bar_label(bars, [f"{ratio}x {peer}" for _, peer, ratio in lines], padding=3, fontsize=8)
    ax.axvline(2, color="grey", linestyle=":", zorder=0)
    ax.set(
        xscale="log",
        xlim=(min(0.9, ratios[0] / 2), 2.2 * ratios[-1]),
        xlabel="Times as fast as the fastest peer",
    )
    ax.set_xticks(ticks := [1, 2, 5, 10, 20], map(str, ticks))
    ax.margins(y=0.01)
    ax.spines[["top", "right"]].set_visible(False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "covey"}):
        figure.savefig(HERE / "performance.svg", metadata={"Date": None, "Creator": None})
