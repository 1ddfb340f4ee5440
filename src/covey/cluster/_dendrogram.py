"""Dendrograms in SciPy's format: making one from merges, cutting it, and measuring its fit.

Row i of a linkage matrix merges the clusters in its first two cells into cluster n + i, at the
height in its third; the fourth is the new cluster's size. This bookkeeping runs on the host.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import Array, HostArray, blocks, place_of, to_host
from covey._backend.operations import in_runs, lookup, number_by_appearance, rough_order
from covey._backend.parameters import as_amount
from covey._backend.threads import parallel_map
from covey._estimator import checked_n_clusters
from covey.kernels import checked_rows, connected_components, distance_matrix, merge_table, tier_at


class Merges(NamedTuple):
    """Merges in order, each named by any one row from either side."""

    first: HostArray
    second: HostArray
    heights: HostArray

    @classmethod
    def join(cls, *parts: "Merges") -> "Merges":
        nothing = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))

    def by_height(self, tie_order: HostArray | None = None) -> "Merges":
        """Equal heights go by `tie_order`, or else keep their order."""
        order, rough = rough_order(self.heights)
        tied = order[at := in_runs(rough)]
        keys = tied if tie_order is None else tie_order[tied]
        order[at] = tied[np.lexsort((keys, self.heights[tied]))]
        return Merges(*(lookup(field, order) for field in self))

    def matrix(self) -> HostArray:
        table = merge_table(self.first, self.second)
        table[:, 2] = self.heights
        return table


def merges_within(groups: HostArray) -> Merges:
    """Merge the rows of each group at height 0, pair by pair so that the tree stays shallow."""
    order = np.argsort(groups, stable=True)
    ordered = groups[order]
    rank = np.arange(len(order)) - ordered.searchsorted(ordered)
    step = rank & -rank
    later = np.flatnonzero(rank)
    later = later[np.argsort(step[later], stable=True)]
    return Merges(order[later - step[later]], order[later], np.zeros(len(later)))


def _checked_matrix(Z: Any) -> tuple[HostArray, HostArray]:
    """The children and the heights."""
    matrix = to_host(Z).astype(np.float64)
    if matrix.ndim != 2 or matrix.shape[1] != 4 or not np.isfinite(matrix).all():
        raise ValueError(
            f"Z must be a finite linkage matrix of shape (n - 1, 4), not {matrix.shape}."
        )
    children, n = matrix[:, :2].astype(np.int64), len(matrix) + 1
    exists = (
        (children >= 0) & (children < n + np.arange(n - 1)[:, None]) & (children == matrix[:, :2])
    )
    if not exists.all() or np.bincount(children.ravel()).max(initial=0) > 1:
        raise ValueError(
            "Z is not a linkage matrix: each row must merge two clusters that exist and are not "
            "yet merged. Pass the result of linkage."
        )
    return children, matrix[:, 2]


def cut(Z: Any, n_clusters: int | None = None, *, height: float | None = None) -> Array:
    """Flat clusters from a linkage matrix, numbered 0, 1, ... by their first row.

    Parameters
    ----------
    Z : array of shape (n - 1, 4)
    n_clusters : int
        Undo the last ``n_clusters - 1`` merges. That gives just so many clusters, even where
        heights tie or, as under centroid linkage, fall.
    height : float
        Or keep the clusters in which no merge is higher than this.

    Examples
    --------
    >>> Z = [[0, 1, 1.0, 2], [2, 3, 4.0, 3]]
    >>> cut(Z, n_clusters=2), cut(Z, height=0.5)
    (array([0, 0, 1]), array([0, 1, 2]))
    """
    if (n_clusters is None) == (height is None):
        raise ValueError("Give either n_clusters or height, and not both.")
    children, heights = _checked_matrix(Z)
    n = len(children) + 1
    if height is None:
        kept = np.arange(n - checked_n_clusters(n_clusters, n))
    else:
        broken = np.concatenate([np.zeros(n, bool), heights > as_amount(height, "height")])
        # A low merge is undone too if it lies above a high one.
        first_broken = int(broken[n:].argmax()) if broken.any() else n
        for step in first_broken + np.flatnonzero(~broken[n + first_broken :]):
            broken[n + step] = broken[children[step]].any()
        kept = np.flatnonzero(~broken[n:])
    firsts = connected_components(2 * n - 1, children[kept].ravel(), np.repeat(n + kept, 2))
    return place_of(Z).put(number_by_appearance(firsts[:n]))


def _leaf_order(children: HostArray) -> tuple[HostArray, HostArray]:
    """The rows from left to right, and between each two the merge that first joins them."""
    n, pairs = len(children) + 1, children.tolist()
    sizes, starts, joins = [1] * n, [0] * (2 * n - 1), np.empty(n - 1, np.int64)
    for left, right in pairs:
        sizes.append(sizes[left] + sizes[right])
    for step, (left, right) in reversed(list(enumerate(pairs))):
        starts[left], starts[right] = starts[n + step], starts[n + step] + sizes[left]
        joins[starts[right] - 1] = step
    return np.argsort(starts[:n]), joins


def cophenetic_correlation(
    Z: Any, X: Any, *, metric: str = "euclidean", p: float = 2, w: Any = None
) -> float:
    """The correlation, over all pairs of rows, of their distance and the height that joins them.

    It needs no matrix. It is NaN if all distances or all heights are equal.

    Examples
    --------
    >>> round(cophenetic_correlation([[0, 1, 1, 2], [2, 3, 4, 3]], [[0], [1], [5]]), 3)
    0.971
    """
    children, heights = _checked_matrix(Z)
    with checked_rows(X, metric, p, w) as rows:
        place, xp, n = rows.place, rows.xp, len(rows)
        if n != len(children) + 1:
            raise ValueError(
                f"Z joins {len(children) + 1} rows, but X has {n}. Pass the same data."
            )
        if n < 3 or np.ptp(heights) == 0:
            return math.nan
        order, joins = _leaf_order(children)
        points, workers = rows.as_points()[order], tier_at(place).workers(n * n * 16)
        # Sums of offsets from a typical value, in its units, neither cancel nor overflow.
        unit = float(heights.max())
        levels = place.put(heights / unit - 1)
        typical = float(distance_matrix(rows[order[:1]], points[n - 1 : n], xp.float64)[0, 0])
        typical = typical or unit

        side = math.isqrt(128 * tier_at(place).BLOCK_QUERIES)  # a budget would change the sums

        def moments(distances: Array, y: Array) -> list[float]:
            x = distances / typical - 1
            return [float(xp.sum(terms)) for terms in (x, y, x * x, y * y, x * y)]

        def from_band(band: slice) -> list[list[float]]:
            """Of the pairs whose left row is in `band`. Two rows are joined by the latest merge
            between them, which is found from the band's end outward in both directions."""
            own, size = rows[order[band]], band.stop - band.start
            steps = np.triu(np.tile(joins[band] + 1, (size, 1)))
            inside = place.put(np.maximum.accumulate(steps, axis=1) - 1)
            x = distance_matrix(own, points[band.start + 1 : band.stop + 1], xp.float64)
            found = [moments(x[inside >= 0], lookup(levels, inside[inside >= 0]))]
            left, beyond = inside[:, -1:], place.put(np.maximum.accumulate(joins[band.stop :]))
            for span in blocks(n - 1 - band.stop, side):
                others = points[band.stop + 1 + span.start : band.stop + 1 + span.stop]
                y = lookup(levels, xp.maximum(left, beyond[span]))
                found.append(moments(distance_matrix(own, others, xp.float64), y))
            return found

        parts = np.concatenate(parallel_map(from_band, blocks(n - 1, side), workers))
    x, y, xx, yy, xy = (math.fsum(column) / math.comb(n, 2) for column in parts.T)
    spread = (xx - x * x) * (yy - y * y)
    return (xy - x * y) / math.sqrt(spread) if spread > 0 else math.nan
