"""Runs the GPU tier without a GPU: Triton's interpreter stands in for the launch."""

import dataclasses
import functools

import numpy as np


@functools.cache
def _prepare():
    """Mend the interpreter and spare it needless work. It stays so: a process that interprets
    cannot compile anyway."""
    import triton.language as tl
    from triton.runtime import interpreter

    from support.replay import replayed

    builder, patch_language = interpreter.interpreter_builder, interpreter._patch_lang
    binary_op, modules = builder.binary_op, set()

    def typed(*arguments):
        """The interpreter gives a comparison its operands' type, and a scalar one then broadcasts
        to something that is no mask."""
        found = binary_op(*arguments)
        if found.data.dtype == bool:
            found.dtype = tl.int1
        return found

    def patch_once(function):
        """It would patch its language afresh for every launch and every nested call."""
        if function.__module__ not in modules:
            modules.add(function.__module__)
            patch_language(function)
        return interpreter._LangPatchScope()  # with nothing to undo

    def patch_builtin(owner, name, operation, _builder, _scope):
        setattr(owner, name, replayed(operation))

    builder.binary_op = typed
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)  # never read
    interpreter._patch_lang, interpreter._patch_attr = patch_once, patch_builtin
    interpreter._get_np_dtype = _by_name(interpreter._get_np_dtype)


def _by_name(function):
    known = {}
    return lambda kind: known.get(kind.name) or known.setdefault(kind.name, function(kind))


def run(variant, programs, leaves):
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    _prepare()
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
    return lambda: run(variant, programs, leaves)


class HalfFloats:
    """array-api-strict has no float16. Like its arrays, this allows nothing but a launch."""

    def __init__(self, place, shape):
        self._array = np.full(shape, np.nan, np.float16)
        self.shape, self.dtype = shape, self._array.dtype
