"""The portable tier: each kernel in the array API alone. It defines what the others must return."""

from covey.kernels._portable.merging import merge_matrix
from covey.kernels._portable.paths import sources_at_once, traverse
from covey.kernels._portable.reducers import (
    encode,
    group_sums,
    means,
    nearest,
    paired,
    row_products,
    shared_sums,
    shortlist,
    shortlist_bytes,
    smallest,
    span_rows,
    store,
    swap_sums,
    within,
)
from covey.kernels._portable.spanning import frontier
from covey.kernels._portable.sparse import sparse_dots, sparse_paired, sparse_products
from covey.kernels._portable.splits import best_thresholds, descend, regroup, run_sums
from covey.kernels._portable.walks import (
    boxes,
    components,
    spatial_order,
    walk_count,
    walk_link,
    walk_nearest,
)

NAME = "portable, on the array API"
SMALL_WORK = 1e5
PRODUCT_ERROR = None
BLOCK_QUERIES = 1024
PRUNES = SCREENS_WALKS = False
WALK_NEIGHBORS = 0


def workers(work: float) -> int:
    return 1


__all__ = [
    "best_thresholds",
    "boxes",
    "components",
    "descend",
    "encode",
    "frontier",
    "group_sums",
    "means",
    "merge_matrix",
    "nearest",
    "paired",
    "regroup",
    "row_products",
    "run_sums",
    "shared_sums",
    "shortlist",
    "shortlist_bytes",
    "smallest",
    "sources_at_once",
    "span_rows",
    "sparse_dots",
    "sparse_paired",
    "sparse_products",
    "spatial_order",
    "store",
    "swap_sums",
    "traverse",
    "walk_count",
    "walk_link",
    "walk_nearest",
    "within",
    "workers",
]
