"""Low-precision screens, and the bounds that make them safe.

A screen moves each row to a nearby point that is cheap to compute with: the row is embedded,
centred, scaled, pulled back if it lies outside a ball or box, and rounded. A tile then gives a
*score* for each pair of moved rows. Three facts turn a score into bounds on the true distance:

1. The score's root is the distance between the moved rows, up to `Screen.blur` before the root and
   `Screen.relative` after it.
2. Rounding moved each row by at most `Encoded.error`, which is measured. By the triangle
   inequality a distance changes by at most the sum of the two errors.
3. Pulling rows back onto a convex set never increases a distance. So lower bounds hold for all
   rows, and upper bounds for all that are not `Encoded.loose`. An outlier costs only its own time.

Nothing here affects a result: whatever a screen cannot prove goes to the next, finer one, and the
last "screen" is the float64 definition itself.
"""

import enum
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, namespace, to_host
from covey.kernels._formulas import RUN
from covey.kernels._metric import Metric
from covey.kernels._rows import Rows

# Rows within this ball fit int16 and fp16, and half their squared distances fit int32.
BALL = 31_000.0
# The float32 screen has range to spare, so it leaves all but extreme rows where they are.
BOX = 64 * BALL
_PANEL_ROWS = 32  # a multiple of the rows that the CPU encodes together, whatever its registers
_MOST_COLUMNS = 1_000_000  # beyond this, rounding could carry a row out of the int16 range
_SAMPLE_ROWS, _SORTED_ROWS = 256, 48
_FAR = 500.0
_NORM_FORMULAS = {1: "manhattan", 2: "sqeuclidean", math.inf: "chebyshev"}


class Precision(enum.Enum):
    PRODUCT = 2  # dot products of 16-bit values; the number is the bytes per value
    SINGLE = 4  # direct differences in float32
    DOUBLE = 8  # direct differences in float64: the definition


class Encoded(NamedTuple):
    """Rows as one tier's tiles read them."""

    rows: Rows
    values: Array
    extra: Array  # half squared norms for a product, `Rows.extra` for the definition
    loose: Array = None  # per row: whether upper bounds fail for it
    error: float = 0.0
    cells: Any = None  # what a tier has learnt about which rows lie together


class Bounds(NamedTuple):
    """What a kernel needs to bound distances between two encoded sets. All fields are floats."""

    root: float  # the score is the length between moved rows to this power: 1 or 2
    blur: float
    relative: float
    error: float
    unit: float  # length / unit is the true distance to the power 1 / `power`
    power: float

    def floor(self, score: Array) -> Array:
        """The least true distance of any pair with at least this float64 score."""
        xp = namespace(score)
        length = xp.where(score > self.blur, score - self.blur, 0.0) ** (1 / self.root)
        length = length * (1 - self.relative) - self.error
        return (xp.where(length > 0, length, 0.0) / self.unit) ** self.power

    def ceiling(self, distance: float) -> float:
        """The greatest score of any pair within `distance`."""
        length = (distance ** (1 / self.power) * self.unit + self.error) / (1 - self.relative)
        return (length * length if self.root == 2 else length) + self.blur


@dataclass(frozen=True, eq=False)
class Screen:
    precision: Precision
    metric: Metric  # what a direct tile evaluates
    center: HostArray | None = None  # None leaves the values as they are stored
    scale: HostArray | None = None  # per column, with the weights folded in
    order: float = 1  # of the norm that a score stands for; with 2, the score is its square
    blur: float = 0.0
    relative: float = 0.0
    noise: float = 0.0  # what the float64 embedding itself may be off by
    unit: float = 1.0
    power: int = 1

    @property
    def exact(self) -> bool:
        return self.precision is Precision.DOUBLE

    def bounds(self, first: Encoded, second_error: float) -> Bounds:
        error = first.error + second_error + self.noise
        if self.precision is Precision.PRODUCT:
            error /= math.sqrt(2)  # its score is half the squared distance
        root = 2.0 if self.order == 2 else 1.0
        return Bounds(root, self.blur, self.relative, error, self.unit, float(self.power))

    def moved(self, rows: Rows) -> HostArray:
        """Rows on the host, within the box but not yet rounded."""
        values, factors = rows.embedding()
        with np.errstate(over="ignore", invalid="ignore"):
            centred = (values if factors is None else values * factors[:, None]) - self.center
            centred *= self.scale
            return centred.clip(-BOX, BOX, out=centred)

    def own_errors(self, queries: Rows) -> HostArray | float:
        """A limit on `Bounds.error` for each query. float32 moves a row by a share of its length,
        and a point is no longer than the query and their distance together, for which `relative`
        has room. So small rows are told apart, however large the others are."""
        if self.precision is not Precision.SINGLE or queries.place is not HOST:
            return math.inf
        moved, order = self.moved(queries), self.order
        lengths = np.vecdot(moved, moved) ** 0.5 if order == 2 else np.linalg.norm(moved, order, 1)
        return 2.0**-22 * lengths + self.noise

    def own_bounds(self, queries: Encoded, points_error: float) -> Bounds:
        """On the host, `bounds` with an array of errors: one for each query."""
        bounds = self.bounds(queries, points_error)
        if queries.rows.place is not HOST:
            return bounds
        errors: Any = np.full(len(queries.rows), bounds.error)
        return bounds._replace(error=np.minimum(errors, self.own_errors(queries.rows), out=errors))

    def holds(self, values: HostArray) -> bool:
        """Whether these plain rows lie within the ball, so that none is loose."""
        with np.errstate(over="ignore", invalid="ignore"):
            moved = (values - self.center) * self.scale
            return bool(np.vecdot(moved, moved).max() <= BALL * BALL)

    def resolves(self, distance: float, columns: int, clearance: float = 64) -> bool:
        """Whether `distance` is so many times the screen's doubt. By default, few pairs are then
        likely to be too close to it to call."""
        if self.exact:
            return True
        length = min(distance ** (1 / self.power) * self.unit, BALL)
        rounding = math.sqrt(columns) if self.precision is Precision.PRODUCT else BALL * 2.0**-22
        doubt = rounding + self.noise + self.blur / max(length, 1.0)
        return doubt * clearance < length


def whole_panels(rows: int) -> int:
    """At least so many rows, after which an encoding can be cut."""
    return _PANEL_ROWS * max(1, -(-rows // _PANEL_ROWS))


def exact_screen(metric: Metric) -> Screen:
    return Screen(Precision.DOUBLE, metric)


def float32_error(columns: int) -> float:
    """The relative error of a float32 sum of `columns` terms, added in runs."""
    return (min(columns, RUN) + columns // RUN + 4) * 2.0**-24


def screens_for(rows: Rows, product_error: float) -> list[Screen]:
    """The screens that suit `rows` and rows like them, coarsest first.

    `product_error` is how far the tier's product may be off per column, relative to the norms.
    """
    metric, norm = rows.metric, rows.metric.norm
    if norm is None or rows.columns > _MOST_COLUMNS:
        return []
    # Of a few wide rows, a larger sample would take as long as screening them does.
    wanted = _SAMPLE_ROWS if rows.columns < 256 else min(max(len(rows) // 12, 16), 64)
    values, factor = rows[0 : len(rows) : max(1, len(rows) // wanted)].embedding()
    sample = to_host(values).astype(np.float64)
    if factor is not None:
        sample *= to_host(factor)[:, None]
    columns = sample.shape[1]
    weights = np.ones(columns) if metric.weights is None else metric.weights
    stretch = np.where(weights > 0, weights ** (1 / norm.order), 0)
    by_column = sample[:: max(1, len(sample) // (_SORTED_ROWS if columns < 256 else 16))].T.copy()
    by_column.sort(axis=1)
    center = by_column[:, by_column.shape[1] // 2].copy()
    offsets = (sample - center) * stretch
    size = max(offsets.max(), -offsets.min()) or 1.0
    offsets /= size  # so that no square overflows
    radii = np.sort(np.sqrt(np.einsum("ij,ij->i", offsets, offsets))) * size
    # Leave room for the tail that the sample missed, but not for an outlier that it caught.
    radius = 1.3 * float(min(radii[-1], 4 * radii[int(0.98 * len(radii))]))
    # Nor for many, if the screen could then tell none of the other rows apart.
    if 0 < _FAR * (usual := float(radii[int(0.75 * len(radii))])) < radius:
        radius = 8 * usual
    if not 1e-150 < radius < 1e150:
        return []

    zoom = BALL / radius
    on_sphere = metric.name in ("cosine", "haversine")
    noise = (columns + 8) * 2.0**-50 * (BOX + (zoom if on_sphere else 0))
    plain = Metric(_NORM_FORMULAS[norm.order], columns)

    def screen(precision: Precision, blur: float, relative: float, unit: float) -> Screen:
        frame = center, zoom * stretch, norm.order
        return Screen(precision, plain, *frame, blur, relative, noise, unit, norm.power)

    # Reducers work out their bounds in float32, which this much relative slack covers.
    slack, unit = 2.0**-20, zoom * norm.factor
    ladder = [screen(Precision.SINGLE, 2.0**-100, float32_error(columns) + slack, unit)]
    if norm.order == 2:
        # The 2 covers half norms rounded to whole numbers.
        blur = 2 + product_error * (columns + 8) * (1.02 * BALL) ** 2
        ladder.insert(0, screen(Precision.PRODUCT, blur, slack, unit / math.sqrt(2)))
    return ladder


def unrooted_screen(metric: Metric) -> Screen:
    """The definition, short of the Euclidean root: that is left for the few pairs that matter."""
    if metric.name != "euclidean":
        return exact_screen(metric)
    return Screen(Precision.DOUBLE, replace(metric, name="sqeuclidean"), order=2, relative=2.0**-50)
