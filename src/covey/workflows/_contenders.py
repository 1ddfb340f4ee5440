"""The models that `compare` tries, and the settings that it tries for each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray, blocks
from covey._blocks import rowwise
from covey._frames import Schema
from covey.linear import LinearRegression
from covey.neighbors import KNeighborsClassifier, KNeighborsRegressor
from covey.rules import RIPPER, C45Rules, OneR, ZeroR
from covey.svm import SVC, LinearSVC
from covey.tree import DecisionTreeClassifier, DecisionTreeRegressor
from covey.workflows._preparation import Preparation

_BLOCK = 1 << 17


@dataclass(frozen=True)
class Predictor:
    """A fitted `estimator` with the preparation of its columns: it takes a table as it is."""

    estimator: Any
    preparation: Preparation
    on_matrix: bool

    @property
    def inputs(self) -> Schema:
        return self.preparation.inputs

    def _apply(self, method: Callable[[Any], HostArray], table: Any) -> HostArray:
        known = self.preparation.read(table)
        if not self.on_matrix:
            return method(known)
        parts = (known.take(np.arange(b.start, b.stop)) for b in blocks(known.rows, _BLOCK))
        return np.concatenate([method(self.preparation.matrix(part)) for part in parts])

    @rowwise
    def predict(self, table: Any) -> HostArray:
        return self._apply(self.estimator.predict, table)

    @rowwise
    def class_score(self, table: Any, label: Any) -> HostArray:
        """Higher where `label` is more likely: its probability, or an SVM's decision value."""
        labels, model = self.estimator.classes_.tolist(), self.estimator
        if label not in labels:
            return np.zeros(self.preparation.read(table).rows)
        method = model.predict_proba if hasattr(model, "predict_proba") else model.decision_function
        scores, position = self._apply(method, table), labels.index(label)
        return scores[:, position] if scores.ndim == 2 else scores * (2 * position - 1)


Trial = tuple[str, Any]  # the settings in words, and the fitted estimator


class Contender(NamedTuple):
    name: str
    most_rows: float  # beyond these it learns from a sample, to keep its time in bounds
    on_matrix: bool
    trials: Callable[[Any, HostArray, dict[str, Any]], Iterator[Trial]]  # the simplest first


def _baseline(X: Any, y: HostArray, _: dict[str, Any]) -> Iterator[Trial]:
    yield "the most common class", ZeroR().fit(X, y)


def _mean(X: Any, y: HostArray, _: dict[str, Any]) -> Iterator[Trial]:
    yield "the mean", DecisionTreeRegressor(max_depth=0).fit(X, y)


def _one_rule(X: Any, y: HostArray, options: dict[str, Any]) -> Iterator[Trial]:
    for size in sorted({6, max(6, len(y) // 200), max(6, len(y) // 20)}, reverse=True):
        model = OneR(min_bucket_size=size, device=options["device"]).fit(X, y)
        yield f"on {model.feature_}", model


def _neighbors(kind: type) -> Callable[..., Iterator[Trial]]:
    def trials(X: HostArray, y: HostArray, options: dict[str, Any]) -> Iterator[Trial]:
        for k in (45, 15, 5, 3, 1) if len(y) > 5000 else (45, 25, 15, 9, 7, 5, 3, 1):
            if k <= max(1, len(y) // 3):
                yield f"k={k}", kind(k, device=options["device"]).fit(X, y)

    return trials


def _tree(kind: type) -> Callable[..., Iterator[Trial]]:
    def trials(X: Any, y: HostArray, options: dict[str, Any]) -> Iterator[Trial]:
        least = max(1 if len(y) < 100 else 2, len(y) // 10_000)
        grown = kind(min_samples_leaf=least, max_depth=30, device=options["device"]).fit(X, y)
        alphas, leaves = (grown.pruning_table_[name][::-1] for name in ("ccp_alpha", "n_leaves"))
        for line in np.unique(leaves.searchsorted(np.geomspace(1, leaves[-1], 20).round())):
            yield f"{leaves[line]:,} leaves", grown.pruned(alphas[line])

    return trials


def _rules(X: Any, y: HostArray, options: dict[str, Any]) -> Iterator[Trial]:
    for model in (RIPPER(**options), C45Rules(device=options["device"])):
        yield f"{type(model).__name__}, {len(model.fit(X, y).rules_)} rules", model


_KERNEL_ROWS = 10_000


def _svm(X: HostArray, y: HostArray, options: dict[str, Any]) -> Iterator[Trial]:
    classes = len(np.unique(y))
    for C in (0.01, 1) if classes <= 30 else ():
        yield f"linear, C={C}", LinearSVC(C=C, tol=1e-4, device=options["device"]).fit(X, y)
    some = slice(_KERNEL_ROWS)
    for C in (1, 10) if len(np.unique(y[some])) > 1 else ():
        sampled = f", on {_KERNEL_ROWS:,} rows" * (len(y) > _KERNEL_ROWS)
        yield f"RBF, C={C}{sampled}", SVC(C=C, device=options["device"]).fit(X[some], y[some])


def _least_squares(X: HostArray, y: HostArray, options: dict[str, Any]) -> Iterator[Trial]:
    yield "least squares", LinearRegression(device=options["device"]).fit(X, y)


CLASSIFIERS = (
    Contender("baseline", 1e6, False, _baseline),
    Contender("1R", 2e5, False, _one_rule),
    Contender("kNN", 5e4, True, _neighbors(KNeighborsClassifier)),
    Contender("tree", 1e6, False, _tree(DecisionTreeClassifier)),
    Contender("rules", 2e4, False, _rules),
    Contender("SVM", 1e5, True, _svm),
)
REGRESSORS = (
    Contender("baseline", 1e6, False, _mean),
    Contender("linear", 1e6, True, _least_squares),
    Contender("kNN", 5e4, True, _neighbors(KNeighborsRegressor)),
    Contender("tree", 1e6, False, _tree(DecisionTreeRegressor)),
)
