"""When to label rows as they are stored, and not by a screen's encoding of them.

A tier's ways to do so lose a little time on every call. They are taken until that adds up to what
the encoding would cost.
"""

from collections.abc import Callable
from functools import partial

from covey._backend.arrays import Array, is_sparse, place_of
from covey.kernels._prepare import is_narrow
from covey.kernels._rows import Rows
from covey.kernels._tiers import tier_at

FEW_CENTERS = 16  # so few do not repay encoding the rows for a screen that is used once
_CALLS_TO_ENCODE = 8  # passes for few centres lose little, and a `Sprinter` may take over by then
_MANY_CELLS, _MANY_ROWS = 1 << 16, 4096
# From so many columns, `nearest_broadside` is the quicker way for few centres too; or for many rows
# of float32, which the other way streams well, from four times as many.
_WIDE = 96
# In the time that one column of one product takes: encoding a cell, reading a float64 one rather
# than its encoding, adding up a product's lanes, and choosing a screen.
_ENCODING, _READING, _ADDING, _CHOOSING = 130, 40, 260, 6e7


def _suits_unencoded(values: Array, centers: Rows) -> bool:
    metric, (count, columns) = centers.metric, values.shape
    plain = metric.name in ("euclidean", "sqeuclidean") and metric.weights is None
    large = len(centers) >= 2 and count * (columns + 32) >= _MANY_CELLS
    return plain and large and not is_sparse(values)


def few_centers_way(values: Array, centers: Rows, call: int = 1) -> Callable[..., Array] | None:
    """A tier's `nearest_unencoded`, unless the calls so far would have repaid an encoding."""
    # The wider float64 rows are, the more checking and encoding them costs beside a centre.
    more = FEW_CENTERS if is_narrow(values) else min(values.shape[1], 32) * (call == 1)
    few = len(centers) <= FEW_CENTERS + more
    early = call <= (_CALLS_TO_ENCODE if values.shape[1] < _WIDE else 2)
    return plain_way(values, centers) if few and early else None


def plain_way(values: Array, centers: Rows) -> Callable[..., Array] | None:
    """The same for any number of centres. It beats the definition, if no screen does."""
    suits = _suits_unencoded(values, centers)
    return getattr(tier_at(place_of(values)), "nearest_unencoded", None) if suits else None


def wide_rows_way(values: Array, centers: Rows, call: int = 1) -> Callable[..., Array] | None:
    """Likewise, its `nearest_broadside`."""
    (count, columns), k = values.shape, len(centers)
    if 3 * columns < _WIDE or not _suits_unencoded(values, centers):
        return None
    # The first few products are made while either way would wait for memory.
    per_cell = max(k - FEW_CENTERS, 0) + (0 if is_narrow(values) else _READING)
    lost = call * (_ADDING * k + per_cell * columns)
    wide = _WIDE * (4 if is_narrow(values) and count >= _MANY_ROWS else 1)
    beaten = columns < wide and few_centers_way(values, centers)
    suits = not beaten and lost < _ENCODING * columns + _CHOOSING / count
    return getattr(tier_at(place_of(values)), "nearest_broadside", None) if suits else None


def sparse_rows_way(values: Array, centers: Rows) -> Callable[..., Array] | None:
    """Its `nearest_sparse`, which no encoding beats."""
    metric = centers.metric
    plain = metric.name in ("euclidean", "sqeuclidean", "cosine") and metric.weights is None
    suits = is_sparse(values) and plain and not centers.sparse
    return getattr(tier_at(centers.place), "nearest_sparse", None) if suits else None


def unencoded_labels(values: Array, centers: Rows, call: int = 1) -> tuple[Array, Array] | None:
    """Labels from a tier's way with rows as they are stored, and the rows that it left open; if it
    has such a way, and that settles most rows."""
    if way := sparse_rows_way(values, centers):
        labels = way(values, centers)
        return labels, centers.xp.nonzero(labels < 0)[0]
    wide = wide_rows_way(values, centers, call)
    # Where float32 products cannot decide between float64 rows, no screen will.
    finer = wide and not is_narrow(values)
    second = plain_way(values, centers) if finer else few_centers_way(values, centers, call)
    for way in (wide and partial(wide, once=call == 1 and not finer), second):
        if way:
            labels = way(values, centers)
            (pending,) = centers.xp.nonzero(labels < 0)
            if 8 * len(pending) <= len(labels):
                return labels, pending
    return None
