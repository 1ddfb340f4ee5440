"""Running Triton kernels on CuPy arrays, without PyTorch.

Triton's own launcher needs PyTorch, so kernels are compiled to a cubin and launched by CuPy. This
is the only module that uses Triton's compiler API.
"""

import contextlib
import contextvars
import functools
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

_POINTERS = {
    "bool": "*i1",
    "float16": "*fp16",
    "float32": "*fp32",
    "float64": "*fp64",
    "int8": "*i8",
    "int32": "*i32",
    "int64": "*i64",
}
_SCALARS = {"i64": np.int64, "fp64": np.float64}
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


@functools.cache
def _type(kind: Any, dtype: Any) -> str:
    if issubclass(kind, int | float):
        return "i64" if issubclass(kind, int) else "fp64"
    return _POINTERS[str(dtype).rpartition(".")[2]]


def launch(
    kernel: Any, programs: int, *arguments: Any, warps: int = 4, stages: int = 1, **constants: Any
) -> None:
    """Run `programs` copies of `kernel` on the current stream. Outputs must be contiguous. NumPy
    arrays are for short lists that the kernel only reads.

    The grid has one axis, because only the first may exceed 65,535.
    """
    if programs:
        forms = tuple([type(each) if isinstance(each, tuple) else None for each in arguments])
        leaves: list[Any] = []
        for form, argument in zip(forms, arguments, strict=True):
            leaves += argument if form else [argument]
        types = tuple([_type(leaf.__class__, getattr(leaf, "dtype", None)) for leaf in leaves])
        variant = Variant(kernel, forms, types, (*constants.items(),), warps, stages)
        again = run(variant, programs, leaves)
        if (launches := _recorded.get()) is not None:
            launches.append(again)


@contextlib.contextmanager
def recording(launches: list[Callable[[], None]]) -> Iterator[None]:
    """Add a function to `launches` for each that is made. It repeats the launch on the same arrays,
    for a fraction of the host's time."""
    token = _recorded.set(launches)
    try:
        yield
    finally:
        _recorded.reset(token)


def run(variant: Variant, programs: int, leaves: list[Any]) -> Callable[[], None]:
    """Returns a function that does it again."""
    import cupy

    device, values = cupy.cuda.runtime.getDevice(), []
    function, threads, shared, unused = _load(variant, device)
    for kind, leaf in zip(variant.types, leaves, strict=True):
        if scalar := _SCALARS.get(kind):
            values.append(scalar(leaf))
        elif type(leaf) is np.ndarray:
            stream = cupy.cuda.get_current_stream().ptr
            values.append(_resident(leaf.tobytes(), leaf.dtype, device, stream))
        else:
            values.append(cupy.ascontiguousarray(leaf))  # a raw launch ignores strides
    arguments = *values, *[np.uint64(0)] * unused
    again = functools.partial(function, (programs,), (threads,), arguments, shared_mem=shared)
    again()
    return again


@functools.lru_cache(maxsize=32)
def _resident(content: bytes, dtype: Any, _device: int, _stream: int) -> Any:
    """Sending the same few numbers with each launch would take as long as the launch does."""
    import cupy

    return cupy.asarray(np.frombuffer(content, dtype))


def shared_memory() -> int:
    """The bytes that a program may have on the current device."""
    import cupy

    return _shared_memory(cupy.cuda.runtime.getDevice())


@functools.cache
def _shared_memory(device: int) -> int:
    import cupy

    return cupy.cuda.Device(device).attributes["MaxSharedMemoryPerBlockOptin"]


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
