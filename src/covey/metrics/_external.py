"""Scores of a clustering against known classes. Labels may be of any type, and are counted on the
host.

All take ``noise``, for rows that `labels_pred` marks -1. By default they form one cluster, as in
scikit-learn; "exclude" leaves them out, and "singletons" makes each a cluster.
"""

from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, place_of
from covey._backend.labels import as_labels, encode_labels
from covey._backend.memory import check_result_fits
from covey._backend.parameters import check_choice
from covey.metrics._partition import encode_clusters


class _Cells(NamedTuple):
    """The cells of the contingency table that are not empty."""

    classes: HostArray
    clusters: HostArray
    counts: HostArray
    shape: tuple[int, int]

    @property
    def margins(self) -> tuple[HostArray, HostArray]:
        """The sizes of the classes and of the clusters."""
        sizes = (np.bincount(codes, self.counts).astype(np.int64) for codes in self[:2])
        return next(sizes), next(sizes)


def _cells(labels_true: Any, labels_pred: Any, noise: str) -> _Cells:
    class_names, classes = encode_labels(as_labels(labels_true), "labels_true")
    predicted = as_labels(labels_pred)
    names, kept, clusters = encode_clusters(predicted, "labels_pred", noise)
    if len(classes) != len(predicted):
        raise ValueError(
            f"labels_true has {len(classes)} labels and labels_pred has {len(predicted)}: pass one "
            "of each for every row."
        )
    if len(kept) == 0:
        raise ValueError("There are no rows to score: none were given, or all are noise.")
    cells, counts = np.unique(classes[kept] * len(names) + clusters, return_counts=True)
    return _Cells(cells // len(names), cells % len(names), counts, (len(class_names), len(names)))


def contingency_matrix(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> Array:
    """How many rows of each class (down) fell in each cluster (across), both in sorted order.

    Examples
    --------
    >>> contingency_matrix(["cat", "cat", "dog"], [0, 1, 1])
    array([[1, 1],
           [0, 1]])
    """
    cells = _cells(labels_true, labels_pred, noise)
    shape = cells.shape
    what = "A table of {:,} classes by {:,} clusters".format(*shape)
    check_result_fits(HOST, 8 * shape[0] * shape[1], what, "The scores here need no such table.")
    table = np.zeros(shape, np.int64)
    table[cells.classes, cells.clusters] = cells.counts
    return place_of(labels_pred).put(table)


def purity_score(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """The share of rows that are of their cluster's most common class. It rises with more clusters.

    Examples
    --------
    >>> purity_score(["a", "a", "b", "b"], [0, 0, 0, 1])
    0.75
    """
    cells = _cells(labels_true, labels_pred, noise)
    most = np.zeros(cells.clusters.max() + 1, np.int64)
    np.maximum.at(most, cells.clusters, cells.counts)
    return float(most.sum() / cells.counts.sum())


def _entropy(counts: HostArray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-np.sum(shares * np.log2(shares)))


def _conditional_entropy(cells: _Cells) -> float:
    sizes = cells.margins[1][cells.clusters]
    return float(np.sum(cells.counts * np.log2(sizes / cells.counts)) / cells.counts.sum())


def cluster_entropy(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """The entropy of the classes within a cluster, in bits, averaged by size. 0 is best.

    Examples
    --------
    >>> cluster_entropy(["a", "b", "c", "c"], [0, 0, 1, 1])
    0.5
    """
    return _conditional_entropy(_cells(labels_true, labels_pred, noise))


def normalized_mutual_info_score(
    labels_true: Any,
    labels_pred: Any,
    *,
    average_method: str = "arithmetic",
    noise: str = "cluster",
) -> float:
    """The mutual information over a mean of the two entropies, from 0 to 1.

    `average_method` is "arithmetic", "geometric", "min" or "max".
    """
    check_choice(average_method, "average_method", ("arithmetic", "geometric", "min", "max"))
    cells = _cells(labels_true, labels_pred, noise)
    a, b = map(_entropy, cells.margins)
    if a == 0 or b == 0:
        return float(a == b)
    mean = {
        "arithmetic": (a + b) / 2,
        "geometric": (a * b) ** 0.5,
        "min": min(a, b),
        "max": max(a, b),
    }
    return min(1.0, max(0.0, (a - _conditional_entropy(cells)) / mean[average_method]))


def _pairs(labels_true: Any, labels_pred: Any, noise: str) -> tuple[int, int, int, int]:
    """The pairs of rows that share a class and a cluster; a class; a cluster; and all pairs."""
    cells = _cells(labels_true, labels_pred, noise)
    sizes = cells.counts, *cells.margins, cells.counts.sum(keepdims=True)
    both, by_class, by_cluster, total = (int(np.sum(n * (n - 1) // 2)) for n in sizes)
    return both, by_class, by_cluster, total


def rand_score(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """The share of pairs of rows on which the two agree: together in both, or apart in both."""
    both, by_class, by_cluster, total = _pairs(labels_true, labels_pred, noise)
    return (total + 2 * both - by_class - by_cluster) / total if total else 1.0


def adjusted_rand_score(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """The Rand index corrected for chance (Hubert and Arabie 1985): 1 is perfect, 0 chance."""
    both, by_class, by_cluster, total = _pairs(labels_true, labels_pred, noise)
    chance = 2 * by_class * by_cluster
    most = total * (by_class + by_cluster) - chance
    return (2 * total * both - chance) / most if most else 1.0


def jaccard_index(labels_true: Any, labels_pred: Any, *, noise: str = "cluster") -> float:
    """Of the pairs of rows that are together in either, the share that are together in both.

    Examples
    --------
    >>> jaccard_index([0, 0, 1, 1], [0, 0, 0, 1])
    0.25
    """
    both, by_class, by_cluster, _ = _pairs(labels_true, labels_pred, noise)
    either = by_class + by_cluster - both
    return both / either if either else 1.0
