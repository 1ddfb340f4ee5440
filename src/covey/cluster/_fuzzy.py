"""Fuzzy c-means (Dunn 1973; Bezdek 1981): every row belongs to every cluster to some degree.

With many columns and a high `m`, the centres can all drift to the overall mean. Lower `m` then.
"""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import Array, Place, blocks, is_dask, namespace, place_of
from covey._backend.memory import check_result_fits
from covey._backend.operations import ordered_sum
from covey._backend.parameters import as_amount, as_count, check_choice
from covey._backend.progress import report
from covey._backend.scratch import in_a_file
from covey._backend.threads import parallel_map
from covey._blocks import Block, Dataset, rowwise
from covey._estimator import checked_n_clusters, random_generator
from covey.cluster._centers import CenterClusterer
from covey.cluster._coreset import lottery_for
from covey.cluster._kmeans import given_centers, mean_variance
from covey.cluster._lloyd import added, lloyd
from covey.cluster._seeding import greedy_plus_plus
from covey.kernels import Metric, Rows, distance_matrix, shared_sums, tier_at


class FuzzyCMeans(CenterClusterer):
    """Soft clustering: each row's memberships sum to 1.

    Parameters
    ----------
    n_clusters : int
    m : float
        The fuzzifier, over 1. Near 1 this is k-means; higher values share rows more evenly.
    init : "k-means++" or array of shape (n_clusters, d)
        Greedy k-means++ and a few k-means steps, or the given centres.
    tol : float
        Stop once the centres move by at most this many of the columns' typical standard deviation.
    max_iter : int
    random_state, device
        As for `KMeans`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, d)
    membership_ : array of shape (n, n_clusters)
        A row that lies on a centre belongs to it alone.
    labels_ : array of shape (n,)
        The cluster of greatest membership, which is the nearest centre's.
    objective_ : float
        The weighted sum of ``membership ** m`` times the squared distance.
    partition_coefficient_ : float
        The mean sum of squared memberships: from 1 / n_clusters (no structure) to 1 (crisp).
    n_iter_ : int

    Examples
    --------
    >>> model = FuzzyCMeans(2, init=[[0], [10]]).fit([[0], [0], [5], [10], [10]])
    >>> model.membership_[2].round(2), model.overlapping(0.3)[1:3].tolist()
    (array([0.5, 0.5]), [[True, False], [True, True]])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        m: float = 2.0,
        init: Any = "k-means++",
        tol: float = 1e-4,
        max_iter: int = 1000,
        *,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.m = m
        self.init = init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        with self._training_data(X, sample_weight) as data:
            k = checked_n_clusters(self.n_clusters, len(data))
            if not (in_a_file(data.values) or is_dask(data.values)):
                _check_memberships_fit(data.home, len(data), k)
            centers, iterations, converged = self._best_centers(data)
            self.objective_, crispness = data.fold(_totals, added, centers, self.m)
            weight = len(data) if data.weights is None else float(data.weights.sum())
            self.partition_coefficient_ = crispness / weight
            self.cluster_centers_ = data.home.put(centers)
            self.membership_ = data.collect(_block_memberships, centers, self.m)
            self.labels_ = data.collect(Block.labels, centers)
            self.n_iter_, self._n_features_out = iterations, k
        if self.tol and not converged:
            message = f"FuzzyCMeans was still moving after max_iter={self.max_iter} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _best_centers(self, data: Dataset) -> tuple[Array, int, bool]:
        """For checked rows under the squared Euclidean metric: the centres, the iterations that
        they took, and whether they came to rest."""
        if not 1 < as_amount(self.m, "m") < float("inf"):
            raise ValueError(f"m must be greater than 1, not {self.m!r}. For m = 1, use KMeans.")
        tol, max_iter = as_amount(self.tol, "tol"), as_count(self.max_iter, "max_iter")
        xp, centers = data.place.xp, self._start(data, self.n_clusters)
        least_shift = tol and tol**2 * mean_variance(data)
        for iteration in range(1, max_iter + 1):
            report("Moving the centres", iteration - 1, max_iter)
            origin = xp.mean(centers, axis=0)
            sums = data.fold(_shared_sums, operator.add, centers, origin, self.m)
            previous, mass = centers, sums[:, -1:]
            centers = xp.where(
                mass > 0, origin + sums[:, :-1] / xp.where(mass > 0, mass, 1.0), centers
            )
            if converged := float(xp.sum((centers - previous) ** 2)) <= least_shift:
                break
        return xp.astype(centers, data.dtype), iteration, converged

    def _start(self, data: Dataset, k: int) -> Array:
        if not isinstance(self.init, str):
            return given_centers(self.init, data, k)
        check_choice(self.init, "init", ("k-means++",))
        lottery = lottery_for(data, k, random_generator(self.random_state))
        seeds = lottery.rows[greedy_plus_plus(lottery, k)].float64()
        # A centre that starts on a row is held there by that row's full membership.
        return data.place.xp.astype(lloyd(data, seeds, 3, 0).centers, data.place.xp.float64)

    def _working_metric(self, metric: Metric) -> Metric:
        return Metric("sqeuclidean", metric.columns)

    @rowwise
    def predict_proba(self, X: Any) -> Array:
        """The memberships of new rows."""
        with self._new_rows(X) as rows:
            centers = rows.place.put(self.cluster_centers_)
            return place_of(X).put(_memberships(rows.squared(), centers, self.m))

    def overlapping(self, threshold: float, X: Any = None) -> Array:
        """Whether each training row, or row of `X`, has at least this membership in each cluster.

        A row can be in several clusters, or in none.
        """
        self._check_fitted()
        if as_amount(threshold, "threshold") > 1:
            raise ValueError(f"threshold is a membership, from 0 to 1, not {threshold!r}.")
        memberships = self.membership_ if X is None else self.predict_proba(X)
        with place_of(memberships).active():
            return memberships >= float(threshold)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the `objective_` that these rows would have: higher is better."""
        with self._new_data(X, sample_weight) as data:
            return -data.fold(_totals, added, data.place.put(self.cluster_centers_), self.m)[0]

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * as_count(self.n_clusters, "n_clusters") * (400 if fitting else 8)


def _shared_sums(block: Block, centers: Array, origin: Array, m: float) -> Array:
    """Each centre's share of the rows' offsets from `origin`, and in a last column of their
    weight."""
    rows, weights, xp = block.rows, block.weights, block.place.xp

    def add_up(part: slice, memberships: Array, _: Array) -> Array:
        shares = memberships**m if weights is None else memberships**m * weights[part]
        sums = shared_sums(rows.values[part, :], shares, origin)
        return xp.concat([sums, xp.sum(shares, axis=1, keepdims=True)], axis=1)

    return functools.reduce(operator.add, map_memberships(rows, centers, m, add_up))


def _totals(block: Block, centers: Array, m: float) -> tuple[Array, ...]:
    """The objective, and the sum of squared memberships."""
    weights, xp = block.weights, block.place.xp

    def add_up(part: slice, memberships: Array, squares: Array) -> Array:
        terms = xp.stack([memberships**m * squares, memberships * memberships])
        return xp.sum(terms if weights is None else terms * weights[part], axis=(1, 2))

    totals = ordered_sum(xp.stack(map_memberships(block.rows, centers, m, add_up)))
    return float(totals[0]), float(totals[1])


def _block_memberships(block: Block, centers: Array, m: float) -> Array:
    return _memberships(block.rows, centers, m)


def _memberships(rows: Rows, centers: Array, m: float) -> Array:
    _check_memberships_fit(rows.place, len(rows), centers.shape[0])
    out = rows.place.empty((len(rows), centers.shape[0]), rows.xp.float64)

    def write(part: slice, memberships: Array, _: Array) -> None:
        out[part, :] = memberships.T

    map_memberships(rows, centers, m, write)
    return out


def map_memberships[Result](
    rows: Rows, centers: Array, m: float, use: Callable[[slice, Array, Array], Result]
) -> list[Result]:
    """`use` each block's (k, rows) memberships and squared distances. Blocks depend on the
    sizes alone, and so does the order of sums."""
    tier, k = tier_at(rows.place), centers.shape[0]

    def run(block: slice) -> Result:
        squares = distance_matrix(Rows(centers, rows.metric), rows[block], rows.xp.float64)
        return use(block, _memberships_from(squares, m), squares)

    size = max(64, 128 * tier.BLOCK_QUERIES // max(k, rows.columns // 8))
    return parallel_map(
        run, blocks(len(rows), size), tier.workers(len(rows) * k * (rows.columns + 32))
    )


def _memberships_from(squares: Array, m: float) -> Array:
    """From squared distances, with one centre to a row. Ratios to the least cannot overflow."""
    xp = namespace(squares)
    least = xp.min(squares, axis=0)
    if xp.any(least == 0):
        on_center = squares == 0
        ratios = xp.where(on_center, 1.0, least / xp.where(on_center, 1.0, squares))
    else:
        ratios = least / squares
    if m != 2:
        ratios = ratios ** (1 / (m - 1))
    return ratios / xp.sum(ratios, axis=0)


def _check_memberships_fit(place: Place, rows: int, k: int) -> None:
    what = f"A table of {rows:,} x {k:,} memberships"
    check_result_fits(place, 8 * rows * k, what, "Use fewer clusters or rows, or KMeans.")
