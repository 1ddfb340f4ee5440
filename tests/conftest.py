import gc
import os

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support import backends

from covey._backend import devices
from covey._backend.arrays import Place
from covey._backend.devices import why_no_gpu

if why_no_gpu():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported
elif os.getenv("COVEY_TEST_WITHOUT_POOL"):  # in which a sanitizer would see no stray access
    __import__("cupy").cuda.set_allocator(None)

# Numba's compiler makes millions of lasting objects, which the collector would keep going over.
gc.set_threshold(1_000_000)
# In the workers, idle BLAS and OpenMP threads sleep. They would spin on another worker's core.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")


def pytest_configure(config):
    if config.getoption("--require-gpu") and (reason := why_no_gpu()):
        raise pytest.UsageError(f"--require-gpu: {reason}")


def pytest_collection_modifyitems(items):
    """The longest file goes first. It needs no CPU kernels, so meanwhile another worker compiles
    the common ones, which both would otherwise do at once."""
    items.sort(key=lambda item: item.path.name != "test_gpu_build.py")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("backends")
        metafunc.parametrize("backend", marker.args if marker else backends.NAMES, indirect=True)


@pytest.fixture
def backend(request):
    with backends.activate(request.param) as active:
        yield active


@pytest.fixture
def screened(backend):
    with backends.screening(backend):
        yield backend


@pytest.fixture
def pruned(backend):
    with backends.screening(backend, rows_for_a_tree=0):
        yield backend


@pytest.fixture
def small_blocks(monkeypatch):
    """A few thousand rows then take all the paths that millions would."""
    monkeypatch.setattr("covey._blocks.local._HOST_CELLS", 1 << 12)
    monkeypatch.setattr("covey._backend.scratch._SMALL_BYTES", 0)
    monkeypatch.setattr("covey.cluster._coreset._MOST_ROWS", 400)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def second_device(monkeypatch):
    """The GPU, or without one a device that is just as unreachable from the host."""
    if not devices.why_no_gpu():
        return devices.gpu_place()
    place = Place(strict, strict.Device("device1"))
    monkeypatch.setattr(devices, "why_no_gpu", lambda: None)
    monkeypatch.setattr(devices, "gpu_place", lambda: place)
    return place
