"""Which columns say nothing that a model could use, and why."""

import re

import numpy as np

from covey._backend.arrays import HostArray
from covey._frames import Column

IDENTIFIER = re.compile(
    r"(?i:|#|row ?(id|names?|number)?|index|__index_level_\d+__"
    r"|unnamed: \d+|(.*[\W_])?id|id[\W_].*)|.*[a-z]I[dD]"
)
_CODE = re.compile(r"(?i)(.*[\W_])?(zip|(zip|post(al)?).?code|(tele)?phone(.?(no|number))?)")
_MOST_COMMON, _MOST_TO_PREDICT_FROM = 50, 1000


def category_counts(cells: HostArray, column: Column) -> HostArray:
    return np.bincount(cells[cells >= 0].astype(np.intp), minlength=len(column.levels))


def all_whole(values: HostArray) -> bool:
    return bool((np.rint(values) == values).all())  # a remainder takes ten times as long


def why_unusable(cells: HostArray) -> str | None:
    present = cells[~np.isnan(cells)]
    return "empty" if not len(present) else "constant" if present.min() == present.max() else None


def why_unwise(cells: HostArray, column: Column, supervised: bool) -> str | None:
    present = cells[~np.isnan(cells)]
    if column.kind == "nominal":
        if reason := _why_too_varied(category_counts(present, column), column, supervised):
            return reason
    elif column.kind == "numeric" and all_whole(present):
        if IDENTIFIER.fullmatch(column.name) or _CODE.fullmatch(column.name):
            return "an identifier"
        if not supervised and len(cells) >= 20 and (np.diff(present) == 1).all():
            return "a row counter"
    return "mostly empty" if not supervised and 2 * len(present) < len(cells) else None


def _why_too_varied(counts: HostArray, column: Column, supervised: bool) -> str | None:
    rows, distinct = counts.sum(), np.count_nonzero(counts)
    rare = distinct > max(rows / 2, 10) or distinct == rows > 3
    spread = 2 * np.sort(counts)[-_MOST_COMMON:].sum() < rows
    if supervised:
        spread &= distinct > min(_MOST_TO_PREDICT_FROM, rows / 10)
    if not (rare or spread):
        return None
    sample = column.levels[:: max(1, len(column.levels) // 200)]
    if np.mean([len(str(level).split()) for level in sample]) > 3:
        return "free text"
    return "an identifier" if distinct > 0.9 * rows else f"too many categories ({distinct:,})"
