"""Agglomerative clustering: which method builds the dendrogram for which linkage."""

import dataclasses
import math
from typing import Any

import numpy as np

from covey._backend.arrays import Array, HostArray, place_of, to_host
from covey._backend.operations import sample_median
from covey._backend.parameters import check_choice
from covey._backend.validation import as_floats
from covey.cluster._centroid import (
    ON_CENTROIDS,
    SIDES_ALIKE,
    merge_by_matrix,
    merge_closest,
    worth_a_matrix,
)
from covey.cluster._dendrogram import Merges, merges_within
from covey.cluster._reciprocal import (
    WardClusters,
    check_matrix_fits,
    matrix_clusters,
    merge_reciprocals,
    worth_rounds,
)
from covey.kernels import Proximity, Rows, checked_rows, first_copies, symmetric

LINKAGES = ("single", "complete", "average", "weighted", "ward", "centroid", "median")
# Up to so many, single merges in compiled code are quicker than rounds.
_ROWS_FOR_ROUNDS = 1000


def linkage(
    X: Any, method: str = "single", metric: str = "euclidean", *, p: float = 2, w: Any = None
) -> Array:
    """Merge the two nearest clusters again and again, starting from single rows.

    Parameters
    ----------
    X : array of shape (n, d)
        Or the square matrix with ``metric="precomputed"``, or SciPy's condensed form of it.
    method : {"single", "complete", "average", "weighted", "ward", "centroid", "median"}
        As SciPy defines them. The last three are Euclidean, and take rows rather than distances.
        Complete, average and weighted linkage need up to an n x n float64 matrix, and refuse at
        once if it does not fit; the others need memory linear in n.
    metric, p, w
        As for `covey.kernels.pairwise_distances`.

    Returns
    -------
    float64 array of shape (n - 1, 4)
        The dendrogram in SciPy's format.

    Examples
    --------
    >>> linkage([[0], [1], [5]], "average")
    array([[0. , 1. , 1. , 2. ],
           [2. , 3. , 4.5, 3. ]])
    """
    home = place_of(X)
    if getattr(X, "ndim", None) == 1 and metric != "gower":
        X, metric = home.put(_square(to_host(as_floats(X, "X")))), "precomputed"
    with checked_rows(X, metric, p, w) as rows:
        return home.put(agglomerate(rows, method))


def _square(condensed: HostArray) -> HostArray:
    from scipy.spatial.distance import squareform

    if math.comb((1 + math.isqrt(1 + 8 * len(condensed))) // 2, 2) != len(condensed):
        raise ValueError(
            f"A 1D X is read as condensed distances, but {len(condensed)} is not n (n - 1) / 2 for "
            "any n. If these are rows of one column, pass X.reshape(-1, 1)."
        )
    return squareform(condensed)


def agglomerate(rows: Rows, method: str, sizes: HostArray | None = None) -> HostArray:
    """The linkage matrix. A row may stand for a cluster of some size, at that cluster's mean."""
    check_choice(method, "The linkage", LINKAGES)
    if method in ON_CENTROIDS and rows.metric.name != "euclidean":
        raise ValueError(
            f"{method} linkage needs rows under the Euclidean metric, not {rows.metric.name}. Use "
            "single, complete, average or weighted linkage."
        )
    # Copies merge first under every linkage, and their ties would slow every method.
    firsts = first_copies(rows)
    (distinct,) = np.nonzero(firsts == np.arange(len(rows)))
    if len(distinct) == len(rows):
        return _merges(rows, method, np.ones(len(rows)) if sizes is None else sizes).matrix()
    first, second, heights = _merges(rows[distinct], method, np.bincount(firsts, sizes)[distinct])
    return Merges.join(
        merges_within(firsts), Merges(distinct[first], distinct[second], heights)
    ).matrix()


def _merges(rows: Rows, method: str, sizes: HostArray) -> Merges:
    if len(rows) == 1:
        return Merges.join()
    if method == "single":
        first, second, heights = map(to_host, Proximity(rows, by_radius=False).spanning_tree())
        return Merges(first, second, heights).by_height(first * len(rows) + second)
    by_size = method not in SIDES_ALIKE
    if method not in ON_CENTROIDS:
        if len(rows) <= _ROWS_FOR_ROUNDS:
            check_matrix_fits(rows, len(rows), method)
            return merge_by_matrix(symmetric(rows), sizes, method)
        return merge_reciprocals(matrix_clusters(symmetric(rows), method), sizes, by_size)

    xp, metric = rows.xp, rows.metric
    # Centroids of rows far from the origin would lose the digits that tell them apart.
    middle = rows.place.put(sample_median(rows.values), xp.float64)
    values = xp.astype(rows.values, xp.float64) - middle
    if metric.weights is not None:
        values *= rows.place.put(np.sqrt(metric.weights))
    centroids = Rows(values, dataclasses.replace(metric, name="sqeuclidean", weights=None))
    if method == "ward" and worth_rounds(len(rows), rows.columns) and not worth_a_matrix(centroids):
        merges = merge_reciprocals(WardClusters(centroids, sizes), sizes, by_size)
    else:
        merges = merge_closest(centroids, sizes, method)
    return merges._replace(heights=np.sqrt(merges.heights))
