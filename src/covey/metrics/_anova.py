"""One-way analysis of variance."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc

from covey._backend.arrays import HostArray
from covey._backend.operations import count_labels, lookup
from covey.metrics._inputs import check_lengths, classes_and_codes, finite_values, working_place


class Anova(NamedTuple):
    f: float
    p_value: float
    df_between: int
    ss_between: float
    ms_between: float
    df_within: int
    ss_within: float
    ms_within: float
    r_squared: float
    residual_sd: float


def f_test(
    between: Any, df_between: Any, within: Any, df_within: Any
) -> tuple[HostArray, HostArray]:
    """F and its p-value, from sums of squares. NaN where F is 0 / 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        f = np.divide(between, df_between) / np.divide(within, df_within)
    return f, fdtrc(df_between, df_within, f)


def anova(values: Any, groups: Any) -> Anova:
    """Test whether groups differ in their mean. `groups` labels each value, with any type.

    `f` is infinite if values differ only between groups, and NaN if they are all equal.

    Examples
    --------
    >>> result = anova([1, 2, 3, 5, 6, 7], list("aaabbb"))
    >>> result.f, round(result.p_value, 4)
    (24.0, 0.008)
    """
    place = working_place(values, groups)
    with place.active():
        xp, values = place.xp, finite_values(values, "values", place)
        names, codes = classes_and_codes(groups, "groups", place)
        check_lengths(values=values, groups=codes)
        n, k = codes.shape[0], len(names)
        if values.shape[1:] not in ((), (1,)):
            raise ValueError(f"values must be one column, but has shape {tuple(values.shape)}.")
        if not 1 < k < n:
            raise ValueError(
                f"anova needs at least 2 groups and more values than groups, but there are {n} "
                f"values in {k}."
            )
        values = xp.astype(xp.reshape(values, (-1,)), xp.float64)
        values, sizes = values - values[0], xp.astype(count_labels(codes, k), xp.float64)
        means = count_labels(codes, k, values) / sizes
        means += count_labels(codes, k, values - lookup(means, codes)) / sizes  # undoes rounding
        within = float(xp.sum((values - lookup(means, codes)) ** 2))
        between = float(xp.sum(sizes * (means - xp.sum(sizes * means) / n) ** 2))
    f, p_value = f_test(between, k - 1, within, n - k)
    return Anova(
        *(float(f), float(p_value), k - 1, between, between / (k - 1)),
        *(n - k, within, within / (n - k)),
        between / (between + within) if between + within else np.nan,
        (within / (n - k)) ** 0.5,
    )
