"""How a table's columns are made comparable, learned from training rows alone."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.memory import check_result_fits
from covey._backend.sources import loaded
from covey._backend.text import aligned, counted, number
from covey._frames import Column, Schema, Table, learn_table, select_columns
from covey._frames.cells import column_labels
from covey._logic import shown
from covey.workflows._roles import category_counts, why_unusable, why_unwise

_SKEWED, _FENCE, _INDICATORS = 2.0, 3.0, 20
_NORMAL_GAP = 2 / math.sqrt(math.pi)  # the mean difference between two standard normal values


@dataclass(frozen=True)
class Step:
    """What is done to one column."""

    column: Column
    gaps: int
    typical: float  # the median, or the most common category
    weight: float = 1.0
    center: float = 0.0
    scale: float = 1.0
    knee: float = 0.0  # if positive, values well above it are put on a logarithmic scale
    fences: tuple[float, float] = (-math.inf, math.inf)  # once scaled; beyond them lie strays
    common: tuple[int, ...] = ()  # the categories that get a column of their own in a matrix

    @property
    def nominal(self) -> bool:
        return self.column.kind == "nominal"

    @classmethod
    def learn(cls, cells: HostArray, column: Column) -> "Step":
        present = cells[~np.isnan(cells)].astype(np.float64, copy=False)
        gaps = len(cells) - len(present)
        if column.kind == "nominal":
            counts = category_counts(present, column)
            common = np.argsort(-counts, stable=True)[: min(_INDICATORS, np.count_nonzero(counts))]
            # A mismatch is weighted so that, on average, it counts as much as a number's
            # difference.
            mismatch = max(1 - float(np.sum((counts / len(present)) ** 2)), 0.5)
            return cls(
                column, gaps, float(common[0]), _NORMAL_GAP / mismatch, common=(*common.tolist(),)
            )
        typical, knee = float(np.quantile(present, 0.5, method="lower")), 0.0
        if column.kind == "numeric" and present.min() >= 0 and (skew := _skew(present)) > _SKEWED:
            knee = float(np.quantile(present[present > 0], 0.1))
            knee *= abs(_skew(np.arcsinh(present / knee))) < skew - 1
        values = np.arcsinh(present / knee) if knee else present
        low, high = _fences(values)
        inside = values[(low <= values) & (values <= high)]
        center, scale = _mean_and_spread(inside)
        fences = (low - center) / scale, (high - center) / scale
        return cls(column, gaps, typical, 1.0, center, scale, knee, fences)

    def scaled(self, cells: HostArray) -> HostArray:
        if self.nominal:
            return cells
        cells = np.where(cells < 0, np.nan, cells) if self.column.categorical else cells
        cells = cells.astype(np.float64, copy=False)
        with np.errstate(over="ignore"):
            scaled = (
                (np.arcsinh(cells / self.knee) if self.knee else cells) - self.center
            ) / self.scale
        return scaled.clip(-1e15, 1e15)  # as far off as can matter, and still safe to square

    def text(self, value: float) -> str:
        """An encoded value in the column's own terms."""
        if self.column.kind == "numeric":
            return number(value)
        if self.column.kind == "time":
            unit = 864e8 if self.scale > 5 * 864e8 else 1e6
            value = round(value / unit) * unit
        return shown(self.column.decoded(value))


def _fences(values: HostArray) -> tuple[float, float]:
    low = float(np.quantile(values, 0.01, method="higher"))
    high = float(np.quantile(values, 0.99, method="lower"))
    reach = _FENCE * (high - low) if high > low and len(values) >= 10 else math.inf
    return low - reach, high + reach


def _mean_and_spread(values: HostArray) -> tuple[float, float]:
    unit = float(np.ptp(values)) or 1.0
    offsets = (values - values[0]) / unit
    return float(values[0] + unit * offsets.mean()), unit * float(offsets.std()) or 1.0


def _skew(values: HostArray) -> float:
    values = np.clip(values, *_fences(values))
    center, spread = _mean_and_spread(values)
    scores = (values - center) / spread
    return float(np.mean(scores * scores * scores))


@dataclass(frozen=True, repr=False)
class Preparation:
    """The record of what was done to each column. It prints as a table.

    Attributes
    ----------
    steps : tuple
        One for each column that is kept.
    left_out : dict
        The other columns, and why.
    """

    schema: Schema  # of all the columns
    steps: tuple[Step, ...]
    left_out: Mapping[str, str]
    gaps: Literal["median", "skipped", "segment"] = "median"

    @classmethod
    def learn(
        cls,
        table: Table,
        chosen: bool = False,
        supervised: bool = False,
        left_out: Mapping[str, str] | None = None,
    ) -> "Preparation":
        """If the user has `chosen` the columns, all that vary are kept."""
        reasons, steps = dict(left_out or {}), []
        for column in table.schema.columns:
            cells = table.cells(column.name)
            why = reasons.get(column.name) or why_unusable(cells)
            if why := why or (None if chosen else why_unwise(cells, column, supervised)):
                reasons[column.name] = why
            else:
                steps.append(Step.learn(cells, column))
        if not steps:
            listed = "; ".join(f"{name!r} is {why}" for name, why in list(reasons.items())[:10])
            raise ValueError(f"No column is left to work on ({listed}). Name the columns to use.")
        return cls(table.schema, tuple(steps), reasons)

    @property
    def inputs(self) -> Schema:
        return Schema(tuple(step.column for step in self.steps), self.schema.named)

    @property
    def used(self) -> list[Step]:
        return [step for step in self.steps if step.weight]

    def reweighted(self, factors: Mapping[str, float]) -> "Preparation":
        steps = (
            dataclasses.replace(s, weight=s.weight * factors.get(s.column.name, 1))
            for s in self.steps
        )
        return dataclasses.replace(self, steps=tuple(steps))

    def read(self, X: Any) -> Table:
        """The kept columns of any table. A frame may lack the others, or have more."""
        if isinstance(X, Table) and all(step.column in X.schema.columns for step in self.steps):
            return X.select(self.inputs.names)
        return (
            self.schema.encode(X, "the model", only=self.inputs.names)
            .on_host()
            .select(self.inputs.names)
        )

    def coordinates(self, table: Table) -> HostArray:
        """The used columns: scaled, or as codes, with NaN for gaps."""
        points = np.empty((table.rows, len(self.used)))
        for index, step in enumerate(self.used):
            points[:, index] = step.scaled(table.cells(step.column.name))
        return points

    @property
    def gower(self) -> dict[str, Any]:
        """The options of an estimator that measures between `coordinates`."""
        nominal = [index for index, step in enumerate(self.used) if step.nominal]
        weights = [step.weight for step in self.used]
        parameters = {"w": weights, "ranges": [1.0] * len(weights), "categorical": nominal}
        return {"metric": "gower", "metric_params": parameters}

    def matrix(self, table: Table, fenced: bool = True) -> HostArray:
        """Numbers only, for methods that take nothing else. Gaps get the median, and each common
        category a column of zeros and ones."""
        width = sum(len(step.common) or 1 for step in self.used)
        what = f"A matrix of {table.rows:,} prepared rows"
        check_result_fits(table.place, 8 * width * table.rows, what, "Pass fewer at a time.")
        columns = []
        for step in self.used:
            cells = table.cells(step.column.name)
            if step.nominal:
                columns += [cells == code for code in step.common]
                continue
            scaled = step.scaled(cells)
            scaled[np.isnan(scaled)] = step.scaled(np.array([step.typical]))[0]
            columns.append(scaled.clip(*step.fences) if fenced else scaled)
        return np.stack(columns, axis=1, dtype=np.float32)

    @property
    def matrix_sources(self) -> list[str]:
        """The table's column behind each of the matrix's."""
        return [step.column.name for step in self.used for _ in step.common or [0]]

    def record(self) -> list[list[str]]:
        """A line for each column: its name, its kind, and what was done."""
        steps = {s.column.name: s for s in self.steps}
        kinds = {c.name: c.kind for c in self.schema.columns}
        return [
            [
                name,
                kinds.get(name, ""),
                self._done(steps[name]) if name in steps else f"left out: {self.left_out[name]}",
            ]
            for name in dict.fromkeys([*kinds, *self.left_out])
        ]

    def _done(self, step: Step) -> str:
        if not step.weight:
            return "described, but not used: it is unrelated to the other columns"
        if step.nominal:
            done = [f"{len(step.column.levels):,} categories"]
            done += [f"a mismatch counts as {step.weight:.2g} sd"] * (self.gaps == "skipped")
        elif step.knee:
            done = ["skewed, so put on a log scale; standardised"]
        elif step.column.kind == "numeric":
            done = [f"standardised from mean {number(step.center)}, sd {number(step.scale)}"]
        else:
            done = ["standardised" if step.column.kind == "time" else "ranked and standardised"]
        if not step.nominal and step.weight > 1:
            done.append("given extra weight, as the groups show in it alone")
        if step.gaps:
            fate = {
                "skipped": "left out of distances",
                "segment": "filled from the row's segment",
                "median": "matching none"
                if step.nominal
                else f"filled with the median, {step.text(step.typical)}",
            }
            done.append(f"{counted(step.gaps, 'gap')} {fate[self.gaps]}")
        return "; ".join(done)

    def __repr__(self) -> str:
        return "\n".join(aligned([["column", "kind", "treatment"], *self.record()], range(3)))


def read_table(
    X: Any, columns: Sequence[str] | None, exclude: Sequence[str], categorical: Any, *keep: str
) -> tuple[Table, dict[str, str]]:
    """The columns that the user asked for and those to `keep`; and why the others are not."""
    columns, exclude = ([v] if isinstance(v, str) else list(v or ()) for v in (columns, exclude))
    X = loaded(X)
    labels = column_labels(X)
    table = X if isinstance(X, Table) and categorical is None else None
    table = learn_table(X, categorical).on_host() if labels is None else table
    names = table.columns if table else [str(label) for label in labels or ()]
    for name in (*columns, *exclude, *keep):
        if str(name) not in names:
            raise ValueError(f"There is no column {name!r}. The columns are {names[:30]}.")
    asked = set(map(str, columns or names)) - set(map(str, exclude)) | set(keep)
    left_out = {name: "as asked" for name in names if name not in asked}
    if table is None:
        kept = [label for label in labels or () if str(label) in asked]
        if not kept:
            raise ValueError("No column is left to work on: all are excluded.")
        table = learn_table(select_columns(X, kept) if left_out else X, categorical)
    return table, left_out
