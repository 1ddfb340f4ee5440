"""The mean of each group of rows."""

from covey._backend.arrays import Array, place_of
from covey.kernels._prepare import distances_to
from covey.kernels._rows import Rows
from covey.kernels._tiers import tier_at


def group_means(
    values: Array, labels: Array, weights: Array | None, previous: Array, wanted: Array
) -> tuple[Array, Array]:
    """The float64 weighted mean and total weight of each group that is `wanted`.

    Other groups, and empty ones, keep their `previous` mean and report no weight.
    """
    # Rows are summed as offsets from the previous mean, so that a large common offset costs no
    # digits. Cut to 24 bits (Veltkamp's split), it also leaves sums of whole numbers exact.
    stretched = previous * (2.0**29 + 1)
    origins = stretched - (stretched - previous)
    sums, totals, divisor = _offset_sums(values, labels, weights, origins, wanted)
    means = (origins * divisor + sums) / divisor
    return place_of(values).xp.where(totals[:, None] > 0, means, previous), totals


def refined_means(values: Array, labels: Array, weights: Array | None, means: Array) -> Array:
    """`means` with their last rounding error removed: a group of equal rows gets that very row."""
    xp = place_of(values).xp
    everyone = xp.ones_like(means[:, 0], dtype=xp.bool)
    sums, _, divisor = _offset_sums(values, labels, weights, means, everyone)
    return means + sums / divisor


def _offset_sums(
    values: Array, labels: Array, weights: Array | None, origins: Array, wanted: Array
) -> tuple[Array, Array, Array]:
    place = place_of(values)
    sums = tier_at(place).group_sums(values, labels, weights, origins, wanted)
    totals = place.xp.where(wanted, sums[:, -1], 0.0)
    return sums[:, :-1], totals, place.xp.where(totals > 0, totals, 1.0)[:, None]


def mean_and_scatter(rows: Rows, weights: Array | None = None) -> tuple[Array, float, float]:
    """The weighted mean, as one row; the sum of squared distances to it; and the weight."""
    place, xp = rows.place, rows.xp
    labels, origin = place.full(len(rows), 0, xp.int32), xp.astype(rows.values[:1, :], xp.float64)
    mean, total = group_means(rows.values, labels, weights, origin, place.full(1, True, xp.bool))
    plain = rows.squared()
    squares = distances_to(plain, Rows(mean, plain.metric))
    return mean, float(xp.sum(squares if weights is None else squares * weights)), float(total[0])


def shared_sums(values: Array, shares: Array, origin: Array) -> Array:
    """``shares @ (values - origin)`` in float64, where each row has a share in every group."""
    return tier_at(place_of(values)).shared_sums(values, shares, origin)
