"""Dendrograms and decision trees. Large ones are cut short, and nothing recurses."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb

from covey._backend.arrays import to_host
from covey._backend.labels import as_labels
from covey._backend.parameters import as_count
from covey.plot._canvas import BLUE, RED, Axes, colours, plain, prepared
from covey.tree._reading import branch_condition


def dendrogram(
    Z: Any,
    *,
    max_leaves: int = 40,
    n_clusters: int | None = None,
    labels: Any = None,
    ax: Axes = None,
) -> Axes:
    """The last merges of a linkage matrix or fitted hierarchy. A leaf that is a cluster shows
    its size in brackets; a single row shows its number, or its entry in `labels`. `n_clusters`
    colours that cut."""
    n_clusters = n_clusters or getattr(Z, "n_clusters_", None)
    Z = to_host(getattr(Z, "linkage_", Z))
    if Z.ndim != 2 or Z.shape[1] != 4 or not len(Z):
        raise ValueError(f"Z must be a linkage matrix of shape (n - 1, 4), not {Z.shape}.")
    n, names = len(Z) + 1, None if labels is None else as_labels(labels)
    first = 2 * n - min(n, as_count(max_leaves, "max_leaves", 2))  # the lowest merge that is drawn
    above_cut, waiting, leaves, tint, used = 2 * n - (n_clusters or 1), [(2 * n - 2, -1)], [], {}, 0
    while waiting:
        node, own = waiting.pop()
        if own < 0 and node < above_cut:
            own, used = used, used + 1
        tint[node] = "#505050" if own < 0 else colours(own)
        if node < first:
            leaves.append(node)
        else:
            waiting += [(int(child), own) for child in Z[node - n, 1::-1]]
    spots, lines, shades = {leaf: (float(x), 0.0) for x, leaf in enumerate(leaves)}, [], []
    for node in range(first, 2 * n - 1):
        children, height = Z[node - n, :2].astype(int).tolist(), Z[node - n, 2]
        (left, _), (right, _) = (spots[child] for child in children)
        lines += [
            [(left, height), (right, height)],
            *([spots[c], (spots[c][0], height)] for c in children),
        ]
        shades += [tint[node], *(tint[child] for child in children)]
        spots[node] = (left + right) / 2, height
    ax = prepared(
        ax,
        f"the last {len(leaves) - 1} merges of {n:,} rows" if len(leaves) < n else "",
        "height",
        (8, 4.4),
    )
    ax.add_collection(LineCollection(lines, colors=shades, linewidths=1.3))
    texts = [
        f"({int(Z[v - n, 3]):,})" if v >= n else plain(v if names is None else names[v], 18)
        for v in leaves
    ]
    ax.set_xticks(range(len(leaves)), texts, rotation=90, fontsize="x-small")
    ax.set(xlim=(-0.7, len(leaves) - 0.3), ylim=(0, 1.04 * Z[first - n :, 2].max() or 1))
    return ax


def tree(model: Any, *, max_leaves: int = 16, max_depth: int = 5, ax: Axes = None) -> Axes:
    """A fitted tree from left to right. The largest nodes are opened first, and a dashed box holds
    more splits than there was room for."""
    nodes, depth_of, closed = model._fitted_tree(), {0: 0}, [0]
    opened: list[int] = []
    while fitting := [
        v
        for v in closed
        if 0 < nodes.n_children[v] <= max(max_leaves - len(closed) + 1, 60 * (not opened))
        and depth_of[v] < max_depth
    ]:
        opened.append(node := max(fitting, key=lambda v: nodes.n_node_samples[v]))
        closed[closed.index(node) : closed.index(node) + 1] = nodes.children(node)
        depth_of |= dict.fromkeys(nodes.children(node), depth_of[node] + 1)
    heights, deepest = {node: float(y) for y, node in enumerate(closed)}, max(depth_of.values())
    for node in reversed(opened):
        children = nodes.children(node)
        heights[node] = (heights[children[0]] + heights[children[-1]]) / 2
    ax = prepared(ax, size=(2.1 * (deepest + 1), 0.6 + 0.55 * len(closed)))
    box = ax.get_position()
    inches = box.size * ax.figure.get_size_inches() / [deepest + 1, len(closed)]
    size = float(np.clip(min(inches[0] * 4.9, inches[1] * 20), 4, 9))
    for node, depth in depth_of.items():
        outcome, *more = model._facts(node)
        test = str(branch_condition(nodes, model._schema, node, False)) if node else "all rows"
        if node:
            parent = nodes.parent[node]
            ax.plot(
                [depth - 1, depth - 1, depth],
                [heights[parent], heights[node], heights[node]],
                color="#707070",
                lw=0.8,
                zorder=1,
            )
        style = {"boxstyle": "round,pad=0.35", "fc": _fill(model, node), "ec": "#505050", "lw": 0.7}
        style["ls"] = "--" if node not in opened and nodes.n_children[node] else "-"
        text = (
            f"{plain(test, 27)}\n{plain(outcome, 14)} "
            f"({plain(', '.join(more[: 1 + hasattr(model, 'classes_')]), 22)})"
        )
        ax.text(
            depth,
            heights[node],
            text,
            ha="center",
            va="center",
            fontsize=size,
            bbox=style,
            in_layout=False,
        )
    ax.set(xlim=(-0.5, deepest + 0.55), ylim=(len(closed) - 0.4, -0.6))
    ax.set_axis_off()
    return ax


def _fill(model: Any, node: int) -> Any:
    """By the class and how pure it is, or by how far the mean is from the whole's."""
    nodes = model.tree_
    if hasattr(model, "classes_"):
        colour, strength = colours(nodes.majority[node])[:3], nodes.shares[node].max() ** 2
    elif hasattr(model, "labels_"):
        colour, strength = colours(model._cluster_of[node])[:3], float(nodes.is_leaf[node])
    else:
        gap = (nodes.value[node, 0] - nodes.value[0, 0]) / (np.sqrt(nodes.impurity[0]) or 1)
        colour, strength = np.array(to_rgb(RED if gap > 0 else BLUE)), min(abs(gap) / 2, 1)
    return 1 - 0.45 * strength * (1 - colour)
