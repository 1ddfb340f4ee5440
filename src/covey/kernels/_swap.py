"""What it would cost to replace a medoid by another row.

Let d1 and d2 be a row's distances to its nearest and second-nearest medoid, and d its distance to
the candidate. Whichever medoid leaves, the row gains ``min(d - d1, 0)``. If its own medoid leaves,
it also loses ``clip(d, d1, d2) - d1``. So one pass over the rows prices a candidate against all k
medoids (Schubert and Rousseeuw 2021, "Fast and eager k-medoids clustering").
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, blocks, place_of, to_host
from covey._backend.memory import budget, check_result_fits, rows_within_budget
from covey._backend.operations import sample_median
from covey._backend.validation import as_row_numbers
from covey.kernels._encoding import Screened
from covey.kernels._pairwise import distance_matrix, suits_float32
from covey.kernels._prepare import check_square, distances_to
from covey.kernels._problems import Problems
from covey.kernels._rows import Rows
from covey.kernels._scatter_sums import scatter_suits, sums_by_scatter
from covey.kernels._screens import Precision, Screen
from covey.kernels._tiers import tier_for
from covey.kernels._wide_sums import are_wide, summed_bands, summed_tiles

_ROWS_PER_PIECE = 2048
_FLOAT32_SUM_ERROR = 2.0**-18


def swap_costs(
    X: Any, medoids: Any, *, metric: str = "euclidean", p: float = 2, w: Any = None
) -> Array:
    """The change in total distance if medoid i gave way to row j, for every i and j.

    Parameters
    ----------
    X : array of shape (n, d) or (batch, n, d)
        With ``metric="precomputed"``, the (n, n) distances from each row to each candidate.
    medoids : integer array of shape (k,) or (batch, k)
        Distinct row numbers.
    metric, p, w
        As for `pairwise_distances`.

    Returns
    -------
    float64 array of shape (k, n) or (batch, k, n)
        Negative entries are improvements. Where row j is medoid i, the entry is 0; where it is
        another medoid, the entry is the cost of losing medoid i.

    Examples
    --------
    >>> swap_costs([[0.0], [1.0], [2.0]], [0])
    array([[ 0., -1.,  0.]])
    """
    problems = Problems(X, None, ("X", "X"), metric=metric, p=p, w=w)
    place, xp, n = problems.place, problems.place.xp, problems.n
    check_square(problems.m, n)
    numbers = as_row_numbers(medoids, "medoids", n)
    k = numbers.shape[-1]
    if numbers.shape[:-1] not in ((), problems.batch_shape):
        raise ValueError(
            f"medoids has shape {numbers.shape}: pass one list of row numbers, or with a batch of "
            "problems one list for each."
        )
    numbers = np.broadcast_to(numbers, (problems.count, k)).copy()
    what = f"A table of {k:,} x {n:,} swap costs"
    check_result_fits(place, 8 * problems.count * k * n, what, "KMedoids needs no such table.")

    def one(problem: int, rows: Rows, _: Rows) -> tuple[Array]:
        swaps, out = Swaps(rows), place.empty((k, n), xp.float64)
        nearest = two_nearest(rows, swaps.points[numbers[problem]])
        for block, costs in swaps.costs(nearest, k, np.arange(n)):
            out[:, block] = costs
        return (out,)

    return problems.solve(one, lambda b, D: (_costs_in_matrices(D, place.put(numbers[b])),))[0]


def _costs_in_matrices(matrices: Array, medoids: Array) -> Array:
    place = place_of(matrices)
    xp, k = place.xp, medoids.shape[1]
    picks = xp.broadcast_to(medoids[:, None, :], (*matrices.shape[:2], k))
    to_medoids = xp.take_along_axis(matrices, picks, axis=2)
    closest = xp.min(to_medoids, axis=2, keepdims=True)
    costs = []
    for leaving in range(k):
        others = xp.where(place.arange(k) == leaving, math.inf, to_medoids)
        after = xp.minimum(matrices, xp.min(others, axis=2, keepdims=True))
        costs.append(xp.sum(after - closest, axis=1))
    return xp.stack(costs, axis=1)


class TwoNearest(NamedTuple):
    """For each row: its nearest medoid, and the float64 distances to that and to the next."""

    labels: Array
    closest: Array
    runner_up: Array


def two_nearest(rows: Rows, medoids: Rows, numbers: Array | None = None) -> TwoNearest:
    """For the rows with these `numbers`, or for all."""
    place, xp, k = rows.place, rows.xp, len(medoids)
    fused = getattr(tier_for(rows), "two_nearest", None)
    if fused and not rows.metric.precomputed:
        return TwoNearest(*fused(rows if numbers is None else rows[numbers], medoids))
    count, parts = len(rows) if numbers is None else numbers.shape[0], []
    row_bytes = 24 * k + 8 * medoids.columns
    for block in blocks(count, rows_within_budget(place, row_bytes, (1 << 24) // k)):
        if numbers is not None and rows.metric.precomputed:  # whole rows would be slow to copy
            columns = xp.astype(medoids.values[:, 0], xp.int64)
            distances = xp.astype(rows.values[numbers[block][:, None], columns], xp.float64)
        else:
            some = rows[block if numbers is None else numbers[block]]
            distances = distance_matrix(some, medoids, xp.float64)
        labels = xp.argmin(distances, axis=1, keepdims=True)
        closest = xp.take_along_axis(distances, labels, axis=1)[:, 0]
        runner_up = xp.min(xp.where(place.arange(k) == labels, math.inf, distances), axis=1)
        parts.append((xp.astype(labels[:, 0], xp.int32), closest, runner_up))
    return TwoNearest(*(xp.concat(field) for field in zip(*parts, strict=True)))


class Swaps:
    """Prices candidates, given as row numbers on the host, against one set of rows."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.points = rows, rows.as_points()
        self._screened = Screened(rows)

    @functools.cached_property
    def _direct(self) -> Any:
        """A tier's `DirectRows`, if there is room to keep them."""
        rows, kind = self.rows, getattr(self._screened.tier, "DirectRows", None)
        fits = 64 * len(rows) * rows.columns <= budget(HOST) and not rows.metric.precomputed
        return kind(rows, keep=True) if kind and fits else None

    def two_nearest(self, medoids: HostArray) -> TwoNearest:
        if self._direct:
            return TwoNearest(*self._direct.two_nearest(self.points[medoids]))
        return two_nearest(self.rows, self.points[medoids])

    def distances_to(self, number: int) -> Array:
        point = self.points[number : number + 1]
        return self._direct.nearest(point)[1] if self._direct else distances_to(self.rows, point)

    def _sums(
        self, screen: Screen, nearest: Sequence[Array], groups: int, candidates: HostArray
    ) -> Iterator[tuple[slice, Array]]:
        tier, pieces = self._screened.tier, min(4, -(-len(self.rows) // _ROWS_PER_PIECE))
        encoding = self._screened.encoding(screen, pieces)
        candidate_bytes = 64 * (groups + 1) + 24 * self.points.columns + len(self.rows) // 16
        size = rows_within_budget(self.rows.place, candidate_bytes, 8 * tier.BLOCK_QUERIES)
        for block in blocks(len(candidates), size):
            encoded = tier.encode(screen, self.points[candidates[block]])
            yield block, tier.swap_sums(screen, encoding, encoded, nearest, groups)

    def costs(
        self, nearest: TwoNearest, k: int, candidates: HostArray
    ) -> Iterator[tuple[slice, Array]]:
        """The exact (k, candidates) swap costs, a block of candidates at a time."""
        for block, sums in self._sums(self._screened.exact, nearest, k, candidates):
            yield block, sums[:k, :] + sums[k, :]

    def gains(self, closest: Array, candidates: HostArray) -> HostArray:
        """By how much adding each candidate as a medoid would lower the total distance."""
        parts = self.costs(TwoNearest(self._one_group(), closest, closest), 1, candidates)
        return -np.concatenate([to_host(costs[0, :]) for _, costs in parts])

    def distance_sums(self) -> HostArray:
        """The total distance from all rows to each row."""
        parts = self.group_distance_sums(self._one_group(), 1)
        return np.concatenate([to_host(sums[0, :]) for _, sums in parts])

    def group_distance_sums(
        self, labels: Array, groups: int, rough: bool = False
    ) -> Iterator[tuple[slice, Array]]:
        """The total distance from each group's rows to each row, a block of rows at a time. If they
        may be `rough`, the distances need only the accuracy of `pairwise_distances`."""
        place, xp, n = self.rows.place, self.rows.xp, len(self.rows)
        if rough and scatter_suits(self.rows, groups):
            return sums_by_scatter(self.rows, xp.astype(labels, xp.int32), groups)
        if rough and are_wide(self.rows):
            summed = summed_tiles if place is HOST else summed_bands
            return summed(self.rows, xp.astype(labels, xp.int32), groups)
        tier, labels = self._screened.tier, xp.astype(labels, xp.int32)
        if place is not HOST and tier.PRODUCT_ERROR:
            # Most GPUs are dozens of times slower in float64.
            narrow = rough and n * n >= tier.SMALL_WORK and suits_float32(self.rows)
            screen = Screen(Precision.SINGLE, self.rows.metric) if narrow else self._screened.exact
            return self._sums(screen, [labels], groups, np.arange(n))
        unclipped = (place.full(n, value, xp.float64) for value in (0.0, math.inf))
        return self.costs(TwoNearest(labels, *unclipped), groups, np.arange(n))

    def _one_group(self) -> Array:
        return self.rows.place.full(len(self.rows), 0, self.rows.xp.int32)

    def promising(
        self, nearest: TwoNearest, k: int, total: float, candidates: HostArray
    ) -> HostArray:
        """The candidates that a screen cannot prove useless, given the `total` distance now.

        A cost rises with every distance in it, so lower bounds on those give one on the cost.
        """
        xp, n = self.rows.xp, len(self.rows)
        work = n * len(candidates) * (self.points.columns + 8)
        # On a device, a second call takes as long as a good deal of exact work.
        if self.rows.place is not HOST and work < 4 * self._screened.tier.SMALL_WORK:
            return candidates
        screen = self._screened.screen_resolving(float(sample_median(nearest.closest)) / 8, work)
        if screen.exact:
            return candidates
        keep = []
        for _, sums in self._sums(screen, nearest, k, candidates):
            loss = xp.min(sums[:k, :], axis=0)
            keep.append(to_host(loss + sums[k, :] < _FLOAT32_SUM_ERROR * (loss + 2 * total)))
        return candidates[np.concatenate(keep)]
