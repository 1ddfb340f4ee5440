"""A file's table, with every cell as it was, and finding where that table begins."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covey._backend.arrays import HostArray
from covey.io.numbers import looks_missing, looks_numeric

type Records = list[tuple[int, list[str]]]  # each with the number of lines before it


@dataclasses.dataclass(frozen=True)
class Sheet:
    names: list[str]
    columns: list[Any]  # Arrow arrays
    separator: str = ","
    has_bom: bool = False
    has_header: bool = True
    skipped_lines: int = 0  # above the header
    untyped: frozenset[int] = frozenset()  # columns of text that the file did not call text
    note: str = ""
    pandas_metadata: bytes | None = None  # from Parquet: it says which columns are the index

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def distinct_names(self) -> list[str]:
        """Without stray spaces, and numbered where they are blank or repeated."""
        names: dict[str, None] = {}
        for position, given in enumerate(self.names):
            name = given.strip() or f"column {position + 1}"
            names[name if name not in names else f"{name} (column {position + 1})"] = None
        return list(names)

    @property
    def unnamed_width(self) -> int | None:
        """The number of columns, if they have only their positions for names."""
        return len(self.names) if self.names == numbered_names(len(self.names)) else None

    def result_names(self, name: str) -> list[str]:
        """The names that earlier runs gave to such a result, and then a free one."""
        taken, names = set(self.distinct_names), [name]
        while names[-1] in taken:
            names.append(f"{name}_{len(names) + 1}")
        return names

    def with_results(self, results: Mapping[str, HostArray], rows: HostArray) -> "Sheet":
        """More columns, with values at `rows` and otherwise empty."""
        positions = np.full(len(self), -1)
        positions[rows] = np.arange(len(rows))
        where = pa.array(positions, mask=positions < 0)
        columns = [pa.array(values, from_pandas=True) for values in results.values()]
        # A batch may have no value to show a column's type, and later ones must match it.
        columns = [(c.cast(pa.string()) if c.type == pa.null() else c).take(where) for c in columns]
        names = [self.result_names(name)[-1] for name in results]
        return dataclasses.replace(
            self, names=[*self.names, *names], columns=[*self.columns, *columns]
        )


def is_typed(column: Any) -> bool:
    """Whether an Arrow column holds numbers or times as such, and not written out."""
    return bool(pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type))


def as_text(column: Any) -> Any:
    """An Arrow column as text, which is empty for null."""
    if column.type == pa.large_string() and not column.null_count:
        return column
    try:
        if pa.types.is_timestamp(column.type):
            whole = pc.all(pc.equal(pc.subsecond(column), 0)).as_py()
            column = column.cast(pa.timestamp("s", column.type.tz)) if whole else column
        if pa.types.is_duration(column.type):  # its plain cast is a count with no unit
            raise pa.ArrowInvalid
        return column.cast(pa.large_string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.array(
            ["" if v is None else str(v) for v in column.to_pylist()], pa.large_string()
        )


def numbered_names(count: int) -> list[str]:
    return [f"column{number}" for number in range(1, count + 1)]


def usual_width(records: Records) -> tuple[int, int]:
    """The most common number of cells, and how many records have it."""
    counts = Counter(len(cells) for _, cells in records)
    return max(counts.items(), key=lambda item: item[::-1], default=(1, 0))


def from_header(records: Records, path: Path) -> Records:
    """Leave out titles: records above the table that fill only a few cells, from the left."""
    width, _ = usual_width(records)

    def is_title(record: tuple[int, list[str]]) -> bool:
        filled = len(list(itertools.dropwhile(lambda cell: not cell.strip(), record[1][::-1])))
        return 2 * filled <= width

    records = list(itertools.dropwhile(is_title, records)) or records
    line, names = records[0]
    below = [cells for _, cells in records[1:] if len(cells) == len(names)]
    numeric = [i for i in range(len(names)) if any(looks_numeric(cells[i]) for cells in below)]
    above = [names[i] for i in numeric]
    if any(map(looks_numeric, above)) and all(looks_numeric(n) or looks_missing(n) for n in above):
        raise ValueError(
            f"Line {line + 1} of {path} holds numbers, so it could be data or column names. Give "
            f"--header 0 if the file has no names, or --header {line + 1} if they are on that line."
        )
    return records
