"""Streaming to a device, and running out of memory."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support.data import blobs

import covey
from covey._backend import memory, transfer
from covey._backend.arrays import HOST, Place
from covey.cluster import DBSCAN, FuzzyCMeans, KMeans, KMedoids, MiniBatchKMeans
from covey.linear import LinearRegression
from covey.neighbors import KNeighborsRegressor
from covey.outliers import ClusterOutliers, LocalOutlierFactor

MODELS = [
    MiniBatchKMeans(3, max_iter=3, random_state=0),  # its batches are of the user's choosing
    KMeans(3, random_state=0),
    FuzzyCMeans(3, max_iter=3, tol=0, random_state=0),
    KMedoids(3, method="clara", n_init=2, sample_size=40, random_state=0),
    LinearRegression(),
    KNeighborsRegressor(),
    LocalOutlierFactor(3),
    ClusterOutliers(2, random_state=0),
]


@pytest.fixture
def small_device(second_device, monkeypatch):
    """It runs out of memory if it is sent over `most` rows at once."""
    put, state = Place.put, SimpleNamespace(most=np.inf, sent=[])

    def limited(place, values, dtype=None):
        if place != HOST and isinstance(values, np.ndarray) and values.shape[1:] == (5,):
            state.sent.append(len(values))
            if len(values) > state.most:
                raise MemoryError("Out of memory allocating 1,024 bytes")
        return put(place, values, dtype)

    monkeypatch.setattr(Place, "put", limited)
    monkeypatch.setattr(memory, "_LEAST_BUDGET", 1 << 12)
    monkeypatch.setattr(sys.modules["covey._blocks.rowwise"], "_SMALL_CELLS", 100)
    monkeypatch.setattr(covey.cluster._coreset, "_MOST_ROWS", 100)
    return state


@pytest.mark.parametrize("model", MODELS[1:], ids=repr)
def test_running_out_of_device_memory_shrinks_the_blocks(small_device, rng, model):
    X = blobs(rng, 700, 5, centers=3)
    expected, small_device.most = clone(model).fit(X, X[:, 0]).predict(X), 300
    with covey.config(memory="1MB"):
        found = clone(model).set_params(device="cuda").fit(X, X[:, 0]).predict(X)
    assert max(small_device.sent) > 300
    assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("model", [KMeans(2, device="cuda"), DBSCAN(device="cuda")], ids=repr)
def test_or_it_ends_in_a_clear_error(small_device, rng, model):
    X, small_device.most = blobs(rng, 700, 5), 0
    before = X.copy()
    with pytest.raises(MemoryError, match=r"Memory ran out.*1,024 bytes.*unchanged.*device='cpu'"):
        model.fit(X)
    assert_array_equal(X, before)
    assert not hasattr(model, "labels_")


def test_blocks_that_fit_are_sent_once(small_device, rng):
    X = blobs(rng, 700, 5)
    KMeans(3, init=X[:3], max_iter=5, tol=0, device="cuda").fit(X)
    assert sum(rows for rows in small_device.sent if rows > 3) == 700


def test_a_block_is_copied_from_pinned_memory_while_the_last_is_in_use(monkeypatch):
    log, arrived = [], [threading.Event() for _ in range(3)]

    class Stream(contextlib.nullcontext):
        def __init__(self, non_blocking=False):
            super().__init__(self)
            self.name = "copying" if non_blocking else "current"

        def synchronize(self):
            log.append(self.name)

    class Pinned(np.ndarray):
        pass

    class Device(np.ndarray):
        def set(self, values, stream):
            assert (type(values), stream.name) == (Pinned, "copying")
            self[:] = values
            arrived[int(values[0, 0])].set()

    cuda = SimpleNamespace(Stream=Stream, get_current_stream=Stream)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, empty=Device))
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(empty_pinned=Pinned))
    monkeypatch.setattr(transfer, "_copying_stream", transfer._copying_stream.__wrapped__)
    place = SimpleNamespace(
        is_cuda=True, active=contextlib.nullcontext, device=SimpleNamespace(id=0)
    )
    for number, block in enumerate(
        transfer.conveyed((np.full((4, 2), i, "i1") for i in range(3)), place)
    ):
        assert (block.dtype, block[3, 1], log.count("current")) == (np.float64, number, number)
        assert arrived[min(number + 1, 2)].wait(60)
    assert log.count("copying") == log.count("current") == 3


@pytest.mark.usefixtures("small_blocks")
def test_estimators_fit_on_several_threads_at_once(rng):
    X = blobs(rng, 3000, 5)

    def run(model):
        with covey.config(memory="300KB"):
            return clone(model).fit(X, X[:, 0]).predict(X)

    with ThreadPoolExecutor(6) as pool:
        for found, model in zip(pool.map(run, MODELS * 2), MODELS * 2, strict=True):
            assert_array_equal(found, run(model))


@pytest.mark.skipif(sys.platform != "linux", reason="limits are read only on Linux")
def test_the_default_budget_heeds_the_process_s_own_limit():
    code = """
import resource
from covey._backend import arrays, memory
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, -1))
print(0 < memory.budget(arrays.HOST) < 1 << 29)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="limits are read only on Linux")
def test_the_default_budget_heeds_a_container_s_limit(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("50000000\n")
    (tmp_path / "memory.stat").write_text("anon 10000000\nfile 39000000\n")
    monkeypatch.setattr(memory, "_GROUP_FILES", [(f"{tmp_path}{{}}", "memory.max", "anon")])
    monkeypatch.setattr(memory, "_limiting_groups", memory._limiting_groups.__wrapped__)
    assert memory._ask_free_bytes.__wrapped__(None, 0) == 40_000_000


@pytest.mark.backends("strict", "cupy")
def test_text_labels_for_device_rows_beyond_the_budget(backend, rng):
    X = rng.normal(size=(40_000, 2))
    model = covey.tree.DecisionTreeClassifier(max_depth=2).fit(
        X[:99], np.where(X[:99, 0] > 0, "up", "down")
    )
    with covey.config(memory="100KB"):
        assert_array_equal(model.predict(backend(X)), model.predict(X))
