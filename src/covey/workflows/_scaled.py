"""One named method on a table's columns, as the command line runs it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._blocks import rowwise
from covey._frames import Schema
from covey._table import ResultTable


@dataclass(frozen=True, eq=False)
class ScaledClustering:
    """A clusterer with the scaling of its columns, and its clusters numbered by size."""

    estimator: Any
    inputs: Schema
    means: HostArray | None  # None if it takes the table as it is
    scales: HostArray | None
    numbers: HostArray  # for each of the estimator's labels

    @rowwise
    def predict(self, table: Any) -> HostArray:
        X = _scaled(table, self.inputs, self.means, self.scales)
        return np.append(self.numbers, -1)[self.estimator.predict(X)]


@dataclass(frozen=True, eq=False)
class ScaledSearch:
    """A search with the scaling of its columns, and where in their file its rows were."""

    estimator: Any
    inputs: Schema
    means: HostArray | None
    scales: HostArray | None
    rows: HostArray

    def columns(self, distances: HostArray, indices: HostArray) -> ResultTable:
        return neighbor_columns(distances, self.rows[indices])

    @rowwise
    def neighbors(self, table: Any) -> ResultTable:
        return self.columns(
            *self.estimator.kneighbors(_scaled(table, self.inputs, self.means, self.scales))
        )


def neighbor_columns(distances: HostArray, rows: HostArray) -> ResultTable:
    """A pair of columns for each neighbour. As in all that a command says, rows count from 1."""
    columns = ResultTable()
    for rank in range(rows.shape[1]):
        columns[f"neighbor {rank + 1}"] = rows[:, rank] + 1
        columns[f"distance {rank + 1}"] = distances[:, rank]
    return columns


def _scaled(table: Any, inputs: Schema, means: HostArray | None, scales: HostArray | None) -> Any:
    known = inputs.encode(table, "the model", only=inputs.names)
    return known if means is None else (known.values - means) / scales
