"""``covey predict``."""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import ClusterMixin

from covey._backend.arrays import HostArray
from covey._backend.text import counted, find_name, listed, number
from covey._backend.validation import rows_from
from covey._frames import Column, Schema, Table
from covey.cli.job import Job, job
from covey.cli.options import Dialect, Outputs
from covey.io.sheet import Sheet
from covey.neighbors import NearestNeighbors
from covey.report import Section
from covey.rules import RuleSet
from covey.saving._archive import read_archive
from covey.workflows import Screening, Segmentation
from covey.workflows._scaled import ScaledClustering, ScaledSearch, neighbor_columns

_SHOWN = 30
_DOUBTS = {
    "far": "far from every segment",
    "mostly_missing": "mostly missing",
    "unseen_category": "with a category not seen before",
}


def inputs_of(model: Any) -> tuple[Schema, bool]:
    """The columns that a model needs, and whether they may have gaps."""
    if isinstance(model, ScaledClustering | ScaledSearch):
        return model.inputs, model.means is None
    if hasattr(model, "inputs"):
        return model.inputs, True
    if isinstance(model, RuleSet) and model.schema:
        return model.schema, True
    answers = hasattr(model, "predict") or isinstance(model, NearestNeighbors)
    if not (answers and hasattr(model, "n_features_in_")):
        raise ValueError(
            f"The file holds a {type(model).__name__}, which is not a fitted model that "
            "can predict."
        )
    if hasattr(model, "_schema") or model._metric.mixture:
        return model._schema if hasattr(model, "_schema") else model._metric.mixture.schema, True
    names = getattr(model, "feature_names_in_", [f"x{i}" for i in range(model.n_features_in_)])
    return Schema(tuple(map(Column, names)), hasattr(model, "feature_names_in_")), False


def run(outputs: Outputs, dialect: Dialect, model: Path, file: Path, **_: Any) -> None:
    fitted, manifest = read_archive(model)
    inputs_of(fitted)  # a file that holds no model is refused before the table is read
    with job("Predictions for", file, dialect, outputs, "cpu", model) as current:
        current.unnamed_width = manifest.get("unnamed_width")
        apply(current, fitted)
        current.finish()


def apply(current: Job, model: Any) -> None:
    """Write the model's results for the job's file, a batch at a time, and describe them."""
    inputs, takes_gaps = inputs_of(model)
    expected, tally = dict(zip(_positions(current, inputs), inputs.columns, strict=True)), _Tally()

    def sheets() -> Iterator[Sheet]:
        waiting: list[
            Sheet
        ] = []  # batches with no usable row, until one shows what results there are
        for start, sheet, (table, rows, notes) in current.tables(expected, "Applying the model"):
            tally.notes |= dict.fromkeys(notes)
            if not takes_gaps and not (whole := ~np.isnan(table.values).any(axis=1)).all():
                tally.rows["gaps"].append(rows[~whole] + start)
                table, rows = table.take(np.flatnonzero(whole)), rows[whole]
            if len(rows):
                with rows_from(start):
                    tally.add(results := _results(model, table), rows + start)
            if tally.count:
                none = {name: values[:0] for name, values in results.items()}
                yield from (earlier.with_results(none, rows[:0]) for earlier in waiting)
                yield sheet.with_results(results if len(rows) else none, rows)
            waiting = [] if tally.count else [*waiting, sheet]
        if not tally.count:
            raise ValueError(
                "Every row has a gap, and this model takes none."
                if tally.rows["gaps"]
                else "No row has a value in the columns to be used."
            )

    first = next(rest := sheets())
    current.write(itertools.chain([first], rest), tally.names)
    deque(rest, maxlen=0)  # the summary needs them even if nothing is written
    tally.describe(current, isinstance(model, Segmentation))


def _positions(current: Job, inputs: Schema) -> list[int]:
    names, wanted = current.file.head.distinct_names, inputs.names
    found = [find_name(name, names) for name in wanted]
    head = current.file.head
    # Positions mean what they did only in a file that is laid out as the model's own was.
    shifted = head.unnamed_width and current.unnamed_width not in (None, head.unnamed_width)
    if shifted or not inputs.named or (not head.has_header and None in found):
        if len(names) != len(wanted):
            other = current.unnamed_width not in (None, len(wanted))
            whole = f", or all {current.unnamed_width} of the file that it learned from" * other
            raise ValueError(
                "Columns cannot be matched by name, so the file must have just the "
                f"model's {len(wanted)}, in order{whole}. It has {len(names)}."
            )
        return list(range(len(names)))
    if absent := [name for name, own in zip(wanted, found, strict=True) if own is None]:
        raise ValueError(
            "The model needs columns that the file lacks: "
            f"{listed([repr(name) for name in absent])}."
        )
    return [names.index(name) for name in found if name]


def _results(model: Any, table: Table) -> Mapping[str, HostArray]:
    if isinstance(model, Segmentation):
        found = model.assign(table)
        return {"cluster": found.pop("segment"), **found}
    if isinstance(model, ScaledSearch):
        return model.neighbors(table)
    if isinstance(model, NearestNeighbors):
        return neighbor_columns(*model.kneighbors(table))
    if isinstance(model, Screening):
        return model.assess(table)
    if hasattr(model, "outlier_score"):
        scores = model.outlier_score(table)
        return {"outlier_score": scores, "outlier": scores > model.threshold_}
    predicted = model.predict(table)
    if predicted.ndim == 2:
        return {"predicted": predicted[:, 0]} | {
            f"predicted {i + 1}": own for i, own in enumerate(predicted.T) if i
        }
    clusters = isinstance(model, ScaledClustering | ClusterMixin)
    return {"cluster" if clusters else "predicted": predicted}


class _Tally:
    """What the batches' results come to."""

    def __init__(self) -> None:
        self.count, self.names, self.notes = 0, list[str](), dict[str, None]()
        self.rows = defaultdict[str, list[HostArray]](list)
        self._labels, self._amounts = Counter[Any](), list[tuple[float, float, float]]()

    @property
    def _main(self) -> str:
        return next(
            key for key in ("cluster", "outlier", "predicted", "distance 1") if key in self.names
        )

    def add(self, results: Mapping[str, HostArray], rows: HostArray) -> None:
        self.count, self.names = self.count + len(rows), list(results)
        for doubt in _DOUBTS.keys() & results.keys():
            self.rows[doubt].append(rows[results[doubt]])
        values = results[self._main]
        if values.dtype.kind == "f":
            self._amounts.append((values.min(), values.sum(dtype=np.float64), values.max()))
        else:
            labels, counts = np.unique(
                values.astype(str) if values.dtype == object else values, return_counts=True
            )
            self._labels.update(dict(zip(labels.tolist(), counts.tolist(), strict=True)))

    def _numbers(self, key: str) -> list[int]:
        return (np.concatenate(self.rows[key]) + 1).tolist() if self.rows[key] else []

    def describe(self, current: Job, has_doubts: bool) -> None:
        current.notes += list(self.notes)[:_SHOWN]
        if lacking := self._numbers("gaps"):
            current.notes.append(
                f"This model takes no gaps, so it passed over rows {listed(lacking)}."
            )
        if has_doubts:
            doubtful = {key: self._numbers(key) for key in _DOUBTS}
            lines = [
                f"{counted(len(own), 'row')} {_DOUBTS[key]}: {listed(own)}"
                for key, own in doubtful.items()
                if own
            ]
            current.add(
                Section("Doubtful rows", lines),
                flagged={key: len(own) for key, own in doubtful.items()},
            )
        name, facts = self._main, dict[str, Any](rows_used=self.count)
        if self._amounts:
            least, sums, greatest = np.transpose(self._amounts)
            facts[name] = {
                "least": least.min(),
                "mean": sums.sum() / self.count,
                "greatest": greatest.max(),
            }
            table = [["", name], *([key, number(value)] for key, value in facts[name].items())]
        else:
            facts["counts"] = dict(
                sorted(self._labels.items(), key=lambda item: (isinstance(item[0], str), item[0]))
            )
            common = Counter(facts["counts"]).most_common(_SHOWN)
            table = [[name, "rows"], *([str(label), f"{count:,}"] for label, count in common)]
        heading = f"Applied the model to {self.count:,} of {counted(current.file.count, 'row')}."
        current.add(Section("Results", [heading], table, (0,)), **facts)
