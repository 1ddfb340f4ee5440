"""Most of a small job is importing. These settings are the whole process's, so only the command
makes them, and never the library."""

import atexit
import gc
import sys
from typing import Any


def hasten() -> None:
    # The collector would walk what was imported, again and again. Arrays are freed by their
    # reference counts all the same.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if sys.version_info >= (3, 15):
        sys.set_lazy_imports_filter(_can_wait)
        sys.set_lazy_imports("all")


def _can_wait(importer: str | None, imported: str, _names: Any) -> bool:
    """An estimator's base class alone would bring in most of SciPy. scikit-learn's top module is
    left alone, as its imports have effects."""
    trusted = (importer or "").startswith(("covey.", "sklearn."))
    return trusted and imported.partition(".")[0] in ("scipy", "sklearn", "joblib")
