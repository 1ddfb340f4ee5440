"""Leaving out the nodes that a limit on leaves, or on the decrease in risk, would cut away.

Best-first growth takes splits in order of their *priority*: the least decrease on their path. So a
node can be wanted only if its parent's priority reaches a *bar*, which rises as splits are found.
The caller prunes by decreases that round otherwise, and so each priority here is an interval.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import helper
from covey.kernels._criteria import GINI_IN_ERROR

_DOUBT = 4 * GINI_IN_ERROR  # of a gain, as a share of the node's weight or squares


def bars_for(leaves: int | None, least: float) -> HostArray:
    """The bar, and then the highest priorities so far: as many as there may be splits."""
    return np.full(leaves or 1, least)


@helper
def note_split(bars: HostArray, caps: HostArray, top: int, gain: float, scale: float) -> None:
    """The waiting node `top` has become that and the next. `caps` has their parent's priority."""
    low, high = min(caps[top, 0], gain - _DOUBT * scale), min(caps[top, 1], gain + _DOUBT * scale)
    caps[top, 0] = caps[top + 1, 0] = low
    caps[top, 1] = caps[top + 1, 1] = high
    if bars.size > 1 and low > bars[0]:
        slot = 1  # they are in ascending order
        while slot + 1 < bars.size and bars[slot + 1] < low:
            bars[slot], slot = bars[slot + 1], slot + 1
        bars[slot] = low
        bars[0] = bars[1]


@helper
def promote_best(caps: HostArray, waiting: HostArray, lists: HostArray, top: int) -> None:
    """Bring the waiting node with the highest cap to the `top`."""
    best = top
    for other in range(top):
        best = other if caps[other, 1] > caps[best, 1] else best
    for slot in range(max(waiting[best, 4], waiting[top, 4])):
        _swap(lists[best, slot], lists[top, slot])
    _swap(waiting[best], waiting[top])
    _swap(caps[best], caps[top])


@helper
def _swap(first: Any, second: Any) -> None:
    for cell in range(first.size):
        first[cell], second[cell] = second[cell], first[cell]
