"""Models as JSON, with their arrays set aside.

Numbers, text, None and lists stand for themselves. Anything else is an object with one key, which
says what it is.
"""

import dataclasses
import datetime
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, HostArray, place_of, to_host
from covey._table import ResultTable
from covey.saving._registry import class_named, name_of

_PLAIN_KINDS = "biufUSmM"
_GENERATORS = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}
_NOT_SAVED = ("_metadata_request", "_sklearn_output_config")  # scikit-learn's own settings


def state_of(model: Any) -> dict[str, Any]:
    if isinstance(model, tuple):
        return model._asdict()  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(model):
        return {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    return {key: value for key, value in model.__getstate__().items() if key not in _NOT_SAVED}


class Writer:
    def __init__(self) -> None:
        self.arrays: list[HostArray] = []
        self._written: dict[int, tuple[Any, Any]] = {}

    def write(self, value: Any, where: str = "the model") -> Any:
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if name := name_of(type(value)):
            fields = {
                key: self.write(item, f"{name}.{key}") for key, item in state_of(value).items()
            }
            return {"object": [name, fields]}
        if isinstance(value, list | tuple | range):
            items = [self.write(item, where) for item in value]
            return {"tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, Mapping):
            pairs = [
                [self.write(key, where), self.write(item, where)] for key, item in value.items()
            ]
            return {"table" if isinstance(value, ResultTable) else "dict": pairs}
        if isinstance(value, np.random.Generator):
            return {"generator": self.write(value.bit_generator.state)}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.write(value.get_state())}
        if isinstance(value, datetime.date):
            return {
                "datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()
            }
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.array([value]), where)}
        if hasattr(value, "__array__") or place_of(value) is not HOST:
            return self._array(value, where)
        raise TypeError(
            f"Cannot save {where}: it is a {type(value).__name__}, and a file holds only "
            "covey's models and "
            "plain data, never code."
        )

    def _array(self, value: Any, where: str) -> Any:
        if id(value) not in self._written:  # models often refer to one array twice
            array = to_host(value)
            if array.dtype.kind in _PLAIN_KINDS:
                self.arrays.append(np.asarray(array, order="C"))
                entry = {"array": [len(self.arrays) - 1, array.dtype.str, array.shape]}
            else:
                entry = {
                    "objects": [
                        [self.write(item, where) for item in array.ravel().tolist()],
                        array.shape,
                    ]
                }
            self._written[id(value)] = value, entry
        return self._written[id(value)][1]


class Reader:
    def __init__(
        self,
        bytes_of: Callable[[int], bytearray],
        upgrade: Callable[[str, dict[str, Any]], dict[str, Any]],
        check: Callable[[Any], None],
    ) -> None:
        self._bytes_of, self._upgrade, self._check = bytes_of, upgrade, check
        self._arrays: dict[int, HostArray] = {}

    def read(self, entry: Any) -> Any:
        if isinstance(entry, list):
            return [self.read(item) for item in entry]
        if not isinstance(entry, dict):
            return entry
        ((kind, content),) = entry.items()
        match kind:
            case "float":
                return float(content)
            case "tuple":
                return tuple(self.read(content))
            case "dict" | "table":
                return (dict if kind == "dict" else ResultTable)(self.read(content))
            case "array":
                return self._array(*content)
            case "scalar":
                return self.read(content)[0]
            case "objects":
                return np.fromiter(self.read(content[0]), object).reshape(content[1])
            case "date" | "datetime":
                return getattr(datetime, kind).fromisoformat(content)
            case "generator":
                state = self.read(content)
                source = _GENERATORS[state["bit_generator"]]()
                source.state = state
                return np.random.Generator(source)
            case "random_state":
                legacy = np.random.RandomState()
                legacy.set_state(self.read(content))
                return legacy
            case "object":
                name, fields = content[0], {k: self.read(v) for k, v in content[1].items()}
                model = _built(class_named(name), self._upgrade(name, fields))
                self._check(model)
                return model
        raise ValueError(f"unknown entry {kind!r}")

    def _array(self, number: int, dtype: str, shape: list[int]) -> HostArray:
        if np.dtype(dtype).kind not in _PLAIN_KINDS:
            raise ValueError(f"an array of type {dtype}")
        if number not in self._arrays:
            array = np.frombuffer(self._bytes_of(number), dtype).reshape(shape)
            self._arrays[number] = array.astype(array.dtype.newbyteorder("="), copy=False)
        return self._arrays[number]


def _built(kind: type, fields: dict[str, Any]) -> Any:
    if issubclass(kind, tuple) or dataclasses.is_dataclass(kind):
        return kind(**fields)
    if odd := [key for key in fields if key.startswith("__") or callable(getattr(kind, key, None))]:
        raise ValueError(f"{kind.__name__} has no field {odd[0]}")
    model: Any = object.__new__(kind)
    vars(model).update(fields)
    return model
