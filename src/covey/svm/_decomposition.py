"""The dual of a two-class support vector machine, a working set at a time (Joachims 1999).

Each round takes the rows that most violate the optimality conditions, optimises their duals on the
host, and brings all slopes up to date from tiles of similarities. No matrix over all rows is kept.
Rows that have long sat at a bound are set aside, and checked again at the end.

A dual is signed by its row's class, and its slope is that sign less the decision value.
"""

from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HOST, HostArray, to_host
from covey._backend.progress import report
from covey.kernels import Rows, optimise_pairs
from covey.svm._similarity import Similarity

_HOST_SET, _DEVICE_SET = 512, 1024
_LARGEST_SET, _MANY_STEPS = 2048, 20  # the second for each free dual
_STEPS_AT_ONCE = 10_000  # on all active rows, between chances to set some aside
_WHOLE = 1200  # rows whose matrix is small enough to keep
_WHOLE_IF_LONG, _LONG_ROW = 2400, 100  # or so many, if their similarities are dear


class Machines(NamedTuple):
    """Of several problems, whose rows lie end to end."""

    duals: HostArray
    intercepts: HostArray
    objectives: HostArray
    steps: HostArray
    converged: HostArray


def _start(signs: HostArray, costs: HostArray) -> HostArray:
    """The state that `optimise_pairs` takes."""
    return np.array([np.minimum(signs * costs, 0), np.maximum(signs * costs, 0), 0 * signs, signs])


def _movable(state: HostArray) -> tuple[HostArray, HostArray]:
    """The slopes where the dual can rise, and where it can fall."""
    lows, highs, duals, slopes = state
    return np.where(duals < highs, slopes, -np.inf), np.where(duals > lows, slopes, np.inf)


def _machines(
    state: HostArray, signs: HostArray, starts: Any, steps: HostArray, tol: float
) -> Machines:
    (rising, falling), (duals, slopes) = _movable(state), state[2:]
    top, bottom = np.maximum.reduceat(rising, starts), np.minimum.reduceat(falling, starts)
    free = (rising > -np.inf) & (falling < np.inf)
    terms = np.array([free, free * slopes, duals * (signs + slopes) / 2])
    counts, totals, objectives = np.add.reduceat(terms, starts, axis=1)
    intercepts = np.divide(totals, counts, out=(top + bottom) / 2, where=counts > 0)
    return Machines(duals, intercepts, objectives, steps, top - bottom < tol)


class _Dual:
    def __init__(
        self, rows: Rows, signs: HostArray, costs: HostArray, similarity: Similarity
    ) -> None:
        self.rows, self.similarity, self.state = rows, similarity, _start(signs, costs)
        self.bounds, (self.duals, self.slopes) = self.state[:2], self.state[2:]
        self.size = _HOST_SET if rows.place is HOST else _DEVICE_SET
        self.active, self.active_rows = np.arange(len(rows)), rows
        self.working = self.active[:0]
        self._whole: HostArray | None = None
        self.resting: list[tuple[HostArray, HostArray]] = []  # rows, and the duals that they know

    def movable(self) -> tuple[HostArray, HostArray]:
        return _movable(self.state.take(self.active, axis=1) if self.resting else self.state)

    def widen(self, steps: int) -> None:
        """On a hard problem, free duals that take turns in the set undo each other's work."""
        free = np.count_nonzero((self.bounds[0] < self.duals) & (self.duals < self.bounds[1]))
        if 2 * free > self.size and steps > _MANY_STEPS * free:
            self.size = min(2 * self.size, _LARGEST_SET)

    def choose(self, rising: HostArray, falling: HostArray) -> None:
        """The worst violators on each side, beside the part of the last set that is still free."""
        if len(self.active) <= max(
            self.size, _WHOLE_IF_LONG if self.rows.columns >= _LONG_ROW else _WHOLE
        ):
            self.working = self.active
            return
        duals, (lows, highs) = self.duals[self.working], self.bounds[:, self.working]
        kept = self.working[(lows < duals) & (duals < highs)][: self.size // 2]
        each = (self.size - len(kept)) // 2
        worst = [_least(keys, each) for keys in (-rising, falling)]
        fresh = self.active[np.union1d(*worst)]
        self.working = np.concatenate([np.setdiff1d(fresh, kept, assume_unique=True), kept])

    def _gram(self) -> HostArray:
        """Of the working set. That of a small problem's rows is kept."""
        if len(self.working) == len(self.rows):
            if self._whole is None:
                self._whole = self.similarity.among(self.rows)
            return self._whole
        if self._whole is None:
            return self.similarity.among(self.rows[self.working])
        return self._whole[np.ix_(self.working, self.working)]

    def optimise(self, tol: float, most: int) -> int:
        working, count = self.working, len(self.working)
        gram, state = self._gram(), self.state.take(working, axis=1)
        whole = np.arange(count), np.array([0, count])
        (steps,) = optimise_pairs(gram, whole, state, tol, most, count == len(self.rows))
        if count < len(self.active):
            self._update(self.active, self.active_rows, working, state[2] - self.duals[working])
        self.state[2:, working] = state[2:]
        return int(steps)

    def _update(self, numbers: HostArray, rows: Rows, moved: HostArray, change: HostArray) -> None:
        if change.any():
            points = self.rows[moved[change != 0]]
            amounts = rows.place.put(change[None, change != 0])
            self.slopes[numbers] -= to_host(self.similarity.sums(rows, points, amounts))[:, 0]

    def rest(self, rising: HostArray, falling: HostArray) -> None:
        """Set aside the rows that cannot be in a violating pair, if they are many."""
        idle = (rising < falling.min()) & (falling > rising.max())
        if np.count_nonzero(idle) > len(idle) / 8:
            self.resting.append((self.active[idle], self.duals.copy()))
            self.active = self.active[~idle]
            self.active_rows = self.rows[self.active]
            self.working = self.working[np.isin(self.working, self.active)]

    def wake(self) -> None:
        everyone = np.arange(len(self.rows))
        for numbers, known in self.resting:
            self._update(numbers, self.rows[numbers], everyone, self.duals - known)
        self.active, self.active_rows, self.resting = everyone, self.rows, []


def _least(keys: HostArray, count: int) -> HostArray:
    """The positions of the `count` least finite keys; among equals, the first."""
    bar = np.partition(keys, count)[count]
    under = np.flatnonzero(keys < bar)
    level = np.flatnonzero((keys == bar) & (keys < np.inf))
    return np.concatenate([under, level[: count - len(under)]])


def solve_together(
    gram: HostArray,
    sets: tuple[HostArray, HostArray],
    signs: HostArray,
    costs: HostArray,
    tol: float,
    most: int,
) -> tuple[Machines, HostArray]:
    """Two or more small problems, as `solve` would; and which of them turned out too long to
    finish so. See `optimise_pairs` for the `sets`."""
    state, limit = _start(signs, costs), min(most, _STEPS_AT_ONCE)
    steps = optimise_pairs(gram, sets, state, tol, limit, True)
    return _machines(state, signs, sets[1][:-1], steps, tol), (steps == limit) & (limit < most)


def solve(
    rows: Rows, signs: HostArray, costs: HostArray, similarity: Similarity, tol: float, most: int
) -> Machines:
    """Stops when no pair violates the optimality conditions by `tol`, or after `most` steps."""
    dual, checked = _Dual(rows, signs, costs, similarity), False
    steps = rounds = taken = 0
    while True:
        rising, falling = dual.movable()
        gap = rising.max() - falling.min()
        report("Fitting the margin", int(100 * min(tol / max(gap, tol), 1) ** 0.3), 100)
        finished = gap < tol or steps >= most
        if dual.resting and (finished or (gap < 10 * tol and not checked)):
            dual.wake()
            checked = True
            continue
        if finished:
            break
        if taken == _STEPS_AT_ONCE or (rounds % 4 == 3 and len(dual.active) > dual.size):
            dual.rest(rising, falling)
            rising, falling = dual.movable()
        dual.widen(steps)
        dual.choose(rising, falling)
        whole = len(dual.working) == len(dual.active)
        limit = min(most - steps, _STEPS_AT_ONCE if whole else 10 * dual.size)
        taken = dual.optimise(tol if whole else max(tol, gap / 10), limit)
        steps, rounds = steps + max(taken, 1), rounds + 1
    return _machines(dual.state, signs, [0], np.array([steps]), tol)
