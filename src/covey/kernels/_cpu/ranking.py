"""Nearest neighbours among so few points that a query's whole line of scores stays in the cache.

A heap spends a hundred cycles on each point that is the best so far. With all the scores at hand, a
cut can be found first: the k-th least among the minima of some groups has at least k scores within
it, and few more. The best k of those are measured, and then whichever others the screen cannot put
beyond the k-th distance. Only lower bounds are relied on, so loose rows need no care.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.bisection import LAST_KEY, pad, with_k_within
from covey.kernels._cpu.bounds import greatest_score, of_query, score_limit
from covey.kernels._cpu.contenders import measure_listed
from covey.kernels._cpu.encode import aligned, rows_of
from covey.kernels._cpu.jit import helper, inline, kernel
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    TALL,
    bits,
    count_bits,
    load,
    lowest_bit,
    store,
    zeros_for,
)
from covey.kernels._cpu.select import insert, rank_among
from covey.kernels._cpu.tiles import (
    compiled,
    stored,
    tall_rows,
    tall_tile,
    worst_score,
)
from covey.kernels._cpu.vectors import minimum
from covey.kernels._cpu.work import workers
from covey.kernels._rows import Rows
from covey.kernels._screens import Bounds, Encoded, Screen
from covey.kernels._tree import PACKET

_LANES = PANEL_BYTES // 4
_SCORES_AT_ONCE, _FEWEST_LINES, _MOST_LINES = 1 << 16, 16, 32


def rank_lines(
    screen: Screen, queries: Encoded, points: Encoded, k: int
) -> tuple[HostArray, HostArray, int]:
    """The float64 distances to each query's `k` nearest points; their numbers; and how many pairs
    were measured. A query gets -1 first if the screen leaves it so many points that the definition
    is quicker for all."""
    dtype, width = points.values.dtype, len(points.values) * _LANES
    lines = min(max(_SCORES_AT_ONCE // width // TALL * TALL, _FEWEST_LINES), _MOST_LINES)
    # A line more than the width keeps the lines' cells out of each other's cache sets.
    scores = aligned((lines, width + _LANES), dtype)
    scoring = compiled(screen.metric), rows_of(queries), rows_of(points), scores
    bounds = screen.own_bounds(queries, points.error)
    *ranking, distances, ids = _ranking(scores, bounds, queries.rows, points.rows, k)
    return distances, ids, _rank(scoring, *ranking, distances, ids)


def rank_scores(
    scores: HostArray, bounds: Bounds, queries: Rows, points: Rows, k: int, most_threads: int
) -> tuple[HostArray, HostArray]:
    """Likewise from lines that are scored already, with a panel's room after each."""
    count, each = len(queries), 4 * len(points) + 8 * k * (points.columns + 50)
    threads = min(workers(count * each), most_threads)

    def rank(some: slice) -> list[HostArray]:
        errors: Any = np.full(some.stop - some.start, bounds.error)
        own = bounds._replace(error=errors)
        *ranking, distances, ids = _ranking(scores[some], own, queries[some], points, k)
        _rank_scored(*ranking, distances, ids)
        return [distances, ids]

    found = parallel_map(rank, blocks(count, -(-count // threads)), threads)
    distances, ids = map(np.concatenate, zip(*found, strict=True))
    return distances, ids


def _ranking(
    scores: HostArray, bounds: Bounds, queries: Rows, points: Rows, k: int
) -> tuple[Any, ...]:
    """The arguments of `_rank_scored`."""
    width, cut = scores.shape[1], np.empty(1, scores.dtype)
    # Scores are compared by their bits: floats that are not negative have the same order.
    keys = scores.view(np.int32), np.empty((2, width), np.int32), cut, cut.view(np.int32)
    room = np.empty((2, width), np.int64), np.empty(width + PACKET)
    exact = compiled(queries.metric), stored(queries), stored(points), *room
    limits, shape = (tuple(bounds), float(worst_score(scores.dtype))), (len(queries), k)
    return keys, exact, limits, len(points), np.empty(shape), np.empty(shape, np.int64)


@kernel
def _rank_scored(
    keys: Any, exact: Any, limits: Any, n: int, distances: HostArray, ids: HostArray
) -> None:
    for query in range(len(ids)):
        _answer(keys[0][query], n, keys, exact, limits, query, distances[query], ids[query])


@kernel
def _rank(
    scoring: Any, keys: Any, exact: Any, limits: Any, n: int, distances: HostArray, ids: HostArray
) -> int:
    (metric, queries, points, scores), measured = scoring, 0
    for first in range(0, len(ids), len(scores)):
        lines = min(len(scores), len(ids) - first)
        for panel in range(len(points[0])):
            for line in range(0, lines, tall_rows(metric, points)):
                tile = tall_tile(metric, queries, first + line, points, panel)
                for r in range(len(tile)):
                    store(scores, (line + r) * scores.shape[1] + panel * _LANES, tile[r])
        for line in range(lines):
            query = first + line
            out = distances[query], ids[query]
            measured += _answer(keys[0][line], n, keys, exact, limits, query, *out)
    return measured


@helper
def _answer(
    line: HostArray,
    n: int,
    keys: Any,
    exact: Any,
    limits: Any,
    query: int,
    distances: HostArray,
    ids: HostArray,
) -> int:
    """Returns how many points it measured."""
    (_, lists, cut, cut_key), k = keys, ids.size
    bounds, worst = of_query(limits[0], query), limits[1]
    (listed, points), most = (lists[0], lists[1]), 2 * k + min(n // 3, 256 + n // 32)
    pad(line, n)
    cut_key[0] = with_k_within(listed, _group_minima(line, n, k, listed), k)[0]
    # A guess at where the second cut will fall, which spares a second look at the whole line.
    length = np.sqrt(max(cut[0], 0) + bounds[1]) if bounds[0] == 2 else cut[0]
    cut[0] = min(greatest_score(length + bounds[3], bounds), worst)
    reach = cut_key[0]
    count = _list_within(line, n, reach, listed, points)
    best = with_k_within(listed, count, k)[0]

    chosen, ids[0] = _choose(listed, points, count, -LAST_KEY, best, query, exact[3]), -1
    if chosen > most:
        return 0
    measure_listed(exact, chosen, exact[4])
    for slot in range(k):
        rank = rank_among(exact[4], k, slot)
        distances[rank], ids[rank] = exact[4][slot], exact[3][1, slot]
    _insert_measured(exact, k, chosen, distances, ids)

    cut[0] = score_limit(distances[k - 1], bounds, worst)
    if cut_key[0] > reach:
        count = _list_within(line, n, cut_key[0], listed, points)
    more = _choose(listed, points, count, best, cut_key[0], query, exact[3])
    if more > most:
        ids[0] = -1
        return chosen
    measure_listed(exact, more, exact[4])
    _insert_measured(exact, np.int64(0), more, distances, ids)
    return chosen + more


@inline
def _group_minima(line: HostArray, n: int, k: int, out: HostArray) -> int:
    """Of about twice `k` groups of scores. Returns how many there are."""
    zero, groups = zeros_for(line), min((2 * k + _LANES) // _LANES * _LANES, n)
    step = -(-groups // _LANES) * _LANES
    for first in range(0, groups, _LANES):
        least = load(line, first, zero)
        for start in range(first + step, n, step):
            least = minimum(least, load(line, start, zero))
        store(out, first, least)
    return groups


@helper
def _list_within(line: HostArray, n: int, limit: int, keys: HostArray, points: HostArray) -> int:
    zero, count = zeros_for(line), 0
    for first in range(0, n, 64):
        mask = 0
        for part in range(0, min(64, n - first), _LANES):
            mask |= bits(load(line, first + part, zero) <= limit) << part
        mask &= -1 if n - first >= 64 else (1 << (n - first)) - 1
        for _ in range(count_bits(mask)):
            point, mask = np.uint64(first + lowest_bit(mask)), mask & (mask - 1)
            keys[np.uint64(count)], points[np.uint64(count)] = line[point], point
            count += 1
    return count


@helper
def _choose(
    keys: HostArray,
    points: HostArray,
    count: int,
    low: int,
    high: int,
    query: int,
    pairs: HostArray,
) -> int:
    """List the points whose keys are above `low` and within `high`, in their order."""
    chosen = 0
    for slot in range(count):
        pairs[0, np.uint64(chosen)], pairs[1, np.uint64(chosen)] = query, points[slot]
        chosen += (keys[slot] > low) & (keys[slot] <= high)
    return chosen


@helper
def _insert_measured(
    exact: Any, start: int, stop: int, distances: HostArray, ids: HostArray
) -> None:
    for slot in range(start, stop):
        insert(distances, ids, exact[4][slot], exact[3][1, slot])
