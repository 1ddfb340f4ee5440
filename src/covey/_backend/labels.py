"""Labels of any type, as codes 0, 1, ... on the host."""

import contextlib
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, blocks, place_of, to_host
from covey._backend.scratch import in_a_file, scratch_array

_AT_ONCE, _FEW_TEXTS, _HASH_BITS = 1 << 20, 1000, 16


def as_labels(values: Any) -> HostArray:
    # NumPy would turn a list's numbers into text if any label were text, and tuples into rows.
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else set()
    mixed = tuple in kinds or (len(kinds) > 1 and str in kinds)
    return np.fromiter(values, object) if mixed else to_host(values)


def is_missing(cell: Any) -> bool:
    # pandas's NA compares as neither equal nor unequal to itself.
    return cell is None or not isinstance(same := cell == cell, bool | np.bool_) or not same


def encode_labels(labels: HostArray, name: str) -> tuple[HostArray, HostArray]:
    """The distinct labels, sorted if they can be, and each label's position among them."""
    if labels.ndim != 1:
        raise ValueError(f"{name} must hold one label for each row, but has shape {labels.shape}.")
    if labels.dtype.kind in "biu" and labels.size and (found := _by_counting(labels)):
        return found
    if labels.dtype.kind == "U" and labels.size > _FEW_TEXTS:
        return _by_hashing(labels)
    if labels.dtype == object:
        distinct = list(dict.fromkeys(labels))
        with contextlib.suppress(TypeError):  # labels of mixed types stay in order of appearance
            distinct = sorted(distinct)
        code_of = {label: code for code, label in enumerate(distinct)}
        classes = np.fromiter(distinct, object)
        codes = np.fromiter(map(code_of.get, labels), np.int64)
    else:
        classes = np.unique(labels)
        codes = classes.searchsorted(labels)
    for code, label in enumerate(classes.tolist() if classes.dtype.kind in "OfcmM" else []):
        if is_missing(label):
            raise ValueError(
                f"{name} contains a missing label (NaN or None) at row {np.argmax(codes == code)}. "
                "Drop the rows that have no label."
            )
    return classes, codes.astype(np.int64, copy=False)


def _by_counting(labels: HostArray) -> tuple[HostArray, HostArray] | None:
    """Whole numbers in a narrow range need no sort."""
    low, high = int(labels.min()), int(labels.max())
    if high - low > max(labels.size, 1024) or high >= 2**63:
        return None
    offsets = np.subtract(labels, low, dtype=np.int64, casting="unsafe")
    present = np.bincount(offsets) > 0
    codes = offsets if present.all() else (np.cumsum(present) - 1)[offsets]
    return (np.flatnonzero(present) + low).astype(labels.dtype), codes


def _by_hashing(labels: HostArray) -> tuple[HostArray, HostArray]:
    """Comparing texts is slow, so only one row for each hash is sorted, and any that differ from
    it."""
    rows, letters = np.arange(len(labels)), np.ascontiguousarray(labels)[:, None].view(np.uint32)
    factors = np.cumprod(np.full(letters.shape[1], 0x9E3779B1), dtype=np.uint32)
    hashes, leaders = (letters @ factors) >> (32 - _HASH_BITS), np.empty(1 << _HASH_BITS, np.int64)
    leaders[hashes] = rows
    leaders = leaders.take(hashes)
    leaders = np.where(labels.take(leaders) == labels, leaders, rows)
    leading, codes = np.flatnonzero(leaders == rows), np.empty_like(rows)
    classes, codes[leading] = np.unique(labels[leading], return_inverse=True)
    return classes, codes.take(leaders)


def labels_at(classes: Array, codes: Array) -> Array:
    """``classes[codes]`` where the codes are; on the host for labels that a device cannot hold."""
    if place_of(classes) is HOST and classes.dtype.kind not in "biuf":
        return classes[to_host(codes)]
    home = place_of(codes)
    with home.active():
        return home.xp.take(home.put(classes), codes)


def members_by_label(codes: HostArray) -> list[HostArray]:
    """Each code's row numbers, ascending."""
    return np.split(np.argsort(codes, stable=True), np.cumsum(np.bincount(codes))[:-1])


def by_size(labels: HostArray) -> tuple[HostArray, HostArray]:
    """The labels from the most common down, and each row's place in that order. -1 stays -1.

    Equal sizes go by their first rows, so that the numbers do not depend on a random start.
    """
    sizes, count = label_sizes(labels)[1:], len(labels)
    firsts = np.full(len(sizes) + 1, count)
    for block in blocks(count, _AT_ONCE):
        np.minimum.at(firsts, labels[block], np.arange(block.start, block.stop))
    order = np.lexsort((firsts[:-1], -sizes))
    places = np.append(np.argsort(order), -1)
    ranked = (scratch_array if in_a_file(labels) else np.empty)(count, np.int64)
    for block in blocks(count, _AT_ONCE):
        ranked[block] = places[labels[block]]
    return order[: np.count_nonzero(sizes)], ranked


def label_sizes(labels: HostArray) -> HostArray:
    """How many rows have each label, from -1 up."""
    length = int(labels.max(initial=-1)) + 2
    parts = (
        np.bincount(labels[block] + 1, minlength=length) for block in blocks(len(labels), _AT_ONCE)
    )
    return sum(parts, np.zeros(length, np.int64))
