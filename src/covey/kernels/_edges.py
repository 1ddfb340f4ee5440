"""All pairs of rows within a radius, where those are few and no boxes can guide a walk.

Each of `Proximity`'s walks would then meet nearly every pair. One scan of half of them answers all
three.
"""

from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HOST, HostArray
from covey._backend.memory import Allowance, budget
from covey._backend.threads import parallel_map
from covey.kernels._encoding import Screened
from covey.kernels._neighborhoods import Pairs, joined
from covey.kernels._radius import BYTES_PER_PAIR, inside_radius, sampled_distances
from covey.kernels._screens import Screen
from covey.kernels._tiers import tier_at

_SOME_SPANS, _SHORT_SPAN, _SPAN_ROWS, _LEAST_PAIRS = 8, 192, 1024, 1 << 16
# A walk that counts stops at enough. It is the quicker way if the share of near pairs is over the
# first, and a row has so many times enough; and in any case if the share is over the second.
_FEW_NEAR, _MANY_NEAR, _TIMES_ENOUGH = 0.005, 0.05, 16


class Edges(NamedTuple):
    """Each pair stands once."""

    rows: int
    first: HostArray
    second: HostArray
    distances: HostArray

    def counts(self) -> HostArray:
        """Of each row's neighbours, itself included."""
        return 1 + np.bincount(np.append(self.first, self.second), minlength=self.rows)

    def chains(self, members: HostArray) -> HostArray:
        both = members[self.first] & members[self.second]
        return tier_at(HOST).components(self.rows, self.first[both], self.second[both])

    def nearest_member(self, members: HostArray) -> HostArray:
        (mixed,) = np.nonzero(members[self.first] != members[self.second])
        first, second = self.first[mixed], self.second[mixed]
        inner = np.where(members[first], first, second)
        outer = first + second - inner
        order = np.lexsort((inner, self.distances[mixed]))
        reached, best = np.unique(outer[order], return_index=True)
        nearest = np.where(members, np.arange(self.rows), -1)
        nearest[reached] = inner[order[best]]
        return nearest


def edges_if_few(screened: Screened, screen: Screen, radius: float, enough: float) -> Edges | None:
    """None if a walk is likely to be quicker, or if they outgrow the budget."""
    rows, n, tier = screened.rows, len(screened.rows), screened.tier
    sample = sampled_distances(rows, rows, _LEAST_PAIRS)
    share = np.count_nonzero(sample <= radius) / len(sample) if len(sample) else 1.0
    if share > max(_FEW_NEAR, min(_MANY_NEAR, _TIMES_ENOUGH * enough / n)):
        return None
    workers = tier.workers(n * n * rows.columns / 16)
    spans = max(4 * workers - 3, min(_SOME_SPANS, n // _SHORT_SPAN), n // _SPAN_ROWS)
    encoding = screened.encoding(screen, spans)
    if not encoding.keep:
        return None
    encoding.fill()
    room = Allowance(budget(HOST) // 2)

    def listed(number: int) -> Pairs | None:
        """With its own span and all later ones."""
        own, parts = encoding.spans[number], []
        for span in encoding.spans[number:]:
            first, second = encoding.may_be_within(encoding[own], encoding[span], radius)
            if not room.take(BYTES_PER_PAIR * len(first) + 1):
                room.left = 0  # so that the other threads stop too
                return None
            first, second = first + own.start, second + span.start
            first, second = first[once := first < second], second[once]
            distances = tier.paired(rows, rows, first, second)
            parts.append(inside_radius((first, second, distances), radius))
        first, second, distances = joined(parts)
        return first, second, distances

    found = [part for part in parallel_map(listed, range(len(encoding.spans)), workers) if part]
    return Edges(n, *joined(found)) if len(found) == len(encoding.spans) else None
