"""Each row's nearest centre.

A screen finds each row's two best scores. If the best one's upper bound lies below the other's
lower bound, the winner is certain and no exact distance is needed. Other rows go to a finer screen.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, blocks
from covey._backend.memory import Allowance, budget, rows_within_budget
from covey._backend.operations import lookup, set_rows
from covey._backend.threads import parallel_map
from covey.kernels._copies import first_copies
from covey.kernels._encoding import Screened
from covey.kernels._knn import nearest_in_matrices, neighbors
from covey.kernels._pairwise import distance_matrix
from covey.kernels._prepare import distances_to, is_narrow, round_up
from covey.kernels._problems import Problems
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Precision, Screen
from covey.kernels._unencoded import (
    FEW_CENTERS,
    few_centers_way,
    plain_way,
    unencoded_labels,
    wide_rows_way,
)

_MOST_CENTERS = 1 << 19
ARRANGING_CALLS = (2, 8)  # by then the centres have found the clusters
_MOST_COST, _MOST_FAILURES = 0.75, 4  # a share of a plain pass; and calls in a row that exceed it
_WORK_TO_PROBE, _PROBED_ROWS = 1e7, 8
_SOME_CENTERS = 128  # so few do not repay encoding the rows for a float32 screen that is used once
_TRANSPOSING = 12  # the rows into float64 panels takes as long as so many centres do
_REST_CALLS = 8  # how long a screen that decided little is left out


def assign(
    X: Any, centers: Any, *, metric: str = "euclidean", p: float = 2, w: Any = None
) -> tuple[Array, Array]:
    """The nearest of `centers` to each row of `X`, ties to the lowest index.

    Parameters
    ----------
    X : array of shape (n, d) or (batch, n, d)
        With ``metric="precomputed"``, the distances to the centres.
    centers : array of shape (k, d) or (batch, k, d)
        With ``metric="precomputed"``, None for all columns of `X`, or a list of column numbers.
    metric, p, w
        As for `pairwise_distances`.

    Returns
    -------
    distances, indices : arrays of shape (n,) or (batch, n)

    Examples
    --------
    >>> assign([[0.0], [4.0], [9.0]], [[1.0], [7.0]])
    (array([1., 3., 2.]), array([0, 0, 1]))
    """
    if centers is None and metric != "precomputed":
        raise ValueError("centers is None: pass an array with one row per centre.")
    problems = Problems(X, centers, ("X", "centers"), metric=metric, p=p, w=w)
    xp, dtype = problems.place.xp, problems.dtype

    def one(_: int, rows: Rows, points: Rows) -> tuple[Array, Array]:
        labels, distances = Assigner(rows, once=True).nearest(points)
        return round_up(distances, dtype), xp.astype(labels, xp.int64)

    def many(_: slice, matrices: Array) -> tuple[Array, ...]:
        return tuple(result[..., 0] for result in nearest_in_matrices(matrices, 1, dtype))

    distances, indices = problems.solve(one, many)
    return distances, indices


def checked_labels(values: Array, centers: Rows, check: Callable[[Array], Rows]) -> Array:
    """The labels of rows that have yet to pass `check`. Those that `unencoded_labels` settles
    would."""
    if not (found := unencoded_labels(values, centers)):
        return Assigner(check(values), once=True).labels(centers)
    labels, pending = found
    if not len(pending):
        return labels
    try:
        rows = check(values[pending])
    except ValueError:  # its message must be about all the rows
        rows = check(values)[pending]
    labels[pending] = Assigner(rows, once=True).labels(centers)
    return labels


def labelling_work(shape: tuple[int, int], k: int, precision: Precision) -> float:
    """Of a pass under a screen, in column differences. Ranking the scores counts too."""
    return shape[0] * ((k + 2) * (shape[1] * precision.value / 6 + 5) + 16)


def too_many_centers(rows: Rows, k: int) -> bool:
    """The reducer wants many rows, and all the centres encoded at once."""
    most = min(4 * len(rows), _MOST_CENTERS)
    return k > 256 and (k > most or 32 * k * rows.columns > budget(rows.place))


def _width(rows: Rows) -> int:
    """A sparse row's cell takes as much time and room as two dense ones."""
    return int(2 * rows.values.cells_per_row) + 1 if rows.sparse else rows.columns


def _blind_screens(ladder: list[Screen], rows: Rows, centers: Rows) -> list[Screen]:
    """Those that cannot tell a few rows' two nearest centres from the rows themselves."""
    table = distance_matrix(rows[:: -(-len(rows) // _PROBED_ROWS)], centers, np.float64)
    table.partition(second := min(len(centers) - 1, 1), axis=1)
    usual = float(np.sort(table[:, second])[len(table) // 2])
    return [s for s in ladder if usual and not s.resolves(usual, rows.columns, clearance=4)]


class _Pursuit:
    """When to label by a tier's `Margins`. They are made once the centres have found the clusters,
    and given up for longer and longer while they spare little."""

    def __init__(self, screened: Screened) -> None:
        self._screened = screened
        self._kind: Any = getattr(screened.tier, "Margins", None)
        self._margins: Any = None
        self._wait, self._pause, self._failures, self._reserved = 2, 2, 0, 0

    def label(self, screen: Screen, centers: Rows, workers: int, labels: Array) -> bool:
        """Returns whether it did."""
        margins, self._margins = self._margins, None  # until the call has succeeded
        if not (margins and margins.serve(screen, centers)):
            return False
        spared = margins.label(centers, workers, labels) <= _MOST_COST
        self._failures = 0 if spared else self._failures + 1
        if self._failures < _MOST_FAILURES:
            self._margins = margins
        else:
            self._wait = self._pause = 4 * self._pause
        return True

    def note(self, screen: Screen, centers: Rows, labels: Array) -> None:
        """These labels were found without it."""
        rows, self._wait = self._screened.rows, self._wait - 1
        size = self._kind and self._wait <= 0 and self._kind.bytes_for(screen, rows, len(centers))
        if size and self._screened.reserve(max(size - self._reserved, 0)):
            self._margins = self._kind(screen, rows, centers, labels)
            self._wait, self._failures, self._reserved = self._pause, 0, max(size, self._reserved)


class Assigner:
    """Labels the same rows for one set of centres after another, unless it is used only `once`."""

    def __init__(
        self, rows: Rows, allowance: Allowance | None = None, *, once: bool = False
    ) -> None:
        self.rows, self._once, self._calls = rows, once, 0
        self.screened = Screened(rows, allowance)
        self._resting: dict[Screen, int] = {}
        self._pursuit = _Pursuit(self.screened)
        self._direct: Any = None

    def nearest(self, centers: Rows) -> tuple[Array, Array]:
        """The labels, and each row's float64 distance to its centre."""
        if way := wide_rows_way(self.rows.values, centers):
            distances = np.empty(len(self.rows))
            if (labels := way(self.rows.values, centers, distances=distances)).min() >= 0:
                return labels, distances
        if found := self._directly(centers, once=True, with_distances=True):
            return found
        labels = self.labels(centers)
        return labels, distances_to(self.rows, centers, labels)

    def _directly(self, centers: Rows, once: bool, with_distances: bool) -> Any:
        """`nearest` by a tier's plain pass, if that beats setting up a screen; or else None."""
        rows, k, small = self.rows, len(centers), self.screened.tier.SMALL_WORK
        (count, columns), kind = rows.values.shape, getattr(self.screened.tier, "DirectRows", None)
        if not kind or k * columns >= small / 8 or rows.metric.precomputed:
            return None
        # Encoding the rows costs as much as a few centres do, and so does measuring them afterward.
        free = 8 * with_distances if once else -2
        if once and not (is_narrow(rows.values) and few_centers_way(rows.values, centers)):
            free += FEW_CENTERS
        if self._direct is None and self.screened.has_a_screening():
            free -= _TRANSPOSING
        if count * (k - free) * (columns + 4) > small * (1 + once * columns / 200):
            return None
        if self._direct is None and not once:
            self._direct = kind(rows, keep=self.screened.reserve(8 * count * columns))
        return (self._direct or kind(rows, keep=False)).nearest(centers)

    def labels(self, centers: Rows) -> Array:
        """int32 labels."""
        wide = self._once and wide_rows_way(self.rows.values, centers)
        if not wide and (found := self._directly(centers, self._once, with_distances=False)):
            return found[0]
        rows, place, xp, k = self.rows, self.rows.place, self.rows.xp, len(centers)
        if (too_many_centers(rows, k) and not rows.sparse) or rows.metric.precomputed:
            _, nearest = neighbors(rows, Screened(centers), 1, xp.float64, once=True)
            return xp.astype(nearest[:, 0], xp.int32)

        self._calls += 1
        quick = self._as_stored(centers)
        if quick and not len(quick[1]):
            return quick[0]
        labels, pending = quick or (place.empty(len(rows), xp.int32), None)
        row_work = k * (rows.columns + 4)
        work = 0 if self._once and k <= FEW_CENTERS else len(rows) * row_work
        ladder = self.screened.screens(0 if quick else work if self._once else 8 * work)
        if self._calls == 1 and place is HOST and work > _WORK_TO_PROBE and len(ladder) > 1:
            self._resting = dict.fromkeys(_blind_screens(ladder, rows, centers), _REST_CALLS)
            if way := self._despite_blind_screens(centers, len(ladder) - 1):
                labels = way(rows.values, centers)
                if not len(pending := np.flatnonzero(labels < 0)):
                    return labels
        shape = len(rows), _width(rows)
        for screen in ladder:
            count = len(rows) if pending is None else pending.shape[0]
            if self._resting.get(screen):
                self._resting[screen] -= 1
                continue
            small = count * row_work * 8 < self.screened.tier.SMALL_WORK
            if small and pending is not None and not screen.exact:
                continue
            share = count / len(rows)
            workers = self.screened.tier.workers(share * labelling_work(shape, k, screen.precision))
            if pending is None:
                settled = self._label_all(screen, centers, workers, labels)
            else:
                settled = self._label_some(screen, centers, workers, labels, pending)
            if settled or screen.exact:
                break
            (pending,) = xp.nonzero(labels < 0)
            if pending.shape[0] == 0:
                break
            if count == len(rows) and 2 * pending.shape[0] > count:
                distinct = np.flatnonzero(first_copies(centers) == np.arange(k))
                if len(distinct) < k:  # no screen can part a centre from its copy
                    return lookup(place.put(distinct, xp.int32), self.labels(centers[distinct]))
                self._resting[screen] = _REST_CALLS
        return labels

    def _despite_blind_screens(self, centers: Rows, screens: int) -> Callable[..., Array] | None:
        """`plain_way` for float64 rows, if no screen is left that would repay its encoding."""
        worth_trying = 1 if self._once and len(centers) <= _SOME_CENTERS else screens
        blind = len(self._resting) >= worth_trying and not is_narrow(self.rows.values)
        return plain_way(self.rows.values, centers) if blind else None

    def _as_stored(self, centers: Rows) -> tuple[Array, Array] | None:
        """`unencoded_labels`, until an encoding is repaid; or for good if that would be no use."""
        values, screened = self.rows.values, self.screened
        if self.rows.sparse:
            return unencoded_labels(values, centers)
        if not (few_centers_way(values, centers) or wide_rows_way(values, centers)):
            return None
        first, futile = screened.coarsest(), self._once or not screened.can_keep_encodings()
        if futile or (first and (self._resting.get(first) or not first.holds(centers.values))):
            return unencoded_labels(values, centers)
        return (
            None if screened.has_a_screening() else unencoded_labels(values, centers, self._calls)
        )

    def _label(self, screen: Screen, rows: Encoded, centers: Encoded, out: Array) -> bool | None:
        bounds = screen.bounds(rows, centers.error)
        return self.screened.tier.nearest(screen, rows, centers, bounds, out)

    def _label_all(self, screen: Screen, points: Rows, workers: int, labels: Array) -> bool:
        if self._pursuit.label(screen, points, workers, labels):
            return False
        centers = self.screened.tier.encode(screen, points)
        encoding = self.screened.encoding(screen, workers, keep=not self._once)
        settled = parallel_map(
            lambda span: self._label(screen, encoding[span], centers, labels[span]),
            encoding.spans,
            workers,
        )
        arranged = getattr(self.screened.tier, "arranged", None)
        if arranged and encoding.keep and self._calls in ARRANGING_CALLS:
            for span in encoding.spans:
                bounds = screen.bounds(rows := encoding[span], centers.error)
                encoding[span] = arranged(screen, rows, centers, bounds, labels[span])
        if encoding.keep:
            self._pursuit.note(screen, points, labels)
        return all(settled)

    def _label_some(
        self, screen: Screen, points: Rows, workers: int, labels: Array, pending: Array
    ) -> bool:
        rows, tier, count = self.rows, self.screened.tier, pending.shape[0]
        centers = tier.encode(screen, points)

        def label(block: slice) -> bool | None:
            out = rows.place.empty(block.stop - block.start, labels.dtype)
            settled = self._label(screen, tier.encode(screen, rows[pending[block]]), centers, out)
            set_rows(labels, pending[block], out)
            return settled

        most = min(tier.span_rows(screen, rows, 1), -(-count // workers))
        size = rows_within_budget(rows.place, 24 * _width(rows) * workers, most)
        return all(parallel_map(label, blocks(count, size), workers))
