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
from covey._backend.progress import report
from covey._backend.threads import parallel_map
from covey.kernels._cpu.chains import empty_chain, end_of, follow, least_position
from covey.kernels._cpu.encode import encode_panels
from covey.kernels._cpu.forest import find
from covey.kernels._cpu.jit import helper, inline, kernel
from covey.kernels._cpu.lanes import bits, lanes_in, load, lowest_bit, zeros_for
from covey.kernels._cpu.select import insert
from covey.kernels._cpu.store import store_encoded
from covey.kernels._cpu.work import workers
from covey.kernels._rows import Rows
from covey.kernels._screens import exact_screen

Search = Callable[[int], tuple[HostArray, HostArray]]  # each row's k nearest others

# In a short row, a long list costs more than the scans it saves.
_LISTED, _ROWS_PER_LISTED = 16, 512
_ROWS_AT_ONCE, _GIVEN_AT_ONCE = 16, 128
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

    def chained_merges(self, alive: HostArray, sizes: HostArray | None) -> tuple[HostArray, ...]:
        """All the merges that are left, as two sides and a height. Without `sizes`, which are used
        up, the sides count alike."""
        n, first = len(self._lines), self._logged
        chain, heights = empty_chain(len(alive)), np.empty(n - 1)
        while self._logged < n - 1:
            report("Merging clusters", self._logged, n - 1)
            steps = self._logged, min(self._logged + 1 + (1 << 26) // n, n - 1)
            log = self._pairs, self._weights, steps, self._replayed, self._farthest
            weighing = np.ones(n) if sizes is None else sizes, sizes is not None
            state = self._table, self._lines, self._parents
            self._logged = _chain_merges(state, log, weighing, chain, heights)
            self._give_lines(chain[0][: chain[2][0]][-2:])
        return *self._pairs[first : n - 1].T.astype(np.int64), heights[first:]

    def _give_lines(self, slots: HostArray) -> None:
        """To these, and to others that are likely to need one soon."""


class _MatrixOfMerged(_Matrix):
    """Only merged clusters have a line. At most half as many exist at once as there are rows."""

    def __init__(self, rows: Rows, search: Search, farthest: bool) -> None:
        n = len(rows)
        super().__init__(np.empty((n // 2 + 2, n)), farthest)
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

    def _give_lines(self, slots: HostArray) -> None:
        n, lines = len(self._lines), self._lines
        alive = self._parents == np.arange(n)
        lines[~alive] = -1
        if len(self._table) - np.count_nonzero(lines >= 0) < len(slots):
            # Single rows can have their lines again.
            kept = np.concatenate([self._parents[~alive], slots])
            lines[np.setdiff1d(np.flatnonzero(lines >= 0), kept)[: len(slots)]] = -1
        spare = np.flatnonzero(np.isin(np.arange(len(self._table)), lines, invert=True))
        # Rows tend to merge in the order of their distances to their nearest.
        urgency = np.where(alive & (lines < 0), self._lists[0][:, 0], np.nan)
        urgency[slots[lines[slots] < 0]] = -np.inf
        count = min(len(spare), _GIVEN_AT_ONCE, int(np.count_nonzero(~np.isnan(urgency))))
        chosen = np.argpartition(urgency, count - 1)[:count]

        def give(part: slice) -> None:
            self._table[spare[part]] = self._fresh_rows(chosen[part])

        parallel_map(give, blocks(count, _ROWS_AT_ONCE), workers(16 * count * n))
        lines[chosen], self._replayed[chosen] = spare[:count], 0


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
    zero, lanes, last = zeros_for(row), lanes_in(row), distances.size - 1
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
def _chain_merges(state: Any, log: Any, weighing: Any, chain: Any, heights: HostArray) -> int:
    """Returns the length of the log. It stops early if the chain comes to a slot with no line."""
    (table, lines, parents), (pairs, weights, (logged, stop), replayed, farthest) = state, log
    (sizes, by_size), (members, _, length), matrix = weighing, chain, (table, table, lines)
    while logged < stop:
        one = end_of(chain, np.int64(pairs[logged - 1, 0]))
        if lines[one] < 0 or lines[members[max(length[0] - 2, 0)]] < 0:
            break
        now = pairs, weights, (logged, logged), replayed, farthest
        row = _current_row(matrix, now, one, np.int64(0))[0]
        nearest = least_position(row, row.size)
        two = follow(chain, nearest, row[nearest])
        if two >= 0:
            other = _current_row(matrix, now, two, np.int64(0))[0]
            # Scaled exactly, so that no weighted sum of distances overflows.
            scale = 0.5 ** np.ceil(np.log2(sizes[one] + sizes[two]))
            u, v, heights[logged] = sizes[one] * scale, sizes[two] * scale, row[two]
            for column in range(row.size):
                row[column] = _combined(row[column], other[column], u, v, farthest)
            pairs[logged, 0], pairs[logged, 1] = one, two
            weights[logged, 0], weights[logged, 1] = u, v
            sizes[one] += sizes[two] * by_size
            parents[two], logged = one, logged + 1
            replayed[one] = logged
    return logged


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
