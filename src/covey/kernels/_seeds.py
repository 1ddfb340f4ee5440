"""Greedy k-means++ (Arthur and Vassilvitskii 2007), under any metric.

Each step draws a few rows in proportion to their distance from the seeds so far, and keeps the one
that lowers the total most. A tier's `Contest` takes many steps in one call, to the same seeds.
"""

import math
from typing import Any, Self

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, Place, place_of, to_host
from covey._backend.operations import lookup, sample_median
from covey._backend.progress import report
from covey.kernels._assign import labelling_work
from covey.kernels._copies import order_by_value
from covey.kernels._encoding import Screened
from covey.kernels._prepare import distances_to
from covey.kernels._savings import savings_for
from covey.kernels._screens import Precision
from covey.kernels._tiers import tier_at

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


def uniforms_at(place: Place, seed: int, start: int, count: int) -> Array:
    """So many of NumPy's random numbers for this `seed`, from number `start`."""
    generator = np.random.PCG64(seed).advance(start)
    if on_device := getattr(tier_at(place), "uniforms", None):
        return on_device(place, generator, count)
    return place.put(np.random.Generator(generator).random(count))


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
    """Add the other `seeds`, if the tier has a `Contest` that suits these rows."""
    rows, rng = lottery.rows, lottery.rng
    if not (kind := getattr(lottery.screened.tier, "Contest", None)):
        return False
    start = _Screening.of if rows.place is HOST else _unscreened
    if not (contest := start(kind, lottery, seeds[0], k, trials)):
        return False
    work = labelling_work(rows.values.shape, trials, Precision.DOUBLE)
    most = min(_MOST_STEPS, int(_MOST_WORK * (1 if rows.place is HOST else 100) / work) + 1)
    while len(seeds) < k:
        report("Choosing a start", len(seeds), k)
        steps, before = min(k - len(seeds), most), rng.bit_generator.state
        found, used = contest.run(steps, rng.random(steps * (2 * tries_for(trials) + trials)))
        rng.bit_generator.state = before  # the others are put back
        rng.random(used)
        seeds += found
        if not found:
            break
    return True


def _unscreened(kind: Any, lottery: Lottery, first: int, _k: int, trials: int) -> Any:
    rows = lottery.rows
    return kind(lottery, distances_to(rows, rows.as_points()[first : first + 1]), trials)


class _Screening:
    """A `Contest` on the host, under the coarsest screen that leaves it few rows to measure."""

    def __init__(self, contest: Any, screened: Screened, work: float, trials: int) -> None:
        self._contest, self._screened, self._work = contest, screened, work
        self._screen = screened.screens(work)[0]
        count, columns = screened.rows.values.shape
        # Measuring so many scattered rows takes as long as a pass by the definition.
        self._affordable = int(count * (trials + 2) / (3 + 20 / columns))

    @classmethod
    def of(cls, kind: Any, lottery: Lottery, first: int, k: int, trials: int) -> Self | None:
        """None for few rows, or if the budget has no room for an encoding."""
        screened, (count, columns) = lottery.screened, lottery.rows.values.shape
        # Single steps lose under a millisecond here, and a new user waits a second less to compile.
        few = count * count * (columns + 16) + k * _WORK_OF_A_STEP < 2 * screened.tier.SMALL_WORK
        # The definition would need a copy of the rows in float64, and the iterations another.
        work = (k * trials + _COPYING) * count * (columns + 4)
        if few or lottery.rows.metric.precomputed:
            return None
        if screened.in_one_piece(screened.screens(work)[0]) is None:
            return None
        return cls(_unscreened(kind, lottery, first, k, trials), screened, work, trials)

    def run(self, steps: int, uniforms: HostArray) -> tuple[list[int], int]:
        screened, screen, contest = self._screened, self._screen, self._contest
        encoded = screened.in_one_piece(screen)
        found, used = contest.run(screen, encoded, steps, self._affordable, uniforms)
        if 0 < len(found) < steps and not screen.exact:
            apart = contest.closest[contest.closest > 0]
            typical = float(sample_median(apart)) if len(apart) else math.inf
            finer = screened.screen_resolving(typical, self._work)
            if finer is not screen and screened.in_one_piece(finer) is not None:
                self._screen = finer
            else:
                self._affordable *= 2
        return found, used
