"""Bisecting k-means (Steinbach, Karypis and Kumar 2000): split the cluster with the largest SSE in
two by k-means, until there are enough."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HostArray, to_host
from covey._backend.progress import report
from covey._blocks import Block, Dataset, LocalDataset
from covey.cluster._dendrogram import Merges, merges_within
from covey.cluster._lloyd import Solution, lloyd
from covey.cluster._seeding import greedy_plus_plus
from covey.kernels import Assigner, Lottery, Rows, first_best, mean_and_scatter

_STARTS, _SAMPLE, _MAX_ITER, _TOLERANCE = 3, 4096, 100, 1e-4


class Split(NamedTuple):
    """Rows of group `kept` that are nearer to the second centre move to group `new`."""

    kept: int
    new: int
    centers: HostArray


def bisect(rows: Rows, k: int, rng: np.random.Generator) -> tuple[Merges, list[Split], HostArray]:
    """The dendrogram, the splits in order, and each row's group. `rows` are under sqeuclidean.

    A split's height is the root of twice its cluster's SSE, which for two rows is their distance.
    """
    groups, merges = np.zeros(len(rows), np.int64), []
    splits: list[Split] = []
    waiting = [(-mean_and_scatter(rows)[1], 0, np.arange(len(rows)))]
    while waiting and len(splits) < k - 1 and waiting[0][0] < 0:
        report("Splitting clusters", len(splits), k - 1)
        negative_scatter, group, members = heapq.heappop(waiting)
        data = LocalDataset.of(rows[members] if splits else rows)
        best = _two_means(data, -negative_scatter, rng)
        if best.filled < 2:  # equal rows, whose mean was off by a rounding
            continue
        moves, new = to_host(data.collect(Block.labels, best.centers)) == 1, len(splits) + 1
        groups[members[moves]] = new
        splits.append(Split(group, new, to_host(best.centers)))
        merges.append((members[~moves][0], members[moves][0], math.sqrt(-2 * negative_scatter)))
        for number, side in ((group, members[~moves]), (new, members[moves])):
            scatter = min(mean_and_scatter(rows[side])[1], -negative_scatter)
            heapq.heappush(waiting, (-scatter, number, side))
    first, second, heights = np.array(merges[::-1]).reshape(-1, 3).T
    tops = Merges(first.astype(np.int64), second.astype(np.int64), heights)
    return Merges.join(merges_within(groups), tops), splits, groups


def _two_means(data: Dataset, scatter: float, rng: np.random.Generator) -> Solution:
    """The best of a few starts. A large cluster tries them on a sample first."""
    xp, least_shift = data.place.xp, scatter * _TOLERANCE / len(data) / data.columns

    def best_on(some: Dataset) -> Solution:
        lottery = Lottery(some.screened(), None, rng)
        starts = (lottery.rows[greedy_plus_plus(lottery, 2)].float64() for _ in range(_STARTS))
        found = [lloyd(some, start, _MAX_ITER, least_shift) for start in starts]
        totals = np.array([solution.inertia for solution in found])
        return found[first_best(-totals, totals.max())]

    if len(data) > 2 * _SAMPLE:
        sample = data.take(rng.choice(len(data), _SAMPLE, replace=False))
        # A few far rows can hold most of the scatter, and a sample can miss them.
        if mean_and_scatter(sample)[1] / _SAMPLE > scatter / len(data) / 2:
            start = xp.astype(best_on(LocalDataset.of(sample)).centers, xp.float64)
            return lloyd(data, start, _MAX_ITER, least_shift)
    return best_on(data)


def descend(rows: Rows, splits: list[Split]) -> HostArray:
    """The group that each row ends in."""
    members, groups = {0: np.arange(len(rows))}, np.zeros(len(rows), np.int64)
    for kept, new, centers in splits:
        here = members[kept]
        moves = np.zeros(0, bool)
        if len(here):
            nearest = Assigner(rows[here], once=True).labels(
                Rows(rows.place.put(centers), rows.metric)
            )
            moves = to_host(nearest) == 1
        members[kept], members[new] = here[~moves], here[moves]
        groups[members[new]] = new
    return groups
