"""Runs the GPU tier without a GPU: Triton's interpreter stands in for the launch."""

import contextlib
import dataclasses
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


@contextlib.contextmanager
def _hurried():
    """Within a launch, the interpreter would patch its language afresh for every nested call, and
    work out overflow checks that nothing reads. Those are two thirds of its time."""
    from triton.runtime import interpreter

    patch, builder, patched = interpreter._patch_lang, interpreter.interpreter_builder, {}

    def once(function):
        if function.__module__ not in patched:
            patched[function.__module__] = patch(function)
        return patched[function.__module__]

    unchecked = dataclasses.replace(builder.options, sanitize_overflow=False)
    with (
        mock.patch.object(interpreter, "_patch_lang", once),
        mock.patch.object(builder, "options", unchecked),
    ):
        yield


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

    with _hurried(), np.errstate(all="ignore"):  # a GPU raises no floating-point warnings
        handles = variant.gathered(map(handle, variant.types, leaves))
        variant.kernel[(programs,)](*handles, **dict(variant.constants))
    return lambda: run(variant, programs, leaves)


class HalfFloats:
    """array-api-strict has no float16. Like its arrays, this allows nothing but a launch."""

    def __init__(self, place, shape):
        self._array = np.full(shape, np.nan, np.float16)
        self.shape, self.dtype = shape, self._array.dtype
