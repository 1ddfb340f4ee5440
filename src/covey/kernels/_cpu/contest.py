"""Many steps of greedy k-means++ in one call. See `_seeds`.

A step takes a few of the `rounds`, in which a task is a *piece* of the rows. In the first, one pass
of a screen bounds what each candidate would save, and marks the rows that it may win. Then those
that may be the best take turns to be *settled*: measured, against their marked rows only.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._assign import labelling_work
from covey.kernels._cpu.bounds import least_length
from covey.kernels._cpu.encode import aligned, rows_of
from covey.kernels._cpu.jit import frozen, helper, kernel
from covey.kernels._cpu.lanes import (
    ROWS,
    bits,
    convert_like,
    load,
    lowest_bit,
    store,
    to_float,
    zeros_for,
)
from covey.kernels._cpu.rounds import (
    board_for,
    count_up,
    end_rounds,
    meet,
    next_task,
    open_round,
    threads_for,
)
from covey.kernels._cpu.tiles import NO_EXTRA, PAIRS, compiled, pair_distances, score_tile, stored
from covey.kernels._cpu.vectors import maximum, sqrt, where
from covey.kernels._screens import Encoded, Precision, Screen
from covey.kernels._seeds import TIE, Lottery, tries_for

_MOST_ENTERED = 32  # candidates at a time
_TINY = 2.0**-100  # more than float32 loses to underflow
_CLEARLY_LESS = 1 - 2.0**-30
_WORD = 32  # rows, whose marks are written together; a piece is a multiple
_PIECES_PER_THREAD, _MOST_PIECES = 4, 64
# Positions in the tally. `_SLOT` is the candidate being settled, or one of the two values below.
# `_LINE` is where its distances go, and the other line has those of the `_LEADER`.
_SLOT, _LEADER, _LINE, _SETTLED, _SEEDS, _DRAWN, _MEASURED, _TASKS_DONE = range(8)
_STARTING, _BOUNDING = -2, -1


class Contest:
    """`closest` is each row's distance to the seeds so far."""

    def __init__(self, lottery: Lottery, closest: HostArray, trials: int) -> None:
        rows = lottery.rows
        count, words = len(rows), -(-len(rows) // _WORD)
        self._rows, self._lottery, self._trials = rows, lottery, trials
        self.closest, self._weights = np.zeros(words * _WORD), NO_EXTRA
        self.closest[:count] = closest
        if lottery.weights is not None:
            self._weights = np.zeros_like(self.closest)
            self._weights[:count] = lottery.weights
        # The pieces fix the order of sums, so they go by the shape alone.
        work = labelling_work(rows.values.shape, trials, Precision.SINGLE)
        pieces = min(_PIECES_PER_THREAD * threads_for(work, _MOST_PIECES), _MOST_PIECES, words)
        self._edges = np.arange(pieces + 1) * words // pieces
        self._lines = np.empty((2, count))
        self._marks = np.zeros((trials, words), np.uint32)
        self._table = np.zeros((2, count))  # see `Lottery.by_distance`

    def run(
        self, screen: Screen, encoded: Encoded, steps: int, affordable: float, uniforms: HostArray
    ) -> tuple[list[int], int]:
        """The next seeds, and how many of the `uniforms` they took. It stops early if every row
        lies on a seed, or once it has lately measured over `affordable` rows a step."""
        trials, pieces = self._trials, len(self._edges) - 1
        _, height, lanes = encoded.values.shape
        # Bounds are added up in the screen's own type, and stretched by all that this may lose.
        dtype, floor = (np.float64, 0.0) if screen.exact else (np.float32, _TINY)
        heaviest = 1.0 if screen.exact else float(self._weights.max(initial=0)) or 1.0
        shares = (self._weights / heaviest + floor * (self._weights > 0)).astype(dtype)
        rounding = (len(self.closest) // lanes + 64) * float(np.finfo(dtype).eps)
        stretch = heaviest / screen.unit**screen.power * (1 + rounding)

        entered = (
            aligned((-(-trials // lanes), height, lanes), encoded.values.dtype),
            np.zeros(_MOST_ENTERED, encoded.extra.dtype),
        )
        entered[0].fill(0)
        sums, savings = aligned((pieces, trials, lanes), dtype), np.empty(pieces)
        candidates, seeds = np.zeros(trials, np.int64), np.empty(steps, np.int64)
        tally, masks = np.zeros(_TASKS_DONE + 1, np.int64), self._marks.view(f"u{lanes // 8}")
        tally[_SLOT], bounds = _STARTING, tuple(screen.bounds(encoded, encoded.error))
        sides = entered, rows_of(encoded)
        bounding = compiled(screen.metric), *sides, bounds, shares, masks
        settling = compiled(self._rows.metric), stored(self._rows), self._weights
        judging = sums, len(self._rows) * floor, stretch, savings, np.empty(trials), affordable
        order, chances = frozen(self._lottery.order), frozen(self._lottery.chances)
        drawing = order, chances, self._table, uniforms, tries_for(trials), *sides
        shared = (
            *(board_for(pieces), tally, self._edges, self.closest, self._marks, self._lines),
            *(candidates, seeds, bounding, settling, judging, drawing),
        )
        threads = threads_for(2 * labelling_work(self._rows.values.shape, trials, screen.precision))
        meet(_take_part, lambda: (np.empty((2, _WORD + PAIRS), np.int64), *shared), threads)
        return seeds[: tally[_SEEDS]].tolist(), int(tally[_DRAWN])


@kernel
def _take_part(
    looks: HostArray,
    pairs: HostArray,
    board: HostArray,
    tally: HostArray,
    edges: HostArray,
    closest: HostArray,
    marks: HostArray,
    lines: HostArray,
    candidates: HostArray,
    seeds: HostArray,
    bounding: Any,
    settling: Any,
    judging: Any,
    drawing: Any,
) -> None:
    sums, _, _, savings, _, affordable = judging
    while True:
        task = next_task(board, looks)
        if task < 0:
            return
        piece, slot = task % savings.size, tally[_SLOT]
        words = edges[piece], edges[piece + 1]
        if slot == _BOUNDING:
            _most_savings(bounding, words, closest, sums[piece])
        elif slot >= 0:
            entry = candidates[slot], marks[slot], lines[tally[_LINE]]
            savings[piece], measured = _marked_saving(settling, entry, words, closest, pairs)
            count_up(tally, _MEASURED, measured)
        if count_up(tally, _TASKS_DONE, 1) % savings.size:
            continue

        if slot == _STARTING or not _next_to_settle(tally, judging):
            if slot != _STARTING:
                _adopt(marks[tally[_LEADER]], lines[1 - tally[_LINE]], closest)
                seeds[tally[_SEEDS]] = candidates[tally[_LEADER]]
                tally[_SEEDS] += 1
                tally[_MEASURED] = max(tally[_MEASURED] - affordable, 0)
            going_on = (tally[_SEEDS] < seeds.size) & (tally[_MEASURED] <= 2 * lines.shape[1])
            if not (going_on and _enter(drawing, closest, tally, candidates)):
                end_rounds(board)
                return
            tally[_SLOT] = _BOUNDING
        open_round(board, savings.size)


@helper
def _next_to_settle(tally: HostArray, judging: Any) -> bool:
    """Take in the round that has ended. Returns whether a candidate may yet beat the leader."""
    (sums, floor, stretch, savings, gains, _), slot = judging, tally[_SLOT]
    if slot == _BOUNDING:
        tally[_LEADER], tally[_SETTLED] = -1, 0
        for other in range(gains.size):
            total = floor
            for piece in range(len(sums)):
                for lane in range(sums.shape[2]):
                    total += sums[piece, other, lane]
            gains[other] = total * stretch if total >= 0 else np.inf  # or 0 times an overflow
    else:
        leader, again, gain = tally[_LEADER], tally[_SETTLED] >> slot & 1 != 0, 0.0
        for piece in range(savings.size):
            gain += savings[piece]
        gains[slot], tally[_SETTLED] = gain, tally[_SETTLED] | 1 << slot
        if again | (leader < 0) | (gain > gains[leader]):
            tally[_LEADER], tally[_LINE] = slot, 1 - tally[_LINE]
        if again:
            return False
    slot, best = -1, gains[tally[_LEADER]] if tally[_LEADER] >= 0 else -np.inf
    least = best * _CLEARLY_LESS
    for other in range(gains.size):
        waiting = not tally[_SETTLED] >> other & 1
        if waiting & ((gains[other] > least) | ((slot < 0) & (gains[other] == least))):
            slot, least = other, gains[other]
    # As `first_best`: an earlier candidate that ties wins, and needs its distances again.
    for other in range(tally[_LEADER] if slot < 0 else 0):
        slot = other if (slot < 0) & (gains[other] >= best - TIE * best) else slot
    tally[_SLOT] = slot
    return slot >= 0


@helper
def _adopt(marks: HostArray, line: HostArray, closest: HostArray) -> None:
    for word in range(marks.size):
        mask = np.int64(marks[word])
        while mask:
            row, mask = np.uint64(_WORD * word + lowest_bit(mask)), mask & (mask - 1)
            closest[row] = min(closest[row], line[row])


@helper
def _enter(drawing: Any, closest: HostArray, tally: HostArray, candidates: HostArray) -> bool:
    """`Lottery.by_distance`, and the candidates' own panel. Returns whether there are any."""
    order, chances, table, uniforms, tries, (entered, own_halves), (panels, halves) = drawing
    then, cumulative, kept = table[0], table[1], 0
    if cumulative[-1] > 0:
        for used in range(tally[_DRAWN], tally[_DRAWN] + tries):
            if kept < candidates.size:
                position = _position(cumulative, uniforms[used])
                candidates[kept] = order[position]
                kept += uniforms[used + tries] * then[position] < closest[order[position]]
        tally[_DRAWN] += 2 * tries
    if kept < candidates.size:
        total = 0.0
        for position in range(order.size):
            then[position] = distance = closest[np.uint64(order[position])]
            cumulative[position] = total = total + distance * chances[position]
        if total == 0:
            return False
        for slot in range(candidates.size):
            candidates[slot] = order[_position(cumulative, uniforms[tally[_DRAWN] + slot])]
        tally[_DRAWN] += candidates.size
    lanes = panels.shape[2]
    for slot in range(candidates.size):
        row = candidates[slot]
        source, target = (
            panels[row // lanes, :, row % lanes],
            entered[slot // lanes, :, slot % lanes],
        )
        for step in range(np.uint64(source.size)):
            target[step] = source[step]
        own_halves[slot] = halves[row] if halves.size else 0
    return True


@helper
def _position(cumulative: HostArray, uniform: float) -> int:
    target, low, size = (1 - uniform) * cumulative[-1], 0, cumulative.size
    while size > 1:
        half = size >> 1
        low, size = low + half * (cumulative[np.uint64(low + half - 1)] < target), size - half
    return low


@helper
def _most_savings(bounding: Any, words: Any, closest: HostArray, sums: HostArray) -> None:
    """In the screen's units and type. Where distances are squares, so are scores, and a row saves
    at most its ceiling less its score: that takes no root for each candidate."""
    metric, candidates, rows, bounds, weights, masks = bounding
    (panels, _, lanes), zero = rows[0].shape, to_float(zeros_for(rows[0]))
    root, blur, relative, error, unit, power = bounds
    squares = (root == 2) & (power == 2)
    for slot in range(len(sums)):
        store(sums, slot * lanes, zero)
    for panel in range(words[0] * _WORD // lanes, min(words[1] * _WORD // lanes, panels)):
        distance = load(closest, panel * lanes, zero)
        before = convert_like(distance * (unit * unit if squares else unit), zero)
        if squares:
            length = (sqrt(before) + error) * (1 + 2 * relative)
            before = length * length + blur
        else:
            before = before * (1 + relative) + (_TINY if relative else 0.0)
        before = where(distance > 0.0, before, -np.inf)
        weight = load(weights, panel * lanes, zero) if weights.size else zero + 1.0
        for first in range(0, len(sums), ROWS):
            tile = score_tile(metric, candidates, first, rows, panel)
            for r in range(ROWS):
                if first + r < len(sums):
                    after = to_float(tile[r]) if squares else least_length(tile[r], bounds)
                    saved, cell = maximum(before - after, 0.0), (first + r) * lanes
                    masks[np.uint64(first + r), np.uint64(panel)] = bits(saved > 0.0)
                    store(sums, cell, load(sums, cell, zero) + weight * saved)


@helper
def _marked_saving(
    settling: Any, entry: Any, words: Any, closest: HostArray, pairs: HostArray
) -> tuple[float, int]:
    """And how many rows it measured. It adds in row order, so rows that a coarser screen marks in
    vain change no bit."""
    (metric, rows, weights), (candidate, marks, line) = settling, entry
    total, measured, found, own, listed = 0.0, 0, 0, pairs[0], pairs[1]
    for word in range(words[0], words[1]):
        mask = np.int64(marks[word])
        while mask:
            own[found], listed[found] = candidate, _WORD * word + lowest_bit(mask)
            found, mask = found + 1, mask & (mask - 1)
        ready = found if word == words[1] - 1 else found - found % PAIRS
        for start in range(0, ready, PAIRS):
            distances = pair_distances(metric, rows, own, rows, listed, start, ready)
            for i in range(PAIRS):
                if start + i < ready:
                    row = np.uint64(listed[start + i])
                    line[row], saved = distances[i], max(closest[row] - distances[i], 0.0)
                    total += saved * weights[row] if weights.size else saved
        for slot in range(found - ready if ready else 0):
            listed[slot] = listed[ready + slot]
        measured, found = measured + ready, found - ready
    return total, measured
