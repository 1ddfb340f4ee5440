"""The k nearest points to each query.

A screen draws up a shortlist a little longer than k, and float64 differences decide within it. The
answer stands if the screen proves that every point off the list is farther than the k-th. Queries
without that proof go on to `_regions`, a tier's `sift` or a longer list, a finer screen, and at
last the definition. A tree, or `_lines` among few points, takes the place of all that.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from covey._backend.arrays import (
    HOST,
    Array,
    DType,
    HostArray,
    blocks,
    even_blocks,
    namespace,
    place_of,
)
from covey._backend.memory import budget, check_result_fits, rows_within_budget
from covey._backend.operations import at_rank, sample_median, set_rows
from covey._backend.parameters import as_count
from covey._backend.threads import parallel_map, thread_count
from covey.kernels import _lines, _regions
from covey.kernels._distinct import without_copies
from covey.kernels._encoding import Encoding, Screened
from covey.kernels._prepare import round_up
from covey.kernels._problems import Problems
from covey.kernels._rows import Rows
from covey.kernels._screens import Precision, Screen
from covey.kernels._shadows import gains_shadows
from covey.kernels._tiers import tier_at
from covey.kernels._tree import FEW_AXES, Packets, Tree
from covey.kernels._trial import tree_on_trial

_PROBE_QUERIES = 64
_FEW_VALUES, _WIDE = 1 << 18, 256
_FEW_QUERIES = 16  # so few do not repay encoding the points for a screen
_ROWS_PER_QUERY_TO_THIN = 16
_THRIFT = 10  # how much sooner to give a query up, if a finer screen would serve it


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
    place, xp, tier = queries.place, queries.xp, points.tier
    m, wanted = len(queries), k + exclude_self
    size = m * k * (8 + xp.finfo(dtype).bits // 8)
    what = f"A table of {k:,} neighbours for each of {m:,} queries"
    check_result_fits(place, size, what, "Pass fewer queries at a time.")
    distances, indices = place.empty((m, k), dtype), place.empty((m, k), xp.int64)
    width = queries.values.data.shape[0] // m + 1 if queries.sparse else queries.columns
    work = len(points.rows) * (width if queries.sparse else points.rows.columns)

    def record(numbers: Array, found: Array, ids: Array) -> None:
        if exclude_self:
            found, ids = without_self(numbers, found, ids)
        set_rows(distances, numbers, round_up(found, dtype))
        set_rows(indices, numbers, ids)

    if _by_a_shortcut(queries, points, wanted, record):
        return distances, indices

    radii: Any = place.full(m, math.inf, xp.float64) if place is HOST else None  # of the answers

    def answered(numbers: Array, found: Array, ids: Array, proven: Array | None) -> Array:
        """Returns the queries whose answer is not proven."""
        record(numbers, found, ids)
        if radii is not None:
            radii[numbers] = found[:, -1]
        return numbers[:0] if proven is None else numbers[~proven]

    def attempt(numbers: Array, encoding: Encoding, rung: _Rung) -> Array:
        if not rung.sift:
            return answered(numbers, *_search(queries[numbers], encoding, wanted, rung))
        # With no radius to start from, each of a row of ever nearer points would be decided.
        if len(fresh := numbers[(unknown := radii[numbers] == math.inf)]):
            left = answered(fresh, *_search(queries[fresh], encoding, wanted, rung))
            numbers = xp.concat([numbers[~unknown], left])
        if not len(numbers):
            return numbers
        some = tier.encode(rung.screen, queries[numbers])
        return answered(numbers, *rung.sift(some, encoding, radii[numbers], wanted))

    def attempt_all(numbers: Array, encoding: Encoding, rung: _Rung) -> Array:
        count = numbers.shape[0]
        # Threads share out the points instead, where reading those takes most of the time.
        few = count <= _FEW_QUERIES * (4 if rung.sift and len(encoding.spans) > 3 else 1)
        each = work / (2 if rung.sift else 8) + rung.length * (2000 + 4 * width)
        workers = 1 if few else tier.workers(count * each)
        row_bytes = workers * (tier.shortlist_bytes(encoding, rung.length) + 8 * width)
        # Among few points a query is quick, and it takes more of them to repay a call.
        most = tier.BLOCK_QUERIES * max(1, min(8, _FEW_VALUES // work))
        block = rows_within_budget(place, row_bytes, most)
        tasks = (numbers[part] for part in even_blocks(count, block, workers))
        return xp.concat(parallel_map(lambda n: attempt(n, encoding, rung), tasks, workers))

    def by_regions(numbers: Array, screen: Screen) -> Array:
        """Answer what queries can be so. Returns the others."""
        some, left = queries[numbers], xp.ones(len(numbers), bool)
        for members, near in _regions.regions(some, points.rows, screen, wanted):
            region = Screened(points.rows[near])
            found, ids = neighbors(some[members], region, wanted, xp.float64, once=True)
            record(numbers[members], found, near[ids])
            left[members] = False
        return numbers[left]

    pending = place.arange(m)
    rungs = _ladder(points, wanted, 0 if once and m <= _FEW_QUERIES else m * work)
    for position, rung in enumerate(rungs):
        screen, count = rung.screen, pending.shape[0]
        if position > 1 and place is HOST and not screen.exact:
            if (count + 8) * work < 4 * tier.SMALL_WORK:
                continue  # the definition is quicker
        elif rung.sift and _too_coarse(screen, radii[pending], queries.columns):
            if count <= 2 * _PROBE_QUERIES:
                continue  # the points would be encoded again in any case
            rung = rung._replace(sift=functools.partial(rung.sift, thrift=_THRIFT))
        reused = not once and (count == m or count > _FEW_QUERIES)
        encoding = points.encoding(screen, keep=reused or count > 2 * _PROBE_QUERIES)
        encoding.fill()
        # On a device, trying the first rung on a few takes as long as a good part of all would.
        many = 16 * _FEW_QUERIES if place is HOST else 16 * _PROBE_QUERIES * (1 if position else 64)
        tried, untried = pending, pending[:0]
        if not screen.exact and count >= many:
            probed = place.arange(count) % max(count // _PROBE_QUERIES, 16) == 0
            tried, untried = pending[probed], pending[~probed]
        failed = attempt_all(tried, encoding, rung)
        mostly_failed = 2 * failed.shape[0] > tried.shape[0]
        if untried.shape[0] and not mostly_failed:
            if position == 0 and place is HOST:
                gains_shadows(points, screen, queries[tried], radii[tried], count, wanted)
            untried = attempt_all(untried, encoding, rung)
        pending = xp.concat([failed, untried])
        if mostly_failed and position == 0 and place is HOST:
            typical = float(sample_median(radii[failed]))
            some = queries[failed[:_PROBE_QUERIES]]
            if _regions.suits(some, len(pending), points, screen, typical):
                pending = by_regions(pending, screen)
        if pending.shape[0] == 0:
            break
    return distances, indices


def _by_a_shortcut(queries: Rows, points: Screened, k: int, record: Callable[..., None]) -> bool:
    """Answer all the queries in one of the ways that need no list, if any suits."""
    count, on_host = len(queries), queries.place is HOST and not queries.sparse
    lines_first = on_host and _lines.beat_any_tree(points, k)
    if lines_first and _lines.by_screened_lines(queries, points, k, record):
        return True
    walks = k <= points.tier.WALK_NEIGHBORS or (on_host and _walks_far(points, k))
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
    if on_host and not lines_first and _lines.by_screened_lines(queries, points, k, record):
        return True
    if not (on_host and _lines.all_distances_suit(len(points.rows), points.rows.columns, k)):
        return False
    if not _by_fewer_copies(queries, points, k, record, unscreened=True):
        _lines.by_all_distances(queries, points, k, record)
    return True


def _by_fewer_copies(
    queries: Rows, points: Screened, k: int, record: Callable[..., None], unscreened: bool = False
) -> bool:
    if not (thinned := points.without_spare_copies(k, unscreened)):
        return False
    for block in blocks(len(queries), rows_within_budget(HOST, 32 * k, len(queries))):
        distinct, equals = without_copies(queries[block])
        found, ids = neighbors(distinct, thinned[1], k, queries.xp.float64)
        record(HOST.arange(block.start, block.stop), found[equals], thinned[0][ids][equals])
    return True


def _walks_far(points: Screened, k: int) -> bool:
    """Whether a tier's pools of so many neighbours fit, and beat a line of all the distances."""
    size = getattr(points.tier, "POOL_BYTES", math.inf) * k * thread_count()
    fewest_points = k * (12 + 4 * min(points.rows.columns, FEW_AXES))
    return 4 * size <= budget(HOST) and len(points.rows) >= fewest_points


def _last_distances(probes: Rows, points: Screened, k: int) -> HostArray:
    few = len(points.rows) * points.rows.columns < _FEW_VALUES  # then they are not worth encoding
    return neighbors(probes, points, k, probes.xp.float64, once=few)[0][:, -1]


def _walk(tree: Tree, queries: Rows, k: int, record: Callable[..., None], own: bool) -> None:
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


class _Rung(NamedTuple):
    screen: Screen
    length: int  # of the shortlist
    sift: Any = None  # the tier's, for queries that have had a shortlist


def _ladder(points: Screened, k: int, work: float) -> Iterator[_Rung]:
    """The ways to try in turn."""
    short, sift = k + max(6, k // 4), getattr(points.tier, "sift", None)
    # Deciding a candidate costs as much as screening dozens, so the list must be a small share.
    # Wide rows on the host are dear to measure all of, and keeping the list costs little beside it.
    wide = points.rows.place is HOST and points.rows.columns >= _WIDE
    if (6 if wide else 16) * short <= len(points.rows):
        for position, screen in enumerate(points.screens(work)[:-1]):
            longer = not sift and position == 0 and 256 * short <= len(points.rows)
            if position == 0 or not sift:
                yield _Rung(screen, short)
            if sift or longer:
                yield _Rung(screen, short if sift else 4 * short + 32, sift)
    yield _Rung(points.exact, k)


def _too_coarse(screen: Screen, radii: HostArray, columns: int) -> bool:
    """Whether a product left many of these queries open by its rounding, rather than by ties."""
    known = radii[(radii > 0) & (radii < math.inf)]
    if screen.precision is not Precision.PRODUCT or 2 * len(known) <= (radii == 0).sum():
        return False
    return not screen.resolves(float(at_rank(known, len(known) // 4)), columns, clearance=8)


def _search(
    queries: Rows, points: Encoding, k: int, rung: _Rung
) -> tuple[Array, Array, Array | None]:
    xp, tier, screen, n = queries.xp, points.tier, points.screen, len(points)
    encoded = tier.encode(screen, queries)
    if nearest_points := getattr(tier, "nearest_points", None):
        distances, ids = nearest_points(encoded, points, k)
        return distances, ids, None
    ids, floor = tier.shortlist(screen, encoded, points, rung.length)
    real = ids < n
    first = xp.broadcast_to(queries.place.arange(len(queries))[:, None], ids.shape)
    pairs = xp.reshape(first, (-1,)), xp.reshape(xp.where(real, ids, 0), (-1,))
    distances = xp.where(
        real, xp.reshape(tier.paired(queries, points.rows, *pairs), ids.shape), math.inf
    )
    order = tier.smallest(distances, k)
    distances, ids = (xp.take_along_axis(array, order, axis=1) for array in (distances, ids))
    if screen.exact:
        return distances, ids, None
    proven = distances[:, -1] < screen.own_bounds(encoded, points.error).floor(floor)
    return distances, ids, proven


def without_self(own: Array, distances: Array, ids: Array) -> tuple[Array, Array]:
    """Drop each row's own index, or its last neighbour where duplicates crowded that out."""
    xp = namespace(ids)
    passed = xp.cumulative_sum(xp.astype(ids[:, :-1] == own[:, None], xp.int64), axis=1) > 0
    return (
        xp.where(passed, distances[:, 1:], distances[:, :-1]),
        xp.where(passed, ids[:, 1:], ids[:, :-1]),
    )
