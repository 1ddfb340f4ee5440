"""Whether a tree would pay for rows of more than a few columns.

Real tables often vary in only a few directions, or fall into distinct clusters. Boxes then exclude
far more than a screen does. The boxes of a sample show this for a small part of a tree's cost.
"""

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._encoding import Screened
from covey.kernels._rows import Rows
from covey.kernels._screens import Screen
from covey.kernels._tree import WIDE_LEAF, stretch_of

_SAMPLED_PER_LEAF, _FEW_LEAVES = 8, 12
# Nanoseconds: for each byte of each column of a pair, for each row of a tree, and for each walk.
_PER_BYTE, _PER_ROW, _PER_WALK = 0.008, 600, 3000
_WASTE = 4  # a walk's tiles are less full than a scan's, and one serves queries that differ


def share_reached(points: Screened, probes: Rows, radii: HostArray) -> float:
    """Of a tree's wide leaves, by a walk. `radii` are the `probes`' distances to their last
    neighbours."""
    rows, norm, tier = points.rows, points.rows.metric.norm, points.tier
    assert norm is not None
    stretch = stretch_of(rows.metric, rows.columns)
    sample, around = (
        _coordinates(some) * stretch for some in (rows[:: WIDE_LEAF // _SAMPLED_PER_LEAF], probes)
    )
    sample = sample[tier.spatial_order(sample, np.ones(rows.columns), _SAMPLED_PER_LEAF)]
    leaves = sample[: len(sample) - len(sample) % _SAMPLED_PER_LEAF].reshape(
        -1, _SAMPLED_PER_LEAF, rows.columns
    )
    leaves = leaves[:: 1 + len(leaves) // 1024]
    low, high = leaves.min(axis=1), leaves.max(axis=1)
    margin = (high - low) / 4  # a leaf reaches farther than a few of its rows do
    gaps = np.maximum(
        np.maximum(low - margin - around[:, None], around[:, None] - high - margin), 0
    )
    reach = radii ** (1 / norm.power) * norm.factor
    return float(np.mean(np.linalg.norm(gaps, norm.order, axis=2) <= reach[:, None]))


def is_thin(points: Screened, share: float) -> bool:
    """Whether a walk meets so few leaves that they had better be small, and measured exactly."""
    return share * len(points.rows) <= _FEW_LEAVES * WIDE_LEAF


def tree_pays(points: Screened, share: float, screen: Screen, queries: int) -> bool:
    """`screen` is the one that a scan would take."""
    rows = points.rows
    scanning = queries * len(rows) * (rows.columns + 8) * screen.precision.value * _PER_BYTE
    walking = len(rows) * _PER_ROW + queries * _PER_WALK + _WASTE * share * scanning
    return bool(walking * getattr(points.tier, "WALK_COST", 1.0) < scanning)


def _coordinates(rows: Rows) -> HostArray:
    values, factors = rows.embedding()
    return values if factors is None else values * factors[:, None]
