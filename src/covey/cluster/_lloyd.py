"""Lloyd's algorithm (1982): assign each row to its nearest centre, move each centre to its mean.

It ends at a local optimum, which depends on the start. Centres are float64 throughout.
"""

from typing import NamedTuple

import numpy as np

from covey._backend.arrays import Array, count_labels, set_rows, to_host
from covey._backend.progress import report
from covey.cluster._centers import weighted_sum
from covey.kernels import Assigner, Rows, distances_to, group_means, refined_means


class Iteration(NamedTuple):
    """One assignment step: the centres it used, the SSE it reached, and how many rows it moved."""

    centers: Array
    inertia: float
    moved: int


class Solution(NamedTuple):
    centers: Array
    labels: Array
    inertia: float
    filled: int  # clusters that are not empty
    iterations: int
    history: list[Iteration]


def lloyd(
    assigner: Assigner,
    weights: Array | None,
    centers: Array,
    max_iter: int,
    least_shift: float,
    keep_history: bool,
) -> Solution:
    """Stops when no row moves, or the centres' summed squared shift is at most `least_shift`."""
    rows, xp, k = assigner.rows, assigner.rows.xp, centers.shape[0]
    labels: Array = None
    history: list[Iteration] = []
    changed, totals = rows.place.full(k, True, xp.bool), rows.place.full(k, 0.0, xp.float64)
    for iteration in range(1, max_iter + 1):
        report("Moving the centres", iteration - 1, max_iter)
        earlier, labels = labels, assigner.labels(Rows(centers, rows.metric))
        moved = len(rows)
        if earlier is not None:
            (movers,) = xp.nonzero(labels != earlier)
            ends = xp.concat([xp.take(labels, movers), xp.take(earlier, movers)])
            moved, changed = movers.shape[0], count_labels(ends, k) > 0
        if keep_history:
            history.append(Iteration(centers, _inertia(rows, centers, labels, weights), moved))
        if moved == 0:
            break

        # A cluster that kept its rows keeps its mean.
        previous = centers
        centers, new_totals = group_means(rows.values, labels, weights, centers, changed)
        totals = xp.where(changed, new_totals, totals)
        if xp.any(totals == 0):
            centers = refined_means(rows.values, labels, weights, centers)
            if _repair(rows, weights, centers, labels, totals == 0):
                continue
        if float(xp.sum((centers - previous) ** 2)) <= least_shift:
            break

    if rows.values.dtype == xp.float64:
        centers = refined_means(rows.values, labels, weights, centers)
    centers, labels, filled = _settle(assigner, weights, xp.astype(centers, rows.values.dtype))
    inertia = _inertia(rows, centers, labels, weights)
    return Solution(centers, labels, inertia, filled, iteration, history)


def _inertia(rows: Rows, centers: Array, labels: Array, weights: Array | None) -> float:
    return weighted_sum(distances_to(rows, Rows(centers, rows.metric), labels), weights)


def _settle(assigner: Assigner, weights: Array | None, centers: Array) -> tuple[Array, Array, int]:
    """Labels that match the centres as they are stored, with no cluster empty that need not be."""
    rows, xp = assigner.rows, assigner.rows.xp
    while True:
        labels = assigner.labels(Rows(centers, rows.metric))
        empty = (
            count_labels(labels if weights is None else labels[weights > 0], centers.shape[0]) == 0
        )
        if not (xp.any(empty) and _repair(rows, weights, centers, labels, empty)):
            return centers, labels, int(xp.count_nonzero(~empty))


def _repair(rows: Rows, weights: Array | None, centers: Array, labels: Array, empty: Array) -> bool:
    """Move the `empty` clusters' centres, in place, onto the rows farthest from their own centres.

    Returns False if every row already lies on its centre.
    """
    xp = rows.xp
    (vacant,) = xp.nonzero(empty)
    distances = distances_to(rows, Rows(centers, rows.metric), labels)
    distances = to_host(distances if weights is None else xp.where(weights > 0, distances, 0.0))
    considered = min(len(distances), 8 * vacant.shape[0])
    cutoff = np.partition(distances, -considered)[-considered]
    (far,) = np.nonzero((distances >= cutoff) & (distances > 0))
    # One row for each distance, so that copies of a row do not all become centres.
    _, firsts = np.unique(distances[far], return_index=True)
    chosen = far[firsts[::-1][: vacant.shape[0]]]
    if len(chosen):
        set_rows(centers, vacant[: len(chosen)], xp.astype(rows[chosen].values, centers.dtype))
    return len(chosen) > 0
