"""A small weighted sample that stands in for a large data set while a start is chosen.

Rows are drawn by their *sensitivity* (Bachem, Lucic and Krause 2018): those far from a rough
clustering, or in a small part of it, are likelier, so that small distant clusters are not missed.
Priority sampling (Duffield, Lund and Thorup 2007) needs one pass, and blocks' samples merge. A
row's random number depends on its position alone, so the blocks make no difference.
"""

import functools
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import Array, HostArray, namespace, to_host
from covey._backend.operations import at_rank, lookup
from covey._blocks import Block, Dataset
from covey.cluster._seeding import greedy_plus_plus
from covey.kernels import Assigner, Lottery, Rows, Screened, bind, uniforms_at

_CELLS, _LEAST_ROWS, _MOST_ROWS, _ROWS_PER_CLUSTER = 1 << 21, 1 << 12, 1 << 15, 32


class _Drawn(NamedTuple):
    rows: HostArray
    importances: HostArray
    priorities: HostArray


def lottery_for(
    data: Dataset, k: int, rng: np.random.Generator, size: int | None = None
) -> Lottery:
    """Of all rows if they are few, and otherwise of a sample that is enough for `k` clusters."""
    size = size or max(
        _ROWS_PER_CLUSTER * k, min(max(_CELLS // data.columns, _LEAST_ROWS), _MOST_ROWS)
    )
    if len(data) <= 2 * size:
        return _lottery(data.screened(), data.weights, rng)
    assigner = Assigner(data.take(np.sort(random_rows(data, size // 4, rng))))
    pilot = _lottery(assigner.screened, None, rng)
    rough = pilot.rows[greedy_plus_plus(pilot, k)]
    # A product with dense points is far quicker than merging two sparse rows.
    rough = bind(rough.float64(), rough.metric) if rough.sparse else rough
    labels, distances = assigner.nearest(rough)
    typical = float(to_host(distances).mean())
    rarities = len(pilot.rows) / k / np.maximum(np.bincount(to_host(labels), minlength=k), 1)

    arguments = rough, typical, data.place.put(rarities), int(rng.integers(2**63)), size + 1
    drawn = data.fold(_draw, functools.partial(_merge, size + 1), *arguments)
    threshold = drawn.priorities.min() if len(drawn.rows) > size else 0.0
    kept = drawn.priorities > threshold
    rows, chances = drawn.rows[kept], drawn.importances[kept]
    weights = np.maximum(threshold / chances, 1.0) * (
        1 if data.weights is None else data.weights[rows]
    )
    if len(rows) < k:  # so few rows have weight that others must make up the number
        spare = np.setdiff1d(np.arange(k), rows)
        rows, weights = np.append(rows, spare), np.append(weights, 0 * spare)
    return _lottery(Screened(data.take(rows)), weights, rng)


def random_rows(data: Dataset, count: int, rng: np.random.Generator) -> HostArray:
    """Row numbers in proportion to their weights, with repeats."""
    if data.weights is None:
        return rng.integers(len(data), size=count)
    return rng.choice(len(data), count, p=data.weights / data.weights.sum())


def _lottery(screened: Screened, weights: HostArray | None, rng: np.random.Generator) -> Lottery:
    rows = screened.rows
    if rows.metric.name == "cosine":  # a zero row has no direction for a centre to take
        directed = (to_host(rows.extra) > 0) * (1.0 if weights is None else weights)
        weights = directed if directed.any() else weights
    return Lottery(screened, None if weights is None else rows.place.put(weights), rng)


def _draw(
    block: Block, rough: Rows, typical: float, rarities: Array, seed: int, count: int
) -> _Drawn:
    xp, (labels, distances) = block.place.xp, block.assigner.nearest(rough)
    with np.errstate(over="ignore"):
        remoteness = xp.minimum(distances / max(typical, 1e-300), 1e12)
    importances = remoteness + xp.take(rarities, labels)
    importances = importances if block.weights is None else importances * block.weights
    priorities = importances / (1 - uniforms_at(block.place, seed, block.start, len(block)))
    rows = block.place.arange(block.start, block.start + len(block))
    return _highest(_Drawn(rows, importances, priorities), count)


def _merge(count: int, earlier: _Drawn, later: _Drawn) -> _Drawn:
    return _highest(_Drawn(*map(np.concatenate, zip(earlier, later, strict=True))), count)


def _highest(drawn: _Drawn, count: int) -> _Drawn:
    """The `count` with the highest priorities, brought to the host."""
    priorities, xp = drawn.priorities, namespace(drawn.priorities)
    spare = priorities.shape[0] - count
    least = at_rank(priorities, spare) if spare > 0 else 0.0
    (kept,) = xp.nonzero((priorities >= least) & (priorities > 0))
    return _Drawn(*(to_host(lookup(field, kept)) for field in drawn))
