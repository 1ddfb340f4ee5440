"""Nearest neighbours on the host, from each query's whole line of scores or distances.

Among up to some thousands of points, that is quicker than keeping a list of the best so far.
"""

from typing import Any, cast

import numpy as np

from covey._backend.arrays import HOST, HostArray, even_blocks
from covey._backend.memory import budget, rows_within_budget
from covey._backend.operations import sample_median
from covey._backend.threads import parallel_map
from covey.kernels import _regions
from covey.kernels._encoding import Screened
from covey.kernels._estimates import (
    MOST_NEIGHBORS,
    RISK,
    Record,
    by_estimates,
    estimating_time,
    measuring_time,
    record_answered,
    scanning_time,
)
from covey.kernels._pairwise import distance_matrix
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Precision, Screen
from covey.kernels._shadows import gains_shadows
from covey.kernels._tiers import tier_at

_CELLS_AT_ONCE, _WORK_AT_ONCE = 1 << 18, 1e9
_MOST_POINTS, _POINTS_PER_NEIGHBOR = 1 << 16, 1500
_FEWEST_POINTS = 8  # so few are all measured in the time that screening them takes
_PROBED, _QUERIES_TO_ENCODE, _FEW_POINTS = 16, 256, 256
_MOST_MIRRORED = 4096
_TIME_FOR_REGIONS, _SCREEN_SET_UP, _ESTIMATES_SET_UP = 4e6, 4e5, 1e5  # nanoseconds


def screened_time(n: int, columns: int, k: int) -> float:
    """Nanoseconds for one query of `by_screened_lines`: to encode it, score, and measure a few."""
    return 350 + columns + n * (columns / 70 + 0.2) + (k + 2) * measuring_time(columns, k)


def _unscreened_time(n: int, columns: int, k: int, mirrored: bool = False) -> float:
    """Likewise, of `by_all_distances`; or of `by_whole_matrix`, which is `mirrored`."""
    return 400 + n * (columns / (28 if mirrored else 16) + 2.5) + k * (30 + min(k, 48) / 6)


def screened_lines_suit(points: Screened, k: int) -> bool:
    n, columns = len(points.rows), points.rows.columns
    able = hasattr(points.tier, "rank_lines") and points.rows.metric.norm is not None
    most = min(_MOST_POINTS, _POINTS_PER_NEIGHBOR * (k + 6))
    few = _FEWEST_POINTS < n <= most and k <= MOST_NEIGHBORS
    return able and few and screened_time(n, columns, k) < _unscreened_time(n, columns, k)


def beat_any_tree(points: Screened, k: int) -> bool:
    """Whether screened lines take less than a walk does at its best."""
    n, columns = len(points.rows), points.rows.columns
    walking = (300 + 15 * k) * min(max(columns / 3, 1), 3)
    return screened_lines_suit(points, k) and screened_time(n, columns, k) < walking


def by_screened_lines(queries: Rows, points: Screened, k: int, record: Record) -> bool:
    """By a tier's `rank_lines`, if that suits and a screen sees enough. Returns whether it did."""
    n, columns, count = len(points.rows), points.rows.columns, len(queries)
    repaid = count >= _QUERIES_TO_ENCODE or n * columns <= _CELLS_AT_ONCE
    if not (repaid and screened_lines_suit(points, k)):
        return False
    probes = queries[:: count // _PROBED] if count > 4 * _PROBED else None
    for screen in points.screens(count * n * (columns + 20) / 3)[:-1]:
        if (encoded := points.in_one_piece(screen)) is None:
            return False
        if probes:
            found, ids, measured = _ranked(probes, points, screen, encoded, k)
            if 4 * len(answered := np.flatnonzero(ids[:, 0] >= 0)) < 3 * len(ids):
                continue
            if _another_way_suits(probes[answered], found[answered], count, points, screen):
                return False
            own = _lines_time(points, screen.precision, count, k, measured / len(probes))
            own += count * (1 - len(answered) / len(ids)) * _unscreened_time(n, columns, k)
            finer = _lines_time(points, Precision.SINGLE, count, k, k + 2) + _SCREEN_SET_UP
            finer += scanning_time(points.rows, Precision.SINGLE, 0, False)
            if _estimates_beat(min(own, finer), queries, points, k, count):
                by_all_distances(queries, points, k, record)
                return True
            if screen.precision is Precision.PRODUCT and RISK * finer < own:
                continue
        _answer_all(queries, points, screen, encoded, k, record)
        return True
    return False


def _lines_time(
    points: Screened, precision: Precision, count: int, k: int, measured: float
) -> float:
    """For `count` queries that each have so many points `measured`."""
    measuring = count * measured * measuring_time(points.rows.columns, k)
    return scanning_time(points.rows, precision, count, True) + measuring


def _estimates_beat(time: float, queries: Rows, points: Screened, k: int, count: int) -> bool:
    return RISK * estimating_time(queries, points, k, count) + _ESTIMATES_SET_UP < time


def _another_way_suits(
    probes: Rows, found: HostArray, count: int, points: Screened, screen: Screen
) -> bool:
    """For `count` queries, by the distances that were `found` for some."""
    (n, columns), k, last = points.rows.values.shape, found.shape[1], found[:, -1]
    # No screen parts ties, and all that tie with the last neighbour must be measured.
    tied = k > 1 and 2 * np.count_nonzero(found[:, -2] == last) > len(last)
    if tied and _unscreened_time(n, columns, k) < 2 * screened_time(n, columns, k):
        return True
    typical = float(sample_median(last))
    blind = not screen.resolves(typical, columns, clearance=1)
    # So many can be left to measure for each query. Only large groups of queries gain from less.
    group = min(n // 3, _FEW_POINTS + n // 32)
    crowded = count * group / n * group * (columns / 8 + 18) > _TIME_FOR_REGIONS
    apart = blind and crowded and n > _FEW_POINTS
    if apart and _regions.suits(probes, count, points, screen, typical):
        return True
    return gains_shadows(points, screen, probes, last, count, k)


def _ranked(
    queries: Rows, points: Screened, screen: Screen, encoded: Encoded, k: int
) -> tuple[HostArray, HostArray, int]:
    tier = cast(Any, points.tier)
    return tier.rank_lines(screen, tier.encode(screen, queries), encoded, k)


def _answer_all(
    queries: Rows, points: Screened, screen: Screen, encoded: Encoded, k: int, record: Record
) -> None:
    (n, columns), count = points.rows.values.shape, len(queries)
    work = 25 * screened_time(n, columns, k)
    # Each thread has a few dozen lines of scores.
    workers = rows_within_budget(HOST, 128 * n, points.tier.workers(count * work))

    def search(block: slice) -> HostArray:
        found, ids, _ = _ranked(queries[block], points, screen, encoded, k)
        return record_answered(np.arange(block.start, block.stop), found, ids, record)

    most = min(4 * _CELLS_AT_ONCE // (columns + 8 * k), int(_WORK_AT_ONCE / work)) + 32
    size = rows_within_budget(HOST, workers * (12 * columns + 32 * k), most)
    left = np.concatenate(parallel_map(search, even_blocks(count, size, workers), workers))
    if len(left):
        by_all_distances(queries, points, k, record, left)


def all_distances_suit(n: int, columns: int, k: int) -> bool:
    """Whether a whole line of them costs less than keeping a list of the best k."""
    return 4 * k >= n or n * (columns + 20) <= k * (3500 + 7 * columns) + 50_000


def by_all_distances(
    queries: Rows, points: Screened, k: int, record: Record, only: HostArray | None = None
) -> None:
    """Or by estimates of them, as far as those are quicker. `only` numbers some of the queries."""
    numbers = np.arange(len(queries)) if only is None else only
    (n, columns), count = points.rows.values.shape, len(numbers)
    measuring = scanning_time(points.rows, Precision.DOUBLE, count, False)
    measuring += count * _unscreened_time(n, 0, k)
    if _estimates_beat(measuring, queries, points, k, count):
        numbers = by_estimates(queries, numbers, points, k, record)
    workers = points.tier.workers(len(numbers) * n * (columns + 30))

    def search(block: slice) -> None:
        some = queries[block if len(numbers) == len(queries) else numbers[block]]
        _record_least(distance_matrix(some, points.rows, np.float64), numbers[block], k, record)

    size = rows_within_budget(HOST, (40 * n + 8 * columns) * workers, max(_CELLS_AT_ONCE // n, 64))
    parallel_map(search, even_blocks(len(numbers), size, workers), workers)


def by_whole_matrix(points: Screened, k: int, record: Record) -> bool:
    """Each point's own neighbours, if they are such a share of all that it is quicker to measure
    every pair once. Returns whether it did."""
    rows, (n, columns) = points.rows, points.rows.values.shape
    fits = n <= _MOST_MIRRORED and 48 * n * n <= budget(HOST) and not rows.metric.precomputed
    set_up = _SCREEN_SET_UP / n + 2 * columns
    if not fits or _unscreened_time(n, columns, k, True) > screened_time(n, columns, k) + set_up:
        return False
    matrix, workers = distance_matrix(rows, rows, np.float64), points.tier.workers(60 * n * n)
    parts = even_blocks(n, n, workers)
    parallel_map(lambda b: _record_least(matrix[b], np.arange(n)[b], k, record), parts, workers)
    return True


def _record_least(lines: HostArray, numbers: HostArray, k: int, record: Record) -> None:
    order = tier_at(HOST).smallest(lines, k)
    found = lines.take(order + lines.shape[1] * np.arange(len(lines))[:, None])
    record(numbers, found, order)
