"""covey on a GPU, with the data already there, beside its own CPU path and PyTorch if installed."""

import importlib.util
from functools import partial

import pytest
from measure import timed
from sklearn.datasets import make_blobs
from workloads import (
    blobs,
    dbscan,
    heights,
    kmeans,
    largest_gap,
    noise,
    pam,
    same_clusters,
    same_share,
    silhouette,
    split,
    total_ratio,
)

from covey._backend.arrays import to_host
from covey._backend.devices import describe_gpu, gpu_place, why_no_gpu
from covey.kernels import assign, knn, pairwise_distances, swap_costs

pytestmark = pytest.mark.skipif(bool(why_no_gpu()), reason=why_no_gpu() or "")


def labels(X, k):
    return assign(X, X[:k])[1]


def lloyd(X, k):
    return kmeans("covey.cluster.KMeans", X, k)


def neighbors(queries, points, k):
    return knn(queries, points, k)[1]


def torch_neighbors(queries, points, k):
    import torch

    return [torch.cdist(some, points).topk(k, largest=False) for some in queries.split(1024)]


def torch_labels(X, k):
    import torch

    return torch.cdist(X, X[:k]).argmin(1)


def wide(k):
    return lambda: (blobs(1_000_000, 128, centers=256), k)


def search(k):
    return lambda: (*split(noise(10_240 + 2**20, 128), 10_240), k)


def medium(*rest):
    return lambda: (blobs(51_200, 16, centers=256), *rest)


def spread(n, d, eps):
    options = {"centers": 50, "center_box": (-30, 30), "random_state": 0}
    return lambda: (make_blobs(n, d, **options)[0].astype("f4"), eps)


def linkage_row(n, method, target):
    run = partial(heights, "covey.cluster.linkage")
    return lambda: (blobs(n, 32, centers=256), method), run, None, largest_gap, target


# name: data, covey's call, PyTorch's, comparison with the CPU, target in ms on an H100
ROWS = {
    "assign": (wide(1024), labels, torch_labels, same_share, 1.1),
    "kmeans": (wide(1024), lloyd, None, same_share, 15),
    "kmeans-many": (wide(8192), lloyd, None, same_share, 100),
    "kmeans-narrow": (lambda: (blobs(10**6, 16, centers=256), 128), lloyd, None, same_share, 2.6),
    "knn": (search(10), neighbors, torch_neighbors, same_share, 10),
    "knn-100": (search(100), neighbors, torch_neighbors, same_share, 20),
    "pairwise": (medium(), lambda X: pairwise_distances(X)[:1, 1:], None, largest_gap, 6),
    "swap-costs": (medium(), lambda X: swap_costs(X, range(50))[:, 50:], None, largest_gap, 5),
    "pam": (medium(50), pam, None, total_ratio, 250),
    "knn-narrow": (lambda: (noise(10**6, 3), None, 10), neighbors, None, same_share, 50),
    "silhouette": (
        medium(),
        partial(silhouette, "covey.metrics.silhouette_score"),
        None,
        largest_gap,
        3.8,
    ),
    "dbscan-narrow": (
        spread(10**6, 2, 0.03),
        partial(dbscan, "covey.cluster.DBSCAN"),
        None,
        same_clusters,
        2.5,
    ),
    "dbscan-wide": (
        spread(200_000, 16, 3.2),
        partial(dbscan, "covey.cluster.DBSCAN"),
        None,
        same_clusters,
        20,
    ),
    "ward": linkage_row(100_000, "ward", 100),
    "single": linkage_row(100_000, "single", 100),
    "average": linkage_row(30_000, "average", 400),
}


@pytest.mark.parametrize("name", ROWS)
def test_on_the_gpu(benchmark, record, name):
    import cupy

    make, run, torch_run, compare, target = ROWS[name]
    host = make()
    data = [gpu_place().put(item) if hasattr(item, "shape") else item for item in host]

    def finished(function, arguments):
        result = function(*arguments)
        cupy.cuda.Device().synchronize()
        return result

    result = benchmark.pedantic(finished, (run, data), rounds=7, warmup_rounds=1)
    torch_ms = "-"
    if torch_run and importlib.util.find_spec("torch"):
        import torch

        tensors = [torch.from_dlpack(item) if hasattr(item, "shape") else item for item in data]
        torch_ms = f"{1e3 * min(timed(finished, torch_run, tensors)[0] for _ in range(3)):.1f}"
    figures = {
        "Row": name,
        "covey, ms": f"{1e3 * benchmark.stats['median']:.1f}",
        "Target, ms": target,
        "PyTorch, ms": torch_ms,
        "Agreement with the CPU": compare(run(*host), to_host(result)),
        "Pool, MB": round(cupy.get_default_memory_pool().total_bytes() / 1e6),
    }
    cupy.get_default_memory_pool().free_all_blocks()
    record(f"GPU: {describe_gpu()}", figures)
