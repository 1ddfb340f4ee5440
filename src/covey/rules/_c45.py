"""C4.5rules: Quinlan (1993), C4.5: Programs for Machine Learning, chapter 5."""

import dataclasses
import functools
import itertools
import operator
from typing import Any

import numpy as np

from covey._backend.parameters import as_count, as_share
from covey._backend.progress import report
from covey._logic import Condition, Rule, merged
from covey.kernels import Criterion, Least
from covey.rules._covering import Found, decision_list
from covey.rules._description import exception_bits, rule_bits
from covey.rules._examples import Cover, Examples
from covey.rules._learner import RuleLearner
from covey.tree._choice import Splitting
from covey.tree._growth import Limits, grow
from covey.tree._pruning import pessimistic_rate, pessimistic_splits
from covey.tree._reading import leaf_paths

Conditions = tuple[Condition, ...]


class C45Rules(RuleLearner):
    """A decision list made by simplifying the rules of a tree.

    The tree is grown on gain ratio with a branch for each category, and pruned. Each leaf's rule
    then loses the conditions that do not lower its pessimistic error. Each class keeps the rules
    that shorten its description, and the classes with the fewest false alarms come first. A
    condition fails on a missing cell.

    Parameters
    ----------
    confidence : float
        A lower one prunes harder.
    min_samples_leaf : int, optional
        By default one row in 2,000, and at least 2.
    categorical_features, device
        As for `covey.tree.DecisionTreeClassifier`.

    Attributes
    ----------
    classes_ : array
    rules_ : RuleSet

    Examples
    --------
    >>> C45Rules().fit([[v] for v in range(400)], [v >= 250 for v in range(400)]).rules_
    1. if x0 >= 249.5 then True  (150 of 150)
    otherwise False  (250 of 250)
    """

    def __init__(
        self,
        *,
        confidence: float = 0.25,
        min_samples_leaf: int | None = None,
        categorical_features: Any = None,
        device: str | None = None,
    ) -> None:
        self.confidence = confidence
        self.min_samples_leaf = min_samples_leaf
        self.categorical_features = categorical_features
        self.device = device

    def _learn(self, examples: Examples) -> list[Rule]:
        confidence, table = as_share(self.confidence, "confidence"), examples.table
        least = (
            max(2, examples.count // 2000)
            if self.min_samples_leaf is None
            else self.min_samples_leaf
        )
        how = Splitting(
            Criterion.ENTROPY, Least(as_count(least, "min_samples_leaf")), True, True, 1, True
        )
        possible = examples.possible_conditions()
        tree = grow(table, examples.columns, examples.target(), how, Limits())
        tree = tree.pruned(pessimistic_splits(tree, confidence))
        by_class: list[dict[Conditions, Cover]] = [{} for _ in examples.classes]
        for done, (leaf, path) in enumerate(leaf_paths(tree, table.schema, surrogates=False)):
            report("Simplifying rules", done, int(tree.is_leaf.sum()))
            code = tree.majority[leaf]
            plain = [dataclasses.replace(c, if_missing=None, others=None) for c in path]
            if premise := merged(_simplified(examples, plain, examples.of_class[code], confidence)):
                by_class[code][premise] = examples.cover(premise)
        kept = [
            _shortest(examples, own, members, possible)
            for own, members in zip(by_class, examples.of_class, strict=True)
        ]
        return decision_list(examples, _useful(examples, _in_class_order(examples, kept)))


def _simplified(
    examples: Examples, conditions: list[Condition], members: Cover, confidence: float
) -> list[Condition]:
    """Drop the condition whose loss gives the lowest pessimistic error, while that is no higher."""
    covers = [examples.passing(condition) for condition in conditions]
    while len(covers) > 1:
        before, after = (
            list(itertools.accumulate(run, operator.and_, initial=examples.everyone))
            for run in (covers, covers[::-1])
        )
        options = [*map(operator.and_, before, after[-2::-1]), before[-1]]
        sizes = np.array([[c.bit_count(), (c & members).bit_count()] for c in options]).T
        worst = int(np.argmin(pessimistic_rate(sizes[0] - sizes[1], sizes[0], confidence)))
        if worst == len(covers):
            break
        del conditions[worst], covers[worst]
    return conditions


def _shortest(
    examples: Examples, rules: dict[Conditions, Cover], members: Cover, possible: int
) -> dict[Conditions, Cover]:
    """Drop one class's rules, narrowest first, where that shortens the description."""

    def error_bits(covered: Cover) -> float:
        size, hits = covered.bit_count(), (covered & members).bit_count()
        return exception_bits(
            size, examples.count - size, size - hits, members.bit_count() - hits, 0.5
        )

    order = sorted(rules, key=lambda premise: -(rules[premise] & members).bit_count())
    wider = list(
        itertools.accumulate((rules[premise] for premise in order), operator.or_, initial=0)
    )
    kept, narrower = dict[Conditions, Cover](), 0
    for premise, above in zip(order[::-1], wider[-2::-1], strict=True):
        others = above | narrower
        # Rules may come in any order, which saves some of the bits that name them.
        cost = rule_bits(len(premise), possible) - np.log2(len(kept) + 1) / 2
        if error_bits(others | rules[premise]) + cost < error_bits(others):
            kept[premise], narrower = rules[premise], narrower | rules[premise]
    return dict(reversed(kept.items()))


def _in_class_order(examples: Examples, by_class: list[dict[Conditions, Cover]]) -> list[Found]:
    """Next is always the class with the fewest false alarms among the rows still uncovered; on a
    tie, the rarer."""
    covers = {
        code: functools.reduce(operator.or_, own.values(), 0) for code, own in enumerate(by_class)
    }
    found, left, members = [], examples.everyone, examples.of_class
    while covers:
        code = min(
            covers,
            key=lambda c: ((covers[c] & left & ~members[c]).bit_count(), members[c].bit_count()),
        )
        found += [Found(premise, code) for premise in by_class[code]]
        left &= ~covers.pop(code)
    return found


def _useful(examples: Examples, found: list[Found]) -> list[Found]:
    """Without the rules that the list would be no worse without, from the last to the first."""
    covers = [examples.cover(premise) for premise, _ in found]
    taken = list(itertools.accumulate(covers, operator.or_, initial=0))
    default = examples.classes.tolist().index(
        examples.default(examples.everyone ^ taken[-1]).outcome
    )
    kept, right = [], examples.of_class[default]  # the rows that the rest of the list gets right
    for rule, cover, earlier in zip(found[::-1], covers[::-1], taken[-2::-1], strict=True):
        own, members = cover & ~earlier, examples.of_class[rule.code]
        if (own & members).bit_count() > (own & right).bit_count():
            kept.append(rule)
            right = right & ~cover | cover & members
    return kept[::-1]
