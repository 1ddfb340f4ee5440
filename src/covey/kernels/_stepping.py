"""When mini-batch k-means stops, and when a tier's `Stepper` takes its steps.

That takes many steps in one call, where the calls would cost as much as the work. It gives the same
labels as single steps do, and the same centres up to the order of their sums.
"""

import math
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray, Place
from covey.kernels._metric import Metric
from covey.kernels._tiers import tier_at

ROWS_TO_JUDGE = 10  # for each cluster, between looks for centres that get no rows
WIDE = 64  # columns, from which a `Stepper` screens the rows, broadside
_CYCLES_OF_CALLS = 3e6  # of a step that screens its rows as `Assigner` does
_SMOOTHED, _BEST, _IDLE, _RATE, _PATIENCE, _LEAST_SHIFT = range(6)


def watch_for(rate: float, patience: float, least_shift: float) -> HostArray:
    """The state of `has_settled`. Each cost has the weight `rate` in the smoothed one."""
    return np.array([math.nan, math.inf, 0, rate, max(patience, 1), least_shift])


def has_settled(watch: HostArray, step: int, cost: float, shift: float) -> bool:
    """Take in a step, counted from 1. It runs in Python, and compiled."""
    # The first cost is the start's, which says nothing of the steps.
    smoothed = cost if step <= 2 else watch[_SMOOTHED] + watch[_RATE] * (cost - watch[_SMOOTHED])
    # Else, once every row lies on a centre, it would fall for thousands of steps.
    watch[_SMOOTHED] = smoothed = min(smoothed, 100 * cost)
    if smoothed < watch[_BEST] or step <= 2:
        watch[_BEST], watch[_IDLE] = smoothed, 0
    else:
        watch[_IDLE] += 1
    return bool(shift <= watch[_LEAST_SHIFT] or watch[_IDLE] >= watch[_PATIENCE])


def stepper_for(place: Place, metric: Metric, k: int, size: int) -> Any:
    """For batches of so many dense rows; or None. The shape alone decides, as the last digits
    depend on it."""
    kind, columns = getattr(tier_at(place), "Stepper", None), metric.columns
    own = k * (columns / 16 + 9 if columns >= WIDE else columns / 5 + 0.5)
    screened = k * (columns / 32 + 1) + 5 * columns + 30
    suits = kind and metric.name == "sqeuclidean" and size * (own - screened) < _CYCLES_OF_CALLS
    return kind(metric, k, size, 8 * size * (own + 2 * columns + 10)) if kind and suits else None
