"""Whether a prepared table has segments at all, and how many. All of this works on a sample."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc
from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import HostArray
from covey._backend.progress import STARTS, report
from covey._frames import Table
from covey._table import ResultTable
from covey.cluster import KMeans, KMedoids, choose_k
from covey.cluster._null import grid_of
from covey.kernels import Rows, distance_matrix, pairwise_distances, read_rows
from covey.metrics import silhouette_score
from covey.workflows._preparation import Preparation, Step

_LEVEL, _WEAKEST_RELATION, _CLASSES = 1e-3, 0.1, 8
_MEDOID_ROWS, _SHUFFLES, _LEAST_GAP = 1000, 5, 0.1


class Structure(NamedTuple):
    k: int
    evidence: ResultTable
    basis: str  # what it was found in, or looked for in
    column: str | None = None  # if it shows in one alone
    relevance: Mapping[str, float] = {}  # of each nominal column to groups found in the numbers


def _coarse(cells: HostArray, step: Step) -> HostArray:
    """A few classes of like size, and -1 for gaps."""
    present = ~np.isnan(cells)
    if step.nominal:
        ranks = np.full(len(step.column.levels), _CLASSES - 1)
        ranks[list(step.common[:_CLASSES])] = range(min(len(step.common), _CLASSES))
        return np.where(present, ranks[np.where(present, cells, 0).astype(np.intp)], -1)
    edges = np.quantile(cells[present], [0.2, 0.4, 0.6, 0.8]) if present.any() else np.zeros(1)
    return np.where(present, edges.searchsorted(cells), -1)


def _relation(first: HostArray, second: HostArray, level: float) -> float:
    """Cramér's V; or 0 if it is faint, or Pearson's test does not show it at this `level`."""
    both = (first >= 0) & (second >= 0)
    counts = np.bincount(
        first[both] * _CLASSES + second[both], minlength=_CLASSES * (first.max() + 2)
    ).reshape(-1, _CLASSES)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return 0.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    # Cells that expect almost no rows would make the statistic jump by chance.
    statistic = np.sum((counts - expected) ** 2 / np.maximum(expected, 1))
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    strength = float(np.sqrt(statistic / counts.sum() / (min(counts.shape) - 1)))
    return strength if chdtrc(freedom, statistic) < level and strength > _WEAKEST_RELATION else 0.0


def unrelated_categories(sample: Table, preparation: Preparation) -> list[str]:
    """The nominal columns that tell nothing of any other. They would cut every segment in parts."""
    steps = preparation.steps
    classes = [_coarse(sample.cells(step.column.name), step) for step in steps]
    return [
        step.column.name
        for step, own in zip(steps, classes, strict=True)
        if step.nominal
        and not any(
            _relation(own, other, _LEVEL / len(steps)) for other in classes if other is not own
        )
    ]


def find_structure(
    sample: Table, preparation: Preparation, max_k: int, rng: np.random.Generator
) -> Structure:
    """Numbers must have more than one peak; or categories must agree enough to form groups."""
    found = _in_numbers(sample, preparation, max_k, rng)
    nominal = [index for index, step in enumerate(preparation.used) if step.nominal]
    if not nominal or (found.k > 1 and len(nominal) == 1):
        return found
    points = preparation.coordinates(sample)[:_MEDOID_ROWS]
    evidence = _against_shuffles(points, nominal, preparation, max_k, rng)
    gaps = np.where(
        evidence["gap"] > np.maximum(_LEAST_GAP, 4 * evidence["gap_sd"]), evidence["gap"], 0
    )
    # The gap levels off at the true k, but may go on creeping up.
    k = int(evidence["k"][np.argmax(gaps >= 0.9 * gaps.max())]) if gaps.any() else 1
    silhouettes = dict(zip(evidence["k"].tolist(), evidence["silhouette"], strict=True))
    if found.k > 1 and (k == 1 or silhouettes.get(found.k, 0) >= silhouettes[k] - 0.02):
        return found
    return Structure(k, evidence, "the categories" if k > 1 else "the numbers or the categories")


def _in_numbers(
    sample: Table, preparation: Preparation, max_k: int, rng: np.random.Generator
) -> Structure:
    steps, columns = [step for step in preparation.used if not step.nominal], []
    if not steps:
        return Structure(1, ResultTable(), "the numbers")
    for step in steps:
        cells = sample.cells(step.column.name).astype(np.float64)
        if step.knee:  # logarithms of counts are unevenly spaced, and each would pass for a peak
            cells += grid_of(cells[~np.isnan(cells)])[0] * rng.random(len(cells))
        columns.append(step.scaled(cells))
    points = np.column_stack(columns)
    whole = ~np.isnan(points).any(axis=1)
    rows = np.flatnonzero(whole) if whole.sum() >= min(len(points) / 2, 1000) else None
    points = _borrowed(points[:2000], rng) if rows is None else points[rows]
    choice = choose_k(points, max_k, random_state=rng)
    column = None if choice.column is None else steps[choice.column].column.name
    relevance = {}
    if choice.k > 1 and (nominal := [step for step in preparation.used if step.nominal]):
        own = points if choice.column is None else points[:, [choice.column]]
        groups = KMeans(choice.k, n_init=5, random_state=rng).fit_predict(own).astype(np.int64)
        for step in nominal:
            cells = sample.cells(step.column.name)[slice(len(points)) if rows is None else rows]
            relevance[step.column.name] = max(_relation(groups, _coarse(cells, step), 0.01), 0.05)
    return Structure(choice.k, choice.table, "the numbers", column, relevance)


def _borrowed(points: HostArray, rng: np.random.Generator) -> HostArray:
    """Gaps filled from one near row each. A mean or median would make a peak of its own."""
    points = np.where(np.isnan(points).all(axis=0), 0, points)
    distances, filled = pairwise_distances(points, metric="gower"), points.copy()
    for index, gaps in enumerate(np.isnan(points).T):
        near = np.argsort(distances[np.ix_(gaps, ~gaps)], axis=1, stable=True)[:, :20]
        donors = near[np.arange(len(near)), rng.integers(near.shape[1], size=len(near))]
        filled[gaps, index] = points[~gaps, index][donors]
    return filled


def _against_shuffles(
    points: HostArray,
    nominal: list[int],
    preparation: Preparation,
    max_k: int,
    rng: np.random.Generator,
) -> ResultTable:
    """The gap statistic of k-medoids, against the same rows with each nominal column shuffled."""
    ks = np.arange(2, max(2, min(max_k, len(points) // 5)) + 1)
    logs, silhouettes = np.zeros((_SHUFFLES + 1, len(ks))), np.zeros(len(ks))
    for draw in range(_SHUFFLES + 1):
        report(STARTS, draw, _SHUFFLES + 1)
        distances = distance_table(points, preparation)
        whole = distances.sum(axis=0).min()
        for position, k in enumerate(ks.tolist()):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model = KMedoids(k, "precomputed", n_init=1 + 2 * (not draw), random_state=rng).fit(
                    distances
                )
            # The floor keeps a perfect fit, which few categories soon allow, from being infinite.
            logs[draw, position] = np.log(model.inertia_ / (whole or 1) + 0.05)
            if not draw and model.labels_.any():
                silhouettes[position] = silhouette_score(
                    distances, model.labels_, metric="precomputed"
                )
        points = points.copy()
        points[:, nominal] = rng.permuted(points[:, nominal], axis=0)
    gaps, spread = logs[1:].mean(axis=0) - logs[0], logs[1:].std(axis=0, ddof=1)
    return ResultTable(k=ks, silhouette=silhouettes, gap=gaps, gap_sd=spread)


def distance_table(points: HostArray, preparation: Preparation) -> HostArray:
    """All the distances within a sample of `Preparation.coordinates`."""
    rows = Rows(*read_rows(points, "gower", **preparation.gower["metric_params"]))
    return distance_matrix(rows, rows, np.float64)
