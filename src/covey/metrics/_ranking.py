"""Scores of a ranking: ROC and precision-recall curves, computed where the scores are.

A higher score must mean that `pos_label` is more likely. Rows with equal scores move together.
"""

import itertools
from typing import Any

import numpy as np

from covey._backend.arrays import Array, namespace, place_of
from covey._backend.labels import as_labels
from covey._backend.operations import lookup, sums_so_far
from covey._backend.parameters import check_choice
from covey._backend.validation import as_floats
from covey._estimator import row_weights
from covey.metrics._inputs import (
    check_discrete,
    check_lengths,
    classes_and_codes,
    finite_values,
    positive_position,
    working_place,
)


def _checked(y_true: Any, y_score: Any, sample_weight: Any) -> tuple[list[Any], Array, Array, Any]:
    place = working_place(y_true, y_score)
    classes, codes = classes_and_codes(y_true, "y_true", place)
    check_discrete(classes, codes, "y_true", "Pass the true classes first and the scores second")
    scores = finite_values(y_score, "y_score", place)
    check_lengths(y_true=codes, y_score=scores)
    if len(classes) < 2:
        raise ValueError(f"A ranking needs two classes, but y_true has only {classes.tolist()}.")
    scores = scores[:, 0] if scores.shape[1:] == (1,) else scores
    return classes.tolist(), codes, scores, row_weights(sample_weight, codes.shape[0], place)


def _positives(classes: list[Any], codes: Array, scores: Array, pos_label: Any) -> Array:
    if scores.ndim != 1 or (len(classes) > 2 and pos_label is None):
        raise ValueError(
            f"y_true has {len(classes)} classes and y_score has shape {tuple(scores.shape)}: pass "
            "one score for each row, and name the class that it is for with pos_label."
        )
    return codes == positive_position(classes, pos_label)


def _side(scores: Array, rows: Array, weights: Array | None) -> tuple[Array, Array]:
    """The scores of `rows`, ascending, and the weight before each position."""
    place = place_of(scores)
    xp, own = place.xp, scores[rows]
    if weights is None:
        ordered, before = xp.sort(own, stable=False), place.arange(own.shape[0] + 1)
    else:
        order = xp.argsort(own, stable=False)
        ordered = lookup(own, order)
        before = sums_so_far(lookup(weights[rows], order))
    _check_weight(before[-1])
    return ordered, before


def _check_weight(of_a_class: Array) -> None:
    if not of_a_class > 0:
        raise ValueError("A ranking needs two classes, but one of them has no rows or no weight.")


def _area(scores: Array, positive: Array, negative: Array, weights: Array | None) -> float:
    """The chance that a positive outranks a negative, with a tie as a half (Mann and Whitney)."""
    xp = namespace(scores)
    (hits, hit_weights), (others, before) = (
        _side(scores, s, weights) for s in (positive, negative)
    )
    below, level = (xp.searchsorted(others, hits, side=side) for side in ("left", "right"))
    if weights is None:
        return int(xp.sum(below + level)) / (2 * hits.shape[0] * others.shape[0])
    beaten = (lookup(before, below) + lookup(before, level)) * xp.diff(hit_weights)
    return float(xp.sum(beaten) / (2 * hit_weights[-1] * before[-1]))


def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Any = None,
    average: str | None = "macro",
    multi_class: str = "ovr",
    labels: Any = None,
    sample_weight: Any = None,
) -> Any:
    """The area under the ROC curve.

    Parameters
    ----------
    y_score : array of shape (rows,) or (rows, classes)
        Scores for `pos_label`; or a column for each class, sorted or in the order of `labels`.
    pos_label
        Needed for one column of scores, unless the labels are 0 and 1, or -1 and 1.
    multi_class : {"ovr", "ovo"}
        Each class against the rest, or against each other class (Hand and Till 2001).
    average : {"macro", "weighted", "micro", None}
        The plain mean, or the mean by size. For "ovr" also: all cells pooled, or each class's area.

    Examples
    --------
    >>> roc_auc_score(["bad", "good", "bad", "good"], [0.9, 0.4, 0.4, 0.1], pos_label="bad")
    0.875
    """
    check_choice(multi_class, "multi_class", ("ovr", "ovo"))
    extra = ("micro", None) if multi_class == "ovr" else ()
    check_choice(average, "average", ("macro", "weighted", *extra))
    place = working_place(y_true, y_score)
    with place.active():
        xp, (classes, codes, scores, weights) = place.xp, _checked(y_true, y_score, sample_weight)
        if scores.ndim == 2:
            order = classes if labels is None else as_labels(labels).tolist()
            if len(order) != scores.shape[1] or not set(classes) <= set(order):
                raise ValueError(
                    f"y_score has {scores.shape[1]} columns, and y_true has the classes {classes}: "
                    "pass a column for each, and name the columns with labels= if there are more."
                )
            columns = [scores[:, order.index(label)] for label in classes]
            if pos_label is not None:
                scores = columns[positive_position(classes, pos_label) or 0]
        if scores.ndim == 1:
            positive = _positives(classes, codes, scores, pos_label)
            return _area(scores, positive, ~positive, weights)

        members = [codes == code for code in range(len(classes))]
        if average == "micro":
            positive = xp.concat(members)
            pooled = None if weights is None else xp.concat([weights] * len(classes))
            return _area(xp.concat(columns), positive, ~positive, pooled)
        each = [xp.count_nonzero(m) if weights is None else xp.sum(weights[m]) for m in members]
        sizes = list(map(float, each))
        if multi_class == "ovr":
            areas = [_area(s, m, ~m, weights) for s, m in zip(columns, members, strict=True)]
        else:
            pairs = list(itertools.permutations(range(len(classes)), 2))
            areas = [_area(columns[a], members[a], members[b], weights) for a, b in pairs]
            sizes = [sizes[a] + sizes[b] for a, b in pairs]
    if average is None:
        return place.put(np.array(areas))
    return float(np.average(areas, weights=sizes if average == "weighted" else None))


def _alarms(y_true: Any, y_score: Any, pos_label: Any, sample_weight: Any) -> tuple[Array, ...]:
    """The false and the true positives at or above each distinct score, descending; and those."""
    classes, codes, scores, weights = _checked(y_true, y_score, sample_weight)
    xp, positive = namespace(scores), _positives(classes, codes, scores, pos_label)
    if weights is not None:
        scores, positive, weights = (v[weights > 0] for v in (scores, positive, weights))
    order = xp.argsort(-scores, stable=False)
    scores, hits = lookup(scores, order), xp.astype(lookup(positive, order), xp.float64)
    own = 1.0 if weights is None else lookup(weights, order)
    last_of_ties = xp.ones_like(positive)
    last_of_ties[:-1] = scores[1:] != scores[:-1]
    false, true = (sums_so_far(side * own)[1:][last_of_ties] for side in (1 - hits, hits))
    _check_weight(xp.minimum(false[-1], true[-1]))
    return false, true, scores[last_of_ties]


def roc_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Any = None,
    sample_weight: Any = None,
    drop_intermediate: bool = True,
) -> tuple[Array, Array, Array]:
    """The false and true positive rates of ``score >= threshold``, and the thresholds, descending
    from infinity. `drop_intermediate` leaves out points that lie evenly along a straight part.

    Examples
    --------
    >>> fpr, tpr, _ = roc_curve([0, 1, 0, 1], [0.1, 0.4, 0.4, 0.9])
    >>> fpr.tolist(), tpr.tolist()
    ([0.0, 0.0, 0.5, 1.0], [0.0, 0.5, 1.0, 1.0])
    """
    place = working_place(y_true, y_score)
    with place.active():
        xp, curve = place.xp, _alarms(y_true, y_score, pos_label, sample_weight)
        if drop_intermediate and curve[0].shape[0] > 2:
            corner = xp.ones_like(curve[0], dtype=xp.bool)
            corner[1:-1] = (xp.diff(curve[0], n=2) != 0) | (xp.diff(curve[1], n=2) != 0)
            curve = tuple(values[corner] for values in curve)
        false, true, thresholds = (
            xp.concat([place.full(1, first, values.dtype), values])
            for first, values in zip((0.0, 0.0, np.inf), curve, strict=True)
        )
        return false / false[-1], true / true[-1], thresholds


def precision_recall_curve(
    y_true: Any, y_score: Any, *, pos_label: Any = None, sample_weight: Any = None
) -> tuple[Array, Array, Array]:
    """Precision and recall at each threshold, ascending, then a last point at 1 and 0; and the
    thresholds."""
    place = working_place(y_true, y_score)
    with place.active():
        xp = place.xp
        false, true, thresholds = map(xp.flip, _alarms(y_true, y_score, pos_label, sample_weight))
        precision = xp.concat([true / (true + false), place.full(1, 1.0, xp.float64)])
        return precision, xp.concat([true / true[0], place.full(1, 0.0, xp.float64)]), thresholds


def average_precision_score(
    y_true: Any, y_score: Any, *, pos_label: Any = None, sample_weight: Any = None
) -> float:
    """The mean over the positives of the precision at their scores."""
    options = {"pos_label": pos_label, "sample_weight": sample_weight}
    precision, recall, _ = precision_recall_curve(y_true, y_score, **options)
    with (place := place_of(recall)).active():
        return -float(place.xp.sum(place.xp.diff(recall) * precision[:-1]))


def auc(x: Any, y: Any) -> float:
    """The area under a curve, by trapezoids. `x` must only rise or only fall."""
    place = working_place(x, y)
    with place.active():
        xp = place.xp
        x, y = place.put(as_floats(x, "x"), xp.float64), place.put(as_floats(y, "y"), xp.float64)
        check_lengths(x=x, y=y)
        steps = xp.diff(x)
        if x.shape[0] < 2 or not (xp.all(steps >= 0) or xp.all(steps <= 0)):
            raise ValueError("x must have at least 2 points, and only rise or only fall.")
        return float(xp.sum(xp.abs(steps) * (y[1:] + y[:-1]))) / 2
