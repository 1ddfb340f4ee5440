"""The points within a radius of a block of queries, by a scan of all pairs.

The scan marks pairs with a bit each, and so every list comes out in order. The marks of a screen,
or of `estimates`, are then measured one by one, unless they are too many. With no screen, the marks
are read off a table of all the distances.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.contenders import measure_listed
from covey.kernels._cpu.encode import aligned, encode, in_panels
from covey.kernels._cpu.estimates import estimates
from covey.kernels._cpu.jit import kernel
from covey.kernels._cpu.lanes import lowest_bit
from covey.kernels._cpu.store import store, store_encoded
from covey.kernels._cpu.tiles import PAIRS, compiled, stored
from covey.kernels._cpu.within import mark_within, marks_for
from covey.kernels._encoding import Encoding
from covey.kernels._neighborhoods import Neighborhoods
from covey.kernels._rows import Rows
from covey.kernels._screens import exact_screen, whole_panels

_NO_TABLE = np.empty((0, 0))
_MOST_LISTED = 0.35  # the share of pairs, beyond which tiles measure all of them sooner


def scan_within(
    queries: Rows, points: Encoding | Rows, radius: float, check: Callable[[int], None]
) -> Neighborhoods:
    """With float64 distances. Plain `points` are estimated. `check` first hears how many
    neighbours there may be."""
    m, n = len(queries), len(points)
    if isinstance(points, Rows):
        scores, bounds = estimates(queries, rows := points)
        with np.errstate(over="ignore"):
            marks, table = _marks(scores[:, :n], np.float32(bounds.ceiling(radius))), _NO_TABLE
    else:
        (marks, table), rows = _scanned(queries, points, radius), points.rows
    check(most := int(np.bitwise_count(marks).sum(dtype=np.int64)))
    if not table.size and most > _MOST_LISTED * m * n:
        store(exact_screen(rows.metric), queries, rows, table := np.empty((m, n)))
    counts, ids, distances = np.empty(m, np.int64), np.empty(most, np.int64), np.empty(most)
    room = np.empty((2, min(most, n) + PAIRS), np.int64), np.empty(min(most, n))
    exact = compiled(queries.metric), stored(queries), stored(rows), *room
    found = _list(marks, table, exact, float(radius), counts, ids, distances)
    return Neighborhoods(counts, ids[:found], distances[:found])


def _scanned(queries: Rows, points: Encoding, radius: float) -> tuple[HostArray, HostArray]:
    """The marks; and under the definition, the distances."""
    screen, m, n = points.screen, len(queries), len(points)
    some = encode(screen, queries)
    if screen.exact:
        table = aligned((m, whole_panels(n)), np.float64)
        for span in points.spans:
            corner = 0, m, span.start, span.stop
            store_encoded(screen, some, in_panels(screen, points[span]), corner, table)
        return _marks(table[:, :n], radius), table
    marks = marks_for(m, n)
    for span in points.spans:
        others = points[span]
        limit = screen.bounds(some, others.error).ceiling(radius)
        mark_within(screen, some, others, limit, span.start, marks)
    return marks, _NO_TABLE


def _marks(scores: HostArray, limit: Any) -> HostArray:
    marks, packed = marks_for(*scores.shape), np.packbits(scores <= limit, 1, "little")
    marks.view(np.uint8)[:, : packed.shape[1]] = packed
    return marks


@kernel
def _list(
    marks: HostArray,
    table: HostArray,
    exact: Any,
    radius: float,
    counts: HostArray,
    ids: HostArray,
    distances: HostArray,
) -> int:
    own, listed, measured, found = exact[3][0], exact[3][1], exact[4], 0
    for row in range(len(marks)):
        count, before = 0, found
        for word in range(marks.shape[1]):
            mask = np.int64(marks[row, word])
            while mask:
                own[np.uint64(count)], listed[np.uint64(count)] = row, 64 * word + lowest_bit(mask)
                count, mask = count + 1, mask & (mask - 1)
        if not table.size:
            measure_listed(exact, count, measured)
        for slot in range(np.uint64(count)):
            distance = table[row, np.uint64(listed[slot])] if table.size else measured[slot]
            ids[np.uint64(found)], distances[np.uint64(found)] = listed[slot], distance
            found += distance <= radius
        counts[row] = found - before
    return found
