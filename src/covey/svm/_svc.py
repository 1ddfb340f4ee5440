"""The support vector classifier with a kernel."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np

from covey._backend.arrays import Array, namespace, place_of, to_host
from covey._backend.labels import members_by_label
from covey._backend.parameters import as_amount, as_count, as_positive, check_choice
from covey._blocks import rowwise
from covey._estimator import DistanceEstimator, check_target_count, row_weights
from covey._supervised import Classifier
from covey.kernels import Rows, mean_and_scatter
from covey.svm._ballot import Ballot, by_class, class_scores, pair_positions
from covey.svm._linear import row_costs, warn_unless
from covey.svm._pairs import separate_pairs
from covey.svm._similarity import Similarity


class SVC(Classifier, DistanceEstimator):
    """A support vector classifier. With several classes, a machine for each pair of them votes.

    Memory is linear in the rows, and time about quadratic: past 100,000 rows consider `LinearSVC`.

    Parameters
    ----------
    C : float
        The cost of rows inside the margin.
    kernel : {"rbf", "poly", "linear"}
        ``exp(-gamma |x - y|^2)``; ``(gamma x.y + coef0)^degree``; or ``x.y``.
    degree : int
    gamma : float, "scale" or "auto"
        "auto" is one over the number of columns, and "scale" that over the variance of all cells.
    coef0 : float
    tol : float
        How far the optimality conditions may be missed.
    class_weight : "balanced" or dict, optional
    max_iter : int
        The most steps for each pair of classes. -1 is 100 million, or 100 a row if that is more.
    decision_function_shape : {"ovr", "ovo"}
    random_state
        Has no effect: the solver uses no random numbers.
    device : {None, "cpu", "cuda", "auto"}

    Attributes
    ----------
    classes_, support_, support_vectors_, n_support_, dual_coef_, intercept_, n_iter_ : arrays
        Laid out as in scikit-learn.
    objective_ : array
        The dual objective, at its maximum, for each pair of classes.
    coef_ : array
        For the linear kernel.

    Examples
    --------
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"]
    >>> SVC().fit(X, y).predict([[0.9, 0.1]]).tolist()
    ['differ']
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        class_weight: Any = None,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.random_state = random_state
        self.device = device

    def _work(self, rows: int, fitting: bool) -> float:
        return float(rows * (rows if fitting else self.support_.shape[0]))

    def _similarity_for(self, rows: Rows, sample_weight: Any) -> Similarity:
        check_choice(self.kernel, "kernel", ("rbf", "poly", "linear"))
        if not (isinstance(self.coef0, Real) and np.isfinite(float(self.coef0))):
            raise ValueError(f"coef0 must be a number, not {self.coef0!r}.")
        if self.gamma == "scale":
            weights = row_weights(sample_weight, len(rows), rows.place)
            means, scatter, total = mean_and_scatter(rows, weights)
            gamma = 1 / (scatter / total + rows.columns * float(to_host(means).var()) or 1)
        else:
            gamma = 1 / rows.columns if self.gamma == "auto" else as_amount(self.gamma, "gamma")
        return Similarity(self.kernel, gamma, as_count(self.degree, "degree", 0), float(self.coef0))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_choice(self.decision_function_shape, "decision_function_shape", ("ovr", "ovo"))
        tol, (classes, codes) = as_positive(self.tol, "tol"), self._encode_target(y)
        most = (
            max(10**8, 100 * len(codes))
            if self.max_iter == -1
            else as_count(self.max_iter, "max_iter")
        )
        with self._training_rows(X) as rows:
            check_target_count(codes.shape, len(rows))
            costs = row_costs(self, classes, codes, sample_weight)
            similarity = self._similarity_for(rows, sample_weight)
            points = similarity.rows(rows.values)
            members = [m[costs[m] > 0] for m in members_by_label(codes)]
            machines = separate_pairs(points, members, costs, similarity, tol, most)
            warn_unless(machines.converged.all())
            duals = machines.duals
            support = [own[duals[:, own].any(axis=0)] for own in members]
            home, numbers = place_of(X), np.concatenate(support)
            self.support_vectors_ = home.put(rows[numbers].values)
        # With two classes, scikit-learn turns the signs to favour the second.
        sign = -1 if len(members) == 2 else 1
        self.classes_, self._similarity, self.support_ = classes, similarity, home.put(numbers)
        self.n_support_ = np.array([len(own) for own in support])
        self.dual_coef_ = home.put(np.ascontiguousarray(sign * duals[:, numbers]))
        self.intercept_ = home.put(sign * machines.intercepts)
        self.objective_, self.n_iter_ = machines.objectives, machines.steps
        return self

    @property
    def coef_(self) -> Array:
        self._check_fitted()
        if self._similarity.name != "linear":
            raise AttributeError("coef_ exists only for kernel='linear'.")
        duals, vectors = to_host(self.dual_coef_), to_host(self.support_vectors_)
        sums = np.concatenate([duals[:, own] @ vectors[own] for own in by_class(self.n_support_)])
        first, second = pair_positions(len(self.n_support_))
        return place_of(self.dual_coef_).put(sums[first] + sums[second])

    def _decided(self, rows: Rows, use: Callable[[Array], Array]) -> Array:
        """`use` of the pairs' decision values, for one block of rows after another."""
        place = rows.place
        parts = place.put(self.support_vectors_), place.put(self.dual_coef_)
        ballot = Ballot(self._similarity, *parts, place.put(self.intercept_), self.n_support_)
        return ballot.for_rows(rows, use)

    @rowwise
    def decision_function(self, X: Any) -> Array:
        """A score for each class, or under "ovo" each pair. For two classes, one score, which is
        positive for the second."""

        def shaped(decisions: Array) -> Array:
            if (count := len(self.n_support_)) == 2:
                return decisions[0, :]
            by_pair = self.decision_function_shape != "ovr"
            return (decisions if by_pair else class_scores(decisions, count)).T

        with self._new_rows(X) as rows:
            return place_of(X).put(self._decided(rows, shaped))

    @rowwise
    def predict(self, X: Any) -> Array:
        """The class with the most votes. A tie goes to the more confident."""

        def winners(decisions: Array) -> Array:
            xp, count = namespace(decisions), len(self.n_support_)
            if count == 2:
                return xp.astype(decisions[0, :] > 0, xp.int64)
            return xp.argmax(class_scores(decisions, count), axis=0)

        with self._new_rows(X) as rows:
            return self._labels(place_of(X).put(self._decided(rows, winners)))
