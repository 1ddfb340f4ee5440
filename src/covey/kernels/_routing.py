"""Sending rows down a tree."""

from typing import NamedTuple

from covey._backend.arrays import Array, HostArray, place_of
from covey.kernels._tiers import tier_at


class Tests(NamedTuple):
    """Each node's primary test, then its surrogates. The first that can read a row decides."""

    starts: Array  # where each node's tests begin
    columns: Array
    thresholds: Array  # a lower value takes branch 0. NaN for a test on categories
    reverse: Array  # ... or branch 1, if this is set
    level_starts: Array  # where each test's categories begin
    levels: Array  # ascending. A test cannot read a category that it does not list
    branches: Array


class Router(NamedTuple):
    """A row stops at a node with no tests, or at one whose number is past these arrays."""

    first_child: Array  # branch b leads to node ``first_child + b``
    fallback: Array  # the node for a row that no test can read
    tests: Tests


def descend(
    values: Array, router: Router, rows: Array | None = None, nodes: HostArray | None = None
) -> Array:
    """The node at which each row stops: all rows from node 0, or `rows` from `nodes`."""
    place = place_of(values)
    tests = Tests(*map(place.put, router.tests))
    there = Router(place.put(router.first_child), place.put(router.fallback), tests)
    start = place.full(values.shape[0], 0, place.xp.int64) if nodes is None else place.put(nodes)
    return tier_at(place).descend(values, there, rows, start)
