"""Exact clustering, prediction and anomaly detection in bounded memory, on NumPy or CuPy."""

import importlib
from typing import TYPE_CHECKING, Any

from covey._backend.settings import config
from covey._version import __version__ as __version__

if TYPE_CHECKING:
    from covey import (
        cluster,
        graph,
        impute,
        kernels,
        linear,
        metrics,
        model_selection,
        neighbors,
        outliers,
        plot,
        rules,
        svm,
        tree,
        workflows,
    )
    from covey._backend.sources import scan
    from covey.saving import load, save
    from covey.workflows import compare, find_outliers, segment

__all__ = [
    "cluster",
    "compare",
    "config",
    "find_outliers",
    "graph",
    "impute",
    "kernels",
    "linear",
    "load",
    "metrics",
    "model_selection",
    "neighbors",
    "outliers",
    "plot",
    "rules",
    "save",
    "scan",
    "segment",
    "svm",
    "tree",
    "workflows",
]

_HOMES = {
    **dict.fromkeys(("compare", "find_outliers", "segment"), "workflows"),
    **dict.fromkeys(("load", "save"), "saving"),
    "scan": "_backend.sources",
}


def __getattr__(name: str) -> Any:
    # Subpackages load on first use: scikit-learn alone takes a second to import.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
