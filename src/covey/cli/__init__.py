"""The ``covey`` command. Only its options live here, so that ``--help`` imports nothing heavy."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

import covey
from covey.cli.options import ClusterOptions, Source
from covey.cli.text import printable

app = typer.Typer(
    help="Exact clustering in bounded memory, on the CPU or an NVIDIA GPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command("cluster")
def _cluster(
    file: Annotated[Path, Argument(help="A CSV or TSV file.", show_default=False)],
    k: Annotated[int, Option("-k", "--clusters", min=1, help="The number of clusters.")],
    output: Annotated[
        Path | None,
        Option("-o", "--output", help="Write the rows here with a cluster column; - for stdout."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(help="Use these columns, joined by commas. By default, all that hold measurements."),
    ] = None,
    exclude: Annotated[list[str] | None, Option(help="Leave these columns out.")] = None,
    method: Annotated[
        Literal["kmeans", "pam", "classic-pam", "alternate", "clara"],
        Option(help="All but kmeans find medoids; pam is FasterPAM."),
    ] = "kmeans",
    metric: Annotated[
        Literal[
            "euclidean",
            "sqeuclidean",
            "manhattan",
            "chebyshev",
            "cosine",
            "hamming",
            "haversine_km",
        ],
        Option(help="The distance, for medoids."),
    ] = "euclidean",
    standardize: Annotated[
        bool,
        Option(
            "--standardize/--no-standardize",
            help="Scale each column to mean 0 and standard deviation 1.",
        ),
    ] = True,
    starts: Annotated[
        int | None,
        Option(min=1, help="Starts to try. By default 10, fewer on large data."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="One seed gives one result.")] = 0,
    separator: Annotated[str | None, Option(help=r"Between cells; \t for a tab.")] = None,
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")] = None,
    header: Annotated[
        int | None,
        Option(min=0, help="The line with the column names; 0 for none."),
    ] = None,
    encoding: Annotated[str, Option(help="Such as cp1252 or utf-16.")] = "utf-8",
    device: Annotated[
        Literal["auto", "cpu", "cuda"],
        Option(help="auto takes a GPU for large work, if there is one."),
    ] = "auto",
    memory: Annotated[str | None, Option(help="Working memory, such as 500MB.")] = None,
    threads: Annotated[int | None, Option(min=1, help="By default, all cores.")] = None,
) -> None:
    """Group the rows of a table by k-means or PAM."""
    from covey.cli.cluster import run

    options = ClusterOptions(k, method, metric, standardize, starts, seed, device)
    source = Source(file, encoding, separator, decimal, header, columns or [], exclude or [])
    with covey.config(memory=memory, threads=threads):
        run(source, options, output)


@app.command("info")
def _info() -> None:
    """Show the back ends and kernel tiers in use, and why others are not."""
    from covey.cli.info import run

    run()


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
    # Most of a small job is importing, and a fifth of that is the collector walking what was
    # imported, again and again. Arrays are freed by their reference counts all the same.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="covey")
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError as error:
        _fail(f"Out of memory. Try a lower --memory, or fewer rows. {error}")
    except (ValueError, RuntimeError) as error:
        _fail(str(error))


def _fail(cause: str) -> None:
    sys.exit(f"covey: {printable(cause)}")
