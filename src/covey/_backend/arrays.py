"""Where arrays live, and moving them there."""

import functools
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

# Array libraries share no static type.
type Array = Any
type DType = Any
type Namespace = Any
type HostArray = np.ndarray[Any, Any]


class Place(NamedTuple):
    """An array library and one of its devices. Creates arrays there and moves arrays there."""

    xp: Namespace
    device: Any

    def __str__(self) -> str:
        return f"{self.xp.__name__.removeprefix('array_api_compat.')} on {self.device}"

    @property
    def is_cuda(self) -> bool:
        return self.xp is not np and _is_cupy(self.xp)

    @property
    def is_torch(self) -> bool:
        return self.xp is not np and compat.is_torch_namespace(self.xp)

    @property
    def for_kernels(self) -> "Place":
        """Where to compute on arrays from here. NumPy and CuPy work on PyTorch's memory as it
        lies."""
        if not self.is_torch or self.device.type not in ("cpu", "cuda"):
            return self
        if self.device.type == "cpu":
            return HOST
        try:
            import array_api_compat.cupy as xp
            import cupy
        except ImportError:
            return self
        return Place(xp, cupy.cuda.Device(self.device.index))

    @property
    def scatters(self) -> bool:
        """Whether arrays here can be assigned to by index, which the standard leaves out."""
        return self.xp is np or self.is_cuda

    def active(self) -> AbstractContextManager[Any]:
        """CuPy computes on the current device, whichever device its arrays are on."""
        return type(self.device)(self.device.id) if self.is_cuda else nullcontext()

    @property
    def _target(self) -> dict[str, Any]:
        # CuPy's constructors take no device: they use the active one.
        return {} if self.is_cuda else {"device": self.device}

    def put(self, values: Any, dtype: DType = None) -> Array:
        """`values`, from any library or device, as an array here. Copies only if it must."""
        if self is HOST and type(values) is np.ndarray:
            return np.asarray(values, dtype)
        if type(values) is np.ndarray and self.is_cuda:
            with self.active():
                return sys.modules["cupy"].asarray(values, dtype)
        if is_sparse(values):
            return values.moved(self)
        source = place_of(values)
        if dtype is None and self.is_cuda and source == self:
            return values
        if self.is_cuda and source.is_torch and source.for_kernels == self:
            with self.active():  # DLPack orders the two libraries' streams
                values = self.xp.from_dlpack(_plain_tensor(values))
        elif self.is_torch and source.is_cuda and self.for_kernels == source:
            values = self.xp.from_dlpack(values)
        elif is_dask(values) or source != self:
            values = to_host(values)
            # PyTorch takes no memory that is read-only or runs backward.
            values = np.require(values, None, ["C", "W"]) if self.is_torch else values
        with self.active():
            return self.xp.asarray(values, dtype=dtype, **self._target)

    def empty(self, shape: int | tuple[int, ...], dtype: DType) -> Array:
        return self.xp.empty(shape, dtype=dtype, **self._target)

    def full(self, shape: int | tuple[int, ...], value: float, dtype: DType) -> Array:
        if self.is_cuda:  # CuPy's own takes the long way round, by a copy
            (array := self.empty(shape, dtype)).fill(value)
            return array
        return self.xp.full(shape, value, dtype=dtype, **self._target)

    def arange(self, start: int, stop: int | None = None, step: int = 1) -> Array:
        return self.xp.arange(start, stop, step, dtype=self.xp.int64, **self._target)


HOST = Place(np, "cpu")
_HOST_TYPES = np.ndarray, np.generic
_is_cupy = functools.cache(compat.is_cupy_namespace)


def is_sparse(values: Any) -> bool:
    """SciPy's, CuPy's or covey's own."""
    return hasattr(type(values), "tocsr")


def is_dask(values: Any) -> bool:
    return type(values).__module__.startswith("dask.array")


def is_dask_frame(values: Any) -> bool:
    return type(values).__module__.startswith("dask.dataframe")


def place_of(values: Any) -> Place:
    """Where `values` live. Lists, scalars, data frames and Dask's handles are on the host."""
    if isinstance(values, _HOST_TYPES):
        return HOST
    if xp := _cupy_namespace(values.__class__):
        return Place(xp, values.device)
    if is_sparse(values):
        return place_of(getattr(values, "data", None))
    if not compat.is_array_api_obj(values) or is_dask(values):
        return HOST
    return Place(compat.array_namespace(values), compat.device(values))


@functools.cache
def _cupy_namespace(kind: type) -> Namespace:
    """A GPU waits while Python asks where its arrays are, so it gets a short cut."""
    if not issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return None
    import array_api_compat.cupy as xp

    return xp


def namespace(values: Array) -> Namespace:
    return place_of(values).xp


def to_host(values: Any) -> HostArray:
    if type(values) is np.ndarray:
        return values
    if _cupy_namespace(values.__class__):
        return values.get()
    if is_dask(values):
        return to_host(values.compute())
    if place_of(values) is HOST:
        return np.asarray(values)
    if compat.is_torch_array(values):
        return _plain_tensor(values).cpu().numpy()
    return np.from_dlpack(values, device="cpu")


def _plain_tensor(tensor: Any) -> Any:
    tensor = tensor.detach().contiguous()
    return tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor


def common_place(**arrays: Array) -> Place:
    """The place that all the named arrays share."""
    (first, place), *others = ((name, place_of(array)) for name, array in arrays.items())
    for name, other in others:
        if other != place:
            raise ValueError(
                f"{first} and {name} are on different devices or from different array libraries: "
                f"{first} is {place}, {name} is {other}. Move one to the other, for example with "
                "cupy.asarray or cupy.asnumpy."
            )
    return place


def blocks(count: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` that cover `count` items."""
    size = max(1, size)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def even_blocks(count: int, most: int, workers: int) -> Iterator[slice]:
    """`blocks` of at most so many items, that leave each of the `workers` an equal share."""
    tasks = workers * max(1, -(-count // (max(1, most) * workers)))
    return blocks(count, -(-count // tasks))
