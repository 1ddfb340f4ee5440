"""RIPPER: Cohen (1995), Fast effective rule induction."""

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from covey._backend.operations import as_bits
from covey._backend.parameters import as_amount, as_count
from covey._estimator import random_generator
from covey._logic import Rule
from covey.kernels import PARTS, Criterion, class_sums, foil_gain, rule_information
from covey.rules._covering import Found, decision_list, sequential_covering
from covey.rules._description import exception_bits, rule_bits
from covey.rules._examples import Cover, Examples, Premise, Test, candidates
from covey.rules._learner import RuleLearner


class RIPPER(RuleLearner):
    """A decision list, with the rules of the rarest class first and the most common as the default.

    Each rule is grown on two thirds of the rows by FOIL's gain, and pruned on the rest. Rules are
    added while the description length allows, and then each is tried against a replacement and a
    revision. A condition fails on a missing cell.

    Parameters
    ----------
    n_optimizations : int
        Passes of replacing and revising.
    n_init : int or "auto"
        How many times to learn each class's rules, keeping the shortest description. The random
        thirds matter most on small tables, so "auto" is 4 up to 5,000 rows and otherwise 1.
    min_covered : int
        The fewest rows of its class that a rule must cover as it grows.
    dl_allowance : float
        How many bits the description length may rise above its least before rules stop being added.
    categorical_features : list or dict, optional
        As for `covey.tree.DecisionTreeClassifier`.
    random_state : int or NumPy generator
    device : {None, "cpu", "cuda", "auto"}

    Attributes
    ----------
    classes_ : array
    rules_ : RuleSet

    Examples
    --------
    >>> RIPPER().fit([[v] for v in range(400)], [v >= 250 for v in range(400)]).rules_
    1. if x0 >= 249.5 then True  (150 of 150)
    otherwise False  (250 of 250)
    """

    def __init__(
        self,
        *,
        n_optimizations: int = 2,
        n_init: int | str = "auto",
        min_covered: int = 2,
        dl_allowance: float = 64.0,
        categorical_features: Any = None,
        random_state: Any = 0,
        device: str | None = None,
    ) -> None:
        self.n_optimizations = n_optimizations
        self.n_init = n_init
        self.min_covered = min_covered
        self.dl_allowance = dl_allowance
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.device = device

    def _learn(self, examples: Examples) -> list[Rule]:
        passes = as_count(self.n_optimizations, "n_optimizations", 0)
        least = as_count(self.min_covered, "min_covered")
        allowance = as_amount(self.dl_allowance, "dl_allowance")
        usual = 4 if examples.count <= 5000 else 1
        starts = usual if self.n_init == "auto" else as_count(self.n_init, "n_init")
        rng, possible = random_generator(self.random_state), examples.possible_conditions()
        *order, default = np.argsort(examples.class_counts(examples.everyone), stable=True).tolist()
        found, left = [], examples.everyone
        for code in order:
            if left & examples.of_class[code]:
                learner = _OneClass(examples, code, left, possible, least, allowance, rng)
                premises = min((learner.learn(passes) for _ in range(starts)), key=learner.bits)
                found += [Found(premise, code) for premise in premises]
                left ^= learner.covered(premises)
        return decision_list(examples, found, default)


class _OneClass:
    """The rules that tell one class from the others among some `rows`."""

    def __init__(
        self,
        examples: Examples,
        code: int,
        rows: Cover,
        possible: int,
        least: int,
        allowance: float,
        rng: np.random.Generator,
    ) -> None:
        self.examples, self.code, self.rows, self.rng = examples, code, rows, rng
        self.possible, self.least, self.allowance = possible, least, allowance
        self.positives, self.target = rows & examples.of_class[code], examples.target(code)
        self.balance = self.positives.bit_count() / rows.bit_count()
        self.cover = functools.lru_cache(1024)(lambda premise: examples.cover(premise, rows))

    def learn(self, passes: int) -> list[Premise]:
        premises = self._reduced(self._extended([]))
        for _ in range(passes):
            for position in range(len(premises)):
                premises[position] = self._best_variant(premises, position)
            premises = self._reduced(self._extended(premises))
        return premises

    def covered(self, premises: Iterable[Premise]) -> Cover:
        return functools.reduce(operator.or_, map(self.cover, premises), 0)

    def _error_bits(self, covered: Cover) -> float:
        size, hits = covered.bit_count(), (covered & self.positives).bit_count()
        missed = self.positives.bit_count() - hits
        return exception_bits(size, self.rows.bit_count() - size, size - hits, missed, self.balance)

    def _rule_bits(self, premises: Iterable[Premise]) -> float:
        return sum(rule_bits(len(premise), self.possible) for premise in premises)

    def bits(self, premises: list[Premise]) -> float:
        return self._rule_bits(premises) + self._error_bits(self.covered(premises))

    def _extended(self, premises: list[Premise]) -> list[Premise]:
        premises, shortest = list(premises), self.bits(premises)

        def learn_one(left: Cover) -> Found | None:
            nonlocal shortest
            growing, pruning = self._divided(left)
            premise = self._grown((), growing)
            premise = self._settled(self._pruned(premise, pruning), left)
            cover, bits = self.cover(premise) & left, self.bits([*premises, premise])
            shortest = min(shortest, bits)
            mostly_right = 2 * (cover & self.positives).bit_count() > cover.bit_count()
            good = premise and mostly_right and bits <= shortest + self.allowance
            if not good:
                return None
            premises.append(premise)
            return Found(premise, self.code)

        left = self.rows ^ self.covered(premises)
        sequential_covering(self.examples, left, self.positives, learn_one)
        return premises

    def _divided(self, rows: Cover) -> tuple[Cover, Cover]:
        """Two thirds and one third, of the class and of the others."""
        held = np.zeros(self.examples.count, bool)
        for side in (rows & self.positives, rows & ~self.positives):
            (members,) = self.examples.mask_of(side).nonzero()
            held[self.rng.choice(members, len(members) // 3, replace=False, shuffle=False)] = True
        pruning = as_bits(held)
        return rows ^ pruning, pruning

    def _grown(self, premise: Premise, growing: Cover) -> Premise:
        """Add the condition with the best gain, until only the class is covered."""
        examples = self.examples
        cover = self.cover(premise) & growing
        columns = self.examples.columns
        while 0 < (hits := (cover & self.positives).bit_count()) < cover.bit_count():
            columns = examples.narrowed(columns, cover)
            options = candidates(columns, self.target, Criterion.FOIL, 1)
            before = rule_information(class_sums(np.array([cover.bit_count() - hits, hits], float)))
            gains = np.round(foil_gain(options.sums, before), 9)
            if gains.max(initial=0) <= 0 or options.sums[gains.argmax(), PARTS][1] < self.least:
                break
            premise = (*premise, options.test(int(gains.argmax())))
            cover &= examples.passing(premise[-1])
        return premise

    def _pruned(self, premise: Premise, pruning: Cover, whole_set: bool = False) -> Premise:
        """The shortest of the best beginnings of a rule. They are judged by their own precision, or
        by the accuracy of the whole set on rows that its other rules leave."""
        worths = []
        for cover in itertools.accumulate(
            map(self.examples.passing, premise), operator.and_, initial=pruning
        ):
            hits, size = (cover & self.positives).bit_count(), cover.bit_count()
            worths.append(2 * hits - size if whole_set else (hits + 1) / (size + 2))
        if not premise or not pruning & self.positives:
            return premise
        return premise[: 1 + int(np.argmax(worths[1:]))]

    def _settled(self, premise: Premise, rows: Cover) -> Premise:
        """Each threshold moved to its best place among the `rows` that growing did not see."""
        tests, examples = list(premise), self.examples
        for position, test in enumerate(tests):
            if test.op == "==":
                continue
            cells = examples.on_host.values[:, test.column]
            inside = (cells > test.low) & (cells < test.high)
            if not inside.any():
                continue
            inside &= examples.mask_of(
                examples.cover(tests[:position] + tests[position + 1 :], rows)
            )
            values, order = np.unique(cells[inside], return_inverse=True)
            profit = np.bincount(order, np.where(examples.codes[inside] == self.code, 1.0, -1.0))
            below = np.append(0, np.cumsum(profit))
            cut = int(np.argmax(below if test.op == "<" else -below))
            edges = [test.low, *values.tolist(), test.high]
            tests[position] = Test(test.column, test.op, edges[cut], edges[cut + 1])
        return tuple(tests)

    def _best_variant(self, premises: list[Premise], position: int) -> Premise:
        """The rule, a replacement or a revision: whichever leaves the shortest description."""
        before, original, after = premises[:position], premises[position], premises[position + 1 :]
        left, later = self.rows ^ self.covered(before), self.covered(after)
        growing, pruning = self._divided(left)
        variants = [original]
        for start in ((), original):
            premise = self._pruned(self._grown(start, growing), pruning & ~later, whole_set=True)
            variants += [self._settled(premise, left & ~later)] if premise else []
        return min(
            variants, key=lambda v: self.bits(self._reduced([*before, v, *after], position + 1))
        )

    def _reduced(self, premises: list[Premise], keep: int = 0) -> list[Premise]:
        """Without the rules that cost more bits than they save, from the last to the first."""
        earlier = list(itertools.accumulate(map(self.cover, premises), operator.or_, initial=0))
        kept, later, bits = [], 0, self._error_bits(earlier[-1])
        for position in reversed(range(keep, len(premises))):
            others, premise = earlier[position] | later, premises[position]
            own, without = self.cover(premise) & ~others, self._error_bits(others)
            mostly_right = 2 * (own & self.positives).bit_count() > own.bit_count()
            if mostly_right and bits + self._rule_bits([premise]) <= without:
                kept.append(premise)
                later |= self.cover(premise)
            else:
                bits = without
        return premises[:keep] + kept[::-1]
