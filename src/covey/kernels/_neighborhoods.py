"""Lists of neighbours, end to end, and their order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, DType, HostArray, blocks, place_of
from covey._backend.sparse import repeated
from covey.kernels._prepare import round_up

_SORTED_AT_ONCE = 1024  # neighbours
type Pairs = tuple[Array, Array, Array]  # queries, points and distances


class Neighborhoods(NamedTuple):
    """The neighbours of all queries, end to end."""

    counts: Array
    indices: Array
    distances: Array


def joined(parts: Sequence[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Each field of the `parts`, end to end."""
    concat = place_of(parts[0][0]).xp.concat
    return parts[0] if len(parts) == 1 else tuple(map(concat, zip(*parts, strict=True)))


def gathered(pairs: Pairs, shape: tuple[int, int], ordered: bool = False) -> Neighborhoods:
    """From pairs among `shape` queries and points, which may be `ordered` by both already."""
    (first, second, distances), place = pairs, place_of(pairs[0])
    xp = place.xp
    if not ordered:
        # NumPy's stable sort merges the runs that are in order.
        order = xp.argsort(first * shape[1] + second, stable=place is HOST)
        first, second, distances = (xp.take(field, order) for field in pairs)
    return Neighborhoods(_counts(first, shape[0]), second, distances)


def _counts(owners: Array, queries: int) -> Array:
    place = place_of(owners)
    edges = place.xp.searchsorted(owners, place.arange(queries + 1))
    return edges[1:] - edges[:-1]


def owners_of(counts: Array) -> Array:
    """For lists of these lengths, end to end: which list each entry is in."""
    place = place_of(counts)
    starts = place.xp.cumulative_sum(counts, include_initial=True)
    return repeated(place.arange(counts.shape[0]), starts)


def without_own(found: Neighborhoods, first: int) -> Neighborhoods:
    """For queries that are the points from `first` on."""
    counts, indices, distances = found
    others = indices != (owners := owners_of(counts)) + first
    own = _counts(owners[~others], counts.shape[0])
    return Neighborhoods(counts - own, indices[others], distances[others])


def finished(found: Neighborhoods, dtype: DType, by_distance: bool) -> Neighborhoods:
    """In `dtype`. Each list may first be sorted `by_distance` in float64, and then by index."""
    (counts, indices, distances), place = found, place_of(found.counts)
    xp = place.xp
    if by_distance and place is HOST:
        order = _roughly_by_distance(counts, distances)
        indices, distances = indices[order], distances[order]
        _order_ties(counts, indices, distances)
    elif by_distance:
        order = xp.argsort(distances, stable=True)
        order = xp.take(order, xp.argsort(xp.take(owners_of(counts), order), stable=True))
        indices, distances = xp.take(indices, order), xp.take(distances, order)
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
    pairs: Pairs, shape: tuple[int, int], dtype: DType, by_distance: bool
) -> Neighborhoods:
    return finished(gathered(pairs, shape), dtype, by_distance)
