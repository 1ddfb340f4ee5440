"""What a split is scored on: a target, its sums over sets of rows, and the criteria.

``_cpu/splits.py`` keeps the same scores up to date row by row.
"""

from enum import IntEnum
from typing import NamedTuple

from covey._backend.arrays import Array, namespace


class Target(NamedTuple):
    """What is to be predicted for each row of a table: a class, or one or more amounts."""

    width: int  # the number of classes or of amounts
    codes: Array | None = None  # int32; a row with code -1 counts for nothing
    amounts: Array | None = None  # float64, of shape (rows, width)
    weights: Array | None = None  # float64, positive


# The last axis of an array of sums. `PARTS` holds each class's weight, or each amount's weighted
# sum. Amounts are measured from an origin near them, so that a large offset costs no digits.
ROWS, WEIGHT, SQUARES, PARTS = 0, 1, 2, slice(3, None)


class Least(NamedTuple):
    """The smallest side of a cut."""

    rows: int = 1
    weight: float = 0.0  # to be exceeded

    def met_by(self, sums: Array) -> Array:
        return (sums[..., ROWS] >= self.rows) & (sums[..., WEIGHT] > self.weight)


class Criterion(IntEnum):
    GINI = 0
    ENTROPY = 1
    ERROR = 2
    VARIANCE = 3
    AGREEMENT = 4  # for surrogates: the weight on the side that its class, 0 or 1, names
    FOIL = 5  # for rules: FOIL's gain for class 1 on the better side


# Most thresholds leave the number of errors as it was. This much of the Gini gain ranks those.
GINI_IN_ERROR = 2.0**-16


def _share(part: Array, whole: Array) -> Array:
    return part / namespace(whole).where(whole > 0, whole, 1.0)


def total_impurity(criterion: Criterion, sums: Array) -> Array:
    """Impurity times weight: for amounts, the sum of squares about their mean."""
    xp, parts, weight = namespace(sums), sums[..., PARTS], sums[..., WEIGHT]
    if criterion == Criterion.ERROR:
        return weight - xp.max(parts, axis=-1)
    if criterion == Criterion.ENTROPY:
        shares = _share(parts, weight[..., None])
        return 0.0 - xp.sum(parts * xp.log2(xp.where(shares > 0, shares, 1.0)), axis=-1)
    whole = weight if criterion == Criterion.GINI else sums[..., SQUARES]
    return xp.maximum(whole - _share(xp.sum(parts * parts, axis=-1), weight), 0.0)


def branch_gain(criterion: Criterion, branch: Array, whole: Array) -> Array:
    """One branch's part of the fall in `total_impurity` when `whole` is split."""
    xp, parts, weight = namespace(branch), branch[..., PARTS], branch[..., WEIGHT]
    expected = _share(whole[..., PARTS], whole[..., WEIGHT, None]) * weight[..., None]
    if criterion == Criterion.ENTROPY:
        ratios = xp.where((parts > 0) & (expected > 0), _share(parts, expected), 1.0)
        return xp.sum(parts * xp.log2(ratios), axis=-1)
    between = _share(xp.sum((parts - expected) ** 2, axis=-1), weight)
    if criterion == Criterion.ERROR:
        return xp.max(parts, axis=-1) - xp.max(expected, axis=-1) + GINI_IN_ERROR * between
    return between


def foil_gain(side: Array, baseline: Array) -> Array:
    """Quinlan's (1990) gain. `baseline` is `rule_information` before the condition is added."""
    return side[..., PARTS][..., 1] * (rule_information(side) - baseline)


def rule_information(sums: Array) -> Array:
    return namespace(sums).log2((sums[..., PARTS][..., 1] + 1) / (sums[..., WEIGHT] + 1))


def cut_scores(
    criterion: Criterion, below: Array, whole: Array, baseline: Array
) -> tuple[Array, Array | None]:
    """The score of cutting `whole` into `below` and the rest; and, for the criteria that have a
    direction, whether it is the reverse one."""
    xp, above = namespace(below), whole - below
    if criterion == Criterion.AGREEMENT:
        forward = below[..., PARTS][..., 0] + above[..., PARTS][..., 1]
        reverse = whole[..., WEIGHT] - forward
    elif criterion == Criterion.FOIL:
        forward, reverse = foil_gain(below, baseline), foil_gain(above, baseline)
    else:
        return branch_gain(criterion, below, whole) + branch_gain(criterion, above, whole), None
    return xp.maximum(forward, reverse), reverse > forward
