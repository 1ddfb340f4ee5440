"""Sorting a column that has few distinct values, by counting them."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import helper, kernel

_MOST_VALUES, _CELLS_PER_VALUE, _SLOT_BITS, _STRANDS = 256, 16, 13, 4  # all that a byte has
_FLAGS_AT_ONCE = 256
_SLOTS, _SCATTER = 1 << _SLOT_BITS, np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing


def sort_few_valued(table: HostArray, ordered: HostArray, order: HostArray) -> HostArray:
    """`sort_each_row` into `ordered` and `order`. Returns the rows that it left, as they have too
    many values. No cell may be NaN or -0."""
    most, left = min(_MOST_VALUES, table.shape[1] // _CELLS_PER_VALUE), np.empty(len(table), bool)
    keys = table.view(f"u{table.itemsize}")
    hashing = np.zeros(_SLOTS, np.uint16), np.empty(most + 1, table.dtype), np.empty(most + 1, int)
    codes = np.zeros((_STRANDS, -(-table.shape[1] // _STRANDS)), np.uint16)
    counting = codes, np.empty((_MOST_VALUES + 1, _STRANDS), np.uint32), np.empty(most + 1, int)
    _sort(table, keys, hashing, codes.reshape(-1), counting, ordered, order, left)
    return np.flatnonzero(left)


@kernel
def _sort(
    table: HostArray,
    keys: HostArray,
    hashing: Any,
    codes: HostArray,
    counting: Any,
    ordered: HostArray,
    order: HostArray,
    left: HostArray,
) -> None:
    for line in range(len(table)):
        if _sorted_as_a_flag(table[line], ordered[line], order[line]):
            left[line] = False
            continue
        found, left[line] = _encode(table[line], keys[line], hashing, codes)
        for code in range(1, found + 1):
            hashing[0][hashing[2][code]] = 0
        if not left[line]:
            _deal(hashing[1][: found + 1], counting, ordered[line], order[line])


@helper
def _sorted_as_a_flag(cells: HostArray, ordered: HostArray, order: HostArray) -> bool:
    """Two values, as one-hot columns have, need no hashing. Returns whether there are no more."""
    size, one, other = np.uint64(cells.size), cells[0], cells[0]
    for cell in range(size):
        if cells[cell] != one:
            other = cells[cell]
            break
    low, high, lows, known = min(one, other), max(one, other), np.int32(0), np.int32(0)
    for start in range(0, cells.size, _FLAGS_AT_ONCE):
        stop = min(start + _FLAGS_AT_ONCE, cells.size)
        for cell in range(np.uint64(start), np.uint64(stop)):
            lows = np.int32(lows + (cells[cell] == low))
            known = np.int32(known + ((cells[cell] == low) | (cells[cell] == high)))
        if known < stop:
            return False
    first, second = 0, np.int64(lows)
    for cell in range(size):
        ordered[cell] = low if cell < lows else high
    for cell in range(size):
        later = cells[cell] > low
        order[np.uint64(first + (second - first) * later)] = cell
        first, second = first + 1 - later, second + later
    return True


@helper
def _encode(cells: HostArray, keys: HostArray, hashing: Any, codes: HostArray) -> tuple[int, bool]:
    """Number the values from 1. Returns how many there are, and whether there are more."""
    (hashed, values, slots), found = hashing, 0
    values[0] = np.nan
    for cell in range(np.uint64(cells.size)):
        value, key = cells[cell], np.uint64(keys[cell])
        slot = (key ^ key >> np.uint64(32)) * _SCATTER >> np.uint64(64 - _SLOT_BITS)
        while values[hashed[slot]] != value:
            if hashed[slot]:
                slot = np.uint64((slot + np.uint64(1)) & np.uint64(_SLOTS - 1))
            elif found + 1 == values.size:
                return found, True
            else:
                found += 1
                hashed[slot], values[found], slots[found] = found, value, slot
        codes[cell] = hashed[slot]
    return found, False


@helper
def _deal(values: HostArray, counting: Any, ordered: HostArray, order: HostArray) -> None:
    """The strands are taken in turns, so that a run of one value does not wait on its counter. The
    cells that pad them have the code 0."""
    (codes, cursors, by_value), start = counting, 0
    for code in range(values.size):
        rank = 0
        for other in range(1, values.size):
            rank += values[other] <= values[code]
        by_value[rank] = code
        for strand in range(_STRANDS):
            cursors[code, strand] = 0
    length = np.uint64(codes.shape[1])
    for cell in range(length):
        for strand in range(_STRANDS):
            cursors[codes[strand, cell], strand] += 1
    for code in by_value[1 : values.size]:
        first, value = start, values[code]
        for strand in range(_STRANDS):
            count, cursors[code, strand] = cursors[code, strand], start
            start += count
        for cell in range(np.uint64(first), np.uint64(start)):
            ordered[cell] = value
    for step in range(length):
        for strand in range(_STRANDS):
            own = codes[strand, step]
            if own:
                order[cursors[own, strand]] = strand * codes.shape[1] + np.int64(step)
                cursors[own, strand] += 1
