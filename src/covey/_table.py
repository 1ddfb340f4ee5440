"""Small tables of results."""

from covey._backend.arrays import HostArray


class ResultTable(dict[str, HostArray]):
    """Named NumPy columns that print as a table. ``pandas.DataFrame(table)`` accepts it."""

    def __repr__(self) -> str:
        columns = [
            [
                name,
                *(
                    f"{value:.4g}" if isinstance(value, float) else str(value)
                    for value in values.tolist()
                ),
            ]
            for name, values in self.items()
        ]
        padded = ([cell.rjust(max(map(len, column))) for cell in column] for column in columns)
        return "\n".join("  ".join(row) for row in zip(*padded, strict=True))
