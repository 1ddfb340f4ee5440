"""Many steps of mini-batch k-means in one call. See `_stepping`.

A step is two of the `rounds`. In the first, a task fetches and labels a *chunk* of the batch. In
the second, a task moves the centres in one *band* of columns, so no sum is split among threads.
"""

from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu import broadside, direct
from covey.kernels._cpu.contenders import definition, nearest_listed
from covey.kernels._cpu.encode import aligned
from covey.kernels._cpu.jit import frozen, helper, kernel, shared
from covey.kernels._cpu.lanes import (
    SQUARE,
    cell_bytes,
    lane_sum,
    load,
    prefetch,
    square_zeros,
    store,
    to_float64,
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
from covey.kernels._cpu.tiles import NO_EXTRA, compiled
from covey.kernels._metric import Metric
from covey.kernels._rows import Rows
from covey.kernels._stepping import ROWS_TO_JUDGE, WIDE, has_settled

_CHUNK, _ROWS_AHEAD, _LINES_AHEAD = 64, 8, 4
_BAND, _MOST_BANDS = 64, 8  # the least columns in one
_MOST_MEASURED = 0.2  # of all pairs, beyond which a pass by the definition is quicker
_TAKEN, _STEPS, _UNJUDGED, _MEASURED, _SETTLED, _TASKS_DONE = range(6)  # positions in the tally

_has_settled = shared(has_settled)


class Stride(NamedTuple):
    """What a call did. If the `unjudged` rows are enough, a centre may be idle."""

    steps: int
    unjudged: int
    settled: bool
    distances: HostArray  # of the last batch, before its step


class Stepper:
    """For `k` centres and batches of `size` rows. The `work` is that of one step."""

    def __init__(self, metric: Metric, k: int, size: int, work: float) -> None:
        self._metric, self._threads, columns = metric, threads_for(work), metric.columns
        self._screening = columns >= WIDE
        bands = min(1 << max(columns // _BAND, 1).bit_length() - 1, _MOST_BANDS)
        width = SQUARE * -(-columns // (bands * SQUARE))
        edges = np.minimum(width * np.arange(bands + 1), columns)
        # A band's sums end with the counts, and with room that keeps it off its neighbour's lines.
        sums = aligned((bands, k + 1, width + SQUARE), np.float64)
        self._moving = edges, sums, np.empty((bands, size)), np.empty(bands)
        self._labels = np.empty(_CHUNK * -(-size // _CHUNK), np.int32)

    def run(
        self,
        values: HostArray,
        batches: HostArray,
        means: tuple[HostArray, HostArray],
        counts: tuple[int, int],
        watch: HostArray,
        least_share: float,
    ) -> Stride:
        """Each of the `batches` is a line of row numbers. The `means` are the centres and their
        masses, which change in place; the `counts` are the steps so far and the unjudged rows."""
        (k, columns), points = means[0].shape, Rows(means[0], self._metric)
        tally = np.zeros(_TASKS_DONE + 1, np.int64)
        tally[_STEPS], tally[_UNJUDGED] = counts
        frame = broadside.frame_for(points, values.dtype) if self._screening else None
        judging = watch, float(least_share), int(_MOST_MEASURED * k * batches.shape[1])
        board = board_for(len(self._labels) // _CHUNK)
        batch = frozen(values), frozen(batches), self._labels
        common = *batch, means, self._moving, judging, board, tally, frame

        def arguments() -> tuple[Any, ...]:
            chunk = np.zeros((_CHUNK, columns), values.dtype)
            if frame:
                exact = definition(Rows(chunk, self._metric), points)
                return chunk, (exact, broadside.scratch_for(frame)), None, *common
            centers = frozen(means[0]), NO_EXTRA, direct.panels_for(k, columns)
            rows = frozen(chunk), NO_EXTRA, direct.panels_for(1, columns)
            plain = compiled(self._metric), centers, rows, np.empty(_CHUNK), np.empty(_CHUNK)
            return chunk, None, plain, *common

        meet(_take_part, arguments, self._threads)
        taken, _, unjudged, measured, settled = tally[:_TASKS_DONE].tolist()
        self._screening &= measured <= judging[2]
        return Stride(taken, unjudged, bool(settled), np.add.reduce(self._moving[2]))


@kernel
def _take_part(
    looks: HostArray,
    chunk: HostArray,
    screening: Any,
    plain: Any,
    values: HostArray,
    batches: HostArray,
    labels: HostArray,
    means: Any,
    moving: Any,
    judging: Any,
    board: HostArray,
    tally: HostArray,
    frame: Any,
) -> None:
    chunks, bands = labels.size // _CHUNK, moving[3].size
    while True:
        task = next_task(board, looks)
        if task < 0:
            return
        numbers, part = batches[task // (chunks + bands)], task % (chunks + bands)
        if part < chunks:
            out = labels[part * _CHUNK : (part + 1) * _CHUNK]
            _fetch(values, numbers[part * _CHUNK :], chunk)
            if screening is not None:
                count_up(tally, _MEASURED, _screen(screening, frame, out))
            if plain is not None:
                direct.label_rows(plain[0], plain[1], plain[2], False, (out, plain[3], plain[4]))
        else:
            _move_band(values, numbers, labels, means, moving, part - chunks)
        done = count_up(tally, _TASKS_DONE, 1) % (chunks + bands)
        if done == chunks:
            open_round(board, bands)
        elif done == 0:
            if not _end_step(means[1], moving, judging, tally) or tally[_TAKEN] == len(batches):
                end_rounds(board)
                return
            if screening is not None:
                broadside.fill_frame(screening[0][2][0], frame)
            tally[_MEASURED] = 0
            open_round(board, chunks)


@helper
def _fetch(values: HostArray, numbers: HostArray, chunk: HostArray) -> None:
    """Rows past the end repeat the last."""
    columns, last = values.shape[1], numbers.size - 1
    for slot in range(_CHUNK):
        coming = numbers[min(slot + _ROWS_AHEAD, last)] * columns
        for cell in range(0, min(columns, _LINES_AHEAD * 16), 64 // cell_bytes(values)):
            prefetch(values, coming + cell)
        source, target = values[numbers[min(slot, last)]], chunk[slot]
        for column in range(np.uint64(columns)):
            target[column] = source[column]


@helper
def _screen(screening: Any, frame: Any, out: HostArray) -> int:
    """Returns how many pairs it had to measure."""
    (exact, scratch), k = screening, frame[2].shape[1]
    for slot in range(_CHUNK):
        out[slot] = -1
    measured = broadside.label_rows(exact, frame, np.inf, scratch, out, exact[4][:0])
    for slot in range(_CHUNK):
        if out[slot] < 0:
            for center in range(k):
                exact[3][1, center] = center
            out[slot], measured = nearest_listed(exact, slot, k), measured + k
    return measured


@helper
def _move_band(
    values: HostArray, numbers: HostArray, labels: HostArray, means: Any, moving: Any, band: int
) -> None:
    (centers, masses), (edges, all_sums, squares, shifts) = means, moving
    sums, start, width = all_sums[band], edges[band], edges[band + 1] - edges[band]
    columns, pitch, zero, whole = values.shape[1], sums.shape[1], square_zeros(), width & -SQUARE
    for cell in range(0, sums.size, SQUARE):
        store(sums, cell, zero)
    for slot in range(numbers.size):
        group, row = np.uint64(labels[slot]), np.uint64(numbers[slot])
        source, center = numbers[slot] * columns + start, labels[slot] * columns + start
        coming = numbers[min(slot + 2, numbers.size - 1)] * columns + start
        own, lanes = labels[slot] * pitch, zero
        for column in range(0, whole, SQUARE):
            prefetch(values, coming + column)
            cells = to_float64(load(values, source + column, zero))
            gaps = cells - load(centers, center + column, zero)
            store(sums, own + column, load(sums, own + column, zero) + gaps)
            lanes = lanes + gaps * gaps
        square = lane_sum(lanes)
        for lane in range(SQUARE - 1):
            if whole + lane < width:
                at = np.uint64(start + whole + lane)
                gap = values[row, at] - centers[group, at]
                sums[group, np.uint64(whole + lane)] += gap
                square += gap * gap
        sums[group, np.uint64(pitch - 1)] += 1
        squares[band, slot] = square
    lanes, shift = zero, 0.0
    for number in range(len(centers)):
        total = masses[number] + sums[number, pitch - 1]
        if sums[number, pitch - 1]:
            for column in range(0, whole, SQUARE):
                steps = load(sums, number * pitch + column, zero) / total
                center = number * columns + start + column
                store(centers, center, load(centers, center, zero) + steps)
                lanes = lanes + steps * steps
            for column in range(whole, width):
                step = sums[number, column] / total
                centers[number, start + column] += step
                shift += step * step
    shifts[band] = shift + lane_sum(lanes)


@helper
def _end_step(masses: HostArray, moving: Any, judging: Any, tally: HostArray) -> bool:
    """Returns whether to go on."""
    (_, sums, squares, shifts), (watch, least_share, most_measured) = moving, judging
    size, cost, shift, total, least = squares.shape[1], 0.0, 0.0, 0.0, np.inf
    for slot in range(size):
        distance = 0.0
        for band in range(shifts.size):
            distance += squares[band, slot]
        cost += distance
    for band in range(shifts.size):
        shift += shifts[band]
    for number in range(masses.size):
        masses[number] += sums[0, number, -1]
        total, least = total + masses[number], min(least, masses[number])
    tally[_TAKEN] += 1
    tally[_STEPS] += 1
    tally[_UNJUDGED] += size
    tally[_SETTLED] = _has_settled(watch, tally[_STEPS], cost / size, shift)
    if least_share and tally[_UNJUDGED] >= ROWS_TO_JUDGE * masses.size:
        if least <= least_share * (total / masses.size):
            return False
        tally[_UNJUDGED] = 0
    return not tally[_SETTLED] and tally[_MEASURED] <= most_measured
