"""Many of Lloyd's iterations with few looks from the host. See `_sprinting`.

An iteration is a fixed list of launches, whose last two judge it and move the centres. They move
nothing unless it was ordinary, so any iterations that were launched after that one just repeat it.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array, HostArray, Place, place_of, to_host
from covey.kernels import _means
from covey.kernels._assign import ARRANGING_CALLS
from covey.kernels._encoding import Encoding
from covey.kernels._gpu.cells import arranged
from covey.kernels._gpu.encode import encode_unmeasured
from covey.kernels._gpu.launch import Recording, launch
from covey.kernels._gpu.nearest import start_nearest
from covey.kernels._gpu.sums import start_means, start_sums
from covey.kernels._gpu.tiles import ceiling
from covey.kernels._rows import Rows
from covey.kernels._screens import Encoded, Screen
from covey.kernels._sprinting import Course, Finish

_BLOCK = tl.constexpr(1024)
_FEW_MOVES, _SHRINKAGE = tl.constexpr(_means.FEW_MOVES), tl.constexpr(_means.SHRINKAGE)
# Positions in the tally. `_DONE` counts ordinary iterations, and the rest are about the latest.
_AFRESH, _WAS_AFRESH, _DONE, _ORDINARY, _MOVED, _SETTLED, _BOUNDED = map(tl.constexpr, range(7))
_WORK_PER_LOOK, _MOST_PER_LOOK = 2e10, 8  # so much may be repeated in vain


class _State(NamedTuple):
    """What one iteration leaves to the next."""

    tally: Array
    centers: Array
    origins: Array
    sums: Array  # zeros, if the next adds up all rows
    floor: Array
    labels: Array
    rows: int
    k: int
    columns: int


class _Found(NamedTuple):
    """By one iteration."""

    labels: Array
    sums: Array
    means: Array
    shifts: Array
    starts: Array  # of a `Grouping`
    tallies: Array  # see `start_nearest`
    most_open: int
    errors: Array  # see `encode_unmeasured`
    error_count: int


class Sprint:
    """The `encoding` is kept, in one span. It gains cells on the way, if those pay."""

    def __init__(self, screen: Screen, encoding: Encoding, weights: Array | None) -> None:
        self._screen, self._encoding, self._weights = screen, encoding, weights
        # The centres' rounding error is assumed, and checked afterward. Rows' is seldom less.
        self._error = self._rows.error

    @property
    def _rows(self) -> Encoded:
        return self._encoding[self._encoding.spans[0]]

    def run(self, course: Course, earlier: Array) -> Finish:
        """The last iteration's labels are None if the screen fell short. `earlier` labels, or -1,
        become those of the iteration before it."""
        place, (k, columns) = self._rows.rows.place, course.centers.shape
        state, work = _state_for(place, course, earlier), len(self._rows.rows) * (k + 256) * columns
        done, stride, most_stride = 0, 1, min(math.ceil(_WORK_PER_LOOK / work), _MOST_PER_LOOK)
        iteration = None
        while True:
            if iteration is None:
                with Recording() as iteration:
                    centers, changes, found = self._iterate(state, course)
            else:
                stops = [call - course.done for call in ARRANGING_CALLS] + [course.most]
                stride = min(2 * stride, most_stride)
                iteration.repeat(min(stride, *(s - done for s in stops if s > done)))
            _, afresh, done, ordinary, moved, settled, bounded = to_host(state.tally).tolist()
            if not ordinary:
                break
            if course.done + done in ARRANGING_CALLS:
                bounds, plain = self._screen.bounds(self._rows, self._error), self._rows
                rows = arranged(self._screen, plain, centers, bounds, found.labels)
                if rows is not plain:
                    self._encoding[self._encoding.spans[0]], iteration = rows, None
        if done:
            course.origins[...], course.floor[...] = state.origins, to_host(state.floor)
        if not bounded:
            self._error = 1.25 * math.sqrt(to_host(found.errors).max())
        labels = found.labels if settled and bounded else None
        return Finish(done + 1, state.centers, labels, bool(afresh), changes, moved, bool(settled))

    def _iterate(self, state: _State, course: Course) -> tuple[Encoded, Array, _Found]:
        screen, rows, place = self._screen, self._rows, place_of(state.centers)
        centers, errors = encode_unmeasured(screen, Rows(state.centers, rows.rows.metric))
        labels = place.empty(state.rows, place.xp.int32)
        left = start_nearest(screen, rows, centers, screen.bounds(rows, self._error), labels)
        adding = rows.rows.values, labels, self._weights, state.origins
        changes, starts = start_sums(*adding, state.labels, whole=state.tally)
        sums, cells = place.empty(changes.shape, changes.dtype), math.prod(changes.shape)
        launch(_add, ceiling(cells, _BLOCK.value), state.sums, changes, cells, sums)
        means = start_means(sums, state.origins, state.centers)
        found = _Found(labels, sums, *means, starts, *left, errors, errors.shape[0])
        # The host adds the shifts in another order, so it decides the close calls.
        limits = course.most, float(course.least_shift) * (1 + 1e-9), self._error**2
        launch(_judge, 1, state, found, *limits, warps=8)
        programs = max(state.k, ceiling(state.rows, _BLOCK.value))
        launch(_advance, programs, state, found, _means.SPLITTER)
        return centers, changes, found


def _state_for(place: Place, course: Course, earlier: Array) -> _State:
    xp, (k, columns) = place.xp, course.centers.shape
    tally = place.full(_BOUNDED.value + 1, 0, xp.int64)
    centers, origins = (place.empty((k, columns), xp.float64) for _ in range(2))
    centers[...], origins[...] = course.centers, course.origins
    if course.afresh:
        tally[_AFRESH.value], course.sums[...] = 1, 0.0
    floor: HostArray = course.floor.copy()
    arrays = tally, centers, origins, course.sums, place.put(floor), earlier
    return _State(*arrays, earlier.shape[0], k, columns)


@triton.jit
def _add(first: tl.tensor, second: tl.tensor, count: tl.tensor, out: tl.tensor) -> None:
    cell = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    real = cell < count
    tl.store(out + cell, tl.load(first + cell, real) + tl.load(second + cell, real), real)


@triton.jit
def _judge(
    state: tl.tuple,
    found: tl.tuple,
    most: tl.tensor,
    least_shift: tl.tensor,
    squared_error: tl.tensor,
) -> None:
    afresh, done = tl.load(state.tally + _AFRESH), tl.load(state.tally + _DONE)
    shift, error = tl.zeros([_BLOCK], tl.float64), tl.zeros([_BLOCK], tl.float64)
    shrunk = tl.zeros([_BLOCK], tl.int32)
    for start in range(0, tl.maximum(state.k, found.error_count), _BLOCK):
        group = start + tl.arange(0, _BLOCK)
        real = group < state.k
        weight = tl.load(found.sums + group * (state.columns + 1) + state.columns, real, 1.0)
        floor = tl.load(state.floor + group, real & (afresh == 0), 0.0)
        shrunk |= ((weight <= 0) | (weight < floor)).to(tl.int32)
        shift += tl.load(found.shifts + group, real, 0.0)
        error = tl.maximum(error, tl.load(found.errors + group, group < found.error_count, 0.0))
    # Before the first labels, every row has moved.
    moved = tl.where(tl.load(state.labels) < 0, state.rows, tl.load(found.starts + state.k + 1))
    settled, bounded = tl.load(found.tallies + 1) <= found.most_open, tl.max(error) <= squared_error
    ordinary = settled & bounded & (moved > 0) & (tl.max(shrunk) == 0)
    ordinary &= (tl.sum(shift) > least_shift) & (done + 1 < most)
    tl.debug_barrier()
    tl.store(state.tally + _AFRESH, (moved * _FEW_MOVES > state.rows).to(tl.int64), ordinary)
    tl.store(state.tally + _WAS_AFRESH, afresh)
    tl.store(state.tally + _DONE, done + 1, ordinary)
    tl.store(state.tally + _ORDINARY, ordinary.to(tl.int64))
    tl.store(state.tally + _MOVED, moved)
    tl.store(state.tally + _SETTLED, settled.to(tl.int64))
    tl.store(state.tally + _BOUNDED, bounded.to(tl.int64))


@triton.jit
def _advance(state: tl.tuple, found: tl.tuple, splitter: tl.tensor) -> None:
    """A program copies some of the labels, and moves one centre."""
    if tl.load(state.tally + _ORDINARY) != 0:
        group, offsets = tl.program_id(0).to(tl.int64), tl.arange(0, _BLOCK)
        row = group * _BLOCK + offsets
        tl.store(
            state.labels + row, tl.load(found.labels + row, row < state.rows), row < state.rows
        )
        if group < state.k:
            afresh, line = tl.load(state.tally + _AFRESH) != 0, group * (state.columns + 1)
            for start in range(0, state.columns + 1, _BLOCK):
                column = start + offsets
                sums = tl.load(found.sums + line + column, (column <= state.columns) & ~afresh, 0.0)
                tl.store(state.sums + line + column, sums, column <= state.columns)
                cell, real = group * state.columns + column, column < state.columns
                mean = tl.load(found.means + cell, real, 0.0)
                tl.store(state.centers + cell, mean, real)
                stretched = mean * splitter  # as in `origins_near`
                tl.store(state.origins + cell, stretched - (stretched - mean), real & afresh)
            floor = tl.load(state.floor + group, tl.load(state.tally + _WAS_AFRESH) == 0, 0.0)
            weight = tl.load(found.sums + line + state.columns)
            tl.store(state.floor + group, tl.maximum(floor, weight / _SHRINKAGE))
