"""The CPU tier: serial Numba kernels on register tiles, run on covey's thread pool.

`tiles` produces scores; `store`, `shortlist`, `nearest`, `within` and `sums` reduce them.
"""

import numba
from llvmlite.binding import get_host_cpu_name

from covey.kernels._cpu.broadside import nearest_broadside
from covey.kernels._cpu.contest import Contest
from covey.kernels._cpu.counting import walk_count, walk_within
from covey.kernels._cpu.design import DesignRows
from covey.kernels._cpu.direct import DirectRows, two_nearest
from covey.kernels._cpu.encode import encode, part_of, span_rows
from covey.kernels._cpu.estimates import estimates
from covey.kernels._cpu.forest import components
from covey.kernels._cpu.growth import grow
from covey.kernels._cpu.joining import walk_link
from covey.kernels._cpu.lanes import PANEL_BYTES
from covey.kernels._cpu.margins import Margins
from covey.kernels._cpu.merging import merge_matrix, merge_rows
from covey.kernels._cpu.nearest import nearest
from covey.kernels._cpu.pairs import paired, to_labelled
from covey.kernels._cpu.paths import sources_at_once, traverse
from covey.kernels._cpu.pooling import POOL_BYTES
from covey.kernels._cpu.primal import SmallPrimal
from covey.kernels._cpu.products import row_products
from covey.kernels._cpu.ranking import rank_lines, rank_scores
from covey.kernels._cpu.routing import descend
from covey.kernels._cpu.scaled import ScaledPoints
from covey.kernels._cpu.scanning import scan_within
from covey.kernels._cpu.select import smallest
from covey.kernels._cpu.shadows import Shadows
from covey.kernels._cpu.shortlist import shortlist, shortlist_bytes
from covey.kernels._cpu.sifting import sift
from covey.kernels._cpu.spanning import frontier
from covey.kernels._cpu.sparse import (
    sparse_dots,
    sparse_overlaps,
    sparse_paired,
    sparse_products,
    sparse_times_lines,
)
from covey.kernels._cpu.sparse_labels import nearest_sparse
from covey.kernels._cpu.sparse_lists import improve_sparse_lists
from covey.kernels._cpu.sparse_savings import SparseSavings
from covey.kernels._cpu.sparse_sums import sparse_group_sums, sparse_squares, sparse_to_labelled
from covey.kernels._cpu.splits import best_thresholds, regroup, run_sums
from covey.kernels._cpu.sprint import Sprint
from covey.kernels._cpu.stepper import Stepper
from covey.kernels._cpu.store import store, store_roughly, store_whole_numbers
from covey.kernels._cpu.sums import group_sums, means, shared_sums, sums_of_moves, swap_sums
from covey.kernels._cpu.tallying import sort_few_valued
from covey.kernels._cpu.tree import boxes, spatial_order
from covey.kernels._cpu.unencoded import nearest_unencoded
from covey.kernels._cpu.walks import walk_nearest, walks_abreast
from covey.kernels._cpu.within import within
from covey.kernels._cpu.work import workers

NAME = f"tuned, by Numba {numba.__version__}, on {PANEL_BYTES * 4}-bit vectors"
SMALL_WORK = 2e6
PRODUCT_ERROR = 0.0  # integer products are exact
BLOCK_QUERIES = 512
PRUNES = SCREENS_WALKS = True
WALK_NEIGHBORS = 256
# Beside a scan. Zen 5's scans gain far more from AVX-512 than its walks do; Intel's do not.
WALK_COST = 1.0 if (numba.config.CPU_NAME or get_host_cpu_name()) == "znver5" else 0.35

__all__ = [
    "POOL_BYTES",
    "Contest",
    "DesignRows",
    "DirectRows",
    "Margins",
    "ScaledPoints",
    "Shadows",
    "SmallPrimal",
    "SparseSavings",
    "Sprint",
    "Stepper",
    "best_thresholds",
    "boxes",
    "components",
    "descend",
    "encode",
    "estimates",
    "frontier",
    "group_sums",
    "grow",
    "improve_sparse_lists",
    "means",
    "merge_matrix",
    "merge_rows",
    "nearest",
    "nearest_broadside",
    "nearest_sparse",
    "nearest_unencoded",
    "paired",
    "part_of",
    "rank_lines",
    "rank_scores",
    "regroup",
    "row_products",
    "run_sums",
    "scan_within",
    "shared_sums",
    "shortlist",
    "shortlist_bytes",
    "sift",
    "smallest",
    "sort_few_valued",
    "sources_at_once",
    "span_rows",
    "sparse_dots",
    "sparse_group_sums",
    "sparse_overlaps",
    "sparse_paired",
    "sparse_products",
    "sparse_squares",
    "sparse_times_lines",
    "sparse_to_labelled",
    "spatial_order",
    "store",
    "store_roughly",
    "store_whole_numbers",
    "sums_of_moves",
    "swap_sums",
    "to_labelled",
    "traverse",
    "two_nearest",
    "walk_count",
    "walk_link",
    "walk_nearest",
    "walk_within",
    "walks_abreast",
    "within",
    "workers",
]
