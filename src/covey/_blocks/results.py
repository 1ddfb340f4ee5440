"""Joining what was worked out for each block of rows."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, Place, place_of
from covey._backend.memory import check_result_fits
from covey._backend.scratch import scratch_array
from covey.kernels import Rows


def fields_of(result: Any) -> list[Any]:
    """A result is one array, or a tuple or dict of them."""
    if isinstance(result, dict):
        return list(result.values())
    return list(result) if isinstance(result, tuple) else [result]


def shaped_like(result: Any, fields: list[Any]) -> Any:
    if isinstance(result, dict):
        return type(result)(zip(result, fields, strict=True))
    if isinstance(result, tuple):
        return type(result)(*fields) if hasattr(result, "_fields") else tuple(fields)
    return fields[0]


def moved(value: Any, place: Place) -> Any:
    """With all the arrays and `Rows` in it at `place`."""
    if isinstance(value, Rows):
        return value.moved(place)
    if isinstance(value, tuple):
        return shaped_like(value, [moved(field, place) for field in value])
    return place.put(value) if hasattr(value, "shape") else value


class Results:
    """Arrays with a line for each of `count` rows, at `home`. If they `may_spill`, large ones go to
    a temporary file: the results for a file larger than memory can be that too."""

    def __init__(self, count: int, home: Place, may_spill: bool) -> None:
        self._count, self._home, self._may_spill = count, home, may_spill
        self._arrays: list[Array] = []
        self._form: Callable[[list[Array]], Any] = lambda fields: fields[0]
        self._lock = threading.Lock()

    def write(self, start: int, result: Any) -> None:
        # Labels that a device cannot hold stay on the host.
        fields = [
            f if place_of(f) is HOST and f.dtype.kind not in "biuf" else self._home.put(f)
            for f in fields_of(result)
        ]
        with self._lock:
            if not self._arrays:
                empty = shaped_like(result, [None] * len(fields))
                self._form = lambda arrays: shaped_like(empty, arrays)
                if fields[0].shape[0] == self._count:
                    self._arrays = fields
                    return
                self._arrays = [self._room_for(field) for field in fields]
            for position, field in enumerate(fields):
                array = self._arrays[position]
                if field.dtype != array.dtype:  # such as labels that only some blocks lack
                    self._arrays[position] = array.astype(np.result_type(array, field), copy=False)
        for array, field in zip(self._arrays, fields, strict=True):
            array[start : start + field.shape[0], ...] = field

    def _room_for(self, field: Array) -> Array:
        shape = self._count, *field.shape[1:]
        if place_of(field) is not HOST:
            return self._home.empty(shape, field.dtype)
        if self._may_spill:
            return scratch_array(shape, field.dtype)
        what = f"A result of shape {shape}"
        check_result_fits(HOST, self._count * field[:1].nbytes, what, "Pass fewer rows at a time.")
        return np.empty(shape, field.dtype)

    def whole(self) -> Any:
        return self._form(self._arrays)
