"""Timing, and peak memory in a process of its own."""

import importlib.util
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

_PACKAGES = {"scikit-learn": "sklearn", "intelex": "sklearnex"}


def installed(peer):
    return importlib.util.find_spec(_PACKAGES.get(peer, peer)) is not None


def timed(function, *arguments):
    time.sleep(0.2)  # OpenMP threads spin for a while after a peer's call
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def _peak_megabytes(function, arguments):
    function(*arguments)
    from covey._backend.arrays import HOST
    from covey._backend.memory import peak_bytes

    return round(peak_bytes(HOST) / 1e6)


def peak_megabytes(function, *arguments):
    """The whole process's peak, imports and data included."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_peak_megabytes, function, arguments).result()
