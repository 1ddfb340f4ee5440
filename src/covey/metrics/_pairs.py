"""Scores from the distances between all pairs of rows, under any metric and with no matrix.

All take ``noise``, for rows labelled -1: "exclude" leaves them out, "cluster" makes one cluster of
them, and "singletons" one each. Leaving them out flatters a clustering that calls most rows noise,
so report that share too.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, place_of, to_host
from covey._backend.labels import members_by_label
from covey._backend.memory import check_result_fits
from covey.kernels import Proximity, Swaps, diameter
from covey.metrics._partition import Partition, partition


def silhouettes(own: Array, other: Array, part: Partition) -> Array:
    """From each row's distance to its own cluster and to the nearest other."""
    xp = part.rows.xp
    larger = xp.maximum(own, other)
    defined = (larger > 0) & (xp.take(part.rows.place.put(part.sizes), part.codes) > 1)
    return xp.where(defined, (other - own) / xp.where(defined, larger, 1.0), 0.0)


def _exact_silhouettes(part: Partition) -> Array:
    place, xp, k = part.rows.place, part.rows.xp, len(part.sizes)
    sizes, own, other = place.put(part.sizes, xp.float64), [], []
    for block, sums in Swaps(part.rows).group_distance_sums(part.codes, k, rough=True):
        codes = xp.astype(part.codes[block], xp.int64)
        fellows = xp.maximum(xp.take(sizes, codes) - 1, 1.0)
        own.append(xp.take_along_axis(sums, codes[None, :], axis=0)[0, :] / fellows)
        means = xp.where(place.arange(k)[:, None] == codes, math.inf, sums / sizes[:, None])
        other.append(xp.min(means, axis=0))
    return silhouettes(xp.concat(own), xp.concat(other), part)


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float = 2,
    w: Any = None,
    noise: str = "exclude",
) -> Array:
    """Each row's silhouette (Rousseeuw 1987): ``(b - a) / max(a, b)``, from -1 to 1.

    Here a is the row's mean distance to the rest of its cluster, and b that to the nearest other
    cluster. A row alone in its cluster scores 0, and a row left out as noise NaN.

    Examples
    --------
    >>> silhouette_samples([[0], [2], [9], [30]], [4, 4, 7, -1]).round(2)
    array([0.78, 0.71, 0.  ,  nan])
    """
    with partition(X, labels, noise, 2, metric, p, w) as part:
        return place_of(X).put(part.spread(_exact_silhouettes(part)))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float = 2,
    w: Any = None,
    noise: str = "exclude",
) -> float:
    """The mean of `silhouette_samples`. Skewed noise scores high too: see `choose_k`."""
    with partition(X, labels, noise, 2, metric, p, w) as part:
        return float(part.rows.xp.mean(_exact_silhouettes(part)))


class ClusterDistances(NamedTuple):
    """NumPy arrays, in the order of `clusters`."""

    clusters: HostArray
    intra: HostArray  # the mean distance between two rows of a cluster; 0 for a single row
    inter: (
        HostArray  # (k, k): the mean distance from one's rows to another's, `intra` on the diagonal
    )
    diameter: HostArray  # the greatest distance within a cluster
    separation: HostArray  # the least distance from a cluster to any other


def _extents(part: Partition) -> tuple[HostArray, HostArray]:
    members = members_by_label(to_host(part.codes))
    diameters = np.array(
        [diameter(part.rows.subset(rows)) if len(rows) > 1 else 0.0 for rows in members]
    )
    labels = part.rows.xp.astype(part.codes, part.rows.xp.int64)
    if len(members) == 1:
        return diameters, np.full(1, math.inf)
    near = Proximity(part.rows, by_radius=False)
    return diameters, to_host(near.separations(labels, len(members)))


def cluster_distances(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float = 2,
    w: Any = None,
    noise: str = "exclude",
) -> ClusterDistances:
    """The distances within and between the clusters: their cohesion and their separation.

    Examples
    --------
    >>> found = cluster_distances([[0], [2], [9], [13]], ["a", "a", "b", "b"])
    >>> found.intra, float(found.inter[0, 1]), found.separation
    (array([2., 4.]), 10.0, array([7., 7.]))
    """
    with partition(X, labels, noise, 1, metric, p, w) as part:
        k, codes = len(part.sizes), to_host(part.codes)
        check_result_fits(
            HOST, 24 * k * k, f"A table of {k:,} x {k:,} distances", "dunn_index needs none."
        )
        totals = np.zeros((k, k))
        for block, sums in Swaps(part.rows).group_distance_sums(part.codes, k):
            np.add.at(totals, codes[block], to_host(sums).T)
        inter = totals / np.maximum(np.outer(part.sizes, part.sizes) - np.diag(part.sizes), 1)
        return ClusterDistances(part.clusters, inter.diagonal().copy(), inter, *_extents(part))


class Dunn(NamedTuple):
    value: float
    well_separated: bool  # every row is nearer to all of its own cluster than any two clusters are

    def __float__(self) -> float:
        return self.value


def dunn_index(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float = 2,
    w: Any = None,
    noise: str = "exclude",
) -> Dunn:
    """The least distance between two clusters over the greatest within one (Dunn 1973).

    Higher is better, and over 1 the clusters are well separated. One outlier can ruin it.

    Examples
    --------
    >>> dunn_index([[0], [2], [9], [13]], [0, 0, 1, 1])
    Dunn(value=1.75, well_separated=True)
    """
    with partition(X, labels, noise, 2, metric, p, w) as part:
        diameters, separations = _extents(part)
    widest, closest = float(diameters.max()), float(separations.min())
    return Dunn(closest / widest if widest else math.inf if closest else 0.0, closest > widest)
