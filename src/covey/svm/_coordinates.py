"""A linear support vector machine, one row's dual at a time.

Where the rows are far from parallel, this ends in a few passes, before Newton's method has so much
as multiplied them together. Elsewhere it crawls, which its first passes show, and then it gives up.
"""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, place_of, to_host
from covey._backend.threads import serial_blas
from covey.kernels import dual_rows
from covey.svm._design import is_separable
from covey.svm._newton import Fit

_LEAST_ROWS, _MOST_CELLS = 128, 1 << 26  # the most that is worth bringing to the host
_TRIAL_PASSES, _ROWS_PER_PASS = 4, 6  # it may take a pass for so many rows, and still be ahead
_COLUMNS_IF_TALL, _MOST_PASSES_IF_TALL = 96, 150
_REVISITS, _MOST_TURNS = 3, 32  # the first in passes over all rows
_SPARSE_GAIN = 3  # passes over sparse rows are at least so many times as quick


def packed_if_promising(values: Array, constant: float, squared: bool) -> Any:
    """The rows for `try_coordinates`; None if their shape does not suit it. On a tall table,
    Newton's method needs only a few steps for the squared hinge, but dozens for the plain one."""
    count, columns = values.shape
    tall_too = not squared and columns >= _COLUMNS_IF_TALL and place_of(values) is HOST
    suits = count >= _LEAST_ROWS and count * columns <= _MOST_CELLS
    suits &= is_separable(values.shape) or tall_too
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
    affordable = min(count // _ROWS_PER_PASS, _MOST_PASSES_IF_TALL if count > columns else count)
    most = min(most, affordable * (_SPARSE_GAIN if rows.sparse else 1))
    with serial_blas():
        for done in range(1, most + 1):
            gains.append(_ascend(rows, terms, counted, orders, duals, weights))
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


def _ascend(
    rows: Any,
    terms: HostArray,
    counted: HostArray,
    orders: np.random.Generator,
    duals: HostArray,
    weights: HostArray,
) -> float:
    """One pass. If it leaves most duals at their bounds, the others take further turns."""
    before = duals.copy()
    gain: float = rows.ascend(terms, orders.permutation(counted), duals, weights)
    if 0 < 2 * len(moved := np.flatnonzero(duals != before)) < len(counted):
        turns = np.tile(moved, (min(_REVISITS * len(counted) // len(moved), _MOST_TURNS), 1))
        gain += rows.ascend(terms, orders.permuted(turns, axis=1).ravel(), duals, weights)
    return gain


def _within_reach(gains: list[float], small: float, passes: int) -> bool:
    """Whether gains that go on shrinking as of late become `small` in so many more `passes`."""
    span = len(gains) // 2
    earlier, last = gains[-1 - span], gains[-1]
    return 0 < last < earlier and last * math.pow(last / earlier, passes / span) <= small
