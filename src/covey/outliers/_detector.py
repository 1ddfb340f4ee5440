"""What all detectors share: the threshold, scikit-learn's methods, and explaining a score."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any, Self

from sklearn.base import OutlierMixin

from covey._backend.arrays import Array, blocks, place_of
from covey._backend.operations import lookup, row_sums
from covey._backend.scratch import in_a_file, value_at_rank
from covey._blocks import Dataset, Results, rowwise
from covey._estimator import DistanceEstimator
from covey.kernels import Rows


class Detector(OutlierMixin, DistanceEstimator):
    contamination: Any
    threshold: Any

    def _fit_scores(self, data: Dataset) -> Array:
        """Learn from the training rows, and score them. The scores are at `Dataset.home`."""
        raise NotImplementedError

    def _scores(self, rows: Rows) -> Array:
        raise NotImplementedError

    def _references(self, rows: Rows) -> Iterator[tuple[slice, Rows, Array]]:
        """For each block of rows: some points, and for each row those it was scored against."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Score the rows of `X`, and set the threshold. `y` is ignored."""
        share, value = self.contamination, self._given_threshold()
        if value is None and not (isinstance(share, Real) and 0 <= float(share) <= 0.5):
            raise ValueError(f"contamination must be a share from 0 to 0.5, not {share!r}.")
        with self._training_data(X) as data:
            scores, count = self._fit_scores(data), len(data)
            with data.home.active():
                if value is None:
                    value = value_at_rank(scores, max(0, count - 1 - round(share * count)))
                self.threshold_, self.outlier_scores_ = float(value), scores
                verdicts = Results(count, data.home, in_a_file(scores))
                for block in blocks(count, 1 << 20):
                    verdicts.write(block.start, self._verdicts(scores[block]))
                self.labels_ = verdicts.whole()
        return self

    def _given_threshold(self) -> float | None:
        value = self.threshold
        if value is not None and not (isinstance(value, Real) and not math.isnan(value)):
            raise ValueError(f"threshold must be a number or None, not {value!r}.")
        return self.threshold

    @property
    def offset_(self) -> float:
        return -self.threshold_

    def _verdicts(self, scores: Array) -> Array:
        xp = place_of(scores).xp
        return 1 - 2 * xp.astype(scores > self.threshold_, xp.int64)

    def _apply(self, X: Any, finish: Any) -> Array:
        with self._new_rows(X) as rows:
            return place_of(X).put(finish(self._scores(rows)))

    @rowwise
    def outlier_score(self, X: Any) -> Array:
        """Scores for new rows, on the scale of `outlier_scores_`: higher is more anomalous."""
        return self._apply(X, lambda scores: scores)

    @rowwise
    def score_samples(self, X: Any) -> Array:
        """Minus `outlier_score`, as scikit-learn has it."""
        return self._apply(X, lambda scores: -scores)

    @rowwise
    def decision_function(self, X: Any) -> Array:
        """The threshold less the score: negative for outliers."""
        return self._apply(X, lambda scores: self.threshold_ - scores)

    @rowwise
    def predict(self, X: Any) -> Array:
        """-1 for each row that scores above `threshold_`, and 1 for the others."""
        return self._apply(X, self._verdicts)

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X).labels_

    @rowwise
    def explain(self, X: Any) -> Array:
        """Which columns drive each row's score.

        Returns, for each row and column, that column's share of the distances from the row to the
        neighbours or centre that it was scored against. A row's shares sum to 1, or are all 0 if it
        is at no distance. Columns are in training order. `X` may hold training rows.
        """
        with self._new_rows(X) as rows:
            xp, parts = rows.xp, []
            for block, points, chosen in self._references(rows):
                terms = row_sums(column_terms(rows[block], points, chosen))
                total = row_sums(terms)[:, None]
                parts.append(terms / xp.where(total > 0, total, 1.0))
            return place_of(X).put(xp.concat(parts))


def column_terms(rows: Rows, points: Rows, chosen: Array) -> Array:
    """(rows, references, columns): what each column adds to each distance, before any root."""
    xp, metric = rows.xp, rows.metric
    if metric.name in ("precomputed", "haversine"):
        raise ValueError(f"A {metric.name} distance cannot be shared out among columns.")
    x = xp.astype(rows.values, xp.float64)[:, None, :]
    y = xp.astype(lookup(points.values, chosen), xp.float64)
    if rows.extra is not None:  # cosine compares rows of unit length
        x_norm, y_norm = rows.extra[:, None, None], lookup(points.extra, chosen)[:, :, None]
        x, y = x / xp.where(x_norm > 0, x_norm, 1.0), y / xp.where(y_norm > 0, y_norm, 1.0)
    weights = 1.0 if metric.weights is None else rows.place.put(metric.weights)
    gaps = xp.abs(x - y)
    if metric.mixture:
        _, slopes, caps = map(rows.place.put, metric.mixture.terms)
        return xp.where(xp.isnan(gaps), 0.0, xp.minimum(gaps * slopes, caps))
    if metric.weights is not None:
        gaps = xp.where(weights > 0, gaps, 0.0)
    if metric.name == "hamming":
        return weights * xp.astype(gaps > 0, xp.float64)
    if metric.name == "chebyshev":
        return xp.where(gaps == xp.max(gaps, axis=2, keepdims=True), gaps, 0.0)
    largest = xp.max(gaps, axis=(1, 2), keepdims=True)
    return weights * (gaps / xp.where(largest > 0, largest, 1.0)) ** (
        1 if metric.name == "manhattan" else metric.p
    )
