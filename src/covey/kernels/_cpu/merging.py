"""`MergeMatrix` without column updates, each of which would touch a cache line in every row.

Merges go into a log. A row replays the entries it has missed when it is next read, within its own
few pages.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import helper, inline, kernel
from covey.kernels._cpu.lanes import bits, count_bits, load, zeros_for
from covey.kernels._cpu.store import workers


class _LazyMatrix:
    def __init__(self, distances: HostArray, farthest: bool) -> None:
        n = len(distances)
        np.fill_diagonal(distances, np.inf)
        self.distances, self.farthest, self.logged = distances, farthest, 0
        self.pairs, self.weights = np.empty((n, 2), np.uint32), np.empty((n, 2))
        self.replayed = np.zeros(n, np.int64)

    def _in_parallel(self, run: Any, *arrays: HostArray) -> None:
        count, n = len(arrays[0]), len(self.distances)
        log = self.pairs, self.weights, self.logged, self.replayed, self.farthest
        threads = workers(8 * count * n)
        parts = blocks(count, min(-(-count // threads), 256))
        parallel_map(
            lambda part: run(self.distances, log, *(a[part] for a in arrays)), parts, threads
        )

    def nearest(self, slots: HostArray) -> tuple[HostArray, HostArray]:
        least, where = np.empty(len(slots)), np.empty(len(slots), np.int64)
        self._in_parallel(_nearest, slots, least, where)
        return least, where

    def merge(self, kept: HostArray, gone: HostArray, weights: tuple[HostArray, HostArray]) -> None:
        new = slice(self.logged, self.logged + len(kept))
        self.pairs[new], self.weights[new] = np.column_stack([kept, gone]), np.column_stack(weights)
        self._in_parallel(_merge_rows, self.pairs[new], self.weights[new])
        self.logged = new.stop


merge_matrix = _LazyMatrix


@inline
def _combined(x: float, y: float, u: float, v: float, farthest: bool) -> float:
    return max(x, y) if farthest else (u * x + v * y) / (u + v)


@helper
def _catch_up(distances: HostArray, log: Any, slot: int) -> None:
    (pairs, weights, logged, replayed, farthest), row = log, distances[slot]
    for entry in range(np.uint64(replayed[slot]), np.uint64(logged)):
        kept, gone = pairs[entry, 0], pairs[entry, 1]
        row[kept] = _combined(row[kept], row[gone], weights[entry, 0], weights[entry, 1], farthest)
        row[gone] = np.inf
    replayed[slot] = logged


@kernel
def _merge_rows(distances: HostArray, log: Any, pairs: HostArray, weights: HostArray) -> None:
    for pair in range(pairs.shape[0]):
        _catch_up(distances, log, pairs[pair, 0])
        _catch_up(distances, log, pairs[pair, 1])
        kept, gone = distances[pairs[pair, 0]], distances[pairs[pair, 1]]
        u, v = weights[pair, 0], weights[pair, 1]
        for column in range(kept.size):
            kept[column] = _combined(kept[column], gone[column], u, v, log[4])


@kernel
def _nearest(
    distances: HostArray, log: Any, slots: HostArray, least: HostArray, where: HostArray
) -> None:
    zero = zeros_for(distances)
    lanes = count_bits(bits(zero <= 0.0))
    for query in range(slots.size):
        _catch_up(distances, log, slots[query])
        row, best, at = distances[slots[query]], np.inf, 0
        for start in range(0, row.size, lanes):
            if start + lanes > row.size or bits(load(row, start, zero) < best):
                for column in range(start, min(start + lanes, row.size)):
                    if row[column] < best:
                        best, at = row[column], column
        least[query], where[query] = best, at
