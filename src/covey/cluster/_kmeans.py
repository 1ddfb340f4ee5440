"""The k-means estimator."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from covey._backend.arrays import Array, is_sparse, namespace
from covey._backend.parameters import as_amount, as_count, check_choice
from covey._backend.progress import STARTS, report
from covey._backend.validation import as_matrix
from covey._blocks import Block, Dataset
from covey._estimator import checked_n_clusters, random_generator
from covey.cluster._centers import CenterClusterer, warn_of_empty_clusters
from covey.cluster._coreset import lottery_for
from covey.cluster._lloyd import Solution, lloyd, on_sphere
from covey.cluster._seeding import (
    distinct_rows,
    greedy_plus_plus,
    parallel_plus_plus,
    uniform_positions,
)
from covey.kernels import TIE, Assigner, Metric, mean_and_scatter, prepare

_DEFAULT_STARTS = {"k-means++": 1, "k-means||": 1, "random": 10, "uniform": 10}
_MANY_CELLS = 1 << 17


class MeansClusterer(CenterClusterer):
    """What the two forms of k-means share: their metrics and their starts."""

    init: Any
    n_init: int | str
    metric: str
    _TAKES_SPARSE = True

    def _read(self, X: Any, matrix: Callable[[Any, str], Array]) -> tuple[Array, Metric]:
        check_choice(self.metric, "metric", ("euclidean", "cosine"))
        return super()._read(X, matrix)

    def _working_metric(self, metric: Metric) -> Metric:
        return metric if metric.name == "cosine" else Metric("sqeuclidean", metric.columns)

    def _starts(
        self, data: Dataset, k: int, rng: np.random.Generator, sample_size: int | None = None
    ) -> Iterator[Array]:
        starts = self._points_to_start_from(data, k, rng, sample_size)
        return map(on_sphere, starts) if data.metric.name == "cosine" else starts

    def _start_count(self) -> int:
        count = None if self.n_init == "auto" else as_count(self.n_init, "n_init")
        if not isinstance(self.init, str):
            return 1
        check_choice(self.init, "init", tuple(_DEFAULT_STARTS))
        return count or _DEFAULT_STARTS[self.init]

    def _points_to_start_from(
        self, data: Dataset, k: int, rng: np.random.Generator, sample_size: int | None
    ) -> Iterator[Array]:
        count = self._start_count()
        if not isinstance(self.init, str):
            yield given_centers(self.init, data, k)
            return
        lottery = None if self.init == "uniform" else lottery_for(data, k, rng, sample_size)
        assigner = Assigner(lottery.rows) if lottery else None
        for done in range(count):
            report(STARTS, done, count)
            if lottery is None or assigner is None:
                yield uniform_positions(data, k, rng)
                continue
            if self.init == "k-means++":
                seeds = greedy_plus_plus(lottery, k)
            elif self.init == "k-means||":
                seeds = parallel_plus_plus(assigner, lottery, k)
            else:
                seeds = distinct_rows(lottery, k)
            yield lottery.rows[seeds].float64()


class KMeans(MeansClusterer):
    """k-means clustering by Lloyd's algorithm, with exact assignments.

    `X` may also be a sparse matrix, a Dask array, or a .npy or Parquet file of any size.

    Parameters
    ----------
    n_clusters : int
    init : {"k-means++", "k-means||", "random", "uniform"} or array of shape (n_clusters, d)
        Greedy k-means++; its variant that draws in five rounds, for large `n_clusters`; random
        rows; random positions in the box around the data; or the given centres.
    n_init : int or "auto"
        Starts to try, keeping the lowest SSE. "auto" is 10 for "random" and "uniform", else 1.
    max_iter : int
    tol : float
        Stop once the centres' summed squared shift is at most `tol` times the mean variance of the
        columns. With 0, stop only when no row changes cluster.
    keep_history : bool
        Record `history_`, at the cost of one more pass per iteration.
    metric : {"euclidean", "cosine"}
        Under "cosine" only a row's direction counts, and centres have length 1.
    random_state : int, numpy.random.Generator or None
    device : {None, "auto", "cpu", "cuda"}
        Where to compute; by default, where the data is. Results return to where the data is.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, d)
    labels_ : array of shape (n,)
    inertia_ : float
        The weighted sum of squared distances to the nearest centre (SSE), or of cosine distances.
    n_iter_ : int
    history_ : list of (centers, inertia, moved) named tuples, or None
        One per iteration of the best start: the centres that rows were assigned to, the SSE of that
        assignment, and how many rows changed cluster.

    Examples
    --------
    >>> model = KMeans(2, init=[[0.0], [9.0]]).fit([[0.0], [2.0], [10.0], [12.0]])
    >>> model.labels_.tolist(), model.cluster_centers_.tolist(), model.inertia_
    ([0, 0, 1, 1], [[1.0], [11.0]], 4.0)
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        keep_history: bool = False,
        metric: str = "euclidean",
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.keep_history = keep_history
        self.metric = metric
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        with self._training_data(X, sample_weight) as data:
            best, home = self._best_means(data), data.home
            self.labels_ = data.collect(Block.labels, best.centers)
            self.cluster_centers_ = home.put(best.centers)
            self._n_features_out = best.centers.shape[0]
            self.inertia_, self.n_iter_ = best.inertia, best.iterations
            history = [step._replace(centers=home.put(step.centers)) for step in best.history]
            self.history_ = history if self.keep_history else None
        warn_of_empty_clusters(best.filled, self._n_features_out)
        return self

    def _best_means(self, data: Dataset) -> Solution:
        """For checked rows, under the squared Euclidean metric or cosine."""
        max_iter, tol = as_count(self.max_iter, "max_iter"), as_amount(self.tol, "tol")
        k, best, count = checked_n_clusters(self.n_clusters, len(data)), None, self._start_count()
        least_shift, precisely = _least_shift(data, tol, count)

        def run(rows: Dataset, start: Array) -> Solution:
            return lloyd(rows, start, max_iter, least_shift, self.keep_history, precisely)

        starts = self._starts(data, k, random_generator(self.random_state))
        work = len(data) * (data.columns + 8) * (k + 8)
        # Histories are too large to hold many at once.
        in_turn = (run(data, start) for start in starts)
        for found in in_turn if self.keep_history else data.runs(run, starts, count, work):
            if best is None or found.inertia < best.inertia * (1 - TIE):
                best = found
        assert best is not None
        return best

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * as_count(self.n_clusters, "n_clusters") * (30 if fitting else 1)


def _least_shift(data: Dataset, tol: float, runs: int) -> tuple[float, Callable[[], float] | None]:
    """As `lloyd` takes it. `mean_variance` needs two passes, which a bound may spare one short run
    on a large table."""

    def precisely() -> float:
        return tol and tol * mean_variance(data)

    if runs > 1 or len(data) * data.columns <= _MANY_CELLS or data.metric.name == "cosine":
        return precisely(), None
    filled = int(data.values.counts.max()) / data.columns if data.sparse else 1
    return tol and tol * data.largest * data.largest * filled, precisely


def mean_variance(data: Dataset) -> float:
    """Of the columns. Unit rows have at most this much."""
    if data.metric.name == "cosine":
        return 1 / data.columns
    _, scatter, weight = data.fold(_scatter, _pooled)
    return scatter / weight / data.columns


def _scatter(block: Block) -> tuple[Array, float, float]:
    return mean_and_scatter(block.rows, block.weights)


def _pooled(
    first: tuple[Array, float, float], second: tuple[Array, float, float]
) -> tuple[Array, float, float]:
    """Chan, Golub and LeVeque's rule."""
    if not (first[2] and second[2]):
        return first if first[2] else second
    gap, weight = second[0] - first[0], first[2] + second[2]
    between = float(namespace(gap).sum(gap * gap)) * (first[2] / weight * second[2])
    return first[0] + gap * (second[2] / weight), first[1] + second[1] + between, weight


def given_centers(init: Any, data: Dataset, k: int) -> Array:
    given = data.place.put(as_matrix(init.toarray() if is_sparse(init) else init, "init"))
    xp = data.place.xp
    if given.shape != (k, data.columns):
        raise ValueError(
            f"init has shape {tuple(given.shape)}, but must hold n_clusters={k} centres of "
            f"{data.columns} columns each."
        )
    return prepare(xp.astype(given, xp.float64), data.metric, "init").values
