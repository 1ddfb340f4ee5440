"""Mini-batch k-means (Sculley 2010): each centre is the mean of all the rows that it was ever
given."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from covey._backend.arrays import Array, HostArray, blocks, to_host
from covey._backend.parameters import as_amount, as_count
from covey._backend.progress import report
from covey._blocks import Block, Dataset, LocalDataset
from covey._estimator import checked_n_clusters, random_generator
from covey.cluster._centers import warn_of_empty_clusters
from covey.cluster._coreset import random_rows
from covey.cluster._kmeans import MeansClusterer, mean_variance
from covey.cluster._lloyd import settle
from covey.cluster._running import RunningMeans
from covey.kernels import watch_for

_DRAWN_AT_ONCE = 1 << 15
# The cost is smoothed over a pass, but over no more than so many batches and rows for each cluster.
# A longer memory would go on forgetting the first costs, and take that for progress.
_BATCHES_SMOOTHED, _ROWS_SMOOTHED = 100, 1000


class MiniBatchKMeans(MeansClusterer):
    """k-means from small random batches: a little worse than `KMeans`, after a fraction of a pass.

    `partial_fit` learns from rows as they arrive, and keeps none of them.

    Parameters
    ----------
    n_clusters, init, metric, random_state, device
        As for `KMeans`.
    n_init : int or "auto"
        Starts to draw. Only the one that suits a sample best is improved.
    max_iter : int
        The most rows to draw, as a multiple of all rows.
    batch_size : int
    compute_labels : bool
        Whether to end with a pass for `labels_` and `inertia_`.
    tol : float
        If positive, stop once a batch moves the centres by at most this, measured as for `KMeans`.
    max_no_improvement : int or None
        Stop after so many batches in a row that do not lower the smoothed inertia.
    init_size : int or None
        The rows in the sample that a start is drawn from. By default 16 for each cluster, and at
        least 4,096.
    reassignment_ratio : float
        A centre with at most this share of the mean centre's weight moves to a badly served row.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, d)
    labels_, inertia_
        For the rows of the last call.
    n_steps_, n_iter_ : int
        The batches seen, and how many passes they come to.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, init=[[0.0], [9.0]])
    >>> for batch in ([[0.0], [10.0]], [[2.0], [12.0]]):
    ...     _ = model.partial_fit(batch)
    >>> model.cluster_centers_.tolist()
    [[1.0], [11.0]]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 100,
        batch_size: int = 1024,
        compute_labels: bool = True,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.compute_labels = compute_labels
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored."""
        size, tol = as_count(self.batch_size, "batch_size"), as_amount(self.tol, "tol")
        max_iter, limit = as_count(self.max_iter, "max_iter"), self.max_no_improvement
        patience = math.inf if limit is None else as_count(limit, "max_no_improvement", 0)
        with self._training_data(X, sample_weight) as data:
            rng, count = random_generator(self.random_state), len(data)
            size, means = min(size, count), self._begin(data, rng)
            least_shift = tol * mean_variance(data) if tol else -1.0
            window = min(count, _BATCHES_SMOOTHED * size + _ROWS_SMOOTHED * means.masses.shape[0])
            steps, rate = max_iter * count // size, min(1.0, 2 * size / (window + 1))
            if not tol:
                means.hasten()
            watch = watch_for(rate, patience, least_shift)
            for batches in _batches(data, size, steps, rng):
                report("Moving the centres", means.steps, steps)
                if means.follow(batches, watch, rng):
                    break
            filled = self._finish(data, means, rng, repair=True)
            self.n_iter_ = math.ceil(means.steps * size / count)
        warn_of_empty_clusters(filled, self._n_features_out)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step with all the rows of `X`. Unless `init` gives the centres, the first call
        needs at least `n_clusters` rows."""
        begun = hasattr(self, "n_features_in_")
        with (self._new_data if begun else self._training_data)(X, sample_weight) as data:
            place = data.place
            if begun:
                centers, masses = place.put(self._centers), place.put(self._masses)
                rng = self._rng
                means = RunningMeans(data, centers, masses, self.reassignment_ratio)
                means.steps, means.unjudged = self.n_steps_, self._unjudged
            else:
                rng = random_generator(self.random_state)
                means = self._begin(data, rng)
            means.learn(
                data.whole(), None if data.weights is None else place.put(data.weights), rng
            )
            self._finish(data, means, rng, repair=False)
            self.n_iter_ = getattr(self, "n_iter_", 0)
        return self

    def _begin(self, data: Dataset, rng: np.random.Generator) -> RunningMeans:
        k = as_count(self.n_clusters, "n_clusters")
        k = checked_n_clusters(k, len(data)) if isinstance(self.init, str) else k
        size = (
            max(4096, 16 * k) if self.init_size is None else as_count(self.init_size, "init_size")
        )
        starts = list(self._starts(data, k, rng, max(size, 4 * k)))
        if len(starts) > 1:
            sample = LocalDataset.of(
                data.take(random_rows(data, min(len(data), 4096 + 8 * k), rng))
            )
            starts.sort(key=lambda start: settle(sample, start)[1])
        masses = data.place.full(k, 0.0, data.place.xp.float64)
        return RunningMeans(data, starts[0], masses, self.reassignment_ratio)

    def _finish(
        self, data: Dataset, means: RunningMeans, rng: np.random.Generator, repair: bool
    ) -> int:
        """Returns how many clusters have rows, as far as is known."""
        centers = data.place.xp.astype(means.centers(), data.dtype)
        filled = k = centers.shape[0]
        if self.compute_labels:
            centers, self.inertia_, filled = settle(data, centers, repair)
            self.labels_ = data.collect(Block.labels, centers)
        else:
            for name in ("labels_", "inertia_"):
                self.__dict__.pop(name, None)
        self.cluster_centers_, self._n_features_out = data.home.put(centers), k
        self._centers, self._masses = to_host(means.centers()), to_host(means.masses)
        self.n_steps_, self._unjudged, self._rng = means.steps, means.unjudged, rng
        return filled

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return each row's label."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _work(self, rows: int, fitting: bool) -> float:
        return rows * as_count(self.n_clusters, "n_clusters") * (2 if fitting else 1)


def _batches(data: Dataset, size: int, steps: int, rng: np.random.Generator) -> Iterator[HostArray]:
    """Some at a time, each as a line of row numbers."""
    # Drawing by weight takes a pass over the weights, so then more is drawn at a time.
    rows = _DRAWN_AT_ONCE if data.weights is None else max(_DRAWN_AT_ONCE, len(data) // 8)
    for group in blocks(steps, min(max(rows // size, 1), rows // 1024)):
        yield random_rows(data, size * (group.stop - group.start), rng).reshape(-1, size)
