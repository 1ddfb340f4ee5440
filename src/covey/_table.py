"""Tables of results."""

from covey._backend.arrays import HostArray
from covey._backend.text import aligned

_SHOWN_ROWS = 200


class ResultTable(dict[str, HostArray]):
    """Named NumPy columns that print as a table. ``pandas.DataFrame(table)`` accepts it."""

    def __repr__(self) -> str:
        columns = (
            [f"{v:.4g}" if isinstance(v, float) else str(v) for v in values[:_SHOWN_ROWS].tolist()]
            for values in self.values()
        )
        hidden = max(map(len, self.values()), default=0) - _SHOWN_ROWS
        lines = aligned([list(self), *zip(*columns, strict=True)])
        return "\n".join(lines + [f"and {hidden:,} more rows"] * (hidden > 0))
