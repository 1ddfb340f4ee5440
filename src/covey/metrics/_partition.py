"""Cluster labels as codes, with noise dealt with as the caller says."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import Array, HostArray
from covey._backend.labels import as_labels, encode_labels
from covey._backend.operations import set_rows
from covey._backend.parameters import check_choice
from covey.kernels import Rows, checked_rows


def encode_clusters(labels: Any, name: str, noise: str) -> tuple[HostArray, HostArray, HostArray]:
    """The label of each cluster, the rows that count, and those rows' cluster numbers."""
    check_choice(noise, "noise", ("exclude", "cluster", "singletons"))
    clusters, codes = encode_labels(as_labels(labels), name)
    numeric = clusters.dtype.kind in "ifO"
    (found,) = np.nonzero(clusters == -1) if numeric and noise != "cluster" else (codes[:0],)
    if len(found) == 0:
        return clusters, np.arange(len(codes)), codes
    is_noise, clusters = codes == found[0], np.delete(clusters, found[0])
    codes = codes - (codes > found[0])
    if noise == "exclude":
        return clusters, np.flatnonzero(~is_noise), codes[~is_noise]
    codes[is_noise] = len(clusters) + np.arange(is_noise.sum())
    return np.concatenate([clusters, np.full(is_noise.sum(), -1)]), np.arange(len(codes)), codes


class Partition(NamedTuple):
    rows: Rows  # those that count
    codes: Array
    sizes: HostArray
    clusters: HostArray  # the label of each code
    kept: HostArray  # where `rows` stood among all `total` rows
    total: int

    def spread(self, values: Array) -> Array:
        """A float64 for each of the rows that count, as one for all rows, with NaN for the rest."""
        place = self.rows.place
        everyone = place.full(self.total, np.nan, place.xp.float64)
        set_rows(everyone, place.put(self.kept), values)
        return everyone


@contextmanager
def partition(X: Any, labels: Any, noise: str, at_least: int, *metric: Any) -> Iterator[Partition]:
    """`at_least` is how many clusters the score needs."""
    labels = as_labels(labels)
    clusters, kept, codes = encode_clusters(labels, "labels", noise)
    with checked_rows(X, *metric) as rows:
        if len(rows) != (count := len(labels)):
            raise ValueError(
                f"X has {len(rows)} rows and labels has {count}: pass one label for each."
            )
        if len(clusters) < at_least:
            besides = ", besides noise" if len(kept) < count else ""
            raise ValueError(
                f"The labels name {len(clusters)} clusters{besides}, and this score needs at least "
                f"{at_least}."
            )
        counted = rows if len(kept) == count else rows.subset(kept)
        codes32 = rows.place.put(codes.astype(np.int32))
        yield Partition(counted, codes32, np.bincount(codes), clusters, kept, count)
