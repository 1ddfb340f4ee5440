"""The two baselines: no rule at all, and Holte's (1993) rules on one column."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.parameters import as_count
from covey._frames import Column, thresholds_between
from covey._logic import Condition, Rule
from covey.kernels import PARTS
from covey.rules._examples import Examples, interval
from covey.rules._learner import RuleLearner


class _Baseline(RuleLearner):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


class ZeroR(_Baseline):
    """The baseline that always predicts the most common class.

    Examples
    --------
    >>> ZeroR().fit([[0], [1], [2]], ["a", "b", "b"]).rules_
    always b  (2 of 3)
    """

    def __init__(self, *, categorical_features: Any = None, device: str | None = None) -> None:
        self.categorical_features = categorical_features
        self.device = device

    def _learn(self, examples: Examples) -> list[Rule]:
        return [examples.default(examples.everyone)]


class _Buckets(NamedTuple):
    firsts: HostArray  # the least and the greatest value in each; infinity for the missing cells
    lasts: HostArray
    counts: HostArray


class OneR(_Baseline):
    """A rule for each value, or range of values, of the one column that makes the fewest errors.

    A missing cell is a value of its own. An unseen value gets the most common class. A nominal
    column that has fewer than two rows to a value, such as an identifier, is the last choice.

    Parameters
    ----------
    min_bucket_size : int
        A range of numbers must hold at least this many rows of one class, unless it is the last.
    categorical_features, device
        As for `covey.tree.DecisionTreeClassifier`.

    Attributes
    ----------
    classes_ : array
    rules_ : RuleSet
    feature_ : str
        The chosen column's name.
    errors_ : dict
        Each column's number of training errors.

    Examples
    --------
    >>> OneR().fit([[v % 2, v] for v in range(20)], [v >= 8 for v in range(20)]).rules_
    1. if x1 < 7.5 then False  (8 of 8)
    2. if x1 >= 7.5 then True  (12 of 12)
    otherwise True  (12 of 20)
    """

    def __init__(
        self,
        *,
        min_bucket_size: int = 6,
        categorical_features: Any = None,
        device: str | None = None,
    ) -> None:
        self.min_bucket_size = min_bucket_size
        self.categorical_features = categorical_features
        self.device = device

    def _learn(self, examples: Examples) -> list[Rule]:
        least, schema = as_count(self.min_bucket_size, "min_bucket_size"), examples.table.schema
        target, errors, best = examples.target(), {}, None
        totals = examples.columns.totals(target)
        for block in examples.columns.parts:
            levels = dataclasses.replace(
                examples.columns, parts=[block._replace(nominal=True)]
            ).levels(target, totals)
            assert levels
            ends = levels.columns.searchsorted(block.columns, side="right")
            for index, own in zip(block.columns, map(slice, [0, *ends], ends), strict=False):
                column = schema.columns[index]
                values = levels.values[own]
                counts = levels.sums[own, PARTS]
                buckets = (
                    _Buckets(values, values, counts)
                    if column.categorical
                    else _ranges(values, counts, least)
                )
                errors[index] = examples.count - int(buckets.counts.max(axis=1).sum())
                rank = len(buckets.counts) > max(examples.count / 2, 10), errors[index], index
                best = (rank, column, buckets) if best is None or rank < best[0] else best
        assert best
        _, column, buckets = best
        self.feature_ = column.name
        self.errors_ = {name: errors[index] for index, name in enumerate(schema.names)}
        pairs = zip(_conditions(column, buckets), buckets.counts, strict=True)
        rules = [
            Rule.counting([condition], examples.classes, counts) for condition, counts in pairs
        ]
        return [*rules, examples.default(examples.everyone)]


def _ranges(values: HostArray, counts: HostArray, least: int) -> _Buckets:
    """Runs of the distinct values. A run is full once it has `least` rows of one class; it then
    goes on while the values hold only that class. Neighbours with the same class are joined."""
    present = int(np.count_nonzero(values < np.inf))
    before = np.concatenate([0 * counts[:1], np.cumsum(counts[:present], axis=0)])
    full = np.array([own.searchsorted(own[:-1] + least) for own in before.T])
    alone = np.where(
        np.count_nonzero(counts[:present], axis=1) == 1, counts[:present].argmax(axis=1), -1
    )
    changes = np.append(np.flatnonzero(alone[1:] != alone[:-1]) + 1, present)
    stops = np.minimum(full.min(axis=0), present)
    run_ends = changes[np.minimum(changes.searchsorted(stops, side="right"), len(changes) - 1)]
    following = np.where(
        np.append(alone, -1)[stops] == full.argmin(axis=0), run_ends, stops
    ).tolist()
    edges = [0]
    while edges[-1] < present:
        edges.append(following[edges[-1]])
    sums = np.diff(before[edges], axis=0)
    tied, labels = sums == sums.max(axis=1, keepdims=True), sums.argmax(axis=1)
    for run in np.flatnonzero(tied[1:].sum(axis=1) > 1) + 1:
        labels[run] = labels[run - 1] if tied[run, labels[run - 1]] else labels[run]
    starts = np.array(edges[:-1], int)[np.diff(labels, prepend=-1) != 0]
    starts = np.append(starts, np.arange(present, len(values)))
    lasts = np.append(starts[1:], len(values)) - 1
    return _Buckets(values[starts], values[lasts], np.add.reduceat(counts, starts))


def _conditions(column: Column, buckets: _Buckets) -> list[Condition]:
    present = buckets.firsts < np.inf
    firsts, lasts = buckets.firsts[present], buckets.lasts[present]
    if column.categorical:
        conditions = [Condition(column.name, "==", column.decoded(code)) for code in firsts]
    else:
        inner = thresholds_between(lasts[:-1], firsts[1:], np.array(column.kind == "time"))
        edges = [-np.inf, *inner.tolist(), np.inf]
        conditions = [interval(column, *edges[i : i + 2]) for i in range(len(firsts))]
    return conditions + [Condition(column.name, "missing")] * (not present.all())
