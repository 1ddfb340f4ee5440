"""What all commands on a table do first and last: read it, and deliver the results."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.devices import gpu_place
from covey._backend.files import check_destination, replacing
from covey._backend.progress import report
from covey._backend.settings import config
from covey._backend.text import counted, listed
from covey._backend.validation import rows_from
from covey._frames import Column, Schema
from covey.cli.options import Dialect, Outputs, Selection
from covey.cli.progress import progress_bar
from covey.io.batches import Batches
from covey.io.formats import check_writable, open_file, write_file, write_text
from covey.io.kinds import Typed, read_typed
from covey.io.measurements import find_columns
from covey.io.sheet import Sheet, is_typed
from covey.report import Section, Summary

FEW_ROWS, _FEW_CELLS = 1000, 20_000
_STDOUT = Path("-")
_LARGE_CELLS, _SAMPLE_CELLS, _LEAST_SAMPLE = 1 << 24, 1 << 22, 10_000


class Job:
    def __init__(
        self,
        title: str,
        file: Path,
        dialect: Dialect,
        outputs: Outputs,
        device: str = "cpu",
        *inputs: Path,
    ) -> None:
        """Anything that would stop the results from being written fails now, before the work."""
        self.dialect, self.outputs, self.save = dialect, outputs, getattr(outputs, "save", None)
        self.output = None if outputs.output == _STDOUT else outputs.output
        destinations = [path for path in (self.output, outputs.report, self.save) if path]
        if len({path.resolve() for path in destinations}) < len(destinations):
            raise ValueError("Two outputs have the same name. Give each its own.")
        for path in destinations:
            for source in (file, *inputs):
                check_destination(path, source)
        if self.output:
            check_writable(self.output)
        self.device = device
        if device == "cuda":
            gpu_place()
        self.summary = Summary(f"{title} {file.name}")
        self.notes = list[str]()
        self._done = list[str]()
        self.open(file)
        self.unnamed_width = self.file.head.unnamed_width  # of the file that the model is from

    def open(self, file: Path) -> None:
        """Turn to the file whose rows are read, and written with the results."""
        dialect = self.dialect
        report(f"Reading {file.name}", 0, 1)
        self.use(
            open_file(
                file,
                encoding=dialect.encoding,
                separator=dialect.separator,
                header=dialect.header,
                sheet=dialect.sheet,
            )
        )
        if self.output:
            check_writable(self.output, self.file)
        self.summary.facts["rows"], head = self.file.count, self.file.head
        skipped = f"Skipped {counted(head.skipped_lines, 'line')} above the table."
        self.notes += [note for note in (head.note, skipped * bool(head.skipped_lines)) if note]

    def use(self, file: Batches) -> None:
        self.file = file
        self.sample: HostArray | None = None  # the rows of `sheet`, if it does not have them all
        self._sheet: Sheet | None = None

    @property
    def sheet(self) -> Sheet:
        """The rows to learn from."""
        if self._sheet is None:
            self._sheet = self.file.whole()
        return self._sheet

    def sample_if_large(self, seed: int) -> None:
        """By the file's shape and not by the budget, which must not change a result."""
        count, width = self.file.count, len(self.file.head.names)
        size = max(_SAMPLE_CELLS // width, _LEAST_SAMPLE)
        if self.file.several and count * width > _LARGE_CELLS and count > size:
            self.sample = np.sort(np.random.default_rng(seed).choice(count, size, replace=False))
            self._sheet = self.file.take(self.sample)
            self.notes.append(
                f"The model is learned from a random sample of {size:,} of the {count:,} rows, and "
                "then applied to all. Counts and row numbers are the sample's unless they say so. "
                "--all-rows learns from every row, in memory."
            )

    def positions(self, asked: Sequence[str] | None) -> list[int]:
        return find_columns(self.file.head.distinct_names, asked or ())

    def name(self, asked: str) -> str:
        first, *more = self.positions([asked])
        if more:
            raise ValueError(f"Name one column, not {asked!r}.")
        return self.file.head.distinct_names[first]

    def typed(self, selection: Selection, results: Sequence[str], *keep: str) -> Typed:
        """The selected columns and those to `keep`. Unless they are named, earlier `results` and a
        first column with no name, which is an index, are not selected."""
        sheet, names = self.sheet, self.sheet.distinct_names
        earlier = {name for result in results for name in sheet.result_names(result)}
        unfit = [
            i
            for i, name in enumerate(names)
            if name in earlier or (i == 0 and not sheet.names[0].strip())
        ]
        chosen = self.positions(selection.columns) or [
            i for i in range(len(names)) if i not in unfit
        ]
        kept = sorted(
            set(chosen) - set(self.positions(selection.exclude))
            | {names.index(name) for name in keep}
        )
        if not kept:
            raise ValueError("No column is left to work on: all are excluded.")
        if dropped := [names[i] for i in unfit if i not in kept]:
            self.notes.append(f"Left out as an index or an earlier result: {listed(dropped)}.")
        return self.read(kept, categorical=self.positions(selection.categorical))

    def read(
        self,
        positions: list[int],
        categorical: Sequence[int] = (),
        expected: Mapping[int, Column] | None = None,
    ) -> Typed:
        typed = self._read(self.sheet, positions, categorical=categorical, expected=expected)
        self.notes += typed.notes
        self.summary.facts["rows_used"] = len(typed.rows)
        return typed

    def _read(self, sheet: Sheet, positions: list[int], **options: Any) -> Typed:
        dialect = self.dialect
        return read_typed(
            sheet, positions, decimal=dialect.decimal, date_order=dialect.dates, **options
        )

    def tables(
        self, expected: Mapping[int, Column], stage: str
    ) -> Iterator[tuple[int, Sheet, Typed]]:
        """All rows as a model's columns: each batch's start, its cells, and what they mean."""
        file = self.file
        if any(
            not c.categorical and not is_typed(file.head.columns[i]) for i, c in expected.items()
        ):
            file = Batches.of(file.whole())  # any cell might settle how the others are to be read
        for start, sheet in file.each(stage):
            with rows_from(start):
                typed = self._read(sheet, list(expected), expected=expected, partial=file.several)
            yield start, sheet, typed

    def columns_of(self, inputs: Schema) -> dict[int, Column]:
        """For a model that was learned from this file."""
        return {self.file.head.distinct_names.index(c.name): c for c in inputs.columns}

    def add(self, *sections: Section, **facts: Any) -> None:
        self.summary.sections += sections
        self.summary.facts |= facts

    def add_preparation(self, preparation: Any) -> None:
        record = preparation.record()
        shown = [["column", "kind", "treatment"], *record[:60]]
        more = [f"The first 60 of {len(record):,} columns:"] * (len(record) > 60)
        columns = [dict(zip(shown[0], line, strict=True)) for line in record]
        self.add(Section("Columns", more, shown, range(3)), columns=columns)

    def deliver(self, results: Mapping[str, HostArray], rows: HostArray, model: Any = None) -> None:
        """Write `results`, which are for these ascending `rows` of the file, and all else that was
        asked."""
        self.write_rows(rows, lambda own: {name: values[own] for name, values in results.items()})
        self.finish(model)

    def write_rows(
        self, rows: HostArray, results_of: Callable[[slice], Mapping[str, HostArray]]
    ) -> None:
        def sheets() -> Iterator[Sheet]:
            for start, sheet in self.file.each("Writing the rows"):
                own = slice(*rows.searchsorted([start, start + len(sheet)]))
                yield sheet.with_results(results_of(own), rows[own] - start)

        self.write(sheets(), list(results_of(slice(0))))

    def write(self, sheets: Iterator[Sheet], results: list[str]) -> None:
        """`sheets` are the file's batches with these `results`. They are made only if wanted."""
        names = [repr(self.file.head.result_names(name)[-1]) for name in results]
        added = f"a {names[0]} column" if len(names) == 1 else f"the columns {listed(names)}"
        self._done = [f"Add -o FILE to save the rows with {added}."]
        if self.outputs.output:
            if self.output:
                write_file(sheets, self.output)
            else:
                write_text(sheets, sys.stdout.buffer)
            rows = counted(self.file.count, "row")
            self._done = [f"Wrote {rows} with {added} to {self.outputs.output}."]

    def finish(self, model: Any = None) -> None:
        """Write all that was asked besides the rows."""
        outputs, summary, done = self.outputs, self.summary, self._done
        summary.sections.insert(0, Section("The file", self.notes))
        summary.facts["notes"] = self.notes
        if self.save:
            from covey.saving._archive import write_archive

            write_archive(model, self.save, {"unnamed_width": self.unnamed_width})
            done.append(f"Saved the model to {self.save}.")
        if outputs.report:
            from covey.report.page import render

            report("Drawing the report", 0, 1)
            page = render(summary)
            with replacing(outputs.report) as stream:
                stream.write(page.encode())
            done.append(f"Wrote the report to {outputs.report}.")
        self.add(Section("Files", done))


@contextlib.contextmanager
def job(
    title: str, file: Path, dialect: Dialect, outputs: Outputs, *more: Any, few_rows: int = 0
) -> Iterator[Job]:
    """Shows progress while the work lasts, and then prints the summary.

    On a table with such `few_rows`, the portable tier takes about as long as loading compiled
    kernels does, and seconds less than compiling them."""
    with progress_bar(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        current = Job(title, file, dialect, outputs, *more)
        rows, width = current.file.count, len(current.file.head.names)
        small = rows <= few_rows and rows * width <= _FEW_CELLS and current.device != "cuda"
        with config(tier="portable" if small else None):
            yield current
    cautions = list(dict.fromkeys(str(warning.message) for warning in caught))
    current.add(Section("Warnings", [f"Warning: {text}" for text in cautions]), warnings=cautions)
    text = current.summary.json() if outputs.json else current.summary.text()
    print(text, file=sys.stderr if outputs.output == _STDOUT else sys.stdout)
