"""The points within a radius of a block of queries, by a scan of all pairs.

The scan marks pairs with a bit each, and so every list comes out in order. A screen's marks are
then measured one by one. With no screen, the marks are read off a table of all the distances.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.contenders import measure_listed
from covey.kernels._cpu.encode import aligned, encode, in_panels
from covey.kernels._cpu.jit import kernel
from covey.kernels._cpu.lanes import lowest_bit
from covey.kernels._cpu.store import store_encoded
from covey.kernels._cpu.tiles import PAIRS, compiled, stored
from covey.kernels._cpu.within import mark_within, marks_for
from covey.kernels._encoding import Encoding
from covey.kernels._neighborhoods import Neighborhoods
from covey.kernels._rows import Rows


def scan_within(
    queries: Rows, points: Encoding, radius: float, check: Callable[[int], None]
) -> Neighborhoods:
    """With float64 distances. `check` first hears how many neighbours there may be."""
    screen, m, n = points.screen, len(queries), len(points)
    some, marks = encode(screen, queries), marks_for(m, n)
    table = aligned((m * screen.exact, 64 * marks.shape[1]), np.float64)
    for span in points.spans:
        others = points[span]
        if screen.exact:
            corner = 0, m, span.start, span.stop
            store_encoded(screen, some, in_panels(screen, others), corner, table)
        else:
            limit = screen.bounds(some, others.error).ceiling(radius)
            mark_within(screen, some, others, limit, span.start, marks)
    if screen.exact:
        table[:, n:] = np.nan
        marks = np.packbits(table <= radius, axis=1, bitorder="little").view(np.uint64)
    check(most := int(np.bitwise_count(marks).sum(dtype=np.int64)))
    counts, ids, distances = np.empty(m, np.int64), np.empty(most, np.int64), np.empty(most)
    room = np.empty((2, min(most, n) + PAIRS), np.int64), np.empty(min(most, n))
    exact = compiled(queries.metric), stored(queries), stored(points.rows), *room
    found = _list(marks, table, exact, float(radius), counts, ids, distances)
    return Neighborhoods(counts, ids[:found], distances[:found])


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
