"""Imports, threads, processes and the compiled-code cache."""

import doctest
import importlib
import multiprocessing
import os
import pkgutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import covey
from covey._backend.settings import settings
from covey._backend.threads import parallel_map, thread_count
from covey.cluster import KMeans
from covey.kernels._cpu import cache, jit
from covey.neighbors import NearestNeighbors


def python(code, **environment):
    command, environment = [sys.executable, "-c", code], os.environ | environment
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def test_importing_covey_and_its_command_loads_nothing_heavy():
    heavy = "{'numpy', 'numba', 'sklearn', 'scipy', 'triton', 'pyarrow'}"
    with python(f"import sys, covey.cli; print({heavy} & set(sys.modules))") as process:
        assert process.stdout.read() == "set()\n"


def test_scipy_s_blas_is_held_to_one_thread_even_if_it_is_imported_late():
    code = """
import numpy, threadpoolctl
from covey._backend.threads import serial_blas
with serial_blas(): pass
import scipy.linalg
threadpoolctl.threadpool_limits(2)
with serial_blas(): print({each["num_threads"] for each in threadpoolctl.threadpool_info()})
"""
    with python(code) as process:
        assert process.stdout.read() == "{1}\n"


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(covey.__path__, "covey.")]
    modules = (importlib.import_module(n) for n in names if "_gpu" not in n and "__main__" not in n)
    failed, attempted = np.sum([doctest.testmod(module) for module in modules], axis=0)
    assert failed == 0
    assert attempted > 10


def test_config_nests_and_is_undone():
    with covey.config(memory="1.5 GiB", threads=3):
        with covey.config(memory="20MB"):
            assert (settings().memory, thread_count()) == (20_000_000, 3)
        assert settings().memory == 3 << 29
    assert settings().memory is None


def test_threads_default_to_the_limit_that_a_parent_process_set(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert thread_count() == 5


def test_every_worker_takes_part():
    meeting = threading.Barrier(4, timeout=60)
    assert sorted(parallel_map(lambda _: meeting.wait(), range(4), 4)) == [0, 1, 2, 3]


def test_an_error_in_any_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda task: 1 / task, range(-50, 50), 3)


def _fit():
    X = np.random.default_rng(0).normal(size=(30_000, 16))
    with covey.config(threads=2):
        return KMeans(30, init=X[:30], max_iter=3).fit(X).inertia_


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own():
    expected = _fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_fit).get(120) == expected


def test_one_model_serves_several_threads(rng):
    X = rng.normal(size=(20_000, 16))
    search = NearestNeighbors().fit(X)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(search.kneighbors, [X[:600]] * 4))
    for result in results:
        assert_array_equal(result, NearestNeighbors().fit(X).kneighbors(X[:600]))


_DISTANCE = """
from covey.kernels import pairwise_distances
from covey.kernels._cpu.store import _store
print(pairwise_distances([[0, 0]], [[3, 4]], metric={!r}).item(), len(_store.stats.cache_hits))
"""


def test_processes_that_compile_at_once_keep_their_metrics_apart(tmp_path):
    for hits in (0, 1):
        processes = {
            expected: python(_DISTANCE.format(metric), NUMBA_CACHE_DIR=str(tmp_path))
            for metric, expected in (("euclidean", 5.0), ("manhattan", 7.0), ("chebyshev", 4.0))
        }
        for expected, process in processes.items():
            assert process.communicate()[0] == f"{expected} {hits}\n"


def test_cached_code_is_dropped_when_any_kernel_source_changes(tmp_path, monkeypatch):
    files = cache._Files(tmp_path, "kernel")
    files.save("signature", "old code")
    assert files.load("signature") == "old code"
    monkeypatch.setattr(cache, "_SOURCE", "edited")
    assert files.load("signature") is None
    files.save("signature", "new code")
    (only,) = tmp_path.iterdir()
    only.write_bytes(b"")
    assert files.load("signature") is None


def test_helpers_get_machine_code_only_within_their_kernels():
    double = jit.helper(lambda value: 2 * value)
    assert numba.njit(lambda value: double(value) + 1)(20) == 41
    (compiled,) = double.overloads.values()
    assert not compiled.library._codegen._engine.is_symbol_defined(compiled.fndesc.mangled_name)


def test_kernels_for_narrower_vectors_give_the_same_bits():
    """Most machines have no AVX-512, and tiles there are half as wide."""
    code = """
import hashlib, numpy as np
from covey.cluster import KMeans, KMedoids
from covey.kernels import knn
from covey.linear import LinearRegression
X = np.random.default_rng(0).normal(size=(5001, 9)).astype("f4")
results = *knn(X, X, 3), KMeans(9, random_state=0).fit(X).cluster_centers_
results += (KMeans(20, random_state=0).fit(X[:5000].reshape(-1, 100)).cluster_centers_,)
results += (KMedoids(4, random_state=0).fit(X[:2500]).medoid_indices_,)
whole = np.random.default_rng(0).integers(99, size=(70_000, 3)) * 1.0
results += (LinearRegression().fit(whole, whole @ [3, -1, 2]).coef_.round(14),)
print(hashlib.sha256(b"".join(r.tobytes() for r in results)).hexdigest())
"""
    native, generic = python(code), python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="")
    digests = [process.communicate()[0] for process in (native, generic)]
    assert digests[0] == digests[1] != ""
