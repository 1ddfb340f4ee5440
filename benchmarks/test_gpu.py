"""covey on a GPU, with the data already there, beside its own CPU path and PyTorch if installed."""

import importlib.util

import pytest
from measure import timed
from workloads import blobs, kmeans, largest_gap, noise, pam, same_share, split, total_ratio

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
