"""Holding rows out. For folds and searches use scikit-learn's, with `covey.metrics.get_scorer`."""

from typing import Any

import numpy as np

from covey._backend.arrays import HOST, HostArray, place_of
from covey._backend.labels import as_labels, encode_labels
from covey._estimator import random_generator
from covey._frames import take_rows

__all__ = ["train_validation_test_split"]

_MOST_CLASSES = 50


def train_validation_test_split(
    *arrays: Any,
    validation_size: float = 0.2,
    test_size: float = 0.2,
    stratify: Any = "auto",
    random_state: Any = None,
) -> list[Any]:
    """Shuffle rows into three parts. Each of `arrays` keeps its type and device.

    Parameters
    ----------
    *arrays : arrays, data frames, series or lists, of one length
    validation_size, test_size : float or int
        A share of all the rows, or a number of them.
    stratify : "auto", labels or None
        Labels whose shares each part keeps. "auto" takes the last of two or more `arrays`, if it
        holds classes: text, or up to 50 whole numbers. A class with one row goes to training.

    Returns
    -------
    list
        The training, validation and test part of each array in turn.

    Examples
    --------
    >>> X, y = list(range(10)), list("aaaaabbbbb")
    >>> X_train, X_val, X_test, y_train, y_val, y_test = train_validation_test_split(X, y)
    >>> len(X_train), sorted(y_val), sorted(y_test)
    (6, ['a', 'b'], ['a', 'b'])
    """
    lengths = {array.shape[0] if hasattr(array, "shape") else len(array) for array in arrays}
    if len(lengths) != 1:
        raise ValueError(f"Pass one or more arrays of one length, not of {sorted(lengths)} rows.")
    (count,) = lengths
    sizes = _size(test_size, "test_size", count), _size(validation_size, "validation_size", count)
    if sum(sizes) >= count:
        raise ValueError(
            f"{sizes[1]} validation and {sizes[0]} test rows leave none of {count} for training."
        )
    if isinstance(stratify, str) and stratify == "auto":
        strata = _classes(arrays[-1]) if len(arrays) > 1 else None
    else:
        strata = None if stratify is None else encode_labels(as_labels(stratify), "stratify")[1]
    if strata is not None and len(strata) != count:
        raise ValueError(f"stratify has {len(strata)} labels for {count} rows.")
    rng = random_generator(random_state)
    rest, test = _hold_out(np.arange(count), sizes[0], strata, rng)
    train, validation = _hold_out(rest, sizes[1], strata, rng)
    return [take_rows(array, rows) for array in arrays for rows in (train, validation, test)]


def _size(size: Any, name: str, count: int) -> int:
    if isinstance(size, int | np.integer) and size >= 1:
        return int(size)
    if isinstance(size, float | np.floating) and 0 < size < 1:
        return max(1, round(float(size) * count))
    raise ValueError(f"{name} must be a share between 0 and 1 or a number of rows, not {size!r}.")


def _classes(y: Any) -> HostArray | None:
    labels = as_labels(y) if place_of(y) is not HOST or np.ndim(y) == 1 else np.empty((0, 0))
    if labels.ndim != 1 or (labels.dtype.kind == "f" and (labels != np.round(labels)).any()):
        return None
    classes, codes = encode_labels(labels, "y")
    return codes if labels.dtype.kind not in "iuf" or len(classes) <= _MOST_CLASSES else None


def _hold_out(
    rows: HostArray, size: int, strata: HostArray | None, rng: np.random.Generator
) -> tuple[HostArray, HostArray]:
    from sklearn.model_selection import train_test_split

    kept, labels = rows[:0], None
    if strata is not None:
        sizes = np.bincount(strata[rows])
        alone, classes = sizes[strata[rows]] == 1, int(np.sum(sizes > 1))
        # scikit-learn's splitter needs room for every class on both sides.
        if 0 < classes <= min(size, int(np.sum(~alone)) - size):
            kept, rows, labels = rows[alone], rows[~alone], strata[rows[~alone]]
    seed = int(rng.integers(2**31))
    rest, held = train_test_split(rows, test_size=size, stratify=labels, random_state=seed)
    return np.concatenate([rest, kept]), held
