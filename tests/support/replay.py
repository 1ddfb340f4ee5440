"""Makes Triton's interpreter quicker, without changing what it computes.

Each operation of a kernel goes through the compiler's front end, which checks and promotes types,
and then asks a builder for the arithmetic. The front end sees no values, so it always asks the same
for the same types. Its requests are recorded once, and from then on made directly.
"""

import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import TensorHandle, interpreter_builder, interpreter_semantic

_PLAIN = {int, bool, float, str, slice, tl.dtype, type(None)}
_SEQUENCES = {tuple, list, tl.tuple}
_FIXED = "get_", "create_splat", "create_make_range"  # the same result from the same arguments


def replayed(operation):
    """One of the language's built-in functions, as the interpreter calls it."""
    recordings = {}

    def call(*arguments, _semantic=interpreter_semantic, **options):
        if _semantic is not interpreter_semantic:  # a part of one that is being recorded
            return operation(*arguments, **options, _semantic=_semantic or interpreter_semantic)
        kinds, handles = [*options], []
        if _describe((*arguments, *options.values()), kinds, handles):
            key = tuple(kinds)
            if recording := recordings.get(key):
                return _replay(*recording, handles)
            # A recording of `x * x` would not say which operand went where.
            if key not in recordings and len(set(map(id, handles))) == len(handles):
                recorder = _Recorder(handles)
                result = operation(*arguments, **options, _semantic=TritonSemantic(recorder))
                recordings[key] = recorder.recording(result)
                return result
        return operation(*arguments, **options, _semantic=interpreter_semantic)

    return call


def _describe(values, kinds, handles):
    """List all that the front end can tell about `values`, and their tensors. False if unsure."""
    for value in values:
        kind = type(value)
        if kind is tl.tensor:
            handles.append(value.handle)
            kinds.append(value.type.name)
        elif kind in _PLAIN:
            kinds += kind, repr(value)  # 0.0 equals -0.0, and NaN equals nothing
        elif kind is tl.constexpr or kind in _SEQUENCES:
            inner = [value.value] if kind is tl.constexpr else value
            kinds += kind, len(inner)
            if not _describe(inner, kinds, handles):
                return False
        else:
            return False
    return True


def _replay(steps, fields, position, handles):
    for request, constants, operands in steps:
        arguments = [*constants]
        for place, source in operands:
            arguments[place] = handles[source]
        handles.append(request(*arguments))
    result = object.__new__(tl.tensor)
    result.__dict__ = fields.copy()
    result.handle = handles[position]
    return result


class _Recorder:
    """A builder that lists the requests whose answers can change."""

    def __init__(self, handles):
        self._handles, self._steps, self._whole = handles, [], True
        self._constants = {}

    def _position(self, value):
        return next((at for at, each in enumerate(self._handles) if each is value), None)

    def __getattr__(self, name):
        request = getattr(interpreter_builder, name)

        def listed(*arguments):
            result, constants, operands = request(*arguments), [*arguments], []
            for place, value in enumerate(arguments):
                if isinstance(value, TensorHandle) and id(value) not in self._constants:
                    constants[place] = None
                    operands.append((place, self._position(value)))
                    self._whole &= self._position(value) is not None
                elif isinstance(value, list | tuple):
                    self._whole &= not any(isinstance(each, TensorHandle) for each in value)
            if not operands and name.startswith(_FIXED):
                self._constants[id(result)] = result
            else:
                self._steps.append((request, constants, operands))
                self._handles.append(result)
            return result

        return listed if callable(request) else request

    def recording(self, result):
        """None unless `result` is one tensor, which the listed requests account for."""
        if self._whole and type(result) is tl.tensor:
            if id(result.handle) in self._constants:
                self._steps.append((lambda: result.handle, [], []))
                self._handles.append(result.handle)
            position = self._position(result.handle)
            if position is not None:
                return self._steps, {**vars(result), "handle": None}, position
        return None
