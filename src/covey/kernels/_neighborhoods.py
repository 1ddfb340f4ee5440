"""Lists of neighbours, end to end, and their order."""

from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, DType, HostArray, blocks, place_of
from covey.kernels._prepare import round_up

_SORTED_AT_ONCE = 1024  # neighbours
type Pairs = tuple[Array, Array, Array]  # queries, points and distances


class Neighborhoods(NamedTuple):
    """The neighbours of all queries, end to end."""

    counts: Array
    indices: Array
    distances: Array


def without_own(found: Neighborhoods) -> Neighborhoods:
    counts, indices, distances = found
    others = indices != (queries := np.arange(len(counts)).repeat(counts))
    counts = counts - np.bincount(queries[~others], minlength=len(counts))
    return Neighborhoods(counts, indices[others], distances[others])


def by_distance_on_host(found: Neighborhoods, dtype: DType) -> Neighborhoods:
    """Each list by its float64 distances, and then by index."""
    counts, indices, distances = found
    order = _roughly_by_distance(counts, distances)
    indices, distances = indices[order], distances[order]
    _order_ties(counts, indices, distances)
    return Neighborhoods(counts, indices, round_up(distances, dtype))


def _roughly_by_distance(counts: HostArray, distances: HostArray) -> HostArray:
    """Within each list. NumPy's unstable sort is several times as fast as the other."""
    order, starts = np.empty(len(distances), np.int64), np.append(0, counts.cumsum())
    together = max(1, _SORTED_AT_ONCE * len(counts) // (len(order) + len(counts)))
    for lists in blocks(len(counts), together):
        own = slice(starts[lists.start], starts[lists.stop])
        part = distances[own].argsort()
        if together > 1:  # a stable sort of 16 bits only counts
            owners = np.arange(len(counts[lists]), dtype=np.uint16).repeat(counts[lists])
            part = part[owners[part].argsort(stable=True)]
        order[own] = part + own.start
    return order


def _order_ties(counts: HostArray, indices: HostArray, distances: HostArray) -> None:
    tied = np.zeros(len(indices), bool)  # with the one before
    tied[1:] = distances[1:] == distances[:-1]
    tied[(counts.cumsum() - counts)[counts > 0]] = False
    (among,) = np.nonzero(tied | np.roll(tied, -1))
    span = int(indices.max(initial=0)) + 1
    indices[among] = np.sort((~tied[among]).cumsum() * span + indices[among]) % span


def in_order(
    pairs: Pairs, shape: tuple[int, int], dtype: DType, by_distance: bool, ordered: bool = False
) -> Neighborhoods:
    """From pairs among `shape` queries and points, which may be `ordered` by both already."""
    (first, second, distances), place = pairs, place_of(pairs[0])
    xp = place.xp
    if not ordered:
        # NumPy's stable sort merges the runs that are in order.
        order = xp.argsort(first * shape[1] + second, stable=place is HOST)
        first, second, distances = (xp.take(field, order) for field in pairs)
    edges = xp.searchsorted(first, place.arange(shape[0] + 1))
    counts = edges[1:] - edges[:-1]
    if by_distance and place is HOST:
        return by_distance_on_host(Neighborhoods(counts, second, distances), dtype)
    if by_distance:
        order = xp.argsort(distances, stable=True)
        order = xp.take(order, xp.argsort(xp.take(first, order), stable=True))
        second, distances = xp.take(second, order), xp.take(distances, order)
    return Neighborhoods(counts, second, round_up(distances, dtype))
