"""Methods whose result for a row depends on that row alone, for input of any size."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from covey._backend.arrays import HOST, Place, blocks, is_dask, is_dask_frame, is_sparse, place_of
from covey._backend.memory import rows_within_budget, shrinking
from covey._backend.progress import report
from covey._backend.scratch import in_a_file
from covey._backend.sources import ParquetRows, opened
from covey._backend.transfer import conveyed
from covey._backend.validation import Derived, as_source, check_matrix_shape, rows_from
from covey._blocks.results import Results
from covey._blocks.search import StoredRows
from covey._frames import check_same_columns, column_names, own_columns, slice_rows

_SMALL_CELLS, _FILE_CELLS, _DEVICE_CELLS = 1 << 16, 1 << 21, 1 << 26
_OF_TRAINING_ROWS = ("labels_", "membership_", "outlier_scores_", "density_", "history_")


def rowwise[Method: Callable[..., Any]](method: Method) -> Method:
    """Let ``method(model, X, ...)`` take a file, a Dask array, or more rows than the budget
    holds."""
    name = method.__code__.co_varnames[1]

    @functools.wraps(method)
    def streamed(model: Any, *args: Any, **options: Any) -> Any:
        if not args and name not in options:
            return method(model, **options)
        X, rest = opened(args[0] if args else options.pop(name)), args[1:]
        X = sized(model, X)
        shape: Any = getattr(X, "shape", ())
        handle = is_dask(X) or isinstance(X, ParquetRows)
        if len(shape) != 2 or not (handle or shape[0] * shape[1] > _SMALL_CELLS):
            return method(model, X, *rest, **options)
        if is_dask(X):
            return _in_dask(model, method.__name__, X, rest, options)
        return _in_blocks(model, X, lambda part: method(model, part, *rest, **options))

    return cast(Method, streamed)


def _in_blocks(model: Any, X: Any, apply: Callable[[Any], Any]) -> Any:
    check_matrix_shape(X.shape, "X")
    if isinstance(X, ParquetRows):
        X = own_columns(X, _column_names(model))
    place, count = _place_for(model, X), X.shape[0]

    def attempt() -> Any:
        results, start = Results(count, place_of(X), isinstance(X, ParquetRows) or in_a_file(X)), 0
        for part in parts_of(X, place):
            with rows_from(start):
                result = apply(part)
            if part is X:
                return result
            results.write(start, result)
            start += part.shape[0]
            report("Applying the model", start, count)
        return results.whole()

    with place.active():
        return shrinking(place, attempt)


def _column_names(model: Any) -> list[str]:
    schema = getattr(model, "inputs", None) or getattr(model, "schema", None)
    return list(
        schema.names if schema and schema.named else getattr(model, "feature_names_in_", ())
    )


def sized(model: Any, X: Any) -> Any:
    """A Dask array or data frame as an array of known shape, with the model's order of columns."""
    if is_dask_frame(X):
        names, known = column_names(X), _column_names(model)
        if names and known:
            check_same_columns(names, known)
            X = X[known]
    return as_source(X, "X") if is_dask_frame(X) or is_dask(X) else X


def _place_for(model: Any, X: Any) -> Place:
    """Where the blocks should be when the model gets them. Only plain numbers are sent ahead."""
    plain = type(X) in (np.ndarray, np.memmap) and X.dtype.kind in "iuf"
    if not (plain and hasattr(model, "_place_for") and hasattr(model, "n_features_in_")):
        return place_of(X)
    place: Place = model._place_for(X, fitting=False)
    return place


def parts_of(X: Any, place: Place = HOST) -> Iterator[Any]:
    """Consecutive rows of `X`, in parts that leave room for two float64 copies; or `X` itself."""
    count, columns = X.shape
    if is_sparse(X) or not count * columns:  # sparse rows have no dense copy made
        yield X
        return
    most = count if place == place_of(X) else _DEVICE_CELLS // columns
    height = max(rows_within_budget(place, 16 * columns + 64, most), _SMALL_CELLS // columns, 1)
    height = -(-count // -(-count // height))  # no last part of a few rows
    if isinstance(X, ParquetRows):
        yield from X.batches(min(height, max(1024, _FILE_CELLS // columns)))
    elif is_dask(X):
        yield from (X[span].compute() for span in blocks(count, height))
    elif place != place_of(X):
        yield from conveyed((X[span] for span in blocks(count, height)), place)
    elif height >= count and not isinstance(X, Derived):
        yield X
    else:
        yield from (slice_rows(X, span) for span in blocks(count, height))


def _call(model: Any, name: str, rest: tuple[Any, ...], options: dict[str, Any], X: Any) -> Any:
    return getattr(model, name)(X, *rest, **options)


def _in_dask(model: Any, name: str, X: Any, rest: tuple[Any, ...], options: dict[str, Any]) -> Any:
    from covey._blocks.distributed import as_dask, map_rows

    if any(isinstance(v, StoredRows) and is_dask(v.values) for v in vars(model).values()):
        # The model's own rows are on the cluster, so the new ones go to them, a part at a time.
        return as_dask(
            _in_blocks(model, X, functools.partial(_call, model, name, rest, options)), X
        )
    # A copy is safe from a later fit, and need not carry what it knows of each training row.
    light = copy.copy(model)
    vars(light).update({key: None for key in _OF_TRAINING_ROWS if key in vars(model)})
    return map_rows(functools.partial(_call, light, name, rest, options), X)
