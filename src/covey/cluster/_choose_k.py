"""How many clusters there are, if any."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from covey._backend.arrays import HostArray, to_host
from covey._backend.operations import count_labels
from covey._backend.parameters import as_amount, as_count
from covey._backend.progress import STARTS, report
from covey._backend.validation import as_floats
from covey._blocks import LocalDataset
from covey._estimator import random_generator
from covey._table import ResultTable
from covey.cluster._lloyd import Solution, lloyd
from covey.cluster._null import UnimodalNull
from covey.cluster._seeding import greedy_plus_plus
from covey.cluster._valleys import count_groups
from covey.kernels import (
    Assigner,
    Lottery,
    Metric,
    Rows,
    checked_rows,
    distances_to,
    first_copies,
    mean_and_scatter,
)
from covey.metrics import adjusted_rand_score, silhouette_score

_FINER, _ROWS_PER_CELL = (1.3, 1.6, 2, 2.5, 3), 10
_STARTS, _MAX_ITER, _TOLERANCE, _RESAMPLES = 2, 30, 1e-3, 5


class ChoiceOfK(NamedTuple):
    """The recommended `k`, and the `table` that it was read from.

    If the clusters show only in one column taken alone, `column` is its number, and the table is
    for that column.
    """

    k: int
    table: ResultTable
    column: int | None = None

    def __repr__(self) -> str:
        verdict = "No structure found: k=1" if self.k == 1 else f"Recommended: k={self.k}"
        where = "" if self.column is None else f", along column {self.column} alone"
        return f"{verdict}{where}\n{self.table!r}"


def choose_k(
    X: Any,
    max_k: int = 10,
    *,
    alpha: float = 0.01,
    n_references: int = 20,
    sample_size: int = 2000,
    random_state: Any = 0,
) -> ChoiceOfK:
    """Compare k-means for each k with k-means on like data that has no clusters.

    There is structure only if two tests agree. The *gap* (Tibshirani, Walther and Hastie 2001), by
    which the log of the SSE is lower than on reference data, must stand out; that data keeps each
    column's skew and the correlations, but has one peak. And the rows must thin out between some
    k-means cells, leaving at least two *groups*. Otherwise the answer is 1.

    The gap's favourite k is recommended if all its cells are groups of their own, or if most are
    and the silhouette favours it too. Otherwise it is the number of groups that recurs most as k
    grows, and the clusters may have shapes that k-means cannot follow. Scale the columns first.

    Parameters
    ----------
    X : array of shape (n, d)
    max_k : int
        The table goes from 1 to this, or to the most that the distinct rows allow.
    alpha : float
        The chance of finding structure in data like the reference, over all k together.
    n_references : int
    sample_size : int
        Of more rows than this, a random sample is clustered.
    random_state : int, numpy.random.Generator or None

    Returns
    -------
    ChoiceOfK
        Its table has the columns ``k``; ``sse`` and ``smallest`` (that cluster's size), over all
        rows; ``silhouette``; ``gap``, ``gap_sd`` and ``significant``; ``groups``; and
        ``stability``, the mean adjusted Rand index against clusterings of bootstrap resamples.

    Examples
    --------
    >>> noise = np.random.default_rng(0).lognormal(size=(300, 2))
    >>> choose_k(noise, max_k=4).k, choose_k(np.r_[noise, noise + 30], max_k=4).k
    (1, 2)
    """
    if not 0 < as_amount(alpha, "alpha") < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    draws, rng = as_count(n_references, "n_references", 3), random_generator(random_state)
    max_k = as_count(max_k, "max_k")
    with checked_rows(X) as rows:
        size = min(len(rows), as_count(sample_size, "sample_size", 2))
        sampled = np.sort(rng.choice(len(rows), size, replace=False))
        choice, null = _compare(rows.squared(), sampled, max_k, alpha, draws, rng)
        if choice.k == 1 and rows.columns > 1:
            # Among many columns of equal spread, k-means seldom finds the one that has clusters.
            column = int(null.departures.argmax())
            alone = Rows(
                as_floats(rows.values[:, column : column + 1], "X"), Metric("sqeuclidean", 1)
            )
            narrow, _ = _compare(alone, sampled, max_k, alpha / rows.columns, draws, rng)
            if narrow.k > 1:
                return narrow._replace(column=column)
    return choice


def _compare(
    rows: Rows, sampled: HostArray, max_k: int, alpha: float, draws: int, rng: np.random.Generator
) -> tuple[ChoiceOfK, UnimodalNull]:
    size = len(sampled)
    sample = Rows(rows.xp.astype(rows[sampled].values, rows.xp.float64), rows.metric)
    limit = max(1, min(len(np.unique(first_copies(sample))), size // 2))
    ks = np.arange(1, min(max_k, limit) + 1)
    # Bent clusters show as groups only once the cells are small.
    finer = (max(max_k, 10) * np.array(_FINER)).astype(int)
    finer = finer[finer <= min(limit, size // _ROWS_PER_CELL)]

    fits = _fit_each(sample, ks, rng, 5 * _STARTS)
    null = UnimodalNull(to_host(sample.values), rng)
    references = np.zeros((draws, len(ks)))
    for draw in range(draws):
        report(STARTS, draw, draws)
        drawn = Rows(rows.place.put(null.draw()), rows.metric)
        references[draw] = _log_shares(_fit_each(drawn, ks, rng, _STARTS))
    gap = references.mean(0) - _log_shares(fits)
    sd = references.std(0, ddof=1) * np.sqrt(1 + 1 / draws)
    significant = gap > sd * stdtrit(draws - 1, 1 - alpha / max(1, len(ks) - 1))
    cells = [*fits, *_fit_each(sample, finer, rng, _STARTS)] if len(finer) else fits
    assigner = Assigner(sample)
    labels = (to_host(assigner.labels(Rows(fit.centers, sample.metric))) for fit in cells)
    groups = np.array(
        [
            count_groups(null.spread, own, to_host(fit.centers))
            for own, fit in zip(labels, cells, strict=True)
        ]
    )
    table = ResultTable(k=ks, **_describe(rows, sample, fits, rng))
    table.update(gap=gap, gap_sd=sd, significant=significant, groups=groups[: len(ks)])
    return ChoiceOfK(_recommend(table, groups), table), null


def _recommend(table: ResultTable, groups: HostArray) -> int:
    """`groups` goes on beyond the table, to finer clusterings."""
    ks, gap, significant = table["k"], table["gap"], table["significant"]
    if not significant.any() or groups.max() < 2:
        return 1
    best = np.where(significant, gap, -np.inf).argmax()
    by_gap = np.argmax(significant & (gap >= gap[best] - table["gap_sd"][best]))
    seconded = by_gap == np.nanargmax(table["silhouette"])
    if groups[by_gap] / ks[by_gap] >= 1 or (seconded and groups[by_gap] / ks[by_gap] > 1 / 2):
        return int(ks[by_gap])
    votes = np.bincount(np.minimum(groups[groups > 1], ks[-1]))
    return int(np.flatnonzero(votes == votes.max())[-1])


def _fit_each(rows: Rows, ks: HostArray, rng: np.random.Generator, starts: int) -> list[Solution]:
    """The first k seeds of a k-means++ start are themselves a start for k clusters."""
    data = LocalDataset.of(rows)
    lottery = Lottery(data.screened(), None, rng)
    least_shift = _TOLERANCE * mean_and_scatter(rows)[1] / len(rows) / rows.columns
    seeds = [rows[greedy_plus_plus(lottery, int(ks[-1]))].float64() for _ in range(starts)]
    return [
        min(
            (
                lloyd(data, start[:k, :], _MAX_ITER, least_shift)
                for start in seeds[: 1 if k == 1 else None]
            ),
            key=lambda solution: solution.inertia,
        )
        for k in ks.tolist()
    ]


def _log_shares(fits: list[Solution]) -> HostArray:
    """The log of the share of the scatter that each k leaves. Less than rounding counts as that."""
    totals = np.array([fit.inertia for fit in fits])
    return np.log(np.maximum(totals / totals[0], 2.0**-52)) if totals[0] else 0 * totals


def _describe(
    rows: Rows, sample: Rows, fits: list[Solution], rng: np.random.Generator
) -> dict[str, HostArray]:
    xp, ks, size = rows.xp, np.arange(1, len(fits) + 1), len(sample)
    everyone, sampled = Assigner(rows), Assigner(sample)
    resampled = [
        _fit_each(sample[rng.integers(size, size=size)], ks, rng, _STARTS)
        for _ in range(_RESAMPLES)
    ]
    found = []
    for k, fit, *others in zip(ks.tolist(), fits, *resampled, strict=True):
        centers = Rows(fit.centers, rows.metric)
        labels = everyone.labels(centers)
        sse = float(xp.sum(distances_to(rows, centers, labels)))
        smallest = int(xp.min(count_labels(labels, k)))
        own = sampled.labels(centers)
        silhouette = silhouette_score(sample.values, own) if k > 1 else np.nan
        again = (sampled.labels(Rows(other.centers, rows.metric)) for other in others)
        found.append(
            (
                sse,
                silhouette,
                np.mean([adjusted_rand_score(own, a) for a in again]),
                smallest,
            )
        )
    return dict(
        zip(
            ("sse", "silhouette", "stability", "smallest"),
            map(np.array, zip(*found, strict=True)),
            strict=True,
        )
    )
