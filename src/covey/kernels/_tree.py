"""Spatial pruning: rows in k-d order, with a box around every node, so that tiles can be skipped.

The tree is implicit. Node 1 is the root, node i has children 2i and 2i + 1, and leaf j, which is
node ``leaves + j``, holds `Tree.leaf` consecutive rows. A *walk* takes a packet of nearby queries
through it, from their own leaf outward, and passes over each node that none of them can reach.

Boxes only exclude. Their gaps are lower bounds, so a walk returns what brute force would.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, blocks
from covey._backend.operations import set_rows
from covey._backend.threads import parallel_map
from covey.kernels._metric import TOTAL_WEIGHT, Metric, Norm
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Screen, screens_for, unrooted_screen
from covey.kernels._tiers import portable_tier, tier_at

PACKET = 32
WIDE_LEAF = 8 * PACKET
FEW_AXES = 6  # up to here boxes prune so well that small leaves and exact tiles are quickest
_MOST_AXES = 32  # and beyond this, even distinct clusters' boxes overlap
_CATEGORIES_FIRST = 4  # a range of codes counts as up to so many ranges of a number
_RISING_WITH_GAPS = "euclidean", "sqeuclidean", "manhattan", "chebyshev"


class Geometry(NamedTuple):
    """How a gap between boxes bounds a distance: all floats, for kernels.

    The gap is the norm of the stretched coordinate gaps. No pair within a distance d has a gap
    over ``d ** (1 / power) * factor + slack``.
    """

    order: float
    power: float
    factor: float
    slack: float


class Packets(NamedTuple):
    """Queries for a walk, sorted so that neighbours in the list are neighbours in space."""

    rows: Rows
    coordinates: Array
    homes: Array  # the leaf where each begins
    labels: Array | None = None
    rivals: bool = False


def bounding_norm(metric: Metric) -> Norm | None:
    if metric.mixture:  # a mean over the shared columns is at least that over all
        return Norm(1, factor=float(metric.parameters[TOTAL_WEIGHT]))
    return Norm(math.inf) if metric.name == "minkowski" else metric.norm


def axes_of(rows: Rows) -> int:
    """How many coordinates a tree's boxes would have; 0 if it could have none."""
    metric = rows.metric
    axes = 3 if metric.name == "haversine" else metric.columns
    able = bounding_norm(metric) and (rows.place is HOST or not metric.mixture)
    return axes if able and axes <= _MOST_AXES else 0


class Scales(NamedTuple):
    """For each axis."""

    stretch: HostArray  # what a gap is multiplied by, so that its weight counts under a plain norm
    caps: HostArray  # the most that it then adds, under Gower's metric
    spread: HostArray  # what it is multiplied by to choose an axis to split


def scales_of(metric: Metric, axes: int) -> Scales:
    if mixture := metric.mixture:
        weights, slopes, caps = mixture.terms[:, :axes]
        # A column of categories is split before the others, until few of them are left together.
        codes = np.maximum((mixture.highs - mixture.lows)[:axes] / _CATEGORIES_FIRST, 1)
        return Scales(slopes.copy(), caps.copy(), np.where(caps < np.inf, weights / codes, slopes))
    weights = np.ones(axes) if metric.weights is None else metric.weights[:axes]
    power = metric.p if metric.name == "minkowski" else (bounding_norm(metric) or Norm(1)).order
    stretch = np.where(weights > 0, weights ** (1 / power), 0)
    return Scales(stretch, np.full(axes, np.inf), stretch)


def sortable(coordinates: Array, metric: Metric) -> Array:
    """With missing cells just below their column's others, so that they stay together."""
    if not (metric.mixture and coordinates.shape[1] and (gaps := np.isnan(coordinates)).any()):
        return coordinates
    low = np.fmin.reduce(coordinates, initial=np.inf)
    low = np.where(low < np.inf, low, 0)
    return np.where(gaps, np.nextafter(low, np.finfo(low.dtype).min), coordinates)


class Tree:
    """Everything but `ids` is in terms of *positions*: places in the sorted order."""

    def __init__(
        self, rows: Rows, boxes: bool = True, thin: bool = False, columns: HostArray | None = None
    ) -> None:
        """`thin` rows vary in only a few directions, however many columns they have. Rows that are
        too wide for boxes may have them in just some `columns`."""
        place, metric = rows.place, rows.metric
        self.tier = tier = tier_at(place)
        if metric.precomputed and place is not HOST:  # its tiles cannot keep a matrix's rows
            self.tier = tier = portable_tier()
        self.axes = axes_of(rows) if tier.PRUNES and boxes else 0
        self.axes, self._columns = self.axes if columns is None else len(columns), columns
        self.fine = thin or 0 < self.axes <= FEW_AXES
        self.leaf = PACKET if self.fine else WIDE_LEAF
        self.depth = (-(-len(rows) // self.leaf) - 1).bit_length()

        norm = bounding_norm(metric) or Norm(1)
        on_sphere = metric.name in ("cosine", "haversine")
        slack = on_sphere * (self.axes + 8) * 2.0**-49 + 1e-150  # smaller gaps square to nothing
        self.geometry = Geometry(
            float(norm.order), float(norm.power), norm.factor * (1 + 1e-11), slack
        )
        scales = scales_of(metric, self.axes if columns is None else rows.columns)
        scales = scales if columns is None else Scales(*(each[columns] for each in scales))
        self.stretch, self.caps = place.put(scales.stretch), scales.caps

        self.ids, self.rows = place.arange(len(rows)), rows
        if self.axes:
            unsorted = sortable(self.coordinates_of(rows), metric)
            self.ids = tier.spatial_order(unsorted, scales.spread, self.leaf)
            self.rows = rows[self.ids]
        self.points, self.coordinates = self.rows.as_points(), self.coordinates_of(self.rows)
        filled = sortable(self.coordinates, metric)
        self.low, self.high = self._sorted_boxes = tier.boxes(filled, self.leaf, self.leaves)
        if filled is not self.coordinates:  # a missing cell is as near as can be to any other
            gaps = np.isnan(self.coordinates).astype(filled.dtype)
            unbounded = tier.boxes(gaps, self.leaf, self.leaves)[1] > 0
            self.low = np.where(unbounded, -np.inf, self.low)
            self.high = np.where(unbounded, np.inf, self.high)
        self.screen = unrooted_screen(metric)
        self._encoded: tuple[Screen, Encoded] | None = None
        self._labelled: tuple[Array, tuple[Array, Array]] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def leaves(self) -> int:
        return 1 << self.depth

    @property
    def encoded(self) -> Encoded:
        """The points under `screen`, which a caller may set to a coarser one."""
        if self._encoded is None or self._encoded[0] is not self.screen:
            self._encoded = self.screen, self.tier.encode(self.screen, self.points)
        return self._encoded[1]

    @functools.cached_property
    def in_float32(self) -> tuple[Screen, Encoded] | None:
        """A screen for many queries' walks, and the points under it; if the leaves are small."""
        ladder = screens_for(self.points, 0.0) if self.fine and self.axes else None
        return (ladder[-1], self.tier.encode(ladder[-1], self.points)) if ladder else None

    @functools.cached_property
    def positions(self) -> Array:
        """The inverse of `ids`."""
        positions = self.rows.xp.empty_like(self.ids)
        set_rows(positions, self.ids, self.rows.place.arange(len(self)))
        return positions

    @functools.cached_property
    def id_ranges(self) -> tuple[Array, Array]:
        return self.ranges(self.ids)

    def label_ranges(self, labels: Array) -> tuple[Array, Array]:
        """`ranges`, kept for later walks with the same array, which must therefore not change."""
        if self._labelled is None or self._labelled[0] is not labels:
            self._labelled = labels, self.ranges(labels)
        return self._labelled[1]

    def ranges(self, values: Array) -> tuple[Array, Array]:
        """The least and greatest of a number per point, in each node."""
        xp = self.rows.xp
        return self.tier.boxes(xp.astype(values, xp.float64)[:, None], self.leaf, self.leaves)

    def tight(self, radius: float) -> Array:
        """For each node, whether its box shows that all its points are within `radius` of each
        other. Rounding keeps the order of gaps, so no pair is farther apart than two corners."""
        place, metric = self.rows.place, self.rows.metric
        if not (self.axes and self._columns is None and metric.name in _RISING_WITH_GAPS):
            return place.full(2 * self.leaves, False, place.xp.bool)
        nodes = place.arange(2 * self.leaves)
        corners = Rows(self.low, metric), Rows(self.high, metric)
        return self.tier.paired(*corners, nodes, nodes) <= radius

    def coordinates_of(self, rows: Rows) -> Array:
        if not self.axes:
            return rows.place.empty((len(rows), 0), rows.xp.float64)
        values, factors = rows.embedding()
        values = values if self._columns is None else values.take(self._columns, axis=1)
        return values if factors is None else values * factors[:, None]

    def own(self, positions: Array | None = None) -> Packets:
        """The tree's own points as queries: all, or those at ascending `positions`."""
        if positions is None:
            homes = self.rows.place.arange(len(self)) // self.leaf
            return Packets(self.rows, self.coordinates, homes)
        rows = self.rows[positions]
        return Packets(rows, self.coordinates_of(rows), positions // self.leaf)

    def locate(self, queries: Rows) -> tuple[Array, Packets]:
        """Other rows as queries, and the order that they were put in."""
        place, xp, count = queries.place, queries.xp, len(queries)
        axis, edge = self._splits

        def descend(block: slice) -> Array:
            flat = xp.reshape(self.coordinates_of(queries[block]), (-1,))
            starts = place.arange(block.stop - block.start) * self.axes
            node = xp.ones_like(starts)
            for _ in range(self.depth):
                beyond = xp.take(flat, starts + xp.take(axis, node)) > xp.take(edge, node)
                node = 2 * node + xp.astype(beyond, xp.int64)
            return node - self.leaves

        parts = blocks(count, 32 * self.tier.BLOCK_QUERIES)
        homes = xp.concat(parallel_map(descend, parts, self.tier.workers(100 * count)))
        keys = xp.sort(homes * count + place.arange(count), stable=False)
        order = keys % count
        rows = queries[order]
        return order, Packets(rows, self.coordinates_of(rows), keys // count)

    @functools.cached_property
    def _splits(self) -> tuple[Array, Array]:
        """For each inner node, an axis and a value that part its children."""
        xp, (low, high) = self.rows.xp, self._sorted_boxes
        filled = xp.maximum(low[0::2, 0], low[1::2, 0]) < math.inf  # node 0 is empty too
        sides = low[0::2, :], high[0::2, :], low[1::2, :], high[1::2, :]
        first, left, right, last = (xp.where(filled[:, None], side, 0.0) for side in sides)
        # Among ties the children only touch, as they do along a constant column: take the widest.
        merits = xp.where(right < left, right - left, (last - first) * self.stretch)
        axis = xp.argmax(xp.where(self.stretch > 0, merits, -math.inf), axis=1)
        edge = xp.take_along_axis(left, axis[:, None], axis=1)[:, 0]
        return axis, xp.where(filled, edge, math.inf)
