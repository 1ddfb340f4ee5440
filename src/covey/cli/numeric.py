"""A file's columns of numbers, as a method that takes nothing else gets them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._backend.text import counted, listed
from covey._backend.validation import Derived
from covey._frames import Column, Schema, Table
from covey.cli.job import Job
from covey.cli.options import Selection
from covey.io.features import Features, extract_features
from covey.workflows import Preparation

_CELLS_AT_ONCE, _CACHED_CELLS = 1 << 20, 1 << 14


class Input(NamedTuple):
    table: Table  # in the file's own units
    rows: HostArray
    X: Any  # what the method gets
    means: HostArray | None = None
    scales: HostArray | None = None
    preparation: Preparation | None = None


class _Scaled(Derived):
    """So that a file larger than memory needs no second copy."""

    def __init__(self, base: HostArray, means: HostArray, scales: HostArray) -> None:
        self.base, self.shape, self.dtype = base, base.shape, np.dtype(np.float64)
        # Repeated, they let NumPy take a cache's worth of short rows as one long one.
        shape = max(1, _CACHED_CELLS // base.shape[1]), base.shape[1]
        self._means, self._scales = (np.broadcast_to(v, shape).copy() for v in (means, scales))

    def __getitem__(self, rows: slice | HostArray) -> HostArray:
        given = self.base[rows]
        scaled = np.empty(given.shape)
        for block in blocks(len(given), len(self._means)):
            part, size = scaled[block], block.stop - block.start
            part[:] = given[block]
            part -= self._means[:size]
            part /= self._scales[:size]
        return scaled


def numeric_features(
    job: Job, selection: Selection, results: Sequence[str] = ("cluster",)
) -> Features:
    return extract_features(
        job.file,
        columns=selection.columns or (),
        exclude=[*(selection.exclude or ()), *(selection.categorical or ())],
        results=[name for result in results for name in job.file.head.result_names(result)[:-1]],
        decimal=job.dialect.decimal,
    )


def numeric_input(
    job: Job, selection: Selection, metric: str, standardize: bool, results: Sequence[str]
) -> Input:
    # Coordinates have their own units, and scaling changes nothing about which cells differ.
    scale = standardize and metric not in ("haversine_km", "hamming")
    features, means, scales = numeric_features(job, selection, results), np.zeros(1), np.ones(1)
    values = features.values
    job.notes += _describe(job.file.count, features, scale, results[0] == "cluster")
    if scale:
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler()
        for block in blocks(len(values), _CELLS_AT_ONCE // values.shape[1]):
            scaler.partial_fit(np.ascontiguousarray(values[block], np.float64))
        means, scales = scaler.mean_, scaler.scale_
    table = Table(values, Schema(tuple(map(Column, features.names)), True))
    X = _Scaled(values, means, scales)
    return Input(table, features.rows, X if job.file.several else np.asarray(X), means, scales)


def _describe(total: int, features: Features, scaled: bool, clustering: bool) -> Iterator[str]:
    yield f"Used {len(features.rows):,} of {counted(total, 'row')}."
    yield f"Columns used: {listed(features.names, 30)}"
    if scaled:
        yield "  standardised to mean 0 and standard deviation 1 (unless --no-standardize)"
    else:
        yield "  in their own units, not standardised"
    if features.unused_columns:
        yield "Columns not used:"
        yield from (
            f"  {why}: {listed(names, 30)}" for why, names in features.unused_columns.items()
        )
    if features.unused_rows:
        result = "cluster" if clustering else "result"
        yield f"Rows not used, and left without a {result} (the first row of data is row 1):"
        reasons: dict[str, list[str]] = {}
        for why, rows in features.unused_rows.items():
            which = f"{'row' if len(rows) == 1 else 'rows'} {listed((rows + 1).tolist())}"
            reasons.setdefault(which, []).append(why)
        for which, whys in itertools.islice(reasons.items(), 30):
            yield f"  {which}: {listed(whys)}"
        if len(reasons) > 30:
            yield f"  and other rows, for gaps in {len(reasons) - 30} more columns"
    if clustering and ("not numeric" in features.unused_columns or features.unused_rows):
        yield "To use text, dates and rows with gaps too, add --method auto."
