"""Sparse rows, on the host or a GPU."""

from dataclasses import dataclass
from typing import Any

from covey._backend.arrays import HOST, Array, DType, Place, place_of, to_host
from covey._backend.operations import sparse_rows

_MANY_ROWS = 512


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """Compressed rows, each with distinct, ascending columns.

    Unlike SciPy's and CuPy's matrices it has one index type, and a slice of it copies no cells.
    """

    data: Array
    indices: Array  # int32
    starts: Array  # int64, from 0
    columns: int

    ndim = 2

    @classmethod
    def of(cls, matrix: Any) -> "SparseMatrix":
        """From any of SciPy's or CuPy's formats. Repeated cells are added up, in a copy."""
        if matrix.shape[1] >= 2**31:
            raise ValueError(
                f"A sparse matrix must have under 2**31 columns, not {matrix.shape[1]}."
            )
        place = place_of(matrix)
        with place.active():
            xp, csr = place.xp, matrix.tocsr()
            count = int(csr.indptr[-1])
            used = csr.indices[:count]
            # Kernels trust these, and neither library checks them when a matrix is put together.
            outside = count and (xp.min(used) < 0 or xp.max(used) >= csr.shape[1])
            if outside or xp.any(csr.indptr[1:] < csr.indptr[:-1]):
                raise ValueError("The sparse matrix is damaged: it has cells outside its shape.")
            if not csr.has_canonical_format:
                csr = csr.copy()
                csr.sum_duplicates()
                count = int(csr.indptr[-1])
            indices = place.put(csr.indices[:count], xp.int32)
            return cls(csr.data[:count], indices, place.put(csr.indptr, xp.int64), csr.shape[1])

    @classmethod
    def from_dense(cls, values: Array) -> "SparseMatrix":
        place, (count, columns) = place_of(values), values.shape
        xp, cells = place.xp, place.xp.reshape(values, (-1,))
        (present,) = xp.nonzero(cells != 0)
        starts = xp.searchsorted(present, columns * place.arange(count + 1))
        return cls(xp.take(cells, present), xp.astype(present % columns, xp.int32), starts, columns)

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts.shape[0] - 1, self.columns

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def counts(self) -> Array:
        """Of each row's stored cells."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def cells_per_row(self) -> float:
        return self.data.shape[0] / self.shape[0]

    def __getitem__(self, rows: slice | Array) -> "SparseMatrix":
        place = place_of(self.data)
        if isinstance(rows, slice):
            start, stop, step = rows.indices(self.shape[0])
            if step == 1:
                starts = self.starts[start : stop + 1]
                cells = slice(int(starts[0]), int(starts[-1]))
                parts = self.data[cells], self.indices[cells], starts - cells.start
                return SparseMatrix(*parts, self.columns)
            rows = place.arange(start, stop, step)
        xp, rows = place.xp, place.put(rows)
        if place is HOST and len(rows) >= max(_MANY_ROWS, self.shape[0] // 64):
            # SciPy copies whole rows. Making its matrix takes a pass over the starts.
            some = self.tocsr()[rows]
            parts = (
                some.data,
                some.indices.astype(xp.int32, copy=False),
                some.indptr.astype(xp.int64),
            )
            return SparseMatrix(*parts, self.columns)
        firsts = xp.take(self.starts, rows)
        counts = xp.take(self.starts, rows + 1) - firsts
        starts = xp.cumulative_sum(counts, include_initial=True)
        picked = place.arange(int(starts[-1])) + repeated(firsts - starts[:-1], starts)
        parts = xp.take(self.data, picked), xp.take(self.indices, picked), starts
        return SparseMatrix(*parts, self.columns)

    def zero_row(self) -> "SparseMatrix":
        starts = place_of(self.data).full(2, 0, self.starts.dtype)
        return SparseMatrix(self.data[:0], self.indices[:0], starts, self.columns)

    def with_data(self, data: Array) -> "SparseMatrix":
        return SparseMatrix(data, self.indices, self.starts, self.columns)

    def moved(self, place: Place) -> "SparseMatrix":
        if place_of(self.data) == place:
            return self
        put = place.put
        return SparseMatrix(put(self.data), put(self.indices), put(self.starts), self.columns)

    def tocsr(self) -> Any:
        """As SciPy's or CuPy's matrix."""
        return sparse_rows(place_of(self.data), self.data, self.indices, self.counts, self.columns)

    def transposed(self) -> "SparseMatrix":
        by_column, place = self.tocsr().tocsc(), place_of(self.data)
        indices = place.put(by_column.indices, place.xp.int32)
        starts = place.put(by_column.indptr, place.xp.int64)
        return SparseMatrix(by_column.data, indices, starts, self.shape[0])

    def dense(self) -> Array:
        place = place_of(self.data)
        out = place.full(self.shape, 0.0, self.dtype)
        out[repeated(place.arange(self.shape[0]), self.starts), self.indices] = self.data
        return out

    def cell(self, position: int) -> tuple[int, int]:
        """The row and column of a stored value."""
        row = to_host(self.starts).searchsorted(position, "right") - 1
        return int(row), int(self.indices[position])


def repeated(values: Array, starts: Array) -> Array:
    """``values[i]`` at each position from ``starts[i]`` to ``starts[i + 1]``."""
    place = place_of(values)
    xp = place.xp
    if place.is_cuda:  # CuPy's repeat takes no array of counts
        positions = place.arange(int(starts[-1]))
        return xp.take(values, xp.searchsorted(starts, positions, side="right") - 1)
    return xp.repeat(values, starts[1:] - starts[:-1])


def dense(values: Array | SparseMatrix) -> Array:
    return values.dense() if isinstance(values, SparseMatrix) else values


def filled_share(values: Array) -> float:
    """Of a dense table's cells, about how many are not 0."""
    sample = values[:: max(1, values.shape[0] // 64), :]
    return int(place_of(values).xp.count_nonzero(sample)) / (sample.shape[0] * sample.shape[1])
