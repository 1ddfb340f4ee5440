"""Rules as one expression of standard SQL."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from covey._logic.condition import Condition
from covey._logic.rule import Rule
from covey._logic.text import is_time, time_text

_LONGEST_CHAIN = 16  # databases limit how deep an expression goes, and each operator is a level


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}.")
    return mark + text.replace(mark, 2 * mark) + mark


def literal(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, Integral):
        return str(int(value))
    if isinstance(value, Real):
        number = float(value)
        return repr(number) if math.isfinite(number) else f"{'-' * (number < 0)}9e999"
    return _quoted(time_text(value) if is_time(value) else str(value), "'")


def _chain(terms: Sequence[str], operator: str, if_none: str) -> str:
    while len(terms) > _LONGEST_CHAIN:
        starts = range(0, len(terms), _LONGEST_CHAIN)
        terms = [f"({operator.join(terms[i : i + _LONGEST_CHAIN])})" for i in starts]
    return operator.join(terms) or if_none


def _all(conditions: Sequence[Condition]) -> str:
    return _chain([_condition(condition) for condition in conditions], " AND ", "1 = 1")


def _condition(condition: Condition) -> str:
    """NULL stands for false, which is safe because no condition is ever negated."""
    name, values = _quoted(condition.column, '"'), [literal(value) for value in condition.values]
    if condition.op == "missing":
        return f"{name} IS NULL"
    if condition.op == "between":
        main = f"{name} >= {values[0]} AND {name} < {values[1]}"
    elif condition.compares:
        main = f"{name} {condition.op} {values[0]}"
    elif not values:
        main = f"{name} IS NOT NULL" if condition.negated else "1 = 0"
    elif len(values) == 1:
        main = f"{name} {'<>' if condition.negated else '='} {values[0]}"
    else:
        main = f"{name} {condition.op.upper()} ({', '.join(values)})"
    if condition.if_missing is None:
        return main
    unread = f"{name} IS NULL"
    if condition.others is not None:
        read = ", ".join([*values, *map(literal, condition.others)])
        unread = f"({unread} OR {name} NOT IN ({read}))"
    if condition.if_missing:
        unread += f" AND {_all(condition.if_missing)}"
    return f"({main} OR {unread})"


def first_match(rules: Sequence[Rule], default: Any) -> str:
    lines = [f"WHEN {_all(rule.conditions)} THEN {literal(rule.outcome)}" for rule in rules]
    body = "".join(f"  {line}\n" for line in lines or ["WHEN 1 = 0 THEN NULL"])
    return f"CASE\n{body}  ELSE {literal(default)}\nEND"


def most_votes(rules: Sequence[Rule], classes: Sequence[Any], default: Any) -> str:
    premises = [_all(rule.conditions) for rule in rules]
    tallies = []
    for position, label in enumerate(classes):
        terms = [
            f"CASE WHEN {premise} THEN {literal(weight)} ELSE 0 END"
            for rule, premise in zip(rules, premises, strict=True)
            if (weight := dict(rule.votes).get(label))
        ]
        votes = _chain(terms, "\n      + ", "0")
        tallies.append(
            f"SELECT {literal(label)} AS outcome, {position} AS turn,\n      {votes} AS votes"
        )
    return (
        "(SELECT CASE WHEN tally.votes > 0 THEN tally.outcome "
        f"ELSE {literal(default)} END FROM (\n    "
        + "\n    UNION ALL ".join(tallies)
        + "\n  ) AS tally ORDER BY tally.votes DESC, tally.turn LIMIT 1)"
    )
