"""Taking many of Lloyd's iterations in one call, where the calls would cost as much as the work.

A tier's `Sprint` takes only *ordinary* iterations: those after which the caller would simply go on.
On a large table on the host they must also add up just the few rows that moved. Of the first that
is not ordinary, it hands back the labels and sums for the caller to judge. It runs the kernels that
single iterations do, and adds in the same order, so it changes no bit.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from covey._backend.arrays import HOST, Array, HostArray
from covey._backend.memory import budget
from covey.kernels._assign import Assigner, labelling_work, too_many_centers
from covey.kernels._encoding import Screened
from covey.kernels._means import FRESH_CELLS, MOVED_CELLS, sums_and_moves
from covey.kernels._metric import Metric
from covey.kernels._rows import Rows
from covey.kernels._screens import Precision
from covey.kernels._tiers import tier_at

# With more centres than this, and more work than that, margins save more than the calls lose.
SPRINT_CENTERS, _LITTLE_WORK = 80, 4e7
_MOST_WORK = 1e10  # in one call, as Ctrl-C waits for it
# Costs, in what a single iteration loses: of setting a screen up; of encoding so many cells, up to
# a limit, as the passes over more lose more; and of copying them.
_SET_UP, _CELLS_FOR_ONE, _MOST_WAIT, _COPYING = 3, 1 << 18, 4, 2
_CELLS_OF_A_CALL = 8e6  # measuring so many takes as long as what a single iteration loses
_USUAL_GAIN, _MOST_GAIN = 4, 16  # what a product saves, in passes by the definition


class Course(NamedTuple):
    """Where a run has got to, and where it must stop. All arrays but the `centers` are updated in
    place."""

    centers: Array
    origins: Array
    sums: Array
    floor: HostArray  # the least weight that each cluster may shrink to
    afresh: bool  # whether the next iteration adds up all rows
    done: int
    most: int  # further iterations
    least_shift: float


class Finish(NamedTuple):
    """How many iterations were taken, and what the last of them found."""

    iterations: int
    centers: Array
    labels: Array
    afresh: bool
    changes: Array  # to the sums; or if `afresh`, the sums
    moved: int
    kept_up: bool  # whether the screen left few rows to measure


class Table(NamedTuple):
    """The rows and their labels, each fetched only if a sprint is taken."""

    screened: Callable[[], Screened]
    at_hand: bool  # whether fetching the rows costs nothing
    copied_bytes: int  # of a row, if it does
    labels: Callable[[], HostArray]  # of the last iteration, or -1


class Sprinter:
    """For a table on the host, whose blocks are `spans`."""

    def __init__(
        self, shape: tuple[int, int], metric: Metric, weights: HostArray | None, spans: list[slice]
    ) -> None:
        self._shape, self._weights, self._spans = shape, weights, spans
        self._tier: Any = tier_at(HOST)
        self._possible = hasattr(self._tier, "Sprint") and metric.name == "sqeuclidean"
        self._possible &= spans[0].stop * metric.columns <= MOVED_CELLS
        self._fresh_too = spans[0].stop * metric.columns <= FRESH_CELLS
        self._screening, self._iterations = True, 0
        self._sprint: Any = None

    def run(self, course: Course, table: Table) -> Finish | None:
        """None if it would not pay, or not yet."""
        if course.afresh and not self._fresh_too:
            return None
        k, (count, columns) = len(course.centers), self._shape
        work = labelling_work(self._shape, k, Precision.PRODUCT)
        if not (self._possible and (k <= SPRINT_CENTERS or work <= _LITTLE_WORK)):
            return None
        exact_work, small = count * k * (columns + 4), self._tier.SMALL_WORK
        encoded = table.at_hand and table.screened().has_a_screening()
        # The more iterations there have been, over all starts, the more are likely to come.
        gain = min(max(self._iterations, _USUAL_GAIN), _MOST_GAIN)
        screening = self._screening and (encoded or gain * exact_work >= small)
        if not self._sprint or (screening and self._sprint.screen.exact):
            wait = min(screening * _SET_UP + count * columns // _CELLS_FOR_ONE, _MOST_WAIT)
            if not encoded and course.done < wait + _COPYING * bool(table.copied_bytes):
                return None
            size = count * (table.copied_bytes + columns * (2 if screening else 8) + 20)
            fits = 4 * size <= budget(HOST) and (screening or exact_work <= _CELLS_OF_A_CALL)
            # If the definition cannot take over, the alternative is single iterations.
            spare = _CELLS_OF_A_CALL * (exact_work > _CELLS_OF_A_CALL)
            self._sprint = fits and self._prepared(table.screened(), work, screening, spare)
            if not self._sprint:
                self._possible = False
                return None
        most = min(course.most, int(_MOST_WORK / work) + 1)
        finish: Finish = self._sprint.run(
            course._replace(most=most), table.labels(), self._fresh_too
        )
        self._iterations += finish.iterations
        if not finish.kept_up:
            self._sprint, self._screening = None, False
        return finish

    def _prepared(self, screened: Screened, work: float, screening: bool, spare: float) -> Any:
        """A tier's `Sprint`, or None if these rows allow none."""
        screen = screened.screens(math.inf if screening else -1)[0]
        encoded = None if screening and screen.exact else screened.in_one_piece(screen)
        return encoded and self._tier.Sprint(
            screen, encoded, self._weights, self._spans, work, spare
        )


class DeviceSprinter:
    """For rows that stay on a device in one block. There the calls nearly always cost the more."""

    def __init__(self, assigner: Assigner, weights: Array | None) -> None:
        self._assigner, self._weights = assigner, weights
        self._sprint: Any = None
        self._wait, self._pause = 0, 1  # iterations to leave to finer screens; and the next time

    def run(self, course: Course, labels: Callable[[], Array]) -> Finish | None:
        """None if no screen serves. `labels` gives a copy of the last iteration's, or -1."""
        screened, rows = self._assigner.screened, self._assigner.rows
        kind = getattr(screened.tier, "Sprint", None)
        self._wait -= 1
        if not kind or rows.metric.name != "sqeuclidean" or self._wait >= 0:
            return None
        screen = screened.screens(math.inf)[0]
        if screen.exact or too_many_centers(rows, course.centers.shape[0]):
            return None
        encoding = screened.encoding(screen)
        if not encoding.keep or len(encoding.spans) > 1:
            return None
        earlier = labels()
        self._sprint = self._sprint or kind(screen, encoding, self._weights)
        finish: Finish = self._sprint.run(course, earlier)
        if not finish.kept_up:
            self._wait, self._pause = self._pause - 1, 4 * self._pause
        if finish.labels is not None:
            return finish
        found = self._assigner.labels(Rows(finish.centers, rows.metric))
        adding = self._weights, course.origins, earlier, finish.afresh
        changes, moved = sums_and_moves(rows, found, *adding)
        return finish._replace(labels=found, changes=changes, moved=moved)
