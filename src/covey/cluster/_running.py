"""Centres that are the means of all the rows that they were ever given."""

from typing import Any, cast

import numpy as np

from covey._backend.arrays import Array, HostArray, blocks, to_host
from covey._backend.operations import count_labels, set_rows
from covey._backend.parameters import as_amount
from covey._blocks import Dataset
from covey.cluster._lloyd import moved_centers, on_sphere, origins_for, pulls
from covey.kernels import (
    ROWS_TO_JUDGE,
    Assigner,
    Rows,
    bind,
    group_sums,
    has_settled,
    stepper_for,
    tier_at,
)

_CELLS_AT_ONCE = 1 << 20  # many batches are fetched together: from a cluster, each fetch is slow


class RunningMeans:
    def __init__(self, data: Dataset, centers: Array, masses: Array, least_share: float) -> None:
        self._centers, self.masses, self.steps, self.unjudged = centers, masses, 0, 0
        self._data, self._least_share = data, as_amount(least_share, "reassignment_ratio")
        self._origins, self._scaled = None, cast(Any, None)
        self._stepper: Any = None

    def hasten(self) -> None:
        """For many steps on sparse rows, take a tier's way to leave their zeros out. It does not
        measure shifts."""
        scaled = getattr(tier_at(self._data.place), "ScaledPoints", None)
        if scaled and self._data.sparse:
            self._centers, self._scaled = None, scaled(self._centers)

    def centers(self) -> Array:
        """Steps after this are dense ones."""
        if self._scaled:
            self._centers, self._scaled = self._scaled.values(), None
        return self._centers

    def follow(self, batches: HostArray, watch: HostArray, rng: np.random.Generator) -> bool:
        """A step for each line of row numbers, until `has_settled`. Returns whether it has."""
        data, size = self._data, batches.shape[1]
        if not self.steps and not data.sparse:
            self._stepper = stepper_for(data.place, data.metric, self.masses.shape[0], size)
        if self._stepper and (everything := data.at_hand()) is not None:
            return self._stride(everything, batches, watch, rng)
        # A sparse cell takes several times as long to fetch.
        width = int(4 * data.values.cells_per_row) + 8 if data.sparse else data.columns
        for some in blocks(len(batches), _CELLS_AT_ONCE // (size * width)):
            rows = data.take(batches[some].reshape(-1))
            if self._stepper:
                if self._stride(rows, np.arange(len(rows)).reshape(-1, size), watch, rng):
                    return True
                continue
            for batch in blocks(len(rows), size):
                cost, shift = self.learn(rows[batch], None, rng)
                if has_settled(watch, self.steps, cost, shift):
                    return True
        return False

    def _stride(
        self, rows: Rows, batches: HostArray, watch: HostArray, rng: np.random.Generator
    ) -> bool:
        means = self._centers, self.masses = np.array(self._centers, order="C"), self.masses
        while len(batches):
            counts = self.steps, self.unjudged
            stride = self._stepper.run(
                rows.values, batches, means, counts, watch, self._least_share
            )
            self.steps, self.unjudged = self.steps + stride.steps, stride.unjudged
            last, batches = batches[stride.steps - 1], batches[stride.steps :]
            self._reassign(rows, stride.distances, rng, last)
            if stride.settled:
                return True
        return False

    def learn(
        self, rows: Rows, weights: Array | None, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Returns the mean distance before the step, and how far the step moved the centres."""
        xp, weights, count = rows.xp, pulls(rows, weights), self.masses.shape[0]
        labels, distances = (self._scaled and self._scaled.nearest(rows)) or self._nearest(rows)
        # The mass of unit rows is their number, whatever lengths they came with.
        masses = rows.extra * weights if rows.metric.name == "cosine" else weights
        totals = self.masses + xp.astype(count_labels(labels, count, masses), xp.float64)
        move = self._move_scaled if self._scaled else self._move
        shift, self.masses = move(rows, labels, weights, totals), totals
        self.steps, self.unjudged = self.steps + 1, self.unjudged + len(rows)
        chances = distances if weights is None else xp.where(weights > 0, distances, 0.0)
        self._reassign(rows, chances, rng)
        return float(xp.mean(distances)), shift

    def _nearest(self, rows: Rows) -> tuple[Array, Array]:
        return Assigner(rows, once=True).nearest(bind(self.centers(), rows.metric))

    def _move(self, rows: Rows, labels: Array, weights: Array | None, totals: Array) -> float:
        """All that a centre was given before counts as so much weight at its own place."""
        before, spherical = self._centers, rows.metric.name == "cosine"
        self._origins = origins = origins_for(self._data, before, self._origins)
        sums = group_sums(rows, labels, weights, origins)
        sums[:, -1] = totals
        kept = (self.masses / rows.xp.where(totals > 0, totals, 1.0))[:, None]
        starts = before * kept if rows.sparse else origins + (before - origins) * kept
        self._centers, shift = moved_centers(sums, starts, before, spherical)
        return shift

    def _move_scaled(
        self, rows: Rows, labels: Array, weights: Array | None, totals: Array
    ) -> float:
        divisors = np.where(totals > 0, totals, 1.0)
        self._scaled.scale(np.where(totals > 0, self.masses / divisors, 1.0))
        pull = 1.0 if weights is None else weights
        self._scaled.add(rows.values, labels, pull / divisors[labels])
        if rows.metric.name == "cosine":
            lengths = self._scaled.lengths()
            self._scaled.scale(1 / np.where(lengths > 0, lengths, 1.0))
        return np.inf

    def _reassign(
        self, rows: Rows, distances: Array, rng: np.random.Generator, batch: HostArray | None = None
    ) -> None:
        """If it is time, move idle centres to rows far from their own. The `distances` are for the
        rows that `batch` lists, or for all."""
        if not (self._least_share and self.unjudged >= ROWS_TO_JUDGE * self.masses.shape[0]):
            return
        masses, self.unjudged = to_host(self.masses), 0
        (idle,) = np.nonzero(masses <= self._least_share * masses.mean())
        if len(idle) == 0 or len(idle) == len(masses):
            return
        chances = to_host(distances)
        idle = idle[: min(np.count_nonzero(chances), len(chances) // 2)]
        if len(idle):
            drawn = rng.choice(len(chances), len(idle), replace=False, p=chances / chances.sum())
            chosen = rows[drawn if batch is None else batch[drawn]].float64()
            chosen = on_sphere(chosen) if rows.metric.name == "cosine" else chosen
            if self._scaled:
                self._scaled.put(idle, chosen)
            else:
                set_rows(self._centers, rows.place.put(idle), chosen)
            fresh = rows.place.full(
                len(idle), float(np.delete(masses, idle).min()), rows.xp.float64
            )
            set_rows(self.masses, rows.place.put(idle), fresh)
