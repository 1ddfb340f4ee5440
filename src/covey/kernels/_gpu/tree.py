"""Building a `Tree`, and joining components."""

import triton
import triton.language as tl

from covey._backend.arrays import Array, place_of, to_host
from covey.kernels._gpu.launch import launch
from covey.kernels._gpu.tiles import ceiling
from covey.kernels._tree import FEW_AXES

_SAMPLE = 64  # also the rows of one program, and no node that is split has fewer
_LEVELS = 8  # of boxes, above the lowest, that one launch makes
_BLOCK = 256


def spatial_order(coordinates: Array, stretch: Array, leaf: int) -> Array:
    """Each sort orders all nodes of a level at once, by keys of a node, a value and a row. With few
    axes it stands for several levels, whose slabs the later ones cut the other way."""
    place, (count, axes) = place_of(coordinates), coordinates.shape
    xp, row_bits = place.xp, (count - 1).bit_length()
    keys, levels = place.arange(count), (ceiling(count, leaf) - 1).bit_length()
    while levels > 0:
        size = leaf << levels
        value_bits = min(32, 63 - row_bits - (ceiling(count, size) - 1).bit_length())
        out = place.empty(count, xp.int64)
        arguments = coordinates, axes, stretch, keys, count, size, row_bits, value_bits, out
        launch(_split_keys, ceiling(count, _SAMPLE), *arguments, warps=1, SAMPLE=_SAMPLE)
        keys = _ascending(out)
        levels -= 1 if axes > FEW_AXES else max(1, min(3, (levels + 1) // axes))
    return keys & ((1 << row_bits) - 1)


def _ascending(keys: Array) -> Array:
    """`keys` are used up: CuPy sorts them where they lie, which spares a launch."""
    if not place_of(keys).is_cuda:
        return place_of(keys).xp.sort(keys)
    keys.sort()
    return keys


@triton.jit
def _split_keys(
    coordinates: tl.tensor,
    axes: tl.tensor,
    stretch: tl.tensor,
    keys: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    row_bits: tl.tensor,
    value_bits: tl.tensor,
    out: tl.tensor,
    SAMPLE: tl.constexpr,
) -> None:
    """Every program of a node takes the same sample of it, and so finds the same widest axis."""
    start, offsets = tl.program_id(0).to(tl.int64) * SAMPLE, tl.arange(0, SAMPLE)
    node, row_mask = start // size, ((count * 0 + 1) << row_bits) - 1
    sampled = node * size + offsets * tl.minimum(size, count - node * size) // SAMPLE
    sample = coordinates + (tl.load(keys + sampled) & row_mask) * axes
    widest, chosen = tl.full([], -1.0, tl.float64), axes * 0
    origin, span = widest, widest
    for axis in range(axes):
        values = tl.load(sample + axis).to(tl.float64)
        extent = tl.max(values) - tl.min(values)
        if extent * tl.load(stretch + axis) > widest:
            widest, chosen = extent * tl.load(stretch + axis), axes * 0 + axis
            # Unlike an end of the range, a row in the midst is seldom an outlier.
            origin, span = tl.sum(tl.where(offsets == SAMPLE // 2, values, 0.0)), extent
    real = start + offsets < count
    row = tl.load(keys + start + offsets, real, 0) & row_mask
    value = tl.load(coordinates + row * axes + chosen).to(tl.float64) - origin
    bits = (value / tl.where(span > 0, span, 1.0)).to(tl.float32).to(tl.int32, bitcast=True)
    rank = tl.where(bits < 0, ~bits, bits.to(tl.int64) + 2**31) >> 32 - value_bits
    tl.store(out + start + offsets, (node << value_bits | rank) << row_bits | row, real)


def boxes(coordinates: Array, leaf: int, leaves: int) -> tuple[Array, Array]:
    place, (count, axes) = place_of(coordinates), coordinates.shape
    low, high = (place.empty((2 * leaves, axes), place.xp.float64) for _ in range(2))
    source = coordinates, coordinates, 0, count, leaf
    while leaves and axes:
        programs = ceiling(leaves, 1 << _LEVELS) * axes
        launch(_enclose_nodes, programs, *source, axes, leaves, low, high, warps=8, LEVELS=_LEVELS)
        done = leaves >> _LEVELS
        source, leaves = (low, high, done, done, 2), done // 2
    return low, high


@triton.jit
def _enclose_nodes(
    lows: tl.tensor,
    highs: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    members: tl.tensor,
    axes: tl.tensor,
    nodes: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    LEVELS: tl.constexpr,
) -> None:
    """For a level of so many `nodes`, each of `members` of the `count` rows from the `first`; and
    for `LEVELS` above it. The root's box also goes to node 0, which does not exist."""
    program = tl.program_id(0).to(tl.int64)
    axis, start = program % axes, program // axes << LEVELS
    node = start + tl.arange(0, 1 << LEVELS)
    least = tl.full([1 << LEVELS], float("inf"), tl.float64)
    most = -least
    for member in tl.range(members, loop_unroll_factor=4):
        row = node * members + member
        cell = (first + row) * axes + axis
        least = tl.minimum(least, tl.load(lows + cell, row < count, float("inf")).to(tl.float64))
        most = tl.maximum(most, tl.load(highs + cell, row < count, -float("inf")).to(tl.float64))
    for level in tl.static_range(LEVELS + 1):
        node = (start >> level) + tl.arange(0, 1 << LEVELS - level)
        cell, real = ((nodes >> level) + node) * axes + axis, node < nodes >> level
        tl.store(low + cell, tl.min(tl.reshape(least, [1 << LEVELS - level, 1 << level]), 1), real)
        tl.store(high + cell, tl.max(tl.reshape(most, [1 << LEVELS - level, 1 << level]), 1), real)
    tl.store(low + axis, tl.min(least), nodes <= 1 << LEVELS)
    tl.store(high + axis, tl.max(most), nodes <= 1 << LEVELS)


def components(count: int, first: Array, second: Array) -> Array:
    """Hook each root to a lower root beside it, then point all nodes at their roots, until no edge
    is left. Whichever hooks win a race, the lowest node ends as the root."""
    place, edges = place_of(first), first.shape[0]
    roots, last_hooking, rounds = place.arange(count), place.full(1, 0, place.xp.int64), 0
    while edges and to_host(last_hooking)[0] == rounds:
        for _ in range(2):  # looking costs more than a round with nothing to do
            rounds += 1
            arguments = first, second, edges, roots, rounds, last_hooking
            launch(_hook, ceiling(edges, _BLOCK), *arguments, BLOCK=_BLOCK)
            launch(_flatten, ceiling(count, _BLOCK), roots, count, BLOCK=_BLOCK)
    return roots


@triton.jit
def _hook(
    first: tl.tensor,
    second: tl.tensor,
    count: tl.tensor,
    roots: tl.tensor,
    this_round: tl.tensor,
    last_hooking: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    edge = tl.minimum(tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), count - 1)
    one, two = tl.load(roots + tl.load(first + edge)), tl.load(roots + tl.load(second + edge))
    tl.atomic_min(roots + tl.maximum(one, two), tl.minimum(one, two), one != two, sem="relaxed")
    tl.store(last_hooking, this_round, tl.max((one != two).to(tl.int32)) > 0)


@triton.jit
def _flatten(roots: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Each step is stored, so that nodes further down a long chain jump twice as far."""
    node = tl.minimum(tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), count - 1)
    real = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK) < count
    parent, going = tl.load(roots + node), count > 0
    while going:
        above = tl.load(roots + parent, volatile=True)
        tl.store(roots + node, above, real & (above != parent))
        going, parent = tl.max((above != parent).to(tl.int32)) > 0, above
