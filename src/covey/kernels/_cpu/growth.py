"""Growing a whole tree of thresholds, node by node. See `whole_tree`.

A node owns a stretch of `members`, its rows, and a stretch of *entries*: its sorted cells, column
after column. A split deals both in place. A column has no entries for its common value, and none
at all once it is constant, so a node costs only as much as the cells that tell its rows apart.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.threads import parallel_map
from covey.kernels._cpu.jit import flat, frozen, helper, inline, kernel
from covey.kernels._cpu.priorities import bars_for, note_split, promote_best
from covey.kernels._cpu.splits import add_up, best_cut, scan_settings, target_arrays
from covey.kernels._cpu.work import workers
from covey.kernels._criteria import PARTS, ROWS, SQUARES, WEIGHT, Criterion, Least, Target
from covey.kernels._splits import TIE
from covey.kernels._whole_tree import Entries, Growth

_FIRST_PART = PARTS.start
_CELLS_PER_CALL = 1 << 24  # Ctrl-C waits for a kernel
_BATCH_VALUES = 1 << 17
_WORK_PER_CELL, _MOST_LEVELS_SPLIT, _MOST_OF_A_SHARE = 1500, 8, 1.1


class _Waiting(NamedTuple):
    """A node that has yet to be grown."""

    facts: HostArray  # its start and stop among the members, first entry, depth and live columns
    columns: HostArray  # each of those, and its number of entries
    cap: HostArray  # see `priorities`
    rows: int
    cells: int

    @classmethod
    def of(cls, facts: HostArray, columns: HostArray, cap: HostArray) -> "_Waiting":
        live = columns[: facts[4]]
        return cls(facts, live, cap, int(facts[1] - facts[0]), int(live[:, 1].sum()))


def grow(
    table: HostArray,
    entries: Entries,
    members: HostArray,
    target: Target,
    growth: Growth,
    take: Callable[[tuple[HostArray, ...]], None],
) -> None:
    """`take` gets batches of nodes, in any order: their sums; origins; gains; start among the
    members, depth, default branch and number of tests; and their tests, as column, low, high,
    reversal and agreement."""
    (n, d), count, width = table.shape, len(members), _FIRST_PART + target.width
    most, members, sides = min(growth.surrogates, d - 1), members.copy(), np.empty(n, np.int32)
    cells = entries.values, entries.rows, entries.common
    by_side = Target(2, sides, weights=target.weights)
    searches = (
        (target_arrays(target), scan_settings(target, growth.criterion, growth.least, count)),
        (target_arrays(by_side), scan_settings(by_side, Criterion.AGREEMENT, Least(2), count)),
    )
    rules = growth.rows_to_split, float(growth.depth), most, growth.surrogates > 0
    source = *flat(table), frozen(entries.nominal)
    bars = bars_for(growth.leaves, growth.least_decrease)

    def develop(*tops: _Waiting, room: int = _BATCH_VALUES // width + 1) -> list[_Waiting]:
        """Make up to so many nodes of some subtrees, in one call. Returns those that then wait."""
        # Unless the best is taken first, the smaller child is, and so few nodes ever wait.
        rows = sum(top.rows for top in tops)
        waiting = np.zeros((len(tops) + (growth.leaves or rows.bit_length()) + 2, 5), np.int64)
        lists, caps = np.empty((len(waiting), d, 2), np.int64), np.empty((len(waiting), 2))
        for i, top in enumerate(tops):
            waiting[i], lists[i, : len(top.columns)], caps[i] = top[:3]
        size, room = max(max(top.cells, top.rows) for top in tops) + 1, min(room, 2 * rows)
        spare = np.empty(size, table.dtype), np.empty(size, np.int32)
        scratch = np.empty((3, width + 2)), np.empty((d, 4))
        state = members, sides, waiting, lists
        origins = np.empty((room, target.width * (target.amounts is not None)))
        nodes = np.empty((room, width)), origins, np.zeros(room), np.zeros((room, 4), np.int64)
        tests = np.empty((3 * room + most + 1, 5))
        given = source, cells, spare, scratch, searches, rules, state, (bars, caps), len(tops)
        pending, made, listed = _grow(*given, nodes, tests)
        take((*(array[:made].copy() for array in nodes), tests[:listed].copy()))
        return [_Waiting.of(waiting[i], lists[i], caps[i]) for i in range(pending)]

    columns = np.column_stack([entries.columns, entries.counts])
    tops = [_Waiting.of(np.array([0, count, 0, 0, d]), columns, np.full(2, np.inf))]
    if growth.leaves:
        while tops:
            tops = develop(*tops)
        return
    threads = workers(_WORK_PER_CELL * tops[0].cells)
    # Subtrees share nothing that is written. Threads take them in turns of one call, and the first
    # are split until none is much over a thread's share.
    most_cells = tops[0].cells / threads * _MOST_OF_A_SHARE
    for _ in range(_MOST_LEVELS_SPLIT):
        large, tops = (
            [t for t in tops if (t.cells > most_cells) == side] for side in (True, False)
        )
        for children in parallel_map(partial(develop, room=1), large, threads):
            tops += children
    while tops:
        tops.sort(key=lambda top: -top.cells)
        tops = [top for left in parallel_map(develop, tops, threads) for top in left]


@kernel
def _grow(
    source: Any,
    cells: Any,
    spare: Any,
    scratch: Any,
    searches: Any,
    rules: Any,
    state: Any,
    priorities: Any,
    pending: int,
    nodes: Any,
    tests: HostArray,
) -> Any:
    (members, sides, waiting, lists), (sums, origins, gains, facts) = state, nodes
    (rows_to_split, deepest, most, keeps_missing), target = rules, searches[0][0]
    (bars, caps), cuts, made, listed, work = priorities, scratch[1], np.int64(0), np.int64(0), 0
    while 0 < pending < len(waiting) and made < gains.size and listed + most < len(tests):
        if work > _CELLS_PER_CALL:
            break
        node, made, pending = made, made + 1, pending - 1
        if bars.size > 1:
            promote_best(caps, waiting, lists, pending)
        start, stop, first, depth, live = waiting[pending]
        own, columns, origin = members[start:stop], lists[pending, :live], origins[node]
        for part in range(origin.size):
            origin[part] = target[1][own[0], part]
        add_up(own, target, origin, sums[node])
        facts[node, 0], facts[node, 1] = start, depth
        wanted = (depth < deepest) & (own.size >= rows_to_split) & (caps[pending, 1] >= bars[0])
        if not (wanted and _mixed(sums[node], origin)):
            continue
        stretch, scale = (own, columns, first), sums[node, SQUARES if origin.size else WEIGHT]
        work += _search(cells, spare, scratch, stretch, searches[0], sums[node], origin, source[2])
        best = _first_best(cuts, columns, TIE * scale)
        if best < 0:
            continue
        gains[node], found = max(cuts[best, 0], 0.0), 1
        _note(tests[listed], columns[best, 0], cuts[best], 1.0)
        _route(source, tests[listed : listed + 1], own, sides, np.int64(-1))
        taken = scratch[0][2, : _FIRST_PART + 2]
        add_up(own, searches[1][0], origin[:0], taken)
        default = np.int64(taken[_FIRST_PART + 1] > taken[_FIRST_PART])
        if most:
            _search(cells, spare, scratch, stretch, searches[1], taken, origin[:0], source[2])
            cuts[best, 0] = -np.inf
            found += _surrogates(cuts, columns, taken, tests[listed + 1 : listed + 1 + most])
        decrease = gains[node]
        if keeps_missing and taken[ROWS] < own.size:
            _route(source, tests[listed : listed + found], own, sides, default)
            if bars.size > 1 or bars[0] > 0:
                made_by = _as_a_column(own, sides, spare, lists[pending + 1, :1])
                routed = spare[0], spare[1], cells[2]
                _search(routed, spare, scratch, made_by, searches[0], sums[node], origin, source[2])
                decrease = max(cuts[0, 0], 0.0)
        note_split(bars, caps, pending, decrease, scale)
        facts[node, 2], facts[node, 3], listed = default, found, listed + found
        _divide(cells, spare, state, pending, rows_to_split if depth + 1 < deepest else stop)
        pending += 2
    return pending, made, listed


@inline
def _mixed(sums: HostArray, origin: HostArray) -> bool:
    classes = 0
    for part in range(_FIRST_PART, sums.size):
        classes += sums[part] != 0
    return sums[SQUARES] > 0 if origin.size else classes > 1


@helper
def _search(
    cells: Any,
    spare: Any,
    scratch: Any,
    stretch: Any,
    search: Any,
    sums: HostArray,
    origin: HostArray,
    nominal: HostArray,
) -> int:
    """Each column's best score, the values around that cut, and whether it is reversed. Returns
    the cells read."""
    (values, rows, common), (own, columns, first), (target, settings) = cells, stretch, search
    (running, cuts), end = scratch, first
    slack = TIE * sums[SQUARES if origin.size else WEIGHT]
    for slot in range(len(columns)):
        column, count = columns[slot, 0], columns[slot, 1]
        run, end, at = (
            (values[end : end + count], rows[end : end + count]),
            end + count,
            np.int64(0),
        )
        if count < own.size:  # one entry stands for the common cells
            for position in range(count):
                higher = run[0][position] > common[column]
                to, at = np.uint64(position + higher), at + 1 - higher
                spare[0][to], spare[1][to] = run[0][position], run[1][position]
            spare[0][at], spare[1][at] = common[column], own[0]
            run = spare[0][: count + 1], spare[1][: count + 1]
        # A surrogate needs two rows on each side of a threshold, but a category needs only one.
        least = 1 if nominal[column] and settings[0] == Criterion.AGREEMENT.value else settings[1]
        options = settings[0], least, settings[2], settings[3], settings[4]
        score, cut, _, reverse = best_cut(
            run, (at, own.size - count), target, options, (origin, slack, 0.0, sums), running
        )
        cuts[slot, 0], cuts[slot, 3] = score, reverse
        cuts[slot, 1], cuts[slot, 2] = run[0][max(cut - 1, 0)], run[0][cut]
    return end - first + own.size


@inline
def _first_best(cuts: HostArray, columns: HostArray, slack: float) -> int:
    """The slot of the lowest column that scores within `slack` of the best, or -1."""
    top, best = -np.inf, -1
    for slot in range(len(columns)):
        top = max(top, cuts[slot, 0])
    for slot in range(len(columns) if top > -np.inf else 0):
        if cuts[slot, 0] >= top - slack and (best < 0 or columns[slot, 0] < columns[best, 0]):
            best = slot
    return best


@inline
def _note(test: HostArray, column: int, cut: HostArray, agreement: float) -> None:
    test[0], test[1], test[2], test[3], test[4] = column, cut[1], cut[2], cut[3], agreement


@inline
def _surrogates(cuts: HostArray, columns: HostArray, taken: HostArray, tests: HostArray) -> int:
    """As `tree._choice.choose_surrogates` ranks them. Returns how many there are."""
    first, second = taken[_FIRST_PART], taken[_FIRST_PART + 1]
    for slot in range(len(columns)):
        adjusted = np.rint((cuts[slot, 0] - max(first, second)) / min(first, second) * 1e10) / 1e10
        cuts[slot, 0] = adjusted if adjusted > 0 else -np.inf
    for rank in range(len(tests)):
        best = _first_best(cuts, columns, 0.0)
        if best < 0:
            return rank
        _note(tests[rank], columns[best, 0], cuts[best], cuts[best, 0])
        cuts[best, 0] = -np.inf
    return len(tests)


@helper
def _route(source: Any, tests: HostArray, own: HostArray, sides: HostArray, default: int) -> None:
    table, (row_step, column_step), _ = source
    for row in own:
        side = default
        for test in range(len(tests)):
            value = table[np.uint64(row * row_step + int(tests[test, 0]) * column_step)]
            if value == value:
                side = (value > tests[test, 1]) != (tests[test, 3] > 0)
                break
        sides[np.uint32(row)] = side


@inline
def _as_a_column(own: HostArray, sides: HostArray, spare: Any, listed: HostArray) -> Any:
    """A stretch of `spare` whose one cut is the split as it was made, missing cells and all."""
    at = 0
    for side in range(2):
        for row in own:
            spare[0][at], spare[1][at] = side, row
            at += sides[np.uint32(row)] == side
    listed[0, 0], listed[0, 1] = 0, at
    return own, listed, np.int64(0)


@helper
def _divide(cells: Any, spare: Any, state: Any, top: int, rows_to_split: int) -> None:
    """Put two children in the place of the waiting node `top`. Rows of side -1 are dropped."""
    (values, rows, _), (members, sides, waiting, lists) = cells, state
    start, stop, first, depth, live = waiting[top]
    middle, moved = start, 0
    for row in members[start:stop]:
        members[np.uint64(middle)] = spare[1][np.uint64(moved)] = row
        middle, moved = middle + (sides[row] == 0), moved + (sides[row] == 1)
    for position in range(moved):
        members[middle + position] = spare[1][position]
    sizes = middle - start, moved
    slots = (top, top + 1) if sizes[0] > sizes[1] else (top + 1, top)
    waiting[top, 4] = waiting[top + 1, 4] = 0
    end, low, high = first, first, np.int64(0)
    for slot in range(live if max(sizes) >= rows_to_split else 0):
        column, count, began = lists[top, slot, 0], lists[top, slot, 1], (low, high)
        for position in range(np.uint64(end), np.uint64(end + count)):
            value, row = values[position], rows[position]
            values[np.uint64(low)], rows[np.uint64(low)] = value, row
            spare[0][np.uint64(high)], spare[1][np.uint64(high)] = value, row
            side = sides[np.uint32(row)]
            low, high = low + (side == 0), high + (side == 1)
        low = _enlist(values, began[0], low, sizes[0], column, waiting[slots[0]], lists[slots[0]])
        high = _enlist(
            spare[0], began[1], high, sizes[1], column, waiting[slots[1]], lists[slots[1]]
        )
        end += count
    for position in range(np.uint64(high)):
        to = np.uint64(low) + position
        values[to], rows[to] = spare[0][position], spare[1][position]
    left, right = waiting[slots[0]], waiting[slots[1]]
    left[0], left[1], left[2], left[3] = start, middle, first, depth + 1
    right[0], right[1], right[2], right[3] = middle, middle + moved, low, depth + 1


@inline
def _enlist(
    values: HostArray, start: int, end: int, size: int, column: int, node: HostArray, columns: Any
) -> int:
    """List a column's entries at a child, unless it is constant there. Returns their end."""
    if end == start or (end - start == size and values[start] == values[end - 1]):
        return start
    columns[node[4], 0], columns[node[4], 1] = column, end - start
    node[4] += 1
    return end
