"""Lloyd's algorithm (1982): assign each row to its nearest centre, move each centre to its mean.

It ends at a local optimum, which depends on the start. Centres are float64 throughout. Under the
cosine metric they are means of unit rows, scaled to length 1 (Dhillon and Modha 2001).

An iteration is one pass over the blocks. Once few rows move, it adds up only those. A tier may take
many iterations in one call.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from covey._backend.arrays import Array, HostArray, namespace, to_host
from covey._backend.operations import at_rank, count_labels, set_rows
from covey._backend.progress import report
from covey._blocks import Block, Dataset
from covey.cluster._centers import inertia_of
from covey.kernels import (
    FEW_MOVES,
    SHRINKAGE,
    Course,
    Rows,
    distances_to,
    group_sums,
    means_from,
    origins_near,
    refined,
    sums_and_moves,
)


class Iteration(NamedTuple):
    """One assignment step: the centres it used, the SSE it reached, and how many rows it moved."""

    centers: Array
    inertia: float
    moved: int


class Solution(NamedTuple):
    centers: Array
    inertia: float
    filled: int  # clusters that are not empty
    iterations: int
    history: list[Iteration]


class _Tally(NamedTuple):
    sums: Array  # see `group_sums`
    moved: int
    inertia: float


def added(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(map(operator.add, first, second))


def lloyd(
    data: Dataset,
    centers: Array,
    max_iter: int,
    least_shift: float,
    keep_history: bool = False,
    precisely: Callable[[], float] | None = None,
) -> Solution:
    """Stops when no row moves, or the centres' summed squared shift is at most `least_shift`. That
    may be just an upper bound, until a shift comes within it and it is worked out `precisely`."""
    xp, spherical = data.place.xp, data.metric.name == "cosine"
    history: list[Iteration] = []
    assigned = origins = cast(Array, None)  # the labels are for the `assigned` centres
    sums = data.place.empty((centers.shape[0], data.columns + 1), xp.float64)
    afresh, floor, done = True, np.zeros(centers.shape[0]), 0
    while done < max_iter:
        report("Moving the centres", done, max_iter)
        origins = origins_for(data, centers, origins) if afresh else origins
        course = Course(centers, origins, sums, floor, afresh, done, max_iter - done, least_shift)
        if not keep_history and (finish := data.sprint(assigned, course)):
            centers, afresh, done = finish.centers, finish.afresh, done + finish.iterations
            step = _Tally(finish.changes, finish.moved, 0.0)
        else:
            tally = data.fold(_step, added, centers, assigned, origins, afresh, keep_history)
            step, done = _Tally(*tally), done + 1
        if keep_history:
            history.append(Iteration(centers, step.inertia, step.moved))
        assigned = centers
        if step.moved == 0:
            break

        sums = step.sums if afresh else operator.iadd(sums, step.sums)
        totals = np.array(to_host(sums[:, -1]))
        if not afresh and (totals < floor).any():
            sums, afresh = data.fold(_sums, operator.add, assigned, origins), True
            totals = np.array(to_host(sums[:, -1]))
        floor = totals / SHRINKAGE if afresh else np.maximum(floor, totals / SHRINKAGE)
        centers, shift = moved_centers(sums, origins, assigned, spherical)
        afresh = FEW_MOVES * step.moved > len(data)
        if not (totals > 0).all():
            centers = _refined(data, assigned, centers)
            if (repaired := _repaired(data, assigned, centers, sums[:, -1] <= 0)) is not None:
                centers, afresh = repaired, True
                continue
        if precisely and shift <= least_shift:
            least_shift, precisely = precisely(), None
        if shift <= least_shift:
            break

    centers = centers if data.narrow else _refined(data, assigned, centers)
    return Solution(*settle(data, xp.astype(centers, data.dtype)), done, history)


def origins_for(data: Dataset, centers: Array, earlier: Array | None = None) -> Array:
    if data.sparse or data.metric.name == "cosine":
        return data.place.xp.zeros_like(centers) if earlier is None else earlier
    return origins_near(centers)


def moved_centers(
    sums: Array, origins: Array, previous: Array, spherical: bool
) -> tuple[Array, float]:
    centers, shift = means_from(sums, origins, previous)
    if spherical:
        centers = on_sphere(centers)
        gaps = centers - previous
        shift = float(namespace(gaps).sum(namespace(gaps).vecdot(gaps, gaps)))
    return centers, shift


def on_sphere(centers: Array) -> Array:
    xp = namespace(centers)
    lengths = xp.sqrt(xp.sum(centers * centers, axis=1, keepdims=True))
    return centers / xp.where(lengths > 0, lengths, 1.0)


def pulls(rows: Rows, weights: Array | None) -> Array | None:
    """Each row's weight in a mean. Under cosine it makes a unit row, and a zero row has none."""
    if rows.metric.name != "cosine":
        return weights
    _, factors = rows.embedding()
    return factors if weights is None else factors * weights


def _step(
    block: Block, centers: Array, assigned: Array, origins: Array, afresh: bool, measure: bool
) -> _Tally:
    earlier = None if assigned is None else block.labels(assigned)
    labels, rows = block.new_labels(centers), block.rows
    weights = pulls(rows, block.weights)
    sums, moved = sums_and_moves(rows, labels, weights, origins, earlier, afresh)
    return _Tally(sums, moved, inertia_of(block, centers) if measure else 0.0)


def _sums(block: Block, assigned: Array, origins: Array) -> Array:
    return group_sums(block.rows, block.labels(assigned), pulls(block.rows, block.weights), origins)


def _refined(data: Dataset, assigned: Array, centers: Array) -> Array:
    if data.metric.name == "cosine":
        return centers
    return refined(centers, data.fold(_sums, operator.add, assigned, centers))


def _outcome(block: Block, centers: Array) -> tuple[Array, float]:
    labels, weights = block.labels(centers), pulls(block.rows, block.weights)
    sizes = count_labels(labels if weights is None else labels[weights > 0], centers.shape[0])
    return sizes, inertia_of(block, centers)


def settle(data: Dataset, centers: Array, repair: bool = True) -> tuple[Array, float, int]:
    """The centres with no cluster empty that need not be; their inertia; and how many have rows."""
    xp, least = data.place.xp, np.inf
    while True:
        sizes, inertia = data.fold(_outcome, added, centers)
        repaired = None
        if repair and inertia < least and xp.any(sizes == 0):
            repaired, least = _repaired(data, centers, centers, sizes == 0), inertia
        if repaired is None:
            return centers, inertia, int(xp.count_nonzero(sizes))
        centers = repaired


def _repaired(data: Dataset, assigned: Array, centers: Array, empty: Array) -> Array | None:
    """With the `empty` clusters' centres on the rows that are farthest from their own. None if
    every row already lies on its centre."""
    xp, (vacant,) = data.place.xp, data.place.xp.nonzero(empty)
    count = vacant.shape[0]
    distances, rows = data.fold(_far_rows, _both, assigned, centers, count)
    _, rows = _farthest(distances, rows, count)
    if len(rows) == 0:
        return None
    chosen, centers = data.take(rows).float64(), xp.asarray(centers, copy=True)
    chosen = on_sphere(chosen) if data.metric.name == "cosine" else chosen
    set_rows(centers, vacant[: len(rows)], xp.astype(chosen, centers.dtype))
    return centers


def _far_rows(
    block: Block, assigned: Array, centers: Array, count: int
) -> tuple[HostArray, HostArray]:
    xp, weights = block.place.xp, pulls(block.rows, block.weights)
    distances = distances_to(block.rows, block.points(centers), block.labels(assigned))
    distances = distances if weights is None else xp.where(weights > 0, distances, 0.0)
    # Under cosine, a row is within rounding of its own unit form, however that is stored.
    least, found = 1e-13 * (block.metric.name == "cosine"), None
    high = at_rank(distances, max(0, len(block) - 8 * count))
    for cut in (high, least):  # all of them only if copies lead
        (far,) = xp.nonzero((distances >= cut) & (distances > least))
        found = _farthest(to_host(xp.take(distances, far)), to_host(far) + block.start, count)
        if len(found[0]) == count:
            break
    assert found is not None
    return found


def _farthest(distances: HostArray, rows: HostArray, count: int) -> tuple[HostArray, HostArray]:
    """One row for each distance, so that copies of a row do not all become centres."""
    firsts = np.unique(distances, return_index=True)[1][::-1][:count]
    return distances[firsts], rows[firsts]


def _both(earlier: tuple[HostArray, ...], later: tuple[HostArray, ...]) -> tuple[HostArray, ...]:
    return tuple(map(np.concatenate, zip(earlier, later, strict=True)))
