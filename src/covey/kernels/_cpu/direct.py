"""Nearest centres by the definition, in one call, for jobs that would not repay a screen."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.threads import parallel_map
from covey.kernels._cpu.encode import aligned, transpose
from covey.kernels._cpu.jit import frozen, kernel
from covey.kernels._cpu.lanes import PANEL_BYTES, store
from covey.kernels._cpu.nearest import two_best
from covey.kernels._cpu.tiles import NO_EXTRA, compiled
from covey.kernels._cpu.work import workers
from covey.kernels._rows import Rows

_LANES = PANEL_BYTES // 8


class DirectRows:
    def __init__(self, rows: Rows, keep: bool) -> None:
        """With `keep`, the first call's float64 panels serve the later ones."""
        self._metric, self._values = compiled(rows.metric), frozen(rows.values)
        self._size = _LANES * -(-len(rows) // _LANES)
        self._extra, self._filled = _padded(rows.extra, self._size), False
        self._kept = panels_for(len(rows), rows.columns) if keep else None

    def nearest(self, centers: Rows) -> tuple[HostArray, HostArray]:
        """Each row's label, and its distance."""
        return self.two_nearest(centers)[:2]

    def two_nearest(self, centers: Rows) -> tuple[HostArray, HostArray, HostArray]:
        """And the distance to the next centre."""
        (count, columns), k = self._values.shape, len(centers)
        labels, best, second = (np.empty(self._size, t) for t in (np.int32, float, float))

        def label(some: slice) -> None:
            rest = slice(some.start, None)
            own = (
                panels_for(1, columns) if self._kept is None else self._kept[some.start // _LANES :]
            )
            points = (
                frozen(centers.values),
                _padded(centers.extra, k + _LANES),
                panels_for(k, columns),
            )
            rows = self._values[some], self._extra[rest], own
            out = labels[rest], best[rest], second[rest]
            label_rows(self._metric, points, rows, self._filled, out)

        threads = workers(2 * count * (columns + 2) * (k + 4))
        size = min(count // (2 * threads) if threads > 1 else count, (1 << 28) // (columns * k))
        parallel_map(label, blocks(count, _LANES * (size // _LANES + 1)), threads)
        self._filled = self._kept is not None
        return labels[:count], best[:count], second[:count]


def two_nearest(rows: Rows, centers: Rows) -> tuple[HostArray, HostArray, HostArray]:
    return DirectRows(rows, keep=False).two_nearest(centers)


def panels_for(rows: int, columns: int) -> HostArray:
    return aligned((-(-rows // _LANES), columns, _LANES), np.float64)


def _padded(extra: HostArray | None, size: int) -> HostArray:
    return NO_EXTRA if extra is None else np.resize(extra, size)


@kernel
def label_rows(metric: Any, centers: Any, rows: Any, filled: bool, out: Any) -> None:
    """Each side is its values, its extras and room for its panels. The rows may share one."""
    for panel in range(len(centers[2])):
        transpose(centers[0], panel * _LANES, centers[2][panel])
    for first in range(0, len(rows[0]), _LANES):
        own = rows[2][min(first // _LANES, len(rows[2]) - 1) :], rows[1][first:]
        if not filled:
            transpose(rows[0], first, own[0][0])
        points = centers[2], centers[1]
        label, best, second = two_best(metric, points, len(centers[0]), own, 0, np.inf)
        store(out[0], first, label)
        store(out[1], first, best)
        store(out[2], first, second)
