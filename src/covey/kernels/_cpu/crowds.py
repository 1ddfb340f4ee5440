"""All points within a radius, where those are a good share of them and the columns are not many.

Excluding the others then costs more than measuring them. A scan by the definition marks them with
a bit each, and so every list comes out in order, and is written once, where it belongs.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.encode import encode
from covey.kernels._cpu.lanes import ROWS
from covey.kernels._cpu.pairs import paired
from covey.kernels._cpu.within import list_marked, mark_within
from covey.kernels._cpu.work import workers
from covey.kernels._encoding import Encoding
from covey.kernels._prepare import round_up
from covey.kernels._rows import Rows

_PAIRS_AT_ONCE = 1 << 21


def scan_within(
    queries: Rows, points: Encoding, radius: float, dtype: Any, check: Callable[[int], None]
) -> tuple[HostArray, HostArray, HostArray]:
    """`within_radius`, under an `unrooted_screen`. `check` hears of each part's size."""
    screen, m, n = points.screen, len(queries), len(points)
    limit, threads = _greatest_square(radius) if screen.order == 2 else radius, workers(12 * m * n)
    size = min(max(_PAIRS_AT_ONCE // n, 16), -(-m // (2 * threads - 1)))
    parts, counts = list(blocks(m, ROWS * -(-size // ROWS))), np.zeros(m, np.int64)
    points.fill()

    def mark(part: slice) -> list[HostArray]:
        some = encode(screen, queries[part])
        marks = [mark_within(screen, some, points[span], limit) for span in points.spans]
        counts[part] = sum(np.bitwise_count(own).sum(axis=1, dtype=np.int64) for own in marks)
        # Should the near pairs be few after all, the marks are what fills memory.
        check(max(int(counts[part].sum()), sum(own.size for own in marks) // 8))
        return marks

    marked = parallel_map(mark, parts, threads)
    starts = np.append(0, counts.cumsum())
    ids, distances = np.empty(starts[-1], np.int64), np.empty(starts[-1], dtype)

    def write(task: tuple[slice, list[HostArray]]) -> None:
        part, marks = task
        cursors, own = starts[part].copy(), slice(starts[part.start], starts[part.stop])
        for span, some in zip(points.spans, marks, strict=True):
            list_marked(some, span.start, cursors, ids)
        first = np.arange(part.start, part.stop).repeat(counts[part])
        distances[own] = round_up(paired(queries, points.rows, first, ids[own]), dtype)

    parallel_map(write, zip(parts, marked, strict=True), threads)
    return counts, ids, distances


def _greatest_square(radius: float) -> float:
    """Whose rounded root is within the radius."""
    square = radius * radius
    while math.sqrt(square) > radius:
        square = math.nextafter(square, 0)
    while square < math.inf and math.sqrt(above := math.nextafter(square, math.inf)) <= radius:
        square = above
    return square
