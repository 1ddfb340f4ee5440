"""The k-medoids estimator."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import Array, HostArray, Place
from covey._backend.operations import count_labels
from covey._backend.parameters import as_count, check_choice
from covey._backend.progress import STARTS, report
from covey._backend.validation import as_row_numbers
from covey._blocks import Block, Dataset
from covey._estimator import checked_n_clusters, random_generator
from covey.cluster._alternate import alternate
from covey.cluster._centers import CenterClusterer, inertia_of, warn_of_empty_clusters
from covey.cluster._lloyd import added
from covey.cluster._pam import Medoids, build, swap_eagerly, swap_steepest
from covey.cluster._seeding import distinct_rows, greedy_plus_plus
from covey.kernels import TIE, Lottery, Metric, Rows, Screened, Swaps

_METHODS = ("fasterpam", "pam", "alternate", "clara")
_STARTS = ("auto", "k-medoids++", "random", "build")


class _Solution(NamedTuple):
    medoids: HostArray
    points: Array  # the medoids, as `Block.labels` takes them
    filled: int
    total: float
    passes: int
    finished: bool


class KMedoids(CenterClusterer):
    """Clustering around k of the rows themselves, under any metric, with no n x n matrix.

    Parameters
    ----------
    n_clusters : int
    metric : str
        One of `covey.kernels.METRICS`. With "precomputed", ``X[i, j]`` is the distance from row i
        to training row j.
    method : {"fasterpam", "pam", "alternate", "clara"}
        "fasterpam" and classic "pam" both end where no swap of a medoid and another row lowers the
        total; the first needs a few passes over all pairs, the second one for each swap.
        "alternate" takes the best medoid within each cluster, which is quicker and worse.
        "clara" runs FasterPAM on samples and keeps the medoids that suit all rows best.
    n_init : int or "auto"
        Starts to try, or for "clara" samples. "auto" is 5 for "clara" and 1 otherwise.
    random_state : int, numpy.random.Generator or None
    init : {"auto", "k-medoids++", "random", "build"} or row numbers
        "auto" is PAM's BUILD for "pam", and otherwise "k-medoids++": greedy k-means++ on this
        metric's distances.
    max_iter : int or None
        The most passes; by default, as many as it takes.
    sample_size : int or None
        Rows in each "clara" sample; by default ``max(1000, 80 + 4 * n_clusters)``.
    p : float
        The power of the Minkowski metric.
    metric_params : dict or None
        ``{"w": column_weights}``. "gower" also takes "categorical", as a tree's
        `categorical_features`, and "ranges" to divide by.
    device : {None, "auto", "cpu", "cuda"}
        Where to compute; by default, where the data is. Results return to where the data is.

    Attributes
    ----------
    medoid_indices_ : array of shape (n_clusters,)
        Row numbers, ascending.
    cluster_centers_ : array of shape (n_clusters, d), or None with a precomputed metric
        Under "gower" it holds codes for categories: look up `medoid_indices_` in the table.
    labels_ : array of shape (n,)
    inertia_ : float
        The total distance from each row to its medoid.
    n_iter_ : int

    Examples
    --------
    >>> model = KMedoids(2, method="pam").fit([[0], [1], [2], [10], [11], [30]])
    >>> model.medoid_indices_.tolist(), model.inertia_
    ([2, 5], 20.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        metric: str = "euclidean",
        method: str = "fasterpam",
        n_init: int | str = "auto",
        random_state: Any = None,
        *,
        init: Any = "auto",
        max_iter: int | None = None,
        sample_size: int | None = None,
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.method = method
        self.n_init = n_init
        self.random_state = random_state
        self.init = init
        self.max_iter = max_iter
        self.sample_size = sample_size
        self.p = p
        self.metric_params = metric_params
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        check_choice(self.method, "method", _METHODS)
        with self._training_data(X) as data:
            k, home = checked_n_clusters(self.n_clusters, len(data)), data.home
            if data.metric.precomputed:
                _check_diagonal(data.whole())
            best = self.best_medoids(data, k)
            self.labels_ = data.collect(Block.labels, best.points)
            self.medoid_indices_ = home.put(best.medoids)
            self.inertia_, self.n_iter_, self._n_features_out = best.total, best.passes, k
            self.cluster_centers_ = None if data.metric.precomputed else home.put(best.points)
        warn_of_empty_clusters(best.filled, k)
        if not best.finished and self.max_iter:
            message = f"KMedoids was still improving after max_iter={self.max_iter} passes."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def best_medoids(self, data: Dataset, k: int) -> _Solution:
        rng, clara, best = random_generator(self.random_state), self.method == "clara", None
        count = (5 if clara else 1) if self.n_init == "auto" else as_count(self.n_init, "n_init")
        init = self._checked_init(len(data), k)
        if not clara:
            swaps = Swaps(data.whole())
            starts = _starts(swaps.rows, k, init, rng)
        # BUILD and given medoids would only repeat themselves.
        for done in range(count if clara or _is_random(init) else 1):
            report(STARTS, done, count)
            if clara:
                known = best.medoids if best else None if isinstance(init, str) else init
                medoids, passes, finished = self._on_sample(data, k, init, known, rng)
            else:
                medoids, passes, finished = self._improve(swaps, next(starts))
            medoids = np.sort(medoids)
            points = (
                data.whole().as_points()[medoids] if data.metric.precomputed else data.take(medoids)
            )
            sizes, total = data.fold(_outcome, added, points.values)
            if best is None or total < best.total * (1 - TIE):
                filled = int(data.place.xp.count_nonzero(sizes))
                best = _Solution(medoids, points.values, filled, total, passes, finished)
        assert best is not None
        return best

    def _checked_init(self, n: int, k: int) -> str | HostArray:
        if isinstance(self.init, str):
            check_choice(self.init, "init", _STARTS)
            default = "build" if self.method == "pam" else "k-medoids++"
            return default if self.init == "auto" else self.init
        given = as_row_numbers(self.init, "init", n)
        if given.shape != (k,):
            raise ValueError(f"init must list n_clusters={k} row numbers, not {given.shape}.")
        return given

    def _improve(self, swaps: Swaps, start: HostArray) -> tuple[HostArray, int, bool]:
        limit = sys.maxsize if self.max_iter is None else as_count(self.max_iter, "max_iter", 0)
        if self.method == "alternate":
            return alternate(swaps.rows, start, limit)
        medoids = Medoids(swaps, start)
        passes, finished = (swap_steepest if self.method == "pam" else swap_eagerly)(medoids, limit)
        return medoids.indices, passes, finished

    def _on_sample(
        self,
        data: Dataset,
        k: int,
        init: str | HostArray,
        known: HostArray | None,
        rng: np.random.Generator,
    ) -> tuple[HostArray, int, bool]:
        """One round of CLARA (Kaufman and Rousseeuw 1990, chapter 3): the sample includes the best
        medoids `known` so far."""
        size = max(1000, 80 + 4 * k) if self.sample_size is None else self.sample_size
        size = min(as_count(size, "sample_size", k), len(data))
        sample = rng.choice(len(data), size, replace=False)
        if known is not None:
            sample = np.concatenate([known, sample[~np.isin(sample, known)]])[:size]
        subset = data.whole().subset(sample) if data.metric.precomputed else data.take(sample)
        start = next(_starts(subset, k, init if isinstance(init, str) else np.arange(k), rng))
        medoids, passes, finished = self._improve(Swaps(subset), start)
        return sample[medoids], passes, finished

    def _centers_for(self, place: Place, metric: Metric) -> Rows:
        if metric.precomputed:
            return Rows(place.put(self.medoid_indices_, place.xp.float64)[:, None], metric)
        return super()._centers_for(place, metric)

    def _work(self, rows: int, fitting: bool) -> float:
        k = as_count(self.n_clusters, "n_clusters")
        return 3 * rows * rows if fitting and self.method != "clara" else rows * k


def _outcome(block: Block, medoids: Array) -> tuple[Array, ...]:
    return count_labels(block.labels(medoids), medoids.shape[0]), inertia_of(block, medoids)


def _is_random(init: str | HostArray) -> bool:
    return isinstance(init, str) and init != "build"


def _starts(
    rows: Rows, k: int, init: str | HostArray, rng: np.random.Generator
) -> Iterator[HostArray]:
    if not _is_random(init):
        yield build(Swaps(rows), k) if isinstance(init, str) else init
    lottery = Lottery(Screened(rows), None, rng)
    while True:
        yield (distinct_rows(lottery, k) if init == "random" else greedy_plus_plus(lottery, k))


def _check_diagonal(rows: Rows) -> None:
    xp, own = rows.xp, rows.place.arange(len(rows))
    diagonal = rows.values[own, own]
    row = int(xp.argmax(diagonal))
    # Matrices from other libraries often carry rounding noise there.
    if float(diagonal[row]) > 0.01 * float(xp.max(rows.values[row, :])):
        raise ValueError(
            f"Row {row} is at distance {float(diagonal[row]):g} from itself, but a precomputed "
            "matrix needs a zero diagonal. Pass distances, not similarities."
        )
