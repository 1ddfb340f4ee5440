"""A tier's shortcut for trees of thresholds.

A level of `SortedColumns` costs many calls, and a pass over every cell of its rows. That is too
much for a small table, or for columns that are mostly one value, whose trees are deep as well.
"""

from typing import NamedTuple

import numpy as np

from covey._backend.arrays import Array, HostArray
from covey._backend.operations import spans
from covey._backend.progress import report
from covey.kernels._criteria import ROWS, Criterion, Least, Target
from covey.kernels._splits import Block, SortedColumns, Totals
from covey.kernels._tiers import tier_at

# The most dense cells to grow at once.
_FEW_CELLS = 1 << 21  # levels take less memory
_FEW_FOR_A_THREAD = 1 << 19  # under a limit on leaves, only levels can use more threads
_FEW_TO_OVERGROW = 40_000  # levels stop early under any limit
_MOST_WAITING, _MOST_LISTED = 4096, 1 << 20  # leaves, and their columns, to take the best among
_COMMON_SHARE, _SAMPLE_ROWS = 0.6, 64
_WEIGHT_RATIO = 1000  # beyond it, subtraction could leave only rounding of the common cells' sums


class Growth(NamedTuple):
    criterion: Criterion
    least: Least
    surrogates: int
    rows_to_split: int
    depth: float
    leaves: int | None  # it grows at least what these two limits allow, and the caller prunes
    least_decrease: float  # in the total risk
    overgrows: bool  # whether other limits will cut much of the tree away


class Entries(NamedTuple):
    """The sorted cells of `columns`, end to end, less those with a column's `common` value."""

    values: HostArray
    rows: HostArray
    columns: HostArray
    counts: HostArray
    common: HostArray  # by the table's column, as is the next. NaN where no cell is left out
    nominal: HostArray


class Grown(NamedTuple):
    """Nodes level by level. Each one's tests are its split, and then its surrogates."""

    totals: Totals
    gains: HostArray
    defaults: HostArray
    starts: HostArray  # of each node's tests
    columns: HostArray
    lows: HostArray  # the values on either side of each test's cut
    highs: HostArray
    reverse: HostArray
    agreement: HostArray


def whole_tree(
    table: Array, columns: SortedColumns, target: Target, growth: Growth
) -> Grown | None:
    """The tree that a single group grows, if that is quicker than by levels. It takes nominal
    columns as ordered, so they may have only two values."""
    grow, count = getattr(tier_at(columns.place), "grow", None), int(columns.starts[-1])
    if not grow:
        return None
    width = table.shape[1]
    if growth.leaves and growth.leaves > min(_MOST_WAITING, _MOST_LISTED // width):
        growth = growth._replace(leaves=None, overgrows=True)
    weights = np.ones(1) if target.weights is None else target.weights[columns.rows]
    even = bool(weights.max() <= _WEIGHT_RATIO * weights.min())
    commons, shares = zip(*(_common_values(part, even) for part in columns.parts), strict=True)
    kept = 1 - np.concatenate(shares)
    few = _FEW_FOR_A_THREAD if growth.leaves else _FEW_CELLS
    if kept.mean() > 0.25 and count * kept.sum() > (_FEW_TO_OVERGROW if growth.overgrows else few):
        return None
    batches, done = list[tuple[HostArray, ...]](), 0

    def take(batch: tuple[HostArray, ...]) -> None:
        nonlocal done
        batches.append(batch)
        in_leaves = int(batch[0][batch[3][:, 3] == 0, ROWS].sum())
        done += in_leaves
        report("Growing the tree", done, count)

    grow(table, _entries(columns.parts, commons), columns.rows, target, growth, take)
    sums, origins, gains, facts, tests = map(np.concatenate, zip(*batches, strict=True))
    firsts, depths, defaults, lengths = facts.T
    order = np.argsort(depths * count + firsts)
    listed, starts = spans(np.append(0, lengths.cumsum()), order)
    on, lows, highs, reverse, agreement = tests[listed].T
    nodes = Totals(sums[order], origins[order]), gains[order], defaults[order], starts
    return Grown(*nodes, on.astype(np.int64), lows, highs, reverse > 0, agreement.copy())


def _common_values(part: Block, allowed: bool) -> tuple[HostArray, HostArray]:
    """For each column, the value to leave out and about what share has it; or NaN and 0."""
    count = part.values.shape[1]
    middle = part.values[:, count // 2]
    shares = (part.values[:, :: max(count // _SAMPLE_ROWS, 1)] == middle[:, None]).mean(axis=1)
    common = (shares > _COMMON_SHARE) & (part.values[:, -1] < np.inf) & allowed
    return np.where(common, middle, np.nan), shares * common


def _entries(parts: list[Block], commons: tuple[HostArray, ...]) -> Entries:
    pieces = []
    for part, common in zip(parts, commons, strict=True):
        cells = part.values.reshape(-1), part.rows.reshape(-1)
        counts = np.full(len(common), part.values.shape[1])
        if not np.isnan(common).all():
            kept = part.values != common[:, None]
            positions = np.flatnonzero(kept)
            cells = part.values.take(positions), part.rows.take(positions)
            counts = np.diff(positions.searchsorted(np.arange(len(common) + 1) * kept.shape[1]))
        pieces.append((*cells, part.columns, counts, common, np.full(len(common), part.nominal)))
    values, rows, columns, counts, common, nominal = map(np.concatenate, zip(*pieces, strict=True))
    by_column = np.argsort(columns)
    return Entries(values, rows, columns, counts, common[by_column], nominal[by_column])
