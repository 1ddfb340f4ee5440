"""Rows that are spread over processes, or too many for memory."""

import resource
import threading
import time
from contextlib import contextmanager

import numpy as np
from workloads import blobs, load


@contextmanager
def two_workers():
    options = {"host": "127.0.0.1", "dashboard_address": None}
    cluster = load("dask.distributed.LocalCluster")(n_workers=2, threads_per_worker=1, **options)
    with cluster, load("dask.distributed.Client")(cluster) as client:
        yield client


def dask_kmeans(library, X, start):
    model = load(f"{library}.cluster.KMeans")(len(start), init=start, max_iter=20, tol=0)
    return model.fit(X).labels_.compute()


def write_blobs(path, rows, columns):
    """A .npy or Parquet file, a million rows at a time."""
    base = blobs(min(rows, 1_000_000), columns)
    parts = (base[: rows - start] + np.float32(start * 1e-9) for start in range(0, rows, len(base)))
    if path.suffix == ".npy":
        with path.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)}
            np.lib.format.write_array_header_1_0(file, header)
            for part in parts:
                part.tofile(file)
        return
    names = [f"c{i}" for i in range(columns)]
    tables = (load("pyarrow.table")(list(part.T), names) for part in parts)
    first = next(tables)
    with load("pyarrow.parquet.ParquetWriter")(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def private_bytes():
    with open("/proc/self/status") as status:
        return 1024 * int(status.read().split("RssAnon:")[1].split()[0])


def on_file(job, path, cap):
    """In a fresh process that may hold `cap` bytes: seconds, peak private memory and a digest of
    the result. Without a cap, the file is loaded."""
    import hashlib

    import covey

    run, peak = FILE_JOBS[job], [0]
    run(covey, blobs(300_000, covey.scan(path).shape[1]))  # compiles

    def watch():
        while True:
            peak[0] = max(peak[0], private_bytes())
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    start = time.perf_counter()
    with covey.config(memory="100MB" if cap else None):
        result = run(covey, path if cap else np.array(covey.scan(path)))
    seconds = time.perf_counter() - start
    return seconds, peak[0], hashlib.sha256(np.ascontiguousarray(result)).hexdigest()


def _regression(covey, X):
    target = (X if isinstance(X, np.ndarray) else np.asarray(covey.scan(X)))[:, 0]
    return covey.linear.LinearRegression().fit(X, target).coef_


FILE_JOBS = {
    "`KMeans`, k=64, 5 iterations": lambda covey, X: (
        covey.cluster.KMeans(64, max_iter=5, tol=0, random_state=0).fit(X).labels_
    ),
    "`FuzzyCMeans`, k=4, 2 iterations": lambda covey, X: (
        covey.cluster.FuzzyCMeans(4, max_iter=2, tol=0, random_state=0).fit(X).labels_
    ),
    "CLARA, k=20": lambda covey, X: (
        covey.cluster.KMedoids(20, method="clara", random_state=0).fit(X).labels_
    ),
    "kNN of 1,000 rows": lambda covey, X: (
        covey.neighbors.NearestNeighbors(10).fit(X).kneighbors(blobs(1000, 32))[1]
    ),
    "`LinearRegression`": _regression,
    "`ClusterOutliers.outlier_score`": lambda covey, X: (
        covey.outliers.ClusterOutliers(random_state=0).fit(blobs(9000, 32)).outlier_score(X)
    ),
}
