"""Running Triton kernels on CuPy arrays, without PyTorch.

Triton's own launcher needs PyTorch, so kernels are compiled to a cubin and launched by CuPy. This
is the only module that uses Triton's compiler API.
"""

import contextvars
import functools
import itertools
import operator
import re
import tempfile
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self, cast

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from covey._backend.arrays import HostArray

_POINTERS = {
    "bool": "*i1",
    "float16": "*fp16",
    "float32": "*fp32",
    "float64": "*fp64",
    "int8": "*i8",
    "int32": "*i32",
    "int64": "*i64",
    "uint64": "*u64",
}
_NULL = np.uint64(0)
_recorded = contextvars.ContextVar[list[Callable[[], None]] | None]("recorded", default=None)


class Variant(NamedTuple):
    """All that a compiled kernel depends on. Sizes are not part of it."""

    kernel: Any
    forms: tuple[Any, ...]  # for each argument, its class if it is a named tuple, or else None
    types: tuple[str, ...]  # of the arguments, with the tuples spread out
    constants: tuple[tuple[str, Any], ...]
    warps: int
    stages: int

    def gathered(self, leaves: Iterable[Any]) -> list[Any]:
        """One item for each of `types`, put back into the arguments' tuples."""
        rest = iter(leaves)
        return [
            form(*itertools.islice(rest, len(form._fields))) if form else next(rest)
            for form in self.forms
        ]


def launch(
    kernel: Any, programs: int, *arguments: Any, warps: int = 4, stages: int = 1, **constants: Any
) -> None:
    """Run `programs` copies of `kernel` on the current stream. Outputs must be contiguous. NumPy
    arrays are for short lists that the kernel only reads.

    The grid has one axis, because only the first may exceed 65,535.
    """
    if not programs:
        return
    # A GPU waits for these lines, so all that goes by the types is looked up in one step.
    leaves: list[Any] = []
    for argument in arguments:
        leaves += argument if isinstance(argument, tuple) else (argument,)
    classes = (*map(type, arguments),), (*map(type, leaves),)
    dtypes = (*map(getattr, leaves, itertools.repeat("dtype"), itertools.repeat(None)),)
    variant = _variant(kernel, *classes, dtypes, (*constants.items(),), warps, stages)
    again = run(variant, programs, leaves)
    if (launches := _recorded.get()) is not None:
        launches.append(again)


@functools.cache
def _variant(
    kernel: Any, arguments: tuple[type, ...], leaves: tuple[type, ...], dtypes: Any, *options: Any
) -> Variant:
    forms = tuple(kind if issubclass(kind, tuple) else None for kind in arguments)
    return Variant(kernel, forms, tuple(map(_type, leaves, dtypes)), *options)


def _type(kind: type, dtype: Any) -> str:
    if issubclass(kind, int | float):
        return "i64" if issubclass(kind, int) else "fp64"
    return _POINTERS[str(dtype).rpartition(".")[2]]


class Recording:
    """The launches that are made within it, to be repeated on the same arrays for next to none of
    the host's time. It must hold no other work on the device."""

    def __init__(self) -> None:
        self._launches: list[Callable[[], None]] = []

    def __enter__(self) -> Self:
        self._token = _recorded.set(self._launches)
        return self

    def __exit__(self, *_: object) -> None:
        _recorded.reset(self._token)

    @functools.cached_property
    def _all(self) -> Callable[[], None]:
        return joined(self._launches)

    def repeat(self, times: int = 1) -> None:
        for _ in range(times):
            self._all()


def joined(launches: list[Callable[[], None]]) -> Callable[[], None]:
    """As one CUDA graph, which does not keep their arrays alive."""
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:  # the default stream cannot be captured
        stream.begin_capture()
        try:
            for again in launches:
                again()
        finally:
            graph = stream.end_capture()
    return cast(Callable[[], None], graph.launch)


def run(variant: Variant, programs: int, leaves: list[Any]) -> Callable[[], None]:
    """Returns a function that does it again."""
    import cupy

    function, threads, shared, unused = _load(variant, cupy.cuda.runtime.getDevice())
    arguments = *map(operator.call, _converters(*map(type, leaves)), leaves), *[_NULL] * unused
    again = functools.partial(function, (programs,), (threads,), arguments, shared_mem=shared)
    again()
    return again


@functools.cache
def _converters(*classes: type) -> list[Callable[[Any], Any]]:
    import cupy

    def converter(kind: type) -> Any:
        if issubclass(kind, int | float):
            return np.int64 if issubclass(kind, int) else np.float64
        return _sent if kind is np.ndarray else cupy.ascontiguousarray  # a launch ignores strides

    return list(map(converter, classes))


def _sent(values: HostArray) -> Any:
    import cupy

    where = cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream().ptr
    return _resident(values.tobytes(), values.dtype, *where)


@functools.lru_cache(maxsize=32)
def _resident(content: bytes, dtype: Any, _device: int, _stream: int) -> Any:
    """Sending the same few numbers with each launch would take as long as the launch does."""
    import cupy

    return cupy.asarray(np.frombuffer(content, dtype))


def shared_memory() -> int:
    """The bytes that a program may have on the current device."""
    return _attribute("MaxSharedMemoryPerBlockOptin")


def quick_in_float64() -> bool:
    """Most GPUs are dozens of times slower than in float32."""
    return _attribute("SingleToDoublePrecisionPerfRatio") <= 4


def _attribute(name: str) -> int:
    import cupy

    return _attributes(cupy.cuda.runtime.getDevice())[name]


@functools.cache
def _attributes(device: int) -> dict[str, int]:
    import cupy

    return dict(cupy.cuda.Device(device).attributes)


@functools.cache
def _load(variant: Variant, device: int) -> tuple[Any, int, int, int]:
    import cupy

    compiled = build(variant, int(cupy.cuda.Device(device).compute_capability))
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        function = cupy.RawModule(path=cubin.name).get_function(compiled.metadata.name)
    function.max_dynamic_shared_size_bytes = shared = compiled.metadata.shared
    return function, 32 * compiled.metadata.num_warps, shared, scratch_pointers(variant, compiled)


def build(variant: Variant, capability: int) -> Any:
    constants = {
        name: type(value)(*map(tl.constexpr, value)) if isinstance(value, tuple) else value
        for name, value in variant.constants
    }
    types = variant.gathered(variant.types)
    signature = dict(zip(variant.kernel.arg_names, types, strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    # Alignment buys 16-byte loads. Only fp16 arrays are sure to have it: covey allocates them all.
    aligned = {
        (position, field) if form else (position,): [["tt.divisibility", 16]]
        for position, (form, kinds) in enumerate(zip(variant.forms, types, strict=True))
        for field, kind in enumerate(kinds if form else [kinds])
        if kind == "*fp16"
    }
    sizes = [value.bytes for _, value in variant.constants if hasattr(value, "bytes")]
    options = {
        "num_warps": variant.warps,
        "num_stages": variant.stages,
        # Fusing changes the rounding, which float64 may not do: it is the definition.
        "enable_fp_fusion": max(sizes, default=8) < 8,
    }
    source = ASTSource(variant.kernel, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


def scratch_pointers(variant: Variant, compiled: Any) -> int:
    """How many pointers Triton appended to the parameters. These kernels use none of them."""
    header = re.search(r"\.entry \w+\((.*?)\)", compiled.asm["ptx"], re.DOTALL)
    assert header is not None
    return header[1].count(".param") - len(variant.types)
