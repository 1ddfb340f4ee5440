"""Greedy k-means++ (Arthur and Vassilvitskii 2007), under any metric.

Each step draws a few rows in proportion to their distance from the seeds so far, and keeps the one
that lowers the total most. A tier's `Contest` takes many steps in one call, to the same seeds.
"""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import Array, HostArray, place_of, to_host
from covey._backend.operations import lookup, sample_median
from covey._backend.progress import report
from covey.kernels._assign import labelling_work
from covey.kernels._copies import order_by_value
from covey.kernels._encoding import Screened
from covey.kernels._prepare import distances_to
from covey.kernels._savings import savings_for
from covey.kernels._screens import Precision

# Sums that differ by less than this share are equal but for the order they were added in.
TIE = 2.0**-42
_MOST_STEPS, _MOST_WORK = 256, 1e10  # in one call, as Ctrl-C waits for it
_WORK_OF_A_STEP, _COPYING = 2e5, 24  # the second in passes for one candidate


def first_best(gains: HostArray, scale: float) -> int:
    """The first position that ties with the greatest gain, for sums of about `scale`."""
    return int(np.argmax(gains >= gains.max() - TIE * scale))


class Lottery:
    """Draws rows in proportion to their weight, or to their weight times a shrinking distance.

    Rows are drawn by their values, not their positions, so a seed picks the same ones whatever the
    row order, and a weight of 2 acts as a repeated row does. Random numbers come from the host.
    """

    def __init__(self, screened: Screened, weights: Array | None, rng: np.random.Generator) -> None:
        self.screened, self.weights, self.rng = screened, weights, rng
        self.rows = rows = screened.rows
        self.order = order_by_value(rows)
        self.chances = np.ones(len(rows)) if weights is None else to_host(weights)[self.order]
        self._stale: tuple[HostArray, HostArray] | None = None

    def _positions(self, cumulative: HostArray, count: int) -> HostArray:
        return cumulative.searchsorted((1 - self.rng.random(count)) * cumulative[-1])

    def by_weight(self, count: int) -> HostArray:
        """This also begins a new start, after which distances may have grown."""
        self._stale = None
        return self.order[self._positions(self.chances.cumsum(), count)]

    def by_distance(self, closest: Array, count: int) -> HostArray:
        """Rows drawn by weight times `closest`; none if that is zero for all.

        Distances only shrink, so draws from an earlier table, each kept with probability
        now / then, follow the present distribution. The table is rebuilt when too few are kept.
        """
        if self._stale:
            then, cumulative = self._stale
            positions = self._positions(cumulative, tries_for(count))
            drawn = self.order[positions]
            now = to_host(lookup(closest, place_of(closest).put(drawn)))
            kept = drawn[self.rng.random(len(drawn)) * then[positions] < now]
            if len(kept) >= count:
                return kept[:count]
        then = to_host(closest)[self.order]
        cumulative = (then * self.chances).cumsum()
        if cumulative[-1] == 0:
            return self.order[:0]
        self._stale = then, cumulative
        return self.order[self._positions(cumulative, count)]


def tries_for(count: int) -> int:
    """Of draws from an earlier table."""
    return 4 * count + 8


def greedy_seeds(lottery: Lottery, k: int) -> list[int]:
    """`k` distinct row numbers, or fewer if every row with weight then lies on one."""
    seeds, trials = lottery.by_weight(1).tolist(), 2 + int(math.log(k))
    if k == 1 or _in_a_contest(lottery, seeds, k, trials):
        return seeds
    savings = savings_for(lottery.screened, lottery.weights, seeds[0], k)
    while len(seeds) < k:
        report("Choosing a start", len(seeds), k)
        candidates = lottery.by_distance(savings.closest, trials)
        if len(candidates) == 0:
            break
        gains = savings.of(candidates)
        seeds.append(int(candidates[first_best(gains, gains.max())]))
        savings.adopt(seeds[-1])
    return seeds


def _in_a_contest(lottery: Lottery, seeds: list[int], k: int, trials: int) -> bool:
    """Add the other `seeds`, if the tier has a `Contest` and the budget room for an encoding."""
    screened, rows, rng = lottery.screened, lottery.rows, lottery.rng
    kind = getattr(screened.tier, "Contest", None)
    if not kind or rows.metric.precomputed:
        return False
    count, columns = rows.values.shape
    # Single steps lose under a millisecond here, and a new user waits a second less to compile.
    if count * count * (columns + 16) + k * _WORK_OF_A_STEP < 2 * screened.tier.SMALL_WORK:
        return False
    # The definition would need a copy of the rows in float64, and the iterations another.
    whole_work = (k * trials + _COPYING) * count * (columns + 4)
    screen = screened.screens(whole_work)[0]
    if (encoded := screened.in_one_piece(screen)) is None:
        return False
    work = labelling_work((count, columns), trials, Precision.DOUBLE)
    closest = distances_to(rows, rows[seeds[0] : seeds[0] + 1])
    contest: Any = kind(lottery, closest, trials)
    # Measuring so many scattered rows takes as long as a pass by the definition.
    affordable = int(count * (trials + 2) / (3 + 20 / columns))
    while len(seeds) < k:
        report("Choosing a start", len(seeds), k)
        steps = min(k - len(seeds), _MOST_STEPS, int(_MOST_WORK / work) + 1)
        before = rng.bit_generator.state
        uniforms = rng.random(steps * (2 * tries_for(trials) + trials))
        found, used = contest.run(screen, encoded, steps, affordable, uniforms)
        rng.bit_generator.state = before  # the others are put back
        rng.random(used)
        seeds += found
        if not found:
            break
        if len(found) < steps and not screen.exact:
            apart = contest.closest[contest.closest > 0]
            typical = float(sample_median(apart)) if len(apart) else math.inf
            finer = screened.screen_resolving(typical, whole_work)
            if finer is not screen and (again := screened.in_one_piece(finer)) is not None:
                screen, encoded = finer, again
            else:
                affordable *= 2
    return True
