"""A progress bar on a terminal, for work that lasts."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from covey._backend.progress import STARTS, listening

_QUIET_SECONDS = 0.5


@contextmanager
def progress_bar() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bars = Progress(*columns, console=Console(stderr=True), transient=True)
    starts, step = bars.add_task("", visible=False), bars.add_task("", visible=False)
    began = time.monotonic()

    def show(stage: str, done: int, total: int) -> None:
        bar = starts if stage == STARTS else step
        bars.update(
            bar, description=stage, completed=done, total=total, visible=bar == step or total > 1
        )
        if time.monotonic() - began >= _QUIET_SECONDS:
            bars.start()

    try:
        with listening(show):
            yield
    finally:
        bars.stop()
