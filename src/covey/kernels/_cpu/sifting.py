"""Nearest neighbours where many points tie, or all but tie, for the last place.

No short list can be proven then. But its last distance is a radius that holds the answer. So in a
second pass of the screen, each point that may lie within it is decided at once, and the radius
shrinks as better ones are found.
"""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map
from covey.kernels._cpu.bounds import any_within, of_query, score_limit
from covey.kernels._cpu.chords import LONGEST_CHORD, SHORTEST_CHORD, squared_chord
from covey.kernels._cpu.encode import panels_of, rows_of
from covey.kernels._cpu.jit import helper, inline, kernel
from covey.kernels._cpu.lanes import ROWS, bits, count_bits, lanes_in, load, lowest_bit, store
from covey.kernels._cpu.select import insert
from covey.kernels._cpu.shortlist import shares_of
from covey.kernels._cpu.tiles import (
    PAIRS,
    compiled,
    pair_distances,
    score_tile,
    stored,
    worst_score,
)
from covey.kernels._encoding import Encoding
from covey.kernels._screens import Encoded

_PENDING = 32
_ENCODING = 24  # queries that take as long
_ADVANCE = 0.06  # the share of its allowance that a query has at once. It earns the rest on the way


def sift(
    queries: Encoded, points: Encoding, radii: HostArray, k: int, thrift: float = 1
) -> tuple[HostArray, HostArray, HostArray]:
    """The distances to each query's `k` nearest points within its radius, and their numbers; and
    whether those are all there. A query is given up once it costs more than the next way would,
    divided by `thrift`."""
    screen, metric, count, n = points.screen, points.rows.metric, len(radii), len(points)
    columns, worst = metric.columns, worst_score(queries.values.dtype)
    by_chord = metric.name in ("euclidean", "sqeuclidean", "cosine") and metric.weights is None
    by_chord &= SHORTEST_CHORD <= columns <= LONGEST_CHORD
    noise = (columns + 8) * 2.0**-50 * (metric.name == "cosine")  # of rows made length 1
    # Costs are in a tile's column differences. The next way must also encode the points, and no way
    # can do without deciding some multiple of k.
    wage = (columns + 8) * (0.6 + _ENCODING / count) / thrift
    allowance = int(n * wage + 6 * k * (8 * columns + 140) * math.log2(n / k + 1) ** 0.5)
    costs = 3 * columns + 60, 5 * columns + 80, wage * (1 - _ADVANCE)
    rule = by_chord, metric.name == "euclidean", noise, *costs
    own_errors = np.full(count, screen.own_errors(queries.rows))
    exact = compiled(metric), stored(queries.rows), stored(points.rows)
    shares = shares_of(points, 4 * count)

    def search(spans: list[slice]) -> tuple[HostArray, ...]:
        distances, ids = np.repeat(radii[:, None], k, axis=1), np.full((count, k), n)
        credit = np.full(count, allowance // len(shares))
        left = sum(span.stop - span.start for span in spans)
        limits = np.full(count + ROWS, -worst, queries.values.dtype)
        for span in spans:
            some, left = points[span], left - (span.stop - span.start)
            panels, bounds = panels_of(screen, some), screen.bounds(queries, some.error)
            tiles = compiled(screen.metric), rows_of(queries), panels, span.start, span.stop, left
            spill = np.empty((ROWS, panels[0].shape[2]), limits.dtype)
            pending = np.empty((2, _PENDING + spill.size), np.int64)
            bounds = bounds._replace(error=np.minimum(own_errors, bounds.error))
            lists = distances, ids, credit, limits, tuple(bounds), float(worst), n
            if not _sift(tiles, exact, rule, lists, spill, pending):
                break
        return distances, ids, credit[:, None]

    found = parallel_map(search, shares, len(shares))
    distances, ids, credit = (np.concatenate(part, axis=1) for part in zip(*found, strict=True))
    if len(shares) > 1:
        order = np.lexsort((ids, distances))[:, :k]
        distances, ids = (np.take_along_axis(array, order, axis=1) for array in (distances, ids))
    return distances, ids, (ids[:, -1] < n) & (credit >= 0).all(axis=1)


@inline
def _set_limit(lists: Any, query: int) -> bool:
    """The greatest score that the query still cares about. Returns whether there is any."""
    distances, ids, credit, limits, bounds, worst, nobody = lists
    reach = distances[query, -1]
    # Points come in order, and so none can now displace a copy of the query.
    live = credit[query] >= 0 and (reach > 0 or ids[query, -1] == nobody)
    limits[query] = score_limit(reach, of_query(bounds, query), worst) if live else -worst
    return live


@kernel
def _sift(
    tiles: Any, exact: Any, rule: Any, lists: Any, spill: HostArray, pending: HostArray
) -> bool:
    """Returns whether any query was open at the start."""
    (metric, queries, points, start, stop, later), (distances, _, credit, limits) = tiles, lists[:4]
    by_chord, rooted, noise, chord_cost, exact_cost, wage = rule
    count, lanes, found, any_open = credit.size, lanes_in(spill), 0, False
    for query in range(count):
        any_open |= _set_limit(lists, query)
    for first in range(start, stop * any_open, lanes):
        real, unearned = (1 << min(lanes, stop - first)) - 1, wage * (later + stop - first)
        for row in range(0, count, ROWS):
            if max(limits[row], limits[row + 1], limits[row + 2], limits[row + 3]) < -1e9:
                continue
            tile = score_tile(metric, queries, row, points, (first - start) // lanes)
            if not any_within(tile, limits, row):
                continue
            for r in range(ROWS):
                store(spill, r * lanes, tile[r])
            for query in range(row, min(row + ROWS, count)):
                mask = real & bits(load(spill, (query - row) * lanes, tile[0]) <= limits[query])
                reach = distances[query, -1]
                reach = ((reach if rooted else math.sqrt(reach)) * (1 + 1e-11) + noise) ** 2
                if by_chord and mask:
                    credit[query] -= chord_cost * count_bits(mask)
                    mask = _not_beyond(exact[1], query, exact[2], first, mask, reach)
                credit[query] -= exact_cost * count_bits(mask)
                while mask:
                    pending[0, found], pending[1, found] = query, first + lowest_bit(mask)
                    found, mask = found + 1, mask & (mask - 1)
                if credit[query] < unearned:
                    credit[query] = -1
                    _set_limit(lists, query)
            if found >= _PENDING:
                found = _decide(exact, lists, pending[0], pending[1], found)
    _decide(exact, lists, pending[0], pending[1], found)
    return any_open


@helper
def _not_beyond(queries: Any, query: int, points: Any, first: int, mask: int, square: float) -> int:
    kept = mask
    while mask:
        lane, mask = lowest_bit(mask), mask & (mask - 1)
        kept ^= np.int64(squared_chord(queries, query, points, first + lane) > square) << lane
    return kept


@helper
def _decide(exact: Any, lists: Any, first: HostArray, second: HostArray, count: int) -> int:
    (metric, queries, points), (distances, ids) = exact, lists[:2]
    for start in range(0, count, PAIRS):
        found = pair_distances(metric, queries, first, points, second, start, count)
        for i in range(PAIRS):
            query, point = first[min(start + i, count - 1)], second[min(start + i, count - 1)]
            last = distances[query, -1]
            if start + i < count and (found[i], point) < (last, ids[query, -1]):
                insert(distances[query], ids[query], found[i], point)
                _set_limit(lists, query)
    return 0
