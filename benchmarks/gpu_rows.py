"""The GPU rows: their data, covey's call, each peer's call, and how wrong answers are counted.

Peers get PyTorch tensors that share covey's memory, and are imported inside their functions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from workloads import blobs, dbscan, heights, load, noise, pam, silhouette

from covey._backend.arrays import place_of, to_host
from covey.kernels import assign, knn, pairwise_distances, swap_costs

_CHECKED_ROWS = 500


class Row(NamedTuple):
    data: Callable[[Callable[[int], int]], tuple]  # given how to scale a count of rows
    covey: Callable[..., Any]
    peers: dict[str, Callable[..., Any]]
    wrong: Callable[..., str] | None  # from an answer and the data, where float64 can say
    target_ms: float  # on an H100


def _float64_distances(queries, points, metric="euclidean"):
    """A line for each of some evenly spaced queries, by direct differences and none of covey."""
    xp, points = place_of(points).xp, points.astype("f8")
    for row in range(0, len(queries), max(1, len(queries) // _CHECKED_ROWS)):
        gaps = abs(points - queries[row].astype("f8"))
        yield row, gaps.sum(axis=1) if metric == "manhattan" else xp.sqrt((gaps * gaps).sum(axis=1))


def wrong_neighbors(found, queries, points, _k=1):
    """Neighbours that are farther than the true one of their rank."""
    place, found = place_of(points), to_host(found).reshape(len(queries), -1)
    wrong = [
        to_host(line[place.put(found[row])] > place.xp.sort(line)[: found.shape[1]])
        for row, line in _float64_distances(queries, points)
    ]
    return f"{np.sum(wrong)} of {np.size(wrong):,}"


def wrong_labels(found, X, k):
    return wrong_neighbors(found, X, X[:k])


def wrong_distances(found, X, metric):
    wrong = [
        np.abs(to_host(found[row]) - to_host(line)) > 1e-5 * to_host(line)
        for row, line in _float64_distances(X, X, metric)
    ]
    return f"{np.sum(wrong)} of {np.size(wrong):,}"


def wrong_after_lloyd(found, X, _k):
    centers, labels = found
    return wrong_neighbors(labels, X, place_of(X).put(centers).reshape(-1, X.shape[1]))


def lloyd(X, k):
    model = load("covey.cluster.KMeans")(k, init=X[:k], max_iter=20, tol=0).fit(X)
    return model.cluster_centers_, model.labels_


def flash_lloyd(X, k, steps=20):
    """Its labels may be for the centres before their last move, which then count as wrong."""
    labels, centers, _ = load("flashlib.flash_kmeans")(
        X, k, max_iters=steps, init_centroids=X[:k].clone()
    )
    return centers, labels


def torch_neighbors(queries, points, k):
    parts = [
        load("torch.cdist")(some, points).topk(k, largest=False)[1] for some in queries.split(1024)
    ]
    return load("torch.cat")(parts)


def _keops_squares(X, Y):
    lazy = load("pykeops.torch.LazyTensor")
    return ((lazy(X[:, None, :]) - lazy(Y[None, :, :])) ** 2).sum(-1)


def keops_sums(X):
    torch = __import__("torch")
    groups = torch.eye(10, device=X.device)[torch.arange(len(X), device=X.device) % 10]
    return _keops_squares(X, X).sqrt() @ groups


ASSIGN = {
    "torch": lambda X, k: load("torch.cdist")(X, X[:k]).argmin(1),
    "pykeops": lambda X, k: _keops_squares(X, X[:k]).argmin(dim=1),
    "flashlib": lambda X, k: load("flashlib.flash_knn")(X, X[:k], 1, return_distances=False),
}
SEARCH = {
    "torch": torch_neighbors,
    "pykeops": lambda queries, points, k: _keops_squares(queries, points).argKmin(k, dim=1),
    "flashlib": lambda *given: load("flashlib.flash_knn")(*given, return_distances=False),
}
DENSITY = {"flashlib": lambda X, eps: load("flashlib.flash_dbscan")(X, eps, 10)}


def clustered(n, d, *rest):
    return lambda scaled: (blobs(scaled(n), d, centers=256), *rest)


def kmeans_row(d, k, target):
    def data(scaled):
        return blobs(scaled(10**6), d, centers=256), min(k, scaled(10**6) // 8)

    return Row(data, lloyd, {"flashlib": flash_lloyd}, wrong_after_lloyd, target)


def search_row(m, n, d, k, target):
    def data(scaled):
        X = noise(scaled(n) + scaled(m), d)
        return X[: scaled(m)], X[-scaled(n) :] if m < n else X[: scaled(m)], k

    peers = {name: run for name, run in SEARCH.items() if m < n or name != "torch"}
    return Row(data, lambda *given: knn(*given)[1], peers, wrong_neighbors, target)


def pairwise_row(metric):
    peers = {"torch": lambda X, _: load("torch.cdist")(X, X, 1 if metric == "manhattan" else 2)}
    return Row(
        clustered(51_200, 16, metric),
        lambda X, m: pairwise_distances(X, metric=m),
        peers,
        wrong_distances,
        6,
    )


def dbscan_row(n, d, eps, target):
    def data(scaled):
        options = {"centers": 50, "center_box": (-30, 30), "random_state": 0}
        return load("sklearn.datasets.make_blobs")(scaled(n), d, **options)[0].astype("f4"), eps

    return Row(data, partial(dbscan, "covey.cluster.DBSCAN"), DENSITY, None, target)


def linkage_row(n, method, target):
    return Row(
        clustered(n, 32, method), partial(heights, "covey.cluster.linkage"), {}, None, target
    )


ROWS = {
    "assign": Row(
        clustered(10**6, 128, 1024), lambda X, k: assign(X, X[:k])[1], ASSIGN, wrong_labels, 1.1
    ),
    "kmeans": kmeans_row(128, 1024, 15),
    "kmeans-many": kmeans_row(128, 8192, 100),
    "kmeans-narrow": kmeans_row(16, 128, 2.6),
    "knn": search_row(10_240, 2**20, 128, 10, 10),
    "knn-100": search_row(10_240, 2**20, 128, 100, 20),
    "knn-narrow": search_row(10**6, 10**6, 3, 10, 50),
    "pairwise-l2": pairwise_row("euclidean"),
    "pairwise-l1": pairwise_row("manhattan"),
    "silhouette": Row(
        clustered(51_200, 16),
        partial(silhouette, "covey.metrics.silhouette_score"),
        {"pykeops": keops_sums},
        None,
        3.8,
    ),
    "swap-costs": Row(clustered(51_200, 16), lambda X: swap_costs(X, range(50)), {}, None, 5),
    "pam": Row(clustered(51_200, 16, 50), pam, {}, None, 250),
    "pam-million": Row(clustered(10**6, 16, 50), pam, {}, None, 30_000),
    "dbscan-narrow": dbscan_row(10**6, 2, 0.03, 2.5),
    "dbscan-wide": dbscan_row(200_000, 16, 3.2, 20),
    "ward": linkage_row(100_000, "ward", 100),
    "single": linkage_row(100_000, "single", 100),
    "average": linkage_row(30_000, "average", 400),
}
