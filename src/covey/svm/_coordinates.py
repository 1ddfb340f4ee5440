"""A linear support vector machine on more columns than rows, one row's dual at a time.

Where the rows are far from parallel, this ends in a few passes, before Newton's method has so much
as multiplied them together. Elsewhere it crawls, which its first passes show, and then it gives up.
"""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import Array, to_host
from covey._backend.threads import serial_blas
from covey.kernels import dual_rows
from covey.svm._newton import Fit

_LEAST_ROWS, _MOST_CELLS = 128, 1 << 26  # the most that is worth bringing to the host
_TRIAL_PASSES, _ROWS_PER_PASS = 4, 6  # it may take a pass for so many rows, and still be ahead
_SPARSE_GAIN = 3  # passes over sparse rows are at least so many times as quick


def packed_if_wide(values: Array, constant: float) -> Any:
    """The rows for `try_coordinates`; None if their shape does not suit it."""
    count, columns = values.shape
    suits = _LEAST_ROWS <= count < columns and count * columns <= _MOST_CELLS
    return dual_rows(to_host(values), constant) if suits else None


def try_coordinates(
    rows: Any, signs: Array, costs: Array, squared: bool, tol: float, most: int
) -> Fit | None:
    """As `_newton.solve`; or None, where that is the quicker."""
    (count, columns), signs, costs = rows.shape, to_host(signs), to_host(costs)
    (counted,), duals, weights = np.nonzero(costs), np.zeros(count), np.zeros(columns + 1)
    softness = squared * 0.5 / np.where(costs > 0, costs, 1.0)
    terms = np.stack([signs, softness, np.full(count, np.inf) if squared else costs])
    # One order, pass after pass, converges far more slowly. These orders are the same in every fit.
    orders, gains = np.random.default_rng(0), []
    most = min(most, count // _ROWS_PER_PASS * (_SPARSE_GAIN if rows.sparse else 1))
    with serial_blas():
        for done in range(1, most + 1):
            order = orders.permutation(counted)
            gains.append(rows.ascend(terms, order, duals, weights))
            size = weights @ weights / 2
            least = duals.sum() - size - softness @ duals**2 / 2  # no objective is below this
            # The gap closes when a pass gains a hundredth of it or so, and costs a pass to measure.
            small = tol * least / 30
            if gains[-1] <= small:
                losses = np.maximum(1 - signs * rows.times(weights), 0.0)
                objective = size + costs @ (losses * losses if squared else losses)
                if objective - least <= tol * objective:
                    return Fit(weights, float(objective), done, True)
            if done >= _TRIAL_PASSES and not _within_reach(gains, small / 30, most - done):
                break
    return None


def _within_reach(gains: list[float], small: float, passes: int) -> bool:
    """Whether gains that go on shrinking as of late become `small` in so many more `passes`."""
    span = len(gains) // 2
    earlier, last = gains[-1 - span], gains[-1]
    return 0 < last < earlier and last * math.pow(last / earlier, passes / span) <= small
