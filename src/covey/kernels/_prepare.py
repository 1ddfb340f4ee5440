"""Checking input against a metric, and the dtype that distances come back in."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, DType, blocks, is_sparse, place_of
from covey._backend.memory import rows_within_budget
from covey._backend.sparse import SparseMatrix
from covey._backend.threads import parallel_map
from covey._backend.validation import (
    as_matrix,
    finite_range,
    labels_for_messages,
    refuse_sparse,
    row_number,
)
from covey.kernels._metric import Metric
from covey.kernels._mixture import Mixture
from covey.kernels._rows import Rows
from covey.kernels._tiers import tier_at, tier_for

_SQUARING = ("euclidean", "sqeuclidean", "cosine")
_ORDINARY = 1e100  # rows within this factor of length 1 are far from what `check_scale` refuses
_RESTRICTED = ("haversine", "precomputed")  # not every finite value will do for these


def read_rows(
    X: Any,
    metric: Any,
    p: Any = 2,
    w: Any = None,
    name: str = "X",
    matrix: Callable[[Any, str], Array] = as_matrix,
    **mixed: Any,
) -> tuple[Array, Metric]:
    """A data set as a `matrix`, and the metric for it. `mixed` is for `Mixture.learn`."""
    if isinstance(metric, str) and metric == "gower":
        values, mixture = Mixture.learn(X, w, **mixed)
        return values, Metric("gower", values.shape[1], mixture=mixture)
    values = matrix(X, name)
    parsed = Metric.parse(metric, values.shape[-1], p, w)
    if parsed.name in ("haversine", "precomputed"):
        refuse_sparse(values, name)
    return values, parsed


@contextmanager
def checked_rows(X: Any, metric: str = "euclidean", p: float = 2, w: Any = None) -> Iterator[Rows]:
    """A data set as the user gave it to a function, with its device made current."""
    values, parsed = read_rows(X, metric, p, w)
    with (place := place_of(values).for_kernels).active():
        rows = prepare(place.put(values), parsed, "X", labels_for_messages(X))
        if parsed.precomputed:
            check_square(*values.shape)
        yield rows


def check_square(rows: int, columns: int) -> None:
    if rows != columns:
        raise ValueError(
            f"With metric='precomputed', X must be the square matrix of distances between the "
            f"rows, but has shape ({rows}, {columns})."
        )


def symmetric(rows: Rows) -> Rows:
    """For methods that join rows: a precomputed matrix that equals its transpose exactly.

    Matrices from other libraries often miss that by a rounding, which is enough to close a cycle.
    """
    if not rows.metric.precomputed:
        return rows
    place, xp, matrix = rows.place, rows.xp, rows.values
    # On the host, a block and its mirror image stay in the cache.
    bands = list(blocks(len(rows), 160 if place is HOST else 1024))
    workers = tier_at(place).workers(40 * len(rows) ** 2)

    def worst_in(band: int) -> tuple[float, int, int]:
        down, found = bands[band], []
        for across in bands[band:]:
            gaps = xp.abs(matrix[down, across] - matrix[across, down].T)
            row, column = divmod(int(xp.argmax(gaps)), gaps.shape[1])
            found.append((float(gaps[row, column]), down.start + row, across.start + column))
        return max(found)

    def mend(down: slice) -> None:
        for across in bands:
            mended[down, across] = xp.maximum(matrix[down, across], matrix[across, down].T)

    gap, row, column = max(parallel_map(worst_in, range(len(bands)), workers))
    if not gap:
        return rows
    if gap > 1e-4 * float(xp.max(matrix)):
        raise ValueError(
            f"The precomputed distances are not symmetric: X[{row}, {column}] differs from "
            f"X[{column}, {row}]. Pass (X + X.T) / 2 if that is what you mean."
        )
    mended = place.empty(matrix.shape, matrix.dtype)
    parallel_map(mend, bands, workers)
    return Rows(mended, rows.metric)


def prepare(values: Array, metric: Metric, name: str = "X", columns: Any = None) -> Rows:
    """Check a float matrix, or a stack of them, and bind its rows to `metric`."""
    xp = place_of(values).xp
    flat = xp.reshape(values, (-1, values.shape[-1])) if values.ndim == 3 else values
    if metric.name == "cosine" and metric.weights is None and isinstance(values, np.ndarray):
        # Any value that is unfit shows in its row's length, which is needed anyway.
        with np.errstate(all="ignore"):
            rows = bind(flat, metric)
        if 1 / _ORDINARY < rows.extra.max() < _ORDINARY:
            return rows
    check_scale(largest_size(values, metric, name, columns), is_narrow(values), metric, name)
    return bind(flat, metric)


def is_narrow(values: Array) -> bool:
    return bool(values.dtype == place_of(values).xp.float32)


def largest_size(values: Array, metric: Metric, name: str, columns: Any) -> float:
    """The greatest magnitude among `values`, once each of them has been checked."""
    if metric.mixture:  # its encoding was the check
        return 0.0
    sizes = None if metric.name in _RESTRICTED else magnitudes(values)
    if sizes and sizes[1] < math.inf:
        return sizes[1]
    low, high = finite_range(values, name, columns)
    if metric.precomputed and low < 0:
        raise ValueError(
            f"Negative values in data passed as precomputed distances: {name} holds {low}. "
            "Pass distances, not similarities."
        )
    if metric.name == "haversine":
        _check_coordinates(place_of(values).xp.reshape(values, (-1, 2)), metric, name)
    return max(-low, high)


def magnitudes(values: Array) -> tuple[float, float] | None:
    """The least that is not 0, and the greatest, if a tier finds both in one pass. NaN counts as
    infinity."""
    find = not is_sparse(values) and getattr(tier_at(place_of(values)), "magnitudes", None)
    return find(values) if find else None


def check_scale(size: float, narrow: bool, metric: Metric, name: str) -> None:
    """Refuse values whose distances, or the squares on the way there, would overflow or vanish."""
    if size == 0 or metric.name in ("hamming", "haversine", "precomputed"):
        return
    weight = metric.columns if metric.weights is None else float(metric.weights.sum())
    reach = 2 * size * max(weight, 1) ** (1 if metric.name == "manhattan" else 0.5)
    limits = [("float64", 2 if metric.name in _SQUARING else 1, 1e-304, 1.7e308)]
    if narrow and metric.name != "cosine":
        limits.append(("float32", 2 if metric.name == "sqeuclidean" else 1, 1e-36, 3.4e38))
    for dtype, power, least, most in limits:
        if size < least ** (1 / power) or reach > most ** (1 / power):
            widen = " convert it to float64," if dtype == "float32" else ""
            raise ValueError(
                f"The largest value in {name} is {size:.3g}, and {dtype} cannot hold {metric.name} "
                f"distances at that scale. Rescale {name},{widen} or drop such rows."
            )


def _check_coordinates(values: Array, metric: Metric, name: str) -> None:
    xp = place_of(values).xp
    # float32 rounds pi upward, and its pi is a fair way to name the date line.
    half_turn = 180.0 if metric.degrees else float(np.float32(math.pi))
    for column, what, limit in ((0, "latitude", half_turn / 2), (1, "longitude", 2 * half_turn)):
        row = int(xp.argmax(xp.abs(values[:, column])))
        if abs(value := float(values[row, column])) > limit:
            units = (
                "metric='haversine_km' takes degrees"
                if metric.degrees
                else "metric='haversine' takes radians; for degrees use metric='haversine_km'"
            )
            raise ValueError(
                f"{name} has {what} {value:g} at row {row_number(row)}, column {column}, "
                "which is out of range "
                f"(at most {limit:.4g} either way). Latitude comes first, and {units}."
            )


def bind(values: Array, metric: Metric) -> Rows:
    """`prepare` without the checks, for values that covey computed."""
    xp = place_of(values).xp
    if metric.name == "cosine":
        plain = dataclasses.replace(metric, name="euclidean")
        origin = (
            values.zero_row() if isinstance(values, SparseMatrix) else xp.zeros_like(values[:1, :])
        )
        return Rows(values, metric, distances_to(Rows(values, plain), Rows(origin, plain)))
    if metric.name == "haversine":
        latitude = xp.astype(values[:, 0], xp.float64) * metric.radians_per_unit
        return Rows(values, metric, xp.abs(xp.cos(latitude)))
    return Rows(values, metric)


def distances_to(rows: Rows, points: Rows, labels: Array | None = None) -> Array:
    """The float64 distance from each row to the point that its label names, or to the only one."""
    place, xp = rows.place, rows.xp
    if to_labelled := getattr(tier := tier_for(rows), "to_labelled", None):
        return to_labelled(rows, points, labels)
    out = place.empty(len(rows), xp.float64)
    for block in blocks(
        len(rows), rows_within_budget(place, 24, 1 << (22 if place is HOST else 26))
    ):
        own = place.arange(block.start, block.stop)
        other = xp.zeros_like(own) if labels is None else xp.astype(labels[block], xp.int64)
        out[block] = tier.paired(rows, points, own, other)
    return out


def result_dtype(*sets: Rows) -> DType:
    """float32 if all the rows are, else float64."""
    xp = sets[0].xp
    if sets[0].metric.precomputed:
        return sets[0].values.dtype
    return xp.float32 if all(rows.values.dtype == xp.float32 for rows in sets) else xp.float64


def round_up(distances: Array, dtype: DType) -> Array:
    """float64 distances in `dtype`, never smaller: used as a radius, each includes its own pair."""
    xp = place_of(distances).xp
    if dtype == xp.float64:
        return distances
    rounded = xp.astype(distances, dtype)
    if xp is np:  # the next float above one that is not negative has the next bits
        rounded.view(np.int32)[...] += rounded < distances
        return rounded
    above = xp.nextafter(rounded, xp.full_like(rounded, xp.inf))
    return xp.where(xp.astype(rounded, xp.float64) < distances, above, rounded)
