"""Putting values back into the user's own kind of table."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from covey._backend.arrays import HOST, HostArray, place_of, to_host
from covey._frames import Column, Schema
from covey._frames.cells import column_labels


class Filling(NamedTuple):
    column: int
    rows: HostArray
    values: HostArray  # encoded


def _decoded(column: Column, values: HostArray) -> HostArray:
    if column.categorical:
        return np.fromiter(column.levels, object)[values.astype(np.intp)]
    return np.round(values).astype("M8[us]") if column.kind == "time" else values


def with_cells(X: Any, schema: Schema, fillings: list[Filling]) -> Any:
    if (labels := column_labels(X)) is None:
        array = np.array(X, object) if isinstance(X, list | tuple) else np.array(to_host(X))
        for index, rows, values in fillings:
            array[rows, index] = _decoded(schema.columns[index], values)
        if array.dtype == object and all(column.kind == "numeric" for column in schema.columns):
            return array.astype(np.float64)
        return array if place_of(X) is HOST else place_of(X).put(array)
    frame, label_of = nw.from_native(X, eager_only=True).clone(), {str(v): v for v in labels}
    for index, rows, values in fillings:
        column = schema.columns[index]
        label = label_of[column.name] if schema.named else labels[index]
        frame = frame.with_columns(
            _filled(frame.get_column(label), rows, _decoded(column, values), column)
        )
    return frame.to_native()


def _filled(series: Any, rows: HostArray, values: HostArray, column: Column) -> Any:
    """`series` with `values` at `rows`."""
    dtype, backend = series.dtype, series.implementation
    whole = dtype.is_numeric() and not dtype.is_float()
    if column.kind == "numeric" and (whole or series.null_count() == len(series)):
        series = series.cast(dtype := nw.Float64())
    if dtype == nw.Duration:
        values = np.round(values * 1e6).astype("m8[us]")
    if backend.is_pandas_like():
        return nw.from_native(_filled_pandas(series.to_native(), rows, values), series_only=True)
    if column.kind == "time" and dtype == nw.Date:
        values = (values + np.timedelta64(12, "h")).astype("M8[D]")
    new = nw.new_series(series.name, values.tolist(), backend=backend)
    if getattr(dtype, "time_zone", None):
        new = new.dt.replace_time_zone("UTC").dt.convert_time_zone(dtype.time_zone)
    if dtype in (nw.Categorical, nw.Enum):
        return series.cast(new.dtype).scatter(rows, new).cast(dtype)
    if dtype == nw.Unknown:  # a column of nothing but nulls
        return new
    return series.scatter(rows, new.cast(dtype))


def _filled_pandas(series: Any, rows: HostArray, values: HostArray) -> Any:
    import pandas as pd

    new, series = pd.Series(values), series.copy()
    if isinstance(series.dtype, pd.CategoricalDtype):
        # Levels that are not plain values, such as intervals, are known by their text.
        known = {str(level): level for level in series.cat.categories}
        new = new.map(lambda level: known.get(str(level), level))
        series = series.cat.add_categories([v for v in new.unique() if str(v) not in known])
    elif series.isna().all() and series.dtype.kind in "fO":
        return pd.Series(values, series.index, name=series.name).infer_objects()
    elif zone := getattr(series.dtype, "tz", None):
        new = new.dt.tz_localize("UTC").dt.tz_convert(zone)
    series.iloc[rows] = new.astype(series.dtype).array
    return series
