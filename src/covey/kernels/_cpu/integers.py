"""Rows of small whole numbers, such as pixels, counts and flags.

A product of 16-bit values rounds nothing of them. So it gives the definition's very distances, at
the speed of a screen.
"""

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey.kernels._metric import Metric
from covey.kernels._rows import Rows
from covey.kernels._screens import BALL, Precision, Screen

_SCALE = 2.0  # which keeps half of a squared norm whole
SQUARES_PER_SCORE = 2 / _SCALE**2
_CACHED_CELLS = 1 << 15


def lossless_screen(queries: Rows, points: Rows) -> Screen | None:
    """One that moves these rows by no rounding at all, if there is one."""
    metric, sets = points.metric, [rows.values for rows in {queries, points}]
    plain = metric.name in ("euclidean", "sqeuclidean") and metric.weights is None
    if not (plain and all(_whole(values[-2:]) for values in sets)):
        return None
    low = np.minimum.reduce([values.min(axis=0) for values in sets], dtype=np.float64)
    high = np.maximum.reduce([values.max(axis=0) for values in sets], dtype=np.float64)
    center = np.floor((low + high) / 2)
    reach = np.maximum(high - center, center - low)
    if _SCALE * np.linalg.norm(reach) >= BALL or not all(map(_whole, sets)):
        return None
    scale = np.full(metric.columns, _SCALE)
    return Screen(Precision.PRODUCT, Metric("sqeuclidean", metric.columns), center, scale, order=2)


def _whole(values: HostArray) -> bool:
    parts = blocks(len(values), _CACHED_CELLS // values.shape[1] + 1)
    return all((np.rint(values[part]) == values[part]).all() for part in parts)
