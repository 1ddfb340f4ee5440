"""Taking many of Lloyd's iterations in one call, where the calls would cost as much as the work.

A tier's `Sprint` takes only *ordinary* iterations: those that add up the few rows that moved, and
after which the caller would simply go on. Of the first that is not, it hands back the labels and
sums for the caller to judge. It runs the kernels that single iterations do, and adds in the same
order, so it changes no bit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from covey._backend.arrays import HOST, HostArray
from covey._backend.memory import budget
from covey._backend.validation import as_floats
from covey.kernels._assign import labelling_work
from covey.kernels._means import MOVED_CELLS
from covey.kernels._metric import Metric
from covey.kernels._rows import Rows
from covey.kernels._screens import Precision, exact_screen, screens_for
from covey.kernels._tiers import tier_at

# With more centres than this, and more work than that, the calls matter little.
_FEW_CENTERS, _LITTLE_WORK = 32, 4e7
_MOST_WORK = 1e10  # in one call, as Ctrl-C waits for it
_CELLS_FOR_A_CALL = 1 << 18  # encoding so many takes the time that a single iteration loses
# In such iterations: the wait for more cells, whose own passes then lose as much; and for a screen.
_MOST_WAIT, _SET_UP = 3, 3
_USUAL_GAIN = 4  # what a product saves in a run, in passes by the definition


class Course(NamedTuple):
    """Where a run has got to, and where it must stop. `sums` and `floor` are updated in place."""

    centers: HostArray
    origins: HostArray
    sums: HostArray
    floor: HostArray  # the least weight that each cluster may shrink to
    done: int
    most: int  # further iterations
    least_shift: float


class Finish(NamedTuple):
    """How many iterations were taken, and what the last of them found."""

    iterations: int
    centers: HostArray
    labels: HostArray
    changes: HostArray  # to the sums
    moved: int
    kept_up: bool  # whether the screen left few rows to measure


class Sprinter:
    """For a table on the host, whose blocks are `spans`. A row may have to be copied, into so many
    `copied_bytes`."""

    def __init__(
        self,
        values: HostArray,
        metric: Metric,
        weights: HostArray | None,
        spans: list[slice],
        copied_bytes: int,
    ) -> None:
        self._rows, self._weights, self._spans = Rows(values, metric), weights, spans
        self._tier: Any = tier_at(HOST)
        self._possible = hasattr(self._tier, "Sprint") and metric.name == "sqeuclidean"
        self._possible &= spans[0].stop * metric.columns <= MOVED_CELLS
        self._copied_bytes, self._screening = copied_bytes, True
        self._sprint: Any = None

    def run(self, course: Course, labels: Callable[[], HostArray]) -> Finish | None:
        """None if it would not pay, or not yet. The `labels` are those of the last iteration."""
        rows, k = self._rows, len(course.centers)
        work = labelling_work(rows, k, Precision.PRODUCT)
        wait = (
            min(rows.values.size / _CELLS_FOR_A_CALL, _MOST_WAIT) + self._screens_pay(k) * _SET_UP
        )
        wait *= 1 + bool(self._copied_bytes)
        suits = self._possible and (k <= _FEW_CENTERS or work <= _LITTLE_WORK)
        if not suits or not (self._sprint or (course.done >= wait and self._prepare(k, work))):
            return None
        most = min(course.most, int(_MOST_WORK / work) + 1)
        finish: Finish = self._sprint.run(course._replace(most=most), labels())
        if not finish.kept_up:
            self._sprint, self._screening = None, False
        return finish

    def _exact_work(self, k: int) -> float:
        return len(self._rows) * k * (self._rows.columns + 4)

    def _screens_pay(self, k: int) -> bool:
        return self._screening and _USUAL_GAIN * self._exact_work(k) >= self._tier.SMALL_WORK

    def _prepare(self, k: int, work: float) -> bool:
        tier, (count, columns) = self._tier, self._rows.values.shape
        screening, exact_work = self._screens_pay(k), self._exact_work(k)
        size = count * (self._copied_bytes + columns * (2 if screening else 8) + 20)
        self._possible = 4 * size <= budget(HOST) and (screening or exact_work <= tier.SMALL_WORK)
        if not self._possible:
            return False
        rows = Rows(as_floats(self._rows.values, "X"), self._rows.metric)
        screens = (
            screens_for(rows, tier.PRODUCT_ERROR) if screening else [exact_screen(rows.metric)]
        )
        self._screening = screening and bool(screens)
        if screens:
            threads = tier.workers(8 * work)  # they need not be woken for each iteration
            self._sprint = tier.Sprint(screens[0], rows, self._weights, self._spans, threads)
        return bool(screens)
