"""Whether any possible row is covered by no rule, or by two.

The values that the rules mention cut each column into *atoms*, within which no condition changes. A
*region* allows some atoms of each column, as bits. Regions are divided until every rule is settled.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.operations import as_bits
from covey._frames import Column, Schema
from covey._logic.condition import Condition
from covey._logic.rule import Rule
from covey._logic.text import is_time

type Region = dict[str, int]
type Cut = tuple[str, int]

_MOST_STEPS = 3_000_000


def _atoms(
    name: str, tests: list[Condition], known: Column | None, levels: Sequence[Any] | None
) -> tuple[Column, HostArray]:
    """The column, and one encoded cell for each of its atoms."""
    values = [value for test in tests for value in test.values]
    if levels is not None and any(test.compares for test in tests):
        return Column(name), np.array(levels, np.float64)
    if levels is None and known is not None and known.categorical:
        levels = known.levels
    elif levels is None and values and all(isinstance(value, bool) for value in values):
        levels = (False, True)
    if levels is None and any(isinstance(value, str) for value in values):
        levels = (*dict.fromkeys(values), object())  # and any category that no rule names
    if levels is not None:
        return Column(name, "nominal", tuple(levels)), np.arange(float(len(levels)))
    column = Column(name, "time" if any(map(is_time, values)) else "numeric")
    points = np.array([column.encoded(value) for value in values] or [0.0])
    cells = np.unique([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)])
    return column, cells[np.isfinite(cells)]


class Regions:
    def __init__(
        self,
        rules: Sequence[Rule],
        schema: Schema | None,
        levels: Mapping[str, Sequence[Any]],
        missing: bool,
    ) -> None:
        by_column = defaultdict(list)
        for condition in (p for rule in rules for c in rule.conditions for p in c.parts()):
            by_column[condition.column].append(condition)
        self.rules, self.everything = rules, dict[str, int]()
        self.judged: dict[int, list[int]] = {}
        for name, tests in by_column.items():
            column, cells = _atoms(name, tests, schema[name] if schema else None, levels.get(name))
            cells = np.append(cells, np.nan) if missing else cells
            self.everything[name] = (1 << len(cells)) - 1
            self.judged |= {id(test): [*map(as_bits, test.judge(cells, column))] for test in tests}

    def _settle(self, conditions: Sequence[Condition], region: Region) -> bool | Cut:
        """Whether the conditions hold throughout a region or nowhere; or else how to divide it."""
        cut: bool | Cut = True
        for condition in conditions:
            allowed, (passes, unread) = region[condition.column], self.judged[id(condition)]
            state: bool | Cut
            if not allowed & ~passes:
                continue
            if condition.fallback is None or not allowed & unread:
                state = (condition.column, passes) if allowed & passes else False
            elif allowed & ~unread:
                state = (condition.column, unread)
            else:
                state = self._settle(condition.fallback, region)
            if state is False:
                return False
            cut = state if cut is True else cut
        return cut

    def somewhere(self, overlap: bool) -> bool:
        """Whether there is a row that two rules cover; or, without `overlap`, that none does."""
        waiting, steps = [(self.everything, list(self.rules))], 0
        while waiting:
            region, rules = waiting.pop()
            if (steps := steps + len(rules) + 1) > _MOST_STEPS:
                raise ValueError("These rules are too intricate to check for every row: pass X.")
            states = [self._settle(rule.conditions, region) for rule in rules]
            rules = [rule for rule, state in zip(rules, states, strict=True) if state]
            certain, cuts = states.count(True), [s for s in states if isinstance(s, tuple)]
            if certain > 1 if overlap else not rules:
                return True
            if len(rules) > 1 if overlap else not certain:
                name, atoms = cuts[0]
                waiting += [
                    (region | {name: region[name] & part}, rules) for part in (atoms, ~atoms)
                ]
        return False
