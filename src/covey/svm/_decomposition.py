"""The dual of a two-class support vector machine, a working set at a time (Joachims 1999).

Each round takes the rows that most violate the optimality conditions, optimises their duals on the
host, and brings all slopes up to date from tiles of similarities. No matrix over all rows is kept.
Rows that have long sat at a bound are set aside, and checked again at the end.

A dual is signed by its row's class, and its slope is that sign less the decision value.
"""

from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HOST, HostArray, to_host
from covey._backend.progress import report
from covey.kernels import Rows, optimise_pairs
from covey.svm._similarity import Similarity

_HOST_SET, _DEVICE_SET = 512, 1024
FEW_ROWS = _HOST_SET  # so few are always one working set
_SPARE_WORK = 100_000  # steps times rows
_WHOLE = 1200  # rows whose matrix is small enough to keep
_WHOLE_IF_LONG, _LONG_ROW = 2400, 100  # or so many, if their similarities are dear


class Machine(NamedTuple):
    duals: HostArray
    intercept: float
    objective: float
    steps: int
    converged: bool


class _Dual:
    def __init__(
        self,
        rows: Rows,
        signs: HostArray,
        costs: HostArray,
        similarity: Similarity,
        gram: HostArray | None,
    ) -> None:
        self.rows, self.similarity, self.gram = rows, similarity, gram
        self.bounds = np.array([np.minimum(signs * costs, 0), np.maximum(signs * costs, 0)])
        self.duals, self.slopes = np.zeros(len(rows)), signs.copy()
        self.size = _HOST_SET if rows.place is HOST else _DEVICE_SET
        self.active, self.active_rows = np.arange(len(rows)), rows
        self.working = self.active[:0]
        self.resting: list[tuple[HostArray, HostArray]] = []  # rows, and the duals that they know

    def movable(self) -> tuple[HostArray, HostArray]:
        """The active rows' slopes where the dual can rise, and where it can fall."""
        duals, slopes, (lows, highs) = self.duals, self.slopes, self.bounds
        if self.resting:
            duals, slopes, lows, highs = (v[self.active] for v in (duals, slopes, lows, highs))
        return np.where(duals < highs, slopes, -np.inf), np.where(duals > lows, slopes, np.inf)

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

    def optimise(self, tol: float, most: int) -> int:
        working, gram = self.working, self.gram
        if gram is None:
            gram = self.similarity.among(self.rows[working])
        before, duals = self.duals[working], self.duals[working]
        bounds, slopes = self.bounds.take(working, axis=1), self.slopes[working]
        steps = optimise_pairs(gram, bounds, duals, slopes, tol, most)
        if len(working) == len(self.rows):  # a small problem is finished off at next to no cost
            spare = min(most - steps, _SPARE_WORK // len(working))
            before_polish = duals.copy(), slopes.copy()
            if optimise_pairs(gram, bounds, duals, slopes, tol * 1e-9, spare) == spare:
                duals, slopes = before_polish  # halfway, it may be outside `tol` again
        self.duals[working] = duals
        if len(working) < len(self.active):
            self._update(self.active, self.active_rows, working, duals - before)
        self.slopes[working] = slopes
        return steps

    def _update(self, numbers: HostArray, rows: Rows, moved: HostArray, change: HostArray) -> None:
        if change.any():
            points = self.rows[moved[change != 0]]
            amounts = rows.place.put(change[None, change != 0])
            self.slopes[numbers] -= to_host(self.similarity.sums(rows, points, amounts))[:, 0]

    def rest(self, rising: HostArray, falling: HostArray) -> None:
        """Set aside the rows that cannot be in a violating pair, if they are many."""
        idle = (rising < falling.min()) & (falling > rising.max())
        if np.count_nonzero(idle) > len(idle) / 8 and len(idle) > self.size:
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


def solve(
    rows: Rows,
    signs: HostArray,
    costs: HostArray,
    similarity: Similarity,
    tol: float,
    most: int,
    gram: HostArray | None = None,
) -> Machine:
    """Stops when no pair violates the optimality conditions by `tol`, or after `most` steps. For up
    to `FEW_ROWS`, the caller may know the `gram` matrix."""
    dual, steps, rounds, checked = _Dual(rows, signs, costs, similarity, gram), 0, 0, False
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
        if rounds % 4 == 3:
            dual.rest(rising, falling)
            rising, falling = dual.movable()
        dual.choose(rising, falling)
        whole = len(dual.working) == len(dual.active)
        limit = min(most - steps, 200_000 if whole else 10 * dual.size)
        taken = dual.optimise(tol if whole else max(tol, gap / 10), limit)
        steps, rounds = steps + max(taken, 1), rounds + 1
    free = (rising > -np.inf) & (falling < np.inf)
    inner = dual.slopes[free]
    intercept = inner.sum() / len(inner) if len(inner) else (rising.max() + falling.min()) / 2
    objective = (dual.duals * (signs + dual.slopes)).sum() / 2
    return Machine(dual.duals, float(intercept), float(objective), steps, bool(gap < tol))
