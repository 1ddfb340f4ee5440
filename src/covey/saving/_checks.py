"""Checks on loaded objects. Compiled kernels trust the sizes and indices that they are given."""

from typing import Any

import numpy as np

from covey._backend.devices import why_no_gpu


def settle(model: Any) -> None:
    """Refuse an object that would send a kernel outside its arrays, and fit it to this machine."""
    fields = vars(model) if hasattr(model, "__dict__") else {}
    if fields.get("device") == "cuda" and why_no_gpu():
        model.device = "auto"
    name = type(model).__name__
    if name == "Metric":
        own = model.mixture.terms if model.mixture else model.weights
        _require(own is None or own.shape[-1] == model.columns, name)
        _require((model.name == "gower") == bool(model.mixture), name)
    if name == "StoredRows":
        _require(model.values.shape[1] == model.metric.columns or model.metric.precomputed, name)
    if name == "SparseMatrix":
        types = model.indices.dtype == np.int32 and model.starts.dtype == np.int64
        cells = model.starts[0] == 0 and model.starts[-1] == len(model.data) == len(model.indices)
        _require(
            types and cells and model.counts.min() >= 0 and _within(model.indices, model.columns),
            name,
        )
    if "_masses" in fields:
        _require(
            model._centers.shape == model.cluster_centers_.shape
            and model._masses.shape == model._centers.shape[:1],
            name,
        )
    if "_metric" in fields:
        stored = (fields.get(key) for key in ("_index", "_stored"))
        points = [fields.get(key) for key in _POINTS] + [
            split.centers for split in fields.get("_splits") or ()
        ]
        widths = {p.shape[1] for p in points if p is not None} | {
            s.metric.columns for s in stored if s
        }
        _require(widths | {model._metric.columns} == {model.n_features_in_}, name)
    if "tree_" in fields:
        _require(_is_sound(model.tree_, len(model._schema.columns)), name)


_POINTS = (
    "cluster_centers_",
    "subcluster_centers_",
    "support_vectors_",
    "_all_centers",
    "_medoids",
    "_values",
)


def _require(holds: bool, name: str) -> None:
    if not holds:
        raise ValueError(f"the parts of its {name} do not fit together")


def _is_sound(tree: Any, columns: int) -> bool:
    tests, children = tree.tests, tree.n_children
    per_node, per_test = np.diff(tests.starts), np.diff(tests.level_starts)
    branches = np.repeat(children, per_node)
    return bool(
        children.sum() + 1 == len(children) == len(tree.default_branch) == len(tree.value)
        and tests.starts[0] == tests.level_starts[0] == 0
        and len(branches)
        == len(per_test)
        == len(tests.columns)
        == len(tests.thresholds)
        == len(tests.reverse)
        and tests.level_starts[-1] == len(tests.levels) == len(tests.branches)
        and (tree.first_child > np.arange(len(children))).all()
        and (branches >= 2).all()
        and ((per_test > 0) == np.isnan(tests.thresholds)).all()
        and _within(tests.columns, columns)
        and _within(tree.default_branch, np.maximum(children, 1))
        and _within(tests.branches, np.repeat(branches, per_test))
    )


def _within(values: Any, limits: Any) -> bool:
    return bool(((values >= 0) & (values < limits)).all())
