"""Dense points that are scaled and have sparse rows added to them, again and again.

Each point is its own factor times a line of a table. So a step visits only the rows' cells, where
dense arithmetic would pass over every column of every point several times.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.sparse import SparseMatrix
from covey.kernels._cpu.encode import encode_panels
from covey.kernels._cpu.jit import frozen, kernel
from covey.kernels._cpu.lanes import prefetch
from covey.kernels._cpu.sparse import AHEAD, parts_of, sparse_products, sparse_times_lines
from covey.kernels._metric import Metric
from covey.kernels._rows import Rows
from covey.kernels._screens import exact_screen
from covey.kernels._sparse.tiles import Operand

# Distances come from products. Under this share of the squared norms, they have too few digits.
_LEAST_SHARE = 1e-4
_FEW_POINTS = 6  # so few would leave most of a panel empty, and still crowd the cache with it


class ScaledPoints:
    def __init__(self, points: HostArray) -> None:
        plain = Rows(points, Metric("sqeuclidean", points.shape[1]))
        few = len(points) <= _FEW_POINTS
        self._encoded = None if few else encode_panels(exact_screen(plain.metric), plain)
        # (panels, columns, lanes)
        self._table = self._encoded.values if self._encoded else points[:, :, None].copy()
        self._factors, self._squares = np.ones(len(points)), np.einsum("ij,ij->i", points, points)

    def _lines(self, numbers: HostArray) -> tuple[HostArray, slice, HostArray]:
        panels, lanes = np.divmod(numbers, self._table.shape[2])
        return panels, slice(None), lanes

    def values(self) -> HostArray:
        return self._table[self._lines(np.arange(len(self._factors)))] * self._factors[:, None]

    def put(self, numbers: HostArray, points: HostArray) -> None:
        self._table[self._lines(numbers)], self._factors[numbers] = points, 1.0
        self._squares[numbers] = np.einsum("ij,ij->i", points, points)

    def lengths(self) -> HostArray:
        return self._factors * np.sqrt(np.maximum(self._squares, 0.0))

    def nearest(self, rows: Rows) -> tuple[HostArray, HostArray] | None:
        """Each row's nearest point but for rounding, and its squared or cosine distance, for which
        the points must have length 1 or 0. None if rounding would matter."""
        squares = self.lengths() ** 2
        if self._encoded:
            products = sparse_products(rows.values, self._encoded)
        else:
            products = sparse_times_lines(rows.values, self._table[:, :, 0])
        scores = products * -self._factors
        spherical = rows.metric.name == "cosine"
        scores += 0.0 if spherical else squares / 2
        labels = scores.argmin(axis=1)
        least = scores[np.arange(len(rows)), labels]
        if spherical:
            distances, norms = 1 + least / np.where(rows.extra > 0, rows.extra, np.inf), 1.0
        else:
            own = Operand(rows).squares
            distances, norms = own + 2 * least, (own + squares[labels]).max()
        enough = distances.mean() > _LEAST_SHARE * norms
        return (labels, np.maximum(distances, 0.0)) if enough else None

    def scale(self, factors: HostArray) -> None:
        self._factors *= factors
        if len(gone := np.flatnonzero(self._factors == 0)):
            self.put(gone, np.zeros((len(gone), self._table.shape[1])))

    def add(self, rows: SparseMatrix, labels: HostArray, amounts: HostArray) -> None:
        """Add each row, times its amount, to the point that its label names."""
        amounts = amounts / self._factors[labels]
        _add(
            parts_of(rows),
            frozen(labels),
            amounts,
            self._table.reshape(-1),
            *self._table.shape[1:],
            self._squares,
        )


@kernel
def _add(
    rows: Any,
    labels: HostArray,
    amounts: HostArray,
    table: HostArray,
    columns: int,
    lanes: int,
    squares: HostArray,
) -> None:
    data, indices, starts = rows
    for row in range(labels.size):
        first, growth = labels[row] // lanes * columns * lanes + labels[row] % lanes, 0.0
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            coming = indices[np.uint64(min(np.int64(cell) + AHEAD, data.size - 1))]
            prefetch(table, first + coming * lanes)
            at, step = np.uint64(first + indices[cell] * lanes), amounts[row] * data[cell]
            growth += step * (2 * table[at] + step)
            table[at] += step
        squares[labels[row]] += growth
