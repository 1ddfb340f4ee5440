"""Each group's total distance to each row, from the group's mean and scatter.

Squared distances obey ``Σ|x - y|² = n|x - m|² - 2(x - m)·Σ(y - m) + Σ|y - m|²`` for any m, and the
cosine distance is half the squared one between unit rows. With m at the mean nothing cancels, and
the time is linear in the rows.
"""

import dataclasses
import functools
from collections.abc import Iterator

from covey._backend.arrays import HOST, Array, blocks
from covey._backend.memory import budget
from covey._backend.threads import serial_blas
from covey.kernels._means import group_sums, refined
from covey.kernels._metric import PARALLEL
from covey.kernels._pairwise import distance_matrix
from covey.kernels._prepare import distances_to
from covey.kernels._rows import Rows

_ROWS_PER_GROUP = 4  # with fewer, the pairs are no more work
_HOST_CELLS, _DEVICE_CELLS, _FEWEST_ROWS = 1 << 19, 1 << 25, 64


def scatter_suits(rows: Rows, groups: int) -> bool:
    return rows.metric.name in ("sqeuclidean", "cosine") and _ROWS_PER_GROUP * groups <= len(rows)


def sums_by_scatter(rows: Rows, labels: Array, groups: int) -> Iterator[tuple[slice, Array]]:
    """As `Swaps.group_distance_sums`, to the accuracy of `pairwise_distances`."""
    place, xp, cosine = rows.place, rows.xp, rows.metric.name == "cosine"
    metric, width = dataclasses.replace(rows.metric, name="sqeuclidean"), rows.columns + 4 * groups
    # The budget has no say in the spans, as they fix the order of sums.
    most = (_HOST_CELLS if place is HOST else _DEVICE_CELLS) // width
    spans = list(blocks(len(rows), max(most, _FEWEST_ROWS)))

    @functools.lru_cache(None if 16 * len(rows) * rows.columns <= budget(place) else 1)
    def embedded(number: int) -> tuple[Rows, Array | None]:
        """A zero row has no direction, and so no weight."""
        values, factors = rows[spans[number]].embedding()
        if factors is None:
            return Rows(values, metric), None
        return Rows(values * factors[:, None], metric), xp.astype(factors > 0, xp.float64)

    def sums_about(origins: Array) -> Array:
        parts = ((*embedded(i), labels[span]) for i, span in enumerate(spans))
        return sum(group_sums(some, own, weights, origins) for some, weights, own in parts)

    def added(values: Array, own: Array, weights: Array | None) -> Array:
        zeros = place.full((groups, 1), 0.0, xp.float64)
        return group_sums(Rows(values[:, None], metric), own, weights, zeros)[:, :1]

    means = place.full((groups, rows.columns), 0.0, xp.float64)
    for _ in range(2):
        means = refined(means, sums_about(means))
    centers, sums, scatter = Rows(means, metric), sums_about(means), 0.0
    for number, span in enumerate(spans):
        some, weights = embedded(number)
        scatter += added(distances_to(some, centers, labels[span]), labels[span], weights)
    sizes, rest = sums[:, -1:], sums[:, :-1]  # what the means were rounded by
    rest = rest if metric.weights is None else rest * place.put(metric.weights)
    zero_rows = added(xp.astype(rows.extra == 0, xp.float64), labels, None) if cosine else 0

    for number, span in enumerate(spans):
        some, weights = embedded(number)
        totals = sizes * distance_matrix(centers, some, xp.float64, rough=True) + scatter
        if weights is None:
            with serial_blas():
                leaning = rest @ xp.astype(some.values, xp.float64, copy=False).T
            yield span, xp.clip(totals - 2 * (leaning - xp.vecdot(rest, means)[:, None]), min=0.0)
            continue
        # Unit rows are rounded by as much as their means are, so the middle term would not help.
        parallel = totals <= 2 * float(rows.metric.parameters[PARALLEL]) * sizes
        yield span, xp.where(weights > 0, xp.where(parallel, 0.0, totals / 2) + zero_rows, sizes)
