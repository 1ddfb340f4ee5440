"""Rows that come a block at a time: from memory, a file or a Dask cluster.

An algorithm says what to work out for one `Block` and how two such results merge. A `Dataset`
decides where the blocks come from, which are kept between passes, and what runs at once.
"""

from covey._blocks.block import Block
from covey._blocks.dataset import Dataset
from covey._blocks.local import LocalDataset, dataset_of
from covey._blocks.results import Results, moved
from covey._blocks.rowwise import parts_of, rowwise, sized
from covey._blocks.search import StoredRows

__all__ = [
    "Block",
    "Dataset",
    "LocalDataset",
    "Results",
    "StoredRows",
    "dataset_of",
    "moved",
    "parts_of",
    "rowwise",
    "sized",
]
