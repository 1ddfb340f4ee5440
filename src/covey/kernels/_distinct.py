"""Searching points that are mostly copies: each distinct one is measured once, for all of them."""

import numpy as np

from covey._backend.arrays import HOST, HostArray
from covey._backend.memory import budget
from covey.kernels._copies import first_copies, landmark_distances
from covey.kernels._rows import Rows

_SAMPLE_ROWS, _LEAST_REPEATS = 256, 16


class Copies:
    """The points in groups of equal ones, numbered in the order of their `firsts`."""

    def __init__(self, leaders: HostArray) -> None:
        self.firsts, self._sizes = np.unique(leaders, return_counts=True)
        self._members, self._starts = (
            leaders.argsort(stable=True),
            self._sizes.cumsum() - self._sizes,
        )

    @classmethod
    def of(cls, rows: Rows) -> "Copies | None":
        """None unless they would at least halve the points. A sample is asked first."""
        plain = rows.place is HOST and not (rows.sparse or rows.metric.precomputed)
        if not plain or 4 * rows.values.nbytes > budget(HOST):
            return None
        some = np.random.default_rng(0).choice(len(rows), min(_SAMPLE_ROWS, len(rows)), False)
        if (
            len(np.unique(landmark_distances(rows[some]), equal_nan=False))
            > len(some) - _LEAST_REPEATS
        ):
            return None
        copies = cls(first_copies(rows))
        return copies if 2 * len(copies.firsts) <= len(rows) else None

    def nearest(self, found: HostArray, groups: HostArray, k: int) -> tuple[HostArray, HostArray]:
        """The `k` nearest points, from the distances to the k nearest groups, or to all."""
        sizes = np.minimum(self._sizes[groups], k)
        taken = np.clip(k - (sizes.cumsum(axis=1) - sizes), 0, sizes)
        # The members of groups at one distance take turns, so any of them may be needed.
        needed = found <= np.where(taken > 0, found, -np.inf).max(axis=1, keepdims=True)
        tied = (needed[:, 1:] & (found[:, 1:] == found[:, :-1])).any(axis=1)
        taken[tied] = (sizes * needed)[tied]
        counts, totals = taken.ravel(), taken.sum(axis=1)
        places = np.arange(counts.sum())
        ids = self._members[
            places + (self._starts[groups.ravel()] - counts.cumsum() + counts).repeat(counts)
        ]
        distances, queries = found.ravel().repeat(counts), np.arange(len(found)).repeat(totals)
        mixed = places[tied[queries]]
        ids[mixed] = ids[mixed[np.lexsort((ids[mixed], distances[mixed], queries[mixed]))]]
        kept = (totals.cumsum() - totals)[:, None] + np.arange(k)
        return distances[kept], ids[kept]
