"""The user's limits on memory and threads."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple


class Settings(NamedTuple):
    memory: int | None = None
    threads: int | None = None
    tier: Literal["tuned", "portable"] = "tuned"


_settings = ContextVar("covey_settings", default=Settings())  # noqa: B039 - a tuple is immutable


def settings() -> Settings:
    return _settings.get()


@contextmanager
def config(
    *,
    memory: int | float | str | None = None,
    threads: int | None = None,
    tier: Literal["tuned", "portable"] | None = None,
) -> Iterator[None]:
    """Limit the resources that covey uses inside a ``with`` block, in the calling thread.

    Results do not depend on `memory` or `threads`. An argument left out keeps its value.

    Parameters
    ----------
    memory : int or str, optional
        Working memory, in bytes or as text such as ``"500MB"`` or ``"2 GiB"``. Inputs, results and
        a few numbers per row come on top. The default is a quarter of what is free on the device.
    threads : int, optional
        CPU threads. The default is ``OMP_NUM_THREADS`` if set, or else every available core.
    tier : {"tuned", "portable"}, optional
        ``"portable"`` runs the slow array-API definitions in place of Numba and Triton kernels.

    Examples
    --------
    >>> import covey
    >>> with covey.config(memory="200MB", threads=1):
    ...     covey.kernels.pairwise_distances([[0, 0]], [[3, 4]])
    array([[5.]])
    """
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise ValueError(f"threads must be a whole number of at least 1, not {threads!r}.")
    if tier not in (None, "tuned", "portable"):
        raise ValueError(f"tier must be 'tuned' or 'portable', not {tier!r}.")
    given = {"memory": None if memory is None else _parse_bytes(memory), "threads": threads}
    with limited(**{name: value for name, value in (given | {"tier": tier}).items() if value}):
        yield


class limited:
    """`config`, for values that need no check. It is a class because loops enter it often."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        now = _settings.get()
        same = all(getattr(now, name) == value for name, value in self._changes.items())
        self._token = None if same else _settings.set(now._replace(**self._changes))

    def __exit__(self, *_: object) -> None:
        if self._token:
            _settings.reset(self._token)


def _parse_bytes(size: int | float | str) -> int:
    count = 0.0
    if isinstance(size, Real):
        count = float(size)
    elif match := re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", str(size).strip().lower()):
        number, prefix, binary = match.groups()
        count = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    if not 1 <= count < float("inf"):
        raise ValueError(
            f"memory must be a positive number of bytes or a size such as '500MB', not {size!r}."
        )
    return int(count)
