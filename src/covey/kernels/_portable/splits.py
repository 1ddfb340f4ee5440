"""Searching, regrouping and routing for trees and rules, in the array API."""

from covey._backend.arrays import Array, HostArray, blocks, place_of
from covey._backend.memory import rows_within_budget
from covey._backend.operations import group_minima, lookup, running_sums
from covey.kernels._criteria import Target, cut_scores
from covey.kernels._routing import Router, Tests
from covey.kernels._splits import Block, Search


def _row_sums(rows: Array, target: Target, origins: Array) -> Array:
    """Each row's own sums."""
    place = place_of(rows)
    xp = place.xp
    if target.amounts is None:
        codes = lookup(target.codes, rows)[:, None]
        parts = xp.astype(codes == place.arange(target.width), xp.float64)
        counted = xp.astype(codes >= 0, xp.float64)
        squares = 0 * counted
    else:
        parts = lookup(target.amounts, rows) - origins
        squares = xp.sum(parts * parts, axis=1, keepdims=True)
        counted = xp.ones_like(squares)
    weighed = xp.concat([counted, squares, parts], axis=1)
    if target.weights is not None:
        weighed *= lookup(target.weights, rows)[:, None]
    return xp.concat([counted, weighed], axis=1)


def _run_of(starts: Array, count: int) -> Array:
    place = place_of(starts)
    return place.xp.searchsorted(starts, place.arange(count), side="right") - 1


def run_sums(rows: Array, starts: Array, target: Target, origins: Array) -> Array:
    own = lookup(origins, _run_of(starts, rows.shape[0]))
    return running_sums(_row_sums(rows, target, own))(starts[:-1], starts[1:])


def best_thresholds(block: Block, starts: Array, search: Search) -> tuple[Array, ...]:
    place, (columns, count) = place_of(starts), block.rows.shape
    xp, groups = place.xp, starts.shape[0] - 1
    values, rows = xp.reshape(block.values, (-1,)), xp.reshape(block.rows, (-1,))
    offsets, position = count * place.arange(columns)[:, None], place.arange(columns * count)
    firsts = xp.reshape(starts[:-1] + offsets, (-1,))
    run = _run_of(firsts, columns * count)
    group = run % groups
    present = xp.cumulative_sum(xp.astype(values < xp.inf, xp.int64), include_initial=True)
    lasts = xp.reshape(starts[1:] + offsets, (-1,))
    ends = firsts + lookup(present, lasts) - lookup(present, firsts)

    between = running_sums(_row_sums(rows, search.target, lookup(search.origins, group)))
    below, whole = between(lookup(firsts, run), position), lookup(between(firsts, ends), run)
    allowed = (
        lookup(search.wanted, group)
        & (values != xp.roll(values, 1))
        & (position < lookup(ends, run))
        & search.least.met_by(below)
        & search.least.met_by(whole - below)
    )
    below = xp.where(allowed[:, None], below, 0.0)
    scores, reverse = cut_scores(search.criterion, below, whole, lookup(search.baseline, group))
    scores = xp.where(allowed, scores, -xp.inf)

    best = -group_minima(run, -scores, columns * groups)
    tied = scores >= lookup(best, run) - lookup(search.slack, group)
    numbers = xp.where(tied, xp.astype(position, xp.float64), xp.inf)
    cuts = xp.astype(group_minima(run, numbers, columns * groups), xp.int64)
    reverse = xp.zeros_like(best, dtype=xp.bool) if reverse is None else lookup(reverse, cuts)
    best, cuts, ends, reverse = (
        xp.reshape(found, (columns, groups))
        for found in (lookup(scores, cuts), cuts, ends, reverse)
    )
    return best, cuts - offsets, ends - offsets, reverse


def regroup(block: Block, before: HostArray, groups: Array, starts: Array) -> Block:
    place, (columns, count) = place_of(starts), block.rows.shape
    xp, new = place.xp, lookup(groups, block.rows)
    keys = xp.where(new < 0, starts.shape[0], new)
    order = xp.argsort(keys, axis=1, stable=True)[:, : int(starts[-1])]
    order = order + count * place.arange(columns)[:, None]
    values, rows = (lookup(xp.reshape(old, (-1,)), order) for old in (block.values, block.rows))
    return block._replace(values=values, rows=rows)


def descend(values: Array, router: Router, rows: Array | None, nodes: Array) -> Array:
    place = place_of(values)
    xp, count = place.xp, nodes.shape[0]
    rows = place.arange(count) if rows is None else xp.astype(rows, xp.int64)
    parts = blocks(count, rows_within_budget(place, 256, 1 << 24))
    return xp.concat([_descend(values, router, rows[part], nodes[part]) for part in parts])


def _descend(values: Array, router: Router, rows: Array, nodes: Array) -> Array:
    xp, tests, count = place_of(values).xp, router.tests, router.first_child.shape[0]
    while True:
        known = xp.minimum(nodes, count - 1)
        test, end = lookup(tests.starts, known), lookup(tests.starts, known + 1)
        moving = (nodes < count) & (test < end)
        if not xp.any(moving):
            return nodes
        branch, waiting = xp.full_like(nodes, -1), moving
        while xp.any(waiting):
            found = _branches(values, rows, tests, xp.where(waiting, test, 0))
            branch, test = xp.where(waiting, found, branch), test + 1
            waiting = waiting & (branch < 0) & (test < end)
        children = lookup(router.first_child, known) + branch
        children = xp.where(branch < 0, lookup(router.fallback, known), children)
        nodes = xp.where(moving, children, nodes)


def _branches(values: Array, rows: Array, tests: Tests, test: Array) -> Array:
    """The branch that each row's test sends it down, or -1."""
    place = place_of(values)
    xp, threshold = place.xp, lookup(tests.thresholds, test)
    cells = xp.astype(values[rows, lookup(tests.columns, test)], xp.float64)
    branch = xp.astype((cells >= threshold) != lookup(tests.reverse, test), xp.int64)
    readable, nominal = ~xp.isnan(cells), xp.isnan(threshold)
    if count := tests.levels.shape[0]:
        keys = (_run_of(tests.level_starts, count) << 32) + tests.levels
        sought = (test << 32) + xp.astype(xp.where(readable & nominal, cells, 0.0), xp.int64)
        slot = xp.minimum(xp.searchsorted(keys, sought), count - 1)
        branch = xp.where(nominal, lookup(tests.branches, slot), branch)
        readable &= ~nominal | (lookup(keys, slot) == sought)
    return xp.where(readable, branch, -1)
