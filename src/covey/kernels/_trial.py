"""Whether a tree would pay, where the rows' shape alone does not say so.

Real tables often vary in only a few directions, or fall into distinct clusters. Boxes then exclude
far more than a screen does. The boxes of a sample show this for a small part of a tree's cost.
"""

import math
from collections.abc import Callable

import numpy as np

from covey._backend.arrays import HOST, HostArray
from covey._backend.memory import budget
from covey._backend.operations import sample_median
from covey.kernels._encoding import Screened
from covey.kernels._lines import screened_lines_suit, screened_time
from covey.kernels._pairwise import distance_matrix
from covey.kernels._rows import Rows
from covey.kernels._tree import WIDE_LEAF, Tree, axes_of, bounding_norm, scales_of, sortable

_SAMPLED_PER_LEAF, _PROBES, _EXPECTED_QUERIES = 8, 16, 8192
_MOST_FOR_SMALL_LEAVES, _LEAST_FOR_WIDE_LEAVES = 12 * WIDE_LEAF, 32 * WIDE_LEAF  # reached; in all
# Nanoseconds: for each byte of each column of a pair, for each row of a tree, and for each walk.
_PER_BYTE, _PER_ROW, _PER_WALK = 0.008, 600, 3000
_WASTE = 4  # a walk's tiles are less full than a scan's, and one serves queries that differ
_UNSCREENED = {"minkowski": 16, "gower": 3}  # how much dearer a pair is under these metrics
_LEAST_TO_TELL, _ROWS_TO_TELL, _TELLING, _TELLING_COLUMNS = 2 * WIDE_LEAF, 48, 4, 8


def tree_on_trial(
    queries: Rows, points: Screened, k: int, reach: Callable[[Rows], HostArray]
) -> Tree | None:
    """If the queries so far repay a trial, and it favours one. `reach` gives the distances within
    which some queries have their `k` neighbours."""
    if not (count := points.may_try_tree()):
        return None
    probes = _probes(queries)
    return _tree_if_it_pays(points, probes, reach(probes), count, k)


def tree_for_own_rows(points: Screened, k: int, reach: Callable[[Rows], HostArray]) -> Tree | None:
    """If one would pay for a good number of queries like the points."""
    if not points.tree_fits():
        return None
    radii = reach(probes := _probes(points.rows))
    among_copies = sample_median(radii) == 0  # leaving those out then gains more than a tree does
    return None if among_copies else _tree_if_it_pays(points, probes, radii, _EXPECTED_QUERIES, k)


def _probes(queries: Rows) -> Rows:
    return queries[0 : len(queries) : max(len(queries) // _PROBES, 1)][:_PROBES]


def _tree_if_it_pays(
    points: Screened, probes: Rows, radii: HostArray, queries: int, k: int
) -> Tree | None:
    (count, columns), share = points.rows.values.shape, _share_reached(points, probes, radii)
    cells = queries * count * (columns + 8) * _UNSCREENED.get(points.rows.metric.name, 1)
    thin = share * count <= _MOST_FOR_SMALL_LEAVES + 8 * k
    if thin:
        # Either way, much of the time then goes to keeping each query's list.
        scanning = queries * (4000 + 300 * k) + cells * 2 * _PER_BYTE
        if screened_lines_suit(points, k):
            scanning = queries * screened_time(count, columns, k)
        walking = queries * (500 + k * (40 + min(k, 100))) + cells * share * 20 * _PER_BYTE
        if walking + count * (200 + 24 * columns) < scanning:
            return points.plant_tree(points.exact, thin=True)
    if count < _LEAST_FOR_WIDE_LEAVES:
        return None
    screen = points.screen_resolving(float(sample_median(radii)) / 4, math.inf)
    scanning = cells * screen.precision.value * _PER_BYTE
    walking = count * _PER_ROW + queries * (_PER_WALK + 4 * columns * k) + _WASTE * share * scanning
    pays = walking * getattr(points.tier, "WALK_COST", 1.0) < scanning
    return points.plant_tree(screen, thin=thin) if pays else None


def telling_columns(rows: Rows) -> HostArray | None:
    """Of rows that are too wide for boxes, the few columns that spread most; if one of them alone
    sets rows much farther apart than neighbours are. A screen then sees little, and boxes much."""
    metric, norm = rows.metric, rows.metric.norm
    able = rows.place is HOST and norm and metric.name != "cosine" and not axes_of(rows)
    if not able or len(rows) < _LEAST_TO_TELL or 2 * rows.values.nbytes > budget(HOST):
        return None
    assert norm is not None
    sample = rows[np.random.default_rng(0).choice(len(rows), _ROWS_TO_TELL, replace=False)]
    ordered = np.sort(sample.float64(), axis=0)
    spreads = ordered[-_ROWS_TO_TELL // 8] - ordered[_ROWS_TO_TELL // 8]
    spreads *= scales_of(metric, rows.columns).stretch
    nearest = np.partition(distance_matrix(sample, sample, np.float64), 1, axis=1)[:, 1]
    tells = spreads.max() > _TELLING * np.median(nearest) ** (1 / norm.power)
    return np.sort(spreads.argsort(stable=True)[-_TELLING_COLUMNS:]) if tells else None


def _share_reached(points: Screened, probes: Rows, radii: HostArray) -> float:
    """Of the points, in the leaves that a walk would enter."""
    rows, norm, tier = points.rows, bounding_norm(points.rows.metric), points.tier
    assert norm is not None
    stretch, caps, spread = scales_of(rows.metric, axes := axes_of(rows))
    step = min(max(len(rows) // 256, 4), WIDE_LEAF // _SAMPLED_PER_LEAF)
    sample, around = (_coordinates(some).astype(np.float64) for some in (rows[::step], probes))
    sample = sample[tier.spatial_order(sortable(sample, rows.metric), spread, _SAMPLED_PER_LEAF)]
    leaves = sample[: len(sample) - len(sample) % _SAMPLED_PER_LEAF].reshape(
        -1, _SAMPLED_PER_LEAF, axes
    )
    leaves = leaves[:: 1 + len(leaves) // 1024]
    low, high = leaves.min(axis=1), leaves.max(axis=1)
    margin = (high - low) / 4  # a leaf reaches farther than a few of its rows do
    # A missing cell, in a probe or in a leaf, leaves no gap.
    gaps = np.fmax(np.maximum(low - margin - around[:, None], around[:, None] - high - margin), 0)
    gaps = np.minimum(gaps * stretch, caps)
    reach = radii ** (1 / norm.power) * norm.factor
    return float(np.mean(np.linalg.norm(gaps, norm.order, axis=2) <= reach[:, None]))


def _coordinates(rows: Rows) -> HostArray:
    values, factors = rows.embedding()
    return values if factors is None else values * factors[:, None]
