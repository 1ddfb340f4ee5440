"""Sequential covering: learn a rule, take away the rows that it settles, and go on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from covey._backend.progress import report
from covey._logic import Condition, Rule
from covey.rules._examples import Cover, Examples, Test


class Found(NamedTuple):
    premise: Sequence[Test | Condition]
    code: int


def sequential_covering(
    examples: Examples,
    left: Cover,
    sought: Cover,
    learn_one: Callable[[Cover], Found | None],
    keep_others: bool = False,
) -> list[Found]:
    """Rules for the `sought` rows among those `left`, until `learn_one` finds none.

    With `keep_others`, covered rows that were not sought stay, to count against later rules too.
    """
    total, rules = (left & sought).bit_count(), []
    while left & sought and (found := learn_one(left)):
        rules.append(found)
        left ^= examples.cover(found.premise, left & sought if keep_others else left)
        report("Learning rules", total - (left & sought).bit_count(), total)
    return rules


def decision_list(examples: Examples, found: list[Found], default: int | None = None) -> list[Rule]:
    """Rules with the counts of the rows that reach them, and last the default.

    A rule predicts the most common class among those rows, and one that none reach is dropped.
    """
    rules, left = [], examples.everyone
    for premise, code in found:
        if cover := examples.cover(premise, left):
            counts = examples.class_counts(cover)
            rules.append(
                examples.rule(
                    premise, int(counts.argmax()) if counts[code] < counts.max() else code, cover
                )
            )
            left ^= cover
    return [
        *rules,
        examples.default(left) if left or default is None else examples.rule((), default, 0),
    ]
