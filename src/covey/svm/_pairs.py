"""A machine for each pair of classes."""

import numpy as np

from covey._backend.arrays import HOST, HostArray, blocks
from covey._backend.memory import budget
from covey._backend.operations import owners
from covey._backend.threads import parallel_map, thread_count
from covey.kernels import Rows
from covey.svm._decomposition import Machines, solve, solve_together
from covey.svm._similarity import Similarity

_SHARED_BYTES, _FEW_ROWS = 1 << 26, 512  # for one matrix of all rows; and in a pair that uses it
_LEAST_AT_ONCE, _ROWS_AT_ONCE = 1 << 11, 1 << 13  # of all the pairs in one call
_SOME_BATCHES = 8  # whatever the threads, so that those change no result


def separate_pairs(
    points: Rows,
    members: list[HostArray],
    costs: HostArray,
    similarity: Similarity,
    tol: float,
    most: int,
) -> Machines:
    """In the order of `np.triu_indices`. The duals have a line for each other class, and a column
    for each row."""
    sizes, (first, second) = np.array([*map(len, members)]), np.triu_indices(len(members), 1)
    # A class with no weight never wins.
    intercepts = np.sign(sizes[first]) - np.sign(sizes[second]) + 0.0
    (live,), count = np.nonzero(sizes[first] * sizes[second]), len(first)
    out = Machines(
        np.zeros((len(members) - 1, len(points))),
        intercepts,
        np.zeros(count),
        np.zeros(count, np.int64),
        np.ones(count, bool),
    )
    order, offsets, longest = np.concatenate(members), np.cumsum(sizes) - sizes, 2 * sizes.max()
    fits = 8 * len(order) ** 2 <= min(_SHARED_BYTES, budget(HOST) // 2)
    shared = len(live) > 1 and longest <= _FEW_ROWS and fits
    gram = similarity.among(points[order]) if shared else None

    def separate(pairs: HostArray) -> None:
        classes = np.column_stack([first[pairs], second[pairs]]).ravel()
        starts = np.append(0, np.cumsum(sizes[classes]))
        side = owners(starts)  # of each row: its pair's number twice, plus 1 in the second class
        places = np.arange(len(side)) + (offsets[classes] - starts[:-1])[side]
        rows, signs, starts = order[places], 1.0 - 2 * (side & 1), starts[::2].copy()
        lines, left = classes[side ^ 1] - (signs > 0), np.ones(len(pairs), bool)

        def note(found: Machines, which: HostArray, own: slice) -> None:
            out.duals[lines[own], rows[own]] = found.duals
            for whole, part in zip(out[1:], found[1:], strict=True):
                whole[which] = part

        if gram is not None and len(pairs) > 1:
            found, left = solve_together(gram, (places, starts), signs, costs[rows], tol, most)
            note(found, pairs, slice(None))
        for at in np.flatnonzero(left):
            own = slice(starts[at], starts[at + 1])
            problem = points[rows[own]], signs[own], costs[rows[own]]
            note(solve(*problem, similarity, tol, most), pairs[at : at + 1], own)

    # Several batches, since one pair may need a hundred times the steps of another.
    at_once = min(_ROWS_AT_ONCE, max(len(live) * longest // _SOME_BATCHES, _LEAST_AT_ONCE))
    batches = [live[part] for part in blocks(len(live), at_once // longest if shared else 1)]
    side_by_side = points.place is HOST and len(batches) >= (2 if shared else 2 * thread_count())
    side_by_side &= shared or len(points) >= 64 * len(members)  # smaller ones are mostly Python
    parallel_map(separate, batches, thread_count() if side_by_side else 1)
    return out
