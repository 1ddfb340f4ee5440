"""An SVM's kernel function, called a similarity here to keep it apart from covey's kernels."""

from typing import NamedTuple

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, blocks, place_of, to_host
from covey._backend.memory import rows_within_budget
from covey._backend.threads import parallel_map
from covey.kernels import Metric, Rows, distance_matrix, tier_at

_RUN = 512  # points summed at a time. It is fixed, so that the budget cannot change a sum
_HOST_CELLS, _DEVICE_CELLS = 1 << 19, 1 << 26  # in a tile


class Similarity(NamedTuple):
    name: str
    gamma: float
    degree: int
    coef0: float

    def rows(self, values: Array) -> Rows:
        formula = "gaussian" if self.name == "rbf" else "product"
        return Rows(values, Metric(formula, values.shape[1], p=self.gamma))

    def matrix(self, queries: Rows, points: Rows) -> Array:
        xp = queries.xp
        cells = distance_matrix(queries, points, xp.float64)
        if self.name != "poly":
            return cells
        cells *= self.gamma
        cells += self.coef0
        power = cells if self.degree else xp.ones_like(cells)
        for _ in range(self.degree - 1):
            power = power * cells
        return power

    def among(self, rows: Rows) -> HostArray:
        gram = np.ascontiguousarray(to_host(self.matrix(rows, rows)))
        if not np.isfinite(gram).all():
            raise ValueError("The kernel overflows: scale the columns, or lower gamma or degree.")
        return gram

    def sums(self, queries: Rows, points: Rows, coefficients: Array) -> Array:
        """``matrix(queries, points) @ coefficients.T``, a tile at a time."""
        place, xp = queries.place, queries.xp
        out = place.full((len(queries), coefficients.shape[0]), 0.0, xp.float64)
        workers = tier_at(place).workers(len(queries) * len(points) * (points.columns + 32))
        width = max(1, min(len(points), _RUN))
        cells = _HOST_CELLS if place is HOST else _DEVICE_CELLS
        height = min(cells // width, -(-len(queries) // workers))
        height = rows_within_budget(place, 24 * width * workers, height)

        def add(block: slice) -> None:
            for run in blocks(len(points), _RUN):
                tile = self.matrix(queries[block], points[run])
                out[block, :] += _products(tile, coefficients[:, run])

        parallel_map(add, blocks(len(queries), height), workers)
        return out


def _products(tile: Array, coefficients: Array) -> Array:
    """``tile @ coefficients.T``, which itself would add in an order that depends on the tile."""
    if place_of(tile) is HOST:
        return np.vecdot(tile[:, None, :], coefficients)
    metric = Metric("product", tile.shape[1])
    return distance_matrix(Rows(coefficients, metric), Rows(tile, metric), tile.dtype).T
