"""Rows of any width as points in a plane."""

from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray, to_host
from covey._frames import Table, learn_table
from covey.workflows import Preparation


class Plane(NamedTuple):
    """One or two columns of numbers as they are; more by their first two principal components.

    A table with categories, dates or gaps is first prepared as `covey.segment` would.
    """

    table: Table
    preparation: Preparation | None
    center: HostArray
    axes: HostArray
    names: tuple[str, ...]

    @classmethod
    def of(cls, X: Any, preparation: Preparation | None = None) -> "Plane":
        table = X if isinstance(X, Table) else learn_table(X).on_host()
        numbers = all(column.kind == "numeric" for column in table.schema.columns)
        if preparation is None and not (numbers and not np.isnan(table.values).any()):
            preparation = Preparation.learn(table)
        values = preparation.matrix(preparation.read(table)) if preparation else table.values
        if (width := values.shape[1]) <= 2:
            names = (
                [f"{n}, prepared" for n in preparation.matrix_sources]
                if preparation
                else table.columns
            )
            return cls(table, preparation, np.zeros(width), np.eye(width, 2), (*names, "")[:2])
        from sklearn.utils.extmath import randomized_svd

        center = values.mean(axis=0, dtype=np.float64)
        offsets = values[:5000] - center
        _, lengths, axes = randomized_svd(np.pad(offsets, ((0, 1), (0, 0))), 2, random_state=0)
        first, second = (
            f"component {number} ({share:.0%} of the variance)"
            for number, share in enumerate(lengths**2 / (np.sum(offsets**2) or 1), 1)
        )
        return cls(table, preparation, center, axes.T, (first, second))

    def place(self, points: Any) -> HostArray:
        """Other rows like the table's, such as centres."""
        if self.preparation:
            points = self.preparation.matrix(self.preparation.read(points))
        elif hasattr(points, "columns"):
            points = self.table.schema.encode(points, "the picture").values
        return (np.atleast_2d(to_host(points)) - self.center) @ self.axes

    def points(self) -> HostArray:
        points = self.place(self.table)
        if len(self.axes) == 1:  # spread out, so that the density shows
            points[:, 1] = np.modf(np.arange(len(points)) * 0.6180339887)[0] - 0.5
        return points
