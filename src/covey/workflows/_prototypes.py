"""A typical row for each segment, and how far other rows are from those."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import HostArray, blocks
from covey._backend.labels import members_by_label
from covey.cluster import KMeans, KMedoids
from covey.kernels import assign
from covey.neighbors import NearestNeighbors
from covey.workflows._preparation import Preparation

_ROWS_FOR_PAM, _CLARA_SAMPLE = 8000, 4000


@dataclass(frozen=True)
class Prototypes:
    points: HostArray  # in `Preparation.coordinates`
    preparation: Preparation

    @property
    def by_gower(self) -> bool:
        return self.preparation.gaps == "skipped"

    @property
    def _stretch(self) -> HostArray:
        return np.sqrt([step.weight for step in self.preparation.used])

    def nearest(self, points: HostArray, device: str | None = None) -> tuple[HostArray, HostArray]:
        """Each row's distance and prototype; NaN and -1 for a row with no value at all."""
        gaps = np.isnan(points)
        if self.by_gower:
            search = NearestNeighbors(1, device=device, **self.preparation.gower).fit(self.points)
            distances, labels = (found[:, 0] for found in search.kneighbors(points))
        else:
            centers, points = self.points * self._stretch, points * self._stretch
            distances, labels = assign(np.where(gaps, 0, points), centers)
            partial = np.flatnonzero(gaps.any(axis=1))
            for block in blocks(len(partial), (1 << 20) // centers.size):
                rows = partial[block]
                squares = np.nansum((points[rows, None] - centers) ** 2, axis=2)
                present = np.maximum(np.mean(~gaps[rows], axis=1), 1e-9)
                distances[rows] = np.sqrt(squares.min(axis=1) / present)
                labels[rows] = squares.argmin(axis=1)
        empty = gaps.all(axis=1)
        return np.where(empty, np.nan, distances), np.where(empty, -1, labels)


def of_groups(points: HostArray, labels: HostArray, preparation: Preparation) -> Prototypes:
    """Means, and most common categories. Every label from 0 up must have rows."""
    groups = members_by_label(labels + 1)[1:]
    centers = np.full((len(groups), points.shape[1]), np.nan)
    for index, step in enumerate(preparation.used):
        for label, members in enumerate(groups):
            own = points[members, index]
            if len(own := own[~np.isnan(own)]):
                common = step.nominal and np.bincount(own.astype(np.intp)).argmax()
                centers[label, index] = common if step.nominal else own.clip(*step.fences).mean()
    return Prototypes(
        centers if preparation.gaps == "skipped" else np.nan_to_num(centers), preparation
    )


def search(
    points: HostArray,
    k: int,
    preparation: Preparation,
    rng: np.random.Generator,
    device: str | None,
) -> tuple[Prototypes, str]:
    """The best prototypes for these rows, and the name of the method."""
    prototypes = Prototypes(points[:0], preparation)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if not prototypes.by_gower:
            starts = int(np.clip(1e9 / (k * len(points) * (points.shape[1] + 16)), 2, 10))
            means = KMeans(k, n_init=starts, random_state=rng, device=device)
            centers = means.fit(points * prototypes._stretch).cluster_centers_ / prototypes._stretch
            return Prototypes(centers, preparation), "k-means"
        exact = len(points) <= _ROWS_FOR_PAM
        medoids = KMedoids(
            k,
            method="fasterpam" if exact else "clara",
            n_init=3,
            sample_size=max(_CLARA_SAMPLE, 4 * k),
            random_state=rng,
            device=device,
            **preparation.gower,
        ).fit(points)
    name = f"{'PAM' if exact else 'CLARA'} with Gower distances"
    return Prototypes(points[medoids.medoid_indices_], preparation), name
