"""Many sources' shortest paths in the array API. A *cell* is one node as seen from one source."""

import itertools

from covey._backend.arrays import Array, place_of, to_host
from covey._backend.memory import rows_within_budget
from covey._backend.operations import count_labels, group_minima, lookup, set_rows
from covey.kernels._paths import Arcs, Wanted


def sources_at_once(arcs: Arcs, wanted: Wanted) -> int:
    place, size = place_of(arcs.heads), arcs.nodes + arcs.heads.shape[0]
    return rows_within_budget(
        place, 128 * size, max(1, (1 << (25 if place.is_cuda else 18)) // size)
    )


def _leaving(arcs: Arcs, cells: Array) -> tuple[Array, Array, Array]:
    """Every arc out of these cells: its tail's cell, its number, and its head's cell."""
    place, nodes = place_of(cells), cells % arcs.nodes
    xp, firsts = place.xp, lookup(arcs.starts, nodes)
    ends = xp.cumulative_sum(lookup(arcs.starts, nodes + 1) - firsts, include_initial=True)
    slots = place.arange(int(ends[-1]))
    owners = xp.searchsorted(ends, slots, side="right") - 1
    numbers = slots + lookup(firsts - ends[:-1], owners)
    heads = lookup(cells - nodes, owners) + xp.astype(lookup(arcs.heads, numbers), xp.int64)
    return lookup(cells, owners), numbers, heads


def _onward(arcs: Arcs, distances: Array, numbers: Array, strictly: bool) -> Array:
    xp = place_of(distances).xp
    reached = distances + (1.0 if arcs.lengths is None else lookup(arcs.lengths, numbers))
    return xp.maximum(reached, distances * (1 + 2.0**-52)) if strictly else reached


def traverse(arcs: Arcs, sources: Array, wanted: Wanted) -> Array:
    place, shape = place_of(sources), (sources.shape[0], arcs.nodes)
    xp, count, flows = place.xp, shape[0] * shape[1], wanted >= Wanted.NODE_FLOW
    frontier = origins = sources + arcs.nodes * place.arange(shape[0])
    distances = place.full(count, xp.inf, xp.float64)
    set_rows(distances, origins, place.full(shape[0], 0.0, xp.float64))
    while frontier.shape[0]:  # Bellman and Ford, from the cells that have just come nearer
        tails, numbers, heads = _leaving(arcs, frontier)
        offers = group_minima(heads, _onward(arcs, lookup(distances, tails), numbers, flows), count)
        (frontier,) = xp.nonzero(offers < distances)
        distances = xp.minimum(distances, offers)
    if flows:
        return _flows(arcs, distances, wanted)
    if wanted == Wanted.DISTANCES:
        return xp.reshape(distances, shape)
    set_rows(distances, origins, place.full(shape[0], xp.inf, xp.float64))
    reached = distances < xp.inf
    inverses = xp.where(distances > 0, 1 / xp.where(distances > 0, distances, 1.0), xp.inf)
    terms = xp.astype(reached, xp.float64), xp.where(reached, distances, 0.0), inverses
    return xp.stack([xp.sum(xp.reshape(term, shape), axis=0) for term in terms])


def _flows(arcs: Arcs, distances: Array, wanted: Wanted) -> Array:
    place, count = place_of(distances), distances.shape[0]
    xp = place.xp
    tails, numbers, heads = _leaving(arcs, xp.nonzero(distances < xp.inf)[0])
    near, far = lookup(distances, tails), lookup(distances, heads)
    tight = (near < far) & (_onward(arcs, near, numbers, True) <= far * (1 + arcs.tie))
    tails, numbers, heads = tails[tight], numbers[tight], heads[tight]

    # A cell's round is the most arcs on a shortest path to it, so all that lead to it come earlier.
    rounds = distances if arcs.lengths is None else xp.zeros_like(distances)
    while arcs.lengths is not None:
        later = xp.maximum(rounds, -group_minima(heads, -1 - lookup(rounds, tails), count))
        if xp.all(later == rounds):
            break
        rounds = later
    own = xp.astype(lookup(rounds, heads), xp.int64)
    order = xp.argsort(own, stable=True)
    tails, numbers, heads = (lookup(values, order) for values in (tails, numbers, heads))
    ends = to_host(count_labels(own, int(xp.max(own)) + 1 if own.shape[0] else 1)).cumsum().tolist()
    turns = list(itertools.starmap(slice, itertools.pairwise(ends)))

    # Counts of paths are kept as logarithms: on a grid they outgrow any float.
    logs, through = xp.zeros_like(distances), xp.zeros_like(distances)
    for turn in turns:
        offers = lookup(logs, tails[turn])
        most = -group_minima(heads[turn], -offers, count)
        sums = count_labels(heads[turn], count, xp.exp(offers - lookup(most, heads[turn])))
        logs = xp.where(sums > 0, most + xp.log(xp.where(sums > 0, sums, 1.0)), logs)
    flows = xp.exp(lookup(logs, tails) - lookup(logs, heads))
    for turn in reversed(turns):
        flows[turn] *= 1 + lookup(through, heads[turn])
        through += count_labels(tails[turn], count, flows[turn])
    if wanted == Wanted.ARC_FLOW:
        return count_labels(numbers, arcs.heads.shape[0], flows)[None, :]
    through = xp.reshape(xp.where(distances > 0, through, 0.0), (-1, arcs.nodes))
    return xp.sum(through, axis=0, keepdims=True)
