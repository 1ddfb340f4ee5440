"""Fuzzy c-means (Dunn 1973; Bezdek 1981): every row belongs to every cluster to some degree.

With many columns and a high `m`, the centres can all drift to the overall mean. Lower `m` then.
"""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any, Self, TypeVar

from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import Array, blocks, namespace, ordered_sum, place_of
from covey._backend.memory import check_result_fits
from covey._backend.progress import report
from covey._backend.threads import parallel_map
from covey._backend.validation import as_amount, as_count, check_choice
from covey._estimator import checked_n_clusters, random_generator, row_weights
from covey.cluster._centers import CenterClusterer
from covey.cluster._kmeans import given_centers, mean_variance
from covey.cluster._lloyd import lloyd
from covey.cluster._seeding import RowSampler, greedy_plus_plus
from covey.kernels import Assigner, Rows, distance_matrix, shared_sums, tier_at

Result = TypeVar("Result")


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
        if not 1 < as_amount(self.m, "m") < float("inf"):
            raise ValueError(f"m must be greater than 1, not {self.m!r}. For m = 1, use KMeans.")
        tol, max_iter = as_amount(self.tol, "tol"), as_count(self.max_iter, "max_iter")
        with self._training_rows(X) as checked:
            rows, xp, home = checked.squared(), checked.xp, place_of(X)
            k = checked_n_clusters(self.n_clusters, len(rows))
            _check_memberships_fit(rows, k)
            weights, assigner = row_weights(sample_weight, len(rows), rows.place), Assigner(rows)
            centers, least_shift = (
                self._start(assigner, weights, k),
                tol**2 * mean_variance(rows, weights),
            )
            for iteration in range(1, max_iter + 1):
                report("Moving the centres", iteration - 1, max_iter)
                previous, centers = centers, self._step(rows, weights, centers)
                if converged := float(xp.sum((centers - previous) ** 2)) <= least_shift:
                    break
            centers = xp.astype(centers, rows.values.dtype)
            memberships = self._memberships(rows, centers)
            self.objective_, crispness = self._totals(rows, weights, centers)
            self.partition_coefficient_ = crispness / (
                len(rows) if weights is None else float(xp.sum(weights))
            )
            self.cluster_centers_, self.membership_ = home.put(centers), home.put(memberships)
            self.labels_ = home.put(assigner.labels(Rows(centers, rows.metric)))
            self.n_iter_, self._n_features_out = iteration, k
        if tol and not converged:
            message = f"FuzzyCMeans was still moving after max_iter={max_iter} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _start(self, assigner: Assigner, weights: Array | None, k: int) -> Array:
        rows, xp = assigner.rows, assigner.rows.xp
        if not isinstance(self.init, str):
            return given_centers(self.init, rows, k)
        check_choice(self.init, "init", ("k-means++",))
        sampler = RowSampler(rows, weights, random_generator(self.random_state))
        seeds = xp.astype(rows[greedy_plus_plus(assigner.screened, sampler, k)].values, xp.float64)
        # A centre that starts on a row is held there by that row's full membership.
        return xp.astype(lloyd(assigner, weights, seeds, 3, 0, False).centers, xp.float64)

    def _step(self, rows: Rows, weights: Array | None, centers: Array) -> Array:
        xp, origin = rows.xp, rows.xp.mean(centers, axis=0)

        def add_up(block: slice, memberships: Array, _: Array) -> Array:
            shares = (
                memberships**self.m if weights is None else memberships**self.m * weights[block]
            )
            sums = shared_sums(rows.values[block, :], shares, origin)
            return xp.concat([sums, xp.sum(shares, axis=1, keepdims=True)], axis=1)

        sums = functools.reduce(operator.add, map_memberships(rows, centers, self.m, add_up))
        mass = sums[:, -1:]
        return xp.where(mass > 0, origin + sums[:, :-1] / xp.where(mass > 0, mass, 1.0), centers)

    def _totals(self, rows: Rows, weights: Array | None, centers: Array) -> tuple[float, float]:
        """The objective, and the sum of squared memberships."""
        xp = rows.xp

        def add_up(block: slice, memberships: Array, squares: Array) -> Array:
            terms = xp.stack([memberships**self.m * squares, memberships * memberships])
            return xp.sum(terms if weights is None else terms * weights[block], axis=(1, 2))

        totals = ordered_sum(xp.stack(map_memberships(rows, centers, self.m, add_up)))
        return float(totals[0]), float(totals[1])

    def _memberships(self, rows: Rows, centers: Array) -> Array:
        _check_memberships_fit(rows, centers.shape[0])
        out = rows.place.empty((len(rows), centers.shape[0]), rows.xp.float64)

        def write(block: slice, memberships: Array, _: Array) -> None:
            out[block, :] = memberships.T

        map_memberships(rows, centers, self.m, write)
        return out

    def predict_proba(self, X: Any) -> Array:
        """The memberships of new rows."""
        with self._new_rows(X) as rows:
            return place_of(X).put(
                self._memberships(rows.squared(), rows.place.put(self.cluster_centers_))
            )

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
        with self._new_rows(X) as rows:
            weights = row_weights(sample_weight, len(rows), rows.place)
            return -self._totals(rows.squared(), weights, rows.place.put(self.cluster_centers_))[0]

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * as_count(self.n_clusters, "n_clusters") * (400 if fitting else 8)


def map_memberships(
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


def _check_memberships_fit(rows: Rows, k: int) -> None:
    what = f"A table of {len(rows):,} x {k:,} memberships"
    check_result_fits(rows.place, 8 * len(rows) * k, what, "Use fewer clusters or rows, or KMeans.")
