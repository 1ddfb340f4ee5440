"""Distance matrices as ``|x|² + |y|² - 2 x·y``: one instruction a column, where differences take
two.

Rows are centred first. An entry stands only if it is so large beside the two norms that it has the
contract's accuracy whatever the rounding. The others are measured directly, one by one.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import serial_blas
from covey.kernels._cpu.chords import LONGEST_CHORD, squared_chord
from covey.kernels._cpu.encode import aligned, centred_panels
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.lanes import (
    TALL,
    bits,
    cell_bytes,
    lanes_in,
    load,
    lowest_bit,
    prefetch,
    store,
    zeros_for,
)
from covey.kernels._cpu.tiles import PAIRS, compiled, pair_distances, stored, tall_tile
from covey.kernels._cpu.vectors import maximum, sqrt, where
from covey.kernels._formulas import RUN
from covey.kernels._metric import Metric
from covey.kernels._rows import Rows
from covey.kernels._screens import Screen, screens_for

_SAMPLE_ROWS, _MOST_DOUBTFUL = 48, 0.03
_CACHED_PANEL_BYTES = 1 << 19
_PENDING = 256
_LEAST_COSINE = 1e-4  # down to which the rounding of unit rows leaves a chord its 12 digits
_LEAST_SQUARE = 1e-9  # in the screen's units; this keeps clear of underflow, and of parallel rows
_KINDS = np.float32, np.float64
_PRODUCT = compiled(Metric("fused", 1))


def _least_share(metric: Metric, kind: Any, result: Any) -> float:
    """For products in one `kind` of float, and a `result` in the same or a narrower one."""
    # The product's two levels of sums, and the rounding of the rows, the norms and the rest.
    error = (min(metric.columns, RUN) + metric.columns // RUN + 12) * np.finfo(kind).eps / 2
    error *= 2 if kind is np.float64 else 1  # its norms are no more exact than its products
    allowed = (1e-5 if result == np.float32 else 1e-12) * (2 if metric.name == "euclidean" else 1)
    return float(error / allowed)


def _close_pairs(rows: HostArray, share: float) -> int:
    with serial_blas():
        products = rows @ rows.T
    sums = products.diagonal()[:, None] + products.diagonal()
    return int(np.count_nonzero(sums - 2 * products < share * sums)) - len(rows)


class Expansion(NamedTuple):
    screen: Screen  # its centre and scale
    dtype: Any
    least_share: float  # of the two squared norms, that an entry must have
    unit: float

    @classmethod
    def of(cls, points: Rows, dtype: Any) -> "Expansion | None":
        """In `dtype` or else float64; None if too many of the points' own distances would not
        stand."""
        # On few rows, a larger sample would take as long as the matrix does.
        some = points[:: max(1, len(points) // min(max(len(points) // 32, 12), _SAMPLE_ROWS))]
        metric, ladder = points.metric, screens_for(some, 0.0)
        if metric.name not in ("euclidean", "sqeuclidean", "cosine") or not ladder:
            return None
        # A power of two leaves whole numbers exact, and so their ties.
        zoom = ladder[-1].unit / (math.sqrt(2) if metric.name == "cosine" else 1)
        unit = 2.0 ** math.floor(math.log2(zoom))
        stretch = np.ones(points.columns) if metric.weights is None else np.sqrt(metric.weights)
        values, factors = some.embedding()
        sample = values if factors is None else (values * factors[:, None])[factors > 0]
        # Where rows differ greatly in size, the small ones are close beside any centre but 0.
        centers = ladder[-1].center, np.zeros(points.columns)
        for kind, center in itertools.product(_KINDS[dtype != np.float32 :], centers):
            share = _least_share(metric, kind, dtype)
            if _close_pairs((sample - center) * stretch, share) <= _MOST_DOUBTFUL * len(some) ** 2:
                screen = Screen(ladder[-1].precision, metric, center, unit * stretch)
                return cls(screen, kind, share, unit)
        return None

    def encode(self, rows: Rows) -> tuple[Rows, tuple[HostArray, HostArray]]:
        """A zero row under cosine gets a negative norm, as its distances need no product."""
        panels, norms = centred_panels(self.screen, rows, self.dtype)
        if rows.metric.name == "cosine":
            norms[: len(rows)][rows.extra == 0] = -1
        return rows, (panels, norms)

    def fill(self, queries: Any, points: Any, corner: tuple[int, ...], out: HostArray) -> None:
        metric, panels = self.screen.metric, points[1][0]
        rooted, unit = metric.name == "euclidean", 1 / self.unit
        rule = self.least_share, rooted, unit / (2 if metric.name == "cosine" else 1), unit
        by_chord = metric.weights is None and RUN <= metric.columns <= LONGEST_CHORD
        exact = compiled(metric), stored(queries[0]), stored(points[0]), by_chord, rooted
        lanes = panels.shape[2]
        group = min(max(1, _CACHED_PANEL_BYTES // panels[0].nbytes), len(panels))
        # Short rows' products are used at once, which overlaps the arithmetic with the writing.
        products = aligned((lanes * (metric.columns > 2 * RUN), group, lanes), panels.dtype)
        scratch = np.empty(lanes, out.dtype), *np.empty((2, _PENDING + lanes * TALL), np.int64)
        _fill(_PRODUCT, queries[1], points[1], exact, rule, corner, (products, *scratch), out)


@helper
def _multiply(
    product: Any, queries: Any, own: int, points: Any, begin: int, out: HostArray
) -> None:
    """One panel of queries with a few of points. A run of columns at a time stays in the first
    cache, while each tile asks for its share of the queries' next run."""
    (panels, columns, _), lanes, zero = points[0].shape, lanes_in(out), zeros_for(out)
    some, line = min(out.shape[1], panels - begin), 64 // cell_bytes(out)
    share = RUN * TALL // (some * line) + 1
    for column in range(0, columns, RUN):
        rows = queries[0][own : own + 1, column : column + RUN], queries[1]
        ahead = (own * columns + column + RUN) * lanes
        for panel in range(some):
            others = points[0][begin + panel : begin + panel + 1, column : column + RUN], points[1]
            for row in range(0, lanes, TALL):
                for _ in range(share):
                    prefetch(queries[0], ahead)
                    ahead += line
                tile = tall_tile(product, rows, row, others, 0)
                for r in range(TALL):
                    at = ((row + r) * out.shape[1] + panel) * lanes
                    store(out, at, tile[r] + load(out, at, zero) if column else tile[r])


@kernel
def _fill(
    product: Any,
    queries: Any,
    points: Any,
    exact: Any,
    rule: Any,
    corner: Any,
    scratch: Any,
    out: HostArray,
) -> None:
    top, bottom, left, right = corner
    least_share, rooted, scale, unit = rule
    products, tail, first, second = scratch
    panels, lanes = len(points[0]), lanes_in(products)
    group, zero, found = products.shape[1], zeros_for(products), 0
    # Where `_multiply` makes the products, the tiles below have no columns.
    width = 0 if products.size else points[0].shape[1]
    direct = (queries[0][:, :width], queries[1]), (points[0][:, :width], points[1])
    for begin in range(0, panels, group):
        for row in range(0, bottom - top, TALL):
            if products.size and row % lanes == 0:
                _multiply(product, queries, row // lanes, points, begin, products)
            for panel in range(begin, min(begin + group, panels)):
                at, step = (row % lanes * group + panel - begin) * lanes, group * lanes
                tile = tall_tile(product, direct[0], row, direct[1], panel)
                norms, start = load(points[1], panel * lanes, zero), left + panel * lanes
                blank = bits(norms < 0.0)
                real = ((1 << min(lanes, right - start)) - 1) & ~blank
                for r in range(TALL):
                    if top + row + r >= bottom:
                        continue
                    sums = norms + queries[1][row + r]
                    dots = load(products, at + r * step, zero) if products.size else tile[r]
                    squares = sums - (dots + dots)
                    distances = (sqrt(squares) if rooted else squares * unit) * scale
                    doubtful = real & ~bits(squares > maximum(sums * least_share, _LEAST_SQUARE))
                    if queries[1][row + r] < 0:
                        distances, doubtful = where(norms < 0.0, zero, zero + 1.0), 0
                    elif blank:
                        distances = where(norms < 0.0, zero + 1.0, distances)
                    if start + lanes <= right:
                        store(out, (top + row + r) * out.shape[1] + start, distances)
                    else:
                        store(tail, 0, distances)
                        for lane in range(right - start):
                            out[top + row + r, start + lane] = tail[lane]
                    while doubtful:
                        first[found], second[found] = row + r, panel * lanes + lowest_bit(doubtful)
                        found, doubtful = found + 1, doubtful & (doubtful - 1)
                if found >= _PENDING:
                    _measure(exact, first, second, found, top, left, out)
                    found = 0
    _measure(exact, first, second, found, top, left, out)


@helper
def _measure(
    exact: Any, first: HostArray, second: HostArray, count: int, top: int, left: int, out: HostArray
) -> None:
    metric, queries, points, by_chord, rooted = exact
    if by_chord:
        listed, count = count, 0
        for pair in range(listed):
            row, point = first[pair], second[pair]
            square = squared_chord(queries, row, points, point)
            out[top + row, left + point] = math.sqrt(square) if rooted else square
            first[count], second[count] = row, point
            count += queries[1].size > 0 and not (square >= _LEAST_COSINE or square == 0)
    for start in range(0, count, PAIRS):
        distances = pair_distances(metric, queries, first, points, second, start, count)
        for i in range(PAIRS):
            pair = min(start + i, count - 1)
            out[top + first[pair], left + second[pair]] = distances[i]
