"""The k-th least of some int32 keys, by counting those within a guess.

A pass that only counts takes a whole register at a time, with no branch and no store. So two dozen
of them are quicker than the two or three that quickselect makes.
"""

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import helper, inline
from covey.kernels._cpu.lanes import (
    PANEL_BYTES,
    lane_sum,
    lesser_half,
    load,
    lowest_lane,
    store,
    zeros_for,
)
from covey.kernels._cpu.vectors import maximum, minimum, where

LAST_KEY = np.iinfo(np.int32).max
PADDING = PANEL_BYTES // 4  # the room that keys need after them
_REGISTER = PADDING // 2


@inline
def pad(keys: HostArray, count: int) -> None:
    store(keys, count, zeros_for(keys) + LAST_KEY)


@helper
def with_k_within(keys: HostArray, count: int, k: int) -> tuple[int, int]:
    """A value that `k` of the first `count` keys are within, and as few more as can be; and how
    many are."""
    zero = lesser_half(zeros_for(keys))
    low, high = zero + LAST_KEY, zero - LAST_KEY
    pad(keys, count)
    for start in range(0, count, _REGISTER):
        some = load(keys, start, zero)
        low, high = minimum(low, some), maximum(high, where(some < LAST_KEY, some, zero))
    too_low, enough = np.int64(lowest_lane(low)) - 1, -np.int64(lowest_lane(zero - high))
    within = count
    while (within > k) & (enough - too_low > 1):
        middle, counts = (too_low + enough) >> 1, zero
        for start in range(0, count, _REGISTER):
            counts = counts + where(load(keys, start, zero) <= middle, zero + 1, zero)
        found = lane_sum(counts)
        too_low, enough, within = (
            (too_low, middle, found) if found >= k else (middle, enough, within)
        )
    return int(enough), within
