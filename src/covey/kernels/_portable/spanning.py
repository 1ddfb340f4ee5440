"""The bookkeeping between the searches of Boruvka's method. See `Tier.frontier`."""

import math

from covey._backend.arrays import Array
from covey._backend.operations import group_minima, number_by_appearance, set_rows
from covey.kernels._tiers import tier_at
from covey.kernels._tree import Tree


class _Frontier:
    def __init__(self, tree: Tree) -> None:
        self._tree, place, self.count = tree, tree.rows.place, len(tree)
        self.labels = place.arange(len(tree))
        # A row's nearest foreigner stays that while it is foreign, and then bounds the next.
        self._target = place.arange(len(tree))
        self._reach = place.full(len(tree), 0.0, place.xp.float64)

    def questions(self) -> tuple[Array, Array]:
        xp, labels = self._tree.rows.xp, self.labels
        self._known = known = xp.take(labels, self._target) != labels
        caps = group_minima(labels, xp.where(known, self._reach, math.inf), self.count)
        return xp.nonzero(~known & (self._reach <= xp.take(caps, labels)))[0], caps

    def learn(self, asked: Array, distances: Array, ids: Array, caps: Array) -> None:
        xp, found = self._tree.rows.xp, ids >= 0
        at_least = xp.take(caps, xp.take(self.labels, asked))
        set_rows(self._reach, asked, xp.where(found, distances, at_least))
        positions = xp.take(self._tree.positions, xp.where(found, ids, 0))
        set_rows(self._target, asked, xp.where(found, positions, asked))
        set_rows(self._known, asked, found)

    def join(self, caps: Array) -> tuple[Array, Array, Array]:
        tree, xp, labels = self._tree, self._tree.rows.xp, self.labels
        (ends,) = xp.nonzero(self._known & (self._reach == xp.take(caps, labels)))
        others = xp.take(self._target, ends)
        own, foreign = xp.take(labels, ends), xp.take(labels, others)
        one, two = xp.take(tree.ids, ends), xp.take(tree.ids, others)
        low, high = xp.minimum(one, two), xp.maximum(one, two)
        # Each component's first edge by its lower end, and then by its higher.
        lows, highs = xp.astype(low, xp.float64), xp.astype(high, xp.float64)
        first_low = group_minima(own, lows, self.count)
        lowest = lows == xp.take(first_low, own)
        first_high = group_minima(own, xp.where(lowest, highs, math.inf), self.count)
        mutual = (lows == xp.take(first_low, foreign)) & (highs == xp.take(first_high, foreign))
        # An edge that both of its components chose is taken once.
        (taken,) = xp.nonzero(
            lowest & (highs == xp.take(first_high, own)) & (~mutual | (own < foreign))
        )
        own, foreign, low, high = (xp.take(a, taken) for a in (own, foreign, low, high))
        merged = number_by_appearance(tier_at(tree.rows.place).components(self.count, own, foreign))
        self.labels, self.count = xp.take(merged, labels), self.count - taken.shape[0]
        return low, high, xp.take(caps, own)


frontier = _Frontier
