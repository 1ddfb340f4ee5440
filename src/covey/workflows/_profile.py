"""What sets each group of rows apart from the whole, in the table's own units."""

from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.labels import members_by_label
from covey._frames import Table
from covey._logic import shown
from covey.workflows._preparation import Preparation, Step

_NOTABLE, _MOST_TRAITS = 0.3, 4


class Trait(NamedTuple):
    """One column in one segment."""

    column: str
    center: Any  # the mean, the median level or the most common category; None if all are missing
    effect: float  # the difference from the whole, in standard deviations
    text: str


def _of_numbers(cells: HostArray, groups: list[HostArray], step: Step) -> list[Trait]:
    scaled = step.scaled(cells)
    # A mean says little of a long tail or beside a stray value.
    strays = (scaled < step.fences[0]).any() or (scaled > step.fences[1]).any()
    by_median = step.knee or strays or step.column.categorical

    def summary(own: HostArray) -> tuple[float, float]:
        mean = own[0] + np.mean(own - own[0], dtype=np.float64)
        median = np.quantile(own, 0.5, method="lower") if by_median else mean
        return float(median if step.column.categorical else mean), float(median)

    present, traits = ~np.isnan(scaled), []
    usual, level = summary(cells[present])[1], scaled[present].clip(*step.fences).mean()
    for members in groups:
        if not len(members := members[present[members]]):
            traits.append(
                Trait(step.column.name, None, 0.0, f"{shown(step.column.name)} is missing")
            )
            continue
        center, typical = summary(cells[members])
        effect = float(scaled[members].clip(*step.fences).mean() - level)
        words = ("later", "earlier") if step.column.kind == "time" else ("higher", "lower")
        text = (
            f"{words[effect < 0]} {shown(step.column.name)}: {'median' if by_median else 'mean'} "
            f"{step.text(typical)}, against {step.text(usual)}"
        )
        traits.append(Trait(step.column.name, step.column.decoded(center), effect, text))
    return traits


def _of_categories(cells: HostArray, groups: list[HostArray], step: Step) -> list[Trait]:
    def shares(own: HostArray) -> HostArray:
        counts = np.bincount(own[own >= 0].astype(np.intp), minlength=len(step.column.levels))
        return counts / max(int(counts.sum()), 1)

    overall, name, traits = shares(cells), step.column.name, []
    for members in groups:
        own = shares(cells[members])
        code = int((own - overall).argmax())
        # Cohen's h, which stays modest for a rare category that is merely less rare.
        effect = 2 * float(np.arcsin(own[code] ** 0.5) - np.arcsin(overall[code] ** 0.5))
        text = (
            f"{shown(name)} is {step.text(code)} for {own[code]:.0%}, against {overall[code]:.0%}"
        )
        center = step.column.decoded(int(own.argmax())) if own.any() else None
        traits.append(Trait(name, center, max(effect, 0.0), text))
    return traits


def profile(table: Table, preparation: Preparation, labels: HostArray, k: int) -> list[list[Trait]]:
    """Each segment's trait in each column. Rows labelled -1 count only in the whole."""
    groups = [*members_by_label(labels + 1)[1:], *[labels[:0]] * k][:k]
    by_column = (
        (_of_categories if step.nominal else _of_numbers)(
            table.cells(step.column.name), groups, step
        )
        for step in preparation.steps
    )
    return [list(traits) for traits in zip(*by_column, strict=True)]


def notable(traits: list[Trait]) -> list[str]:
    ranked = sorted(traits, key=lambda trait: -abs(trait.effect))[:_MOST_TRAITS]
    return [t.text for t in ranked if abs(t.effect) >= _NOTABLE] or ["much like the whole"]
