"""The back ends that the one suite runs on."""

import contextlib
import importlib
import importlib.util
from unittest import mock

import array_api_strict as strict
import numpy as np
import pytest

import covey
from covey._backend.arrays import HOST, Place, place_of, to_host
from covey._backend.devices import gpu_place, why_no_gpu
from covey.kernels import _encoding, _estimates, _lines, _radius, _tiers
from support import interpreter

# "interpreter" is the Triton tier on array-api-strict's arrays.
NAMES = ("numpy", "strict", "interpreter", "cupy", "cupy-portable")
TUNED = ("numpy", "interpreter", "cupy")
QUICK = ("numpy", "strict", "cupy", "cupy-portable")  # all but the interpreter
FAST = ("numpy", "cupy")


class Backend:
    def __init__(self, name, place):
        self.name, self.place = name, place

    def __call__(self, values, dtype=None):
        """`values` as an array of this back end."""
        return self.place.put(np.asarray(values, dtype))

    def get(self, result):
        """A result on the host, after checking that it came back where its input was."""
        if isinstance(result, tuple):
            return tuple(map(self.get, result))
        assert place_of(result) == self.place
        return to_host(result)


@contextlib.contextmanager
def activate(name):
    if name == "numpy":
        yield Backend(name, HOST)
    elif name.startswith("cupy"):
        if reason := why_no_gpu():
            pytest.skip(reason)
        with covey.config(tier="tuned" if name == "cupy" else "portable"):
            yield Backend(name, gpu_place())
    else:
        with _interpreted_gpu_tier() if name == "interpreter" else contextlib.nullcontext():
            yield Backend(name, Place(strict, strict.Device("device1")))


@contextlib.contextmanager
def _interpreted_gpu_tier():
    if not why_no_gpu():
        pytest.skip("the GPU tier runs on the device instead")
    if not importlib.util.find_spec("triton"):
        pytest.skip("Triton is not installed")
    launch, encode = (
        importlib.import_module(f"covey.kernels._gpu.{m}") for m in ("launch", "encode")
    )
    load = _tiers._load
    with (
        mock.patch.object(launch, "run", interpreter.run),
        mock.patch.object(launch, "joined", lambda launches: lambda: [go() for go in launches]),
        mock.patch.object(launch, "shared_memory", return_value=99 << 10),
        mock.patch.object(launch, "quick_in_float64", return_value=True),
        mock.patch.object(encode, "half_floats", interpreter.HalfFloats),
        mock.patch.object(_tiers, "_load", lambda name: load(name.replace("_portable", "_gpu"))),
    ):
        yield


@contextlib.contextmanager
def screening(backend, rows_for_a_tree=np.inf):
    """Send small inputs through the screens, or a tree, which are otherwise kept for large ones."""
    with (
        mock.patch.object(_tiers.tier_at(backend.place), "SMALL_WORK", 0),
        mock.patch.object(_encoding, "_ROWS_FOR_A_TREE", rows_for_a_tree),
        mock.patch.object(_estimates, "_LEAST_COLUMNS", np.inf),
        mock.patch.object(_radius, "_FEW_POINTS", 0),
        mock.patch.object(_lines, "screened_lines_suit", return_value=False),
        mock.patch.object(_lines, "all_distances_suit", lambda n, _columns, k: 4 * k >= n),
    ):
        yield
