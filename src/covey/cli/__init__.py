"""The ``covey`` command. Only its options live here, so that ``--help`` imports nothing heavy."""

import dataclasses
import importlib
import inspect
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import covey
from covey._backend.text import printable
from covey.cli import options, startup

app = typer.Typer(
    help="Exact clustering, prediction and anomaly detection in bounded memory, on the CPU or "
    "an NVIDIA GPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _command(name: str, runs: str, about: str, *groups: type, **own: Any) -> None:
    """Add a command that calls ``covey.cli.<runs>`` with an object for each of the `groups` of
    options, and then its `own` parameters: each a type, or a type and a default."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter(key, keyword, annotation=spec[0], default=spec[1])
        if isinstance(spec, tuple)
        else inspect.Parameter(key, keyword, annotation=spec)
        for key, spec in own.items()
    ]
    parameters += [p for group in groups for p in inspect.signature(group).parameters.values()]

    def command(**given: Any) -> None:
        module, _, function = runs.partition(".")
        run = getattr(importlib.import_module(f"covey.cli.{module}"), function)
        values = [g(**{f.name: given[f.name] for f in dataclasses.fields(g)}) for g in groups]
        with covey.config(memory=given.get("memory"), threads=given.get("threads")):
            run(*values, **{key: given[key] for key in own})

    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, help=about)(command)


_FITTING = options.Selection, options.ModelOutputs, options.Dialect, options.Resources
_JSON = Annotated[bool, Option("--json", help="Print the summary as JSON.")], False

_command(
    "cluster",
    "cluster.run",
    "Group the rows of a table, and describe the groups.",
    options.Clustering,
    *_FITTING,
    file=options.File,
)
_command(
    "classify",
    "supervised.classify",
    "Compare classifiers of a column, on rows that they have not seen.",
    options.Prediction,
    *_FITTING,
    file=options.File,
    positive=(
        Annotated[str | None, Option(help="The class that matters: tune for its F1 score.")],
        None,
    ),
)
_command(
    "regress",
    "supervised.regress",
    "Compare predictors of an amount, on rows that they have not seen.",
    options.Prediction,
    *_FITTING,
    file=options.File,
)
_command(
    "outliers",
    "outliers.run",
    "Find the rows that are unlike the rest.",
    options.Screening,
    *_FITTING,
    file=options.File,
)
_command(
    "neighbors",
    "neighbors.run",
    "Find the rows that are nearest to each row.",
    options.Search,
    *_FITTING,
    file=options.File,
)
_command(
    "network",
    "network.run",
    "Find the central nodes and the communities in a table of edges.",
    options.Network,
    options.Outputs,
    options.Dialect,
    options.Resources,
    file=options.File,
)
_command(
    "predict",
    "predict.run",
    "Apply a saved model to the rows of a table.",
    options.Outputs,
    options.Dialect,
    model=Annotated[Path, Argument(help="From --save, or from covey.save.", show_default=False)],
    file=options.File,
    memory=(options.Resources.__annotations__["memory"], None),
    threads=(options.Resources.__annotations__["threads"], None),
)
_command(
    "bench",
    "bench.run",
    "Time covey on the CPU and GPU beside scikit-learn, on your own data.",
    options.Selection,
    options.Dialect,
    options.Resources,
    file=(
        Annotated[
            Path | None, Argument(help="By default, 100,000 made-up rows.", show_default=False)
        ],
        None,
    ),
    task=(
        Annotated[list[str] | None, Option(help="kmeans, knn, silhouette or pam. By default all.")],
        None,
    ),
    k=(Annotated[int, Option("-k", min=2, help="The number of clusters, and of neighbours.")], 10),
    json=_JSON,
)
_command(
    "info",
    "info.run",
    "Show the back ends in use and why others are not; or what a saved model holds.",
    model=(Annotated[Path | None, Argument(help="A saved model.", show_default=False)], None),
    json=_JSON,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"covey {covey.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    startup.hasten()
    for stream in (sys.stdout, sys.stderr):  # a name that the terminal cannot show is no failure
        getattr(stream, "reconfigure", lambda **_: None)(errors="backslashreplace")
    try:
        app(prog_name="covey")
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError as error:
        _fail(f"Out of memory. Try a lower --memory, or fewer rows. {error}")
    except (ValueError, TypeError, RuntimeError) as error:
        _fail(str(error))


def _fail(cause: str) -> None:
    sys.exit(f"covey: {printable(cause)}")
