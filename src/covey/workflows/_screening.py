"""`find_outliers`: the rows of a table that are unlike the rest."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey import outliers
from covey._backend.arrays import HostArray, blocks
from covey._backend.parameters import as_amount, as_count, check_choice
from covey._backend.progress import report
from covey._backend.scratch import value_at_rank
from covey._backend.text import counted
from covey._blocks import rowwise
from covey._estimator import random_generator
from covey._frames import Schema, Table
from covey._table import ResultTable
from covey.workflows._preparation import Preparation, read_table

METHODS = ("knn", "lof", "density", "cluster", "small-cluster")
# Pairs of rows that a search may take: Euclidean ones are screened, and far cheaper than Gower's.
_EUCLIDEAN_PAIRS, _GOWER_PAIRS, _LEAST_SAMPLE, _BLOCK = 4e10, 2.5e9, 3000, 1 << 16


@dataclass(frozen=True, repr=False, eq=False)
class Screening:
    """What `find_outliers` found.

    Attributes
    ----------
    outlier_scores_ : array
        Higher is more anomalous. NaN for a row with no value at all.
    threshold : float
    labels_ : array
        -1 for rows that score above the threshold, and 1 for the others.
    detector : an estimator of `covey.outliers`
    """

    detector: Any
    preparation: Preparation
    method: str
    threshold: float
    outlier_scores_: HostArray

    @property
    def inputs(self) -> Schema:
        return self.preparation.inputs

    @property
    def labels_(self) -> HostArray:
        return np.where(self.outlier_scores_ > self.threshold, -1, 1)

    def _points(self, table: Table) -> HostArray:
        if self.preparation.gaps == "skipped":
            return self.preparation.coordinates(table)
        return self.preparation.matrix(table, fenced=False)

    @rowwise
    def outlier_score(self, table: Any) -> HostArray:
        known, scores = self.preparation.read(table), []
        for block in blocks(known.rows, _BLOCK):
            report("Scoring rows", block.start, known.rows)
            scores.append(
                self.detector.outlier_score(
                    self._points(known.take(np.arange(block.start, block.stop)))
                )
            )
        return np.where(np.isnan(known.values).all(axis=1), np.nan, np.concatenate(scores))

    @rowwise
    def predict(self, table: Any) -> HostArray:
        return np.where(self.outlier_score(table) > self.threshold, -1, 1)

    def assess(self, table: Any, scores: HostArray | None = None) -> ResultTable:
        """Each row's `outlier_score`; whether it is an `outlier`; and if so the `outlier_column`
        that adds most to its distance. `scores` spares computing those again."""
        known = self.preparation.read(table)
        scores = self.outlier_score(known) if scores is None else scores
        (flagged,), names = np.nonzero(scores > self.threshold), np.full(len(scores), None, object)
        if len(flagged):
            by_gower = self.preparation.gaps == "skipped"
            sources = np.array(self.inputs.names if by_gower else self.preparation.matrix_sources)
            names[flagged] = sources[
                self.detector.explain(self._points(known.take(flagged))).argmax(axis=1)
            ]
        return ResultTable(
            outlier_score=scores, outlier=scores > self.threshold, outlier_column=names
        )

    def headline(self) -> str:
        scores = self.outlier_scores_
        flagged = (
            f"Flagged {np.count_nonzero(scores > self.threshold):,} of "
            f"{counted(len(scores), 'row')}"
        )
        return f"{flagged}, with scores above {self.threshold:.4g}. Method: {self.method}."

    def __repr__(self) -> str:
        return f"{self.headline()}\n\n{self.preparation!r}"


def find_outliers(
    table: Any,
    method: str = "knn",
    *,
    contamination: float = 0.01,
    threshold: float | None = None,
    k: int | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    categorical_features: Any = None,
    random_state: Any = 0,
    device: str | None = None,
) -> Screening:
    """Score how unlike the others each row of a table is.

    Past 50,000 rows with categories or gaps, or 200,000 without, all rows are scored against a
    sample.

    Parameters
    ----------
    method : {"knn", "lof", "density", "cluster", "small-cluster"}
        The detectors of `covey.outliers`.
    contamination : float
        The share of rows to flag, rounded up.
    threshold : float, optional
        Or flag the scores above this.
    k : int, optional
        The number of neighbours, or of clusters.
    columns, exclude, categorical_features, random_state, device
        As for `segment`.

    Examples
    --------
    >>> rows = [[age, "adult"] for age in range(30, 50)] + [[age, "child"] for age in range(3, 13)]
    >>> find_outliers([*rows, [45, "child"]]).outlier_scores_.argmax()
    np.int64(30)
    """
    check_choice(method, "method", METHODS)
    if not as_amount(contamination, "contamination") <= 0.5:
        raise ValueError(f"contamination must be a share from 0 to 0.5, not {contamination!r}.")
    known, left_out = read_table(table, columns, exclude, categorical_features)
    preparation = Preparation.learn(known, bool(columns), left_out=left_out)
    rng = random_generator(random_state)
    known = preparation.read(known)
    (rows,) = np.nonzero(~np.isnan(known.values).all(axis=1))
    mixed = any(step.nominal for step in preparation.steps) or np.isnan(known.values[rows]).any()
    options: dict[str, Any] = {"device": device}
    if method.endswith("cluster"):
        kind: Any = (
            outliers.ClusterOutliers if method == "cluster" else outliers.SmallClusterOutliers
        )
        most, options["random_state"] = 500_000, rng.integers(2**31)
        usual = max(1, min(8 if method == "cluster" else 24, len(rows) // 10))
        if (
            mixed and method == "cluster"
        ):  # rows that share all categories make a spread of nearly 0
            options["method"] = "distance"
    else:
        kinds = {
            "knn": outliers.KNNOutliers,
            "lof": outliers.LocalOutlierFactor,
            "density": outliers.DensityOutliers,
        }
        kind, usual = kinds[method], max(1, min(20 if method == "lof" else 5, len(rows) // 3))
        most = max(int((_GOWER_PAIRS if mixed else _EUCLIDEAN_PAIRS) / len(rows)), _LEAST_SAMPLE)
        if mixed:
            preparation = dataclasses.replace(preparation, gaps="skipped")
            options |= preparation.gower
            # A row with few values is near too many others, and would vouch for them all.
            gaps = np.isnan(known.values[rows]).sum(axis=1)
            rows = rows[gaps <= np.quantile(gaps, 0.5, method="higher")]
    k, words = usual if k is None else as_count(k, "k"), ""
    if len(rows) > most:
        rows = np.sort(rng.choice(rows, most, replace=False))
        words = f", against a sample of {most:,} rows"
    metric = "Gower" if preparation.gaps == "skipped" else "Euclidean"
    found = Screening(
        kind(k, **options),
        preparation,
        f"{method}, k={k}, {metric} distances{words}",
        0,
        np.empty(0),
    )
    scores = np.full(known.rows, np.nan)
    scores[rows] = found.detector.fit(found._points(known.take(rows))).outlier_scores_
    if len(others := np.flatnonzero(np.isnan(scores))):
        scores[others] = found.outlier_score(known.take(others))
    threshold = threshold_for(scores, contamination) if threshold is None else threshold
    return dataclasses.replace(found, threshold=float(threshold), outlier_scores_=scores)


def threshold_for(scores: HostArray, contamination: float) -> float:
    """That this share of the scores exceed, rounded up. NaN, which sorts last, is no score."""
    count = len(scores) - np.count_nonzero(np.isnan(scores))
    return value_at_rank(
        scores, max(0, int(count) - 1 - int(np.ceil(contamination * count - 1e-9)))
    )
