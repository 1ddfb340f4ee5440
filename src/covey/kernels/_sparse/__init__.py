"""The tier for sparse rows, on any device. The other side may be sparse, or dense like centres.

Its tile is a *lower bound* on each distance, so the answers are those of the dense rows. It has
only the reducers that k-means and kNN need, and takes its products from the device's own tier.
"""

from covey.kernels._sparse import search, sums, tiles
from covey.kernels._tiers import Tier


class SparseTier:
    SMALL_WORK, PRODUCT_ERROR, WALK_NEIGHBORS = 0.0, None, 0
    PRUNES = SCREENS_WALKS = False

    def __init__(self, dense: Tier) -> None:
        self.BLOCK_QUERIES = dense.BLOCK_QUERIES
        self.workers = dense.workers
        self.encode, self.span_rows = tiles.encode, tiles.span_rows
        self.nearest, self.within = search.nearest, search.within
        self.nearest_points, self.shortlist_bytes = search.nearest_points, search.shortlist_bytes
        self.store, self.paired = sums.store, sums.paired
        self.savings, self.to_labelled = sums.savings, sums.to_labelled
        self.group_sums = getattr(dense, "sparse_group_sums", sums.group_sums)
