"""Checking true and predicted values, and bringing them to the device that one of them is on."""

from typing import Any

import numpy as np

from covey._backend.arrays import HOST, Array, HostArray, Place, place_of, to_host
from covey._backend.labels import as_labels, encode_labels
from covey._backend.validation import as_floats, finite_range


def working_place(*arrays: Any) -> Place:
    return next((place for place in map(place_of, arrays) if place is not HOST), HOST)


def check_lengths(**arrays: Array) -> None:
    (first, a), (second, b) = arrays.items()
    if a.shape[0] != b.shape[0]:
        raise ValueError(
            f"Found inconsistent numbers of samples: {first} has {a.shape[0]} rows and {second} "
            f"has {b.shape[0]}."
        )
    if a.shape[0] == 0:
        raise ValueError(f"There are no rows to score: {first} is empty.")


def classes_and_codes(labels: Any, name: str, place: Place) -> tuple[HostArray, Array]:
    """The distinct labels on the host, and each row's position among them at `place`."""
    own = place_of(labels)
    labels = as_labels(labels) if own is HOST else labels
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    xp = own.xp
    if own is HOST or labels.ndim != 1 or xp.any(labels != labels):
        classes, codes = encode_labels(to_host(labels), name)
        return classes, place.put(codes)
    numbers = xp.astype(labels, xp.int8) if labels.dtype == xp.bool else labels
    distinct = xp.sort(xp.unique_values(numbers))
    codes = xp.astype(xp.searchsorted(distinct, numbers), xp.int64)
    return to_host(xp.astype(distinct, labels.dtype)), place.put(codes)


def check_discrete(classes: HostArray, codes: Array, name: str, remedy: str) -> None:
    if classes.dtype.kind == "c":
        raise ValueError(f"Complex data not supported as labels: turn {name} into text.")
    for code, label in enumerate(classes.tolist() if classes.dtype.kind in "fO" else ()):
        if isinstance(label, float) and not label.is_integer():
            raise ValueError(
                f"Unknown label type: {name} is continuous, with {label} at row "
                f"{np.argmax(to_host(codes) == code)}. {remedy}, or turn "
                "the values into text if they do name classes."
            )


def paired_labels(y_true: Any, y_pred: Any) -> tuple[list[Any], Array, Array]:
    """The labels that occur in either, in order, and both as positions among those."""
    place = working_place(y_true, y_pred)
    sides = {"y_true": y_true, "y_pred": y_pred}
    found = {name: classes_and_codes(labels, name, place) for name, labels in sides.items()}
    check_lengths(**{name: codes for name, (_, codes) in found.items()})
    for name, (classes, codes) in found.items():
        check_discrete(classes, codes, name, "Pass class labels, not scores")
    true, predicted = (classes.tolist() for classes, _ in found.values())
    if not {isinstance(x, str) for x in true} & {isinstance(x, str) for x in predicted}:
        raise ValueError(
            f"y_true has labels such as {true[0]!r} and y_pred such as {predicted[0]!r}: one is "
            "text and the other is not, so none could match."
        )
    union, positions = encode_labels(np.fromiter(true + predicted, object), "labels")
    tables = positions[: len(true)], positions[len(true) :]
    first, second = (
        codes
        if np.array_equal(table, range(len(table)))
        else place.xp.take(place.put(table), codes)
        for table, (_, codes) in zip(tables, found.values(), strict=True)
    )
    return union.tolist(), first, second


def positive_position(classes: list[Any], pos_label: Any) -> int | None:
    """Where the positive class is among at most two; None if no row has it."""
    if pos_label is None:
        if not (set(classes) <= {0, 1} or set(classes) <= {-1, 1}):
            raise ValueError(
                f"The labels are {classes}: say which is the positive class, as in "
                f"pos_label={classes[-1]!r}. Only for 0 and 1, or -1 and 1, is it taken to be 1."
            )
        pos_label = 1
    if pos_label in classes:
        return classes.index(pos_label)
    if len(classes) > 1:
        raise ValueError(f"pos_label={pos_label!r} is not one of the labels, which are {classes}.")
    return None


def finite_values(values: Any, name: str, place: Place) -> Array:
    finite_range(array := row_values(values, name), name)
    return place.put(array)


def row_values(values: Any, name: str) -> Array:
    """One value or a row of them for each row."""
    array = as_floats(values, name)
    if array.ndim not in (1, 2) or 0 in array.shape:
        raise ValueError(
            f"{name} must have shape (rows,) or (rows, columns), with at least 1 sample, not "
            f"{tuple(array.shape)}."
        )
    return array
