"""`segment`: from a table to described segments."""

import dataclasses
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.labels import as_labels, by_size
from covey._backend.parameters import as_count
from covey._backend.text import counted, printable
from covey._blocks import rowwise
from covey._estimator import random_generator
from covey._frames import Schema, Table
from covey._frames.cells import as_categories
from covey._frames.schema import UNSEEN
from covey._logic import shown
from covey._table import ResultTable
from covey.metrics import silhouette_score
from covey.workflows import _prototypes
from covey.workflows._preparation import Preparation, read_table
from covey.workflows._profile import Trait, notable, profile
from covey.workflows._prototypes import Prototypes
from covey.workflows._structure import (
    Structure,
    distance_table,
    find_structure,
    unrelated_categories,
)

_SAMPLE, _SILHOUETTE_ROWS, _MOST_GIVEN, _SHOWN = 5000, 2000, 1000, 30


@dataclass(frozen=True, repr=False, eq=False)
class Segmentation:
    """What `segment` found. It prints as a report.

    Attributes
    ----------
    labels_ : array
        Each row's position in `segments`. -1 for a row with no value to go by.
    segments : array
        Their names: 0, 1, ... from the largest down, or the values of the column `by`.
    has_structure : bool or None
        Whether the rows fall into groups at all. None for segments that were given.
    verdict, method : str
    evidence : ResultTable
        The scores for each k that the verdict was read from.
    silhouette : float
        On a sample. Under about 0.25, the segments overlap heavily.
    preparation : Preparation
    """

    labels_: HostArray
    segments: HostArray
    has_structure: bool | None
    verdict: str
    method: str
    evidence: ResultTable
    silhouette: float
    traits: list[list[Trait]]
    prototypes: Prototypes
    limits: HostArray  # for each segment, the distance beyond which a row is far off

    @property
    def k(self) -> int:
        return len(self.segments)

    @property
    def preparation(self) -> Preparation:
        return self.prototypes.preparation

    @property
    def inputs(self) -> Schema:
        return self.preparation.inputs

    @property
    def sizes(self) -> HostArray:
        return np.bincount(self.labels_ + 1, minlength=self.k + 1)[1:]

    @property
    def centers(self) -> ResultTable:
        """For each segment: each column's mean, median level or most common category."""
        columns = zip(*self.traits, strict=True)
        return ResultTable({own[0].column: as_labels([t.center for t in own]) for own in columns})

    @property
    def descriptions(self) -> list[list[str]]:
        """For each segment, the few things that most set it apart from the whole."""
        return [notable(traits) for traits in self.traits]

    @rowwise
    def assign(self, table: Any) -> ResultTable:
        """Each row's nearest `segment` and its `distance`, with reasons to doubt it.

        A row is `far` if it is much farther from the segment than its members are, or has a value
        far outside a column's range. It is `mostly_missing` if it lacks over half of the columns in
        use, and has an `unseen_category` if the training rows lacked one of its categories.
        `flagged` is any of these.
        """
        known = self.preparation.read(table)
        points = self.preparation.coordinates(known)
        distances, labels = self.prototypes.nearest(points)
        categorical = [column.categorical for column in known.schema.columns]
        flags = {
            "far": (distances > self.limits[labels]) | _strays(points, self.preparation),
            "mostly_missing": np.isnan(points).mean(axis=1) > 0.5,
            "unseen_category": (known.values[:, categorical] == UNSEEN).any(axis=1),
        }
        names = self.segments[labels]
        if (labels < 0).any():
            nothing: Any = None if self.has_structure is None else -1
            names = np.where(labels < 0, nothing, names)
        return ResultTable(
            segment=names, distance=distances, **flags, flagged=np.any([*flags.values()], axis=0)
        )

    def predict(self, table: Any) -> HostArray:
        """The `segment` of `assign`, with a warning if any row is flagged."""
        found = self.assign(table)
        if len(flagged := np.flatnonzero(found["flagged"])):
            doubt = f"{counted(len(flagged), 'row')} may fit no segment, first row {flagged[0]}"
            warnings.warn(f"{doubt}. Use assign() to see which and why.", stacklevel=2)
        return found["segment"]

    def describe(self) -> list[str]:
        lines, sizes = [], self.sizes
        for name, size, traits in zip(
            self.segments[:_SHOWN].tolist(), sizes, self.descriptions, strict=False
        ):
            lines.append(
                f"Segment {shown(name)}: {counted(size, 'row')} ({size / len(self.labels_):.0%})"
            )
            lines += [f"  {trait}" for trait in traits if self.k > 1]
        return lines + [f"and {counted(self.k - _SHOWN, 'more segment')}"] * (self.k > _SHOWN)

    def __repr__(self) -> str:
        lines = [self.verdict, f"Method: {self.method}.", "", *self.describe(), ""]
        return "\n".join([*map(printable, lines), repr(self.preparation)])


def _strays(points: HostArray, preparation: Preparation) -> HostArray:
    lows, highs = np.array([step.fences for step in preparation.used]).T
    return ((points < lows) | (points > highs)).any(axis=1)


def segment(
    table: Any,
    k: int | str = "auto",
    *,
    by: str | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    categorical_features: Any = None,
    max_k: int = 10,
    random_state: Any = 0,
    device: str | None = None,
) -> Segmentation:
    """Divide the rows of a table into segments, and say what sets each apart.

    Numbers alone go to k-means. With categories or many gaps, the rows go to PAM under Gower's
    metric, or if they are many to CLARA. Stray values and gaps do not move the segments.

    Parameters
    ----------
    table : data frame or array
    k : int or "auto"
        "auto" gives 1 if the rows do not fall into groups.
    by : str, optional
        Describe the segments that this column names, instead of finding any.
    columns, exclude : lists of names, optional
        By default all are used but identifiers, free text, and constant or mostly empty columns.
    categorical_features
        As for `covey.tree.DecisionTreeClassifier`.
    max_k : int
        The most that "auto" tries.
    random_state : int or NumPy generator
    device : {None, "cpu", "cuda", "auto"}

    Examples
    --------
    >>> rows = [[20 + i % 5, "bus"] for i in range(30)] + [[60 + i % 5, "car"] for i in range(20)]
    >>> segment(rows).descriptions[1]
    ['x1 is car for 100%, against 40%', 'higher x0: mean 62, against 38']
    """
    wanted = None if k == "auto" else as_count(k, "k, if not 'auto',")
    rng = random_generator(random_state)
    if by is not None and wanted:
        raise ValueError("Give either k, to find segments, or by, to describe given ones.")
    known, left_out = read_table(table, columns, exclude, categorical_features, *filter(None, [by]))
    left_out |= {by: "the segments' names"} if by else {}
    preparation = Preparation.learn(known, bool(columns), left_out=left_out)
    sample = known.take(rng.choice(known.rows, min(known.rows, _SAMPLE), replace=False))
    if not by and not columns:
        lonely = unrelated_categories(sample, preparation)
        if len(lonely) < len(preparation.steps):
            preparation = preparation.reweighted(dict.fromkeys(lonely, 0))
    points = preparation.coordinates(known)
    gaps = np.isnan(points).sum(axis=1)
    plain = not any(step.nominal for step in preparation.used) and np.mean(gaps == 0) >= 0.5
    preparation = dataclasses.replace(preparation, gaps="segment" if plain else "skipped")

    if by:
        segments, labels = _given(known, by)
        prototypes = _prototypes.of_groups(points, labels, preparation)
        method = f"given by {shown(by)}"
        structure, (distances, nearest) = None, prototypes.nearest(points, device)
    else:
        sample = sample.take(np.flatnonzero(~_strays(preparation.coordinates(sample), preparation)))
        structure = find_structure(sample, preparation, as_count(max_k, "max_k", 2), rng)
        if wanted in (
            None,
            structure.k,
        ):  # categories that cut across the groups must not blur them
            preparation = preparation.reweighted(structure.relevance)
        if structure.column:
            preparation = preparation.reweighted({structure.column: 4 * len(preparation.used)})
        prototypes, method = _search(points, gaps, wanted or structure.k, preparation, rng, device)
        distances, labels = prototypes.nearest(points, device)
        order, labels = by_size(labels)
        prototypes = dataclasses.replace(prototypes, points=prototypes.points[order])
        nearest = labels
        segments = np.arange(len(order))
    count, silhouette = len(segments), _silhouette(points, labels, prototypes, rng)
    return Segmentation(
        labels,
        segments,
        structure and structure.k > 1,
        _verdict(structure, count, silhouette),
        method,
        structure.evidence if structure else ResultTable(),
        silhouette,
        profile(known, preparation, labels, count),
        prototypes,
        _limits(distances, nearest, count),
    )


def _given(table: Table, by: str) -> tuple[HostArray, HostArray]:
    cells = as_categories(table.read_column(table.schema.positions[by]))
    codes, labels = np.unique(
        np.append(np.nan_to_num(cells.values, nan=-1), -1), return_inverse=True
    )
    if not 1 < len(codes) <= _MOST_GIVEN + 1:
        raise ValueError(
            f"by={by!r} has {len(codes) - 1:,} values, and segments need 1 to {_MOST_GIVEN:,}."
        )
    return as_labels([cells.levels[int(code)] for code in codes[1:]]), labels[:-1] - 1


def _search(
    points: HostArray,
    gaps: HostArray,
    k: int,
    preparation: Preparation,
    rng: np.random.Generator,
    device: str | None,
) -> tuple[Prototypes, str]:
    """On the fuller half of the rows, without strays: those would get segments of their own."""
    fuller = gaps <= np.quantile(gaps, 0.5, method="lower")
    sound = fuller & ~_strays(points, preparation)
    rows = sound if sound.sum() >= k else fuller
    if rows.sum() < k:
        raise ValueError(
            f"k={k} is more than the {counted(int(rows.sum()), 'row')} with few enough gaps."
        )
    return _prototypes.search(points if rows.all() else points[rows], k, preparation, rng, device)


def _silhouette(
    points: HostArray, labels: HostArray, prototypes: Prototypes, rng: np.random.Generator
) -> float:
    rows = rng.choice(len(points), min(len(points), _SILHOUETTE_ROWS), replace=False)
    rows = rows[(labels[rows] >= 0) & (prototypes.by_gower | ~np.isnan(points[rows]).any(axis=1))]
    if len(np.unique(labels[rows])) < 2:
        return np.nan
    if not prototypes.by_gower:
        weights = [step.weight for step in prototypes.preparation.used]
        return silhouette_score(points[rows], labels[rows], w=weights)
    distances = distance_table(points[rows], prototypes.preparation)
    return silhouette_score(distances, labels[rows], metric="precomputed")


def _limits(distances: HostArray, labels: HostArray, k: int) -> HostArray:
    """Tukey's far fence, for each segment or for all together, whichever is wider."""

    def fence(own: HostArray) -> float:
        low, high, top = (
            np.quantile(own, [0.25, 0.75, 0.99], method="lower") if len(own) else (0, 0, 0)
        )
        return float(max(high + 3 * (high - low), top)) * (1 + 1e-9)

    return np.maximum(
        fence(distances[labels >= 0]), [fence(distances[labels == j]) for j in range(k)]
    )


def _verdict(structure: Structure | None, k: int, silhouette: float) -> str:
    quality = (
        "distinct" if silhouette >= 0.5 else "touching" if silhouette >= 0.25 else "overlapping"
    )
    quality = f"{k} {quality} segments (silhouette {silhouette:.2f})" if k > 1 else "1 segment"
    if structure is None:
        return f"Given {quality}."
    if structure.k == 1:
        slices = f" These {k} segments only slice up one group." if k > 1 else " k=1."
        return f"No structure found in {structure.basis}.{slices}"
    other = "" if structure.k == k else f" The rows suggest k={structure.k}."
    return f"Found structure in {structure.basis}: {quality}.{other}"
