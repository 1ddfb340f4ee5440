"""Rows in a Dask array. Each chunk becomes a `Block` on the worker that holds it, and stays
there."""

import functools
import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from covey._backend.arrays import HOST, HostArray, is_dask, place_of, to_host
from covey._backend.memory import Allowance, budget, check_result_fits
from covey._backend.settings import Settings, limited, settings
from covey._backend.validation import rows_from
from covey._blocks.block import Block
from covey._blocks.dataset import Dataset
from covey._blocks.results import fields_of, moved, shaped_like
from covey.kernels import Metric, Rows, bind

_FAN_IN = 8


def _chunks(array: Any) -> list[tuple[slice, Any]]:
    """Each run of whole rows that is not empty, and its delayed values."""
    array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    edges = itertools.pairwise(np.cumsum([0, *array.chunks[0]]).tolist())
    pairs = zip(edges, array.to_delayed().ravel(), strict=True)
    return [(slice(start, stop), chunk) for (start, stop), chunk in pairs if stop > start]


def _task(function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    """A delayed call on delayed `inputs`. Dask neither searches nor hashes the `options`."""
    # In a group of its own, because Dask deals out a large group's tasks with no regard to their
    # data.
    key = (
        f"covey{getattr(options.get('work'), '__name__', function.__name__)}-{uuid.uuid4().hex}",
        0,
    )
    return dask.delayed(functools.partial(function, **options), pure=False)(
        *inputs, dask_key_name=key
    )


def _new_block(
    values: Any, weights: Any, targets: Any, *, start: int, metric: Metric, share: int | None
) -> Block:
    room = values.shape[0] * (4 * values.shape[1] + 16)  # for an encoding or two
    return Block(start, values, metric, weights, targets, Allowance(min(room, share or room)))


def _on_block(
    block: Block, *, work: Callable[..., Any], args: Any, limits: Settings, fetch: bool
) -> Any:
    with limited(**limits._asdict()), block.place.active():
        result = work(block, *moved(args, block.place))
        return moved(result, HOST) if fetch else result


def _combined(*parts: Any, combine: Callable[[Any, Any], Any]) -> Any:
    return functools.reduce(combine, parts)


def _picked(block: Block, numbers: HostArray) -> HostArray:
    return to_host(block.rows[numbers - block.start].values)


def _outline(result: Any) -> Any:
    """A result without its rows."""
    return shaped_like(result, [field[:0, ...].copy() for field in fields_of(result)])


def _field(result: Any, position: int) -> Any:
    return fields_of(result)[position]


def _joined(parts: Sequence[tuple[slice, Any]], outline: Any) -> Any:
    """Dask arrays from each chunk's delayed result."""

    def join(position: int, meta: Any) -> Any:
        pieces = [
            da.from_delayed(
                dask.delayed(_field)(part, position),
                (span.stop - span.start, *meta.shape[1:]),
                meta=meta,
            )
            for span, part in parts
        ]
        return da.concatenate(pieces)

    return shaped_like(outline, list(itertools.starmap(join, enumerate(fields_of(outline)))))


def _on_a_cluster() -> bool:
    return hasattr(getattr(dask.base.get_scheduler(), "__self__", None), "scheduler_info")


class DaskDataset(Dataset):
    """A worker that is lost takes only cached things with it: Dask makes its blocks again."""

    place = HOST

    def __init__(
        self, values: Any, metric: Metric, weights: HostArray | None, targets: Any
    ) -> None:
        super().__init__(values, metric, weights, targets)
        chunks, memory = _chunks(values), settings().memory
        self.spans = [span for span, _ in chunks]
        share = memory and max(1, memory // 2 // len(chunks))
        self._blocks = [
            _task(_new_block, chunk, *beside, start=span.start, metric=metric, share=share)
            for (span, chunk), *beside in zip(
                chunks, self._cut(weights), self._cut(targets), strict=True
            )
        ]
        # A cluster spills what it cannot hold. Dask's local schedulers do not.
        self._persists = _on_a_cluster() or 4 * values.nbytes <= budget(HOST)
        if self._persists:
            self._blocks = list(dask.persist(*self._blocks))

    def _cut(self, values: Any) -> list[Any]:
        if is_dask(values):
            heights = tuple(span.stop - span.start for span in self.spans)
            return [chunk for _, chunk in _chunks(values.rechunk({0: heights}))]
        return [None if values is None else values[span, ...] for span in self.spans]

    def _run(self, block: Any, work: Callable[..., Any], args: Any, fetch: bool = True) -> Any:
        return _task(_on_block, block, work=work, args=args, limits=settings(), fetch=fetch)

    def fold[Part](
        self, work: Callable[..., Part], combine: Callable[[Part, Part], Part], *args: Any
    ) -> Part:
        parts = [self._run(block, work, args) for block in self._blocks]
        while len(parts) > 4 * _FAN_IN:
            groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
            parts = [_task(_combined, *group, combine=combine) for group in groups]
        return functools.reduce(combine, dask.compute(*parts, optimize_graph=False))

    def collect(self, work: Callable[..., Any], *args: Any) -> Any:
        parts = [self._run(block, work, args, fetch=False) for block in self._blocks]
        parts = list(dask.persist(*parts)) if self._persists else parts
        return _joined(
            list(zip(self.spans, parts, strict=True)), _task(_outline, parts[0]).compute()
        )

    def take(self, numbers: HostArray) -> Rows:
        order = np.argsort(numbers, stable=True)
        groups = np.split(
            numbers[order], numbers[order].searchsorted([s.start for s in self.spans[1:]])
        )
        pairs = zip(self._blocks, groups, strict=True)
        parts = [_task(_picked, block, numbers=own) for block, own in pairs if len(own)]
        values = np.concatenate(dask.compute(*parts, optimize_graph=False))
        return bind(values[np.argsort(order)], self.metric)

    def whole(self) -> Rows:
        what = "All of the Dask array, which this method needs at once,"
        check_result_fits(
            HOST, 3 * self.values.nbytes, what, "Pass a sample of its rows, or use CLARA."
        )
        return self.take(np.arange(len(self)))


def _on_chunk(apply: Callable[[Any], Any], chunk: Any, *, start: int, limits: Settings) -> Any:
    with limited(**limits._asdict()), rows_from(start), place_of(chunk).active():
        return apply(chunk)


def map_rows(apply: Callable[[Any], Any], values: Any) -> Any:
    """Lazy Dask arrays of what `apply` gives for each chunk. It is tried on the first row now, so
    that a table with the wrong columns is refused at once."""
    shared = dask.delayed(apply, pure=False, traverse=False)
    parts = [
        (span, _task(_on_chunk, shared, chunk, start=span.start, limits=settings()))
        for span, chunk in _chunks(values)
    ]
    return _joined(parts, _outline(apply(values[:1].compute())))


def as_dask(result: Any, like: Any) -> Any:
    """Results from the host, in the chunks of their input."""
    heights = like.chunks[0]
    fields = [da.from_array(f, (heights, *f.shape[1:]), name=False) for f in fields_of(result)]
    return shaped_like(result, fields)
