"""One named clustering method on a table's columns, as the command line runs it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._frames import Schema


@dataclass(frozen=True, eq=False)
class ScaledClustering:
    """A clusterer with the scaling of its columns, and its clusters numbered by size."""

    estimator: Any
    inputs: Schema
    means: HostArray | None  # None if it takes the table as it is
    scales: HostArray | None
    numbers: HostArray  # for each of the estimator's labels

    def predict(self, table: Any) -> HostArray:
        known = self.inputs.encode(table, "the model", only=self.inputs.names)
        X = known if self.means is None else (known.values - self.means) / self.scales
        return np.append(self.numbers, -1)[self.estimator.predict(X)]
