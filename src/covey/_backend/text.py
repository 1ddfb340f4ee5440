"""Plain text for people."""

import unicodedata
from collections.abc import Container, Iterable, Sequence


def printable(text: str) -> str:
    """One line, in which a user's text cannot act as terminal commands."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[object], most: int = 12) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def aligned(rows: Iterable[Sequence[str]], left: Container[int] = ()) -> list[str]:
    """Columns are set to the right, but for those numbered in `left`."""
    table = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    pads = [str.ljust if index in left else str.rjust for index in range(len(widths))]
    cells = (zip(pads, row, widths, strict=True) for row in table)
    return ["  ".join(pad(cell, width) for pad, cell, width in row).rstrip() for row in cells]


def canonical(text: str) -> str:
    """One form for text that only its Unicode spelling or outer spaces tell apart."""
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).strip()


def find_name(name: str, names: Sequence[str]) -> str | None:
    """`name` as `names` spells it; in another case only if just one fits."""
    alike = {own for own in names if canonical(own).casefold() == canonical(name).casefold()}
    return name if name in names else alike.pop() if len(alike) == 1 else None
