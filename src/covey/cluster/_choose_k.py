"""How many clusters there are, if any."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from covey._backend.arrays import HostArray, count_labels, to_host
from covey._backend.progress import STARTS, report
from covey._backend.validation import as_amount, as_count
from covey._estimator import random_generator
from covey._table import ResultTable
from covey.cluster._centers import squared
from covey.cluster._lloyd import Solution, lloyd
from covey.cluster._null import UnimodalNull
from covey.cluster._seeding import RowSampler, greedy_plus_plus
from covey.kernels import Assigner, Rows, checked_rows, distances_to, first_copies, mean_and_scatter
from covey.metrics import adjusted_rand_score, silhouette_score

_STARTS, _MAX_ITER, _TOLERANCE, _RESAMPLES = 2, 30, 1e-3, 5


class ChoiceOfK(NamedTuple):
    """The recommended `k`, and the `table` that it was read from."""

    k: int
    table: ResultTable

    def __repr__(self) -> str:
        verdict = "No structure found: k=1" if self.k == 1 else f"Recommended: k={self.k}"
        return f"{verdict}\n{self.table!r}"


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

    The gap (Tibshirani, Walther and Hastie 2001) is how much lower the log of the SSE is than on the
    reference data. That data keeps each column's skew and the correlations, but has one peak. If no
    gap stands out the answer is 1; otherwise it is the smallest k whose gap is within one standard
    deviation of the largest. Scale the columns first, as you would for k-means.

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
        rows; ``silhouette``; ``gap``, ``gap_sd`` and ``significant``; and ``stability``, the mean
        adjusted Rand index between the clustering and those of bootstrap resamples.

    Examples
    --------
    >>> noise = np.random.default_rng(0).lognormal(size=(300, 2))
    >>> choose_k(noise, max_k=4).k, choose_k(np.r_[noise, noise + 30], max_k=4).k
    (1, 2)
    """
    if not 0 < as_amount(alpha, "alpha") < 1:
        raise ValueError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    draws, rng = as_count(n_references, "n_references", 3), random_generator(random_state)
    with checked_rows(X) as checked:
        rows, xp = squared(checked), checked.xp
        size = min(len(rows), as_count(sample_size, "sample_size", 2))
        sample = rows[np.sort(rng.choice(len(rows), size, replace=False))]
        sample = Rows(xp.astype(sample.values, xp.float64), rows.metric)
        most = max(
            1, min(as_count(max_k, "max_k"), len(np.unique(first_copies(sample))), size // 2)
        )
        ks = np.arange(1, most + 1)

        fits = _fit_each(sample, ks, rng, 5 * _STARTS)
        null = UnimodalNull(to_host(sample.values), rng) if most > 1 else None
        references = np.zeros((draws, most))
        for draw in range(draws if null else 0):
            report(STARTS, draw, draws)
            drawn = Rows(rows.place.put(null.draw()), rows.metric)
            references[draw] = _log_shares(_fit_each(drawn, ks, rng, _STARTS))
        gap, sd = (
            references.mean(0) - _log_shares(fits),
            references.std(0, ddof=1) * np.sqrt(1 + 1 / draws),
        )
        significant = (gap > sd * stdtrit(draws - 1, 1 - alpha / max(1, most - 1))) & (ks > 1)
        k = 1
        if significant.any():
            best = np.where(significant, gap, -np.inf).argmax()
            k = int(ks[significant & (gap >= gap[best] - sd[best])][0])
        table = ResultTable(k=ks, **_describe(rows, sample, fits, rng))
    table.update(gap=gap, gap_sd=sd, significant=significant)
    return ChoiceOfK(k, table)


def _fit_each(rows: Rows, ks: HostArray, rng: np.random.Generator, starts: int) -> list[Solution]:
    """The first k seeds of a k-means++ start are themselves a start for k clusters."""
    assigner, sampler = Assigner(rows), RowSampler(rows, None, rng)
    least_shift = _TOLERANCE * mean_and_scatter(rows)[1] / len(rows) / rows.columns
    seeds = [
        rows[greedy_plus_plus(assigner.screened, sampler, int(ks[-1]))].values
        for _ in range(starts)
    ]
    return [
        min(
            (
                lloyd(assigner, None, start[:k, :], _MAX_ITER, least_shift, False)
                for start in seeds[: 1 if k == 1 else None]
            ),
            key=lambda solution: solution.inertia,
        )
        for k in ks.tolist()
    ]


def _log_shares(fits: list[Solution]) -> HostArray:
    """The log of the share of the scatter that each k leaves. Less than rounding counts as that."""
    totals = np.array([fit.inertia for fit in fits])
    return np.log(np.maximum(totals / (totals[0] or 1), 2.0**-52)) if totals[0] else 0 * totals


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
        sse, smallest = (
            float(xp.sum(distances_to(rows, centers, labels))),
            int(xp.min(count_labels(labels, k))),
        )
        silhouette = silhouette_score(sample.values, fit.labels) if k > 1 else np.nan
        again = (sampled.labels(Rows(other.centers, rows.metric)) for other in others)
        found.append(
            (
                sse,
                silhouette,
                np.mean([adjusted_rand_score(fit.labels, a) for a in again]),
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
