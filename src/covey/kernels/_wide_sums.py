"""Each group's total distance to each row, for wide rows on the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, HostArray, blocks
from covey._backend.memory import rows_within_budget
from covey._backend.threads import parallel_map, thread_count
from covey.kernels._pairwise import distance_matrix
from covey.kernels._rows import Rows
from covey.kernels._tiers import tier_at

_WIDE, _TILE_SIDE, _MOST_SUMS = 64, 768, 1 << 21


def are_wide(rows: Rows) -> bool:
    expanding = rows.metric.name in ("euclidean", "sqeuclidean", "cosine")
    return rows.place is HOST and rows.columns >= _WIDE and expanding


def summed_tiles(rows: Rows, labels: HostArray, groups: int) -> Iterator[tuple[slice, HostArray]]:
    """`Swaps.group_distance_sums` from stored tiles, which for wide rows are the quicker to make.
    If there is room for all the sums, a tile also serves its mirror image."""
    sides = list(blocks(len(rows), _TILE_SIDE))
    mirrored = groups * len(rows) <= _MOST_SUMS

    def by_group(tile: HostArray, own: HostArray) -> HostArray:
        present, codes = np.unique(own, return_inverse=True)
        origins, sums = np.zeros((len(present), tile.shape[1])), np.zeros((groups, tile.shape[1]))
        sums[present] = tier_at(HOST).group_sums(tile, codes.astype(np.int32), None, origins, None)[
            :, :-1
        ]
        return sums

    def measure(pair: tuple[slice, slice]) -> tuple[HostArray, Any]:
        down, across = pair
        some = rows[down]
        tile = distance_matrix(
            some, some if down == across else rows[across], np.float64, rough=True
        )
        return by_group(tile, labels[down]), mirrored and down != across and by_group(
            tile.T, labels[across]
        )

    ahead = np.zeros((groups, len(rows) * mirrored))
    workers = rows_within_budget(
        HOST, 16 * _TILE_SIDE * (_TILE_SIDE + rows.columns + groups), thread_count()
    )
    for number, across in enumerate(sides):
        pairs = [(down, across) for down in sides[number * mirrored :]]
        total = ahead[:, across] if mirrored else np.zeros((groups, across.stop - across.start))
        for wave in blocks(len(pairs), 8 * workers):
            for (down, _), (own, other) in zip(
                pairs[wave], parallel_map(measure, pairs[wave], workers), strict=True
            ):
                total += own
                if other is not False:
                    ahead[:, down] += other
        yield across, total
