"""Sparse queries' nearest points, from a tile of lower bounds.

The points with the least bounds are measured first. Each other one then needs measuring only if its
bound is within the last distance on the list, and so no tie is ever stored or sorted.
"""

from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey.kernels._cpu.jit import helper, kernel
from covey.kernels._cpu.lanes import bits, load, lowest_bit, packet_zeros
from covey.kernels._cpu.select import insert, smallest
from covey.kernels._cpu.sparse import merged_distance, operand_of
from covey.kernels._cpu.tiles import compiled
from covey.kernels._rows import Rows
from covey.kernels._tree import PACKET


def improve_sparse_lists(
    tile: HostArray,
    sides: tuple[Rows, Rows],
    corner: tuple[int, int],
    doubt: float,
    lists: tuple[HostArray, HostArray],
) -> None:
    """Offer all of a tile of `bound_tiles` to its queries' sorted distances and ids, and spoil it.
    The `corner` is its first row among the queries, and the id of its first point."""
    metric, k, tile = sides[0].metric, lists[0].shape[1], np.ascontiguousarray(tile)
    unfilled = corner[1] < k
    least = smallest(tile, min(k, tile.shape[1])) if unfilled else np.empty((len(tile), 0), int)
    # Under cosine, rows with no column in common are at exactly 1, and there can be very many.
    unrelated = 1 - 2 * doubt if metric.name == "cosine" else np.inf
    rule = metric.name == "euclidean", 1 + doubt, unrelated
    _improve((compiled(metric), *map(operand_of, sides), *corner), rule, tile, least, *lists)


@kernel
def _improve(
    exact: Any, rule: Any, tile: HostArray, least: HostArray, distances: HostArray, ids: HostArray
) -> None:
    (squared, slack, unrelated), width, zero = rule, tile.shape[1], packet_zeros()
    for query in range(len(tile)):
        line, found, nearest = tile[query], distances[query], ids[query]
        for point in least[query]:
            _offer(exact, query, point, line[point] == unrelated, found, nearest)
            line[point] = np.nan
        for start in range(0, width, PACKET):
            last, later = found[-1], exact[4] + start > nearest[-1]
            if later and last == 0:
                break
            limit, mask = (last * last if squared else last) * slack, 0
            if start + PACKET <= width:
                some = load(line, start, zero)
                mask = bits(some <= limit)
                if mask and later and last <= 1:
                    mask &= bits(some < unrelated) | bits(some > unrelated)
            else:
                for lane in range(width - start):
                    mask |= int(line[start + lane] <= limit) << lane
            while mask:
                point, mask = start + lowest_bit(mask), mask & (mask - 1)
                _offer(exact, query, point, line[point] == unrelated, found, nearest)


@helper
def _offer(
    exact: Any, query: int, point: int, unrelated: bool, distances: HostArray, ids: HostArray
) -> None:
    metric, queries, points, top, first_id = exact
    distance = 1.0 if unrelated else merged_distance(metric, queries, top + query, points, point)
    insert(distances, ids, distance, first_id + point)
