"""The reducer that keeps the distance of every pair."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, HostArray, blocks
from covey._backend.memory import budget
from covey._backend.threads import parallel_map
from covey.kernels._cpu.encode import encode, encode_panels, rows_of, span_rows
from covey.kernels._cpu.expanded import Expansion
from covey.kernels._cpu.integers import SQUARES_PER_SCORE, lossless_screen
from covey.kernels._cpu.jit import inline, kernel
from covey.kernels._cpu.lanes import SQUARE, to_float64, transpose_square
from covey.kernels._cpu.lanes import store as store_lanes
from covey.kernels._cpu.tiles import compiled, tall_rows, tall_tile
from covey.kernels._cpu.vectors import sqrt
from covey.kernels._cpu.work import workers
from covey.kernels._metric import Formula, Metric
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Precision, Screen, exact_screen, whole_panels

_DEAR_FORMULAS = {"gaussian": 16, "haversine": 100}  # their last steps, counted as columns
_CACHED_PANEL_BYTES = 1 << 19


def store(screen: Screen, queries: Rows, points: Rows, out: HostArray) -> None:
    narrow = queries.values.dtype == points.values.dtype == np.float32
    if narrow and screen.metric.formula == Formula("cosine"):
        screen = exact_screen(Metric("narrowcosine", points.columns))
    _fill_all(
        screen, queries, points, out, _encoders(screen), functools.partial(store_encoded, screen)
    )


def store_whole_numbers(queries: Rows, points: Rows, out: HostArray) -> bool:
    """`store` by the definition, if the rows have a `lossless_screen`. Returns whether they do."""
    if screen := lossless_screen(queries, points):
        fill = functools.partial(store_encoded, screen, rooted=points.metric.name == "euclidean")
        _fill_all(screen, queries, points, out, _encoders(screen), fill)
    return screen is not None


def _encoders(screen: Screen) -> tuple[Callable[[Rows], Encoded], ...]:
    return functools.partial(encode, screen), functools.partial(encode_panels, screen)


def store_encoded(
    screen: Screen,
    queries: Encoded,
    points: Encoded,
    corner: tuple[int, ...],
    out: HostArray,
    rooted: bool | None = None,
) -> None:
    """Into the part of `out` whose top, bottom, left and right are `corner`. Given `rooted`, the
    scores are those of a `lossless_screen`, and become distances."""
    tail = np.empty(points.values.shape[2], out.dtype)
    _store(compiled(screen.metric), rows_of(queries), rows_of(points), rooted, corner, tail, out)


def store_roughly(queries: Rows, points: Rows, out: HostArray, narrow_too: bool) -> bool:
    """`store` within the contract's accuracy, if that is quicker for these rows; in float64 only if
    nothing is `narrow_too` that would do as well. Returns whether it did."""
    expansion = Expansion.of(points, out.dtype)
    if (
        expansion is None
        and points.metric.formula == Formula("euclidean", False, 0)
        and not narrow_too
    ):
        store(
            Screen(Precision.DOUBLE, Metric("rougheuclidean", points.columns)), queries, points, out
        )
        return True
    if expansion is None or (narrow_too and expansion.dtype != np.float32):
        return False
    precision = Precision.SINGLE if expansion.dtype == np.float32 else Precision.DOUBLE
    _fill_all(
        Screen(precision, points.metric),
        queries,
        points,
        out,
        (expansion.encode,) * 2,
        expansion.fill,
    )
    return True


def _fill_all(
    screen: Screen,
    queries: Rows,
    points: Rows,
    out: HostArray,
    encoders: tuple[Callable[[Rows], Any], ...],
    fill: Callable[[Any, Any, tuple[int, ...], HostArray], None],
) -> None:
    m, n, columns = len(queries), len(points), points.columns
    cost = columns + _DEAR_FORMULAS.get(points.metric.name, 0)
    threads = workers(m * n * (cost + 8))
    # Copying an entry across the diagonal takes as long as a few dozen columns.
    mirrored = queries is points and n > 256 and columns * screen.precision.value >= 192
    if mirrored:
        spans = heights = list(blocks(n, min(max(whole_panels(-(-n // 12)), 128), 512)))
    else:
        spans = list(blocks(n, span_rows(screen, points, -(-threads // m))))
        # Where the spans alone keep the threads busy, each is then encoded as it is used.
        pieces = 4 * threads if threads > 1 and len(spans) < 2 * threads else 1
        heights = list(blocks(m, min(span_rows(screen, queries, pieces), 4096)))
    # One side is encoded first and kept, if it fits. The other is encoded as it is used, and so
    # stays in the cache: that should be the larger.
    by_span = not mirrored and (len(heights) == 1 or len(spans) >= max(2 * threads, len(heights)))
    sides = [(queries, heights, encoders[0]), (points, spans, encoders[1])]
    (held, held_parts, hold), (passing, passing_parts, encoded) = sides[:: 1 if by_span else -1]
    fits = len(held) * columns * screen.precision.value <= budget(HOST) // 2
    kept = None
    if fits or len(held_parts) == 1:
        kept = parallel_map(lambda part: hold(held[part]), held_parts, threads)

    def fill_band(task: tuple[int, Sequence[int]]) -> None:
        own = passing_parts[task[0]]
        rows = kept[task[0]] if kept and mirrored else encoded(passing[own])
        for number in task[1]:
            other = held_parts[number]
            pair = [(kept[number] if kept else hold(held[other]), other), (rows, own)]
            (down, block), (across, span) = pair[:: 1 if by_span else -1]
            fill(down, across, (block.start, block.stop, span.start, span.stop), out)
            if mirrored and span != block:
                _mirror(out, block.start, block.stop, span.start, span.stop)

    # A band's rows are encoded once for all of its parts, if there are bands enough.
    bands = len(passing_parts)
    whole = not mirrored and (by_span or bands % threads == 0 or bands >= 4 * threads)
    whole &= m * n < bands * (1 << 32) / columns
    tasks: list[tuple[int, Sequence[int]]] = []
    for i in range(bands):
        numbers = range(i if mirrored else 0, len(held_parts))
        tasks += [(i, numbers)] if whole else [(i, [j]) for j in numbers]
    parallel_map(fill_band, tasks, threads)


@kernel
def _mirror(out: HostArray, top: int, bottom: int, left: int, right: int) -> None:
    """Copy a block to the other side of the diagonal."""
    width = out.shape[1]
    lowest, last = bottom - (bottom - top) % SQUARE, right - (right - left) % SQUARE
    for column in range(left, last, SQUARE):
        for row in range(top, lowest, SQUARE):
            transpose_square(out, row, column, out, column * width + row)
    for column in range(left, right):
        for row in range(lowest if column < last else top, bottom):
            out[column, row] = out[row, column]


@inline
def _finished(scores: Any, rooted: Any) -> Any:
    if rooted is None:
        return to_float64(scores)  # for one return type. The compiler undoes it on the way out
    squares = to_float64(scores) * SQUARES_PER_SCORE
    return sqrt(squares) if rooted else squares


@kernel
def _store(
    metric: Any,
    queries: Any,
    points: Any,
    rooted: Any,
    corner: Any,
    tail: HostArray,
    out: HostArray,
) -> None:
    top, bottom, left, right = corner
    panels, columns, lanes = points[0].shape
    group = max(1, _CACHED_PANEL_BYTES // (columns * points[0].strides[1]))
    for first in range(0, panels, group):
        for row in range(0, bottom - top, tall_rows(metric, points)):
            for panel in range(first, min(first + group, panels)):
                tile, start = tall_tile(metric, queries, row, points, panel), left + panel * lanes
                for r in range(len(tile)):
                    if top + row + r >= bottom:
                        continue
                    line = _finished(tile[r], rooted)
                    if start + lanes <= right:
                        store_lanes(out, (top + row + r) * out.shape[1] + start, line)
                    else:
                        store_lanes(tail, 0, line)
                        for lane in range(right - start):
                            out[top + row + r, start + lane] = tail[lane]
