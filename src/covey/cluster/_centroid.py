"""Centroid and median linkage, with no matrix.

A merged centroid can be nearer to a third than either part was, so merges cannot run in rounds:
each takes the closest pair there is. Every cluster notes its nearest when it is made. Of any two,
the later has then seen the earlier, so the closest pair is always noted. A note about a cluster
that has since merged is a lower bound, and is renewed when it comes up (Müllner 2011).
"""

import heapq
import math

import numpy as np

from covey._backend.arrays import HostArray, to_host
from covey._backend.progress import report
from covey.cluster._dendrogram import Merges
from covey.kernels import Rows, Screened, neighbors, tier_at


def merge_closest(centroids: Rows, sizes: HostArray, by_size: bool) -> Merges:
    """Changes `centroids`. Without `by_size`, a merge takes the midpoint. Heights are squared."""
    place, xp, n = centroids.place, centroids.xp, len(centroids)
    found = neighbors(centroids, Screened(centroids), 1, xp.float64, exclude_self=True)
    distances, others = (to_host(table[:, 0]).tolist() for table in found)
    # Notes are (distance, cluster, its nearest). A merged cluster gets a new number.
    notes = list(zip(distances, range(n), others, strict=True))
    heapq.heapify(notes)
    slot_of, cluster_in = dict(enumerate(range(n))), list(range(n))
    row_of, size_of = list(range(n)), sizes.tolist()
    merges: list[tuple[int, int, float]] = []
    everyone, zeros = place.arange(n), place.full(n, 0, xp.int64)

    def note(cluster: int) -> None:
        slot, count = slot_of[cluster], len(centroids)
        squares = tier_at(place).paired(
            centroids, centroids[slot : slot + 1], everyone[:count], zeros[:count]
        )
        squares[slot] = math.inf
        nearest = int(xp.argmin(squares))
        heapq.heappush(notes, (float(squares[nearest]), cluster, cluster_in[nearest]))

    while len(slot_of) > 1:
        distance, one, two = heapq.heappop(notes)
        if one not in slot_of:
            continue
        if two not in slot_of:
            note(one)
            continue
        report("Merging clusters", len(merges), n - 1)
        kept, gone = sorted((slot_of.pop(one), slot_of.pop(two)))
        values, (a, b) = centroids.values, (size_of[cluster_in[slot]] for slot in (kept, gone))
        values[kept, :] += (values[gone, :] - values[kept, :]) * (b / (a + b) if by_size else 0.5)
        values[gone, :] = math.inf
        merges.append((row_of[one], row_of[two], distance))
        merged = cluster_in[kept] = len(row_of)
        slot_of[merged] = kept
        row_of.append(row_of[one])
        size_of.append(a + b)
        if 8 * len(slot_of) < 7 * len(centroids):  # drop the empty slots
            cluster_in = sorted(slot_of, key=slot_of.__getitem__)
            centroids = centroids[np.array([slot_of[cluster] for cluster in cluster_in])]
            slot_of = {cluster: slot for slot, cluster in enumerate(cluster_in)}
        if len(slot_of) > 1:
            note(merged)
    first, second, heights = zip(*merges, strict=True)
    return Merges(np.array(first), np.array(second), np.array(heights))
