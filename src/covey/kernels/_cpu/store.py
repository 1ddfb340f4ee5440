"""The reducers that keep every distance: of all pairs, or of listed pairs."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map, thread_count
from covey.kernels._cpu.encode import encode, encode_panels, rows_of, span_rows
from covey.kernels._cpu.jit import kernel
from covey.kernels._cpu.lanes import ROWS
from covey.kernels._cpu.lanes import store as store_lanes
from covey.kernels._cpu.tiles import PAIRS, compiled, pair_distances, score_tile, stored
from covey.kernels._rows import Rows
from covey.kernels._screens import Screen

# Waking a thread takes about as long as this many column differences.
_WORK_PER_THREAD = 1e6
_CACHED_PANEL_BYTES = 1 << 17


def workers(work: float) -> int:
    return 1 if work < 2 * _WORK_PER_THREAD else int(min(thread_count(), work / _WORK_PER_THREAD))


def store(screen: Screen, queries: Rows, points: Rows, out: HostArray) -> None:
    threads = workers(len(queries) * len(points) * (points.columns + 8))
    metric = compiled(screen.metric)
    spans = list(blocks(len(points), span_rows(screen, points, -(-threads // len(queries)))))
    height = min(span_rows(screen, queries, 2 * threads - 1), 4096)

    def fill(task: tuple[slice, slice]) -> None:
        block, span = task
        panels = only_span or encode_panels(screen, points[span])
        rows = rows_of(encode(screen, queries[block]))
        corner = block.start, block.stop, span.start, span.stop
        tail = np.empty(panels.values.shape[2], out.dtype)
        _store(metric, rows, rows_of(panels), corner, tail, out)

    only_span = encode_panels(screen, points) if len(spans) == 1 else None
    tasks = [(block, span) for block in blocks(len(queries), height) for span in spans]
    parallel_map(fill, tasks, threads)


@kernel
def _store(
    metric: Any, queries: Any, points: Any, corner: Any, tail: HostArray, out: HostArray
) -> None:
    top, bottom, left, right = corner
    panels, columns, lanes = points[0].shape
    group = max(1, _CACHED_PANEL_BYTES // (columns * points[0].strides[1]))
    for first in range(0, panels, group):
        for row in range(0, bottom - top, ROWS):
            for panel in range(first, min(first + group, panels)):
                tile, start = score_tile(metric, queries, row, points, panel), left + panel * lanes
                for r in range(ROWS):
                    if top + row + r >= bottom:
                        continue
                    if start + lanes <= right:
                        store_lanes(out, (top + row + r) * out.shape[1] + start, tile[r])
                    else:
                        store_lanes(tail, 0, tile[r])
                        for lane in range(right - start):
                            out[top + row + r, start + lane] = tail[lane]


def paired(queries: Rows, points: Rows, first: HostArray, second: HostArray) -> HostArray:
    out = np.empty(first.size)
    metric, operands = compiled(queries.metric), (stored(queries), stored(points))
    first, second = np.ascontiguousarray(first), np.ascontiguousarray(second)
    threads = workers(first.size * (points.columns + 4) * 6)
    size = min(-(-first.size // threads), (1 << 26) // points.columns)
    parallel_map(
        lambda block: _paired(metric, *operands, first[block], second[block], out[block]),
        blocks(first.size, size),
        threads,
    )
    return out


@kernel
def _paired(
    metric: Any, queries: Any, points: Any, first: HostArray, second: HostArray, out: HostArray
) -> None:
    for start in range(0, out.size, PAIRS):
        distances = pair_distances(metric, queries, first, points, second, start, out.size)
        for i in range(PAIRS):
            out[min(start + i, out.size - 1)] = distances[i]
