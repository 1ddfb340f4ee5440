"""Searching and regrouping sorted columns.

A scan moves one row at a time from above the cut to below it, and updates the score in a time that
does not depend on the number of classes. It leaves out a long run of equal values at either end, so
a column that is mostly 0 costs only as much as its other cells.
"""

import functools
import math
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import frozen, helper, inline, kernel
from covey.kernels._criteria import (
    GINI_IN_ERROR,
    PARTS,
    ROWS,
    SQUARES,
    WEIGHT,
    Criterion,
    Least,
    Target,
)
from covey.kernels._splits import Block, Search

_FIRST_PART, _SHORT_RUN = PARTS.start, 8
_GINI, _ENTROPY, _ERROR, _VARIANCE, _AGREEMENT, _FOIL = map(int, Criterion)
_NO_CODES, _NO_AMOUNTS, _NONE = np.empty(0, np.int32), np.empty((0, 0)), np.empty(0)


def target_arrays(target: Target) -> tuple[HostArray, HostArray, HostArray]:
    return (
        frozen(_NO_CODES if target.codes is None else target.codes),
        frozen(_NO_AMOUNTS if target.amounts is None else target.amounts),
        frozen(_NONE if target.weights is None else target.weights),
    )


def run_sums(rows: HostArray, starts: HostArray, target: Target, origins: HostArray) -> HostArray:
    sums = np.empty((len(starts) - 1, _FIRST_PART + target.width))
    _run_sums(rows, starts, target_arrays(target), origins, sums)
    return sums


@kernel
def _run_sums(
    rows: HostArray, starts: HostArray, target: Any, origins: HostArray, sums: HostArray
) -> None:
    for run in range(starts.size - 1):
        add_up(rows[starts[run] : starts[run + 1]], target, origins[run], sums[run])


@helper
def add_up(rows: HostArray, target: Any, origin: HostArray, sums: HostArray) -> None:
    codes, amounts, weights = target
    for part in range(sums.size):
        sums[part] = 0.0
    count, total, squares = 0, 0.0, 0.0
    for position in range(rows.size):
        row = np.uint32(rows[position])
        weight = weights[row] if weights.size else 1.0
        if codes.size:
            if codes[row] < 0:
                continue
            sums[np.uint32(_FIRST_PART + codes[row])] += weight
        for part in range(origin.size):
            amount = amounts[row, part] - origin[part]
            sums[_FIRST_PART + part] += weight * amount
            squares += weight * amount * amount
        count, total = count + 1, total + weight
    sums[ROWS], sums[WEIGHT], sums[SQUARES] = count, total, squares


@functools.cache
def _information_table(bits: int) -> HostArray:
    counts = np.arange(1 << bits)
    return counts * np.log2(np.maximum(counts, 1))


def scan_settings(target: Target, criterion: Criterion, least: Least, rows: int) -> tuple[Any, ...]:
    tabled = criterion == Criterion.ENTROPY and target.weights is None
    table = _information_table(min(rows.bit_length(), 20)) if tabled else _NONE
    return int(criterion), least.rows, float(least.weight), target.width, table


def best_thresholds(block: Block, starts: HostArray, sought: Search) -> tuple[HostArray, ...]:
    shape, target = (len(block.columns), len(starts) - 1), sought.target
    found = np.empty(shape), *np.empty((2, *shape), np.int64), np.empty(shape, bool)
    # Rows of scratch are far enough apart that threads do not share a cache line.
    scratch = np.empty((2, _FIRST_PART + target.width + 16))
    settings = scan_settings(target, sought.criterion, sought.least, int(starts[-1]))
    per_group = sought.wanted, sought.origins, sought.slack, sought.baseline, sought.sums
    _search(
        block.values, block.rows, starts, target_arrays(target), settings, per_group, scratch, found
    )
    return found


@kernel
def _search(
    values: HostArray,
    rows: HostArray,
    starts: HostArray,
    target: Any,
    settings: Any,
    per_group: Any,
    scratch: HostArray,
    found: Any,
) -> None:
    wanted, origins, slack, baseline, sums = per_group
    scores, cuts, ends, reverse = found
    for column in range(values.shape[0]):
        for group in range(starts.size - 1):
            start, end = starts[group], starts[group + 1]
            best = -np.inf, 0, 0, False
            if wanted[group]:
                own = values[column, start:end], rows[column, start:end]
                node = origins[group], slack[group], baseline[group], sums[group]
                best = best_cut(own, (0, 0), target, settings, node, scratch)
            scores[column, group], cuts[column, group] = best[0], start + best[1]
            ends[column, group], reverse[column, group] = start + best[2], best[3]


@inline
def best_cut(cells: Any, lump: Any, target: Any, settings: Any, node: Any, scratch: Any) -> Any:
    """The best score of a column's sorted `cells` at a node; the position above that cut; where the
    missing cells begin; and whether the cut is reversed.

    `lump` is the position of a cell that stands for several equal ones, and their number, or 0 if
    there is none. Its row can be any, as their sums are found by subtraction.
    """
    (criterion, least, floor, width, table), (origin, slack, baseline, sums) = settings, node
    whole, passed = scratch[0, : _FIRST_PART + width], scratch[1, : _FIRST_PART + width]
    (at, lumped), end, best = lump, cells[0].size, (-np.inf, 0, False)
    while end and cells[0][end - 1] == np.inf:
        end -= 1
    own = cells[0][:end], cells[1][:end]
    varies = end > 0 and own[0][0] < own[0][end - 1]
    # The cuts below a lump are one scan, and those above it another.
    for above in range(at == 0, (1 + (at < end - 1)) * varies):
        for part in range(whole.size):
            whole[part], passed[part] = sums[part], 0.0
        if end < cells[0].size:
            add_up(own[1], target, origin, whole)
        first, stop, earliest = 0, end - least, least
        if not above:
            stop = min(at, end + lumped - 1 - least)
        elif lumped:
            first, earliest = at, least - lumped + 1
            _pass_to(own[1], at, target, origin, whole, passed)
        elif end > 4 * _SHORT_RUN:
            first = _pass_lowest(own, target, origin, whole, passed)
        if above and end > _SHORT_RUN:
            stop = min(_start_of_highest(own[0]), stop)
        run = *own, earliest, floor, slack, first, stop
        if criterion == _VARIANCE:
            found = _scan_amounts(run, target, origin, whole, passed)
        elif criterion in (_AGREEMENT, _FOIL):
            found = _scan_directed(run, least, target, whole, passed, criterion == _FOIL, baseline)
        elif criterion == _ENTROPY:
            found = _scan_entropy(run, target, whole, passed, table)
        else:
            found = _scan_gini(run, target, whole, passed, criterion == _ERROR)
        best = found if found[0] > best[0] + slack else best
    return best[0], best[1], end, best[2]


@inline
def _pass_to(
    rows: HostArray, first: int, target: Any, origin: HostArray, whole: HostArray, passed: HostArray
) -> None:
    add_up(rows[first:], target, origin, passed)
    for part in range(whole.size):
        passed[part] = whole[part] - passed[part]


@helper
def _pass_lowest(
    own: Any, target: Any, origin: HostArray, whole: HostArray, passed: HostArray
) -> int:
    """Where a scan may begin, with the sums of the rows before that in `passed`."""
    values, rows = own
    if values[values.size // 2] == values[0]:
        first = _end_of_run(values, 0, values.size - 1)
        _pass_to(rows, first, target, origin, whole, passed)
        if 4 * passed[WEIGHT] >= whole[WEIGHT]:  # or the subtraction may have left only rounding
            return first
        passed[:] = 0.0
    return 0


@inline
def _start_of_highest(values: HostArray) -> int:
    last = values.size - 1
    return _end_of_run(values, last, 0) if values[last - _SHORT_RUN] == values[last] else last


@inline
def _end_of_run(values: HostArray, inside: int, outside: int) -> int:
    """The last position with the value at `inside`, on the way to `outside`."""
    value = values[inside]
    while abs(outside - inside) > 1:
        middle = (inside + outside) // 2
        inside, outside = (
            (middle, outside) if values[np.uint64(middle)] == value else (inside, middle)
        )
    return inside


@inline
def _class_and_weight(target: Any, row: int) -> Any:
    codes, _, weights = target
    return np.uint32(codes[np.uint32(row)]), weights[np.uint32(row)] if weights.size else 1.0


@inline
def _scan_gini(run: Any, target: Any, whole: HostArray, passed: HostArray, by_error: bool) -> Any:
    _, rows, _, _, slack, first, stop = run
    classes, total = whole[_FIRST_PART:], whole[WEIGHT]
    below, light = passed[_FIRST_PART:], passed[WEIGHT]
    squares, low, high, most, most_below = 0.0, 0.0, 0.0, 0.0, 0.0
    for code in range(classes.size):
        squares, most = squares + classes[code] ** 2, max(most, classes[code])
        low, high = low + below[code] ** 2, high + (classes[code] - below[code]) ** 2
        most_below = max(most_below, below[code])
    before, best, cut = squares / total, -np.inf, 0
    for position in range(first, stop):
        code, weight = _class_and_weight(target, rows[np.uint64(position)])
        had = below[code]
        below[code], light = had + weight, light + weight
        low += weight * (2 * had + weight)
        high -= weight * (2 * (classes[code] - had) - weight)
        most_below = max(most_below, had + weight)
        if not _can_cut(run, position, light, total):
            continue
        heavy = total - light
        # What is left of `high` can be all rounding, if weights differ by many orders.
        score = low / light + min(high / heavy, heavy) - before
        if by_error:
            most_above = 0.0
            for other in range(classes.size):
                most_above = max(most_above, classes[other] - below[other])
            score = most_below + most_above - most + GINI_IN_ERROR * score
        if score > best + slack:
            best, cut = score, position + 1
    return best, cut, False


@inline
def _can_cut(run: Any, position: int, light: float, total: float) -> Any:
    values, _, earliest, floor = run[:4]
    distinct = values[np.uint64(position)] != values[np.uint64(position + 1)]
    return distinct & (position + 1 >= earliest) & (min(light, total - light) > floor)


@inline
def _end_of_strides(run: Any) -> int:
    """Up to where a scan should look for equal cells to add in one stride: nowhere, unless its
    first or middle cell is in a long run."""
    values, first, stop = run[0], run[-2], run[-1]
    middle, last = (first + stop) // 2, stop - _SHORT_RUN
    either = middle < last and (_amid_a_run(values, middle) or _amid_a_run(values, first))
    return last if either else 0


@inline
def _amid_a_run(values: HostArray, position: int) -> Any:
    return values[np.uint64(position)] == values[np.uint64(position + _SHORT_RUN)]


@inline
def _information(weight: float, table: HostArray) -> float:
    if weight <= 0:
        return 0.0
    return table[np.uint32(weight)] if weight < table.size else weight * math.log2(weight)


@inline
def _scan_entropy(
    run: Any, target: Any, whole: HostArray, passed: HostArray, table: HostArray
) -> Any:
    _, rows, _, _, slack, first, stop = run
    classes, total = whole[_FIRST_PART:], whole[WEIGHT]
    below, light = passed[_FIRST_PART:], passed[WEIGHT]
    within, best, cut = _information(total, table), -np.inf, 0
    for code in range(classes.size):
        apart = _information(below[code], table) + _information(classes[code] - below[code], table)
        within += apart - _information(classes[code], table)
    for position in range(first, stop):
        code, weight = _class_and_weight(target, rows[np.uint64(position)])
        had, left = below[code], classes[code] - below[code]
        below[code], light = had + weight, light + weight
        within += (_information(had + weight, table) - _information(had, table)) + (
            _information(left - weight, table) - _information(left, table)
        )
        score = within - _information(light, table) - _information(total - light, table)
        if (score > best + slack) & _can_cut(run, position, light, total):
            best, cut = score, position + 1
    return best, cut, False


@inline
def _scan_amounts(
    run: Any, target: Any, origin: HostArray, whole: HostArray, passed: HostArray
) -> Any:
    _, rows, _, _, slack, first, stop = run
    _, amounts, weights = target
    means, total = whole[_FIRST_PART:], whole[WEIGHT]
    below, light = passed[_FIRST_PART:], passed[WEIGHT]
    for part in range(means.size):
        means[part] /= total
        below[part] -= light * means[part]
    leading, best, cut, position = below[0], -np.inf, 0, first
    strides_end = _end_of_strides(run) if means.size == 1 else 0
    while position < stop:
        while position < strides_end and _amid_a_run(run[0], position):
            added, weight = 0.0, 0.0
            for step in range(_SHORT_RUN):
                row = np.uint32(rows[np.uint64(position + step)])
                own = weights[row] if weights.size else 1.0
                added, weight = added + own * (amounts[row, 0] - origin[0] - means[0]), weight + own
            leading, light, position = leading + added, light + weight, position + _SHORT_RUN
        row = np.uint32(rows[np.uint64(position)])
        weight = weights[row] if weights.size else 1.0
        # Most targets have one amount, and its sum stays in a register.
        leading += weight * (amounts[row, 0] - origin[0] - means[0])
        light, squares = light + weight, leading * leading
        for part in range(1, means.size):
            below[part] += weight * (amounts[row, part] - origin[part] - means[part])
            squares += below[part] ** 2
        score = squares * (total / light) / (total - light)
        if (score > best + slack) & _can_cut(run, position, light, total):
            best, cut = score, position + 1
        position += 1
    return best, cut, False


@inline
def _foil(hits: float, weight: float, baseline: float, odds: float, bar: float) -> float:
    """FOIL's gain, or minus infinity if log(x) <= x - 1 shows that it cannot pass `bar`."""
    if hits * ((hits + 1) * odds - (weight + 1)) <= bar * math.log(2) * (weight + 1):
        return -np.inf
    return hits * (math.log2((hits + 1) / (weight + 1)) - baseline)


@inline
def _scan_directed(
    run: Any,
    least: int,
    target: Any,
    whole: HostArray,
    passed: HostArray,
    foil: bool,
    baseline: float,
) -> Any:
    _, rows, _, _, slack, first, stop = run
    codes, _, weights = target
    total, all_hits, most = whole[WEIGHT], whole[_FIRST_PART + 1], int(whole[ROWS]) - least
    count, light, hits = int(passed[ROWS]), passed[WEIGHT], passed[_FIRST_PART + 1]
    best, cut, reverse, odds, position = -np.inf, 0, False, 2.0**-baseline, first
    strides_end = 0 if weights.size else _end_of_strides(run)
    while position < stop:
        while position < strides_end and _amid_a_run(run[0], position):
            known, found = 0, 0
            for step in range(_SHORT_RUN):
                code = codes[np.uint32(rows[np.uint64(position + step)])]
                known, found = known + (code >= 0), found + (code > 0)
            count, light, hits = count + known, light + known, hits + found
            position += _SHORT_RUN
        row = np.uint32(rows[np.uint64(position)])
        code, weight = codes[row], weights[row] if weights.size else 1.0
        count, position = count + (code >= 0), position + 1
        light, hits = light + weight * (code >= 0), hits + weight * (code > 0)
        if not ((least <= count) & (count <= most) & _can_cut(run, position - 1, light, total)):
            continue
        if foil:
            forward = _foil(hits, light, baseline, odds, best)
            backward = _foil(all_hits - hits, total - light, baseline, odds, best)
        else:
            forward = light - hits + (all_hits - hits)
            backward = total - forward
        score = max(forward, backward)
        if score > best + slack:
            best, cut, reverse = score, position, backward > forward
    return best, cut, reverse


def regroup(block: Block, before: HostArray, groups: HostArray, starts: HostArray) -> Block:
    columns, count = len(block.columns), int(starts[-1])
    # Dropped rows are written to one spare cell, which is cheaper than a branch.
    values, rows = (np.empty(columns * count + 1, old.dtype) for old in (block.values, block.rows))
    cursors = np.empty(len(starts) + 8, int)
    _regroup((block.values, block.rows), before, groups, starts, cursors, (values, rows))
    shape = columns, count
    return block._replace(values=values[:-1].reshape(shape), rows=rows[:-1].reshape(shape))


@kernel
def _regroup(
    old: Any, before: HostArray, groups: HostArray, starts: HostArray, cursors: HostArray, new: Any
) -> None:
    values, rows = old
    for parent in range(before.size - 1):
        span, low, high, dropped = slice(before[parent], before[parent + 1]), starts.size, -1, False
        for row in rows[0, span]:
            group = groups[np.uint32(row)]
            low, high = min(low, group if group >= 0 else low), max(high, group)
            dropped |= group < 0
        for column in range(rows.shape[0] if high >= 0 else 0):
            own, offset = (values[column, span], rows[column, span]), column * starts[-1]
            if high == low + 1 and not dropped:
                _deal_in_two(own, groups, high, offset + starts[low], offset + starts[high], new)
                continue
            cursors[0] = new[1].size - 1
            for child in range(low, high + 1):
                cursors[child + 1] = offset + starts[child]
            _deal(own, groups, cursors, new)


@inline
def _deal_in_two(own: Any, groups: HostArray, high: int, first: int, second: int, new: Any) -> None:
    """With the cursors in registers, a row does not wait for the last one's to be stored."""
    for position in range(own[1].size):
        row = own[1][position]
        later = groups[np.uint32(row)] == high
        cursor = np.uint64(first + (second - first) * later)
        new[0][cursor], new[1][cursor] = own[0][position], row
        first, second = first + 1 - later, second + later


@inline
def _deal(own: Any, groups: HostArray, cursors: HostArray, new: Any) -> None:
    for position in range(own[1].size):
        row = own[1][position]
        slot = np.uint32(groups[np.uint32(row)] + 1)
        cursor = cursors[slot]
        new[0][np.uint64(cursor)], new[1][np.uint64(cursor)] = own[0][position], row
        cursors[slot] = cursor + (slot > 0)
