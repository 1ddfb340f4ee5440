"""The commands' options, grouped by the step that uses them. Each field is one option."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_args

from typer import Argument, Option

Names = list[str] | None
File = Annotated[Path, Argument(help="A CSV, TSV, Parquet, xlsx or .npy file.", show_default=False)]


@dataclass(frozen=True, kw_only=True)
class Dialect:
    separator: Annotated[str | None, Option(help=r"Between cells; \t for a tab.")] = None
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")] = None
    dates: Annotated[
        Literal["dmy", "mdy"] | None, Option(help="The order in a date like 01/02/2024.")
    ] = None
    header: Annotated[
        int | None, Option(min=0, help="The line with the column names; 0 for none.")
    ] = None
    encoding: Annotated[str, Option(help="Such as cp1252 or utf-16.")] = "utf-8"
    sheet: Annotated[str | None, Option(help="Of a workbook. By default the first.")] = None


@dataclass(frozen=True, kw_only=True)
class Selection:
    columns: Annotated[
        Names, Option(help="Use these columns, joined by commas. By default, all that are fit.")
    ] = None
    exclude: Annotated[Names, Option(help="Leave these columns out.")] = None
    categorical: Annotated[
        Names, Option(help="Take these columns' cells as names of categories.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class Outputs:
    output: Annotated[
        Path | None,
        Option("-o", "--output", help="Write the rows here with the results; - for stdout."),
    ] = None
    report: Annotated[Path | None, Option(help="Write an HTML page with pictures here.")] = None
    json: Annotated[bool, Option("--json", help="Print the summary as JSON.")] = False


@dataclass(frozen=True, kw_only=True)
class ModelOutputs(Outputs):
    save: Annotated[Path | None, Option(help="Save the model here, for covey predict.")] = None


@dataclass(frozen=True, kw_only=True)
class Resources:
    seed: Annotated[int, Option(min=0, help="One seed gives one result.")] = 0
    device: Annotated[
        Literal["auto", "cpu", "cuda"],
        Option(help="auto takes a GPU for large work, if there is one."),
    ] = "auto"
    memory: Annotated[str | None, Option(help="Working memory, such as 500MB.")] = None
    threads: Annotated[int | None, Option(min=1, help="By default, all cores.")] = None


Method = Literal[
    "auto",
    "kmeans",
    "minibatch",
    "pam",
    "classic-pam",
    "alternate",
    "clara",
    "fuzzy",
    "dbscan",
    "graph",
    "ward",
    "single",
    "complete",
    "average",
    "weighted",
    "centroid",
    "median",
    "diana",
    "bisecting",
    "merged",
    "conceptual",
]
NumericMetric = Literal[
    "euclidean", "sqeuclidean", "manhattan", "chebyshev", "cosine", "hamming", "haversine_km"
]
Metric = Literal[NumericMetric, "gower"]
AllRows = Annotated[
    bool,
    Option("--all-rows", help="Hold all of a large Parquet or .npy file, and do not sample it."),
]
Standardize = Annotated[
    bool, Option("--standardize/--no-standardize", help="Scale each column to mean 0 and sd 1.")
]


@dataclass(frozen=True, kw_only=True)
class Clustering:
    k: Annotated[
        str, Option("-k", "--clusters", metavar="N|auto", help="The number of clusters.")
    ] = "auto"
    method: Annotated[
        Method | None,
        Option(
            metavar="NAME",
            help="auto takes all kinds of column, and describes the segments; it is the "
            "default unless -k is a "
            f"number, and then kmeans is. Also: {', '.join(get_args(Method)[2:])}.",
        ),
    ] = None
    by: Annotated[str | None, Option(help="Describe the segments that this column names.")] = None
    metric: Annotated[Metric, Option(help="gower takes categories, dates and gaps.")] = "euclidean"
    standardize: Standardize = True
    starts: Annotated[
        int | None, Option(min=1, help="Starts to try. By default 10, fewer on large data.")
    ] = None
    eps: Annotated[
        float | None, Option(min=0, help="DBSCAN's radius. By default, 90% of rows are core.")
    ] = None
    min_samples: Annotated[
        int, Option(min=1, help="Rows within --eps of a core row; neighbours for graph.")
    ] = 10
    all_rows: AllRows = False


@dataclass(frozen=True, kw_only=True)
class Prediction:
    target: Annotated[str, Option("-t", "--target", help="The column to predict.")]
    model: Annotated[
        str | None, Option(help="Use this line of the table, such as tree, and not the best.")
    ] = None
    all_rows: AllRows = False


@dataclass(frozen=True, kw_only=True)
class Screening:
    method: Annotated[
        Literal["knn", "lof", "density", "cluster", "small-cluster"],
        Option(help="How rows are scored."),
    ] = "knn"
    k: Annotated[
        int | None, Option("-k", min=1, help="The number of neighbours, or of clusters.")
    ] = None
    contamination: Annotated[float, Option(min=0, max=0.5, help="The share of rows to flag.")] = (
        0.01
    )
    threshold: Annotated[float | None, Option(help="Or flag the scores above this.")] = None
    all_rows: AllRows = False


@dataclass(frozen=True, kw_only=True)
class Search:
    k: Annotated[int, Option("-k", min=1, help="The number of neighbours.")] = 5
    queries: Annotated[
        Path | None, Option(help="Find the neighbours of this file's rows, and not of FILE's own.")
    ] = None
    metric: Annotated[NumericMetric, Option()] = "euclidean"
    standardize: Standardize = True


@dataclass(frozen=True, kw_only=True)
class Network:
    source: Annotated[
        str | None, Option(help="The column where edges start. By default the first.")
    ] = None
    target: Annotated[
        str | None, Option(help="The column where they end. By default the second.")
    ] = None
    directed: Annotated[bool, Option("--directed", help="Edges run one way.")] = False
    weight: Annotated[str | None, Option(help="The column of weights.")] = None
    weight_is: Annotated[
        Literal["length", "strength"] | None, Option(help="Whether more is farther or closer.")
    ] = None
    resolution: Annotated[float, Option(min=0, help="Higher gives smaller communities.")] = 1.0
    sources: Annotated[
        int | None,
        Option(
            min=1,
            help="Follow paths from this many nodes. By default all, or on a large network a "
            "sample.",
        ),
    ] = None
