"""The work that ``covey bench`` times, and the process that times it."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import covey
from covey._backend.arrays import HOST, Array, to_host
from covey._backend.devices import gpu_place
from covey._backend.memory import peak_bytes

PEER = "scikit-learn"
_SAMPLE = 10_000


class Task(NamedTuple):
    about: str
    module: str
    work: Callable[[Any, Array, int], Array]
    has_peer: bool = True


def _kmeans(module: Any, X: Array, k: int) -> Array:
    return module.KMeans(k, init=X[:k], n_init=1, max_iter=20, tol=0).fit(X).labels_


def _knn(module: Any, X: Array, k: int) -> Array:
    return module.NearestNeighbors(n_neighbors=k).fit(X).kneighbors(X[:_SAMPLE])[0]


def _silhouette(module: Any, X: Array, k: int) -> Array:
    return module.silhouette_samples(X[:_SAMPLE], np.arange(min(len(X), _SAMPLE)) % k)


def _pam(module: Any, X: Array, k: int) -> Array:
    return module.KMedoids(k, random_state=0).fit(X[:_SAMPLE]).labels_


TASKS = {
    "kmeans": Task("20 iterations from the same centres", "cluster", _kmeans),
    "knn": Task(f"the neighbours of up to {_SAMPLE:,} rows among all", "neighbors", _knn),
    "silhouette": Task(f"of up to {_SAMPLE:,} rows", "metrics", _silhouette),
    "pam": Task(f"on up to {_SAMPLE:,} rows; {PEER} has none", "cluster", _pam, False),
}


def _measure(folder: str, name: str, contender: str, k: int) -> dict[str, Any]:
    task, rows = TASKS[name], np.load(Path(folder) / "rows.npy")
    module = importlib.import_module(f"{'sklearn' if contender == PEER else 'covey'}.{task.module}")
    place = gpu_place() if contender == "cuda" else HOST

    def timed(work: Callable[[], Any]) -> tuple[float, Any]:
        start, result = time.perf_counter(), work()
        if place.is_cuda:
            place.device.synchronize()
        return time.perf_counter() - start, result

    sending, X = timed(lambda: place.put(rows))
    cold, answer = timed(lambda: task.work(module, X, k))
    warm = min(timed(lambda: task.work(module, X, k))[0] for _ in range(3 if cold < 5 else 1))
    fetching, answer = timed(lambda: to_host(answer))
    np.save(Path(folder) / "answer.npy", answer)
    return {
        "cold_seconds": cold,
        "warm_seconds": warm,
        "transfer_seconds": sending + fetching if place.is_cuda else None,
        "peak_mb": round(peak_bytes(HOST) / 1e6),
        "gpu_mb": round(peak_bytes(place) / 1e6) if place.is_cuda else None,
    }


if __name__ == "__main__":
    *request, threads, memory = json.loads(sys.argv[1])
    importlib.import_module("sklearn")  # so that the limit reaches its threads
    with covey.config(threads=threads, memory=memory), threadpool_limits(threads):
        print(json.dumps(_measure(*request)))
