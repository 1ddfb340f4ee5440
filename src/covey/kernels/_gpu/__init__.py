"""The GPU tier: Triton kernels, launched on CuPy arrays.

`tiles` produces scores; `store`, `shortlist`, `nearest`, `sums` and `walks` reduce them; `pairs`
measures the few pairs that a screen leaves open. Their drivers use only the array API, so tests can
run all of it in Triton's interpreter.
"""

import triton

from covey.kernels._gpu.cells import arranged
from covey.kernels._gpu.contest import Contest
from covey.kernels._gpu.encode import encode, magnitudes, span_rows
from covey.kernels._gpu.expanded import store_roughly
from covey.kernels._gpu.merging import merge_matrix
from covey.kernels._gpu.nearest import nearest, nearest_other, two_nearest
from covey.kernels._gpu.pairs import paired, to_labelled
from covey.kernels._gpu.selection import smallest
from covey.kernels._gpu.shortlist import shortlist, shortlist_bytes
from covey.kernels._gpu.sprint import Sprint
from covey.kernels._gpu.store import store, within
from covey.kernels._gpu.sums import group_sums, means, sums_of_moves, swap_sums
from covey.kernels._gpu.tree import boxes, components, spatial_order
from covey.kernels._gpu.uniforms import uniforms
from covey.kernels._gpu.walks import walk_count, walk_link, walk_nearest
from covey.kernels._portable.paths import sources_at_once, traverse
from covey.kernels._portable.reducers import row_products, shared_sums
from covey.kernels._portable.spanning import frontier
from covey.kernels._portable.sparse import sparse_dots, sparse_paired, sparse_products
from covey.kernels._portable.splits import best_thresholds, descend, regroup, run_sums

NAME = f"tuned, by Triton {triton.__version__}"
SMALL_WORK = 1e9
# Tensor cores multiply fp16 exactly, but add with truncation: up to one unit in the last place of
# float32 for each column and for each block of four or more. This allows two for each column.
PRODUCT_ERROR = 2.0**-22
BLOCK_QUERIES = 1 << 16
PRUNES = SCREENS_WALKS = True
MOST_SCANNED = 1 << 19  # points for `nearest_other`
WALK_NEIGHBORS = 32  # a thread keeps them in registers


def workers(work: float) -> int:
    return 1


__all__ = [
    "Contest",
    "Sprint",
    "arranged",
    "best_thresholds",
    "boxes",
    "components",
    "descend",
    "encode",
    "frontier",
    "group_sums",
    "magnitudes",
    "means",
    "merge_matrix",
    "nearest",
    "nearest_other",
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
    "store_roughly",
    "sums_of_moves",
    "swap_sums",
    "to_labelled",
    "traverse",
    "two_nearest",
    "uniforms",
    "walk_count",
    "walk_link",
    "walk_nearest",
    "within",
    "workers",
]
