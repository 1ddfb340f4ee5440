"""Bringing blocks of host rows to a device, each while the last is being worked on."""

import functools
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

from covey._backend.arrays import Array, HostArray, Place, blocks
from covey._backend.threads import one_ahead, parallel_map, thread_count
from covey._backend.validation import float_type

_CELLS_PER_THREAD = 1 << 20


def conveyed(parts: Iterable[HostArray], place: Place) -> Generator[Array, None, None]:
    """Each part as C-ordered floats at `place`."""
    if not place.is_cuda:
        yield from (place.put(np.ascontiguousarray(p, float_type(np, p.dtype))) for p in parts)
        return
    import cupy

    for there in one_ahead(functools.partial(_send, place), parts):
        try:
            yield there
        finally:
            # Its memory returns to the copying stream, which would not wait for kernels on this
            # one.
            cupy.cuda.get_current_stream().synchronize()


def _send(place: Place, part: HostArray) -> Array:
    """Only pinned memory is copied at the bus's full speed, and without holding up the kernels."""
    import cupy
    import cupyx

    with place.active(), _copying_stream(place.device.id) as stream:
        pinned = cupyx.empty_pinned(part.shape, float_type(np, part.dtype))
        pieces = blocks(len(part), _CELLS_PER_THREAD // part.shape[1])
        parallel_map(lambda rows: np.copyto(pinned[rows], part[rows]), pieces, thread_count())
        there = cupy.empty(pinned.shape, pinned.dtype)
        there.set(pinned, stream)
        stream.synchronize()
    return there


@functools.cache
def _copying_stream(_device: int) -> Any:
    import cupy

    return cupy.cuda.Stream(non_blocking=True)
