"""Timing, and peak memory in a process of its own."""

import importlib.util
import multiprocessing
import os
import subprocess
import sys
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


def in_a_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def peak_megabytes(function, *arguments):
    """The whole process's peak, imports and data included."""
    return in_a_fresh_process(_peak_megabytes, function, arguments)


def run_program(arguments, folder):
    """Its seconds and peak gigabytes. Call this from a fresh process: a child's peak is never
    reported as less than its parent's."""
    start = time.perf_counter()
    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "linux" else 1e9)
