"""The mean of each group of rows."""

from covey._backend.arrays import Array, namespace, place_of
from covey.kernels._prepare import distances_to
from covey.kernels._rows import Rows
from covey.kernels._tiers import tier_at, tier_for

# Sums that follow the moved rows are made afresh when over one row in this many moves, or a group
# shrinks by this factor: what is left of it might then be no more than the rounding of what went.
FEW_MOVES, SHRINKAGE = 8, 16
# Among so many cells, a tier adds the moved rows in their order; and among so many, all rows.
MOVED_CELLS, FRESH_CELLS = 1 << 22, 1 << 20
SPLITTER = 2.0**29 + 1


def origins_near(points: Array) -> Array:
    """Rows are summed as offsets from a nearby origin, so that a large common offset costs no
    digits. Cut to 24 bits (Veltkamp's split), an origin also leaves sums of whole numbers exact."""
    stretched = points * SPLITTER
    return stretched - (stretched - points)


def group_sums(
    rows: Rows, labels: Array, weights: Array | None, origins: Array, earlier: Array = None
) -> Array:
    """See `Tier.group_sums`. The sums of several blocks of rows add up."""
    return tier_for(rows).group_sums(rows.values, labels, weights, origins, earlier)


def sums_and_moves(
    rows: Rows, labels: Array, weights: Array | None, origins: Array, earlier: Array, afresh: bool
) -> tuple[Array, int]:
    """`group_sums`, whole if `afresh`; and how many labels differ from any `earlier` ones."""
    if not afresh and (fused := getattr(tier_for(rows), "sums_of_moves", None)):
        return fused(rows.values, labels, weights, origins, earlier)
    sums = group_sums(rows, labels, weights, origins, None if afresh else earlier)
    return sums, len(rows) if earlier is None else int(rows.xp.count_nonzero(labels != earlier))


def means_from(sums: Array, origins: Array, previous: Array) -> tuple[Array, float]:
    """See `Tier.means`."""
    return tier_at(place_of(sums)).means(sums, origins, previous)


def refined(means: Array, sums: Array) -> Array:
    """`means` without their last rounding error, given the sums about themselves: a group of equal
    rows gets that very row."""
    totals = sums[:, -1:]
    return means + sums[:, :-1] / namespace(sums).where(totals > 0, totals, 1.0)


def group_means(rows: Rows, labels: Array, groups: int) -> Array:
    """In float64. An empty group's is 0."""
    means = rows.place.full((groups, rows.columns), 0.0, rows.xp.float64)
    for _ in range(2):
        means = refined(means, group_sums(rows, labels, None, means))
    return means


def mean_and_scatter(rows: Rows, weights: Array | None = None) -> tuple[Array, float, float]:
    """The weighted mean, as one row; the sum of squared distances to it; and the weight."""
    xp, first, plain = rows.xp, rows[:1].float64(), rows.squared()
    origin = origins_near(first)
    sums = group_sums(plain, rows.place.full(len(rows), 0, xp.int32), weights, origin)
    mean, _ = means_from(sums, origin, first)
    squares = distances_to(plain, Rows(mean, plain.metric))
    return (
        mean,
        float(xp.sum(squares if weights is None else squares * weights)),
        float(sums[0, -1]),
    )


def shared_sums(values: Array, shares: Array, origin: Array) -> Array:
    """``shares @ (values - origin)`` in float64, where each row has a share in every group."""
    return tier_at(place_of(values)).shared_sums(values, shares, origin)
