"""``covey info``."""

import platform
from importlib.metadata import version

import covey
from covey._backend.arrays import HOST, Place
from covey._backend.devices import describe_gpu, gpu_place, why_no_gpu
from covey._backend.memory import budget
from covey._backend.threads import thread_count
from covey.kernels import tier_at, why_no_triton


def run() -> None:
    print(f"covey {covey.__version__} on Python {platform.python_version()}")
    print(f"cpu   NumPy {version('numpy')}, {thread_count()} threads")
    _show_tier(HOST)
    if reason := why_no_gpu():
        print(f"cuda  not in use: {reason}")
        return
    print(f"cuda  {describe_gpu()}")
    _show_tier(place := gpu_place())
    if reason := why_no_triton(int(place.device.compute_capability)):
        print(f"      the tuned tier is not in use: {reason}")


def _show_tier(place: Place) -> None:
    print(f"      kernels: {tier_at(place).NAME}")
    print(f"      memory budget: {budget(place) / 1e9:.1f} GB")
