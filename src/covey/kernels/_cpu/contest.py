"""The reducers that add up what candidates would save. See `_savings.Savings`, whose `closest` is
padded with zeros to whole panels."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map
from covey.kernels._cpu.bounds import least_length
from covey.kernels._cpu.encode import rows_of
from covey.kernels._cpu.jit import kernel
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
from covey.kernels._cpu.tiles import NO_EXTRA, PAIRS, compiled, pair_distances, score_tile, stored
from covey.kernels._cpu.vectors import maximum, sqrt, where
from covey.kernels._encoding import Encoding

_MOST_ENTERED = 32  # candidates at a time
_TINY = 2.0**-100  # more than float32 loses to underflow


class Contest:
    """Among candidates that are rows of one kept encoding. A round is short, so all that rounds
    share is made ready here."""

    def __init__(self, encoding: Encoding, weights: HostArray | None, workers: int) -> None:
        screen, rows = encoding.screen, encoding.rows
        encoding.fill()
        self._spans, self._workers, self._rows = encoding.spans, workers, stored(rows)
        self._encoded = [rows_of(encoding[span]) for span in self._spans]
        worst = encoding[self._spans[0]]._replace(error=encoding.error)
        self._bounds = tuple(screen.bounds(worst, worst.error))
        self._metrics = compiled(screen.metric), compiled(rows.metric)
        self._weights = NO_EXTRA if weights is None else weights
        # Bounds are added up in the screen's own type, and stretched by all that this may lose.
        self._type = np.float64 if screen.exact else np.float32
        heaviest = 1.0 if weights is None or screen.exact else float(weights.max()) or 1.0
        floor = 0.0 if screen.exact else _TINY
        self._shares = (self._weights / heaviest + floor * (self._weights > 0)).astype(self._type)
        rounding = (self._spans[0].stop // 16 + 64) * float(np.finfo(self._type).eps)
        self._stretch = heaviest / screen.unit**screen.power * (1 + rounding)
        self._floor = len(rows) * floor
        panels, extra = self._encoded[0]
        self._lanes = lanes = panels.shape[2]
        self._entered = (
            np.zeros((_MOST_ENTERED // lanes, *panels.shape[1:]), panels.dtype),
            np.zeros(_MOST_ENTERED, extra.dtype),
        )
        # A bit for each row that a candidate may win.
        self._marks = np.zeros((_MOST_ENTERED, -(-len(rows) // 32)), np.uint32)
        self._masks = self._marks.view(f"u{lanes // 8}")

    def bounds(self, candidates: list[int], closest: HostArray) -> HostArray:
        """The most that each may save."""
        lanes, (panels, extra) = self._lanes, self._entered
        for slot, row in enumerate(candidates):
            number, row = divmod(row, self._spans[0].stop)
            values, halves = self._encoded[number]
            panels[slot // lanes, :, slot % lanes] = values[row // lanes, :, row % lanes]
            extra[slot] = halves[row] if halves.size else 0
        sums = np.zeros((len(self._spans), len(candidates), lanes), self._type)

        def bound(number: int) -> None:
            sides = self._metrics[0], self._entered, self._encoded[number], self._bounds
            state = self._spans[number].start, closest, self._shares
            _most_savings(*sides, *state, sums[number], self._masks)

        parallel_map(bound, range(len(sums)), self._workers)
        return (np.add.reduce(sums, (0, 2), np.float64) + self._floor) * self._stretch

    def settle(self, slot: int, candidate: int, closest: HostArray) -> float:
        """What one of those saves, by the definition. It lowers `closest`."""

        def measure(span: slice) -> float:
            marked = self._marks[slot], span.start // 32, -(-span.stop // 32)
            pairs = np.empty((2, 32 + PAIRS), np.int64)
            return _marked_saving(
                self._metrics[1], self._rows, candidate, *marked, closest, self._weights, pairs
            )

        return sum(parallel_map(measure, self._spans, self._workers))


@kernel
def _most_savings(
    metric: Any,
    candidates: Any,
    rows: Any,
    bounds: Any,
    start: int,
    closest: HostArray,
    weights: HostArray,
    sums: HostArray,
    masks: HostArray,
) -> None:
    """In the screen's units and type. Where distances are squares, so are scores, and a row saves
    at most its ceiling less its score: that takes no root for each candidate."""
    (panels, _, lanes), zero = rows[0].shape, to_float(zeros_for(rows[0]))
    root, blur, relative, error, unit, power = bounds
    squares, first_word = (root == 2) & (power == 2), start // lanes
    for panel in range(panels):
        row, word = start + panel * lanes, np.uint64(first_word + panel)
        distance = load(closest, row, zero)
        before = convert_like(distance * (unit * unit if squares else unit), zero)
        if squares:
            length = (sqrt(before) + error) * (1 + 2 * relative)
            before = length * length + blur
        else:
            before = before * (1 + relative) + (_TINY if relative else 0.0)
        before = where(distance > 0.0, before, -np.inf)
        weight = load(weights, row, zero) if weights.size else zero + 1.0
        for first in range(0, len(sums), ROWS):
            tile = score_tile(metric, candidates, first, rows, panel)
            for r in range(ROWS):
                if first + r < len(sums):
                    after = to_float(tile[r]) if squares else least_length(tile[r], bounds)
                    saved, cell = maximum(before - after, 0.0), (first + r) * lanes
                    masks[np.uint64(first + r), word] = bits(saved > 0.0)
                    store(sums, cell, load(sums, cell, zero) + weight * saved)


@kernel
def _marked_saving(
    metric: Any,
    rows: Any,
    candidate: int,
    marks: HostArray,
    first: int,
    stop: int,
    closest: HostArray,
    weights: HostArray,
    pairs: HostArray,
) -> float:
    total, found, own, listed = 0.0, 0, pairs[0], pairs[1]
    for word in range(first, stop):
        mask = np.int64(marks[word])
        while mask:
            own[found], listed[found] = candidate, 32 * word + lowest_bit(mask)
            found, mask = found + 1, mask & (mask - 1)
        while found >= PAIRS or (found and word == stop - 1):
            start = max(found - PAIRS, 0)
            distances = pair_distances(metric, rows, own, rows, listed, start, found)
            for i in range(PAIRS):
                if start + i < found:
                    row = listed[start + i]
                    saved = max(closest[row] - distances[i], 0.0)
                    total += saved * weights[row] if weights.size else saved
                    closest[row] = min(closest[row], distances[i])
            found = start
    return total
