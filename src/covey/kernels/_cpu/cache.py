"""Where compiled kernels are kept between processes.

Numba's own files have two faults. They miss edits to helpers in other modules. And they are
numbered through a shared index, so two processes that compile at once (a parallel grid search over
metrics) can leave one metric's code under another's name. Here a file's name is a digest of all
that its code depends on, and there is no index.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import uuid
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _source_digest() -> str:
    here = Path(__file__).parent
    sources = sorted([*here.glob("*.py"), *here.parent.glob("*.py")])
    return _digest(b"".join(path.read_bytes() for path in sources))


_SOURCE = _source_digest()


class _Files:
    def __init__(self, folder: str, name: str) -> None:
        self.folder, self.name = Path(folder), name

    def _path(self, key: Any) -> Path:
        variant = repr((key, numba.__version__, sys.version))
        return self.folder / f"{self.name}-{_SOURCE}-{_digest(variant.encode())}.nbc"

    def load(self, key: Any) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None

    def save(self, key: Any, code: Any) -> None:
        draft = self.folder / f"{self.name}-{_SOURCE}-{uuid.uuid4().hex}.tmp"
        with contextlib.suppress(OSError):  # a full disk costs a compilation, not the result
            draft.write_bytes(dumps(code))
            os.replace(draft, self._path(key))
            for path in self.folder.glob(f"{self.name}-*"):
                if _SOURCE not in path.name:
                    path.unlink()


class _Cache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, f"{function.__module__}.{function.__name__}")

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Numba would first set up its whole compiler, which takes longer than a small job.
        return self._load_overload(signature, target_context)


def enable_cache(dispatcher: Any) -> None:
    # With no writable folder, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(dispatcher.py_func)
