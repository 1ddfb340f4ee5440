"""The few operations that the array API lacks: scattering, and working group by group."""

from collections.abc import Callable
from typing import Any

import numpy as np

from covey._backend.arrays import (
    HOST,
    Array,
    HostArray,
    Place,
    blocks,
    namespace,
    place_of,
    to_host,
)
from covey._backend.threads import parallel_map, thread_count

_LONG_ROW = 4096
_UNCACHED_BYTES, _LOOKUPS_A_THREAD = 1 << 20, 1 << 16


def set_rows(array: Array, rows: Array, values: Array) -> None:
    """``array[rows] = values`` for distinct `rows`."""
    place = place_of(array)
    if place is HOST and array.ndim == 2 and len(rows) > 256 and array.flags.c_contiguous:
        # As one record, a short row is copied several times as fast.
        record = np.dtype((np.void, array.shape[1] * array.itemsize))
        array.view(record)[:, 0][rows] = np.ascontiguousarray(values, array.dtype).view(record)[
            :, 0
        ]
    elif place.scatters:
        array[rows] = values
    elif rows.shape[0]:
        xp, everyone = place.xp, place.arange(array.shape[0])
        order = xp.argsort(rows)
        rows = xp.take(rows, order)
        slot = xp.minimum(xp.searchsorted(rows, everyone), rows.shape[0] - 1)
        array[xp.take(rows, slot) == everyone] = xp.take(values, order, axis=0)


def group_minima(groups: Array, values: Array, count: int) -> Array:
    """The least of the float64 `values` in each of `count` groups; infinity for an empty one."""
    place = place_of(values)
    xp, least = place.xp, place.full(count, np.inf, values.dtype)
    if place is HOST:
        np.minimum.at(least, groups, values)
    elif place.scatters:
        return _minima_by_bits(least, groups, values)
    elif values.shape[0]:
        order = xp.argsort(values)
        order = xp.take(order, xp.argsort(xp.take(groups, order), stable=True))
        sizes = count_labels(groups, count)
        starts = xp.cumulative_sum(sizes) - sizes
        least[sizes > 0] = xp.take(values, xp.take(order, starts[sizes > 0]))
    return least


def _minima_by_bits(least: Array, groups: Array, values: Array) -> Array:
    """CuPy's ``minimum.at`` rounds float64 to float32, so it gets integers of the same order."""
    xp, sign = namespace(values), -(1 << 63)
    bits = ((floats + 0.0).view(xp.int64) for floats in (least, values))
    lowest, keys = ((own ^ (own >> 63 | sign)).view(xp.uint64) for own in bits)
    xp.minimum.at(lowest, groups, keys)
    lowest = lowest.view(xp.int64)
    return (lowest ^ (~lowest >> 63 | sign)).view(xp.float64)


def number_by_appearance(firsts: Array, counted: Array | None = None) -> Array:
    """Labels 0, 1, ... in order of appearance, from the first row of each row's group.

    A group whose first row is not `counted` gets -1.
    """
    place = place_of(firsts)
    xp, leads = place.xp, firsts == place.arange(firsts.shape[0])
    if counted is not None:
        leads &= counted
    numbers = xp.cumulative_sum(xp.astype(leads, xp.int64)) - 1
    return lookup(xp.where(leads, numbers, -1), firsts)


def sample_median(values: Array) -> HostArray:
    """The median along the first axis of about 64 evenly spaced rows: a typical value, which an
    outlier cannot move as it would a mean."""
    count = values.shape[0]
    sample = np.sort(to_host(values[0 : count : max(1, count // 64), ...]), axis=0)
    return np.asarray(sample[len(sample) // 2])


def at_rank(values: Array, rank: int) -> Array:
    """``sort(values)[rank]``, left where it is."""
    xp = namespace(values)
    return (np.partition(values, rank) if xp is np else xp.sort(values))[rank]


def ordered_sum(values: Array) -> Array:
    """Sum over the first axis, in an order that depends on that axis's length alone.

    A library's own ``sum`` picks its order from the whole shape, and so from the memory budget.
    """
    xp = namespace(values)
    while (count := values.shape[0]) > 1:
        half = count // 2
        folded = values[:half, ...] + values[half : 2 * half, ...]
        values = xp.concat([folded, values[-1:, ...]]) if count % 2 else folded
    return values[0, ...]


def row_sums(values: Array) -> Array:
    """`ordered_sum` over the second axis, so that a row's is the same in any block of rows."""
    xp = namespace(values)
    across = xp.moveaxis(values, 1, 0)
    if values.ndim == 2:  # the flat copy lays each addend out in one piece
        across = xp.reshape(xp.reshape(across, (-1,)), across.shape)
    return ordered_sum(across)


def row_means(values: Array) -> Array:
    return row_sums(values) / values.shape[1]


def rough_order(values: HostArray) -> tuple[HostArray, HostArray]:
    """Floats sorted along their last axis by their leading bits and then by position: the
    positions, and those bits. A sort of integers is far quicker than argsort, above all among ties.
    """
    count = values.shape[-1]
    low_bits = (1 << count.bit_length()) - 1
    packed = np.add(values, 0.0, dtype=np.float64).view(np.int64)
    packed ^= (packed >> 63) & np.iinfo(np.int64).max  # negative floats' bits run backwards
    packed &= ~low_bits
    packed |= np.arange(count)
    packed.sort()
    return packed & low_bits, packed & ~low_bits


def sort_each_row(table: Array) -> tuple[Array, Array]:
    """The rows of a table of floats without NaN in ascending order, and the cells' old columns."""
    place, (m, n) = place_of(table), table.shape
    xp = place.xp
    order = (
        _rough_order_of_rows(table) if place is HOST else xp.argsort(table, axis=1, stable=False)
    )
    ordered = lookup(xp.reshape(table, (-1,)), order + n * place.arange(m)[:, None])
    if place is HOST:
        for row in np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=1)):
            finer = ordered[row].argsort(stable=True)  # quick, as the row is all but sorted
            ordered[row], order[row] = ordered[row, finer], order[row, finer]
    return ordered, order


def _rough_order_of_rows(table: HostArray) -> HostArray:
    """As `rough_order`. Where long rows are often 0, only their other cells are sorted, and those
    only if they differ."""
    if table.shape[1] < _LONG_ROW or 4 * np.count_nonzero(table[:, ::64]) > 3 * table[:, ::64].size:
        return rough_order(table)[0]
    order = np.empty(table.shape, np.int64)
    for number, row in enumerate(table):
        others, negative = np.flatnonzero(row != 0), np.count_nonzero(row < 0)
        if ((cells := row[others]) != cells[:1]).any():
            others = others[rough_order(cells)[0]]
        parts = others[:negative], np.flatnonzero(row == 0), others[negative:]
        order[number] = np.concatenate(parts)
    return order


def in_runs(values: HostArray) -> HostArray:
    """Which values equal a neighbour."""
    shared, equal = np.zeros(len(values), bool), values[1:] == values[:-1]
    shared[1:] = equal
    shared[:-1] |= equal
    return shared


def sums_so_far(values: Array) -> Array:
    """Cumulative sums along the first axis, from an initial 0."""
    xp = namespace(values)
    if values.ndim == 1 and xp is not np:  # CuPy's scan of a flat array adds in a varying order
        return sums_so_far(values[:, None])[:, 0]
    return xp.cumulative_sum(values, axis=0, include_initial=True)


def list_sums(values: Array, starts: Array, lists: Array) -> Array:
    """For lists laid end to end, with the list that each value is in: the sum of each. Values add
    up in pairs within their own list, so the order is fixed, and other lists cost it no digits."""
    place = place_of(values)
    xp, sizes, step = place.xp, starts[1:] - starts[:-1], 1
    sums = xp.concat([values, place.full(1, 0, values.dtype)])
    longest = int(xp.max(sizes)) if values.shape[0] else 0
    following = xp.take(starts, lists + 1) - place.arange(1, values.shape[0] + 1)
    while step < longest:
        sums[: -step - 1] += xp.where(following[:-step] >= step, sums[step:-1], 0.0)
        step *= 2
    return xp.where(sizes > 0, xp.take(sums, starts[:-1]), 0.0)


def running_sums(values: Array) -> Callable[[Array, Array], Array]:
    """A function that gives the sum of ``values[start:stop]`` for arrays of starts and stops.

    The rounding errors of the cumulative sum are summed too, so that small values keep their digits
    after large ones.
    """
    rough = sums_so_far(values)
    fine = sums_so_far(values - (rough[1:, ...] - rough[:-1, ...]))

    def between(starts: Array, stops: Array) -> Array:
        large, small = (lookup(sums, stops) - lookup(sums, starts) for sums in (rough, fine))
        return large + small

    return between


def spans(starts: HostArray, chosen: HostArray) -> tuple[HostArray, HostArray]:
    """For lists laid end to end: the positions in the `chosen` lists, and their new starts."""
    sizes = starts[chosen + 1] - starts[chosen]
    new_starts = np.concatenate([[0], np.cumsum(sizes)])
    return np.arange(new_starts[-1]) + np.repeat(
        starts[chosen] - new_starts[:-1], sizes
    ), new_starts


def owners(starts: HostArray) -> HostArray:
    """For lists laid end to end: the list that each position is in."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def as_bits(mask: HostArray) -> int:
    """An integer whose bit i is ``mask[i]``."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def count_labels(labels: Array, count: int, weights: Array | None = None) -> Array:
    """How often each of ``0 .. count - 1`` occurs, or the sum of its float64 `weights`."""
    place = place_of(labels)
    if place is HOST:
        return np.bincount(labels, weights, count)
    xp = place.xp
    if place.is_cuda and weights is None and labels.shape[0] and count:
        return xp.bincount(labels, minlength=count)[:count]
    ordered = xp.sort(xp.astype(labels, xp.int64))
    edges = xp.searchsorted(ordered, place.arange(count + 1))
    if weights is None:
        return edges[1:] - edges[:-1]
    return list_sums(xp.take(weights, xp.argsort(labels, stable=True)), edges, ordered)


def lookup(table: Array, indices: Array) -> Array:
    """``table[indices]`` along the first axis, for `indices` of any shape."""
    xp = (place := place_of(table)).xp
    if xp is np and table.nbytes >= _UNCACHED_BYTES and np.size(indices) >= 2 * _LOOKUPS_A_THREAD:
        return _looked_up_on_threads(table, indices)
    if xp is np or place.is_cuda:
        return table.take(indices, axis=0)
    flat = xp.take(table, xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(flat, (*indices.shape, *table.shape[1:]))


def _looked_up_on_threads(table: HostArray, indices: HostArray) -> HostArray:
    """Each lookup waits for memory, so threads gain even where one copy would fill the bus."""
    table, wanted = np.ascontiguousarray(table), np.ravel(indices)
    out = np.empty((len(wanted), *table.shape[1:]), table.dtype)

    def fill(part: slice) -> None:
        table.take(wanted[part], 0, out[part], "wrap")  # "raise" would fill a copy first

    parallel_map(fill, blocks(len(wanted), _LOOKUPS_A_THREAD), thread_count())
    return out.reshape(*np.shape(indices), *table.shape[1:])


def add_per_row(table: Array, columns: Array, amounts: Array) -> Array:
    """Add ``amounts[i]`` to ``table[i, columns[i]]`` in place. Returns those cells' new values."""
    place = place_of(table)
    rows = place.arange(table.shape[0])
    updated = table[rows, columns] + amounts
    if place.scatters:
        table[rows, columns] = updated
    else:
        table[place.arange(table.shape[1]) == columns[:, None]] = updated
    return updated


def sparse_rows(place: Place, values: Array, columns: Array, counts: Array, width: int) -> Any:
    """A CSR matrix from its rows laid end to end: CuPy's for a GPU `place`, or else SciPy's."""
    if place.is_cuda:
        from cupyx.scipy.sparse import csr_matrix
    else:
        from scipy.sparse import csr_matrix

        place = HOST
    with place.active():
        starts = place.xp.cumulative_sum(place.put(counts), include_initial=True)
        parts = place.put(values), place.put(columns), starts
        return csr_matrix(parts, shape=(counts.shape[0], width))
