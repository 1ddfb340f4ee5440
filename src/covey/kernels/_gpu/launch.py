"""Running Triton kernels on CuPy arrays, without PyTorch.

Triton's own launcher needs PyTorch, so kernels are compiled to a cubin and launched by CuPy. This
is the only module that uses Triton's compiler API.
"""

import functools
import re
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

_POINTERS = {
    "float16": "*fp16",
    "float32": "*fp32",
    "float64": "*fp64",
    "int8": "*i8",
    "int32": "*i32",
    "int64": "*i64",
}


class Variant(NamedTuple):
    """All that a compiled kernel depends on. Sizes are not part of it."""

    kernel: Any
    types: tuple[Any, ...]
    constants: tuple[tuple[str, Any], ...]
    warps: int
    stages: int


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Kernels take named tuples as well as single values."""
    if isinstance(value, tuple):
        return type(value)(*map(function, value))
    return function(value)


def _leaves(values: tuple[Any, ...]) -> list[Any]:
    return [leaf for value in values for leaf in (value if isinstance(value, tuple) else [value])]


def type_of(argument: Any) -> str:
    if isinstance(argument, int | float):
        return "i64" if isinstance(argument, int) else "fp64"
    return _POINTERS[str(argument.dtype).rpartition(".")[2]]


def launch(
    kernel: Any, programs: int, *arguments: Any, warps: int = 4, stages: int = 1, **constants: Any
) -> None:
    """Run `programs` copies of `kernel` on the current stream. Outputs must be contiguous.

    The grid has one axis, because only the first may exceed 65,535.
    """
    if programs:
        types = tuple(map_leaves(type_of, argument) for argument in arguments)
        run(Variant(kernel, types, tuple(constants.items()), warps, stages), programs, arguments)


def run(variant: Variant, programs: int, arguments: tuple[Any, ...]) -> None:
    import cupy

    function, threads, shared, unused = _load(variant, cupy.cuda.runtime.getDevice())
    convert = {"i64": np.int64, "fp64": np.float64}
    # A raw launch ignores strides.
    values = [
        convert.get(kind, cupy.ascontiguousarray)(argument)
        for kind, argument in zip(_leaves(variant.types), _leaves(arguments), strict=True)
    ]
    function((programs,), (threads,), (*values, *[np.uint64(0)] * unused), shared_mem=shared)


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
        name: map_leaves(tl.constexpr, value) if isinstance(value, tuple) else value
        for name, value in variant.constants
    }
    signature = dict(zip(variant.kernel.arg_names, variant.types, strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    # Alignment buys 16-byte loads. Only fp16 arrays are sure to have it: covey allocates them all.
    aligned = {
        (position, field) if isinstance(kinds, tuple) else (position,): [["tt.divisibility", 16]]
        for position, kinds in enumerate(variant.types)
        for field, kind in enumerate(_leaves((kinds,)))
        if kind == "*fp16"
    }
    tile = dict(variant.constants).get("TILE")
    options = {
        "num_warps": variant.warps,
        "num_stages": variant.stages,
        # Fusing changes the rounding, which float64 may not do: it is the definition.
        "enable_fp_fusion": tile is not None and tile.bytes < 8,
    }
    source = ASTSource(variant.kernel, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)


def scratch_pointers(variant: Variant, compiled: Any) -> int:
    """How many pointers Triton appended to the parameters. These kernels use none of them."""
    header = re.search(r"\.entry \w+\((.*?)\)", compiled.asm["ptx"], re.DOTALL)
    assert header is not None
    return header[1].count(".param") - len(_leaves(variant.types))
