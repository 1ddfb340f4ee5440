"""Choosing starting centres. All random numbers are drawn on the host.

Rows are drawn by their values, not their positions, so a seed picks the same start whatever the
row order, and a weight of 2 acts as a repeated row does.
"""

import math

import numpy as np

from covey._backend.arrays import Array, HostArray, place_of, to_host
from covey._backend.operations import lookup
from covey._backend.progress import report
from covey._blocks import Block, Dataset
from covey.kernels import (
    Assigner,
    Rows,
    Screened,
    distances_to,
    landmark_distances,
    order_by_value,
    savings_for,
)

# Sums that differ by less than this share are equal but for the order they were added in.
TIE = 2.0**-42
_PARALLEL_ROUNDS = 5


def first_best(gains: HostArray, scale: float) -> int:
    """The first position that ties with the greatest gain, for sums of about `scale`."""
    return int(np.argmax(gains >= gains.max() - TIE * scale))


class RowSampler:
    """Draws rows in proportion to their weight, or to their weight times a shrinking distance."""

    def __init__(self, rows: Rows, weights: Array | None, rng: np.random.Generator) -> None:
        self.rows, self.weights, self.rng = rows, weights, rng
        self._order = order_by_value(rows)
        self._weights = np.ones(len(rows)) if weights is None else to_host(weights)[self._order]
        self._stale: tuple[HostArray, HostArray] | None = None

    def _positions(self, cumulative: HostArray, count: int) -> HostArray:
        return cumulative.searchsorted((1 - self.rng.random(count)) * cumulative[-1])

    def first(self) -> int:
        """Begin a new start, with a row drawn by weight alone."""
        self._stale = None
        return int(self._order[self._positions(self._weights.cumsum(), 1)[0]])

    def distinct(self, count: int) -> HostArray:
        """Rows drawn by weight, passing over copies of earlier ones while there is a choice."""
        drawn = self._order[self._positions(self._weights.cumsum(), 4 * count + 16)]
        points = self.rows.as_points()[drawn]
        values = landmark_distances(points) if points.sparse else to_host(points.values)
        firsts = {row.tobytes(): at for at, row in reversed(list(enumerate(values + 0.0)))}
        drawn = drawn[sorted(firsts.values())]
        if len(drawn) < count:
            drawn = np.concatenate([drawn, self.rng.permutation(self._order)[:count]])
        return _filled_up(drawn, count)

    def by_distance(self, closest: Array, count: int) -> HostArray:
        """Rows drawn by weight times `closest`; none if that is zero for all.

        Distances only shrink, so draws from an earlier table, each kept with probability
        now / then, follow the present distribution. The table is rebuilt when too few are kept.
        """
        if self._stale:
            then, cumulative = self._stale
            positions = self._positions(cumulative, 4 * count + 8)
            drawn = self._order[positions]
            now = to_host(lookup(closest, place_of(closest).put(drawn)))
            kept = drawn[self.rng.random(len(drawn)) * then[positions] < now]
            if len(kept) >= count:
                return kept[:count]
        then = to_host(closest)[self._order]
        cumulative = (then * self._weights).cumsum()
        if cumulative[-1] == 0:
            return self._order[:0]
        self._stale = then, cumulative
        return self._order[self._positions(cumulative, count)]


def greedy_plus_plus(screened: Screened, sampler: RowSampler, k: int) -> HostArray:
    """Distinct rows by greedy k-means++ (Arthur and Vassilvitskii 2007), under any metric.

    Each step draws a few rows in proportion to their distance from the seeds so far, and keeps the
    one that lowers the total most.
    """
    seeds, trials = [sampler.first()], 2 + int(math.log(k))
    savings = savings_for(screened, sampler.weights, seeds[0], k)
    while len(seeds) < k:
        report("Choosing a start", len(seeds), k)
        candidates = sampler.by_distance(savings.closest, trials)
        if len(candidates) == 0:
            break
        gains = savings.of(candidates)
        seeds.append(int(candidates[first_best(gains, gains.max())]))
        savings.adopt(seeds[-1])
    return _filled_up(np.array(seeds), k)


def _filled_up(seeds: HostArray, k: int) -> HostArray:
    """`k` distinct row numbers, where the data had too few distinct rows to draw them."""
    return np.array(list(dict.fromkeys([*seeds.tolist(), *range(k)]))[:k])


def parallel_plus_plus(assigner: Assigner, sampler: RowSampler, k: int) -> HostArray:
    """k-means|| (Bahmani et al. 2012): a few passes over the data, however large `k` is.

    Each round draws k rows by distance. Greedy k-means++ then picks among all that were drawn, each
    weighted by the rows nearest to it.
    """
    rows, place, xp = assigner.rows, assigner.rows.place, assigner.rows.xp
    pool = np.array([sampler.first()])
    closest, owner = distances_to(rows, rows[pool]), place.full(len(rows), 0, xp.int32)
    for done in range(_PARALLEL_ROUNDS):
        report("Choosing a start", done, _PARALLEL_ROUNDS)
        drawn = sampler.by_distance(closest, max(k, 16))
        if len(drawn) == 0:
            break
        drawn = drawn[np.sort(np.unique(drawn, return_index=True)[1])]
        labels = assigner.labels(rows[drawn])
        distances = distances_to(rows, rows[drawn], labels)
        owner = xp.where(distances < closest, labels + len(pool), owner)
        closest, pool = xp.minimum(distances, closest), np.concatenate([pool, drawn])
    if len(pool) <= k:
        return _filled_up(pool, k)
    weights = None if sampler.weights is None else to_host(sampler.weights)
    mass = place.put(np.bincount(to_host(owner), weights, len(pool)), xp.float64)
    drawn_rows = rows[pool]
    return pool[
        greedy_plus_plus(Screened(drawn_rows), RowSampler(drawn_rows, mass, sampler.rng), k)
    ]


def uniform_positions(data: Dataset, k: int, rng: np.random.Generator) -> Array:
    """Points drawn uniformly from the box around the rows that have weight."""
    edges = data.fold(_box, data.place.xp.maximum)
    low, high = -edges[0, :], edges[1, :]
    return low + data.place.put(rng.random((k, data.columns))) * (high - low)


def _box(block: Block) -> Array:
    """Minus each column's least value, above its greatest."""
    xp, weights = block.place.xp, block.weights
    rows = block.rows if weights is None else block.rows[xp.nonzero(weights)[0]]
    if len(rows) == 0:
        return block.place.full((2, rows.columns), -math.inf, xp.float64)
    values = rows.values
    if rows.sparse:
        matrix = values.tocsr()
        values = xp.concat([edge(axis=0).toarray() for edge in (matrix.min, matrix.max)])
    return xp.astype(xp.stack([-xp.min(values, axis=0), xp.max(values, axis=0)]), xp.float64)
