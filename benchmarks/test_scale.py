"""Files beyond a process's memory, and Dask beside dask-ml. The files take 6 GB of disk."""

import functools
import os
import sys

import pytest
import scale
from measure import in_a_fresh_process, timed
from workloads import blobs, same_share

ROWS, COLUMNS, CAP = 2_000_000, 32, 600_000_000
KMEANS = next(iter(scale.FILE_JOBS))
pytestmark = pytest.mark.filterwarnings("ignore")


on_file = functools.partial(in_a_fresh_process, scale.on_file)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    paths = {s: [folder / f"{times}{s}" for times in (1, 10)] for s in (".npy", ".parquet")}
    for pair in paths.values():
        for path in pair:
            scale.write_blobs(path, ROWS * int(path.stem), COLUMNS)
    os.sync()  # or the disk would still be busy during the first timings
    yield paths
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    ("job", "suffix"), [*((job, ".npy") for job in scale.FILE_JOBS), (KMEANS, ".parquet")]
)
def test_a_file_beyond_the_memory_cap(benchmark, record, files, job, suffix):
    small, large = files[suffix]
    assert large.stat().st_size > 4 * CAP
    found = [
        on_file(job, small, CAP),
        benchmark.pedantic(on_file, (job, large, CAP)),
    ]
    assert found[1][2] == on_file(job, files[".npy"][1], None)[2]
    figures = {"Job": job, "File": suffix}
    for times, (seconds, peak, _) in zip((1, 10), found, strict=True):
        figures[f"{ROWS * times // 10**6}M rows"] = (
            f"{seconds * 1e9 / ROWS / times:,.0f} ns a row, {peak / 1e6:.0f} MB"
        )
    record("Files larger than memory", figures)


@pytest.mark.parametrize(("rows", "columns", "k"), [(2_000_000, 16, 64), (400_000, 128, 256)])
def test_dask_beside_dask_ml(benchmark, record, rows, columns, k):
    pytest.importorskip("dask_ml")
    import dask.array as da

    X, seconds = blobs(rows, columns), []
    with scale.two_workers():
        spread = da.from_array(X, (rows // 8, columns)).persist()
        ours, theirs = (scale.dask_kmeans(name, spread, X[:k]) for name in ("covey", "dask_ml"))

        def time_peer():
            seconds.append(timed(scale.dask_kmeans, "dask_ml", spread, X[:k])[0])

        benchmark.pedantic(
            lambda: scale.dask_kmeans("covey", spread, X[:k]), setup=time_peer, rounds=2
        )
    best = benchmark.stats["min"]
    figures = {
        "Blobs": f"{rows:,} x {columns}, k={k}",
        "covey, s": f"{best:.2f}",
        "dask-ml, s": f"{min(seconds):.2f}",
    }
    record(
        "Dask",
        figures | {"Ratio": f"{min(seconds) / best:.1f}x", "Agreement": same_share(ours, theirs)},
    )
