"""Whether to search wide rows by their *shadows*: their projections onto a few principal axes.

A projection never increases a distance. Real tables and embeddings spread far more along some axes
than along others, and so a shadow of a quarter of the columns may put all but a few points in a
hundred out of a query's reach. Only those are then scored in full.
"""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import serial_blas
from covey.kernels._encoding import Screened
from covey.kernels._rows import Rows
from covey.kernels._screens import BALL, Precision, Screen

_LEAST_COLUMNS, _POINTS_PER_NEIGHBOR, _MOST_TIME = 48, 100, 0.78
_WIDTHS = np.array([1 / 32, 1 / 16, 1 / 11, 1 / 8, 1 / 6, 1 / 4, 1 / 3, 1 / 2])  # of the columns
_PROBES, _TRIED_POINTS = 64, 512
_PATIENCE = 4  # how many times a trial's time the searches must take
_MOST_REACH = 0.55  # of a typical squared distance. Beyond it, as in noise, a trial would fail
_LOOSENESS = 1.18  # on the way, beside the squared reach that a query ends with


def _sample_size(columns: int) -> int:
    return 2 * columns + 256


def _trial_work(columns: int) -> float:
    """In a product screen's columns: to find the axes, and to turn the samples."""
    return 3e8 + (9 * columns + 1.5e4) * columns**2


def gains_shadows(
    points: Screened, screen: Screen, probes: Rows, radii: HostArray, count: int, k: int
) -> bool:
    """Whether the points' encoding has shadows, which it gets once the queries so far repay a trial
    that favours them. `count` more seek `k` points, which the `probes` have within the `radii`."""
    kind: Any = getattr(points.tier, "Shadows", None)
    n, columns = points.rows.values.shape
    able = kind and screen.precision is Precision.PRODUCT and columns >= _LEAST_COLUMNS
    able = able and n >= max(2 * _sample_size(columns), _POINTS_PER_NEIGHBOR * k)
    if not able or not (encoding := points.encoding(screen)).keep:
        return False
    encoding.searches += count
    repaid = encoding.searches * n * columns >= _PATIENCE * _trial_work(columns)
    if not repaid or encoding.searches < 2 * columns:  # each axis costs as much as a query
        return encoding.shadows is not None
    encoding.searches = -math.inf  # one trial is enough

    def drawn(size: int) -> HostArray:
        return _moved(points.rows[rng.integers(n, size=size)], screen)

    rng, asking = np.random.default_rng(0), _moved(probes[:_PROBES], screen)
    reach = 2 * np.minimum(radii[:_PROBES] ** (1 / screen.power) * screen.unit, 2 * BALL) ** 2
    widths = np.unique(4 * np.ceil(_WIDTHS * columns / 4).astype(int))
    with serial_blas():
        if _share_within(asking, drawn(_PROBES), reach / _MOST_REACH) > 0.5:
            return False
        axes = _principal_axes(drawn(_sample_size(columns)))[: widths[-1]]
        ours, theirs = asking @ axes.T, drawn(_TRIED_POINTS) @ axes.T
        shares = [_share_within(ours[:, :w], theirs[:, :w], _LOOSENESS * reach) for w in widths]
    entering = (k + 6) * math.log(n / k) / n
    times = kind.relative_time(columns, widths, np.add(shares, entering), entering)
    width = int(widths[times.argmin()])
    if times.min() <= _MOST_TIME and points.reserve(n * (2 * width + 4)):
        encoding.shadows = kind(encoding, axes[:width])
    return encoding.shadows is not None


def _moved(rows: Rows, screen: Screen) -> HostArray:
    """Into the screen's ball, so that no outlier decides the axes."""
    moved = screen.moved(rows).astype(np.float32)
    return moved * (BALL / np.maximum(np.linalg.norm(moved, axis=1, keepdims=True), BALL))


def _principal_axes(sample: HostArray) -> HostArray:
    """As rows, the longest first."""
    from scipy.linalg import eigh  # NumPy's would work in float64

    sample = sample - sample.mean(axis=0)
    return np.ascontiguousarray(eigh(sample.T @ sample, driver="evd")[1].T[::-1])


def _share_within(queries: HostArray, points: HostArray, reach: HostArray) -> float:
    squares = np.vecdot(points, points) - 2 * queries @ points.T
    return float(np.mean(squares <= (reach - np.vecdot(queries, queries))[:, None]))
