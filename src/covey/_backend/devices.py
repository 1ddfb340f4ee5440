"""Finding a GPU, and choosing where an estimator computes."""

import functools

from covey._backend.arrays import HOST, Place

DEVICES = ("auto", "cpu", "cuda")

# Column differences below which the CPU finishes before a GPU has started up and received the data.
# An estimate: the crossover has not been measured on a device.
_GPU_WORK = 2e10


@functools.cache
def why_no_gpu() -> str | None:
    """What keeps covey from using a GPU, and the remedy; None if nothing does."""
    try:
        import cupy
    except ModuleNotFoundError:
        return "CuPy is not installed; install covey with its cuda12 or cuda13 extra"
    except (ImportError, OSError) as error:
        return f"CuPy does not load ({_one_line(error)}); install the build for your CUDA version"
    try:
        cupy.cuda.Device().synchronize()
    except (RuntimeError, OSError) as error:
        return f"CuPy finds no usable NVIDIA GPU ({_one_line(error)}); check the driver"
    return None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


def gpu_place() -> Place:
    """The current GPU."""
    if reason := why_no_gpu():
        raise RuntimeError(f"Cannot compute on device 'cuda': {reason}, or use device 'cpu'.")
    import array_api_compat.cupy as xp
    import cupy

    return Place(xp, cupy.cuda.Device())


def describe_gpu() -> str:
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(gpu_place().device.id)
    return f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB"


def compute_place(device: str | None, data: Place, work: float) -> Place:
    """Where to do `work` column differences on data that lives at `data`."""
    data = data.for_kernels
    if device == "cpu":
        return HOST
    if device == "cuda":
        return data if data.is_cuda else gpu_place()
    if device == "auto" and data is HOST and work >= _GPU_WORK and not why_no_gpu():
        return gpu_place()
    return data
