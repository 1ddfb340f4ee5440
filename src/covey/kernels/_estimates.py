"""Searching wide rows on the host by a tier's `estimates` in place of a screen.

They cost more for each pair than a screen does, but need no encoding and are never blind. Times are
in nanoseconds.
"""

import math
import threading
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, even_blocks
from covey._backend.memory import budget, rows_within_budget
from covey._backend.threads import parallel_map, thread_count
from covey.kernels._encoding import Screened
from covey.kernels._rows import Rows
from covey.kernels._screens import Precision

type Record = Callable[[Array, Array, Array], None]  # takes queries' numbers, distances and points

MOST_NEIGHBORS = 512  # of a line, as ranking them takes time as their number squared
RISK = 1.4  # how much quicker a way must be, if it may fail
_LEAST_COLUMNS = 16
_SCORES_AT_ONCE, _FEWEST_AT_ONCE, _MOST_AT_ONCE = 1 << 19, 32, 256
_SCORE_BYTES = 8  # for each pair, with the marks that a radius makes of it
_RANKING_BYTES = 32  # for each point, on each thread


def measuring_time(columns: int, k: int) -> float:
    """For one listed pair by the definition, and its place among `k`."""
    return columns / 3 + 16 + k / 6


def estimating_time(queries: Rows, points: Screened, k: int, count: int) -> float:
    """For `count` of the queries; infinite where there are no estimates."""
    rows, norm = points.rows, points.rows.metric.norm
    if not hasattr(points.tier, "estimates") or queries.sparse or k > MOST_NEIGHBORS:
        return math.inf
    n, columns = rows.values.shape
    plain = norm and norm.order <= 2 and rows.metric.weights is None and columns >= _LEAST_COLUMNS
    if not plain or 4 * _RANKING_BYTES * n > budget(HOST):
        return math.inf
    size = columns * max(queries.values.itemsize, rows.values.itemsize)
    measuring = 350 + (k + 2) * measuring_time(columns, k)
    passes = -(-count // estimating_blocks(count, rows)[1])
    return n * (passes * (10 + size / 10) + count * (2.3 + size / 170)) + count * measuring


def scanning_time(points: Rows, precision: Precision, count: int, encoded: bool) -> float:
    """Likewise for a pass under a screen, or by the definition."""
    (n, columns), size = points.values.shape, points.columns * precision.value
    encoding = 0 if encoded else columns * (0.8 + precision.value / 6)
    return n * (encoding + size / 10 + count * size / (95 if precision.value == 8 else 150))


def spares_an_encoding(points: Screened, time: float, count: int, once: bool = False) -> bool:
    """Whether estimates that take this `time` beat even the coarsest screen. Only a first search
    counts what encoding costs, as a second says that more will come."""
    coarsest = Precision.SINGLE if points.rows.metric.name == "manhattan" else Precision.PRODUCT
    fresh = once or points.history.is_first_search()
    encoded = not fresh or points.keeps(points.coarsest())
    return time < scanning_time(points.rows, coarsest, count, encoded)


def estimating_blocks(count: int, points: Rows, pair_bytes: float = 0) -> tuple[int, int]:
    """How many threads take queries of their own, and how many each. With few queries, the tier's
    threads share the points instead. `pair_bytes` are needed beside the scores."""
    n, threads = len(points), _most_threads(points)
    workers = threads if count >= threads * _FEWEST_AT_ONCE else 1
    most = min(max(_SCORES_AT_ONCE // n, _FEWEST_AT_ONCE), _MOST_AT_ONCE)
    row_bytes = (_SCORE_BYTES + pair_bytes) * n + 16 * points.columns
    return workers, rows_within_budget(HOST, workers * row_bytes, most)


def _most_threads(points: Rows) -> int:
    return rows_within_budget(HOST, 2 * _RANKING_BYTES * len(points), thread_count())


def by_estimates(
    queries: Rows, numbers: HostArray, points: Screened, k: int, record: Record
) -> HostArray:
    """Answer the queries with these `numbers`. Returns those left, which have too many ties."""
    tier, rows = cast(Any, points.tier), points.rows
    workers, size = estimating_blocks(len(numbers), rows, 32 * k / len(rows))
    futile = threading.Event()

    def search(block: slice) -> HostArray:
        own = numbers[block]
        if futile.is_set():
            return own
        some = queries[own]
        scores, bounds = tier.estimates(some, rows)
        found, ids = tier.rank_scores(scores, bounds, some, rows, k, _most_threads(rows))
        if 2 * len(left := record_answered(own, found, ids, record)) > len(own):
            futile.set()
        return left

    return np.concatenate(parallel_map(search, even_blocks(len(numbers), size, workers), workers))


def record_answered(
    numbers: HostArray, distances: HostArray, ids: HostArray, record: Record
) -> HostArray:
    """Of ranked lines. Returns the numbers of the other queries."""
    if not (failed := ids[:, 0] < 0).any():
        record(numbers, distances, ids)
    elif not failed.all():
        record(numbers[~failed], distances[~failed], ids[~failed])
    return numbers[failed]
