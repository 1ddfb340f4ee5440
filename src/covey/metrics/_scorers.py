"""Scorers for scikit-learn's searches that leave predictions on their device."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from covey._backend.arrays import to_host
from covey._backend.parameters import check_choice
from covey.metrics import _amounts, _classes, _ranking
from covey.metrics._inputs import positive_position

_RANKING = ("decision_function", "predict_proba")


@dataclass(frozen=True)
class Scorer:
    function: Callable[..., Any]
    methods: tuple[str, ...]
    sign: int
    options: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y: Any, **more: Any) -> float:
        method = next((name for name in self.methods if hasattr(estimator, name)), self.methods[0])
        response, options = getattr(estimator, method)(X), self.options | more
        if method != "predict":
            classes = to_host(estimator.classes_).tolist()
            if self.function is _ranking.roc_auc_score:
                # The estimator says which class its scores are for, and the area is the same.
                known = {"pos_label": classes[1]} if len(classes) == 2 else {"labels": classes}
                options = known | options
            if len(classes) == 2:
                positive = positive_position(classes, options.get("pos_label"))
                if response.ndim == 2:
                    response = response[:, positive]
                elif positive == 0:
                    response = -response
        return self.sign * float(self.function(y, response, **options))


def make_scorer(
    score_func: Callable[..., Any],
    *,
    response_method: str | tuple[str, ...] = "predict",
    greater_is_better: bool = True,
    **options: Any,
) -> Scorer:
    """A ``scoring=`` argument from one of these scores, with `options` passed on to it.

    `response_method` names the estimator's method, or several to try in turn. Scores of two classes
    are handed over as one column, for `pos_label`.
    """
    methods = (response_method,) if isinstance(response_method, str) else tuple(response_method)
    return Scorer(score_func, methods, 1 if greater_is_better else -1, options)


def _makers() -> dict[str, Callable[..., Scorer]]:
    def maker(function: Callable[..., Any], **options: Any) -> Callable[..., Scorer]:
        return functools.partial(make_scorer, function, **options)

    makers = {
        "accuracy": maker(_classes.accuracy_score),
        "balanced_accuracy": maker(_classes.balanced_accuracy_score),
        "neg_error_rate": maker(_classes.error_rate, greater_is_better=False),
        "average_precision": maker(_ranking.average_precision_score, response_method=_RANKING),
        "roc_auc": maker(_ranking.roc_auc_score, response_method=_RANKING),
        "r2": maker(_amounts.r2_score),
    }
    for scheme in ("ovr", "ovo"):
        area = functools.partial(makers["roc_auc"], multi_class=scheme)
        makers[f"roc_auc_{scheme}"] = area
        makers[f"roc_auc_{scheme}_weighted"] = functools.partial(area, average="weighted")
    for name in ("precision", "recall", "specificity", "f1"):
        function = getattr(_classes, f"{name}_score")
        makers[name] = maker(function)
        for average in ("macro", "micro", "weighted"):
            makers[f"{name}_{average}"] = maker(function, average=average)
    for name in ("mean_absolute_error", "mean_squared_error", "root_mean_squared_error"):
        makers[f"neg_{name}"] = maker(getattr(_amounts, name), greater_is_better=False)
    return makers


def get_scorer(name: str, **options: Any) -> Scorer:
    """The scorer with scikit-learn's name for it, such as "f1" or "neg_mean_absolute_error".

    Examples
    --------
    >>> from covey.neighbors import KNeighborsClassifier
    >>> model = KNeighborsClassifier(1).fit([[0], [9]], ["bad", "good"])
    >>> get_scorer("recall", pos_label="bad")(model, [[1], [7], [8]], ["bad", "bad", "good"])
    0.5
    """
    makers = _makers()
    check_choice(name, "The scorer's name", tuple(makers))
    return makers[name](**options)
