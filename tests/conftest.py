import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support import backends

from covey._backend.devices import why_no_gpu

if why_no_gpu():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported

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
def rng():
    return np.random.default_rng(0)
