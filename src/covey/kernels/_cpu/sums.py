"""The grouped-sum reducers. Rows are cut into parts by their count alone, each part is summed in
row order, and then the parts are: so the thread count cannot change a result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.operations import ordered_sum
from covey._backend.threads import parallel_map
from covey.kernels._cpu.bounds import least_length
from covey.kernels._cpu.encode import panels_of, rows_of
from covey.kernels._cpu.jit import frozen, inline, kernel
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    ROWS,
    SQUARE,
    bits,
    cell_bytes,
    lesser_half,
    load,
    lowest_bit,
    packet_zeros,
    square_zeros,
    store,
    to_float,
    to_float64,
    zeros_for,
)
from covey.kernels._cpu.tiles import NO_EXTRA, compiled, score_tile
from covey.kernels._cpu.vectors import maximum, minimum
from covey.kernels._cpu.work import workers
from covey.kernels._encoding import Encoding
from covey.kernels._means import FRESH_CELLS, MOVED_CELLS
from covey.kernels._screens import Encoded, Screen
from covey.kernels._tree import PACKET

_LANES = PANEL_BYTES // 16  # float64 values in one register
_ROWS_SHARED = 16
_SWAP_PARTS = 4
_CANDIDATES_PER_TASK = 256
_MEANS_PER_PART = 1 << 18
_NO_WEIGHTS = frozen(NO_EXTRA)


def swap_sums(
    screen: Screen, rows: Encoding, candidates: Encoded, nearest: Sequence[HostArray], groups: int
) -> HostArray:
    metric, (panels, extra) = compiled(screen.metric), panels_of(screen, candidates)
    lanes, count = panels.shape[2], len(candidates.rows)
    parts = min(_SWAP_PARTS, len(rows.spans))
    sums = np.zeros((parts, len(panels), groups + 1, lanes))

    def add_up(task: tuple[slice, int]) -> None:
        block, part = task
        points = panels[block], extra[block.start * lanes : block.stop * lanes]
        for span in rows.spans[part::parts]:
            encoded, state = rows[span], tuple(array[span] for array in nearest)
            bounds = tuple(screen.bounds(encoded, candidates.error))
            _swap_sums(metric, rows_of(encoded), points, state, bounds, sums[part, block])

    threads = workers(len(rows) * max(count, lanes) * (panels.shape[1] + 8))
    width = min(_CANDIDATES_PER_TASK // lanes, -(-len(panels) * parts // threads))
    tasks = [(block, part) for block in blocks(len(panels), width) for part in range(parts)]
    parallel_map(add_up, tasks, threads)
    total = ordered_sum(sums).transpose(1, 0, 2).reshape(groups + 1, -1)[:, :count]
    return total if screen.exact else total / screen.unit**screen.power


@kernel
def _swap_sums(
    metric: Any, rows: Any, candidates: Any, nearest: Any, bounds: Any, sums: HostArray
) -> None:
    """Sums come out in the screen's own units, in which float32 neither overflows nor vanishes."""
    labels, closest, runner_up = nearest
    panels, slots, lanes = sums.shape
    zero, squares = to_float(zeros_for(candidates[0])), bounds[5] == 2
    scale, screened = (
        bounds[4] * bounds[4] if squares else bounds[4],
        cell_bytes(candidates[0]) == 4,
    )
    for row in range(0, labels.size, ROWS):
        for panel in range(panels):
            tile, shared = score_tile(metric, rows, row, candidates, panel), zero
            for r in range(ROWS):
                if row + r < labels.size:
                    distance = least_length(tile[r], bounds) if screened else to_float(tile[r])
                    if screened and squares:
                        distance = distance * distance
                    change = (
                        minimum(distance, runner_up[row + r] * scale) - closest[row + r] * scale
                    )
                    shared = shared + minimum(change, 0.0)
                    own = (panel * slots + labels[row + r]) * lanes
                    store(sums, own, load(sums, own, zero) + to_float64(maximum(change, 0.0)))
            last = (panel * slots + slots - 1) * lanes
            store(sums, last, load(sums, last, zero) + to_float64(shared))


def group_sums(
    values: HostArray,
    labels: HostArray,
    weights: HostArray | None,
    origins: HostArray,
    earlier: HostArray | None,
) -> HostArray:
    return sums_of_moves(values, labels, weights, origins, earlier)[0]


def sums_of_moves(
    values: HostArray,
    labels: HostArray,
    weights: HostArray | None,
    origins: HostArray,
    earlier: HostArray | None,
) -> tuple[HostArray, int]:
    """`group_sums`, and how many rows moved."""
    (count, columns), groups = values.shape, len(origins)
    # Each part has its own sums, so parts must be few where groups are many or rows are skipped.
    cells = 1 << 18 if earlier is None else MOVED_CELLS
    least = max(-(-count // 32), 64 * groups, cells // columns)
    values, weights = frozen(values), _NO_WEIGHTS if weights is None else frozen(weights)
    labels, earlier = frozen(labels), frozen(labels[:0] if earlier is None else earlier)
    origins = frozen(origins.astype(np.float64, copy=False))
    if count <= least or values.size <= FRESH_CELLS:
        sums = np.zeros((groups, columns + 1))
        return sums, add_rows(values, labels, weights, origins, earlier, sums)
    parts = list(blocks(count, least))
    sums = np.zeros((len(parts), groups, columns + 1))

    def add_up(part: int) -> int:
        rows = parts[part]
        return add_rows(
            values[rows], labels[rows], weights[rows], origins, earlier[rows], sums[part]
        )

    moved = parallel_map(add_up, range(len(parts)), workers(4 * count * columns))
    return ordered_sum(sums), sum(moved)


@kernel
def add_rows(
    values: HostArray,
    labels: HostArray,
    weights: HostArray,
    origins: HostArray,
    earlier: HostArray,
    sums: HostArray,
) -> int:
    moved, run = 0, packet_zeros()
    for start in range(0, labels.size, PACKET):
        rows = (1 << min(PACKET, labels.size - start)) - 1
        if earlier.size and start + PACKET <= labels.size:
            now, before = load(labels, start, run), load(earlier, start, run)
            rows = bits((now < before) | (now > before))
        while rows:
            row, rows = start + lowest_bit(rows), rows & (rows - 1)
            if earlier.size and earlier[row] == labels[row]:
                continue
            weight, moved = weights[row] if weights.size else 1.0, moved + 1
            _add_row(sums, labels[row], values, row, origins, weight)
            if earlier.size:
                _add_row(sums, earlier[row], values, row, origins, -weight)
    return moved


@inline
def _add_row(
    sums: HostArray, group: int, values: HostArray, row: int, origins: HostArray, weight: float
) -> None:
    """In explicit vectors, as LLVM's own check for overlaps would cost more than a short row."""
    zero, columns = lesser_half(zeros_for(sums)), values.shape[1]
    total, source, origin = group * (columns + 1), row * columns, group * columns
    for column in range(0, columns - _LANES + 1, _LANES):
        cells = to_float64(load(values, source + column, zero))
        gaps = cells - load(origins, origin + column, zero)
        store(sums, total + column, load(sums, total + column, zero) + gaps * weight)
    g, r = np.uint64(group), np.uint64(row)
    for lane in range(_LANES - 1):
        c = np.uint64((columns & -_LANES) + lane)
        if lane < columns % _LANES:
            sums[g, c] += weight * (values[r, c] - origins[g, c])
    sums[g, np.uint64(columns)] += weight


def means(sums: HostArray, origins: HostArray, previous: HostArray) -> tuple[HostArray, float]:
    found, columns = np.empty(previous.shape), previous.shape[1]
    origins, previous = frozen(origins), frozen(previous)

    def some(groups: slice) -> float:
        squares = np.zeros(columns)
        find_means(sums[groups], origins[groups], previous[groups], found[groups], squares)
        return float(np.add.reduce(squares))

    if found.size <= _MEANS_PER_PART:
        return found, some(slice(None))
    parts = blocks(len(found), _MEANS_PER_PART // columns)
    return found, sum(parallel_map(some, parts, workers(16 * found.size)))


@kernel
def find_means(
    sums: HostArray, origins: HostArray, previous: HostArray, found: HostArray, squares: HostArray
) -> None:
    for group in range(found.shape[0]):
        total = sums[group, found.shape[1]]
        for column in range(found.shape[1]):
            mean = (origins[group, column] * total + sums[group, column]) / total
            before = previous[group, column]
            found[group, column] = mean = mean if total > 0 else before
            squares[column] += (mean - before) * (mean - before)


def shared_sums(values: HostArray, shares: HostArray, origin: HostArray) -> HostArray:
    # BLAS would first need a float64 copy of all the offsets, which takes as long as this does.
    width = SQUARE * -(-values.shape[1] // SQUARE)
    sums, offsets = np.zeros((len(shares), width)), np.zeros((_ROWS_SHARED, width))
    _shared_sums(frozen(values), np.ascontiguousarray(shares), origin, offsets, sums)
    return sums[:, : values.shape[1]]


@kernel
def _shared_sums(
    values: HostArray, shares: HostArray, origin: HostArray, offsets: HostArray, sums: HostArray
) -> None:
    """A few rows at a time, and in their order, so that a sum stays in a register meanwhile."""
    (groups, width), zero = sums.shape, square_zeros()
    for first in range(0, len(values), _ROWS_SHARED):
        count = min(_ROWS_SHARED, len(values) - first)
        for row in range(count):
            line, source = offsets[row], values[first + row]
            for column in range(origin.size):
                line[column] = source[column] - origin[column]
        for group in range(groups):
            own = shares[group, first:]
            for cell in range(0, width, SQUARE):
                total = load(sums, group * width + cell, zero)
                for row in range(count):
                    total = total + load(offsets, row * width + cell, zero) * own[row]
                store(sums, group * width + cell, total)
