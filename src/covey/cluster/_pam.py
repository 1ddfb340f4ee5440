"""Partitioning Around Medoids: BUILD, and two orders in which to try swaps.

Kaufman and Rousseeuw (1990), "Finding Groups in Data", chapter 2; Schubert and Rousseeuw (2021),
"Fast and eager k-medoids clustering". Both orders end where no single swap lowers the total
distance. That is a local optimum: other starts may find a better one.
"""

from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HOST, HostArray, namespace, to_host
from covey._backend.operations import set_rows
from covey._backend.progress import report
from covey.kernels import TIE, Swaps, TwoNearest, first_best, tier_at, two_nearest

# Block sizes depend on the row count alone, so that every machine makes the same swaps.
_BLOCKS, _LEAST_BLOCK, _LARGEST_BLOCK = 32, 256, 8192
_RUN = 64  # neighbouring rows stay together, which keeps reads of a precomputed matrix contiguous
_REPRICED_AT_ONCE, _BLOCKS_AT_ONCE = 16, 16


class Offers(NamedTuple):
    """Swaps that would lower the total distance, best first."""

    candidates: HostArray
    slots: HostArray  # the position of the medoid that would leave


class Medoids:
    """A set of medoids, with each row's two nearest kept up to date through swaps."""

    def __init__(self, swaps: Swaps, indices: HostArray) -> None:
        self.swaps, self.indices = swaps, indices.copy()
        self._set(swaps.two_nearest(indices))

    def _set(self, nearest: TwoNearest) -> None:
        self.nearest, self.total = nearest, float(self.swaps.rows.xp.sum(nearest.closest))

    def offers(self, candidates: HostArray, *, screen: bool = True) -> Offers:
        """Each candidate's best swap, where that is an improvement."""
        k, tie = len(self.indices), TIE * self.total
        if screen and tie:
            candidates = self.swaps.promising(self.nearest, k, self.total, candidates)
        costs, slots = np.empty(len(candidates)), np.empty(len(candidates), np.int64)
        for block, table in self.swaps.costs(self.nearest, k, candidates):
            table = to_host(table) if table.shape[1] <= _LEAST_BLOCK else table
            xp = namespace(table)
            least = xp.min(table, axis=0)
            costs[block] = to_host(least)
            slots[block] = to_host(xp.argmax(xp.astype(table <= least + tie, xp.int8), axis=0))
        order = np.argsort(costs)[: np.count_nonzero(costs < -tie)]
        if len(order) < 2:
            return Offers(candidates[order], slots[order])
        # Costs that differ only by rounding share a rank, and go by row number.
        rank = np.cumsum(np.diff(costs[order], prepend=0.0) > tie)
        order = order[np.lexsort((candidates[order], rank))]
        return Offers(candidates[order], slots[order])

    def swap(self, slot: int, candidate: int) -> None:
        rows, points, xp = self.swaps.rows, self.swaps.points, self.swaps.rows.xp
        labels, closest, runner_up = self.nearest
        if len(rows) * len(self.indices) * points.columns < tier_at(rows.place).SMALL_WORK:
            self.indices[slot] = candidate
            return self._set(self.swaps.two_nearest(self.indices))
        leaving, arriving = map(self.swaps.distances_to, (int(self.indices[slot]), candidate))
        self.indices[slot] = candidate
        (orphans,) = xp.nonzero(leaving <= runner_up)
        nearest = TwoNearest(
            xp.where(arriving < closest, slot, labels),
            xp.minimum(closest, arriving),
            xp.minimum(runner_up, xp.maximum(closest, arriving)),
        )
        # Only rows that lost one of their two nearest need to look at all the medoids again.
        if orphans.shape[0]:
            found = two_nearest(rows, points[self.indices], orphans)
            for field, values in zip(nearest, found, strict=True):
                set_rows(field, orphans, values)
        return self._set(nearest)


def build(swaps: Swaps, k: int) -> HostArray:
    """PAM's BUILD: add the row that lowers the total most, `k` times.

    A row's gain can only shrink as medoids are added, so old gains are upper bounds and only the
    leading ones are worked out again (Minoux 1978).
    """
    rows, xp = swaps.rows, swaps.rows.xp
    sums = swaps.distance_sums()
    chosen = [first_best(-sums, sums.min())]
    closest = swaps.distances_to(chosen[0])
    gains = np.full(len(rows), np.inf)
    while len(chosen) < k:
        report("Choosing a start", len(chosen), k)
        total, batch, best = float(xp.sum(closest)), _LEAST_BLOCK, 0.0
        gains[chosen[-1]] = -np.inf
        stale = np.argsort(-gains)[: len(rows) - len(chosen)]
        while len(stale) and gains[stale[0]] >= best - 2 * TIE * total:
            leaders, stale, batch = stale[:batch], stale[batch:], 2 * batch
            gains[leaders] = swaps.gains(closest, leaders)
            best = max(best, gains[leaders].max())
        chosen.append(first_best(gains, total))
        closest = xp.minimum(closest, swaps.distances_to(chosen[-1]))
    return np.array(chosen)


def swap_steepest(medoids: Medoids, max_iter: int) -> tuple[int, bool]:
    """Classic SWAP: the best of all swaps in each pass. Returns as `swap_eagerly` does."""
    everyone = np.arange(len(medoids.swaps.rows))
    for done in range(max_iter):
        report("Swapping medoids", done, done + len(medoids.indices))
        offers = medoids.offers(everyone)
        if len(offers.candidates) == 0:
            return done + 1, True
        medoids.swap(int(offers.slots[0]), int(offers.candidates[0]))
    return max_iter, False


def swap_eagerly(medoids: Medoids, max_iter: int) -> tuple[int, bool]:
    """FasterPAM: swap as soon as a block of candidates offers a gain, until a whole round of blocks
    offers none. Returns the passes begun, and whether it finished."""
    groups, idle = _candidate_blocks(len(medoids.swaps.rows)), 0
    # On a device a call costs as much as a block does, so a quiet spell is priced in few calls.
    most = 1 if medoids.swaps.rows.place is HOST else _BLOCKS_AT_ONCE
    for done in range(max_iter):
        position = 0
        while position < len(groups):
            report(f"Swapping medoids, pass {done + 1}", position, len(groups))
            some = groups[position : position + min(4 * idle + 1, most, len(groups) - idle)]
            passed, offers = _first_offers(medoids, some)
            position += passed
            idle = 0 if _take_offers(medoids, offers) else idle + passed
            if idle == len(groups):
                return done + 1, True
    return max_iter, False


def _first_offers(medoids: Medoids, groups: list[HostArray]) -> tuple[int, Offers]:
    """How many of the `groups` it takes to reach one with offers, and that one's."""
    offers = medoids.offers(np.concatenate(groups))
    if len(groups) > 1 and len(offers.candidates):
        for passed, group in enumerate(groups, 1):
            if len(own := group[np.isin(group, offers.candidates)]):
                return passed, medoids.offers(own, screen=False)
    return len(groups), offers


def _candidate_blocks(n: int) -> list[HostArray]:
    """Each block takes runs from all over the data, which is often sorted."""
    count = -(-n // min(max(n // _BLOCKS, _LEAST_BLOCK), _LARGEST_BLOCK))
    runs = np.arange(0, n, _RUN)[:, None] + np.arange(_RUN)
    groups = (runs[start::count].ravel() for start in range(count))
    return [group[group < n] for group in groups]


def _take_offers(medoids: Medoids, offers: Offers) -> bool:
    """Take the best offer, price the next few again, and repeat while any still gains."""
    any_taken = len(offers.candidates) > 0
    waiting = offers.candidates[_REPRICED_AT_ONCE : 2 * len(medoids.indices)]
    offers = Offers(*(field[:_REPRICED_AT_ONCE] for field in offers))
    while len(offers.candidates) or len(waiting):
        if len(offers.candidates):
            medoids.swap(int(offers.slots[0]), int(offers.candidates[0]))
        queue = np.concatenate([offers.candidates[1:], waiting])
        offers = medoids.offers(queue[:_REPRICED_AT_ONCE], screen=False)
        waiting = queue[_REPRICED_AT_ONCE:]
    return any_taken
