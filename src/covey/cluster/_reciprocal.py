"""Reducible linkages, in rounds: all pairs of clusters that are each other's nearest merge at once.

Under complete, average, weighted and Ward linkage, a merged cluster is never nearer to a third than
the nearer of its parts was. So such a pair would merge sooner or later whatever else happened, and
a cluster's nearest stays that until it is merged (Bruynooghe 1977; Murtagh 1983).

Where one cluster takes in all the others in turn, as among rows with heavy tails, each round merges
next to nothing. After some such *idle* rounds, single merges in compiled code finish the job.
"""

import functools
from typing import Protocol, cast

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, to_host
from covey._backend.memory import check_working_matrix_fits
from covey._backend.operations import lookup, set_rows
from covey._backend.progress import report
from covey.cluster._centroid import merge_closest
from covey.cluster._dendrogram import Merges
from covey.kernels import (
    FEW_AXES,
    Metric,
    Rows,
    Screened,
    WardScan,
    distance_matrix,
    neighbors,
    scans,
    tier_at,
    without_self,
)

_LEAST_QUERIES = 64
_WORK_FOR_ROUNDS = 4e7
_IDLE_MERGES, _IDLE_ROUNDS, _LEAST_CHAINED = 4, 16, 256
_MANY_ROWS, _MANY_COLUMNS = 4000, 64


class Clusters(Protocol):
    """A cluster's slot is the number of one of its rows."""

    def nearest(self, slots: HostArray) -> tuple[HostArray, HostArray]: ...

    def merge(
        self, kept: HostArray, gone: HostArray, weights: tuple[HostArray, HostArray]
    ) -> None: ...


def merge_reciprocals(clusters: Clusters, sizes: HostArray, by_size: bool) -> Merges:
    """Without `by_size`, the two sides of a merge count alike."""
    n, sizes = len(sizes), sizes.astype(np.float64)
    distance, nearest, height = np.zeros(n), np.zeros(n, np.int64), np.zeros(n)
    alive, stale, quota, rounds = np.arange(n), np.ones(n, bool), n, []
    idle = 0
    while len(alive) > 1:
        report("Merging clusters", n - len(alive), n - 1)
        # On random flags, `compress` is several times as quick as indexing.
        asking, fresh = alive.compress(stale[alive]), alive
        if len(asking) > quota:
            # Where one cluster is everyone's nearest, asking all after each merge would be cubic.
            # Those at the end of a chain go first, and then the lowest old distances: lower bounds.
            wanted = np.isin(asking, nearest[fresh := alive[~stale[alive]]])
            asking = np.sort(asking[np.lexsort((distance[asking], ~wanted))[:quota]])
            fresh = np.sort(np.concatenate([fresh, asking]))
        if len(asking):
            distance[asking], nearest[asking] = clusters.nearest(asking)
            stale[asking] = False

        kept, gone, heights = _pairs(fresh, distance, nearest, stale)
        quota, idle = max(_LEAST_QUERIES, 8 * len(kept)), idle + (len(kept) <= _IDLE_MERGES)
        if len(kept):
            first, second = (sizes[kept], sizes[gone]) if by_size else np.ones((2, len(kept)))
            # Scaled exactly, so that no weighted sum of distances overflows.
            scale = np.ldexp(1.0, -np.frexp(first + second)[1])
            clusters.merge(kept, gone, (first * scale, second * scale))
            # Rounding must not put a merge below one of its parts.
            height[kept] = heights = np.maximum(heights, np.maximum(height[kept], height[gone]))
            rounds.append(Merges(kept, gone, heights))
            sizes[kept] += sizes[gone]
            merged = np.zeros(n, bool)
            merged[gone] = True
            alive = alive.compress(~merged[alive])
            merged[kept] = stale[kept] = True
            stale[alive.compress(merged[nearest[alive]])] = True
            if len(alive) > 1 and (last := _last_merges(clusters, alive, sizes, by_size, idle)):
                rounds.append(_above_their_parts(last, height))
                break
    return Merges.join(*rounds).by_height()


def _last_merges(
    clusters: Clusters, alive: HostArray, sizes: HostArray, by_size: bool, idle: int
) -> Merges | None:
    """All that are left, if taking them one by one is now the quicker way."""
    if isinstance(clusters, WardClusters):
        return clusters.last_merges(idle)
    chained = getattr(clusters, "chained_merges", None)
    if chained and idle >= _IDLE_ROUNDS and len(alive) >= _LEAST_CHAINED:
        return Merges(*chained(alive, sizes if by_size else None))
    return None


def _above_their_parts(merges: Merges, height: HostArray) -> Merges:
    """For merges of clusters that were made at this `height`."""
    made, heights = dict[int, float](), []
    floors = np.maximum(merges.heights, np.maximum(height[merges.first], height[merges.second]))
    for one, two, floor in zip(*map(np.ndarray.tolist, (*merges[:2], floors)), strict=True):
        made[one] = made[two] = own = max(floor, made.get(one, 0.0), made.get(two, 0.0))
        heights.append(own)
    return merges._replace(heights=np.array(heights))


def _pairs(fresh: HostArray, distance: HostArray, nearest: HostArray, stale: HostArray) -> Merges:
    """Disjoint pairs in which neither has anything nearer. Among ties, that is more than the pairs
    that name each other."""
    other = nearest[fresh]
    known, mutual = ~stale[other], nearest[other] == fresh
    named, tied = known & mutual, known & ~mutual & (distance[fresh] <= distance[other])
    second = nearest[first := fresh.compress(named & (fresh < other))]
    if tied.any():
        taken, more = set(fresh[named].tolist()), []
        for pair in zip(fresh[tied].tolist(), other[tied].tolist(), strict=True):
            if taken.isdisjoint(pair):
                taken.update(pair)
                more.append(pair)
        ones, twos = np.array(more, np.int64).reshape(-1, 2).T
        first, second = np.concatenate([first, ones]), np.concatenate([second, twos])
    return Merges(np.minimum(first, second), np.maximum(first, second), distance[first])


def check_matrix_fits(rows: Rows, height: int, method: str) -> None:
    check_working_matrix_fits(
        rows.place,
        8 * height * len(rows),
        f"The {height:,} x {len(rows):,} matrix for {method} linkage",
        "Ward, single, centroid and median linkage need none, and MergedKMeans takes any linkage.",
    )


def matrix_clusters(rows: Rows, method: str) -> Clusters:
    n = len(rows)
    tier = tier_at(rows.place)
    float64 = rows.xp.float64
    farthest = method == "complete"
    # A tier may do without single rows' distances. Then symmetry saves nothing, so rows must be
    # short.
    sparing = getattr(tier, "merge_rows", None)
    if n <= _MANY_ROWS or rows.columns >= _MANY_COLUMNS or not rows.metric.norm:
        sparing = None
    check_matrix_fits(rows, n // 2 if sparing else n, method)
    if sparing:
        search = functools.partial(
            neighbors, rows, Screened(rows), dtype=float64, exclude_self=True
        )
        return cast(Clusters, sparing(rows, search, farthest))
    return tier.merge_matrix(distance_matrix(rows, rows.as_points(), float64), farthest)


def _searched(weighted: Rows, own: Array) -> tuple[Array, Array]:
    found = neighbors(weighted[own], Screened(weighted), 2, weighted.xp.float64, once=True)
    distances, ids = without_self(own, *found)
    return distances[:, 0], ids[:, 0]


def worth_rounds(clusters: int, columns: int) -> bool:
    """Among few clusters, single merges under Ward's linkage are quicker."""
    return clusters**2 * (columns + 8) > _WORK_FOR_ROUNDS


class WardClusters:
    """Centroids and sizes, with no matrix. Distances are squared heights."""

    def __init__(self, centroids: Rows, sizes: HostArray) -> None:
        self.centroids, self.sizes = centroids, sizes.astype(np.float64)
        self._alive = np.arange(len(sizes))
        self._lengths: tuple[int, ...] = (4, 16, 128) if centroids.columns <= FEW_AXES else (8,)
        self._scan: WardScan | None = None

    def nearest(self, slots: HostArray) -> tuple[HostArray, HostArray]:
        place, xp, alive = self.centroids.place, self.centroids.xp, self._alive
        plain, shares = self.centroids[alive], place.put(1 / self.sizes[alive])
        distance, nearest = np.empty(len(slots)), np.empty(len(slots), np.int64)
        pending = np.arange(len(slots))
        positions = np.empty(len(self.sizes), np.int64)
        positions[alive] = np.arange(len(alive))
        positions = positions[slots]
        points = Screened(plain)
        if self._scan is None and scans(plain):
            self._lengths, self._scan = (), WardScan(plain)

        # Plain neighbours are far quicker to find. The best of a few stands if even the smallest
        # cluster, placed at the last of them, would be worse.
        for length in self._lengths:
            if len(pending) < 256 or len(alive) < 64 * length:
                break
            own = place.put(positions[pending])
            squares, ids = without_self(own, *neighbors(plain[own], points, length + 1, xp.float64))
            own_share = xp.take(shares, own)[:, None]
            costs = 2 * squares / (own_share + lookup(shares, ids))
            least = xp.min(costs, axis=1, keepdims=True)
            distance[pending] = to_host(least[:, 0])
            nearest[pending] = to_host(xp.min(xp.where(costs == least, ids, len(alive)), axis=1))
            proven = to_host(least < 2 * squares[:, -1:] / (own_share + xp.max(shares)))[:, 0]
            pending = pending[~proven]
            if plain.columns > FEW_AXES and proven.mean() < 0.3:
                self._lengths = ()

        if len(pending):
            weighted = Rows(plain.values, Metric("ward", plain.columns), shares)
            own = place.put(positions[pending])
            distance[pending], nearest[pending] = map(
                to_host, (self._scan or _searched)(weighted, own)
            )
        return distance, alive[nearest]

    def merge(self, kept: HostArray, gone: HostArray, weights: tuple[HostArray, HostArray]) -> None:
        place = self.centroids.place
        values, pairs = self.centroids.values, place.put(np.stack([kept, gone]))
        both = lookup(values, pairs)
        a, share = both[0, ...], place.put(weights[1] / (weights[0] + weights[1]))[:, None]
        set_rows(values, pairs[0, :], a + (both[1, ...] - a) * share)
        self.sizes[kept] += self.sizes[gone]
        self.sizes[gone] = 0
        self._alive = self._alive.compress(self.sizes[self._alive] > 0)

    def last_merges(self, idle: int) -> Merges | None:
        alive, on_host = self._alive, self.centroids.place is HOST
        many = worth_rounds(len(alive), self.centroids.columns)
        # Idle rounds may take a twentieth of the time that single merges would. On the host, one
        # takes as long as five of those; on a device, as long as half a million cells of one.
        patience = len(alive) / 100 * (1 if on_host else len(alive) * self.centroids.columns / 1e5)
        if many and idle < _IDLE_ROUNDS + patience:
            return None
        first, second, heights = merge_closest(
            self.centroids[alive], self.sizes[alive], "ward", many
        )
        return Merges(alive[first], alive[second], heights)
