"""Euclidean scores from the clusters' means, in time linear in the rows. For ``noise``, see
``_pairs.py``."""

import math
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import Array, HostArray, blocks, place_of, to_host
from covey._backend.memory import rows_within_budget
from covey.kernels import (
    Rows,
    Screened,
    distance_matrix,
    distances_to,
    group_means,
    neighbors,
)
from covey.metrics._pairs import silhouettes
from covey.metrics._partition import Partition, partition


def _means(part: Partition) -> tuple[Rows, Array]:
    """The clusters' means, and each row's distance to its own."""
    rows = part.rows
    centers = Rows(group_means(rows, part.codes, len(part.sizes)), rows.metric)
    return centers, distances_to(rows, centers, part.codes)


class SumsOfSquares(NamedTuple):
    within: float  # the SSE
    between: float
    total: float
    per_cluster: HostArray  # the parts of `within`, in the order of the sorted labels


def _sums_of_squares(part: Partition) -> SumsOfSquares:
    centers, distances = _means(part)
    per_cluster = np.bincount(to_host(part.codes), to_host(distances) ** 2)
    offsets = to_host(centers.values - centers.values[0, :])
    offsets = offsets - np.average(offsets, 0, part.sizes)
    within, between = float(per_cluster.sum()), float(np.sum(part.sizes[:, None] * offsets**2))
    return SumsOfSquares(within, between, within + between, per_cluster)


def sums_of_squares(X: Any, labels: Any, *, noise: str = "exclude") -> SumsOfSquares:
    """The scatter within the clusters (SSE), that between their means, and the two together.

    Examples
    --------
    >>> sums_of_squares([[1], [2], [4], [5]], [0, 0, 1, 1])[:3]
    (1.0, 9.0, 10.0)
    """
    with partition(X, labels, noise, 1) as part:
        return _sums_of_squares(part)


def calinski_harabasz_score(X: Any, labels: Any, *, noise: str = "exclude") -> float:
    """The scatter between the clusters over that within, each per degree of freedom.

    Higher is better. Distinct clusters with no scatter within score infinity.
    """
    with partition(X, labels, noise, 2) as part:
        (within, between, _, _), n, k = _sums_of_squares(part), len(part.rows), len(part.sizes)
    if n == k:
        raise ValueError(
            "Every row is a cluster of its own, so there is no scatter to compare with."
        )
    return between * (n - k) / (within * (k - 1)) if within else math.inf if between else 0.0


def davies_bouldin_score(X: Any, labels: Any, *, noise: str = "exclude") -> float:
    """For each cluster, the worst ratio of two clusters' mean radii to the distance between their
    means; averaged. Lower is better. Clusters that share a mean score infinity."""
    with partition(X, labels, noise, 2) as part:
        centers, distances = _means(part)
        place = part.rows.place
        xp = part.rows.xp
        k = len(part.sizes)
        radii = place.put(np.bincount(to_host(part.codes), to_host(distances)) / part.sizes)
        worst = []
        for block in blocks(k, rows_within_budget(place, 48 * k, k)):
            apart = distance_matrix(centers[block], centers, xp.float64)
            ratios = (radii[block][:, None] + radii) / xp.where(apart > 0, apart, 1.0)
            itself = place.arange(block.start, block.stop)[:, None] == place.arange(k)
            worst.append(
                xp.max(xp.where(itself, 0.0, xp.where(apart > 0, ratios, math.inf)), axis=1)
            )
        return float(xp.mean(xp.concat(worst)))


def _prototype_silhouettes(part: Partition) -> Array:
    (centers, own), xp = _means(part), part.rows.xp
    distances, nearest = neighbors(part.rows, Screened(centers), 2, xp.float64, once=True)
    other = xp.where(
        nearest[:, 0] == xp.astype(part.codes, xp.int64), distances[:, 1], distances[:, 0]
    )
    return silhouettes(own, other, part)


def prototype_silhouette_samples(X: Any, labels: Any, *, noise: str = "exclude") -> Array:
    """`silhouette_samples`, with the distance to each cluster's mean in place of the mean distance
    to its rows. It is far quicker, usually higher, and suits only round clusters.

    Examples
    --------
    >>> prototype_silhouette_samples([[0], [2], [9], [13]], [0, 0, 1, 1]).round(2)
    array([0.91, 0.89, 0.75, 0.83])
    """
    with partition(X, labels, noise, 2) as part:
        return place_of(X).put(part.spread(_prototype_silhouettes(part)))


def prototype_silhouette_score(X: Any, labels: Any, *, noise: str = "exclude") -> float:
    """The mean of `prototype_silhouette_samples`."""
    with partition(X, labels, noise, 2) as part:
        return float(part.rows.xp.mean(_prototype_silhouettes(part)))
