"""Every distance between two sets of rows."""

from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, DType, blocks, place_of
from covey._backend.memory import budget, check_result_fits, rows_within_budget
from covey.kernels._distinct import without_copies
from covey.kernels._prepare import magnitudes
from covey.kernels._problems import Problems
from covey.kernels._rows import Rows
from covey.kernels._screens import Precision, Screen, exact_screen, float32_error
from covey.kernels._tiers import tier_for

# These add or compare terms of one sign, so float32 keeps its relative accuracy throughout.
_STABLE_IN_FLOAT32 = ("euclidean", "sqeuclidean", "manhattan", "chebyshev")
CALLS_TO_EXPAND = 16  # what setting up a product costs on a device
_COLUMNS_TO_EXPAND = 24
_LEAST_SIDE = 32  # or looking at the values would cost more than a quicker tile saves
_FEW_POINTS = 2  # would leave most lanes of a tile idle, so the two sets change places
_SIDE_FOR_WHOLE, _BYTES_FOR_WHOLE = 128, 256  # to repay looking, and the roots in float64
_SIDE_FOR_COPIES, _WORK_FOR_COPIES = 128, 5e8  # from which looking for them costs next to nothing


def pairwise_distances(
    X: Any, Y: Any = None, *, metric: str = "euclidean", p: float = 2, w: Any = None
) -> Array:
    """The distance from each row of `X` to each row of `Y`.

    Parameters
    ----------
    X : array of shape (m, d) or (batch, m, d)
    Y : array of shape (n, d) or (batch, n, d), optional
        `X` if left out.
    metric : str
        One of `covey.kernels.METRICS`.
    p : float
        The power of the Minkowski metric.
    w : array of shape (d,), optional
        Column weights, as SciPy defines them.

    Returns
    -------
    array of shape (m, n) or (batch, m, n)
        float32 with a relative error under 1e-5 if both inputs are float32, and otherwise float64
        with one under 1e-12. Equal rows are at exactly 0.

    Examples
    --------
    >>> pairwise_distances([[0, 0], [3, 4]], metric="manhattan")
    array([[0., 7.],
           [7., 0.]])
    """
    problems = Problems(X, Y, ("X", "Y"), metric=metric, p=p, w=w)
    dtype, xp = problems.dtype, problems.place.xp
    _check_matrix_fits(problems.queries, problems.count * problems.m, problems.n, dtype)
    return problems.solve(
        lambda _, queries, points: (_rough_matrix(queries, points, dtype),),
        lambda _, matrices: (xp.astype(matrices, dtype),),
    )[0]


def _rough_matrix(queries: Rows, points: Rows, dtype: DType) -> Array:
    """Where wide rows are mostly copies, only the distinct ones are measured."""
    (m, n), columns = (len(queries), len(points)), points.columns
    if min(m, n, columns) >= _SIDE_FOR_COPIES and m * n * columns >= _WORK_FOR_COPIES:
        others, across = without_copies(points)
        some, down = (others, across) if queries is points else without_copies(queries)
        if 2 * len(some) * len(others) <= m * n and 16 * len(some) * n <= budget(HOST):
            distinct = distance_matrix(some, others, dtype, rough=True)
            return distinct.take(np.arange(len(others))[across], axis=1)[down]
    return distance_matrix(queries, points, dtype, rough=True)


def _check_matrix_fits(rows: Rows, m: int, n: int, dtype: DType) -> None:
    check_result_fits(
        rows.place,
        m * n * rows.xp.finfo(dtype).bits // 8,
        f"A matrix of {m:,} x {n:,} distances",
        "knn, assign and the estimators need no matrix; or pass fewer rows at a time.",
    )


def distance_matrix(queries: Rows, points: Rows, dtype: DType, rough: bool = False) -> Array:
    """In float64 these are the definition's very bits, unless they may be `rough`: within 1e-12."""
    place, metric, tier = queries.place, queries.metric, tier_for(queries)
    m, n = len(queries), len(points)
    _check_matrix_fits(queries, m, n, dtype)
    if place is HOST and n <= _FEW_POINTS < m // 256 and not (metric.precomputed or queries.sparse):
        return np.ascontiguousarray(distance_matrix(points, queries, dtype, rough).T)
    out, work = place.empty((m, n), dtype), m * n * points.columns
    single = (
        dtype == place.xp.float32
        and min(m, n) >= _LEAST_SIDE
        and work >= tier.SMALL_WORK
        and _stable(queries)
    )
    if _by_whole_numbers(queries, points, out) or (
        rough and _expanded(queries, points, out, single)
    ):
        return out
    single = single and all(map(suits_float32, {queries, points}))
    screen = Screen(Precision.SINGLE, metric) if single else exact_screen(metric)
    tier.store(screen, queries, points, out)
    return out


def _by_whole_numbers(queries: Rows, points: Rows, out: Array) -> bool:
    """Fill `out` from an integer product, if the tier and the rows allow and it would pay."""
    store = getattr(tier_for(queries), "store_whole_numbers", None)
    if not store or min(out.shape) < _SIDE_FOR_WHOLE:
        return False
    return points.columns * out.itemsize >= _BYTES_FOR_WHOLE and store(queries, points, out)


def _expanded(queries: Rows, points: Rows, out: Array, single: bool) -> bool:
    """Likewise from a product of floats. `single` says that direct float32 tiles would do."""
    tier, on_host, (m, n) = tier_for(queries), queries.place is HOST, out.shape
    store = getattr(tier, "store_roughly", None)
    # The cosine has no direct tile in float32, so there a product gains at any width.
    cosine = on_host and points.metric.name == "cosine" and out.dtype == np.float32
    least_work = tier.SMALL_WORK * (1 if on_host else CALLS_TO_EXPAND)
    large = min(m, n) >= _LEAST_SIDE and m * n * points.columns >= least_work
    wide = cosine or points.columns >= _COLUMNS_TO_EXPAND
    return bool(store and wide and large and store(queries, points, out, single))


def _stable(rows: Rows) -> bool:
    return (
        rows.metric.name in _STABLE_IN_FLOAT32
        and not rows.sparse
        and float32_error(rows.columns) < 1e-5
    )


def suits_float32(rows: Rows) -> bool:
    """Whether direct differences in float32 give these rows' distances to within 1e-5."""
    weights = rows.metric.weights
    return (
        rows.values.dtype == rows.xp.float32
        and _stable(rows)
        and (weights is None or _moderate(weights[None, :], 2.0**18))
        and _moderate(rows.values, 2.0**30)
    )


def _moderate(values: Array, limit: float) -> bool:
    """Whether all values but zeros are within a factor `limit` of 1. Then weighted squares of their
    differences neither overflow float32 nor fall below its full precision."""
    if sizes := magnitudes(values):
        return sizes[0] >= 1 / limit and sizes[1] <= limit
    place = place_of(values)
    xp, (count, columns) = place.xp, values.shape
    for block in blocks(
        count,
        rows_within_budget(place, 16 * columns, (1 << (16 if place is HOST else 28)) // columns),
    ):
        size = xp.abs(values[block, :])
        if xp.any((size > limit) | ((size < 1 / limit) & (size > 0))):
            return False
    return True
