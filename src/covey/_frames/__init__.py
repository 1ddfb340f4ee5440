"""The one table encoder: data frames and arrays of any column types, as a matrix of numbers."""

from covey._frames.cells import (
    Cells,
    check_same_columns,
    column_names,
    own_columns,
    select_columns,
    slice_rows,
    take_rows,
)
from covey._frames.schema import Column, Kind, Schema, Table, check_width, learn_table
from covey._frames.thresholds import thresholds_between

__all__ = [
    "Cells",
    "Column",
    "Kind",
    "Schema",
    "Table",
    "check_same_columns",
    "check_width",
    "column_names",
    "learn_table",
    "own_columns",
    "select_columns",
    "slice_rows",
    "take_rows",
    "thresholds_between",
]
