"""Questions about one set of rows that need no list of its neighbours: who has enough company, what
chains of close rows join, and the shortest tree that joins them all."""

import functools
import math
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, place_of, to_host
from covey._backend.memory import budget
from covey._backend.operations import group_minima, lookup, sample_median, set_rows
from covey._backend.progress import report
from covey.kernels._edges import Edges, edges_if_few
from covey.kernels._encoding import Screened
from covey.kernels._knn import neighbors
from covey.kernels._pairwise import distance_matrix
from covey.kernels._prepare import symmetric
from covey.kernels._rows import Rows
from covey.kernels._screens import exact_screen, unrooted_screen
from covey.kernels._tiers import tier_at
from covey.kernels._tree import FEW_AXES, Tree, axes_of
from covey.kernels._trial import telling_columns

_SCOUT_STRIDE, _FEW_MEMBERS, _NEAR_COPIES = 64, 8, 24
_FEWEST_MEMBERS, _MOST_MEMBERS = 256, 0.75  # rows, and a share of all, to repay a copy
_PROBES, _SAMPLED_POINTS, _POINTS_PER_DOUBT = 16, 4096, 48


def connected_components(count: int, first: Array, second: Array) -> Array:
    """For each of `count` nodes, the lowest node that the int64 edges connect it to."""
    return tier_at(place_of(first)).components(count, first, second)


def _spacing(rows: Rows, near_copies: int = 0) -> float:
    """A typical row's distance to its nearest, past so many `near_copies`; or if that is a copy, to
    one of a few others."""
    sample, rank = rows[0 : len(rows) : max(1, len(rows) // 16)], 2 + near_copies
    distances, _ = neighbors(sample, Screened(rows.as_points()), rank, rows.xp.float64, once=True)
    gaps = to_host(distances)[:, -1]
    if not gaps.any():
        gaps = np.sort(to_host(distance_matrix(sample, sample, rows.xp.float64)), axis=None)
        gaps = gaps[gaps > 0][:1]
    return float(sample_median(gaps[gaps > 0])) if gaps.any() else 0.0


def scans(rows: Rows) -> bool:
    """Whether a search for each row's nearest other had better meet all the rows than walk a tree.
    On a GPU a pass with no branches is several times as quick, which boxes of many axes do not
    make up for."""
    most = getattr(tier_at(rows.place), "MOST_SCANNED", 0)
    few_axes = 0 < axes_of(rows) <= FEW_AXES
    return len(rows) <= most and not (few_axes or rows.metric.precomputed)


class WardScan:
    """Nearest centroids under Ward's metric, for rows that `scans` favours."""

    def __init__(self, centroids: Rows) -> None:
        """Later centroids lie among these, and so the same screen serves."""
        self._screen = Screened(centroids).screen_resolving(_spacing(centroids), math.inf)

    def __call__(self, weighted: Rows, own: Array) -> tuple[Array, Array]:
        """The distance from each of the `own` rows to its nearest other, and which that is."""
        place, int32 = weighted.place, weighted.xp.int32
        screen = exact_screen(weighted.metric) if self._screen.exact else self._screen
        tier: Any = tier_at(place)
        tags = (
            weighted.xp.astype(own, int32),
            weighted.xp.astype(place.arange(len(weighted)), int32),
        )
        return tier.nearest_other(screen, weighted[own], tier.encode(screen, weighted), *tags)


class Proximity:
    """Arguments and results are in the rows' own order."""

    def __init__(self, rows: Rows, by_radius: bool = True) -> None:
        """Without `by_radius`, only `separations` and `spanning_tree` will be asked for."""
        self._scans = not by_radius and scans(rows)
        columns = telling_columns(rows) if tier_at(rows.place).PRUNES else None
        self._tree = Tree(symmetric(rows), not self._scans, columns=columns)
        self._screened = Screened(rows)
        self._edges = dict[float, Edges]()  # for the last radius that `crowded` listed them at
        self._accompanied = dict[float, Array]()  # likewise, the positions that have a neighbour
        self._place, self._xp = rows.place, rows.xp
        cheap_tiles = 0 < self._tree.axes <= FEW_AXES
        cheap_tiles &= rows.metric.name != "haversine" or rows.place is not HOST
        self._screens_pay = self._tree.tier.SCREENS_WALKS and not cheap_tiles

    def _tuned_to(self, radius: float) -> Tree:
        """With the coarsest screen that leaves few pairs open: one that resolves the radius, or
        else the gaps between neighbours, since hardly a pair is any closer than those."""
        tree = self._tree
        if self._screens_pay and len(tree) > 1:
            work = len(tree) ** 2 * tree.rows.columns
            # Tensor cores are so quick that a GPU gains even if it must measure more pairs.
            radius *= 1 if self._place is HOST else 4
            screen = self._screened.screen_resolving(radius, work)
            if screen is not self._screened.screens(work)[0]:
                screen = self._screened.screen_resolving(max(radius, self._spacing), work)
            if not (screen.exact and tree.screen.exact):  # that would only be encoded again
                tree.screen = unrooted_screen(screen.metric) if screen.exact else screen
        return tree

    @functools.cached_property
    def _spacing(self) -> float:
        rows = self._tree.rows
        if self._place is not HOST:
            return _spacing(rows)
        # A few pairs a row cost little to measure. With no boxes, so does a small share of all.
        rows = rows if self._tree.axes else rows[:: max(1, len(rows) // (128 * _NEAR_COPIES))]
        return _spacing(rows, min(len(rows) // 128, _NEAR_COPIES))

    def _sorted(self, values: Array) -> Array:
        return lookup(values, self._tree.ids)

    def _unsorted(self, values: Array) -> Array:
        return lookup(values, self._tree.positions)

    def crowded(self, radius: float, enough: float, weights: Array | None = None) -> Array:
        """Whether the rows within `radius` of each row, itself included, weigh `enough`."""
        tree, weights = self._tuned_to(radius), None if weights is None else self._sorted(weights)
        # Weights are left to the walk, as the order of their sum must not go by the budget.
        unguided = self._place is HOST and not (tree.axes or tree.screen.exact) and weights is None
        edges = edges_if_few(self._screened, tree.screen, radius, enough) if unguided else None
        self._edges = {radius: edges} if edges else {}
        if edges:
            return edges.counts() >= enough
        totals = tree.tier.walk_count(tree, tree.own(), radius, enough, weights)
        counts_itself = weights is None and enough > 1 and not tree.rows.metric.precomputed
        self._accompanied = {radius: totals > 1} if counts_itself else {}
        return self._unsorted(totals >= enough)

    def chains(self, radius: float, members: Array) -> Array:
        """For each member, the first row among those that steps of at most `radius`, from member to
        member, lead to. Other rows get themselves."""
        if edges := self._edges.get(radius):
            return edges.chains(members)
        xp, tree = self._xp, self._tuned_to(radius)
        if self._has_many_outsiders(members):
            return self._chains_among(radius, members.nonzero()[0])
        roots = tree.tier.walk_link(tree, radius, self._sorted(members))
        firsts = group_minima(roots, xp.astype(tree.ids, xp.float64), len(tree))
        return self._unsorted(xp.astype(lookup(firsts, roots), xp.int64))

    def _has_many_outsiders(self, members: Array) -> bool:
        """With no boxes, a walk scores the rows that lie between the members as well."""
        rows = self._screened.rows
        if self._place is not HOST or self._tree.axes or rows.metric.precomputed:
            return False
        few = _FEWEST_MEMBERS <= np.count_nonzero(members) <= _MOST_MEMBERS * len(rows)
        return bool(few) and 4 * rows.values.nbytes <= budget(HOST)

    def _chains_among(self, radius: float, numbers: HostArray) -> HostArray:
        tree, firsts = Tree(self._screened.rows[numbers], boxes=False), np.arange(len(self._tree))
        tree.screen = self._tree.screen
        firsts[numbers] = numbers[tree.tier.walk_link(tree, radius, np.ones(len(tree), bool))]
        return firsts

    def nearest_member(self, radius: float, members: Array) -> Array:
        """Each row's nearest member within `radius`, or -1. A member gets itself."""
        if edges := self._edges.get(radius):
            return edges.nearest_member(members)
        xp, tree = self._xp, self._tuned_to(radius)
        wide = self._place is HOST and not (tree.fine or tree.rows.metric.precomputed)
        if wide and 0 < _FEW_MEMBERS * int(xp.count_nonzero(members)) <= len(tree):
            return self._nearest_of_few(radius, members)
        labels = xp.astype(self._sorted(members), xp.int64)
        asking = labels == 0
        found = xp.where(asking, -1, tree.ids)
        if (accompanied := self._accompanied.get(radius)) is not None:
            asking &= accompanied
        (others,) = xp.nonzero(asking)
        if others.shape[0]:
            queries = tree.own(others)._replace(labels=xp.zeros_like(others))
            caps = self._place.full(1, radius, xp.float64)
            set_rows(found, others, tree.tier.walk_nearest(tree, queries, 1, caps, labels)[1][:, 0])
        return self._unsorted(found)

    def _nearest_of_few(self, radius: float, members: HostArray) -> HostArray:
        """A walk would scan every large leaf that holds a member, which is nearly all."""
        rows, (numbers,) = self._screened.rows, members.nonzero()
        distances, nearest = neighbors(rows, Screened(rows[numbers]), 1, np.float64)
        found = np.where(distances[:, 0] <= radius, numbers[nearest[:, 0]], -1)
        found[numbers] = numbers
        return found

    def _tune_to_foreigners(self, positions: Array, labels: Array) -> None:
        """Near copies need a fine screen, but the gaps between groups of them may not: a coarse one
        serves if it tells a point's nearest with another label from nearly all other points."""
        tree, xp = self._tuned_to(0.0), self._xp
        finer = self._screens_pay and self._screened.coarsest() not in (None, tree.screen)
        if not finer or (count := positions.shape[0]) < _SCOUT_STRIDE * _PROBES:
            return
        probes = xp.asarray(positions[0 : count : count // _PROBES], copy=True)
        some = slice(0, len(tree), len(tree) // _SAMPLED_POINTS + 1)
        lines = to_host(distance_matrix(tree.rows[probes], tree.points[some], xp.float64))
        foreign = to_host(xp.take(labels, probes))[:, None] != to_host(labels[some])
        lines = np.sort(np.where(foreign, lines, np.finfo(float).max / 64), axis=1)
        gaps = lines[:, lines.shape[1] // _POINTS_PER_DOUBT] - lines[:, 0]
        self._tuned_to(16 * float(sample_median(gaps)))

    def _nearest_foreign(self, positions: Array, labels: Array, caps: Array) -> tuple[Array, Array]:
        """Each of these points' nearest with another label, unless its label's cap or a rival
        beats that. The caps fall to what is found."""
        xp, tree, count = self._xp, self._tree, caps.shape[0]
        if self._scans:
            distances, ids = self._scanned(positions, labels)
            caps[...] = xp.minimum(caps, group_minima(xp.take(labels, positions), distances, count))
            return distances, ids
        # A few scouts first find caps that spare the rest most of their search.
        if positions.shape[0] > _SCOUT_STRIDE * count:
            scouts = slice(0, positions.shape[0], _SCOUT_STRIDE)
            self._nearest_foreign(xp.asarray(positions[scouts], copy=True), labels, caps)
        # Where nearly all ask, picking them out would cost more than answering the others.
        everyone = 4 * positions.shape[0] > 3 * len(tree) and tree.axes
        own = labels if everyone else xp.take(labels, positions)
        queries = tree.own(None if everyone else positions)._replace(labels=own, rivals=True)
        distances, ids = (
            found[:, 0] for found in tree.tier.walk_nearest(tree, queries, 1, caps, labels)
        )
        (answered,) = xp.nonzero(ids >= 0)
        least = group_minima(xp.take(own, answered), xp.take(distances, answered), count)
        caps[...] = xp.minimum(caps, least)
        return (
            (xp.take(distances, positions), xp.take(ids, positions))
            if everyone
            else (distances, ids)
        )

    def _scanned(self, positions: Array, labels: Array) -> tuple[Array, Array]:
        tree, xp, tags = self._tree, self._xp, self._xp.astype(labels, self._xp.int32)
        tier: Any = tree.tier
        screen = exact_screen(tree.rows.metric) if tree.screen.exact else tree.screen
        own = xp.take(tags, positions)
        distances, ids = tier.nearest_other(screen, tree.rows[positions], tree.encoded, own, tags)
        return distances, xp.astype(ids, xp.int64)

    def separations(self, labels: Array, count: int) -> Array:
        """For each of `count` groups, the least distance from one of its rows to any other's."""
        everyone, labels = self._place.arange(len(self._tree)), self._sorted(labels)
        caps = self._place.full(count, math.inf, self._xp.float64)
        self._tune_to_foreigners(everyone, labels)
        self._nearest_foreign(everyone, labels, caps)
        return caps

    def spanning_tree(self) -> tuple[Array, Array, Array]:
        """For two rows or more, a minimum spanning tree's edges, as two ends and a length, by
        Boruvka's method.

        In each round every component takes its shortest edge out. Equal lengths go by their ends'
        row numbers, which keeps the choices free of cycles. Many equal rows make this slow.
        """
        self._tuned_to(0.0)
        frontier, n, edges = self._tree.tier.frontier(self._tree), len(self._tree), []
        while frontier.count > 1:
            report("Joining components", (n // frontier.count).bit_length() - 1, n.bit_length())
            asking, caps = frontier.questions()
            if asking.shape[0]:
                self._tune_to_foreigners(asking, frontier.labels)
                frontier.learn(asking, *self._nearest_foreign(asking, frontier.labels, caps), caps)
            edges.append(frontier.join(caps))
        first, second, lengths = map(self._xp.concat, zip(*edges, strict=True))
        return first, second, lengths
