"""The estimator behind each ``--method``."""

from typing import Any

import numpy as np

from covey import cluster
from covey._backend.arrays import HostArray
from covey._frames import take_rows
from covey.cli.options import Clustering, Resources
from covey.kernels import knn
from covey.tree import ConceptualClustering

MEDOIDS = {"pam": "fasterpam", "classic-pam": "pam", "alternate": "alternate", "clara": "clara"}
MEANS = ("kmeans", "minibatch")
EUCLIDEAN = ("fuzzy", "ward", "centroid", "median", "bisecting", "merged", "conceptual")
STREAMING = ("kmeans", "minibatch", "fuzzy", "clara")
WITHOUT_K = ("dbscan", "graph")
# Column differences that the default number of starts may take together: a few seconds.
_WORK_FOR_STARTS = 3e10


def estimator(method: str, k: int, options: Clustering, resources: Resources, X: Any) -> Any:
    (rows, columns), metric = X.shape, options.metric
    device = resources.device
    seeded: dict[str, Any] = {"random_state": resources.seed, "device": device}
    work = (columns + 16) * rows * (30 * k if method == "kmeans" else 3 * rows)
    starts = options.starts or max(1, min(10, int(_WORK_FOR_STARTS / work)))
    match method:
        case "kmeans":
            init = "k-means++" if k <= 100 else "k-means||"
            return cluster.KMeans(k, init=init, n_init=starts, metric=metric, **seeded)
        case "minibatch":
            return cluster.MiniBatchKMeans(k, n_init=options.starts or 3, metric=metric, **seeded)
        case "pam" | "classic-pam" | "alternate" | "clara":
            starts = {"classic-pam": 1, "clara": options.starts or 5}.get(method, starts)
            return cluster.KMedoids(k, metric, MEDOIDS[method], starts, **seeded)
        case "fuzzy":
            return cluster.FuzzyCMeans(k, **seeded)
        case "dbscan":
            eps = _radius(X, options, resources.seed) if options.eps is None else options.eps
            return cluster.DBSCAN(eps, options.min_samples, metric=metric, device=device)
        case "graph":
            size = options.min_samples
            return cluster.GraphClustering(
                n_neighbors=size, min_cluster_size=size, metric=metric, device=device
            )
        case "diana" | "bisecting":
            return cluster.DivisiveClustering(k, metric, method, **seeded)
        case "merged":
            return cluster.MergedKMeans(k, **seeded)
        case "conceptual":
            return ConceptualClustering(k, scale=options.standardize, device=device)
    return cluster.AgglomerativeClustering(k, metric, method, device=device)


def _radius(X: Any, options: Clustering, seed: int) -> float:
    """At which nine in ten of a sample of the rows are core."""
    count = X.shape[0]
    rows: HostArray = np.random.default_rng(seed).choice(count, min(count, 2000), replace=False)
    distances, _ = knn(
        take_rows(X, rows), X, min(options.min_samples, count), metric=options.metric
    )
    return float(np.quantile(distances[:, -1], 0.9, method="higher"))
