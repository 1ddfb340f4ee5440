"""What a metric is: its name, its parameters, and what a screen may assume about it."""

import functools
import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.parameters import check_choice
from covey._backend.validation import as_weights
from covey.kernels._mixture import Mixture

EARTH_RADIUS_KM = 6371.0088  # the IUGG mean radius

METRICS = (
    "euclidean",
    "sqeuclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "cosine",
    "hamming",
    "gower",
    "haversine",
    "haversine_km",
    "precomputed",
)
_ALIASES = {"l1": "manhattan", "cityblock": "manhattan", "l2": "euclidean"}
_MINKOWSKI_CASES = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
_LARGEST_UNROLLED_POWER = 16


class Norm(NamedTuple):
    """A norm between embedded rows that ranks pairs as the metric does.

    ``distance >= (norm / factor) ** power``, with equality for all but haversine.
    """

    order: float
    power: int = 1
    factor: float = 1.0


_NORMS = {
    "euclidean": Norm(2),
    "sqeuclidean": Norm(2, power=2),
    "manhattan": Norm(1),
    "chebyshev": Norm(math.inf),
    "cosine": Norm(2, power=2, factor=math.sqrt(2)),
}


class Formula(NamedTuple):
    """The part of a metric that tuned kernels are compiled for."""

    name: str
    weighted: bool = False
    whole_power: int = 0  # Minkowski's p, where repeated multiplication can stand in for pow


# Positions in `Metric.parameters`.
POWER, SAFE_RANGE, TOTAL_WEIGHT, HALF_ANGLE, DIAMETER, PARALLEL, ONE, WEIGHTS = range(8)


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    columns: int
    weights: HostArray | None = None
    p: float = 2.0
    degrees: bool = False
    mixture: Mixture | None = None  # for Gower's metric, which keeps its weights there

    @classmethod
    def parse(cls, name: Any, columns: int, p: Any = 2, w: Any = None) -> "Metric":
        """Check a metric as the user named it, for rows of `columns` values."""
        name = _ALIASES.get(name, name) if isinstance(name, str) else name
        check_choice(name, "metric", METRICS)
        if name == "minkowski":
            if not (isinstance(p, Real) and float(p) > 0):
                raise ValueError(f"The Minkowski power p must be a positive number, not {p!r}.")
            name = _MINKOWSKI_CASES.get(float(p), name)
        on_sphere = name.startswith("haversine")
        if on_sphere and columns != 2:
            raise ValueError(f"{name} needs 2 columns, latitude then longitude, not {columns}.")
        if w is not None and (on_sphere or name == "precomputed"):
            raise ValueError(f"Column weights have no meaning for metric={name!r}: leave w out.")
        return cls(
            "haversine" if on_sphere else name,
            columns,
            None if w is None else as_weights(w, "w", columns, "column"),
            float(p) if name == "minkowski" else 2.0,
            degrees=name == "haversine_km",
        )

    @property
    def precomputed(self) -> bool:
        return self.name == "precomputed"

    @property
    def radians_per_unit(self) -> float:
        return math.pi / 180 if self.degrees else 1.0

    @property
    def sphere_radius(self) -> float:
        return EARTH_RADIUS_KM if self.degrees else 1.0

    @property
    def norm(self) -> Norm | None:
        """None where no screen applies."""
        if self.name == "haversine":
            return Norm(2, factor=1 / self.sphere_radius)
        return _NORMS.get(self.name)

    @functools.cached_property
    def formula(self) -> Formula:
        whole = self.name == "minkowski" and self.p % 1 == 0 and self.p <= _LARGEST_UNROLLED_POWER
        return Formula(self.name, self.weights is not None, int(self.p) if whole else 0)

    @functools.cached_property
    def parameters(self) -> HostArray:
        """The numbers that formulas read at run time, followed by the column weights or else
        `Mixture.terms`."""
        weights = np.empty(0) if self.weights is None else self.weights
        tail = self.mixture.terms.reshape(-1) if self.mixture else weights
        weights = self.mixture.weights if self.mixture else weights
        numbers = np.empty(WEIGHTS + tail.size)
        numbers[POWER] = self.p
        numbers[SAFE_RANGE] = 2 ** (800 / max(self.p, 0.8))
        numbers[TOTAL_WEIGHT] = weights.sum() or self.columns
        numbers[HALF_ANGLE] = self.radians_per_unit / 2
        numbers[DIAMETER] = 2 * self.sphere_radius
        numbers[PARALLEL] = ((min(self.columns, 256) + 4) * 2.0**-53) ** 2
        numbers[ONE] = 1
        numbers[WEIGHTS:] = tail
        return numbers
