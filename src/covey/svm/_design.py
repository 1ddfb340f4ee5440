"""The products that Newton's method takes with a table."""

import functools
import operator

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, namespace, place_of, to_host
from covey._backend.operations import lookup
from covey._backend.sparse import SparseMatrix, filled_share
from covey.kernels import fold_blocks, linear_map

_MOST_FILLED, _LEAST_CELLS = 0.08, 50_000  # for products without the zeros to be the quicker
_FEW_CELLS = 1 << 17


class Design:
    """The rows, and one more column that holds a constant."""

    sparse = False

    def __init__(self, values: Array, constant: float) -> None:
        self.values, self.constant = values, constant

    @functools.cached_property
    def table(self) -> HostArray:
        """All of it, in float64 on the host."""
        table = np.empty((self.values.shape[0], self.values.shape[1] + 1))
        table[:, :-1], table[:, -1] = to_host(self.values), self.constant
        return table

    def times(self, weights: HostArray) -> Array:
        place = place_of(self.values)
        return linear_map(self.values, place.put(weights[:-1]), float(self.constant * weights[-1]))

    def _wide(self, block: slice, rows: Array | None = None) -> Array:
        xp = namespace(self.values)
        own = self.values[block, :] if rows is None else lookup(self.values, rows[block])
        return xp.astype(own, xp.float64, copy=False)

    def combined(self, amounts: Array) -> HostArray:
        """The sum of the rows, each times its amount."""
        place, shape = place_of(amounts), self.values.shape
        total = fold_blocks(place, shape, lambda b: amounts[b] @ self._wide(b), operator.add)
        return np.append(to_host(total), self.constant * float(place.xp.sum(amounts)))

    def scaled(self, rows: Array, amounts: Array, block: slice) -> Array:
        """A block of these rows, each times the root of its amount."""
        xp = namespace(amounts)
        roots = xp.sqrt(amounts[block])[:, None]
        return xp.concat([self._wide(block, rows) * roots, self.constant * roots], axis=1)

    def gram(self, rows: Array, amounts: Array, axes: HostArray | None = None) -> HostArray:
        """The sum of these rows' outer products, each times its amount; along `axes`, if given."""
        turn = None if axes is None else place_of(amounts).put(axes)
        product = functools.partial(self._gram_of_block, rows, amounts, turn)
        shape = rows.shape[0], self.values.shape[1] + 1
        return to_host(fold_blocks(place_of(amounts), shape, product, operator.add, square=True))

    def _gram_of_block(
        self, rows: Array, amounts: Array, axes: Array | None, block: slice
    ) -> Array:
        part = self.scaled(rows, amounts, block)
        part = part if axes is None else part @ axes
        return part.T @ part


class _SparseDesign(Design):
    """On the host. The cells that are not 0 are copied, into about a byte for each cell at most."""

    sparse = True

    def __init__(self, values: HostArray, constant: float) -> None:
        super().__init__(values, constant)
        cells = SparseMatrix.from_dense(values)
        self._rows = cells.with_data(cells.data.astype(np.float64)).tocsr()
        self._columns = self._rows.T

    def times(self, weights: HostArray) -> HostArray:
        return self._rows @ weights[:-1] + self.constant * weights[-1]

    def combined(self, amounts: HostArray) -> HostArray:
        return np.append(self._columns @ amounts, self.constant * amounts.sum())


class _SmallDesign(Design):
    """On the host, and copied whole, since cutting it into blocks would take longer than the
    products. The caller holds BLAS to one thread."""

    def times(self, weights: HostArray) -> HostArray:
        return self.table @ weights

    def combined(self, amounts: HostArray) -> HostArray:
        return amounts @ self.table

    def scaled(self, rows: HostArray, amounts: HostArray, block: slice) -> HostArray:
        return self.table.take(rows[block], axis=0) * np.sqrt(amounts[block])[:, None]

    def gram(self, rows: HostArray, amounts: HostArray, axes: HostArray | None = None) -> HostArray:
        return self._gram_of_block(rows, amounts, axes, slice(None))


def is_separable(shape: tuple[int, int]) -> bool:
    """Whether a plane is likely to part so few rows, whatever their classes (Cover 1965)."""
    return shape[0] < 2 * shape[1]


def design_for(values: Array, constant: float) -> Design:
    if place_of(values) is not HOST:
        return Design(values, constant)
    if values.size >= _LEAST_CELLS and filled_share(values) <= _MOST_FILLED:
        return _SparseDesign(values, constant)
    return (_SmallDesign if values.size <= _FEW_CELLS else Design)(values, constant)
