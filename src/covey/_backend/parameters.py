"""Checking the numbers and names that users pass as parameters."""

import math
from numbers import Integral, Real
from typing import Any


def as_count(value: Any, name: str, at_least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < at_least:
        raise ValueError(f"{name} must be a whole number of at least {at_least}, not {value!r}.")
    return int(value)


def as_amount(value: Any, name: str) -> float:
    if getattr(value, "shape", None) == ():  # such as one entry of an array of distances
        value = float(value)
    if not (isinstance(value, Real) and float(value) >= 0):
        raise ValueError(f"{name} must be a non-negative number, not {value!r}.")
    return float(value)


def as_positive(value: Any, name: str) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def as_share(value: Any, name: str) -> float:
    if not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise ValueError(f"{name} must be above 0 and at most 1, not {value!r}.")
    return float(value)


def check_choice(value: Any, name: str, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
