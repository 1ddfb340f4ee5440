"""The k nearest points to each query.

A tree, or `_lines` among few points, answers them where it can. Otherwise they climb the `_ladder`.
"""

import functools
import math
from typing import Any

from covey._backend.arrays import HOST, Array, DType, HostArray, blocks, namespace, place_of
from covey._backend.memory import budget, check_result_fits, rows_within_budget
from covey._backend.operations import set_rows
from covey._backend.parameters import as_count
from covey._backend.threads import parallel_map, thread_count
from covey.kernels import _lines, _regions
from covey.kernels._distinct import without_copies
from covey.kernels._encoding import Screened
from covey.kernels._estimates import Record
from covey.kernels._ladder import FEW_VALUES, Ladder
from covey.kernels._prepare import round_up
from covey.kernels._problems import Problems
from covey.kernels._rows import Rows
from covey.kernels._screens import Screen
from covey.kernels._tiers import tier_at
from covey.kernels._tree import FEW_AXES, Packets, Tree
from covey.kernels._trial import tree_for_own_rows, tree_on_trial

_ROWS_PER_QUERY_TO_THIN = 16


def knn(
    queries: Any,
    points: Any,
    k: int,
    *,
    metric: str = "euclidean",
    p: float = 2,
    w: Any = None,
    exclude_self: bool = False,
) -> tuple[Array, Array]:
    """The `k` nearest `points` to each query, nearest first, ties to the lowest index.

    Parameters
    ----------
    queries : array of shape (m, d) or (batch, m, d)
        With ``metric="precomputed"``, the (m, n) distances to the points. Without a batch
        axis, these or the points may be a SciPy or CuPy sparse matrix.
    points : array of shape (n, d) or (batch, n, d), or None
        None stands for the queries themselves, or for the columns of a precomputed matrix.
    k : int
        From 1 to n.
    metric, p, w
        As for `pairwise_distances`.
    exclude_self : bool
        Leave point i out of the neighbours of query i. Its duplicates stay in.

    Returns
    -------
    distances, indices : arrays of shape (m, k) or (batch, m, k)
        float32 distances are rounded upward, so a radius search at one finds that neighbour.

    Examples
    --------
    >>> knn([[0.0]], [[5.0], [1.0], [-1.0]], 2)
    (array([[1., 1.]]), array([[1, 2]]))
    """
    problems = Problems(queries, points, ("queries", "points"), True, metric=metric, p=p, w=w)
    if exclude_self and problems.m != problems.n:
        raise ValueError(
            f"exclude_self needs the queries to be the points, but there are {problems.m} queries "
            f"and {problems.n} points. Pass None as points, or leave exclude_self out."
        )
    k, dtype = check_k(k, "k", problems.n, exclude_self), problems.dtype
    distances, indices = problems.solve(
        lambda _, some, among: neighbors(some, Screened(among), k, dtype, exclude_self, once=True),
        lambda _, matrices: nearest_in_matrices(matrices, k, dtype, exclude_self),
    )
    return distances, indices


def check_k(k: Any, name: str, points: int, exclude_self: bool) -> int:
    available = points - exclude_self
    if as_count(k, name) > available:
        itself = ", and a row is not its own neighbour" if exclude_self else ""
        raise ValueError(
            f"{name}={k} is more than the {available} points to choose from (n_samples={points}"
            f"{itself}). Ask for at most {available}, or provide more rows."
        )
    return int(k)


def nearest_in_matrices(
    matrices: Array, k: int, dtype: DType, exclude_self: bool = False
) -> tuple[Array, Array]:
    place = place_of(matrices)
    xp, (count, m, n) = place.xp, matrices.shape
    if exclude_self:
        matrices = xp.where(place.arange(m)[:, None] == place.arange(n), math.inf, matrices)
    rows = xp.reshape(matrices, (-1, n))
    order = xp.argmin(rows, axis=1)[:, None] if k == 1 else tier_at(place).smallest(rows, k)
    distances = round_up(xp.take_along_axis(rows, order, axis=1), dtype)
    return xp.reshape(distances, (count, m, k)), xp.reshape(order, (count, m, k))


def neighbors(
    queries: Rows,
    points: Screened,
    k: int,
    dtype: DType,
    exclude_self: bool = False,
    *,
    once: bool = False,
) -> tuple[Array, Array]:
    """`knn` on checked rows. `once` says that `points` will not be searched again."""
    place, xp = queries.place, queries.xp
    m, wanted = len(queries), k + exclude_self
    size = m * k * (8 + xp.finfo(dtype).bits // 8)
    what = f"A table of {k:,} neighbours for each of {m:,} queries"
    check_result_fits(place, size, what, "Pass fewer queries at a time.")
    distances, indices = place.empty((m, k), dtype), place.empty((m, k), xp.int64)

    def record(numbers: Array, found: Array, ids: Array) -> None:
        if exclude_self:
            found, ids = without_self(numbers, found, ids)
        set_rows(distances, numbers, round_up(found, dtype))
        set_rows(indices, numbers, ids)

    if not _by_a_shortcut(queries, points, wanted, record):
        by_regions = functools.partial(_by_regions, queries, points, wanted, record)
        Ladder(queries, points, wanted, record, once).climb(by_regions)
    return distances, indices


def prepare_search(points: Screened, k: int) -> None:
    """For points on the host that a model will search: build now the tree that makes even a single
    query quick, if queries like the points themselves would gain from one; or leave out copies."""
    if not _may_walk(points, k):
        return
    reach = functools.partial(_last_distances, points=points, k=k + 1)  # each finds itself
    if points.tree_for(0, expected=True) or tree_for_own_rows(points, k, reach):
        _last_distances(points.rows[:1], points, k)  # a first walk makes what all of them need
    elif thinned := points.without_spare_copies(k, expected=True):
        prepare_search(thinned[1], k)


def _by_regions(
    queries: Rows, points: Screened, k: int, record: Record, numbers: HostArray, screen: Screen
) -> HostArray:
    """Answer those of the queries `numbers` that lie in tight clusters. Returns the others."""
    xp, some = queries.xp, queries[numbers]
    left = xp.ones(len(numbers), bool)
    for members, near in _regions.regions(some, points.rows, screen, k):
        found, ids = neighbors(some[members], Screened(points.rows[near]), k, xp.float64, once=True)
        record(numbers[members], found, near[ids])
        left[members] = False
    return numbers[left]


def _by_a_shortcut(queries: Rows, points: Screened, k: int, record: Record) -> bool:
    """Answer all the queries in one of the ways that need no list, if any suits."""
    count, on_host = len(queries), queries.place is HOST and not queries.sparse
    lines_first = on_host and _lines.beat_any_tree(points, k)
    if lines_first and _lines.by_screened_lines(queries, points, k, record):
        return True
    walks = _may_walk(points, k)
    tree = points.tree_for(count) if walks else None
    # Among a crowd of copies a walk meets many leaves before it has the lowest numbers.
    thins = on_host and (not tree or count * _ROWS_PER_QUERY_TO_THIN >= len(points.rows))
    if thins and _by_fewer_copies(queries, points, k, record):
        return True
    if walks and not tree:
        tree = tree_on_trial(queries, points, k, lambda some: _last_distances(some, points, k))
    if tree:
        _walk(tree, queries, k, record, queries is points.rows)
        return True
    if on_host and queries is points.rows and _lines.by_whole_matrix(points, k, record):
        return True
    if on_host and not lines_first and _lines.by_screened_lines(queries, points, k, record):
        return True
    if not (on_host and _lines.all_distances_suit(len(points.rows), points.rows.columns, k)):
        return False
    if not _by_fewer_copies(queries, points, k, record, unscreened=True):
        _lines.by_all_distances(queries, points, k, record)
    return True


def _by_fewer_copies(
    queries: Rows, points: Screened, k: int, record: Record, unscreened: bool = False
) -> bool:
    if not (thinned := points.without_spare_copies(k, unscreened=unscreened)):
        if not points.has_copies() or 2 * len(without_copies(queries)[0]) > len(queries):
            return False
        thinned = HOST.arange(len(points.rows)), points
    for block in blocks(len(queries), rows_within_budget(HOST, 32 * k, len(queries))):
        distinct, equals = without_copies(queries[block])
        found, ids = neighbors(distinct, thinned[1], k, queries.xp.float64)
        record(HOST.arange(block.start, block.stop), found[equals], thinned[0][ids][equals])
    return True


def _may_walk(points: Screened, k: int) -> bool:
    """Whether a tier's walks keep so many neighbours: in registers, or on the host in pools that
    fit and that beat a line of all the distances."""
    if k <= points.tier.WALK_NEIGHBORS:
        return True
    if points.rows.place is not HOST or points.rows.sparse:
        return False
    size = getattr(points.tier, "POOL_BYTES", math.inf) * k * thread_count()
    fewest_points = k * (12 + 4 * min(points.rows.columns, FEW_AXES))
    return 4 * size <= budget(HOST) and len(points.rows) >= fewest_points


def _last_distances(probes: Rows, points: Screened, k: int) -> HostArray:
    few = len(points.rows) * points.rows.columns < FEW_VALUES  # then they are not worth encoding
    return neighbors(probes, points, k, probes.xp.float64, once=few)[0][:, -1]


def _walk(tree: Tree, queries: Rows, k: int, record: Record, own: bool) -> None:
    """With few columns, boxes exclude far more than a screen does."""
    place, tier, count = queries.place, tree.tier, len(queries)
    order, packets = (tree.ids, tree.own()) if own else tree.locate(queries)
    caps, workers = place.full(1, math.inf, place.xp.float64), tier.workers(count * 200 * (k + 8))

    def search(block: slice) -> None:
        some = Packets(packets.rows[block], packets.coordinates[block, :], packets.homes[block])
        record(order[block], *tier.walk_nearest(tree, some, k, caps, None))

    most = min((16 if tree.fine else 2) * tier.BLOCK_QUERIES, -(-count // workers))
    tree.encoded, tree.id_ranges  # noqa: B018 - made once, before the threads need them
    if (abreast := getattr(tier, "walks_abreast", None)) and abreast(count, len(tree)):
        tree.in_float32  # noqa: B018
    parallel_map(search, blocks(count, rows_within_budget(place, 80 * k * workers, most)), workers)


def without_self(own: Array, distances: Array, ids: Array) -> tuple[Array, Array]:
    """Drop each row's own index, or its last neighbour where duplicates crowded that out."""
    xp = namespace(ids)
    passed = xp.cumulative_sum(xp.astype(ids[:, :-1] == own[:, None], xp.int64), axis=1) > 0
    return (
        xp.where(passed, distances[:, 1:], distances[:, :-1]),
        xp.where(passed, ids[:, 1:], ids[:, :-1]),
    )
