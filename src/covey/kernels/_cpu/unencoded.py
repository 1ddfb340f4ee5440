"""The nearest of a few centres, from rows as they are stored.

Such a job takes as long as reading the rows once, so it can afford no pass to check or encode them.
Each panel is scored in the rows' own type while it is still in the cache.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.encode import aligned, encode_panels, rows_of, transpose
from covey.kernels._cpu.jit import frozen, kernel
from covey.kernels._cpu.lanes import store
from covey.kernels._cpu.nearest import if_certain, two_best
from covey.kernels._cpu.tiles import NO_EXTRA, compiled
from covey.kernels._cpu.work import workers
from covey.kernels._metric import Metric
from covey.kernels._rows import Rows
from covey.kernels._screens import Bounds, Precision, Screen, float32_error

_LEAST, _MOST = 1e-25, 1e25  # between these scores, nothing that matters overflows or vanishes


def nearest_unencoded(values: HostArray, centers: Rows) -> HostArray:
    """-1 for a row that is too close to call, or that has a value out of the ordinary."""
    (count, columns), values = values.shape, frozen(values)
    screen = Screen(Precision(values.itemsize), Metric("roughsqeuclidean", columns))
    with np.errstate(over="ignore"):
        rounded = centers.values.astype(values.dtype, copy=False)
    # Rounding a centre changes a distance by no more than it moves the centre.
    moved = 1.01 * float(np.linalg.norm(rounded - centers.values, axis=1).max())
    # In float64 the definition rounds as much as this does.
    relative = (float32_error(columns) + 2.0**-20) * (2.0**-28 if screen.exact else 1)
    bounds = tuple(Bounds(2.0, _LEAST, relative, moved, 1.0, 1.0))
    points = rows_of(encode_panels(screen, Rows(rounded, screen.metric)))
    metric, lanes = compiled(screen.metric), points[0].shape[2]
    labels = np.empty(-(-count // lanes) * lanes, np.int32)

    def label(rows: slice) -> None:
        panel = aligned((1, columns, lanes), values.dtype), NO_EXTRA
        _label(metric, points, len(centers), values[rows], panel, bounds, labels[rows.start :])

    threads = workers(count * columns * (len(centers) + 2))
    size = min(-(-count // (4 * threads if threads > 1 else 1)), (1 << 26) // columns)
    parallel_map(label, blocks(count, lanes * (size // lanes + 1)), threads)
    return labels[:count]


@kernel
def _label(
    metric: Any,
    centers: Any,
    count: int,
    values: HostArray,
    panel: Any,
    bounds: Any,
    labels: HostArray,
) -> None:
    for first in range(0, values.shape[0], panel[0].shape[2]):
        transpose(values, first, panel[0][0])
        # A NaN or a huge value leaves no centre ahead of the rest.
        label, best, second = two_best(metric, centers, count, panel, 0, _MOST)
        store(labels, first, if_certain(label, best, second, bounds))
