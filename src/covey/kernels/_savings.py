"""Each row's distance to the nearest of a growing set of seeds, and what a new seed would save."""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, blocks, place_of, to_host
from covey._backend.memory import budget
from covey._backend.operations import ordered_sum
from covey._backend.threads import parallel_map
from covey.kernels._encoding import Encoding, Screened
from covey.kernels._pairwise import distance_matrix
from covey.kernels._prepare import distances_to
from covey.kernels._rows import Rows
from covey.kernels._screens import Screen
from covey.kernels._tiers import tier_at

_PADDING = 64  # a fused reducer reads whole vectors
_WORK_PER_PIECE, _MOST_TABLED = 2e6, 2048


def savings_for(screened: Screened, weights: Array | None, first: int, seeds: int) -> Any:
    """`Savings` or its like, for choosing so many `seeds` after the `first`."""
    rows, n = screened.rows, len(screened.rows)
    quick = n * n * (rows.columns + 16) <= seeds * screened.tier.SMALL_WORK
    fits = n <= _MOST_TABLED and 24 * n * n <= min(budget(rows.place), budget(HOST))
    if quick and fits and not rows.sparse:
        return TabledSavings(rows, weights, first)
    plain = rows.metric.name in ("sqeuclidean", "cosine") and rows.metric.weights is None
    kind = rows.sparse and plain and getattr(tier_at(rows.place), "SparseSavings", None)
    if kind and 128 * n + 12 * rows.values.data.shape[0] <= budget(HOST):
        return kind(rows, weights, first, seeds)
    return Savings(screened, weights, first)


class TabledSavings:
    """`Savings` for rows so few that all their distances cost less than a call for each seed would.
    Those are kept on the host."""

    def __init__(self, rows: Rows, weights: Array | None, first: int) -> None:
        table = to_host(distance_matrix(rows, rows.as_points(), rows.xp.float64))
        self._to_each = table.T if rows.metric.precomputed else table  # others are symmetric
        self._weights = None if weights is None else to_host(weights)
        self.closest = self._to_each[first]

    def of(self, candidates: HostArray) -> HostArray:
        saved = self.closest - np.minimum(self._to_each[candidates], self.closest)
        return np.add.reduce(saved if self._weights is None else saved * self._weights, axis=1)

    def adopt(self, seed: int) -> None:
        self.closest = np.minimum(self.closest, self._to_each[seed])


class Savings:
    """Seeds and candidates are row numbers on the host."""

    def __init__(self, screened: Screened, weights: Array | None, first: int) -> None:
        self._screened, self._rows, self._weights = screened, screened.rows, weights
        self._points = points = screened.rows.as_points()
        self._padded = _padded(distances_to(self._rows, points[first : first + 1]))

    @property
    def closest(self) -> Array:
        return self._padded[: len(self._rows)]

    def of(self, candidates: HostArray) -> HostArray:
        """By how much each candidate would lower the weighted sum of `closest`."""
        return self._measure(candidates, adopt=False)

    def adopt(self, seed: int) -> None:
        self._measure(np.array([seed]), adopt=True)

    def _encoding(self, screen: Screen) -> tuple[Encoding, int]:
        """And the threads that a pass over it is worth."""
        rows = self._rows
        cells = rows.values.data.shape[0] if rows.sparse else len(rows) * rows.columns
        work = cells * screen.precision.value + 64 * len(rows)
        pieces = min(8, 2 * int(work // _WORK_PER_PIECE) or 1)
        return self._screened.encoding(screen, pieces), self._screened.tier.workers(2 * work)

    def _measure(self, candidates: HostArray, adopt: bool) -> HostArray:
        rows, screen, tier = self._rows, self._screened.exact, self._screened.tier
        fused = getattr(tier, "savings", None)
        if fused is None:
            return self._measure_all(candidates, adopt)
        (encoding, workers), encoded = self._encoding(screen), tier.encode(screen, rows[candidates])

        def measure(span: slice) -> HostArray:
            weights = None if self._weights is None else self._weights[span]
            return fused(screen, encoding[span], encoded, self._padded[span], weights, adopt)

        return np.sum(parallel_map(measure, encoding.spans, workers), axis=0)

    def _measure_all(self, candidates: HostArray, adopt: bool) -> HostArray:
        rows, xp, points = self._rows, self._rows.xp, self._points[candidates]
        parts = []
        # A fixed block keeps the order of the sums, and takes about a number per row.
        for block in blocks(len(rows), max(math.ceil(len(rows) / 4), 1 << 16)):
            before = self._padded[block][:, None]
            after = xp.minimum(distance_matrix(rows[block], points, xp.float64), before)
            saved = before - after
            if self._weights is not None:
                saved = saved * self._weights[block][:, None]
            parts.append(xp.sum(saved, axis=0))
            if adopt:
                self._padded[block] = after[:, 0]
        return to_host(ordered_sum(xp.stack(parts)))


def _padded(values: Array) -> Array:
    place = place_of(values)
    return place.xp.concat([values, place.full(_PADDING, 0.0, place.xp.float64)])
