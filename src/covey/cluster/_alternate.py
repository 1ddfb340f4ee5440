"""k-medoids in the manner of k-means: assign the rows, then take the best medoid in each cluster.

Maranzana (1964); Park and Jun (2009). A pass costs the squares of the cluster sizes rather than the
square of their sum. A medoid never leaves its cluster, so results are often worse than PAM's.
"""

import numpy as np

from covey._backend.arrays import HostArray, to_host
from covey._backend.labels import members_by_label
from covey._backend.progress import report
from covey.kernels import TIE, Assigner, Rows, Swaps, distances_to, first_best


def alternate(rows: Rows, medoids: HostArray, max_iter: int) -> tuple[HostArray, int, bool]:
    """Returns the medoids, the passes made, and whether they stopped changing."""
    assigner, points, medoids = Assigner(rows), rows.as_points(), medoids.copy()
    earlier = np.full(len(rows), -1)
    for done in range(max_iter):
        before, nearest = medoids.copy(), assigner.labels(points[medoids])
        labels = to_host(nearest).copy()
        labels[medoids] = np.arange(len(medoids))
        moved = labels != earlier
        changed = np.setdiff1d(np.union1d(labels[moved], earlier[moved]), [-1])
        clusters = members_by_label(labels)
        for position, label in enumerate(changed):
            report(f"Updating medoids, pass {done + 1}", position, len(changed))
            medoids[label] = _best_medoid(rows, clusters[label], medoids[label])

        # A medoid that copies an earlier one serves no row: move it to the worst-served row.
        if len(idle := np.setdiff1d(np.arange(len(medoids)), to_host(nearest))):
            distances = to_host(distances_to(rows, points[before], nearest)).copy()
            distances[medoids] = 0
            if distances.max() > 0:
                medoids[idle[0]] = distances.argmax()
        if np.array_equal(medoids, before):
            return medoids, done + 1, True
        earlier = labels
    return medoids, max_iter, False


def _best_medoid(rows: Rows, members: HostArray, current: int) -> int:
    sums = Swaps(rows.subset(members)).distance_sums()
    if sums[members.searchsorted(current)] <= sums.min() * (1 + TIE):
        return current
    return int(members[first_best(-sums, sums.min())])
