"""One pair's squared distance, summed along the rows, which is far quicker than the definition's
order."""

from typing import Any

import numpy as np

from covey.kernels._cpu.jit import inline
from covey.kernels._cpu.lanes import PANEL_BYTES, lane_sum, load, to_float64, zeros_for

LONGEST_CHORD = 1 << 14  # columns, within which one level of sums leaves it 12 digits
_LANES = SHORTEST_CHORD = PANEL_BYTES // 8
_FRESH = np.repeat([0.0, 1.0], [_LANES - 1, _LANES])


@inline
def squared_chord(queries: Any, row: int, points: Any, point: int) -> float:
    """With norms for extras, it is half that of the unit rows: the cosine distance."""
    if queries[1].size:
        return _sum(queries, row, 1 / queries[1][row], points, point, 1 / points[1][point]) / 2
    return _sum(queries, row, 1.0, points, point, 1.0)


@inline
def _sum(queries: Any, row: int, a: float, points: Any, point: int, b: float) -> float:
    (x, y), width, zero = (queries[0], points[0]), queries[0].shape[1], zeros_for(queries[1])
    sums, others, last = zero, zero, width - _LANES
    for start in range(0, last, _LANES):
        own, other = load(x, row * width + start, zero), load(y, point * width + start, zero)
        gaps = to_float64(own) * a - to_float64(other) * b
        sums, others = others, sums + gaps * gaps  # in turns, so that neither waits
    # The last lanes overlap those before, and the columns that are counted already are dropped.
    own, other = load(x, row * width + last, zero), load(y, point * width + last, zero)
    gaps = (to_float64(own) * a - to_float64(other) * b) * load(_FRESH, (width - 1) % _LANES, zero)
    return lane_sum(sums + others + gaps * gaps)
