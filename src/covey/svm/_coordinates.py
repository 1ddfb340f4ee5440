"""A linear support vector machine on more columns than rows, one row's dual at a time.

Where the rows are far from parallel, this ends in a few passes, before Newton's method has so much
as multiplied them together. Elsewhere it crawls, which its first passes show, and then it gives up.
"""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, to_host
from covey._backend.operations import owners
from covey._backend.sparse import SparseMatrix
from covey._backend.threads import serial_blas
from covey.kernels import ascend_duals, linear_map, tier_at
from covey.svm._newton import Fit

_LEAST_ROWS, _MOST_CELLS = 128, 1 << 26  # the most that is worth bringing to the host
_TRIAL_PASSES, _ROWS_PER_PASS = 4, 6  # it may take a pass for so many rows, and still be ahead
_MOST_FILLED, _SPARSE_GAIN = 0.1, 3  # passes over such rows are at least so many times as quick


def try_coordinates(
    values: Array, signs: Array, costs: Array, constant: float, squared: bool, tol: float, most: int
) -> Fit | None:
    """As `_newton.solve`; or None, where that is the quicker."""
    count, columns = values.shape
    if not _LEAST_ROWS <= count < columns or count * columns > _MOST_CELLS:
        return None
    values, signs, costs = (np.ascontiguousarray(to_host(a)) for a in (values, signs, costs))
    (counted,), duals, weights = np.nonzero(costs), np.zeros(count), np.zeros(columns + 1)
    rows, squares = _packed(values)
    softness = squared * 0.5 / np.where(costs > 0, costs, 1.0)
    caps = np.full(count, np.inf) if squared else costs
    terms = np.stack([signs, squares + constant**2, softness, caps])
    # One order, pass after pass, converges far more slowly. These orders are the same in every fit.
    orders, gains = np.random.default_rng(0), []
    most = min(most, count // _ROWS_PER_PASS * (1 if rows is values else _SPARSE_GAIN))
    with serial_blas():
        for done in range(1, most + 1):
            order = orders.permutation(counted)
            gains.append(ascend_duals(rows, constant, terms, order, duals, weights))
            size = weights @ weights / 2
            least = duals.sum() - size - softness @ duals**2 / 2  # no objective is below this
            # The gap closes when a pass gains a hundredth of it or so, and costs a pass to measure.
            small = tol * least / 30
            if gains[-1] <= small:
                scores = _times(rows, weights[:-1]) + constant * weights[-1]
                losses = np.maximum(1 - signs * scores, 0.0)
                objective = size + costs @ (losses * losses if squared else losses)
                if objective - least <= tol * objective:
                    return Fit(weights, float(objective), done, True)
            if done >= _TRIAL_PASSES and not _within_reach(gains, small / 30, most - done):
                break
    return None


def _packed(values: HostArray) -> tuple[Any, HostArray]:
    """The rows, made sparse if they are mostly zeros; and their squared norms."""
    sample = values[:: len(values) // 32]
    if np.count_nonzero(sample) > _MOST_FILLED * sample.size:
        return values, np.einsum("ij,ij->i", values, values, dtype=np.float64)
    rows = SparseMatrix.from_dense(values)
    return rows, np.bincount(
        owners(rows.starts), np.square(rows.data, dtype=np.float64), len(values)
    )


def _times(rows: Any, weights: HostArray) -> HostArray:
    if isinstance(rows, SparseMatrix):
        return tier_at(HOST).sparse_dots(rows, weights[None, :], np.zeros(rows.shape[0], np.int64))
    return linear_map(rows, weights, 0.0)


def _within_reach(gains: list[float], small: float, passes: int) -> bool:
    """Whether gains that go on shrinking as of late become `small` in so many more `passes`."""
    span = len(gains) // 2
    earlier, last = gains[-1 - span], gains[-1]
    return 0 < last < earlier and last * math.pow(last / earlier, passes / span) <= small
