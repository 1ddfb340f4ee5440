"""Scores of predicted classes. Rows are counted on the device that the labels are on.

The scores of one class against the rest share these parameters:

labels : list, optional
    The classes to score, in order. By default all that occur, sorted.
pos_label
    The positive class, for ``average="binary"``. Needed unless the labels are 0 and 1, or -1 and 1.
average : {"binary", "macro", "weighted", "micro", None}
    Score the positive class; take the plain mean over classes, or the mean by their sizes; pool the
    classes' counts; or return each class's score.
zero_division : "warn", 0, 1 or NaN
    The score where it would be 0 / 0. "warn" gives 0 and a warning. Means leave NaN out.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from covey._backend.arrays import HOST, Array, HostArray, place_of, to_host
from covey._backend.labels import as_labels
from covey._backend.memory import check_result_fits
from covey._backend.operations import count_labels
from covey._backend.parameters import as_amount, check_choice
from covey._estimator import row_weights
from covey._table import ResultTable
from covey.metrics._inputs import paired_labels, positive_position, working_place


class ConfusionCounts(NamedTuple):
    """The four outcomes of telling one class from the rest."""

    tp: Any
    tn: Any
    fp: Any
    fn: Any

    @property
    def type_1_errors(self) -> Any:
        """False alarms: `fp`."""
        return self.fp

    @property
    def type_2_errors(self) -> Any:
        """Misses: `fn`."""
        return self.fn

    def _map(self, function: Callable[[Any], Any]) -> "ConfusionCounts":
        return ConfusionCounts(*map(function, self))


type Ratio = Callable[[ConfusionCounts], tuple[HostArray, HostArray]]


def _precision(counts: ConfusionCounts) -> tuple[HostArray, HostArray]:
    return counts.tp, counts.tp + counts.fp


def _recall(counts: ConfusionCounts) -> tuple[HostArray, HostArray]:
    return counts.tp, counts.tp + counts.fn


def _specificity(counts: ConfusionCounts) -> tuple[HostArray, HostArray]:
    return counts.tn, counts.tn + counts.fp


def _f_score(beta: float) -> Ratio:
    of_recall = 1 - 1 / (1 + as_amount(beta, "beta") ** 2)
    return lambda c: (c.tp, c.tp + of_recall * c.fn + (1 - of_recall) * c.fp)


def _positions(classes: list[Any], labels: Any) -> tuple[list[Any], HostArray]:
    """Where each of `labels` is among `classes`; one past the end if it does not occur."""
    labels = classes if labels is None else as_labels(labels).tolist()
    position = {label: index for index, label in enumerate(classes)}
    if not position.keys() & set(labels):
        raise ValueError(f"None of labels={labels} occurs: the rows have {classes}.")
    return labels, np.array([position.get(label, len(classes)) for label in labels])


def _count(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[list[Any], ConfusionCounts]:
    """The counts of each class, followed by those of a class that does not occur."""
    classes, true, predicted = paired_labels(y_true, y_pred)
    place, size = place_of(true), len(classes) + 1
    weights = row_weights(sample_weight, true.shape[0], place)
    wrong = size * place.xp.astype(true != predicted, true.dtype)
    tp, fn = to_host(count_labels(true + wrong, 2 * size, weights)).reshape(2, size)
    fp = to_host(count_labels(predicted + wrong, 2 * size, weights))[size:]
    actual = tp + fn
    return classes, ConfusionCounts(tp, np.maximum(actual.sum() - actual - fp, 0), fp, fn)


def _select(
    classes: list[Any], counts: ConfusionCounts, labels: Any, pos_label: Any, average: str | None
) -> ConfusionCounts:
    check_choice(average, "average", ("binary", "macro", "weighted", "micro", None))
    if average != "binary":
        chosen = _positions(classes, labels)[1]
    elif len(classes) > 2 and pos_label is None:
        raise ValueError(
            f"There are {len(classes)} classes: name one with pos_label, or set average to "
            "'macro', 'weighted', 'micro' or None."
        )
    else:
        position = positive_position(classes, pos_label)
        chosen = np.array([len(classes) if position is None else position])
    counts = counts._map(lambda values: values[chosen])
    return counts._map(lambda values: values.sum(keepdims=True)) if average == "micro" else counts


def _average(ratio: Ratio, counts: ConfusionCounts, average: str | None, zero_division: Any) -> Any:
    if zero_division not in ("warn", 0, 1) and zero_division == zero_division:
        raise ValueError(f"zero_division must be 'warn', 0, 1 or NaN, not {zero_division!r}.")
    part, whole = ratio(counts)
    if zero_division == "warn" and not whole.all():
        message = "A score is 0 / 0, and is taken as 0. zero_division= chooses another value."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=4)
    scores = np.full(len(whole), 0.0 if zero_division == "warn" else float(zero_division))
    np.divide(part, whole, out=scores, where=whole > 0)
    if average is None:
        return scores
    known = ~np.isnan(scores)
    sizes = (counts.tp + counts.fn)[known]
    weights = sizes if average == "weighted" and sizes.any() else None
    return float(np.average(scores[known], weights=weights)) if known.any() else np.nan


def _scores(
    ratios: list[Ratio],
    y_true: Any,
    y_pred: Any,
    labels: Any,
    pos_label: Any,
    average: str | None,
    sample_weight: Any,
    zero_division: Any,
) -> list[Any]:
    """Each ratio's score, and then the classes' sizes if they are not averaged."""
    place = working_place(y_true, y_pred)
    with place.active():
        counts = _select(*_count(y_true, y_pred, sample_weight), labels, pos_label, average)
    scores = [_average(ratio, counts, average, zero_division) for ratio in ratios]
    if average is None:
        return [place.put(values) for values in (*scores, counts.tp + counts.fn)]
    return [*scores, None]


def _class_score(name: str, ratio: Ratio, summary: str) -> Callable[..., Any]:
    def score(
        y_true: Any,
        y_pred: Any,
        *,
        labels: Any = None,
        pos_label: Any = None,
        average: str | None = "binary",
        sample_weight: Any = None,
        zero_division: Any = "warn",
    ) -> Any:
        options = labels, pos_label, average, sample_weight, zero_division
        return _scores([ratio], y_true, y_pred, *options)[0]

    score.__name__ = score.__qualname__ = name
    score.__doc__ = summary + "\n\nParameters\n----------\n" + (__doc__ or "").split(":\n\n")[-1]
    return score


precision_score = _class_score(
    "precision_score", _precision, "TP / (TP + FP): the share of alarms that are right."
)
recall_score = _class_score(
    "recall_score", _recall, "TP / (TP + FN), or sensitivity: the share of positives found."
)
specificity_score = _class_score(
    "specificity_score", _specificity, "TN / (TN + FP): the share of negatives left alone."
)
f1_score = _class_score("f1_score", _f_score(1), "The harmonic mean of precision and recall.")
sensitivity_score = recall_score


def fbeta_score(y_true: Any, y_pred: Any, *, beta: float, **options: Any) -> Any:
    """The F-score that counts recall `beta` times as much as precision. Options: see `f1_score`."""
    return _class_score("fbeta_score", _f_score(beta), "")(y_true, y_pred, **options)


def precision_recall_fscore_support(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float = 1.0,
    labels: Any = None,
    pos_label: Any = None,
    average: str | None = None,
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> tuple[Any, ...]:
    """Precision, recall, F-score and class sizes from one count. Options: see `f1_score`."""
    options = labels, pos_label, average, sample_weight, zero_division
    return tuple(_scores([_precision, _recall, _f_score(beta)], y_true, y_pred, *options))


def confusion_counts(
    y_true: Any, y_pred: Any, *, pos_label: Any = None, sample_weight: Any = None
) -> ConfusionCounts:
    """True and false positives and negatives, for `pos_label` against all other classes.

    Examples
    --------
    >>> counts = confusion_counts(["ill", "ill", "well"], ["ill", "well", "well"], pos_label="ill")
    >>> counts, counts.type_2_errors
    (ConfusionCounts(tp=1, tn=1, fp=0, fn=1), 1)
    """
    with working_place(y_true, y_pred).active():
        counts = _select(*_count(y_true, y_pred, sample_weight), None, pos_label, "binary")
    return counts._map(np.ndarray.item)


def classification_report(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> ResultTable:
    """A table of each class's counts and scores. A score that would be 0 / 0 is NaN."""
    with working_place(y_true, y_pred).active():
        classes, counts = _count(y_true, y_pred, sample_weight)
    counts = counts._map(lambda values: values[:-1])
    ratios = {"precision": _precision, "recall": _recall, "specificity": _specificity}
    scores = {
        k: _average(v, counts, None, np.nan) for k, v in (ratios | {"f1": _f_score(1)}).items()
    }
    return ResultTable({"class": np.fromiter(classes, object), **counts._asdict(), **scores})


def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    sample_weight: Any = None,
    normalize: str | None = None,
) -> Array:
    """How many rows of each true class (down) were predicted as each class (across).

    Classes are sorted, or in the order of `labels`. `normalize` is "true", "pred" or "all", to make
    rows, columns or the whole add up to 1.

    Examples
    --------
    >>> confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"])
    array([[1, 1],
           [0, 1]])
    """
    check_choice(normalize, "normalize", (None, "true", "pred", "all"))
    place = working_place(y_true, y_pred)
    with place.active():
        classes, true, predicted = paired_labels(y_true, y_pred)
        size, chosen = len(classes) + (labels is not None), _positions(classes, labels)[1]
        what = f"A matrix of {len(classes):,} classes"
        check_result_fits(HOST, 16 * size**2, what, "classification_report needs no matrix.")
        weights = row_weights(sample_weight, true.shape[0], place)
        cells = to_host(count_labels(true * size + predicted, size**2, weights))
    matrix = cells.reshape(size, size)
    matrix = matrix if labels is None else matrix[np.ix_(chosen, chosen)]
    if normalize:
        totals = matrix.sum({"true": 1, "pred": 0, "all": None}[normalize], keepdims=True)
        matrix = matrix / np.where(totals > 0, totals, 1)
    return place.put(matrix)


def _right_and_wrong(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[float, float]:
    place = working_place(y_true, y_pred)
    with place.active():
        _, true, predicted = paired_labels(y_true, y_pred)
        xp, right = place.xp, true == predicted
        if (weights := row_weights(sample_weight, true.shape[0], place)) is not None:
            return float(xp.sum(weights[right])), float(xp.sum(weights[~right]))
        return (count := float(xp.count_nonzero(right))), true.shape[0] - count


def accuracy_score(
    y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None
) -> float:
    """The share of rows that are labelled correctly, or without `normalize` their number."""
    right, wrong = _right_and_wrong(y_true, y_pred, sample_weight)
    return right / (right + wrong) if normalize else right


def error_rate(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """The share of rows that are labelled wrongly."""
    right, wrong = _right_and_wrong(y_true, y_pred, sample_weight)
    return wrong / (right + wrong)


def balanced_accuracy_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """The mean recall of the classes in `y_true`."""
    return _scores([_recall], y_true, y_pred, None, None, "macro", sample_weight, np.nan)[0]
