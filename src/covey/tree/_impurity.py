"""The measures that classification trees are grown on. Each takes class counts or shares along the
last axis, and returns a float for one node or an array for several."""

from typing import Any

from covey._backend.arrays import Array, namespace, place_of
from covey._backend.validation import as_floats, finite_range
from covey.kernels import WEIGHT, Criterion, branch_gain, class_sums, total_impurity


def _sums(counts: Any, axes: int) -> Array:
    counts = as_floats(counts, "counts")
    xp = namespace(counts)
    if counts.ndim < axes or 0 in counts.shape or finite_range(counts, "counts")[0] < 0:
        shape = "(classes,)" if axes == 1 else "(branches, classes)"
        raise ValueError(
            f"counts must be non-negative numbers of shape {shape}, or a stack of such."
        )
    return class_sums(xp.astype(counts, xp.float64))


def _ratio(part: Array, whole: Array) -> Any:
    xp = namespace(part)
    ratio = part / xp.where(whole > 0, whole, xp.inf)
    return float(ratio) if ratio.ndim == 0 else ratio


def _impurity(criterion: Criterion, counts: Any) -> Any:
    with place_of(counts).active():
        sums = _sums(counts, 1)
        return _ratio(total_impurity(criterion, sums), sums[..., WEIGHT])


def gini(counts: Any) -> Any:
    """The chance that two rows drawn at random differ in class.

    Examples
    --------
    >>> gini([3, 3]), gini([6, 0])
    (0.5, 0.0)
    """
    return _impurity(Criterion.GINI, counts)


def entropy(counts: Any) -> Any:
    """The entropy of the classes, in bits."""
    return _impurity(Criterion.ENTROPY, counts)


def misclassification_error(counts: Any) -> Any:
    """The share of rows that are not of the most common class."""
    return _impurity(Criterion.ERROR, counts)


def _information(counts: Any) -> tuple[Array, Array]:
    """The gain in bits times the weight, and the sums of the branches' weights as classes."""
    branches = _sums(counts, 2)
    xp = namespace(branches)
    gains = branch_gain(Criterion.ENTROPY, branches, xp.sum(branches, axis=-2, keepdims=True))
    return xp.maximum(xp.sum(gains, axis=-1), 0.0), class_sums(branches[..., WEIGHT])


def information_gain(counts: Any) -> Any:
    """The fall in entropy when a node is split. `counts` has a row of classes for each branch.

    Examples
    --------
    >>> round(information_gain([[2, 3], [4, 0], [3, 2]]), 3)
    0.247
    """
    with place_of(counts).active():
        gain, sizes = _information(counts)
        return _ratio(gain, sizes[..., WEIGHT])


def gain_ratio(counts: Any) -> Any:
    """`information_gain` over the entropy of the branches' sizes (Quinlan 1986)."""
    with place_of(counts).active():
        gain, sizes = _information(counts)
        return _ratio(gain, total_impurity(Criterion.ENTROPY, sizes))
