"""Checked rows, bound to a metric: what every kernel works on."""

from dataclasses import dataclass

from covey._backend.arrays import Array, Namespace, Place, place_of
from covey._backend.operations import lookup
from covey._backend.sparse import SparseMatrix, dense
from covey.kernels._metric import Metric


@dataclass(frozen=True, eq=False, slots=True)
class Rows:
    """Build these with `prepare`.

    Under a precomputed metric the two sides of a distance differ: a *query* is a row of the matrix,
    and a *point* is a column number. `as_points` gives the second form.
    """

    values: Array
    metric: Metric
    extra: Array = None  # float64 per row: the norm for cosine, cos(latitude) for haversine

    def __len__(self) -> int:
        return self.values.shape[0]

    def __getitem__(self, rows: slice | Array) -> "Rows":
        """The rows in a slice, or those that an array of row numbers names."""
        if isinstance(rows, slice):
            extra = None if self.extra is None else self.extra[rows]
            return Rows(self.values[rows if self.sparse else (rows, ...)], self.metric, extra)
        rows = self.place.put(rows)
        extra = None if self.extra is None else lookup(self.extra, rows)
        values = self.values[rows] if self.sparse else lookup(self.values, rows)
        return Rows(values, self.metric, extra)

    @property
    def sparse(self) -> bool:
        """Whether `values` is a `SparseMatrix`."""
        return isinstance(self.values, SparseMatrix)

    def float64(self) -> Array:
        """The values as a dense float64 matrix of their own."""
        return self.xp.astype(dense(self.values), self.xp.float64, copy=not self.sparse)

    def moved(self, place: Place) -> "Rows":
        extra = None if self.extra is None else place.put(self.extra)
        return self if place == self.place else Rows(place.put(self.values), self.metric, extra)

    @property
    def columns(self) -> int:
        return self.values.shape[1]

    @property
    def place(self) -> Place:
        return place_of(self.values)

    @property
    def xp(self) -> Namespace:
        return self.place.xp

    def as_points(self) -> "Rows":
        """What these rows' distances are measured to: themselves, or the matrix's columns."""
        if not self.metric.precomputed:
            return self
        xp = self.xp
        return Rows(xp.astype(self.place.arange(self.columns), xp.float64)[:, None], self.metric)

    def subset(self, rows: Array) -> "Rows":
        """These rows as a data set of their own: a precomputed matrix loses the other columns."""
        if not self.metric.precomputed:
            return self[rows]
        rows = self.place.put(rows)
        return Rows(self.values[rows[:, None], rows[None, :]], self.metric)

    def squared(self) -> "Rows":
        """The same values under the plain squared Euclidean metric, which means minimise."""
        return Rows(self.values, Metric("sqeuclidean", self.columns))

    def embedding(self) -> tuple[Array, Array | None]:
        """Coordinates in which `Metric.norm` applies, as values and a factor for each row."""
        xp = self.xp
        if self.metric.name == "cosine":
            assert self.extra is not None
            return self.values, 1 / xp.where(self.extra > 0, self.extra, xp.inf)
        if self.metric.name == "haversine":
            angles = xp.astype(self.values, xp.float64) * self.metric.radians_per_unit
            latitude, longitude = angles[:, 0], angles[:, 1]
            x, y = self.extra * xp.cos(longitude), self.extra * xp.sin(longitude)
            return xp.stack([x, y, xp.sin(latitude)], axis=1), None
        return self.values, None
