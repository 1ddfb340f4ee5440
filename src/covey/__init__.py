"""Exact clustering and nearest neighbours in bounded memory, on NumPy or CuPy."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from covey._backend.settings import config

if TYPE_CHECKING:
    from covey import (
        cluster,
        kernels,
        linear,
        metrics,
        model_selection,
        neighbors,
        outliers,
        rules,
        svm,
        tree,
    )

__version__ = "0.1.0"
__all__ = [
    "cluster",
    "config",
    "kernels",
    "linear",
    "metrics",
    "model_selection",
    "neighbors",
    "outliers",
    "rules",
    "svm",
    "tree",
]


def __getattr__(name: str) -> ModuleType:
    # Subpackages load on first use: scikit-learn alone takes a second to import.
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
