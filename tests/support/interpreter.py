"""Runs the GPU tier without a GPU: Triton's interpreter stands in for the launch."""

from unittest import mock

import numpy as np


def mended():
    """The interpreter gives a comparison its operands' type, and a scalar one then broadcasts to
    something that is no mask."""
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    binary_op = InterpreterBuilder.binary_op

    def typed(*arguments):
        found = binary_op(*arguments)
        return TensorHandle(found.data, tl.int1) if found.data.dtype == bool else found

    return mock.patch.object(InterpreterBuilder, "binary_op", typed)


def run(variant, programs, leaves):
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    alive = []

    def handle(name, leaf):
        kind = tl.str_to_ty(name, None)
        if isinstance(leaf, int | float):
            value = np.array([leaf])
        else:
            alive.append(np.ascontiguousarray(getattr(leaf, "_array", leaf)))
            value = np.array([alive[-1].ctypes.data], np.uint64)
        return tl.tensor(TensorHandle(value, kind), kind)

    with np.errstate(all="ignore"):  # a GPU raises no floating-point warnings
        handles = variant.gathered(map(handle, variant.types, leaves))
        variant.kernel[(programs,)](*handles, **dict(variant.constants))


class HalfFloats:
    """array-api-strict has no float16. Like its arrays, this allows nothing but a launch."""

    def __init__(self, place, shape):
        self._array = np.full(shape, np.nan, np.float16)
        self.shape, self.dtype = shape, self._array.dtype
