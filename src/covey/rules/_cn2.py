"""CN2: Clark and Niblett (1989), with the Laplace estimate of Clark and Boswell (1991)."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from covey._backend.arrays import HostArray
from covey._backend.parameters import as_count, as_share
from covey._logic import Rule
from covey.kernels import PARTS, ROWS, Criterion, SortedColumns, Target, branch_gain, class_sums
from covey.rules._covering import Found, decision_list, sequential_covering
from covey.rules._examples import Cover, Examples, Premise, candidates
from covey.rules._learner import RuleLearner


class CN2(RuleLearner):
    """Rules found one at a time by beam search, each the most accurate by Laplace's estimate.

    A numeric column offers both sides of its most informative threshold on the rows that the rule
    covers so far. A condition fails on a missing cell.

    Parameters
    ----------
    ordered : bool
        True for a decision list. False for rules that each stand alone, and vote with the class
        counts of the training rows that they cover.
    beam_width : int
    max_conditions : int
    min_covered : int, optional
        The fewest rows that a rule may cover. By default one in 500, and at least 1.
    alpha : float
        A rule's classes must differ from those of all rows at this level of the likelihood-ratio
        test. 1 turns the test off; a lower level gives fewer and wider rules.
    categorical_features, device
        As for `covey.tree.DecisionTreeClassifier`.

    Attributes
    ----------
    classes_ : array
    rules_ : RuleSet

    Examples
    --------
    >>> CN2().fit([["red"], ["red"], ["red"], ["green"], ["amber"]], list("sssgg")).rules_
    1. if x0 = red then s  (3 of 3)
    otherwise g  (2 of 2)
    """

    def __init__(
        self,
        *,
        ordered: bool = True,
        beam_width: int = 5,
        max_conditions: int = 5,
        min_covered: int | None = None,
        alpha: float = 1.0,
        categorical_features: Any = None,
        device: str | None = None,
    ) -> None:
        self.ordered = ordered
        self.beam_width = beam_width
        self.max_conditions = max_conditions
        self.min_covered = min_covered
        self.alpha = alpha
        self.categorical_features = categorical_features
        self.device = device

    def _learn(self, examples: Examples) -> list[Rule]:
        least = max(1, examples.count // 500) if self.min_covered is None else self.min_covered
        settings = (
            as_count(self.beam_width, "beam_width"),
            as_count(self.max_conditions, "max_conditions"),
            as_count(least, "min_covered"),
            as_share(self.alpha, "alpha"),
        )
        everyone = uncovered = examples.everyone
        if self.ordered:
            beam = _Beam(examples, None, examples.target(), *settings)
            found = sequential_covering(examples, everyone, everyone, beam.best_rule)
            return decision_list(examples, found)
        rules = []
        for code, members in enumerate(examples.of_class):
            beam = _Beam(examples, code, examples.target(code), *settings)
            for premise, _ in sequential_covering(
                examples, everyone, members, beam.best_rule, True
            ):
                rules.append(examples.rule(premise, code, examples.cover(premise)))
                uncovered &= ~examples.cover(premise)
        return [*rules, examples.default(uncovered)]


class _Beam(NamedTuple):
    examples: Examples
    code: int | None  # the class to find rules for; None for whichever is most common
    target: Target
    width: int
    depth: int
    least: int
    alpha: float

    def _hits(self, sums: HostArray) -> HostArray:
        return sums[..., PARTS].max(axis=-1) if self.code is None else sums[..., PARTS][..., 1]

    def _laplace(self, hits: HostArray, rows: HostArray) -> HostArray:
        return (hits + 1) / (rows + len(self.examples.classes))

    def _sums(self, cover: Cover) -> HostArray:
        counts = self.examples.class_counts(cover).astype(float)
        if self.code is not None:
            counts = np.array([counts.sum() - counts[self.code], counts[self.code]])
        return class_sums(counts)

    def best_rule(self, left: Cover) -> Found | None:
        examples, whole, prior = self.examples, self._sums(left), self._sums(self.examples.everyone)
        # A rule must beat saying nothing; one that stands alone must also be mostly right.
        bar = max(self._laplace(self._hits(whole), whole[ROWS]), 0 if self.code is None else 0.5)
        critical = chdtri(max(self.target.width - 1, 1), self.alpha) / (2 * np.log(2))
        best: Premise = ()
        beam: list[tuple[Premise, Cover, SortedColumns]] = [((), left, examples.columns)]
        for _ in range(self.depth):
            offers = []
            for premise, cover, columns in beam:
                columns = examples.narrowed(columns, cover)
                options = candidates(columns, self.target, Criterion.ENTROPY, self.least)
                hits, rows = self._hits(options.sums), options.sums[:, ROWS]
                fit = (hits > 0) & (self.least <= rows) & (rows < cover.bit_count())
                fit &= branch_gain(Criterion.ENTROPY, options.sums, prior) >= critical - 1e-9
                worths = np.where(fit, self._laplace(hits, rows), 0)
                for i in np.argsort(-worths, stable=True)[: min(2 * self.width, fit.sum())]:
                    ceiling = self._laplace(hits[i], hits[i])  # were it narrowed to its hits
                    offers.append((worths[i], ceiling, (*premise, options.test(i)), cover, columns))
            offers.sort(key=lambda offer: -offer[0])
            if offers and offers[0][0] > bar:
                bar, best = offers[0][0], offers[0][2]
            beam = []
            for _, ceiling, premise, cover, columns in offers:
                if ceiling > bar and len(beam) < self.width:
                    cover &= examples.passing(premise[-1])
                    beam += [(premise, cover, columns)] * all(
                        cover != other for _, other, _ in beam
                    )
        if not best:
            return None
        code = (
            examples.class_counts(examples.cover(best, left)).argmax()
            if self.code is None
            else self.code
        )
        return Found(best, int(code))
