"""Many steps of `greedy_seeds` with no look from the host.

A step is four launches: draw the candidates as `Lottery.by_distance` does, measure what each would
save, choose one, and lower the rows' distances to it.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from covey._backend.arrays import Array, HostArray, to_host
from covey.kernels import _seeds
from covey.kernels._gpu.launch import Recording, launch
from covey.kernels._gpu.pairs import measure, pairing
from covey.kernels._gpu.tiles import ceiling

_TIE = tl.constexpr(_seeds.TIE)
_SCANNED, _TRIES, _TRIALS = map(tl.constexpr, (4096, 128, 32))  # enough for 2**31 seeds
_SEEDS, _DRAWN, _LATEST = map(tl.constexpr, range(3))  # positions in the tally; the seeds follow
_MOST_PARTS = 1024


class _Urn(NamedTuple):
    """A `Lottery`, with the distances that its table was made from."""

    order: Array
    chances: Array
    then: Array
    cumulative: Array  # it ends in 0 before the first draw, and once every row lies on a seed
    closest: Array
    rows: int


class _Step(NamedTuple):
    tally: Array
    candidates: Array
    trials: int
    gains: Array  # a row for each part of the rows
    parts: int


class Contest:
    """`closest` is each row's distance to the seeds so far."""

    def __init__(self, lottery: _seeds.Lottery, closest: Array, trials: int) -> None:
        rows, place, count = lottery.rows, lottery.rows.place, len(lottery.rows)
        tables = (place.full(count, 0.0, place.xp.float64) for _ in range(2))
        drawing = place.put(lottery.order), place.put(lottery.chances)
        self._urn = _Urn(*drawing, next(tables), next(tables), closest, count)
        self._place, self._trials, self._weights = place, trials, lottery.weights
        self._sets, self._tile = pairing(rows, rows.as_points())

    def run(self, steps: int, uniforms: HostArray) -> tuple[list[int], int]:
        """The next seeds, and how many of the `uniforms` they took. It stops early if every row
        lies on a seed."""
        place, xp, urn, trials = self._place, self._place.xp, self._urn, self._trials
        tiles = ceiling(urn.rows, self._tile.height)
        parts = ceiling(tiles, ceiling(tiles, _MOST_PARTS))
        tally, gains = place.full(3 + steps, 0, xp.int64), place.empty((parts, trials), xp.float64)
        step = _Step(tally, place.full(trials, 0, xp.int64), trials, gains, parts)
        weighing = (urn.closest, 0) if self._weights is None else (self._weights, 1)
        numbers = place.put(uniforms)
        with Recording() as launches:
            launch(_draw, 1, urn, step, numbers, _seeds.tries_for(trials), warps=8)
            launch(_savings, parts * trials, self._sets, urn, step, *weighing, TILE=self._tile)
            launch(_choose, 1, urn, step, warps=8)
            launch(_adopt, tiles, self._sets, urn, step, TILE=self._tile)
        launches.repeat(steps - 1)
        count, used, _, *seeds = to_host(tally).tolist()
        return seeds[:count], used


@triton.jit
def _total(urn: tl.tuple) -> tl.tensor:
    return tl.load(urn.cumulative + urn.rows - 1, volatile=True)


@triton.jit
def _positions(urn: tl.tuple, uniform: tl.tensor) -> tl.tensor:
    target = (1 - uniform) * _total(urn)
    first, length = tl.zeros(uniform.shape, tl.int64), urn.rows
    while length > 1:
        half = length >> 1
        first += tl.where(tl.load(urn.cumulative + first + half - 1) < target, half, 0)
        length -= half
    return first


@triton.jit
def _rebuild(urn: tl.tuple) -> None:
    total = tl.zeros([], tl.float64)
    for start in range(0, urn.rows, _SCANNED):
        slots = start + tl.arange(0, _SCANNED)
        real = slots < urn.rows
        now = tl.load(urn.closest + tl.load(urn.order + slots, real, 0), real, 0.0)
        sums = total + tl.cumsum(now * tl.load(urn.chances + slots, real, 0.0), 0)
        tl.store(urn.then + slots, now, real)
        tl.store(urn.cumulative + slots, sums, real)
        total = tl.max(sums)


@triton.jit
def _draw(urn: tl.tuple, step: tl.tuple, uniforms: tl.tensor, tries: tl.tensor) -> None:
    drawn, slots, kept_count = tl.load(step.tally + _DRAWN), tl.arange(0, _TRIES), 0
    if _total(urn) > 0:
        real = slots < tries
        position = _positions(urn, tl.load(uniforms + drawn + slots, real, 0.0))
        row, chance = tl.load(urn.order + position), tl.load(uniforms + drawn + tries + slots, real)
        kept = real & (chance * tl.load(urn.then + position) < tl.load(urn.closest + row))
        rank = tl.cumsum(kept.to(tl.int32), 0)
        tl.store(step.candidates + rank - 1, row, kept & (rank <= step.trials))
        drawn, kept_count = drawn + 2 * tries, tl.max(rank)
    tl.debug_barrier()
    if kept_count < step.trials:
        _rebuild(urn)
        tl.debug_barrier()
        if _total(urn) > 0:
            position = _positions(urn, tl.load(uniforms + drawn + slots, slots < step.trials, 0.0))
            tl.store(step.candidates + slots, tl.load(urn.order + position), slots < step.trials)
            drawn += step.trials
    tl.store(step.tally + _DRAWN, drawn)


@triton.jit
def _savings(
    sets: tl.tuple,
    urn: tl.tuple,
    step: tl.tuple,
    weights: tl.tensor,
    weighted: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    candidate = tl.zeros([TILE.height], tl.int64) + tl.load(step.candidates + program % step.trials)
    saved = tl.zeros([TILE.height], tl.float64)
    for start in range(program // step.trials * TILE.height, urn.rows, step.parts * TILE.height):
        slots = start + tl.arange(0, TILE.height)
        real = slots < urn.rows
        before = tl.load(urn.closest + slots, real, 0.0)
        after = tl.minimum(measure(sets, tl.where(real, slots, 0), candidate, TILE), before)
        saved += (before - after) * tl.load(weights + slots, real & (weighted != 0), 1.0)
    tl.store(step.gains + program, tl.sum(saved))


@triton.jit
def _choose(urn: tl.tuple, step: tl.tuple) -> None:
    """As `first_best` does."""
    trial, sums = tl.arange(0, _TRIALS), tl.zeros([_TRIES, _TRIALS], tl.float64)
    for start in range(0, step.parts, _TRIES):
        part = start + tl.arange(0, _TRIES)[:, None]
        real = (part < step.parts) & (trial[None, :] < step.trials)
        sums += tl.load(step.gains + part * step.trials + trial[None, :], real, 0.0)
    gains, count = tl.sum(sums, 0), tl.load(step.tally + _SEEDS)
    best = tl.max(gains)
    seed = tl.load(step.candidates + tl.min(tl.where(gains >= best - _TIE * best, trial, _TRIALS)))
    tl.debug_barrier()
    if _total(urn) > 0:
        tl.store(step.tally + _SEEDS, count + 1)
        tl.store(step.tally + _LATEST, seed)
        tl.store(step.tally + _LATEST + 1 + count, seed)


@triton.jit
def _adopt(sets: tl.tuple, urn: tl.tuple, step: tl.tuple, TILE: tl.constexpr) -> None:
    slots = tl.program_id(0).to(tl.int64) * TILE.height + tl.arange(0, TILE.height)
    real, seed = slots < urn.rows, tl.zeros_like(slots) + tl.load(step.tally + _LATEST)
    distances = measure(sets, tl.where(real, slots, 0), seed, TILE)
    before = tl.load(urn.closest + slots, real, 0.0)
    tl.store(urn.closest + slots, distances, real & (distances < before) & (_total(urn) > 0))
