"""`_descent.Primal` for a table so small that NumPy's calls would outlast their work.

All vectors are padded with zeros to whole lanes. A padding row has no cost, and so no force.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload_method

from covey._backend.arrays import HostArray
from covey.kernels import _descent
from covey.kernels._cpu.jit import HELPER_OPTIONS, helper, inline, kernel, shared
from covey.kernels._cpu.lanes import PANEL_BYTES, lane_sum, load, store, zeros_for
from covey.kernels._descent import LEAST_RIDGES, MOST_FOR_WOODBURY, STIFFENING, ridge_share

_LANES = PANEL_BYTES // 8
_COSTS, _SIGNS, _SLACK, _SHIFT, _STIFFNESS, _CAPS, _FORCES, _CHANGE, _ROOTS, _SPARE = range(10)
_KEPT, _WEIGHTS, _DESCENT, _STEP = range(4)
_descend = shared(_descent.newton_descent, _descent.step_length, ridge_share)


class SmallPrimal:
    """A table and a constant column, packed once for any number of classes."""

    def __init__(self, values: HostArray, constant: float, costs: HostArray) -> None:
        self._costs, self.shape, (count, columns) = costs, values.shape, values.shape
        self._table = table = np.zeros((columns + 1, _padded(count)))
        table[:-1, :count], table[-1, :count] = values.T, constant
        by_rows = count <= 4 * columns  # then few enough rows often press
        self._products = table.T @ table if by_rows else np.empty((0, 0))

    def solve(
        self, signs: HostArray, squared: bool, tol: float, most: int, whole_steps: int
    ) -> tuple[HostArray, float, int, bool]:
        """The weights, and what `newton_descent` does. It gives up where rounding needs care."""
        (width, height), count = self._table.shape, len(signs)
        rows, columns = np.zeros((_SPARE + 1, height)), np.zeros((_STEP + 1, _padded(width)))
        rows[_COSTS, :count], rows[_SIGNS, :count] = self._costs, signs
        side = min(width, count)
        scratch = np.empty((side + 2, _padded(side + 1))), np.empty((width, height))
        arrays = self._table, self._products, rows, columns, *scratch, np.empty(height, np.int64)
        objective, steps, converged = _solve(arrays, squared, tol, most, whole_steps)
        return columns[_KEPT, :width], objective, steps, converged


def _padded(count: int) -> int:
    return -(-count // _LANES) * _LANES


class _State(NamedTuple):
    table: HostArray  # transposed
    products: HostArray  # of the rows with each other; or empty
    rows: HostArray  # a line for each of `_COSTS` to `_SPARE`
    columns: HostArray  # and for each of `_KEPT` to `_STEP`
    system: HostArray  # a lower triangle, then its right side, then the pivots
    pressing: HostArray  # the rows that curve the objective, transposed and weighted
    numbers: HostArray  # of those rows
    squared: bool


def _method(function: Callable[..., Any]) -> None:
    @functools.wraps(function)  # Numba binds the arguments by this signature
    def implement(*_: Any) -> Any:
        return function

    name = function.__name__.removeprefix("_")
    overload_method(types.NamedTuple, name, jit_options=HELPER_OPTIONS, strict=False)(implement)


@inline
def _dot(first: HostArray, second: HostArray, count: int) -> float:
    even = odd = zeros_for(first)
    for start in range(0, count, _LANES):
        even, odd = odd, even + load(first, start, even) * load(second, start, even)
    return lane_sum(even + odd)


@helper
def _combine(state: _State, amounts: HostArray, base: int, factor: float, out: int) -> None:
    """The sum of the rows times their `amounts`, plus `factor` times a line of the columns."""
    for column in range(state.table.shape[0]):
        total = _dot(state.table[column], amounts, amounts.size)
        state.columns[out, column] = total + factor * state.columns[base, column]


@helper
def _times(state: _State, weights: HostArray, out: HostArray) -> None:
    for start in range(0, out.size, _LANES):
        total = zeros_for(out)
        for column in range(state.table.shape[0]):
            total = total + load(state.table, column * out.size + start, total) * weights[column]
        store(out, start, total)


@inline
def _pressure(rows: HostArray, row: int) -> float:
    return rows[_SHIFT, row] + rows[_STIFFNESS, row] * rows[_SLACK, row]


@_method
def _assess(state: _State) -> tuple[float, float, float]:
    rows, spare, count = state.rows, state.rows[_SPARE], state.rows.shape[1]
    for row in range(count):
        loss = max(rows[_SLACK, row], 0.0)
        spare[row] = loss * loss if state.squared else loss
        rows[_FORCES, row] = min(max(_pressure(rows, row), 0.0), rows[_CAPS, row])
    penalty = _dot(rows[_COSTS], spare, count)
    for row in range(count):
        spare[row] = rows[_FORCES, row] * rows[_SIGNS, row]
    _combine(state, spare, _WEIGHTS, -1.0, _DESCENT)
    outer = 0.0 if state.squared else penalty - _dot(rows[_FORCES], rows[_SLACK], count)
    size, inner = _across(state, _WEIGHTS, _WEIGHTS), _across(state, _DESCENT, _DESCENT)
    return size / 2 + penalty, inner / 2, outer


@helper
def _across(state: _State, first: int, second: int) -> float:
    return _dot(state.columns[first], state.columns[second], state.columns.shape[1])


@_method
def _keep(state: _State) -> None:
    for column in range(state.columns.shape[1]):
        state.columns[_KEPT, column] = state.columns[_WEIGHTS, column]


@_method
def _stiffen(state: _State) -> None:
    for row in range(state.rows.shape[1]):
        state.rows[_SHIFT, row] = state.rows[_FORCES, row]
        state.rows[_STIFFNESS, row] *= STIFFENING


@_method
def _aim(state: _State) -> float:
    rows, count = state.rows, 0
    for row in range(rows.shape[1]):
        state.numbers[count] = row
        count += (_pressure(rows, row) > 0) & (_pressure(rows, row) < rows[_CAPS, row])
    for slot in range(count):
        rows[_ROOTS, slot] = np.sqrt(rows[_STIFFNESS, state.numbers[slot]])
    if count < state.table.shape[0] and state.products.size:
        sound = _by_rows(state, count)
    else:
        sound = _by_columns(state, count)
    return _across(state, _DESCENT, _STEP) if sound else np.nan


@helper
def _by_columns(state: _State, count: int) -> bool:
    system, pressing, width = state.system, state.pressing, state.table.shape[0]
    for column in range(width):
        cells, own = state.table[column], pressing[column]
        for slot in range(count):
            own[slot] = cells[np.uint64(state.numbers[slot])] * state.rows[_ROOTS, slot]
        for slot in range(count, min(count + _LANES, own.size)):
            own[slot] = 0.0
        system[width, column] = state.columns[_DESCENT, column]
    for column in range(width):
        for other in range(column + 1):
            system[column, other] = _dot(pressing[column], pressing[other], count)
    sound = _solve_system(system, width)
    for column in range(width):
        state.columns[_STEP, column] = system[width, column]
    return sound


@helper
def _by_rows(state: _State, count: int) -> bool:
    """By Woodbury's identity."""
    system, roots, spare = state.system, state.rows[_ROOTS], state.rows[_SPARE]
    _times(state, state.columns[_DESCENT], spare)
    for slot in range(count):
        products, line = state.products[state.numbers[slot]], system[slot]
        for other in range(slot + 1):
            line[other] = products[np.uint64(state.numbers[other])] * roots[slot] * roots[other]
        if line[slot] > MOST_FOR_WOODBURY:
            return False
        system[count, slot] = roots[slot] * spare[state.numbers[slot]]
    sound = _solve_system(system, count)
    for row in range(spare.size):
        spare[row] = 0.0
    for slot in range(count):
        spare[state.numbers[slot]] = -roots[slot] * system[count, slot]
    _combine(state, spare, _DESCENT, 1.0, _STEP)
    return sound


@helper
def _solve_system(system: HostArray, size: int) -> bool:
    """Add the identity, and replace the right side by the solution, by Cholesky's method. Returns
    whether the pivots are sound."""
    right, inverses = system[size], system[size + 1]
    for line in range(size + 1):
        for cell in range(min(line + 1, size), min(line + _LANES, right.size)):
            system[line, cell] = 0.0
    for column in range(size):
        own, diagonal = system[column], system[column, column]
        own[column], ridge = 0.0, ridge_share(size) * diagonal
        square = diagonal + (1 + ridge) - _dot(own, own, column)
        if not square > LEAST_RIDGES * ridge:
            return False
        inverses[column] = inverse = 1 / np.sqrt(square)
        for line in range(column + 1, size + 1):
            system[line, column] = (
                system[line, column] - _dot(system[line], own, column)
            ) * inverse
    for column in range(size - 1, -1, -1):
        right[column] = found = right[column] * inverses[column]
        for other in range(np.uint64(column)):
            right[other] -= found * system[column, other]
    return True


@_method
def _steepest(state: _State) -> float:
    rows, change = state.rows, state.rows[_CHANGE]
    _times(state, state.columns[_STEP], change)
    for row in range(change.size):
        change[row] *= rows[_SIGNS, row]
        rows[_SPARE, row] = rows[_STIFFNESS, row] * change[row]
    return _across(state, _STEP, _STEP) + _dot(rows[_SPARE], change, change.size)


@_method
def _probe(state: _State, length: float) -> tuple[float, float]:
    rows, change, size = state.rows, state.rows[_CHANGE], _across(state, _STEP, _STEP)
    forces, rates = rows[_FORCES], rows[_SPARE]
    for row in range(change.size):
        rate = rows[_STIFFNESS, row] * change[row]
        pressed = _pressure(rows, row) - length * rate
        force = min(max(pressed, 0.0), rows[_CAPS, row])
        forces[row], rates[row] = force, rate if force == pressed else 0.0
    slope = _across(state, _WEIGHTS, _STEP) + length * size - _dot(forces, change, change.size)
    return slope, size + _dot(rates, change, change.size)


@_method
def _advance(state: _State, length: float) -> None:
    for row in range(state.rows.shape[1]):
        state.rows[_SLACK, row] -= length * state.rows[_CHANGE, row]
    for column in range(state.columns.shape[1]):
        state.columns[_WEIGHTS, column] += length * state.columns[_STEP, column]


@kernel
def _solve(
    arrays: Any, squared: bool, tol: float, most: int, whole_steps: int
) -> tuple[float, int, bool]:
    table, products, rows, columns, system, pressing, numbers = arrays
    for row in range(rows.shape[1]):
        cost = rows[_COSTS, row]
        rows[_SLACK, row] = 1.0
        rows[_STIFFNESS, row], rows[_CAPS, row] = (2 * cost, np.inf) if squared else (cost, cost)
    state = _State(table, products, rows, columns, system, pressing, numbers, squared)
    return _descend(state, tol, most, whole_steps)
