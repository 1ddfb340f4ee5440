"""One if-then rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from covey._backend.arrays import HostArray
from covey._logic.condition import Condition
from covey._logic.text import shown


@dataclass(frozen=True)
class Rule:
    """If all `conditions` hold, predict `outcome`.

    Attributes
    ----------
    conditions : tuple of Condition
    outcome : a label, or an amount
    counts : tuple of (label, weight), optional
        The classes of the training rows that it covered. They are its votes and its probabilities.
        A rule without them casts one vote for its outcome.
    """

    conditions: Sequence[Condition]
    outcome: Any
    counts: tuple[tuple[Any, float], ...] | None = None

    def __post_init__(self) -> None:
        alone = isinstance(self.conditions, Condition)
        object.__setattr__(self, "conditions", (self.conditions,) if alone else (*self.conditions,))

    @classmethod
    def counting(
        cls,
        conditions: Sequence[Condition],
        classes: HostArray,
        weights: HostArray,
        code: Any = None,
    ) -> "Rule":
        """A rule that covered these `weights` of `classes`, for the heaviest or else for `code`."""
        (present,) = weights.nonzero()
        counts = zip(classes[present].tolist(), weights[present].tolist(), strict=True)
        return cls(conditions, classes.item(weights.argmax() if code is None else code), (*counts,))

    @property
    def votes(self) -> tuple[tuple[Any, float], ...]:
        return self.counts or ((self.outcome, 1),)

    @property
    def training_accuracy(self) -> float:
        return dict(self.votes).get(self.outcome, 0) / sum(weight for _, weight in self.votes)

    def premise(self, surrogates: bool = False) -> str:
        conditions = list(self.conditions)
        if not surrogates:  # a tree's earlier test on the same categories adds only its fallback
            conditions = [
                c for i, c in enumerate(conditions) if not _narrowed(c, conditions[i + 1 :])
            ]
        return " and ".join(condition.text(surrogates) for condition in conditions) or "true"

    def conclusion(self) -> str:
        amount = isinstance(self.outcome, float) and self.counts is None
        text = f"{self.outcome:.10g}" if amount else shown(self.outcome)
        if not self.counts:
            return text
        total = sum(weight for _, weight in self.counts)
        return f"{text}  ({dict(self.counts).get(self.outcome, 0):.10g} of {total:.10g})"

    def __str__(self) -> str:
        return f"if {self.premise()} then {self.conclusion()}"


def _narrowed(condition: Condition, later: list[Condition]) -> bool:
    return condition.op == "in" and any(
        (other.column, other.op) == (condition.column, "in")
        and {*other.value} <= {*condition.value}
        for other in later
    )
