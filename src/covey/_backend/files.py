"""Writing a file so that a failure loses nothing."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_destination(path: Path, source: Path) -> None:
    """Fail now, and not after the work."""
    if path.exists() and source.exists() and path.samefile(source):
        raise ValueError(f"The output {path} is the input file. Choose another name.")
    if path.is_dir():
        raise ValueError(f"The output {path} is a folder. Name a file.")
    if not (folder := path.resolve().parent).is_dir():
        raise ValueError(
            f"The folder {folder} does not exist. Create it, or choose another output."
        )
    if not os.access(path if path.exists() else folder, os.W_OK):
        raise ValueError(f"The output {path} may not be written. Choose another.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` only once it is complete."""
    if path.exists() and not path.is_file():  # a pipe or device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    draft = path.with_name(f".covey-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
