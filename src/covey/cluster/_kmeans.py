"""The k-means estimator."""

from collections.abc import Iterator
from typing import Any, Self

from covey._backend.arrays import Array, place_of
from covey._backend.progress import STARTS, report
from covey._backend.validation import as_amount, as_count, as_matrix, check_choice
from covey._estimator import checked_n_clusters, random_generator, row_weights
from covey.cluster._centers import CenterClusterer, warn_of_empty_clusters
from covey.cluster._lloyd import Solution, lloyd
from covey.cluster._seeding import (
    TIE,
    RowSampler,
    greedy_plus_plus,
    parallel_plus_plus,
    uniform_positions,
)
from covey.kernels import Assigner, Rows, mean_and_scatter, prepare

_DEFAULT_STARTS = {"k-means++": 1, "k-means||": 1, "random": 10, "uniform": 10}


class KMeans(CenterClusterer):
    """k-means clustering by Lloyd's algorithm, with exact assignments.

    Parameters
    ----------
    n_clusters : int
    init : {"k-means++", "k-means||", "random", "uniform"} or array of shape (n_clusters, d)
        Greedy k-means++; its variant that makes only five passes, for large `n_clusters`; random
        rows; random positions in the box around the data; or the given centres.
    n_init : int or "auto"
        Starts to try, keeping the lowest SSE. "auto" is 10 for "random" and "uniform", else 1.
    max_iter : int
    tol : float
        Stop once the centres' summed squared shift is at most `tol` times the mean variance of the
        columns. With 0, stop only when no row changes cluster.
    keep_history : bool
        Record `history_`, at the cost of one more pass per iteration.
    random_state : int, numpy.random.Generator or None
    device : {None, "auto", "cpu", "cuda"}
        Where to compute; by default, where the data is. Results return to where the data is.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, d)
    labels_ : array of shape (n,)
    inertia_ : float
        The weighted sum of squared distances to the nearest centre (SSE).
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
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.keep_history = keep_history
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        max_iter = as_count(self.max_iter, "max_iter")
        tol = as_amount(self.tol, "tol")
        with self._training_rows(X) as checked:
            k, home = checked_n_clusters(self.n_clusters, len(checked)), place_of(X)
            rows = checked.squared()
            assigner, weights = Assigner(rows), row_weights(sample_weight, len(rows), rows.place)
            least_shift = tol and tol * mean_variance(rows, weights)
            best: Solution | None = None
            for start in self._starts(assigner, weights, k):
                found = lloyd(assigner, weights, start, max_iter, least_shift, self.keep_history)
                if best is None or found.inertia < best.inertia * (1 - TIE):
                    best = found
            assert best is not None
            self.cluster_centers_, self.labels_ = home.put(best.centers), home.put(best.labels)
            self.inertia_, self.n_iter_, self._n_features_out = best.inertia, best.iterations, k
            history = [step._replace(centers=home.put(step.centers)) for step in best.history]
            self.history_ = history if self.keep_history else None
        warn_of_empty_clusters(best.filled, k)
        return self

    def _starts(self, assigner: Assigner, weights: Array | None, k: int) -> Iterator[Array]:
        rows, xp = assigner.rows, assigner.rows.xp
        count = None if self.n_init == "auto" else as_count(self.n_init, "n_init")
        if not isinstance(self.init, str):
            yield given_centers(self.init, rows, k)
            return
        check_choice(self.init, "init", tuple(_DEFAULT_STARTS))
        count = count or _DEFAULT_STARTS[self.init]
        sampler = RowSampler(rows, weights, random_generator(self.random_state))
        for done in range(count):
            report(STARTS, done, count)
            if self.init == "uniform":
                yield uniform_positions(sampler, k)
                continue
            if self.init == "k-means++":
                seeds = greedy_plus_plus(assigner.screened, sampler, k)
            elif self.init == "k-means||":
                seeds = parallel_plus_plus(assigner, sampler, k)
            else:
                seeds = sampler.distinct(k)
            yield xp.astype(rows[seeds].values, xp.float64)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def _cost(self, distances: Array) -> Array:
        return distances * distances

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * as_count(self.n_clusters, "n_clusters") * (30 if fitting else 1)


def mean_variance(rows: Rows, weights: Array | None) -> float:
    _, scatter, weight = mean_and_scatter(rows, weights)
    return scatter / weight / rows.columns


def given_centers(init: Any, rows: Rows, k: int) -> Array:
    given = rows.place.put(as_matrix(init, "init"))
    if given.shape != (k, rows.columns):
        raise ValueError(
            f"init has shape {tuple(given.shape)}, but must hold n_clusters={k} centres of "
            f"{rows.columns} columns each."
        )
    return prepare(rows.xp.astype(given, rows.xp.float64), rows.metric, "init").values
