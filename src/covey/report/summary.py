"""The content of a summary, and its two plain forms."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from covey._backend.text import aligned, printable


class Picture(NamedTuple):
    """Drawn only if a page is asked for. `draw` takes the module `covey.plot`, and axes."""

    caption: str
    draw: Callable[[Any, Any], Any]
    size: tuple[float, float] = (6.4, 4.4)


class Section(NamedTuple):
    title: str  # shown on the page only
    lines: Sequence[str] = ()
    table: Sequence[Sequence[str]] = ()  # the first line holds the names
    words: Sequence[int] = ()  # the table's columns that are not numbers
    pictures: Sequence[Picture] = ()


@dataclass
class Summary:
    title: str
    sections: list[Section] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # the same content, for programs

    def text(self) -> str:
        parts = ([*map(printable, s.lines), *aligned(s.table, s.words)] for s in self.sections)
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def json(self) -> str:
        return json.dumps(_plain(self.facts), indent=2, allow_nan=False)


def records(table: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Named columns as a list of rows."""
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def _plain(value: Any) -> Any:
    """JSON has no NaN and no dates."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, int | float) else str(value)
