"""Runs the GPU tier without a GPU: Triton's interpreter stands in for the launch."""

import numpy as np


def run(variant, programs, arguments):
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    from covey.kernels._gpu.launch import map_leaves, type_of

    alive = []

    def handle(argument):
        kind = tl.str_to_ty(type_of(argument), None)
        if isinstance(argument, int | float):
            value = np.array([argument])
        else:
            alive.append(np.ascontiguousarray(argument._array))
            value = np.array([alive[-1].ctypes.data], np.uint64)
        return tl.tensor(TensorHandle(value, kind), kind)

    with np.errstate(all="ignore"):  # a GPU raises no floating-point warnings
        handles = (map_leaves(handle, argument) for argument in arguments)
        variant.kernel[(programs,)](*handles, **dict(variant.constants))


class HalfFloats:
    """array-api-strict has no float16. Like its arrays, this allows nothing but a launch."""

    def __init__(self, place, shape):
        self._array = np.full(shape, np.nan, np.float16)
        self.shape, self.dtype = shape, self._array.dtype
