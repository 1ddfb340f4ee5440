"""The interface that each tier implements, and the choice between tiers."""

import functools
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from covey._backend.arrays import HOST, Array, HostArray, Place
from covey._backend.settings import settings
from covey._backend.sparse import SparseMatrix
from covey.kernels._criteria import Target
from covey.kernels._rows import Rows
from covey.kernels._screens import Bounds, Encoded, Screen

if TYPE_CHECKING:
    from covey.kernels._encoding import Encoding
    from covey.kernels._paths import Arcs, Wanted
    from covey.kernels._routing import Router
    from covey.kernels._splits import Block, Search
    from covey.kernels._tree import Packets, Tree


class MergeMatrix(Protocol):
    """The distances between clusters as they merge. Clusters are slot numbers, on the host."""

    def nearest(self, slots: HostArray) -> tuple[HostArray, HostArray]:
        """The distance to each of these clusters' nearest other, and its slot."""

    def merge(self, kept: HostArray, gone: HostArray, weights: tuple[HostArray, HostArray]) -> None:
        """Merge disjoint pairs, by the Lance-Williams rule with `weights` for the two sides."""


class Frontier(Protocol):
    """The components of Boruvka's method, over a tree's points, and what is known of the edges
    out."""

    labels: Array
    count: int

    def questions(self) -> tuple[Array, Array]:
        """The positions whose nearest foreign point could matter; and for each component, a length
        that its shortest edge is within."""

    def learn(self, asked: Array, distances: Array, ids: Array, caps: Array) -> None:
        """Take in the answers of `Tier.walk_nearest`, which has lowered the caps."""

    def join(self, caps: Array) -> tuple[Array, Array, Array]:
        """Take each component's shortest edge. Returns their lower and higher ids, and lengths."""


class Tier(Protocol):
    """A tile producer times each row reducer. Drivers keep their arguments within the budget.

    A tier may also have shortcuts, each documented where it is written, which drivers look for by
    name. The CPU's are `DesignRows`, `DirectRows`, `estimates` with `rank_scores`, `grow`,
    `improve_sparse_lists`, `Margins`, `merge_rows`, `nearest_broadside`, `nearest_sparse`,
    `nearest_unencoded`, `part_of`, `POOL_BYTES`, `rank_lines`, `ScaledPoints`, `scan_within`,
    `Shadows`, `sift`, `SmallPrimal`, `sort_few_valued`, `sparse_group_sums`, `sparse_overlaps`,
    `sparse_squares`, `sparse_times_lines`, `sparse_to_labelled`, `SparseSavings`, `Stepper`,
    `store_whole_numbers`, `WALK_COST`, `walk_within` and `walks_abreast`. The GPU's are `arranged`,
    `magnitudes`, `nearest_other` with `MOST_SCANNED` and `uniforms`. Both have `Contest`, `Sprint`,
    `store_roughly`, `sums_of_moves`, `to_labelled` and `two_nearest`. The sparse tier has
    `nearest_points` in place of `shortlist`.
    """

    NAME: str
    # Column differences that take about as long as one call's fixed cost. Smaller jobs skip the
    # screens, and smaller problems of a batch are merged.
    SMALL_WORK: float
    PRODUCT_ERROR: float | None  # see `screens_for`; None if the tier has no screens
    PRUNES: bool  # whether its walks use a tree's boxes
    SCREENS_WALKS: bool  # whether they heed `Tree.screen`
    WALK_NEIGHBORS: int  # the largest k worth a walk
    BLOCK_QUERIES: int  # the most queries worth searching for at once

    def workers(self, work: float) -> int:
        """How many host threads should share `work` column differences."""

    def span_rows(self, screen: Screen, rows: Rows, pieces: int) -> int:
        """How many rows to encode at a time, given a wish for at least `pieces` spans."""

    def encode(self, screen: Screen, rows: Rows) -> Encoded: ...

    def store(self, screen: Screen, queries: Rows, points: Rows, out: Array) -> None:
        """Write all distances into `out`."""

    def paired(self, queries: Rows, points: Rows, first: Array, second: Array) -> Array:
        """The float64 distance from each ``queries[first[i]]`` to ``points[second[i]]``."""

    def shortlist(
        self, screen: Screen, queries: Encoded, points: "Encoding", size: int
    ) -> tuple[Array, Array]:
        """For each query, points that include its `size` best by (score, index), ascending and
        padded with ``len(points)``; and a float64 score that no other point falls below."""

    def shortlist_bytes(self, points: "Encoding", size: int) -> int:
        """The working memory that one query's shortlist and its distances take."""

    def smallest(self, values: Array, count: int) -> Array:
        """The positions of each row's `count` smallest distances, by value and then position."""

    def nearest(
        self, screen: Screen, rows: Encoded, centers: Encoded, bounds: Bounds, out: Array
    ) -> bool | None:
        """Write each row's nearest centre into `out`, or -1 where the screen cannot tell. True
        spares the caller from looking for those: there are none."""

    def within(
        self, screen: Screen, queries: Encoded, points: Encoded, limit: float
    ) -> tuple[Array, Array]:
        """The pairs that score at most `limit`, in ascending order."""

    def swap_sums(
        self,
        screen: Screen,
        rows: "Encoding",
        candidates: Encoded,
        nearest: Sequence[Array],
        groups: int,
    ) -> Array:
        """Per candidate, with ``labels, d1, d2 = nearest``: each group's sum of
        ``clip(d, d1, d2) - d1``, and in a last row the sum of ``min(d - d1, 0)`` over all rows.

        Under a screen, d is `Bounds.floor` of the score."""

    def group_sums(
        self, values: Array, labels: Array, weights: Array | None, origins: Array, earlier: Array
    ) -> Array:
        """Per group, the float64 weighted sum of ``row - origin`` and, in a last column, the total
        weight. Unless `earlier` is None, by how much these differ from the sums under those
        labels."""

    def means(self, sums: Array, origins: Array, previous: Array) -> tuple[Array, float]:
        """The means that `group_sums` give, or for an empty group its `previous` one; and their
        summed squared distance from those. Whole numbers get their correctly rounded mean."""

    def row_products(self, values: Array, others: Array) -> Array:
        """``values @ others.T`` in float64, for a few `others`."""

    def sparse_products(self, rows: SparseMatrix, others: Encoded | SparseMatrix) -> Array:
        """A dense float64 matrix: with exactly encoded rows, or with a sparse matrix's columns."""

    def sparse_dots(self, rows: SparseMatrix, table: Array, chosen: Array) -> Array:
        """Each row's product with the line of a dense float64 table that is `chosen` for it."""

    def sparse_paired(self, queries: Rows, points: Rows, first: Array, second: Array) -> Array:
        """`paired` between sparse rows, with the very bits that their dense forms would give."""

    def shared_sums(self, values: Array, shares: Array, origin: Array) -> Array:
        """``shares @ (values - origin)``, in float64."""

    def merge_matrix(self, distances: Array, farthest: bool) -> "MergeMatrix":
        """Take over a square float64 matrix, for complete linkage or else a mean one."""

    def spatial_order(self, coordinates: Array, stretch: Array, leaf: int) -> Array:
        """Row numbers in k-d order: each node of a `Tree` is split along its widest axis."""

    def boxes(self, coordinates: Array, leaf: int, leaves: int) -> tuple[Array, Array]:
        """The least and greatest float64 coordinates in each node. Empty nodes hold nothing: their
        least is infinity, and their greatest minus that."""

    def walk_nearest(
        self, tree: "Tree", queries: "Packets", k: int, caps: Array, labels: Array | None
    ) -> tuple[Array, Array]:
        """The distances to each query's `k` nearest points, and their `Tree.ids`; infinity and -1
        where there are too few.

        Without `labels`, only points within ``caps[0]`` count. With the points' labels, only those
        with another label than the query, within ``caps[query's label]``. If the queries say that
        they are `rivals`, a query may be left out once another with its label has found better."""

    def walk_count(
        self, tree: "Tree", queries: "Packets", radius: float, enough: float, weights: Array | None
    ) -> Array:
        """The weight of the points within `radius` of each query. It may stop at `enough`."""

    def walk_link(self, tree: "Tree", radius: float, members: Array) -> Array:
        """For each of the tree's points, the lowest position among the `members` that chains of
        members, each within `radius` of the next, join it to. Other points keep their own."""

    def frontier(self, tree: "Tree") -> Frontier: ...

    def components(self, count: int, first: Array, second: Array) -> Array:
        """For each of `count` nodes, the lowest node that the edges connect it to."""

    def run_sums(self, rows: Array, starts: Array, target: Target, origins: Array) -> Array:
        """The target's sums over each run ``rows[starts[i]:starts[i + 1]]``."""

    def best_thresholds(self, block: "Block", starts: Array, search: "Search") -> tuple[Array, ...]:
        """Per column and group: the best score; the position of the first row above that cut; where
        the missing cells begin; and whether the cut is reversed."""

    def regroup(self, block: "Block", before: HostArray, groups: Array, starts: Array) -> "Block":
        """The block stably sorted by ``groups[row]``, without the rows of group -1. Its groups
        began at `before`, and the new ones do at `starts`."""

    def descend(self, values: Array, router: "Router", rows: Array | None, nodes: Array) -> Array:
        """Where each of `rows`, or else each row, stops when it sets out from its node."""

    def sources_at_once(self, arcs: "Arcs", wanted: "Wanted") -> int: ...

    def traverse(self, arcs: "Arcs", sources: Array, wanted: "Wanted") -> Array:
        """Follow all shortest paths from these sources. For `Wanted.NEARNESS` they are distinct."""


def tier_at(place: Place) -> Tier:
    if settings().tier == "tuned":
        if place is HOST:
            return _load("_cpu")
        if place.is_cuda and not why_no_triton(int(place.device.compute_capability)):
            return _load("_gpu")
    return _load("_portable")


def tier_for(rows: Rows) -> Tier:
    """Sparse rows have their own tile producer, and the reducers that k-means and kNN need."""
    tier = tier_at(rows.place)
    return _load("_sparse").SparseTier(tier) if rows.sparse else tier  # type: ignore[attr-defined]


def portable_tier() -> Tier:
    return cast(Tier, importlib.import_module("covey.kernels._portable"))


@functools.cache
def _load(package: str) -> Tier:
    # On demand, because importing Numba or Triton takes a good part of a second.
    return cast(Tier, importlib.import_module(f"covey.kernels.{package}"))


@functools.cache
def why_no_triton(capability: int) -> str | None:
    """What keeps the tuned tier off a GPU of this compute capability; None if nothing does."""
    if capability < 80:
        return f"the GPU is sm_{capability}, and the Triton kernels need sm_80 or later"
    try:
        import triton
    except ImportError as error:
        return f"Triton does not load ({error}); on Linux, install the cuda12 or cuda13 extra"
    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        return f"Triton {triton.__version__} is installed; upgrade to 3.6 or later"
    return None


def merge_table(first: HostArray, second: HostArray) -> HostArray:
    """SciPy's linkage matrix, less its heights, for a tree's edges taken in this order.

    Each step depends on the last, so this runs on the host whatever the device.
    """
    from covey.kernels._cpu import forest

    return forest.merge_table(first, second)


def optimise_pairs(
    gram: HostArray,
    sets: tuple[HostArray, HostArray],
    state: HostArray,
    tol: float,
    most: int,
    finish: bool,
) -> HostArray:
    """Raise concave quadratics by moving pairs of duals, keeping their sum. It runs on the host.

    The `sets` are row numbers in the curvature `gram`, and where each problem's start; a single
    problem has all rows, in order. For each number, `state` has the least and greatest dual, the
    dual and its slope, which are changed in place. A problem stops when no two slopes that could be
    traded differ by `tol`, or after `most` steps. With `finish`, it goes on to the very optimum if
    that costs next to nothing. Returns each one's steps to `tol`.
    """
    from covey.kernels._cpu import dual

    return dual.optimise_pairs(gram, sets, state, tol, most, finish)


def dual_rows(values: HostArray, constant: float) -> Any:
    """See `_cpu.coordinates.DualRows`. Each step depends on the last, so it runs on the host."""
    from covey.kernels._cpu import coordinates

    return coordinates.DualRows(values, constant)


def community_level(
    starts: HostArray, heads: HostArray, weights: HostArray, masses: HostArray
) -> Any:
    """A graph with the steps of Leiden's method, which run on the host."""
    from covey.kernels._cpu.communities import Level

    return Level(starts, heads, weights, masses)


def merging_centroids(
    values: HostArray,
    tabled: bool,
    sizes: HostArray,
    bounds: HostArray,
    others: HostArray,
    chained: bool = False,
) -> Any:
    """Clusters that merge a pair at a time, on the host. Each is at least its bound from its
    nearest, which is one of the `others` or -1 if unknown."""
    from covey.kernels._cpu.centroids import Centroids

    return Centroids(values, tabled, sizes, bounds, others, chained)
