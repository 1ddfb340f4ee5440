"""DBSCAN (Ester, Kriegel, Sander and Xu 1996), in three passes that keep no neighbour lists: find
the core rows, join them, and give each other row to its nearest core row."""

import enum
from typing import Any, Self

import numpy as np

from covey._backend.arrays import Array, place_of, to_host
from covey._backend.operations import count_labels, lookup, number_by_appearance
from covey._backend.parameters import as_amount, as_count
from covey._estimator import row_weights
from covey._table import ResultTable
from covey.cluster._by_neighbor import NeighborClusterer
from covey.kernels import Proximity, Rows, Screened, check_k, checked_rows, neighbors, result_dtype


class Role(enum.IntEnum):
    """The values of `DBSCAN.roles_`."""

    NOISE = 0
    BORDER = 1
    CORE = 2


class DBSCAN(NeighborClusterer):
    """Density-based clustering, exact and in linear memory at any `eps`.

    A border row, and a new row in `predict`, joins its nearest core row within `eps` (on a tie, the
    first), so the clusters do not depend on the order of the work.

    Parameters
    ----------
    eps : float
        The radius, inclusive. With ``metric="haversine_km"`` it is in kilometres.
    min_samples : int
        The rows, or their total weight, within `eps` of a core row, itself included.
    metric, p, metric_params, device
        As for `KMedoids`.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Clusters are numbered by their first core row. Noise is -1.
    roles_ : int8 array of shape (n,)
        Each row's `Role`.
    core_sample_indices_, components_ : arrays
        The core rows' numbers and values. A precomputed metric has no `components_`: it is None.
    n_clusters_ : int

    Examples
    --------
    >>> model = DBSCAN(eps=1, min_samples=3).fit([[0], [1], [2], [9]])
    >>> model.labels_.tolist(), [Role(role).name for role in model.roles_]
    ([0, 0, 0, -1], ['BORDER', 'CORE', 'BORDER', 'NOISE'])
    """

    def __init__(
        self,
        eps: float = 0.5,
        min_samples: int = 5,
        *,
        metric: str = "euclidean",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        eps, enough = as_amount(self.eps, "eps"), as_count(self.min_samples, "min_samples")
        with self._training_rows(X) as rows:
            xp, home = rows.xp, place_of(X)
            weights = row_weights(sample_weight, len(rows), rows.place)
            labels, core = _dbscan(Proximity(rows), eps, enough, weights)
            (numbers,) = xp.nonzero(core)
            self._remember(rows, home, labels, numbers, eps)
            self.roles_ = home.put(xp.astype(labels >= 0, xp.int8) + xp.astype(core, xp.int8))
            self.core_sample_indices_, self.components_ = home.put(numbers), None
            if not rows.metric.precomputed:
                self.components_ = (
                    self._stored.values if self._stored else home.put(rows.values[:0, :])
                )
        return self


def _dbscan(near: Proximity, eps: float, enough: int, weights: Array | None) -> tuple[Array, Array]:
    core = near.crowded(eps, enough, weights)
    xp, labels = place_of(core).xp, number_by_appearance(near.chains(eps, core), core)
    nearest = near.nearest_member(eps, core)
    return xp.where(nearest >= 0, lookup(labels, xp.where(nearest >= 0, nearest, 0)), -1), core


def k_distances(
    X: Any, k: int = 4, *, metric: str = "euclidean", p: float = 2, w: Any = None
) -> Array:
    """Each row's distance to its `k`-th nearest other row, ascending.

    With ``min_samples = k + 1``, a row is core exactly if this distance is at most `eps`. A knee in
    the curve is the usual first guess at `eps`.

    Examples
    --------
    >>> k_distances([[0], [1], [3], [10]], k=1)
    array([1., 1., 2., 7.])
    """
    with checked_rows(X, metric, p, w) as rows:
        return place_of(X).put(_k_distances(rows, check_k(k, "k", len(rows), exclude_self=True)))


def _k_distances(rows: Rows, k: int) -> Array:
    # The row itself, at distance 0, is one more neighbour.
    distances, _ = neighbors(rows, Screened(rows.as_points()), k + 1, result_dtype(rows))
    return rows.xp.sort(distances[:, -1])


def eps_sweep(
    X: Any,
    eps: Any = None,
    min_samples: int = 5,
    *,
    metric: str = "euclidean",
    p: float = 2,
    w: Any = None,
) -> ResultTable:
    """What `DBSCAN` finds at each of several radii.

    By default these are the radii at which 25% to 100% of the rows are core. A good `eps` lies in
    a range over which the table changes little.

    Returns
    -------
    ResultTable
        Columns ``eps`` and ``clusters``, and as shares of all rows ``noise`` and ``largest``.

    Examples
    --------
    >>> eps_sweep([[0], [1], [5], [6], [20]], eps=[1, 4], min_samples=2)
    eps  clusters  noise  largest
      1         2    0.2      0.4
      4         1    0.2      0.8
    """
    enough = as_count(min_samples, "min_samples")
    with checked_rows(X, metric, p, w) as rows:
        if eps is None:
            curve = to_host(
                _k_distances(rows, check_k(enough, "min_samples", len(rows), False) - 1)
            )
            shares = [0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 1]
            eps = np.unique(np.quantile(curve, shares, method="inverted_cdf"))
        radii = np.array([as_amount(radius, "eps") for radius in np.atleast_1d(to_host(eps))])
        near, found = Proximity(rows), []
        for radius in radii.tolist():
            labels, _ = _dbscan(near, radius, enough, None)
            noise, *sizes = to_host(count_labels(labels + 1, int(rows.xp.max(labels)) + 2))
            found.append((len(sizes), noise, max(sizes, default=0)))
    clusters, noise, largest = np.array(found, np.int64).reshape(-1, 3).T
    return ResultTable(
        eps=radii, clusters=clusters, noise=noise / len(rows), largest=largest / len(rows)
    )
