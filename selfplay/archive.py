"""Versioned NumPy archives. Pickle is disabled for reading and writing."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import ArrayLike, NDArray

from selfplay.errors import GameError

ARCHIVE_VERSION = 1


def read_arrays(path: Path, *names: str) -> list[NDArray[Any]]:
    """Return the arrays called `names`. Raises `GameError` unless all values are finite numbers."""
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            if missing_names := [name for name in names if name not in archive]:
                raise GameError(f"{path} has no array named {', '.join(missing_names)}.")
            arrays = [np.asarray(archive[name]) for name in names]
    except (BadZipFile, EOFError, ValueError, ZlibError) as error:
        raise GameError(f"{path} is not a NumPy .npz file of numbers: {error}") from error
    for name, array in zip(names, arrays, strict=True):
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise GameError(f"{name} in {path} must contain only finite numbers.")
    return arrays


def load_archive(path: Path, *names: str) -> list[NDArray[Any]]:
    """Like `read_arrays`, but first check the version that `save_archive` wrote."""
    version = read_arrays(path, "version")[0].tolist()
    if version != ARCHIVE_VERSION:
        raise GameError(
            f"{path} has version {version}; this release reads version {ARCHIVE_VERSION}."
        )
    return read_arrays(path, *names)


def save_archive(path: Path, **arrays: ArrayLike) -> None:
    """Write `arrays` atomically, so that an interruption leaves the previous file intact."""
    temporary_path = path.with_suffix(".partial.npz")
    np.savez(temporary_path, allow_pickle=False, version=ARCHIVE_VERSION, **arrays)
    temporary_path.replace(path)
