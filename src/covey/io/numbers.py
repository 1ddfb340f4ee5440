"""Reading numbers as people write them: 1,234.5 and 1.234,5, $12, 7%, (3)."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covey._backend.arrays import HostArray

# These count as gaps only in a column of numbers. The cells themselves are never changed.
_GAPS = ["", "na", "n/a", "nan", "null", "none", "#n/a", "?", "-", "."]
_GROUPING = {".": "[, ']", ",": "[. ']"}  # what may separate thousands, by decimal mark
_NUMBER = {
    mark: rf"^[+-]?((\d+|[1-9]\d?\d?({group}\d\d\d)+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
    for mark, group in _GROUPING.items()
}
_TRIED_FIRST = 1000
_UNIT = r"[$€£¥₹%]"
_TIDYING = (
    ("[\u00a0\u202f]", " "),
    ("\u2019", "'"),
    ("\u2212", "-"),
    (rf" *{_UNIT} *", ""),
    (r"^\((.*)\)$", r"-\1"),
    *((chr(ord(plain) + 0xFEE0), plain) for plain in "0123456789.,+-"),  # their full-width forms
)


class Reading(NamedTuple):
    """A column's values under each decimal mark, NaN where a cell is no such number."""

    by_mark: dict[str, HostArray]
    gaps: HostArray
    units: list[str]  # the distinct currency or percent signs

    def count(self, mark: str) -> int:
        return int(np.count_nonzero(~np.isnan(self.by_mark[mark])))


def is_text(cells: Any) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def looks_numeric(cell: str) -> bool:
    return any(re.match(pattern, cell.strip()) for pattern in _NUMBER.values())


def looks_missing(cell: str) -> bool:
    return cell.strip().lower() in _GAPS


def read_numbers(cells: Any) -> Reading:
    if not is_text(cells):
        return _read_typed(cells)
    cells = pc.utf8_trim_whitespace(cells).fill_null("")
    try:
        for some in (cells[:_TRIED_FIRST], cells):  # Arrow words an error for each cell that fails
            plain = _floats(some, pc.not_equal(some, ""))
    except pa.ArrowInvalid:
        return _read_written_numbers(cells)
    # Plain numbers are the common case. They can be read another way only if all are like 1.234.
    either_way = pc.all(pc.match_substring_regex(cells[:100], f"^$|{_NUMBER[',']}")).as_py()
    if either_way and pc.any(pc.match_substring(cells, ".")).as_py():
        return _read_written_numbers(cells)
    other = plain if either_way else np.broadcast_to(np.nan, plain.shape)
    return Reading({".": plain, ",": other}, np.isnan(plain), [])


def _read_typed(cells: Any) -> Reading:
    kind, types = cells.type, pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Reading(dict.fromkeys(".,", values), np.isnan(values), [])
    gaps = cells.is_null().to_numpy(zero_copy_only=False)
    return Reading(dict.fromkeys(".,", np.broadcast_to(np.nan, gaps.shape)), gaps, [])


def distinct_cells(column: Any) -> tuple[Any, HostArray]:
    """The distinct cells, and each row's position among them."""
    encoded = pc.dictionary_encode(column)
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return encoded.dictionary, encoded.indices.to_numpy()


def are_gaps(cells: Any) -> HostArray:
    return pc.is_in(pc.utf8_lower(cells), pa.array(_GAPS)).to_numpy(zero_copy_only=False)


def _floats(cells: Any, valid: Any) -> HostArray:
    numbers = pc.cast(pc.if_else(valid, cells, None), pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


def _read_written_numbers(column: Any) -> Reading:
    # Each distinct cell is looked at once.
    cells, codes = distinct_cells(column)
    gaps = are_gaps(cells)
    signs = pc.struct_field(pc.extract_regex(cells, f"(?P<unit>{_UNIT})"), "unit")
    if pc.any(pc.match_substring_regex(cells, r"[^\x00-\x7f]|[$%(]")).as_py():
        for pattern, replacement in _TIDYING:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    by_mark = {}
    for mark, group in _GROUPING.items():
        bare = pc.replace_substring_regex(cells, group, "")
        valid = pc.match_substring_regex(cells, _NUMBER[mark])
        by_mark[mark] = _floats(pc.replace_substring(bare, mark, "."), valid)[codes]
    return Reading(by_mark, gaps[codes], sorted(signs.drop_null().unique().to_pylist()))
