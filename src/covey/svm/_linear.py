"""The linear support vector classifier."""

import functools
import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from covey._backend.arrays import Array, HostArray, place_of, to_host
from covey._backend.parameters import as_count, as_positive, check_choice
from covey._backend.progress import STARTS, report
from covey._backend.threads import serial_blas
from covey._blocks import rowwise
from covey._estimator import DistanceEstimator, check_target_count
from covey._supervised import Classifier, class_row_weights
from covey.kernels import Rows, leaders_of
from covey.svm._coordinates import packed_if_promising, try_coordinates
from covey.svm._design import design_for
from covey.svm._newton import Fit, packed_if_small, solve, try_compiled

_COLUMNS_TO_MERGE, _CELLS_TO_MERGE = 32, 1 << 21  # the budget has no say, as it must change no bit


class LinearSVC(Classifier, DistanceEstimator):
    """The widest linear margin between each class and the rest.

    It minimises scikit-learn's objective, ``|w|^2 / 2 + C * sum(loss)``, in which the intercept is
    the weight of a constant column and is penalised with the others.

    Parameters
    ----------
    C : float
        The cost of rows inside the margin.
    loss : {"squared_hinge", "hinge"}
    tol : float
        Stop once the objective is within this share of its minimum.
    fit_intercept : bool
    intercept_scaling : float
        The constant column's value. A larger one penalises the intercept less.
    class_weight : "balanced" or dict, optional
        Multiplies `C` for the rows of each class.
    max_iter : int
        The most Newton steps, or passes over the rows where they are fewer than the columns.
    random_state
        Has no effect: a fit is the same every time.
    device : {None, "cpu", "cuda", "auto"}

    Attributes
    ----------
    classes_ : array
    coef_, intercept_, objective_ : arrays
        With a row for each class; for two classes, one row, for the second.
    n_iter_ : int

    Examples
    --------
    >>> LinearSVC().fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"]).predict([[3]]).tolist()
    ['yes']
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "squared_hinge",
        tol: float = 1e-6,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        class_weight: Any = None,
        max_iter: int = 1000,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.C = C
        self.loss = loss
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device

    def _work(self, rows: int, fitting: bool) -> float:
        return 200.0 * rows * fitting

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_choice(self.loss, "loss", ("squared_hinge", "hinge"))
        constant = as_positive(self.intercept_scaling, "intercept_scaling") * bool(
            self.fit_intercept
        )
        limits = as_positive(self.tol, "tol"), as_count(self.max_iter, "max_iter")
        classes, codes = self._encode_target(y)
        with self._training_rows(X) as rows, serial_blas():
            check_target_count(codes.shape, len(rows))
            place, count, fits = rows.place, classes.shape[0], list[Fit]()
            costs = row_costs(self, classes, codes, sample_weight)
            rows, codes, costs = _with_copies_merged(rows, codes, costs)
            squared = self.loss != "hinge"
            packed = packed_if_promising(rows.values, constant, squared)
            # One smooth problem on a tall table has too few steps to repay a wait for the compiler.
            long = count > 2 or not squared or len(rows) < rows.columns
            small = functools.cache(lambda: packed_if_small(rows.values, constant, costs))
            design = functools.cache(lambda: design_for(rows.values, constant))
            for code in range(count) if count > 2 else [1]:
                report(STARTS, len(fits), count if count > 2 else 1)
                signs = place.put(np.where(codes == code, 1.0, -1.0))
                found = packed and try_coordinates(packed, signs, costs, squared, *limits)
                packed = packed if found else None  # the other classes would fare no better
                if not found and long and small():
                    found = try_compiled(small(), signs, squared, *limits)
                fits.append(found or solve(design(), signs, costs, squared, *limits))
            weights, objectives, steps, converged = map(np.array, zip(*fits, strict=True))
            warn_unless(converged.all())
        home = place_of(X)
        self.classes_, self.n_iter_, self.objective_ = classes, int(steps.max()), objectives
        self.coef_ = home.put(weights[:, :-1].copy())
        self.intercept_ = home.put(weights[:, -1] * constant)
        return self

    @rowwise
    def decision_function(self, X: Any) -> Array:
        """A score for each class; for two classes, one score, which is positive for the second."""
        scores = self._linear_scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @rowwise
    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        with (place := place_of(scores)).active():
            xp = place.xp
            best = (
                xp.astype(scores > 0, xp.int64) if scores.ndim == 1 else xp.argmax(scores, axis=1)
            )
        return self._labels(best)


def _with_copies_merged(
    rows: Rows, codes: HostArray, costs: HostArray
) -> tuple[Rows, HostArray, Array]:
    """Copies of one class act as one row with all their costs. Wide ones would make each step dear,
    and its matrix singular."""
    suits = rows.columns >= _COLUMNS_TO_MERGE and len(rows) * rows.columns <= _CELLS_TO_MERGE
    if not suits or (leaders := leaders_of(rows)) is None:
        return rows, codes, rows.place.put(costs)
    _, firsts, groups = np.unique(
        leaders * (codes.max() + 1) + codes, return_index=True, return_inverse=True
    )
    return rows[firsts], codes[firsts], np.bincount(groups, costs)


def row_costs(model: Any, classes: Array, codes: HostArray, sample_weight: Any) -> HostArray:
    weights = class_row_weights(model.class_weight, sample_weight, classes, codes)
    costs = as_positive(model.C, "C") * (np.ones(len(codes)) if weights is None else weights)
    if np.ptp(counted := codes[costs > 0]) == 0:
        raise ValueError(
            f"{type(model).__name__} needs at least 2 classes with weight, but y has only 1 class, "
            f"{to_host(classes).item(counted[0])!r}."
        )
    return costs


def warn_unless(converged: Any) -> None:
    if not converged:
        message = "The solver stopped before it converged: scale the columns, or raise max_iter."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
