"""A command's options, grouped by the step that uses them."""

from pathlib import Path
from typing import NamedTuple


class Source(NamedTuple):
    path: Path
    encoding: str
    separator: str | None
    decimal: str | None
    header: int | None
    columns: list[str]
    exclude: list[str]


class ClusterOptions(NamedTuple):
    k: int
    method: str
    metric: str
    standardize: bool
    starts: int | None
    seed: int
    device: str
