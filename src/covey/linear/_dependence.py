"""What dependent columns leave open, and the shortest of the solutions that they allow.

Columns may differ in scale by many orders, and then the rounding of one outweighs all of another.
So each spare column is written in terms of independent ones, and terms that are no more than
rounding are set to 0. That shows exactly which columns depend on each other.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dgeqp3, dpstrf

from covey._backend.arrays import HostArray
from covey.linear._factors import reflected, row_gram

_ALIKE = 16.0  # the ratio of columns' lengths, up to which rounding in one harms no other
_FAVOUR = 1e3


class Settled(NamedTuple):
    slopes: HostArray
    determined: HostArray  # for each column
    determined_at_zero: bool  # the prediction where all columns are 0


class Span(NamedTuple):
    """Of the rows, once the columns are centred and have length 1."""

    directions: HostArray  # an orthonormal basis, as columns
    root: HostArray  # of the inverse Gram matrix, in the columns' own units
    noise: float  # the greatest singular value that rounding could give
    lengths: HostArray  # that the columns had


def settle(span: Span, slopes: HostArray, means: HostArray, weight: float) -> Settled:
    """Of all the solutions that fit as `slopes` do, the shortest in the columns' own units."""
    varies, slopes = span.lengths > 0, slopes.copy()
    determined, at_zero = varies.copy(), not means[~varies].any()
    if span.directions.shape[1] < np.count_nonzero(varies):
        some = slice(None) if varies.all() else varies
        own = Span(span.directions[some], span.root[some], span.noise, span.lengths[some])
        sure = np.vecdot(own.directions, own.directions).max() < 1 - 1e-6
        alike = own.lengths.max() < _ALIKE * own.lengths.min()
        way = _all_together if sure and alike else _group_by_group
        # How many standard deviations the origin lies from the data.
        found = way(own, slopes[varies], means[varies] / own.lengths * weight**0.5)
        slopes[varies], determined[varies] = found.slopes, found.determined
        at_zero &= found.determined_at_zero
    return Settled(slopes, determined, at_zero)


def _all_together(span: Span, slopes: HostArray, origin: HostArray) -> Settled:
    """The quick way, for the usual table with more columns than rows."""
    rows = span.directions * span.lengths[:, None]
    beyond = np.linalg.norm(origin - span.directions @ (span.directions.T @ origin))
    slopes = rows @ np.linalg.solve(row_gram(rows.T), rows.T @ slopes)
    return Settled(
        slopes, np.zeros(len(rows), bool), bool(beyond <= 1e-6 + 1e-10 * np.linalg.norm(origin))
    )


def _group_by_group(span: Span, slopes: HostArray, origin: HostArray) -> Settled:
    (count, rank), lengths = span.directions.shape, span.lengths[:, None]
    if not rank:
        return Settled(0 * slopes, np.zeros(count, bool), False)
    basic, spare, of_spare = _basis_of(span.directions, span.lengths)
    terms = np.zeros((count, rank))  # each column in terms of the basic ones
    terms[basic, np.arange(rank)], terms[spare] = 1.0, of_spare
    on_basic, inverse = terms.T @ (slopes * lengths), span.root * lengths
    magnified = np.linalg.norm(inverse[basic] + of_spare.T @ inverse[spare], axis=1)
    terms[spare] *= np.abs(terms[spare]) > np.minimum(span.noise * magnified, 1e-5)

    groups = _groups(basic, spare, terms[spare] != 0)
    sizes = np.bincount(groups)
    for group in np.flatnonzero(sizes > 1):
        members, own = groups == group, groups[basic] == group
        slopes[members] = least_norm(terms[members][:, own] * lengths[members], on_basic[own])[0]
    gaps, scales = origin - terms @ origin[basic], np.abs(terms) @ np.abs(origin[basic])
    return Settled(slopes, sizes[groups] == 1, bool((np.abs(gaps) <= 1e-6 * (1 + scales)).all()))


def _groups(basic: HostArray, spare: HostArray, uses: HostArray) -> HostArray:
    """A label for each column, shared by all that are linked by which basic ones each spare one
    `uses`. The least label spreads; building a sparse graph would take longer than all rounds."""
    rank, groups = len(basic), np.empty(len(basic) + len(spare), int)
    labels, alone = np.arange(rank), rank + np.arange(len(spare))[:, None]
    while True:
        of_spare = np.where(uses, labels, alone).min(axis=1)
        least = np.minimum(labels, np.where(uses, of_spare[:, None], rank).min(axis=0))
        if (least == labels).all():
            groups[basic], groups[spare] = labels, of_spare
            return groups
        labels = least[least]


def _basis_of(directions: HostArray, lengths: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """Independent columns; the spare ones; and each of those in terms of the first."""
    count, rank = directions.shape
    # Long columns are kept first. Two that depend on each other would not seem to, were both
    # written in terms of many short ones.
    orders = np.log(lengths / lengths.min())
    favour = _FAVOUR ** (orders / max(orders.max(), np.log(_FAVOUR)))
    if count - rank > rank / 4:
        triangle, order = qr(directions.T * favour, mode="r", pivoting=True)
        triangle /= favour[order]
        terms = solve_triangular(triangle[:, :rank], triangle[:, rank:])
        return order[:rank], order[rank:], terms.T
    # The few relations between the columns are quicker to factor than their span.
    beyond = np.eye(count) - directions @ directions.T
    order = (
        dpstrf((beyond / np.outer(favour, favour)).T, tol=0.1 / count / favour.max() ** 2)[1] - 1
    )
    basic, spare = np.sort(order[count - rank :]), order[: count - rank]
    relations = beyond[:, spare] - directions @ (directions.T @ beyond[:, spare])
    return basic, spare, -np.linalg.solve(relations[spare].T, relations[basic].T)


def least_norm(matrix: HostArray, wanted: HostArray) -> tuple[HostArray, HostArray]:
    """The shortest x with ``matrix.T @ x = wanted``, and the pivots' sizes. With the largest rows
    first, a pivoted factorisation is accurate in each row, whatever its scale (Cox and Higham
    1998)."""
    by_size = np.argsort(-np.abs(matrix).max(axis=1), stable=True)
    packed, order, scales, *_ = dgeqp3(matrix[by_size], lwork=36 * matrix.shape[1] + 32)
    padded = np.zeros((len(matrix), wanted.shape[1]), order="F")
    padded[: len(order)] = dtrsm(1.0, packed[: len(order)], wanted[order - 1], trans_a=1)
    shortest = reflected((packed, scales), padded, "N")
    return shortest[np.argsort(by_size)], np.abs(packed.diagonal())
