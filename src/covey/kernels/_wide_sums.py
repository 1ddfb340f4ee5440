"""Each group's total distance to each row, for wide rows."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, blocks, even_blocks
from covey._backend.memory import rows_within_budget
from covey._backend.threads import parallel_map, thread_count
from covey.kernels._pairwise import CALLS_TO_EXPAND, distance_matrix, suits_float32
from covey.kernels._prepare import result_dtype
from covey.kernels._rows import Rows
from covey.kernels._screens import Precision, Screen
from covey.kernels._tiers import tier_at

_WIDE, _TILE_SIDE, _ONLY_SIDE, _MOST_SUMS = 24, 768, 1024, 1 << 21
_WIDE_ON_A_DEVICE, _BAND_CELLS = 192, 1 << 29


def are_wide(rows: Rows) -> bool:
    expanding = rows.metric.name in ("euclidean", "sqeuclidean", "cosine")
    if rows.place is HOST or not expanding:
        return expanding and rows.columns >= _WIDE
    least = _WIDE if rows.metric.name == "cosine" else _WIDE_ON_A_DEVICE
    tier = tier_at(rows.place)
    large = len(rows) ** 2 * rows.columns >= CALLS_TO_EXPAND * tier.SMALL_WORK
    return rows.columns >= least and large and hasattr(tier, "store_roughly")


def summed_bands(rows: Rows, labels: Array, groups: int) -> Iterator[tuple[slice, Array]]:
    """`summed_tiles` for a device, where a tile is as high as all the rows."""
    place, count, tier = rows.place, len(rows), cast(Any, tier_at(rows.place))
    narrow = suits_float32(rows)
    direct = Screen(Precision.SINGLE if narrow else Precision.DOUBLE, rows.metric)
    most = max(_BAND_CELLS // count, _TILE_SIDE)
    for band in even_blocks(count, rows_within_budget(place, 24 * (count + groups), most), 1):
        tile = place.empty((count, band.stop - band.start), result_dtype(rows))
        if not tier.store_roughly(rows, rows[band], tile, narrow):
            tier.store(direct, rows, rows[band], tile)
        origins = place.full((groups, tile.shape[1]), 0.0, place.xp.float64)
        yield band, tier.group_sums(tile, labels, None, origins, None)[:, :-1]


class _Side:
    """Some rows, sorted by group, so that a tile's sums are over runs in both directions."""

    def __init__(self, span: slice, labels: HostArray) -> None:
        self.span, self.numbers = span, span.start + np.argsort(labels[span], stable=True)
        sorted_labels = labels[self.numbers]
        self.groups, self.starts, self.codes = np.unique(
            sorted_labels, return_index=True, return_inverse=True
        )


def summed_tiles(rows: Rows, labels: HostArray, groups: int) -> Iterator[tuple[slice, HostArray]]:
    """`Swaps.group_distance_sums` from stored tiles, which for wide rows are the quicker to make.
    If there is room for all the sums, a tile also serves its mirror image."""
    # Threads share the parts of a single tile, but would be left idle beside one large of two.
    side = len(rows) if len(rows) <= _ONLY_SIDE else _TILE_SIDE
    sides = [_Side(span, labels) for span in even_blocks(len(rows), side, 1)]
    mirrored = groups * len(rows) <= _MOST_SUMS

    def measure(pair: tuple[_Side, _Side]) -> tuple[HostArray, HostArray | None]:
        """The sums for the groups down the tile, and for those across it."""
        down, across = pair
        some = rows[down.numbers]
        others = some if down is across else rows[across.numbers]
        tile = distance_matrix(some, others, np.float64, rough=True)
        origins, codes = np.zeros((len(down.groups), len(others))), down.codes.astype(np.int32)
        own = tier_at(HOST).group_sums(tile, codes, None, origins, None)[:, :-1]
        twice = mirrored and down is not across
        return own, np.add.reduceat(tile, across.starts, axis=1).T if twice else None

    ahead = np.zeros((groups, len(rows) * mirrored))  # each side's rows in its own order
    workers = rows_within_budget(
        HOST, 32 * _TILE_SIDE * (_TILE_SIDE + rows.columns), thread_count()
    )
    for number, across in enumerate(sides):
        pairs, span = [(down, across) for down in sides[number * mirrored :]], across.span
        total = ahead[:, span] if mirrored else np.zeros((groups, len(across.numbers)))
        for wave in blocks(len(pairs), 8 * workers):
            found = parallel_map(measure, pairs[wave], workers)
            for (down, _), (own, other) in zip(pairs[wave], found, strict=True):
                total[down.groups] += own
                if other is not None:
                    ahead[across.groups, down.span] += other
        yield span, total.take(across.numbers.argsort(), axis=1)
