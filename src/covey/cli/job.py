"""What all commands on a table do first and last: read it, and deliver the results."""

import contextlib
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from covey._backend.arrays import HostArray
from covey._backend.devices import gpu_place
from covey._backend.files import check_destination, replacing
from covey._backend.progress import report
from covey._backend.text import counted, listed
from covey._frames import Column
from covey.cli.options import Dialect, Outputs, Selection
from covey.cli.progress import progress_bar
from covey.io.delimited import write_table
from covey.io.formats import check_writable, read_file, write_file
from covey.io.kinds import Typed, read_typed
from covey.io.measurements import find_columns
from covey.report import Section, Summary

_STDOUT = Path("-")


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
        if device == "cuda":
            gpu_place()
        report(f"Reading {file.name}", 0, 1)
        self.sheet = read_file(
            file,
            encoding=dialect.encoding,
            separator=dialect.separator,
            header=dialect.header,
            sheet=dialect.sheet,
        )
        if self.output:
            check_writable(self.output, self.sheet)
        self.summary = Summary(f"{title} {file.name}", facts={"rows": len(self.sheet)})
        skipped = f"Skipped {counted(self.sheet.skipped_lines, 'line')} above the table."
        self.notes = [
            note for note in (self.sheet.note, skipped * bool(self.sheet.skipped_lines)) if note
        ]

    def positions(self, asked: Sequence[str] | None) -> list[int]:
        return find_columns(self.sheet.distinct_names, asked or ())

    def name(self, asked: str) -> str:
        first, *more = self.positions([asked])
        if more:
            raise ValueError(f"Name one column, not {asked!r}.")
        return self.sheet.distinct_names[first]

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
        dialect = self.dialect
        typed = read_typed(
            self.sheet,
            positions,
            decimal=dialect.decimal,
            date_order=dialect.dates,
            categorical=categorical,
            expected=expected,
        )
        self.notes += typed.notes
        self.summary.facts["rows_used"] = len(typed.rows)
        return typed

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
        """Write `results`, which are for these `rows` of the file, and all else that was asked."""
        outputs, summary, sheet = self.outputs, self.summary, self.sheet
        summary.sections.insert(0, Section("The file", self.notes))
        summary.facts["notes"] = self.notes
        names = [sheet.result_names(name)[-1] for name in results]
        added = (
            f"a {names[0]!r} column"
            if len(names) == 1
            else f"the columns {listed([repr(n) for n in names])}"
        )
        done = [f"Add -o FILE to save the rows with {added}."]
        if outputs.output:
            report("Writing the rows", 0, 1)
            if self.output:
                write_file(sheet.with_results(results, rows), self.output)
            else:
                write_table(sheet.with_results(results, rows), sys.stdout.buffer)
            done = [f"Wrote {counted(len(sheet), 'row')} with {added} to {outputs.output}."]
        if self.save:
            from covey.saving import save

            save(model, self.save)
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
def job(title: str, file: Path, dialect: Dialect, outputs: Outputs, *more: Any) -> Iterator[Job]:
    """Shows progress while the work lasts, and then prints the summary."""
    with progress_bar(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        yield (current := Job(title, file, dialect, outputs, *more))
    cautions = list(dict.fromkeys(str(warning.message) for warning in caught))
    current.add(Section("Warnings", [f"Warning: {text}" for text in cautions]), warnings=cautions)
    text = current.summary.json() if outputs.json else current.summary.text()
    print(text, file=sys.stderr if outputs.output == _STDOUT else sys.stdout)
