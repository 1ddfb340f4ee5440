"""The file: an uncompressed ZIP archive of ``model.json`` and the raw bytes of each array."""

import functools
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from covey._backend.files import replacing
from covey._version import __version__
from covey.saving._checks import settle
from covey.saving._migrations import upgraded
from covey.saving._values import Reader, Writer

FORMAT_VERSION = 2
_FORMAT, _MANIFEST = "covey-model", "model.json"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator, a workflow's result, a `RuleSet`, or a list or dict of them, to a file.

    The file takes the place of any other only once it is complete. A model that searches its
    training rows, such as kNN, holds those rows; others may hold a few, as medoids or support
    vectors.

    Examples
    --------
    >>> import tempfile
    >>> import covey
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(covey.rules.ZeroR().fit([[0]], ["yes"]), f"{folder}/model.covey")
    ...     load(f"{folder}/model.covey").predict([[5]]).tolist()
    ['yes']
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("save takes the model first and the path second.")
    write_archive(model, Path(path), {})


def write_archive(model: Any, path: Path, about: dict[str, Any]) -> None:
    """`about` is what a command knows of the model's origin. It is no part of the model."""
    writer = Writer()
    manifest = {"format": _FORMAT, "version": FORMAT_VERSION, "covey": __version__, **about}
    text = json.dumps(
        manifest | {"model": writer.write(model)}, allow_nan=False, separators=(",", ":")
    )
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        # Entries carry no time, so one model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for number, array in enumerate(writer.arrays):
            with archive.open(zipfile.ZipInfo(f"arrays/{number}"), "w", force_zip64=True) as entry:
                entry.write(array.reshape(-1).view(np.uint8).data)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. No code in the file is run: it can only fill in covey's own classes.

    Arrays come back on the host. Without a GPU, ``device="cuda"`` becomes "auto".
    """
    return read_archive(Path(path))[0]


def read_archive(path: Path) -> tuple[Any, dict[str, Any]]:
    """The model, and the manifest."""
    with path.open("rb") as stream:
        try:
            archive = zipfile.ZipFile(stream)
            manifest = json.loads(_entry(archive, _MANIFEST))
            if manifest["format"] != _FORMAT or not manifest["version"] >= 1:
                raise ValueError("it is of another format")
            if manifest["version"] <= FORMAT_VERSION:
                upgrade = functools.partial(upgraded, manifest["version"])
                reader = Reader(lambda number: _entry(archive, f"arrays/{number}"), upgrade, settle)
                return reader.read(manifest.pop("model")), manifest
        except MemoryError:
            raise
        except Exception as error:  # damage can surface as nearly anything
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is damaged, or is not a covey model ({cause}).") from None
    raise ValueError(
        f"{path} was saved by covey {manifest.get('covey')} in format "
        f"{manifest['version']}, which is newer "
        f"than this covey's format {FORMAT_VERSION}. Upgrade covey to load it."
    )


def _entry(archive: zipfile.ZipFile, name: str) -> bytearray:
    # Compression would let a small file claim all memory.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    content = bytearray()
    with archive.open(name) as entry:
        while piece := entry.read(1 << 24):
            content += piece
    return content
