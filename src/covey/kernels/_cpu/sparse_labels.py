"""The nearest of some dense centres, from sparse rows as they are stored.

A *score* is a row's distance to a centre, less what all centres share: a factor times their
product, plus an offset. The centres are transposed into float32 panels, so that a cell meets many
of them in one load. A row that this leaves in doubt is scored again in float64.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, even_blocks
from covey._backend.sparse import SparseMatrix
from covey._backend.threads import parallel_map
from covey.kernels._cpu.encode import aligned, transpose
from covey.kernels._cpu.jit import frozen, inline, kernel
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    bits,
    lesser_half,
    load,
    lowest_bit,
    lowest_lane,
    to_float64,
    zeros_for,
)
from covey.kernels._cpu.sparse import parts_of, product_with
from covey.kernels._cpu.sparse_sums import sum_of_squares
from covey.kernels._cpu.vectors import where
from covey.kernels._cpu.work import workers
from covey.kernels._formulas import product_doubt
from covey.kernels._rows import Rows

_LANES = PANEL_BYTES // 4
_LEAST, _MOST = 1e-30, 1e30  # between these squares, nothing that matters overflows or vanishes
_SHORTEST = 1e-25  # added to lengths, it covers the cells that float32 rounds to 0
_ROWS_AT_ONCE, _WORK_AT_ONCE = 1 << 15, 1 << 31


def nearest_sparse(values: SparseMatrix, centers: Rows) -> HostArray:
    """-1 for a row that is too close to call, or that has a value out of the ordinary."""
    lines = frozen(centers.values.astype(np.float64, copy=False))
    (k, columns), count, cells = lines.shape, values.shape[0], values.data.size
    panels, squares = _tabled(lines, repaid=4 * cells * (k - 1) > (k + _LANES // 2) * columns)
    labels, lengths = np.full(count, -1, np.int32), np.sqrt(squares)
    if not (largest := float(squares.max())) < _MOST:
        return labels
    # Each of two scores may be off by the doubt, which goes by 1, the row's length and its square.
    doubt = 8 * product_doubt(columns, columns)
    if centers.metric.name == "cosine":
        terms, margin = (
            (-1 / np.where(lengths > 0, lengths, np.inf), np.zeros(k)),
            (0.0, doubt, 0.0),
        )
    else:
        terms, margin = (np.full(k, -2.0), squares), (doubt * largest, 0.0, doubt)
    floor = margin[0] - _LEAST * min(terms[0].min(), -1.0)
    margins = floor, *margin[1:], -2 * float((terms[0] * (lengths + _SHORTEST)).min())
    terms = np.append(terms[0], np.zeros(_LANES)), np.append(terms[1], np.full(_LANES, np.inf))
    data, indices, starts = parts_of(values)

    def label(some: slice) -> None:
        rows, ranks = (data, indices, starts[some.start :]), np.empty((some.stop - some.start, 2))
        _label(rows, panels, lines, terms, margins, ranks, labels[some])

    work = (cells + 8 * count) * (k + _LANES)
    size, threads = min(_ROWS_AT_ONCE, _WORK_AT_ONCE * count // work + 1), workers(work)
    parallel_map(label, even_blocks(count, size, threads), threads)
    return labels


def _tabled(lines: HostArray, repaid: bool) -> tuple[HostArray, HostArray]:
    """The panels, if they are `repaid`, and the centres' squared lengths."""
    k, columns = lines.shape
    lanes, squares = _LANES if 2 * k > _LANES else _LANES // 2, np.empty(k)
    count, threads = -(-k // lanes), workers(8 * lines.size)
    panels = aligned((count * repaid, columns, lanes), np.float32)

    def fill(some: slice) -> None:
        own = slice(some.start * lanes, some.stop * lanes)
        _fill(lines[own], panels[some], squares[own])

    parallel_map(fill, even_blocks(count, count, threads), threads)
    return panels, squares


@kernel
def _fill(lines: HostArray, panels: HostArray, squares: HostArray) -> None:
    for center in range(len(lines)):
        squares[center] = sum_of_squares(lines[center])
        if panels.size and center % panels.shape[2] == 0:
            transpose(lines, center, panels[center // panels.shape[2]])


@inline
def _term(rows: Any, cell: int, panel: HostArray, zero: Any) -> Any:
    at = np.uint64(cell)
    return load(panel, np.uint32(rows[1][at]) * panel.shape[1], zero) * rows[0][at]


@inline
def _products(rows: Any, row: int, panel: HostArray, zero: Any) -> Any:
    """In four sums, so that none waits for its own last addition."""
    start, stop = rows[2][row], rows[2][row + 1]
    w = x = y = z = zero
    for cell in range(start, stop - 3, 4):
        w, x = w + _term(rows, cell, panel, zero), x + _term(rows, cell + 1, panel, zero)
        y, z = y + _term(rows, cell + 2, panel, zero), z + _term(rows, cell + 3, panel, zero)
    for cell in range(stop - (stop - start) % 4, stop):
        w = w + _term(rows, cell, panel, zero)
    return (w + x) + (y + z)


@inline
def _ranked(so_far: tuple[int, float, float], center: int, product: float, terms: Any) -> Any:
    """The first centre with the best score, that score, and the next."""
    (label, best, second), at = so_far, np.uint64(center)
    score = product * terms[0][at] + terms[1][at]
    return center if score < best else label, min(best, score), min(second, max(best, score))


@inline
def _two_best(products: Any, first: int, terms: Any) -> tuple[int, float, float]:
    """The same for a panel of centres from the `first` on. A tie leaves the two scores equal."""
    scores = to_float64(products) * load(terms[0], first, products) + load(
        terms[1], first, products
    )
    best = lowest_lane(scores)
    leaders = bits(scores <= best)
    second = lowest_lane(where(scores > best, scores, np.inf))
    return first + lowest_bit(leaders), best, best if leaders & (leaders - 1) else second


@kernel
def _label(
    rows: Any,
    panels: HostArray,
    lines: HostArray,
    terms: Any,
    margins: Any,
    ranks: HostArray,
    labels: HostArray,
) -> None:
    """All rows meet one panel before the next, so that its common columns stay in the cache."""
    (data, _, starts), zero, lanes = rows, zeros_for(panels), panels.shape[2]
    for panel in range(len(panels)):
        first = panel * lanes
        for row in range(labels.size):
            if lanes == _LANES:
                found = _two_best(_products(rows, row, panels[panel], zero), first, terms)
            else:
                found = _two_best(
                    _products(rows, row, panels[panel], lesser_half(zero)), first, terms
                )
            best, second = (ranks[row, 0], ranks[row, 1]) if panel else (np.inf, np.inf)
            labels[row] = found[0] if found[1] < best else labels[row]
            ranks[row, 0] = min(best, found[1])
            ranks[row, 1] = min(second, found[2], max(best, found[1]))
    for row in range(labels.size):
        square = sum_of_squares(data[starts[row] : starts[row + 1]])
        length, label = np.sqrt(square), labels[row]
        margin = margins[0] + margins[1] * length + margins[2] * square
        # The roundings in a product: of its factors and terms, along one sum, and among the four.
        rounding = ((starts[row + 1] - starts[row]) // 4 + 10) * 2.0**-23
        rough = margin + margins[3] * rounding * (length + _SHORTEST)
        if not (panels.size and ranks[row, 1] - ranks[row, 0] > rough):
            so_far = np.int64(0), np.inf, np.inf
            for center in range(len(lines)):
                so_far = _ranked(so_far, center, product_with(rows, row, lines[center]), terms)
            label = so_far[0] if so_far[2] - so_far[1] > margin else -1
        labels[row] = label if square < _MOST else -1
