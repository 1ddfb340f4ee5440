"""Many of Lloyd's iterations in one call. See `_sprinting`.

An iteration is one of the `rounds`, and a task labels a *piece* of a block. The thread that labels
a block's last piece adds up its rows, and the one that ends the last block moves the centres.
"""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey.kernels._cpu.contenders import pairs_per_row
from covey.kernels._cpu.encode import (
    copy_panels,
    empty_panels,
    fill_panels,
    round_to_int16,
    scratch_for,
)
from covey.kernels._cpu.jit import frozen, helper, kernel, shared
from covey.kernels._cpu.nearest import label_panels, labelling
from covey.kernels._cpu.rounds import (
    board_for,
    count_up,
    end_rounds,
    meet,
    next_task,
    open_round,
    threads_for,
)
from covey.kernels._cpu.sums import add_rows, find_means
from covey.kernels._cpu.tiles import NO_EXTRA
from covey.kernels._means import FEW_MOVES, SHRINKAGE, origins_near
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Screen, whole_panels
from covey.kernels._sprinting import Course, Finish

_PIECES_PER_THREAD = 8
# Positions in the tally. After them come the pieces done in each block.
_ITERATIONS, _MOVED, _MEASURED, _AFRESH, _BLOCKS_DONE, _PIECES_DONE = range(6)
_origin_near = shared(origins_near)


class Sprint:
    """The `screen` is a product, or the definition. Each of the `spans` is a block, and the `work`
    is that of one iteration. Close calls may take as long as measuring `spare` cells does, beyond
    what a finer screen would."""

    def __init__(
        self,
        screen: Screen,
        rows: Encoded,
        weights: Any,
        spans: list[slice],
        work: float,
        spare: float,
    ) -> None:
        threads = threads_for(work)
        self.screen, self._encoded, self._spans, self._threads = screen, rows, spans, threads
        self._spare_pairs = spare / (rows.rows.columns + 64)
        self._weights = frozen(NO_EXTRA if weights is None else weights)
        each = -(-(_PIECES_PER_THREAD * threads if threads > 1 else 1) // len(spans))
        size = whole_panels(-(-spans[0].stop // each))
        pieces = [  # each is its block, its first row and its last
            (number, span.start + some.start, span.start + some.stop)
            for number, span in enumerate(spans)
            for some in blocks(span.stop - span.start, size)
        ]
        self._pieces = np.array(pieces)

    def run(self, course: Course, earlier: HostArray, fresh_too: bool) -> Finish:
        """With `fresh_too`, it goes on to iterations that add up all rows."""
        screen, rows, (k, columns) = self.screen, self._encoded, course.centers.shape
        now = course.centers.copy()
        points = empty_panels(screen, Rows(now, rows.rows.metric), k)
        fill_panels(screen, points.rows, points, 0)
        # Rounding moves a centre by at most half a step in each column.
        bounds = screen.bounds(rows, 0.0 if screen.exact else math.sqrt(columns) / 2)
        source = frozen(now), NO_EXTRA, screen.center, screen.scale
        scratch = scratch_for(points.values)
        encoding = (
            (source[0], points.values) if screen.exact else None,
            None if screen.exact else (source, scratch, points.values, points.extra, points.loose),
        )
        labels = np.stack([earlier, earlier])  # iterations take turns to write one
        changes = np.empty((len(self._spans), k, columns + 1))
        tally = np.zeros(_PIECES_DONE + len(self._spans), np.int64)
        tally[_AFRESH] = course.afresh
        edges = np.array([0, *(span.stop for span in self._spans)])
        affordable = len(earlier) + int(self._spare_pairs / pairs_per_row(k))
        layout = self._pieces, edges, np.bincount(self._pieces[:, 0]), affordable
        origins = frozen(course.origins)
        adding = frozen(rows.rows.values), frozen(labels), self._weights, origins, changes
        room = np.empty((k, columns + 1)), np.empty_like(now), np.empty(columns)
        state = now, course.origins, course.sums, course.floor
        moving = state, frozen(now), *room, course.most, float(course.least_shift), fresh_too
        common = board_for(len(self._pieces)), tally, layout, labels, adding, moving, *encoding

        def arguments() -> tuple[Any, ...]:
            return *labelling(screen, rows, points, bounds, leave_open=False), *common

        meet(_take_part, arguments, self._threads)
        done, moved, measured, afresh = tally[:_BLOCKS_DONE].tolist()
        found = labels[done % 2], bool(afresh), changes[0], moved
        return Finish(done, now, *found, measured <= affordable)


@kernel
def _take_part(
    looks: HostArray,
    scoring: Any,
    doubts: Any,
    board: HostArray,
    tally: HostArray,
    layout: Any,
    labels: HostArray,
    adding: Any,
    moving: Any,
    copying: Any,
    rounding: Any,
) -> None:
    (pieces, edges, pieces_in, affordable), changes = layout, adding[4]
    while True:
        task = next_task(board, looks)
        if task < 0:
            return
        done, piece = task // len(pieces) + 1, pieces[task % len(pieces)]
        block, out = piece[0], labels[done % 2, piece[1] : piece[2]]
        count_up(tally, _MEASURED, label_panels(scoring, doubts, piece[1], out)[1])
        if count_up(tally, _PIECES_DONE + block, 1) < done * pieces_in[block]:
            continue
        afresh, span = tally[_AFRESH] != 0, (edges[block], edges[block + 1])
        count_up(tally, _MOVED, _add_up(adding, done, afresh, block, span))
        if count_up(tally, _BLOCKS_DONE, 1) < done * len(changes):
            continue

        tally[_ITERATIONS], many = done, FEW_MOVES * tally[_MOVED] > labels.shape[1]
        ordinary = (tally[_MOVED] > 0) & (tally[_MEASURED] <= affordable)
        if not _move_centers(moving, changes, adding[3], done, (afresh, many), ordinary):
            end_rounds(board)
            return
        if copying is not None:
            copy_panels(*copying)
        if rounding is not None:
            round_to_int16(*rounding)
        tally[_MOVED], tally[_MEASURED], tally[_AFRESH] = 0, 0, many
        open_round(board, len(pieces))


@helper
def _add_up(adding: Any, done: int, afresh: bool, block: int, span: tuple[int, int]) -> int:
    """Returns how many rows moved."""
    (values, labels, weights, origins, changes), (start, stop) = adding, span
    sums = changes[block]
    for group in range(sums.shape[0]):
        for column in range(sums.shape[1]):
            sums[group, column] = 0.0
    now, before = labels[done % 2, start:stop], labels[1 - done % 2, start:stop]
    earlier = before[: before.size * (not afresh)]
    moved = add_rows(values[start:stop], now, weights[start:stop], origins, earlier, sums)
    for row in range(np.uint64(now.size * afresh)):
        moved -= now[row] == before[row]
    return moved


@helper
def _move_centers(
    moving: Any, changes: HostArray, origins: HostArray, done: int, fresh: Any, ordinary: bool
) -> bool:
    """Only if the iteration was `ordinary` in every way, which it returns. The first block's
    `changes` become those of all. `fresh` says if this iteration and the next add up all rows."""
    state, before, after, means, squares, most, least_shift, fresh_too = moving
    (now, next_origins, sums, floor), (afresh, afresh_next) = state, fresh
    (k, columns), shift = now.shape, 0.0
    ordinary &= fresh_too | (not afresh_next)
    for group in range(k):
        for block in range(1, len(changes)):
            for column in range(columns + 1):
                changes[0, group, column] += changes[block, group, column]
        for column in range(columns + 1):
            change = changes[0, group, column]
            after[group, column] = change if afresh else sums[group, column] + change
        weight = after[group, columns]
        ordinary &= (weight > 0) & (afresh | (weight >= floor[group]))
    for column in range(columns):
        squares[column] = 0.0
    find_means(after, origins, before, means, squares)
    for column in range(columns):
        shift += squares[column]
    # Python adds the squares in another order, so it decides the close calls.
    ordinary &= (done < most) & (shift > least_shift * (1 + 1e-9))
    for group in range(k if ordinary else 0):
        for column in range(columns + 1):
            sums[group, column] = after[group, column]
        for column in range(columns):
            now[group, column] = means[group, column]
        for column in range(columns * afresh_next):
            next_origins[group, column] = _origin_near(means[group, column])
        floor[group] = max(0.0 if afresh else floor[group], sums[group, columns] / SHRINKAGE)
    return ordinary
