"""What Gower's (1971) dissimilarity needs to know of a table: its columns' kinds and ranges."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, place_of, to_host
from covey._backend.validation import as_floats, as_weights
from covey._frames import Schema, learn_table

_STEEP = 2.0**200  # times any difference between codes, this is past any weight


@dataclasses.dataclass(frozen=True, eq=False)
class Mixture:
    schema: Schema
    weights: HostArray
    lows: HostArray
    highs: HostArray

    @classmethod
    def learn(
        cls, X: Any, w: Any = None, categorical: Any = None, ranges: Any = None
    ) -> tuple[Array, "Mixture"]:
        """`X` as a matrix, and its mixture. `w` and `ranges` are lists, or dicts by column name."""
        table = learn_table(X, categorical)
        schema, values = table.schema, as_floats(table.values, "X")
        lows, highs = _extremes(values)
        if ranges is not None:
            lows, highs = np.zeros(len(lows)), _by_column(ranges, "ranges", schema, highs - lows)
        weights = _by_column({} if w is None else w, "w", schema, np.ones(len(lows)))
        return values, cls(schema, weights, lows, highs)

    def encode(self, X: Any, owner: str) -> Array:
        """An unseen category differs from all others; if the column has an order, it is missing."""
        table = self.schema.encode(X, owner)
        values, place = as_floats(table.values, "X"), table.place
        ordinal = np.array([column.kind == "ordinal" for column in self.schema.columns])
        if not ordinal.any():
            return values
        with place.active():
            return place.xp.where((values < 0) & place.put(ordinal), np.nan, values)

    def spanning(self, values: Array) -> "Mixture":
        """With its ranges stretched over these rows too."""
        lows, highs = _extremes(values)
        return dataclasses.replace(
            self, lows=np.minimum(lows, self.lows), highs=np.maximum(highs, self.highs)
        )

    @property
    def terms(self) -> HostArray:
        """For each column a weight, a slope and a cap. It adds ``min(slope * |x - y|, cap)``.

        A column that was constant counts as nominal: a new row either has its value or does not.
        """
        with np.errstate(over="ignore"):
            ranges = self.highs - self.lows
            flat = self.schema.nominal | ~(ranges > 0)
            slopes = self.weights / np.where(flat, 1 / _STEEP, ranges)
        if len(wild := np.flatnonzero(np.isinf(slopes) | (ranges == np.inf))):
            name = self.schema.names[wild[0]]
            raise ValueError(
                f"The range of column {name!r} is too extreme to divide by: rescale it."
            )
        return np.array([self.weights, slopes, np.where(flat, self.weights, np.inf)])


def _extremes(values: Array) -> tuple[HostArray, HostArray]:
    """Of each column, without its missing cells."""
    place = place_of(values)
    xp = place.xp
    if place is HOST:
        lows = np.fmin.reduce(values, initial=np.inf).astype(np.float64)
        return lows, np.fmax.reduce(values, initial=-np.inf).astype(np.float64)
    with place.active():
        lows, highs = (
            to_host(extreme(xp.where(xp.isnan(values), blank, values), axis=0)).astype(np.float64)
            for extreme, blank in ((xp.min, xp.inf), (xp.max, -xp.inf))
        )
    return lows, highs


def _by_column(given: Any, name: str, schema: Schema, usual: HostArray) -> HostArray:
    if isinstance(given, Mapping):
        named = {schema[str(key)].name: value for key, value in given.items()}
        given = [
            named.get(key, max(rest, 0)) for key, rest in zip(schema.names, usual, strict=True)
        ]
    return as_weights(given, name, len(schema.columns), "column")
