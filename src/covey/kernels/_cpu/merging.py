"""`MergeMatrix` with as few passes over its rows as may be, since each comes from main memory.

Updating a column would touch a cache line in every row. So merges go into a log, and a row replays
the entries that it has missed when it is next read.

Each cluster keeps a list of its nearest few. A merged cluster is no nearer than the nearer of its
parts, so only what the listed ones have become can be nearer than the end of the list. A single row
therefore needs its distances hardly ever before it merges, and they need not be stored.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.encode import encode_panels
from covey.kernels._cpu.forest import find
from covey.kernels._cpu.jit import helper, inline, kernel
from covey.kernels._cpu.lanes import bits, count_bits, load, lowest_bit, zeros_for
from covey.kernels._cpu.select import insert
from covey.kernels._cpu.store import store_encoded
from covey.kernels._cpu.work import workers
from covey.kernels._rows import Rows
from covey.kernels._screens import exact_screen

Search = Callable[[int], tuple[HostArray, HostArray]]  # each row's k nearest others

_LISTED, _ROWS_PER_LISTED = (
    16,
    512,
)  # in a short row, a long list costs more than the scans it saves
_ROWS_AT_ONCE = 16
_FAR = np.finfo(np.float64).max
_SURELY_BELOW = 1 - 1e-11  # a mean of means can round to less than the least of them


class _Matrix:
    """With every row stored from the start."""

    def __init__(self, distances: HostArray, farthest: bool) -> None:
        n = distances.shape[1]
        self._table, self._farthest = distances, farthest
        self._logged = self._written = 0  # they differ by the merges that are under way
        self._pairs, self._weights = np.empty((n, 2), np.uint32), np.empty((n, 2))
        # For each slot: its line of the table; how much of the log that has seen; the length of the
        # log when the slot last grew; and the slot that it was merged into.
        self._lines, self._replayed = np.arange(n), np.zeros(n, np.int64)
        self._born, self._parents = np.zeros(n, np.int64), np.arange(n)
        # Its list, and the length of the log when that was made.
        length = min(_LISTED, 1 + n // _ROWS_PER_LISTED)
        self._lists = np.full((n, length), -np.inf), np.zeros((n, length), np.int64)
        self._listed = np.zeros(n, np.int64)

    def _fresh_rows(self, slots: HostArray) -> HostArray:
        """The first distances of those of `slots` that have no line."""
        return self._table[:0]

    def _find_lines(self, kept: HostArray, gone: HostArray) -> HostArray:
        return self._lines[kept]

    def _each(self, run: Any, slots: HostArray, *arrays: HostArray) -> None:
        count, n = len(slots), self._table.shape[1]
        log = (
            self._pairs,
            self._weights,
            (self._logged, self._written),
            self._replayed,
            self._farthest,
        )
        threads = workers(16 * slots.size * n)

        def some(part: slice) -> None:
            matrix = self._table, self._fresh_rows(slots[part].ravel()), self._lines
            run(matrix, log, (*self._lists, self._listed), slots[part], *(a[part] for a in arrays))

        size = max(_ROWS_AT_ONCE * count // slots.size, (1 << 17) // n)
        parallel_map(some, blocks(count, min(size, -(-count // threads))), threads)

    def nearest(self, slots: HostArray) -> tuple[HostArray, HostArray]:
        least, where = np.empty(len(slots)), np.empty(len(slots), np.int64)
        history = self._lines, self._born, self._parents
        _from_lists(self._table, history, (*self._lists, self._listed), slots, least, where)
        if len(unsure := slots[open_ := where < 0]):
            self._each(_list_again, unsure)
            least[open_], where[open_] = (table[unsure, 0] for table in self._lists)
        return least, where

    def merge(self, kept: HostArray, gone: HostArray, weights: tuple[HostArray, HostArray]) -> None:
        new = slice(self._logged, self._logged + len(kept))
        self._pairs[new, 0], self._pairs[new, 1] = kept, gone
        self._weights[new, 0], self._weights[new, 1] = weights
        lines, self._written = self._find_lines(kept, gone), new.stop
        self._each(_merge_rows, self._pairs[new], self._weights[new], lines)
        self._lines[kept], self._parents[gone] = lines, kept
        self._logged = self._born[kept] = new.stop


class _MatrixOfMerged(_Matrix):
    """Only merged clusters have a line. At most half as many exist at once as there are rows."""

    def __init__(self, rows: Rows, search: Search, farthest: bool) -> None:
        n = len(rows)
        super().__init__(np.empty((n // 2, n)), farthest)
        self._rows, self._screen = rows, exact_screen(rows.metric)
        self._points = encode_panels(self._screen, rows)
        self._lists, self._lines = search(min(_LISTED, n - 1)), np.full(n, -1)
        self._spare = np.arange(n // 2)[::-1]  # the last is next, so that few pages are touched

    def _fresh_rows(self, slots: HostArray) -> HostArray:
        single = slots[self._lines[slots] < 0].astype(np.int64)
        out = np.empty((len(single), len(self._rows)))
        if len(single):
            queries = encode_panels(self._screen, self._rows[single])
            store_encoded(self._screen, queries, self._points, (0, len(out), 0, out.shape[1]), out)
        return out

    def _find_lines(self, kept: HostArray, gone: HostArray) -> HostArray:
        first, second = self._lines[kept], self._lines[gone]
        lines = np.where(first >= 0, first, second)
        left = len(self._spare) - np.count_nonzero(lines < 0)
        lines[lines < 0] = self._spare[left:]
        self._spare = np.append(self._spare[:left], second[(first >= 0) & (second >= 0)])
        return lines


merge_matrix, merge_rows = _Matrix, _MatrixOfMerged


@inline
def _combined(x: float, y: float, u: float, v: float, farthest: bool) -> float:
    return max(x, y) if farthest else (u * x + v * y) / (u + v)


@helper
def _replay(row: HostArray, log: Any, start: int, stop: int) -> None:
    pairs, weights, _, _, farthest = log
    for entry in range(np.uint64(start), np.uint64(stop)):
        kept, gone = pairs[entry, 0], pairs[entry, 1]
        row[kept] = _combined(row[kept], row[gone], weights[entry, 0], weights[entry, 1], farthest)
        row[gone] = np.inf


@helper
def _current_row(matrix: Any, log: Any, slot: int, used: int) -> tuple[HostArray, int]:
    """And how many of the fresh rows are `used` after it."""
    (table, fresh, lines), (_, _, (logged, _), replayed, _) = matrix, log
    stored = lines[slot] >= 0
    row = table[lines[slot]] if stored else fresh[used]
    row[slot] = np.inf
    _replay(row, log, replayed[slot] if stored else 0, logged)
    replayed[slot] = logged
    return row, used + (not stored)


@helper
def _make_list(row: HostArray, slot: int, distances: HostArray, others: HostArray) -> None:
    """Nearest first, and the lowest slot among equals. Spare places hold no slot."""
    zero, last = zeros_for(row), distances.size - 1
    lanes = count_bits(bits(zero <= 0.0))
    for rank in range(last + 1):
        distances[rank], others[rank] = _FAR, row.size
    # From its own place on: where the rows are sorted, each from the first would beat the last.
    runs = -(-row.size // lanes)
    for run in range(slot // lanes, slot // lanes + runs):
        start = lanes * (run - runs * (run >= runs))
        near = (1 << min(lanes, row.size - start)) - 1
        if start + lanes <= row.size:
            near = bits(load(row, start, zero) <= distances[last])
        while near:
            other, near = start + lowest_bit(near), near & (near - 1)
            insert(distances, others, row[other], other)


@kernel
def _merge_rows(
    matrix: Any, log: Any, lists: Any, pairs: HostArray, weights: HostArray, homes: HostArray
) -> None:
    (table, _, lines), (_, _, (logged, written), replayed, farthest) = matrix, log
    (distances, others, listed), used = lists, 0
    for pair in range(pairs.shape[0]):
        slot, u, v = np.int64(pairs[pair, 0]), weights[pair, 0], weights[pair, 1]
        kept, used = _current_row(matrix, log, slot, used)
        gone, used = _current_row(matrix, log, np.int64(pairs[pair, 1]), used)
        for column in range(kept.size):
            kept[column] = _combined(kept[column], gone[column], u, v, farthest)
        # While the row is in the cache: the other merges of this round, and its list.
        _replay(kept, log, logged, written)
        _make_list(kept, slot, distances[slot], others[slot])
        replayed[slot] = listed[slot] = written
        home = table[homes[pair]]
        for column in range(0 if lines[slot] == homes[pair] else kept.size):
            home[column] = kept[column]


@kernel
def _list_again(matrix: Any, log: Any, lists: Any, slots: HostArray) -> None:
    (distances, others, listed), (logged, _), used = lists, log[2], 0
    for slot in slots:
        row, used = _current_row(matrix, log, slot, used)
        _make_list(row, slot, distances[slot], others[slot])
        listed[slot] = logged


@kernel
def _from_lists(
    table: HostArray, history: Any, lists: Any, slots: HostArray, least: HostArray, where: HostArray
) -> None:
    """`where` is -1 if the list cannot tell."""
    (lines, born, parents), (distances, others, listed) = history, lists
    for query, slot in enumerate(slots):
        best, at, changed = np.inf, -1, False
        for rank in range(distances.shape[1] * (distances[slot, 0] >= 0)):
            distance, other = distances[slot, rank], others[slot, rank]
            if other == parents.size or distance * _SURELY_BELOW > best:
                break
            other = find(parents, other)
            if born[other] > listed[slot]:  # its own row is newer, and knows this slot as it is
                distance, changed = table[lines[other], slot], True
            if distance < best or (distance == best and other < at):
                best, at = distance, other
        sure = best < distances[slot, -1] * _SURELY_BELOW or not changed
        least[query], where[query] = best, at if sure else -1
