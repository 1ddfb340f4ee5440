"""Nearest neighbours by shortlists, from the coarsest screen to the definition.

A screen draws up a shortlist a little longer than k, and float64 differences decide within it. The
answer stands if the screen proves that every point off the list is farther than the k-th. Queries
without that proof climb to the next *rung*: a tier's `sift` or a longer list, a finer screen, and
at last the definition. On the host, `_estimates` take the first turn at which they are quicker.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from covey._backend.arrays import HOST, Array, HostArray, even_blocks
from covey._backend.memory import rows_within_budget
from covey._backend.operations import at_rank, sample_median
from covey._backend.threads import parallel_map
from covey.kernels import _regions
from covey.kernels._encoding import Encoding, Screened
from covey.kernels._estimates import (
    RISK,
    Record,
    by_estimates,
    estimating_time,
    scanning_time,
    spares_an_encoding,
)
from covey.kernels._rows import Rows
from covey.kernels._screens import Precision, Screen
from covey.kernels._shadows import gains_shadows

type _ByRegions = Callable[[HostArray, Screen], HostArray]

FEW_VALUES = 1 << 18  # among points of so few in all, a query is quick
_PROBE_QUERIES = 64
_WIDE = 256
_FEW_QUERIES = 16  # so few do not repay encoding the points for a screen
# Nanoseconds: to draw up and decide a few lists; and for each cell, to set up regions.
_LISTING, _REGIONS_PER_CELL = 8e5, 5
_THRIFT = 10  # how much sooner to give a query up, if a finer screen would serve it


class _Rung(NamedTuple):
    screen: Screen
    length: int  # of the shortlist
    sift: Any = None  # the tier's, for queries that have had a shortlist


class Ladder:
    """One search. A query's answer is recorded at each rung that it reaches; the last one holds."""

    def __init__(self, queries: Rows, points: Screened, k: int, record: Record, once: bool) -> None:
        """`once` says that `points` will not be searched again."""
        self.queries, self.points, self.k = queries, points, k
        self._record, self._once = record, once
        self._place, self._xp, self._tier = queries.place, queries.xp, points.tier
        m, columns = len(queries), points.rows.columns
        self._width = int(queries.values.cells_per_row) + 1 if queries.sparse else queries.columns
        self._work = len(points.rows) * (self._width if queries.sparse else columns)  # of a query
        self._on_host = self._place is HOST
        self._short, self._estimated = k + max(6, k // 4), False
        # Each answer's last distance. Reading them from a device would cost more than they save.
        self._radii: Any = HOST.full(m, math.inf, self._xp.float64) if self._on_host else None

    def climb(self, by_regions: _ByRegions) -> None:
        """`by_regions` answers what queries it can with screens of their own, and returns the
        others."""
        pending, position = self._place.arange(len(self.queries)), 0
        time = self._estimating_time(count := len(self.queries))
        at_once = time < math.inf and spares_an_encoding(self.points, time, count, self._once)
        if at_once and not len(pending := self._estimate(pending)):
            return
        # More queries have probes, which find out for a small part of the time.
        few = count < 16 * _FEW_QUERIES
        for fineness, screen in enumerate(self._screens()):
            entered = pending.shape[0]
            if few and self.points.history.is_blind(screen):
                continue
            if (fineness or screen.exact) and self._estimates_beat(screen, entered):
                entered = len(pending := self._estimate(pending))
            for planned in self._rungs(screen, first=position == 0):
                if pending.shape[0] and (rung := self._adapted(planned, position, pending)):
                    pending = self._pass(rung, position, pending, by_regions)
                position += 1
            if entered and self._on_host and not screen.exact:
                self.points.history.note(screen, self._waste(screen, entered, len(pending)))
            if pending.shape[0] == 0:
                break

    def _pass(self, rung: _Rung, position: int, pending: Array, by_regions: _ByRegions) -> Array:
        """Returns the queries that are left."""
        encoding = self._encoding(rung.screen, pending.shape[0])
        tried, untried = self._probes(pending, rung, position)
        failed = self._attempt_all(tried, encoding, rung)
        mostly_failed = 2 * failed.shape[0] > tried.shape[0]
        first_on_host = position == 0 and self._on_host
        if untried.shape[0] and not mostly_failed:
            if first_on_host:
                probes = self.queries[tried], self._radii[tried]
                gains_shadows(self.points, rung.screen, *probes, len(pending), self.k)
            untried = self._attempt_all(untried, encoding, rung)
        pending = self._xp.concat([failed, untried])
        if first_on_host and mostly_failed and self._regions_suit(failed, pending, rung.screen):
            return by_regions(pending, rung.screen)
        return pending

    def _screens(self) -> list[Screen]:
        """Those worth trying, and then the definition."""
        points, m = self.points, len(self.queries)
        # Deciding a candidate costs as much as screening dozens, so the list must be a small share.
        # Wide rows on the host are dear to measure all of, and the list costs little beside it.
        wide = self._on_host and points.rows.columns >= _WIDE
        if (6 if wide else 16) * self._short > len(points.rows):
            return [points.exact]
        return points.screens(0 if self._once and m <= _FEW_QUERIES else m * self._work)

    def _rungs(self, screen: Screen, first: bool) -> Iterator[_Rung]:
        short, sift = self._short, getattr(self._tier, "sift", None)
        if screen.exact:
            yield _Rung(screen, self.k)
            return
        if first or not sift:
            yield _Rung(screen, short)
        if sift or (first and 256 * short <= len(self.points.rows)):
            yield _Rung(screen, short if sift else 4 * short + 32, sift)

    def _estimating_time(self, count: int) -> float:
        spent = self._estimated or not self._on_host
        return math.inf if spent else estimating_time(self.queries, self.points, self.k, count)

    def _estimates_beat(self, screen: Screen, count: int) -> bool:
        if (time := self._estimating_time(count)) == math.inf:
            return False
        rows, risk = self.points.rows, 1 if screen.exact else RISK
        return time < risk * scanning_time(rows, screen.precision, count, self.points.keeps(screen))

    def _waste(self, screen: Screen, entered: int, left: int) -> float:
        """From 0 to 1. Estimates read all the points however few queries a screen has `left`."""
        spent = _LISTING + 2 * scanning_time(self.points.rows, screen.precision, entered, True)
        futile = left and spent + self._estimating_time(left) > self._estimating_time(entered)
        return 1.0 if futile else left / entered

    def _estimate(self, numbers: HostArray) -> HostArray:
        self._estimated = True
        return by_estimates(self.queries, numbers, self.points, self.k, self._record)

    def _adapted(self, rung: _Rung, position: int, pending: Array) -> _Rung | None:
        """The rung as it suits the queries that are left, or None if a later one is quicker."""
        count = pending.shape[0]
        if position > 1 and self._on_host and not rung.screen.exact:
            return None if (count + 8) * self._work < 4 * self._tier.SMALL_WORK else rung
        if rung.sift and _too_coarse(rung.screen, self._radii[pending], self.queries.columns):
            if count <= 2 * _PROBE_QUERIES:
                return None  # the points would be encoded again in any case
            return rung._replace(sift=functools.partial(rung.sift, thrift=_THRIFT))
        return rung

    def _encoding(self, screen: Screen, count: int) -> Encoding:
        reused = not self._once and (count == len(self.queries) or count > _FEW_QUERIES)
        encoding = self.points.encoding(screen, keep=reused or count > 2 * _PROBE_QUERIES)
        encoding.fill()
        return encoding

    def _probes(self, pending: Array, rung: _Rung, position: int) -> tuple[Array, Array]:
        """The queries that try a rung first, and the others."""
        count = pending.shape[0]
        # On a device, trying the first rung on a few takes as long as a good part of all would.
        least = _FEW_QUERIES if self._on_host else _PROBE_QUERIES * (1 if position else 64)
        if rung.screen.exact or count < 16 * least:
            return pending, pending[:0]
        probed = self._place.arange(count) % max(count // _PROBE_QUERIES, 16) == 0
        return pending[probed], pending[~probed]

    def _regions_suit(self, failed: HostArray, pending: HostArray, screen: Screen) -> bool:
        if self._estimating_time(len(pending)) < _REGIONS_PER_CELL * self._work:
            return False
        typical = float(sample_median(self._radii[failed]))
        some = self.queries[failed[:_PROBE_QUERIES]]
        return _regions.suits(some, len(pending), self.points, screen, typical)

    def _attempt_all(self, numbers: Array, encoding: Encoding, rung: _Rung) -> Array:
        """Returns the queries whose answer is not proven."""
        tier, count, width = self._tier, numbers.shape[0], self._width
        # Threads share out the points instead, where reading those takes most of the time.
        few = count <= _FEW_QUERIES * (4 if rung.sift and len(encoding.spans) > 3 else 1)
        each = self._work / (2 if rung.sift else 8) + rung.length * (2000 + 4 * width)
        workers = 1 if few else tier.workers(count * each)
        row_bytes = workers * (tier.shortlist_bytes(encoding, rung.length) + 8 * width)
        # Among few points it takes more queries to repay a call.
        most = tier.BLOCK_QUERIES * max(1, min(8, FEW_VALUES // self._work))
        block = rows_within_budget(self._place, row_bytes, most)
        tasks = (numbers[part] for part in even_blocks(count, block, workers))
        attempt = functools.partial(self._sift if rung.sift else self._list, encoding, rung)
        return self._xp.concat(parallel_map(attempt, tasks, workers))

    def _list(self, encoding: Encoding, rung: _Rung, numbers: Array) -> Array:
        found = _by_shortlist(self.queries[numbers], encoding, self.k, rung.length)
        return self._unproven(numbers, *found)

    def _sift(self, encoding: Encoding, rung: _Rung, numbers: HostArray) -> HostArray:
        # With no radius to start from, each of a row of ever nearer points would be decided.
        if len(fresh := numbers[(unknown := self._radii[numbers] == math.inf)]):
            numbers = self._xp.concat([numbers[~unknown], self._list(encoding, rung, fresh)])
        if not len(numbers):
            return numbers
        some = self._tier.encode(rung.screen, self.queries[numbers])
        return self._unproven(numbers, *rung.sift(some, encoding, self._radii[numbers], self.k))

    def _unproven(self, numbers: Array, found: Array, ids: Array, proven: Array | None) -> Array:
        self._record(numbers, found, ids)
        if self._on_host:
            self._radii[numbers] = found[:, -1]
        return numbers[:0] if proven is None else numbers[~proven]


def _too_coarse(screen: Screen, radii: HostArray, columns: int) -> bool:
    """Whether a product left many of these queries open by its rounding, rather than by ties."""
    known = radii[(radii > 0) & (radii < math.inf)]
    if screen.precision is not Precision.PRODUCT or 2 * len(known) <= (radii == 0).sum():
        return False
    return not screen.resolves(float(at_rank(known, len(known) // 4)), columns, clearance=8)


def _by_shortlist(
    queries: Rows, points: Encoding, k: int, length: int
) -> tuple[Array, Array, Array | None]:
    """Distances, points, and for which queries they are proven; None if that is all."""
    xp, tier, screen, n = queries.xp, points.tier, points.screen, len(points)
    encoded = tier.encode(screen, queries)
    if nearest_points := getattr(tier, "nearest_points", None):
        distances, ids = nearest_points(encoded, points, k)
        return distances, ids, None
    ids, floor = tier.shortlist(screen, encoded, points, length)
    real = ids < n
    first = xp.broadcast_to(queries.place.arange(len(queries))[:, None], ids.shape)
    pairs = xp.reshape(first, (-1,)), xp.reshape(xp.where(real, ids, 0), (-1,))
    distances = xp.where(
        real, xp.reshape(tier.paired(queries, points.rows, *pairs), ids.shape), math.inf
    )
    order = tier.smallest(distances, k)
    distances, ids = (xp.take_along_axis(array, order, axis=1) for array in (distances, ids))
    if screen.exact:
        return distances, ids, None
    proven = distances[:, -1] < screen.own_bounds(encoded, points.error).floor(floor)
    return distances, ids, proven
