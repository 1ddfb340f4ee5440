"""A chain of clusters, each the nearest to the one before, which ends in a pair that may merge.

Where one cluster takes in all the others in turn, a chain needs three searches for a merge at most.
Every other way keeps searching for clusters whose nearest is about to go (Benzécri 1982).

A *chain* is its members, each one's distance from the one before, and in an array its length.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import helper
from covey.kernels._cpu.lanes import bits, lanes_in, load, lowest_bit, lowest_lane, zeros_for
from covey.kernels._cpu.vectors import minimum


def empty_chain(room: int) -> Any:
    return np.empty(room + 1, np.int64), np.empty(room + 1), np.zeros(1, np.int64)


@helper
def end_of(chain: Any, anyone: int) -> int:
    members, links, length = chain
    if not length[0]:
        members[0], links[0], length[0] = anyone, np.inf, 1
    return members[length[0] - 1]


@helper
def follow(chain: Any, nearest: int, distance: float) -> int:
    """Go on to the end's `nearest`, and return -1. But if the one before is as near, take both off
    the chain and return that one."""
    members, links, length = chain
    end = length[0] - 1
    if end and distance >= links[end]:
        length[0] -= 2
        return members[end - 1]
    for at in range(end):  # rounding can lead back to a member, which then starts a new chain
        if members[at] == nearest:
            members[0], links[0], end = members[end], np.inf, 0
            break
    members[end + 1], links[end + 1], length[0] = nearest, distance, end + 2
    return -1


@helper
def least_position(values: HostArray, count: int) -> int:
    """The first position of the least of the first `count` values."""
    zero = zeros_for(values)
    lanes, least, rest = lanes_in(values), zero + np.inf, np.inf
    whole = count - count % lanes
    for position in range(whole, count):
        rest = min(rest, values[position])
    for start in range(0, whole, lanes):
        least = minimum(least, load(values, start, zero))
    best = min(lowest_lane(least), rest)
    for start in range(0, whole, lanes):
        found = bits(load(values, start, zero) <= best)
        if found:
            return start + lowest_bit(found)
    for position in range(whole, count):
        if values[position] <= best:
            return position
    return 0
