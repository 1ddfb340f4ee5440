"""The CPU tier: serial Numba kernels on register tiles, run on covey's thread pool.

`tiles` produces scores; `store`, `shortlist`, `nearest`, `within` and `sums` reduce them.
"""

import numba

from covey.kernels._cpu.encode import encode, span_rows
from covey.kernels._cpu.lanes import PANEL_BYTES
from covey.kernels._cpu.nearest import nearest
from covey.kernels._cpu.shortlist import shortlist, shortlist_bytes, smallest
from covey.kernels._cpu.store import paired, store, workers
from covey.kernels._cpu.sums import group_sums, swap_sums
from covey.kernels._cpu.within import savings, within

NAME = f"tuned, by Numba {numba.__version__}, on {PANEL_BYTES * 4}-bit vectors"
SMALL_WORK = 2e6
PRODUCT_ERROR = 0.0  # integer products are exact
BLOCK_QUERIES = 512

__all__ = [
    "encode",
    "group_sums",
    "nearest",
    "paired",
    "savings",
    "shortlist",
    "shortlist_bytes",
    "smallest",
    "span_rows",
    "store",
    "swap_sums",
    "within",
    "workers",
]
