"""``covey neighbors``."""

from pathlib import Path

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.text import counted, number
from covey.cli import predict
from covey.cli.job import FEW_ROWS, job
from covey.cli.numeric import numeric_input
from covey.cli.options import Dialect, ModelOutputs, Resources, Search, Selection
from covey.neighbors import NearestNeighbors
from covey.report import Section
from covey.workflows._scaled import ScaledSearch, neighbor_columns


def run(
    options: Search,
    selection: Selection,
    outputs: ModelOutputs,
    dialect: Dialect,
    resources: Resources,
    file: Path,
) -> None:
    others = [options.queries] if options.queries else []
    more, few = (resources.device, *others), 0 if others else FEW_ROWS
    with job("Neighbours in", file, dialect, outputs, *more, few_rows=few) as current:
        earlier = list(neighbor_columns(*np.empty((2, 0, options.k))))
        given = numeric_input(current, selection, options.metric, options.standardize, earlier)
        search = NearestNeighbors(options.k, metric=options.metric, device=resources.device)
        model = ScaledSearch(
            search.fit(given.X), given.table.schema, given.means, given.scales, given.rows
        )
        if options.queries:
            current.open(options.queries)
            predict.apply(current, model)
        else:
            distances, indices = search.kneighbors()
            current.add(_summary(distances), k=options.k, rows_used=len(given.rows))
            current.write_rows(given.rows, lambda own: model.columns(distances[own], indices[own]))
        current.finish(model)


def _summary(distances: HostArray) -> Section:
    count, k = distances.shape
    table = [["", "least", "mean", "greatest"]] + [
        [
            f"distance {rank + 1}",
            *(number(float(f(distances[:, rank]))) for f in (np.min, np.mean, np.max)),
        ]
        for rank in sorted({0, k - 1})
    ]
    found = f"Found the {counted(k, 'nearest other row')} to each of {counted(count, 'row')}."
    return Section("Neighbours", [found], table, (0,))
