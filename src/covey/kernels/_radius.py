"""All points within a radius of each query: a screen lists the pairs it cannot exclude, and
float64 differences decide them."""

from typing import NamedTuple

from covey._backend.arrays import Array, DType, blocks, count_labels
from covey._backend.memory import check_result_fits, rows_within_budget
from covey._backend.threads import parallel_map
from covey.kernels._encoding import Screened
from covey.kernels._prepare import round_up
from covey.kernels._rows import Rows

_BYTES_PER_PAIR = 64


class Neighborhoods(NamedTuple):
    """The neighbours of all queries, end to end."""

    counts: Array
    indices: Array
    distances: Array


def within_radius(
    queries: Rows,
    points: Screened,
    radius: float,
    dtype: DType,
    *,
    exclude_self: bool = False,
    by_distance: bool = False,
) -> Neighborhoods:
    """The points at most `radius` from each query, by index or `by_distance` and then index."""
    place, xp, tier = queries.place, queries.xp, points.tier
    work = len(queries) * len(points.rows) * points.rows.columns
    screen = points.screen_resolving(radius, work)
    encoding = points.encoding(screen)
    encoding.fill()
    sizes: list[int] = []

    def search(block: slice) -> Neighborhoods:
        encoded, found = tier.encode(screen, queries[block]), []
        for span in encoding.spans:
            some = encoding[span]
            limit = screen.bounds(encoded, some.error).ceiling(radius)
            first, second = tier.within(screen, encoded, some, limit)
            distances = tier.paired(encoded.rows, some.rows, first, second)
            second = second + span.start
            keep = distances <= radius
            if exclude_self:
                keep &= first + block.start != second
            found.append((first[keep], second[keep], distances[keep]))
        first, second, distances = (xp.concat(parts) for parts in zip(*found, strict=True))

        sizes.append(first.shape[0])
        what = f"Joining the {sum(sizes):,} neighbours found so far"
        check_result_fits(place, 24 * sum(sizes), what, "Use a smaller radius or fewer queries.")
        if by_distance:
            order = xp.argsort(distances, stable=True)
            order = xp.take(order, xp.argsort(xp.take(first, order), stable=True))
        else:
            order = xp.argsort(first, stable=True)
        counts = count_labels(first, len(encoded.rows))
        return Neighborhoods(
            counts, xp.take(second, order), round_up(xp.take(distances, order), dtype)
        )

    workers = tier.workers(work / 8)
    row_bytes = workers * _BYTES_PER_PAIR * encoding.spans[0].stop
    size = rows_within_budget(
        place, row_bytes, min(tier.BLOCK_QUERIES, -(-len(queries) // workers))
    )
    parts = parallel_map(search, blocks(len(queries), size), workers)
    return Neighborhoods(*(xp.concat(field) for field in zip(*parts, strict=True)))
