"""The decisions of the machines for each pair of classes, and the votes that follow from them.

Tables have a line for each pair or class, and a column for each row.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from covey._backend.arrays import HOST, Array, HostArray, even_blocks, place_of
from covey._backend.memory import rows_within_budget
from covey._backend.operations import lookup, ordered_sum
from covey._backend.threads import parallel_map
from covey._blocks import Results
from covey.kernels import Rows, tier_at
from covey.svm._similarity import Similarity

_MANY_CLASSES, _FEW_VECTORS = 8, 64  # the second for each class
_CACHED_CELLS, _LEAST_ROWS, _MOST_ROWS = 1 << 16, 16, 1 << 18


def by_class(sizes: HostArray) -> list[slice]:
    ends = np.cumsum(sizes).tolist()
    return list(map(slice, [0, *ends], ends))


@functools.lru_cache(maxsize=4)
def pair_positions(classes: int) -> tuple[HostArray, HostArray]:
    """Where each pair's two sums are, when each class's sums against the others lie end to end."""
    first, second = np.triu_indices(classes, 1)
    return first * (classes - 1) + second - 1, second * (classes - 1) + first


@functools.lru_cache(maxsize=4)
def _sides(classes: int) -> HostArray:
    """For each class and each of its rivals: their pair, plus all the pairs if it is the second."""
    return np.argsort(np.concatenate(pair_positions(classes))).reshape(classes, classes - 1)


class Ballot(NamedTuple):
    """A fitted `SVC`'s arrays, all but the last at one place."""

    similarity: Similarity
    vectors: Array
    duals: Array
    intercepts: Array
    sizes: HostArray

    def for_rows(self, rows: Rows, use: Callable[[Array], Array]) -> Array:
        """`use` turns a block's decisions into a result with a line for each row."""
        place, classes, vectors = rows.place, len(self.sizes), self.vectors.shape[0]
        queries, results = self.similarity.rows(rows.values), Results(len(rows), place, False)
        decide, workers, most, cells = self._class_by_class, 1, _MOST_ROWS, classes**2
        if place is HOST and classes >= _MANY_CLASSES and vectors <= _FEW_VECTORS * classes:
            decide, cells = functools.partial(self._at_once, self._shares()), cells + vectors
            workers = tier_at(place).workers(len(rows) * (20 * cells + vectors * rows.columns))
            most = max(_CACHED_CELLS // cells, _LEAST_ROWS, min(rows.columns, 256))

        def answer(block: slice) -> None:
            results.write(block.start, use(decide(queries[block]) + self.intercepts[:, None]))

        size = rows_within_budget(place, 40 * cells * workers, most)
        parallel_map(answer, even_blocks(len(rows), size, workers), workers)
        return results.whole()

    def _class_by_class(self, queries: Rows) -> Array:
        points = self.similarity.rows(self.vectors)
        first, second = pair_positions(len(self.sizes))
        parts = [
            self.similarity.sums(queries, points[own], self.duals[:, own]).T
            for own in by_class(self.sizes)
        ]
        sums, put = queries.xp.concat(parts), queries.place.put
        return lookup(sums, put(first)) + lookup(sums, put(second))

    def _shares(self) -> csc_array:
        """The duals, as each vector's share in each pair."""
        (rivals, vectors), pairs = self.duals.shape, len(self.intercepts)
        lines = (_sides(rivals + 1) % pairs).repeat(self.sizes, axis=0)
        parts = self.duals.T.ravel(), lines.ravel(), rivals * np.arange(vectors + 1)
        return csc_array(parts, shape=(pairs, vectors))

    def _at_once(self, shares: csc_array, queries: Rows) -> HostArray:
        """For classes so many and so small that a call for each would take most of the time."""
        return shares @ self.similarity.matrix(self.similarity.rows(self.vectors), queries)


def class_scores(decisions: Array, classes: int) -> Array:
    """Each class's votes, plus less than a third of a vote for its confidence."""
    place = place_of(decisions)
    xp, sides, won = place.xp, place.put(_sides(classes).T), decisions >= 0
    votes = xp.sum(xp.astype(lookup(xp.concat([won, ~won]), sides), xp.int32), axis=0)
    confidence = ordered_sum(lookup(xp.concat([decisions, -decisions]), sides))
    return xp.astype(votes, xp.float64) + confidence / (3 * (xp.abs(confidence) + 1))
