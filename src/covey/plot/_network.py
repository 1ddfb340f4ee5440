"""A network, or if it is large the network of its communities."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from scipy import sparse

from covey import graph
from covey._backend.arrays import HostArray, to_host
from covey._backend.labels import as_labels, by_size, encode_labels
from covey.graph._graph import as_graph
from covey.plot._canvas import Axes, colours, plain, prepared

_MOST_NODES, _MOST_GROUPS, _MOST_LINES, _NAMED = 500, 60, 4000, 12


def network(
    G: Any, labels: Any = None, sizes: Any = None, *, ax: Axes = None, **options: Any
) -> Axes:
    """Nodes coloured by `labels`, or by community, and sized by `sizes`, or by degree. The largest
    are named. Past 500 nodes, each circle is one of the largest groups, named by its top node."""
    whole, ax = as_graph(G, options), prepared(ax, size=(7.5, 6))
    codes = encode_labels(
        as_labels(graph.communities(whole) if labels is None else labels), "labels"
    )[1]
    sizes = to_host(graph.degree(whole) if sizes is None else sizes).astype(np.float64)
    if not len(codes) == len(sizes) == len(whole):
        raise ValueError(f"labels and sizes need an entry for each of the {len(whole)} nodes.")
    (tails, heads), names = whole.edges.T, whole.nodes
    if grouped := len(whole) > _MOST_NODES:
        order, codes = by_size(codes)
        count, ranked = min(len(order), _MOST_GROUPS), np.argsort(-sizes, stable=True)
        names = names[ranked[np.unique(codes[ranked], return_index=True)[1][:count]]]
        tails = codes[tails]
        heads = codes[heads]
        sizes = np.bincount(codes)[:count].astype(np.float64)
        ax.set_title(
            f"{count} of {len(order):,} groups of {len(whole):,} nodes",
            loc="right",
            fontsize="small",
        )
        codes = np.arange(count)
    kept = (tails != heads) & (np.maximum(tails, heads) < len(sizes))
    ends = np.sort([tails[kept], heads[kept]], axis=0)
    links = sparse.csr_array((np.ones(kept.sum()), tuple(ends)), (len(sizes),) * 2).tocoo()
    shown = np.argsort(-links.data, stable=True)[: 3 * len(sizes) if grouped else _MOST_LINES]
    pairs = np.column_stack([links.row, links.col])
    points = _layout(pairs[shown] if grouped else pairs, codes, grouped)
    widths = 0.3 + 3 * links.data[shown] / links.data.max(initial=1) if grouped else 0.6
    ax.add_collection(
        LineCollection(
            list(points[pairs[shown]]), colors="#909090", linewidths=widths, alpha=0.5, zorder=1
        )
    )
    areas = np.clip(9000 / len(sizes), 90, 500) * (0.1 + sizes / (sizes.max() or 1))
    ax.scatter(
        *points.T, s=areas, color=colours(codes), edgecolors="white", linewidths=0.6, zorder=2
    )
    for node in np.argsort(-sizes, stable=True)[: _NAMED if len(sizes) > 40 else None]:
        ax.annotate(
            plain(names[node], 16), points[node], ha="center", va="center", fontsize="x-small"
        )
    ax.set_axis_off()
    ax.margins(0.07)
    return ax


def _layout(pairs: HostArray, codes: HostArray, grouped: bool) -> HostArray:
    """Points whose distances are near those along the edges, which are longer between groups: a few
    steps of stress majorisation (Gansner, Koren and North 2004)."""
    count = len(codes)
    lengths = np.where(grouped | (codes[pairs[:, 0]] == codes[pairs[:, 1]]), 1.0, 2.5)
    edges = graph.Graph(
        np.column_stack([pairs, lengths]), nodes=np.arange(float(count)), weight_is="length"
    )
    wanted = graph.shortest_path_lengths(edges)
    wanted[np.isinf(wanted)] = 1.5 + 0.7 * wanted[np.isfinite(wanted)].max()
    pull = 1 / (wanted + np.diag(np.full(count, np.inf))) ** 2
    inverse = np.linalg.inv(np.diag(pull.sum(axis=1)) - pull + 1 / count)
    squares = wanted**2 - np.mean(wanted**2, axis=0)
    axes = np.linalg.eigh(squares.mean(axis=1, keepdims=True) - squares)[1][:, -2:]
    points = axes + np.random.default_rng(0).normal(0, 0.01, (count, 2))
    for _ in range(60):
        push = (
            pull * wanted / np.maximum(np.hypot(*(points.T[:, None] - points.T[:, :, None])), 1e-9)
        )
        points = inverse @ (push.sum(axis=1)[:, None] * points - push @ points)
    return points
