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
# Costs, in what a single iteration loses: of setting a screen up; of encoding so many cells, up to
# a limit, as the passes over more lose more; and of copying them.
_SET_UP, _CELLS_FOR_ONE, _MOST_WAIT, _COPYING = 3, 1 << 18, 4, 2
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
        k = len(course.centers)
        work = labelling_work(self._rows, k, Precision.PRODUCT)
        if not (self._possible and (k <= _FEW_CENTERS or work <= _LITTLE_WORK)):
            return None
        screening = self._screening and _USUAL_GAIN * self._exact_work(k) >= self._tier.SMALL_WORK
        if not self._sprint or (screening and self._sprint.screen.exact):
            wait = min(screening * _SET_UP + self._rows.values.size / _CELLS_FOR_ONE, _MOST_WAIT)
            if course.done < wait + _COPYING * bool(self._copied_bytes):
                return None
            self._sprint = self._prepared(k, work, screening)
            if not self._sprint:
                self._possible = False
                return None
        most = min(course.most, int(_MOST_WORK / work) + 1)
        finish: Finish = self._sprint.run(course._replace(most=most), labels())
        if not finish.kept_up:
            self._sprint, self._screening = None, False
        return finish

    def _exact_work(self, k: int) -> float:
        return len(self._rows) * k * (self._rows.columns + 4)

    def _prepared(self, k: int, work: float, screening: bool) -> Any:
        """A tier's `Sprint`, or None if these rows allow none."""
        tier, (count, columns), metric = self._tier, self._rows.values.shape, self._rows.metric
        size = count * (self._copied_bytes + columns * (2 if screening else 8) + 20)
        if 4 * size > budget(HOST) or not (screening or self._exact_work(k) <= tier.SMALL_WORK):
            return None
        rows = Rows(as_floats(self._rows.values, "X"), metric)
        screens = screens_for(rows, tier.PRODUCT_ERROR) if screening else [exact_screen(metric)]
        return tier.Sprint(screens[0], rows, self._weights, self._spans, work) if screens else None
