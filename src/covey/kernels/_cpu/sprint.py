"""Many of Lloyd's iterations in one call, for tables on which a call costs more than its work."""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.direct import DirectRows, label_rows
from covey.kernels._cpu.jit import frozen, kernel
from covey.kernels._cpu.sums import add_row, find_means
from covey.kernels._cpu.tiles import NO_EXTRA
from covey.kernels._means import SPLITTER
from covey.kernels._rows import Rows


def sprint(
    rows: Rows, weights: HostArray | None, centers: HostArray, most: int, least_shift: float
) -> tuple[int, HostArray, HostArray]:
    """Take up to `most` iterations with fresh sums, and stop short of one that empties a cluster or
    shifts the centres by at most `least_shift`. Returns how many were taken, the centres that the
    last one labelled by, and the means that it found."""
    direct, (k, columns) = DirectRows(rows, keep=True), centers.shape
    now, before, origins, means = np.tile(centers, (4, 1, 1))
    labelling = direct.arguments(Rows(now, rows.metric), slice(0, len(rows)), direct.results())
    state = now, before, origins, means, np.empty((k, columns + 1)), np.empty(columns)
    weights = frozen(NO_EXTRA if weights is None else weights)
    return _sprint(labelling, weights, state, most, float(least_shift)), before, now


@kernel
def _sprint(labelling: Any, weights: HostArray, state: Any, most: int, least_shift: float) -> int:
    metric, centers, rows, _, labels, distances = labelling
    now, before, origins, means, sums, squares = state
    for done in range(most):
        label_rows(metric, centers, rows, done > 0, labels, distances)
        for group in range(len(now)):
            sums[group, -1] = 0.0
            for column in range(squares.size):
                stretched = now[group, column] * SPLITTER
                origins[group, column] = stretched - (stretched - now[group, column])
                sums[group, column] = squares[column] = 0.0
        for row in range(len(rows[0])):
            weight = weights[row] if weights.size else 1.0
            add_row(sums[labels[row]], rows[0][row], origins[labels[row]], weight)
        find_means(sums, origins, now, means, squares)
        shift, lightest = 0.0, np.inf
        for square in squares:
            shift += square
        for group in range(len(now)):
            lightest = min(lightest, sums[group, -1])
        # Python adds the squares in another order, so it decides the close calls.
        if lightest <= 0 or shift <= least_shift * (1 + 1e-9):
            return done
        for group in range(len(now)):
            for column in range(squares.size):
                before[group, column], now[group, column] = now[group, column], means[group, column]
    return most
