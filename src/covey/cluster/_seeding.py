"""Choosing starting centres."""

import math

import numpy as np

from covey._backend.arrays import Array, HostArray, to_host
from covey._backend.progress import report
from covey._blocks import Block, Dataset
from covey.kernels import (
    Assigner,
    Lottery,
    Screened,
    distances_to,
    greedy_seeds,
    landmark_distances,
)

_PARALLEL_ROUNDS = 5


def distinct_rows(lottery: Lottery, count: int) -> HostArray:
    """Rows drawn by weight, passing over copies of earlier ones while there is a choice."""
    drawn = lottery.by_weight(4 * count + 16)
    points = lottery.rows.as_points()[drawn]
    values = landmark_distances(points) if points.sparse else to_host(points.values)
    firsts = dict[bytes, int]()
    for at, row in enumerate(values + 0.0):
        firsts.setdefault(row.tobytes(), at)
        if len(firsts) == count:
            return drawn[list(firsts.values())]
    drawn = drawn[list(firsts.values())]
    return _filled_up(
        np.concatenate([drawn, lottery.rng.permutation(lottery.order)[:count]]), count
    )


def greedy_plus_plus(lottery: Lottery, k: int) -> HostArray:
    """`k` distinct rows by greedy k-means++."""
    return _filled_up(np.array(greedy_seeds(lottery, k)), k)


def _filled_up(seeds: HostArray, k: int) -> HostArray:
    """`k` distinct row numbers, where the data had too few distinct rows to draw them."""
    return np.array(list(dict.fromkeys([*seeds.tolist(), *range(k)]))[:k])


def parallel_plus_plus(assigner: Assigner, lottery: Lottery, k: int) -> HostArray:
    """k-means|| (Bahmani et al. 2012): a few passes over the data, however large `k` is.

    Each round draws k rows by distance. Greedy k-means++ then picks among all that were drawn, each
    weighted by the rows nearest to it.
    """
    rows, place, xp = assigner.rows, assigner.rows.place, assigner.rows.xp
    pool = lottery.by_weight(1)
    closest, owner = distances_to(rows, rows[pool]), place.full(len(rows), 0, xp.int32)
    for done in range(_PARALLEL_ROUNDS):
        report("Choosing a start", done, _PARALLEL_ROUNDS)
        drawn = lottery.by_distance(closest, max(k, 16))
        if len(drawn) == 0:
            break
        drawn = drawn[np.sort(np.unique(drawn, return_index=True)[1])]
        labels = assigner.labels(rows[drawn])
        distances = distances_to(rows, rows[drawn], labels)
        owner = xp.where(distances < closest, labels + len(pool), owner)
        closest, pool = xp.minimum(distances, closest), np.concatenate([pool, drawn])
    if len(pool) <= k:
        return _filled_up(pool, k)
    weights = None if lottery.weights is None else to_host(lottery.weights)
    mass = place.put(np.bincount(to_host(owner), weights, len(pool)), xp.float64)
    return pool[greedy_plus_plus(Lottery(Screened(rows[pool]), mass, lottery.rng), k)]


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
