"""Nearest neighbours where many points tie, or all but tie, for the last place.

No short list can be proven then. But its last distance is a radius that holds the answer, so a
second pass of the same screen lists all that may lie within it.
"""

import numpy as np

from covey._backend.arrays import HOST, HostArray, blocks
from covey._backend.memory import rows_within_budget
from covey._backend.threads import thread_count
from covey.kernels._encoding import Encoding
from covey.kernels._radius import BYTES_PER_PAIR, in_order
from covey.kernels._rows import Rows

_LEAST_COLUMNS = 48  # with fewer, listing a pair takes as long as measuring it in a tile
_TOGETHER = 64  # queries that share a radius
_MOST_SHARE = 1 / 12  # of the points: measuring more one by one is no quicker than a finer screen


def suits(points: Rows) -> bool:
    return points.place is HOST and points.columns >= _LEAST_COLUMNS


def settle(
    queries: Rows, points: Encoding, found: HostArray, ids: HostArray, proven: HostArray
) -> None:
    """Replace the answers that are not `proven`, in place, for all but crowded queries."""
    (pending,), k = np.nonzero(~proven), found.shape[1]
    pending = pending[np.argsort(found[pending, -1])]
    most_pairs = points.spans[0].stop + 2 * _MOST_SHARE * len(points)
    size = rows_within_budget(HOST, int(BYTES_PER_PAIR * most_pairs * thread_count()), _TOGETHER)
    if not points.keep and len(pending) > 2 * size:  # each block would encode the points again
        return
    for block in blocks(len(pending), size):
        numbers = pending[block]
        some, radii = queries[numbers], found[numbers, -1]
        first, second = _candidates(some, points, float(radii[-1]))
        if not len(first):
            return  # the later radii are wider still
        distances = points.tier.paired(some, points.rows, first, second)
        kept = distances <= radii[first]
        pairs = first[kept], second[kept], distances[kept]
        near = in_order(pairs, (len(some), len(points)), np.float64, by_distance=True)
        (settled,), starts = np.nonzero(near.counts >= k), near.counts.cumsum() - near.counts
        best, numbers = starts[settled, None] + np.arange(k), numbers[settled]
        found[numbers], ids[numbers] = near.distances[best], near.indices[best]
        proven[numbers] = True


def _candidates(queries: Rows, points: Encoding, radius: float) -> tuple[HostArray, HostArray]:
    """The pairs that may be within `radius`. A query with too many has none."""
    encoded, counts = points.tier.encode(points.screen, queries), np.zeros(len(queries), np.int64)
    parts = []
    for span in points.spans:
        first, second = points.may_be_within(encoded, points[span], radius)
        counts += np.bincount(first, minlength=len(queries))
        roomy = counts <= _MOST_SHARE * len(points)
        parts.append(np.stack([first, second + span.start])[:, roomy[first]])
        if not roomy.any():
            break
    pairs = np.concatenate(parts, axis=1)
    first, second = pairs[:, roomy[pairs[0]]]
    return first, second
