"""Collects each benchmark's figures and prints them as Markdown tables."""

from collections import defaultdict

import pytest

_TABLES = defaultdict(list)


@pytest.fixture
def record(benchmark):
    def record(title, cells):
        benchmark.extra_info.update(cells)
        _TABLES[title].append(cells)

    return record


def pytest_terminal_summary(terminalreporter):
    for title, rows in _TABLES.items():
        terminalreporter.section(title)
        for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
            terminalreporter.write_line(f"| {' | '.join(map(str, cells))} |")
