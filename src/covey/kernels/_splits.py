"""The split search of trees and rules: exact thresholds on presorted columns.

Each column is sorted once. After that its rows stay in value order within each *group*, such as a
node of a tree, because regrouping is stable. So one pass over a column searches all groups, and a
whole level of a tree costs a few calls.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, Place, blocks, place_of, to_host
from covey._backend.memory import check_result_fits, rows_within_budget
from covey._backend.operations import lookup, sort_each_row
from covey._backend.threads import parallel_map
from covey.kernels._criteria import (
    PARTS,
    SQUARES,
    WEIGHT,
    Criterion,
    Least,
    Target,
    rule_information,
)
from covey.kernels._tiers import tier_at

_MOST_ROWS = 2**31 - 1
_CACHED_CELLS, _CELLS_TO_TALLY = 1 << 16, 1 << 15
TIE = 1e-11  # scores this close, relative to their scale, differ only by rounding


class Block(NamedTuple):
    """A few columns. A missing cell is infinity, and so comes last in its group."""

    columns: HostArray
    nominal: bool
    values: Array  # (columns, rows)
    rows: Array  # int32, likewise


class Search(NamedTuple):
    """What to look for. The arrays have one entry for each group."""

    target: Target
    criterion: Criterion
    least: Least
    wanted: Array
    origins: Array  # what amounts are measured from
    slack: Array  # the lowest threshold within this of the best score wins
    baseline: Array  # for FOIL's gain
    sums: Array


class Totals(NamedTuple):
    """Each group's sums, and the origins that they are measured from, on the host."""

    sums: HostArray
    origins: HostArray

    @property
    def slack(self) -> HostArray:
        return TIE * self.sums[:, SQUARES if self.origins.size else WEIGHT]


class Thresholds(NamedTuple):
    """The best cut of each of `columns` (down) in each group (across), on the host."""

    columns: HostArray
    scores: HostArray  # minus infinity if there is none
    lows: HostArray  # the values on either side of it
    highs: HostArray
    reverse: HostArray
    sides: HostArray  # if asked for: the sums below and above, on two more axes


class Levels(NamedTuple):
    """The sums for each distinct value, by column, then group, then value, on the host."""

    columns: HostArray
    groups: HostArray
    values: HostArray
    sums: HostArray


@dataclass(frozen=True)
class SortedColumns:
    parts: list[Block]
    starts: HostArray  # where each group begins, and the last one ends

    @classmethod
    def of(
        cls, values: Array, nominal: HostArray, width: int, kept: HostArray | None = None
    ) -> "SortedColumns":
        """A table, with NaN for missing cells, as one group; or just the rows that are `kept`.
        `width` is the target's."""
        place, (n, d) = place_of(values), values.shape
        xp, tier = place.xp, tier_at(place)
        if n > _MOST_ROWS:
            raise ValueError(f"Trees and rules take at most {_MOST_ROWS:,} rows, not {n:,}.")
        numbers = None if kept is None or kept.all() else place.put(np.flatnonzero(kept), xp.int32)
        count = n if numbers is None else numbers.shape[0]
        size = count * d * (xp.finfo(values.dtype).bits // 8 + 4)
        check_result_fits(place, size, "A sorted copy of the table", "Pass fewer rows or columns.")
        cells = (1 << 19) if place is HOST else (1 << 26)
        threads = tier.workers(100 * n * d)
        across = max(1, min(cells // n, -(-d // threads)))
        across = rows_within_budget(place, 64 * n * (width + 3), across)
        tally = n * d >= _CELLS_TO_TALLY and getattr(tier, "sort_few_valued", None)

        def sort(columns: HostArray) -> Block:
            shape = len(columns), count
            ordered, order = place.empty(shape, values.dtype), place.empty(shape, xp.int32)
            for some in blocks(len(columns), (_CACHED_CELLS if place is HOST else cells) // n):
                own = _lines(values, columns[some])
                own = own if numbers is None else xp.take(own, numbers, axis=1)
                own += 0.0  # so that there is only one zero
                own[xp.isnan(own)] = xp.inf
                lines: Array = some
                if tally and len(left := tally(own, ordered[some], order[some])) < len(own):
                    own, lines = own[left], some.start + left
                if own.shape[0]:
                    ordered[lines, :], rows = sort_each_row(own)
                    order[lines, :] = xp.astype(rows, xp.int32)
            order = order if numbers is None else lookup(numbers, order)
            return Block(columns, bool(nominal[columns[0]]), ordered, order)

        kinds = np.flatnonzero(~nominal), np.flatnonzero(nominal)
        tasks = [kind[block] for kind in kinds for block in blocks(len(kind), across)]
        return cls(parallel_map(sort, tasks, threads), np.array([0, count]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def place(self) -> Place:
        return place_of(self.parts[0].rows)

    @property
    def rows(self) -> Array:
        """The row numbers, group by group."""
        return self.parts[0].rows[0, :]

    def _each[Result](
        self, work: Callable[[int], Result], nominal: bool | None = None
    ) -> list[Result]:
        chosen = [i for i, part in enumerate(self.parts) if nominal in (None, part.nominal)]
        cells = int(self.starts[-1]) * sum(len(self.parts[i].columns) for i in chosen)
        return parallel_map(work, chosen, tier_at(self.place).workers(20 * cells))

    def totals(self, target: Target) -> Totals:
        """Amounts are measured from each group's first row: equal ones then sum to exactly 0."""
        place, starts = self.place, self.place.put(self.starts)
        if target.amounts is None:
            origins = place.empty((len(self), 0), place.xp.float64)
        else:
            origins = lookup(target.amounts, lookup(self.rows, starts[:-1]))
        sums = tier_at(place).run_sums(self.rows, starts, target, origins)
        return Totals(to_host(sums), to_host(origins))

    def thresholds(
        self,
        target: Target,
        totals: Totals,
        criterion: Criterion,
        least: Least,
        wanted: HostArray,
        with_sides: bool = False,
    ) -> Thresholds | None:
        """Search the columns that have an order, each on the rows where it is present."""
        place, xp, tier = self.place, self.place.xp, tier_at(self.place)
        foil = criterion == Criterion.FOIL
        baseline = rule_information(totals.sums) if foil else np.zeros(len(self))
        per_group = map(place.put, (wanted, totals.origins, totals.slack, baseline, totals.sums))
        search, starts = Search(target, criterion, least, *per_group), place.put(self.starts)

        def scan(index: int) -> tuple[HostArray, ...]:
            part = self.parts[index]
            scores, cuts, ends, reverse = tier.best_thresholds(part, starts, search)
            values, offsets = xp.reshape(part.values, (-1,)), self._offsets(part)
            lows = lookup(values, xp.maximum(cuts + offsets - 1, 0))
            found = scores, lows, lookup(values, cuts + offsets), reverse
            sides = np.empty(0)
            if with_sides:
                edges = xp.stack([starts[:-1] + offsets, cuts + offsets, ends + offsets], axis=2)
                owners = xp.broadcast_to(place.arange(len(self))[:, None], edges.shape)
                flat = (xp.reshape(array, (-1,)) for array in (edges, owners))
                sides = self._sums(part, target, search.origins, *flat)
                sides = sides.reshape(*edges.shape, -1)[:, :, :2]
            return part.columns, *map(to_host, found), sides

        found = self._each(scan, nominal=False)
        return Thresholds(*map(np.concatenate, zip(*found, strict=True))) if found else None

    def levels(self, target: Target, totals: Totals) -> Levels | None:
        """The sums of the nominal columns' values. Missing cells have the value infinity."""
        place, xp, count = self.place, self.place.xp, int(self.starts[-1])
        starts, origins = place.put(self.starts), place.put(totals.origins)

        def tally(index: int) -> tuple[HostArray, ...]:
            part = self.parts[index]
            (firsts,) = xp.nonzero(xp.reshape(self._changes(part), (-1,)))
            groups = xp.searchsorted(starts, firsts % count, side="right") - 1
            values = to_host(lookup(xp.reshape(part.values, (-1,)), firsts))
            sums = self._sums(part, target, origins, firsts, groups)
            return part.columns[to_host(firsts) // count], to_host(groups), values, sums

        found = self._each(tally, nominal=True)
        return Levels(*map(np.concatenate, zip(*found, strict=True))) if found else None

    def distinct(self) -> HostArray:
        """How many values each column (down) has in each group (across)."""
        xp, starts = self.place.xp, self.place.put(self.starts)
        counts = np.empty((sum(len(part.columns) for part in self.parts), len(self)), np.int64)

        def count(index: int) -> None:
            part = self.parts[index]
            firsts = xp.astype(self._changes(part) & (part.values < xp.inf), xp.int32)
            before = xp.cumulative_sum(firsts, axis=1, dtype=xp.int32, include_initial=True)
            counts[part.columns] = np.diff(to_host(xp.take(before, starts, axis=1)))

        self._each(count)
        return counts

    def _changes(self, part: Block) -> Array:
        """Where a new value or a new group begins."""
        xp, opens = self.place.xp, np.zeros(self.starts[-1], bool)
        opens[self.starts[:-1]] = True
        changes = xp.ones_like(part.values, dtype=xp.bool)
        changes[:, 1:] = (part.values[:, 1:] != part.values[:, :-1]) | self.place.put(opens[1:])
        return changes

    def _offsets(self, part: Block) -> Array:
        return int(self.starts[-1]) * self.place.arange(len(part.columns))[:, None]

    def _sums(
        self, part: Block, target: Target, origins: Array, firsts: Array, groups: Array
    ) -> HostArray:
        """For the runs of the flattened block that begin at `firsts`."""
        place, xp = self.place, self.place.xp
        rows = xp.reshape(part.rows, (-1,))
        starts = xp.concat([firsts, place.full(1, rows.shape[0], xp.int64)])
        origins = xp.take(origins, groups, axis=0)
        return to_host(tier_at(place).run_sums(rows, starts, target, origins))

    def regroup(self, groups: Array, sizes: HostArray, consume: bool = False) -> "SortedColumns":
        """Put each row of the table in the group that the int32 `groups` names, or none for -1.

        Each new group must come from one old one, and not be empty. With `consume`, old blocks are
        let go one by one, so that there are never two copies of the table.
        """
        tier, starts = tier_at(self.place), np.concatenate([[0], np.cumsum(sizes)])
        parts, on_device = self.parts if consume else list(self.parts), self.place.put(starts)

        def move(index: int) -> None:
            parts[index] = tier.regroup(parts[index], self.starts, groups, on_device)

        self._each(move)
        return SortedColumns(parts, starts)

    def first_block(self) -> "SortedColumns":
        """Enough for `totals` and `rows`."""
        return SortedColumns(self.parts[:1], self.starts)

    def where(self, kept: HostArray) -> "SortedColumns":
        """The rows of a single group that are `kept`, which says so for no row outside it."""
        groups = self.place.put(kept.astype(np.int32) - 1)
        return self.regroup(groups, np.array([np.count_nonzero(kept)]))


def _lines(values: Array, columns: HostArray) -> Array:
    """A copy of these ascending columns, each as a row."""
    place, first, count = place_of(values), int(columns[0]), len(columns)
    if columns[-1] >= first + count:
        return place.xp.stack([values[:, column] for column in columns.tolist()])
    lines = place.empty((count, values.shape[0]), values.dtype)
    lines[...] = values[:, first : first + count].T
    return lines


def class_sums(weights: Array) -> Array:
    """An array of sums for these class weights, which lie along the last axis."""
    xp = place_of(weights).xp
    total = xp.sum(weights, axis=-1, keepdims=True)
    return xp.concat([total] * PARTS.start + [weights], axis=-1)
