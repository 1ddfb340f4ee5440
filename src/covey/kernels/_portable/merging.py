"""`MergeMatrix`, updating whole rows and columns at each merge."""

import math

from covey._backend.arrays import Array, HostArray, blocks, place_of, to_host
from covey._backend.memory import rows_within_budget
from covey._backend.operations import set_rows


class _EagerMatrix:
    def __init__(self, distances: Array, farthest: bool) -> None:
        self.distances, self.farthest, self.place = distances, farthest, place_of(distances)
        everyone = self.place.arange(distances.shape[0])
        for block in self._blocks(distances.shape[0]):
            distances[block, :] = self.place.xp.where(
                everyone[block][:, None] == everyone, math.inf, distances[block, :]
            )

    def _blocks(self, count: int) -> list[slice]:
        return list(
            blocks(count, rows_within_budget(self.place, 64 * self.distances.shape[0], count))
        )

    def nearest(self, slots: HostArray) -> tuple[HostArray, HostArray]:
        xp, least, where = self.place.xp, [], []
        for block in self._blocks(len(slots)):
            rows = xp.take(self.distances, self.place.put(slots[block]), axis=0)
            least.append(xp.min(rows, axis=1))
            where.append(xp.argmin(rows, axis=1))
        return to_host(xp.concat(least)), to_host(xp.concat(where))

    def merge(self, kept: HostArray, gone: HostArray, weights: tuple[HostArray, HostArray]) -> None:
        xp = self.place.xp
        for table in (self.distances, self.distances.T):
            for block in self._blocks(len(kept)):
                a, b, u, v = (self.place.put(array[block]) for array in (kept, gone, *weights))
                x = xp.take(table, a, axis=0)
                y = xp.take(table, b, axis=0)
                u = u[:, None]
                v = v[:, None]
                set_rows(table, a, xp.maximum(x, y) if self.farthest else (u * x + v * y) / (u + v))
                set_rows(table, b, xp.full_like(y, math.inf))


merge_matrix = _EagerMatrix
