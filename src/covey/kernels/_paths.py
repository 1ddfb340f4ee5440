"""Shortest paths from many sources, summed at the nodes and arcs that they reach.

Closeness needs the paths' lengths. Betweenness also needs their *flow*: each pair of nodes sends
one unit, shared equally among its shortest paths (Brandes 2001).
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from covey._backend.arrays import Array, HostArray, Place, blocks
from covey._backend.memory import rows_within_budget
from covey._backend.progress import report
from covey._backend.threads import parallel_map
from covey.kernels._tiers import tier_at


class Arcs(NamedTuple):
    """A graph in compressed rows. An undirected edge is two arcs."""

    starts: Array  # int64
    heads: Array  # int32
    lengths: Array | None = None  # float64
    tie: float = 0.0  # paths whose lengths differ by less than this share are equally short

    @property
    def nodes(self) -> int:
        return int(self.starts.shape[0]) - 1


class Wanted(IntEnum):
    """What a traversal returns."""

    DISTANCES = 0  # (sources, nodes); infinity where there is no path
    NEARNESS = (
        1  # (3, nodes): how many other sources reach it, and their distances' and inverses' sums
    )
    NODE_FLOW = 2  # (1, nodes): through it, without the paths that end there
    ARC_FLOW = 3  # (1, arcs)


def traverse(arcs: Arcs, sources: HostArray, wanted: Wanted, place: Place) -> Array:
    """`arcs` and `sources` are on the host, and the work and the result are at `place`."""
    tier, size = tier_at(place), arcs.nodes + len(arcs.heads)
    lengths = None if arcs.lengths is None else place.put(arcs.lengths)
    there = Arcs(place.put(arcs.starts), place.put(arcs.heads), lengths, arcs.tie)
    batches = list(blocks(len(sources), tier.sources_at_once(there, wanted)))
    workers = rows_within_budget(place, 32 * size, tier.workers(8 * size * len(sources)))
    width = len(arcs.heads) if wanted == Wanted.ARC_FLOW else arcs.nodes
    height = {Wanted.DISTANCES: len(sources), Wanted.NEARNESS: 3}.get(wanted, 1)
    total = place.full((height, width), 0.0, place.xp.float64)

    def run(batch: slice) -> Array:
        found = tier.traverse(there, place.put(np.ascontiguousarray(sources[batch])), wanted)
        if wanted != Wanted.DISTANCES:
            return found
        total[batch, :] = found
        return None

    for turn in blocks(len(batches), rows_within_budget(place, 48 * width, 4 * workers)):
        report("Following paths", batches[turn.start].start, len(sources))
        for found in parallel_map(run, batches[turn], workers):
            if found is not None:
                total += found
    return total
